"""What happens to one model over a run: the switches of its mode, and where it gets its weights."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import chain, islice

from mllint.api import Call, Instance, Module, Op, Site, Value, flow
from mllint.domain.modes import EVALUATION, MODE, TRAINING
from mllint.domain.rows import Trait
from mllint.domain.values import Class
from mllint.libraries.shared.models import submodules
from mllint.queries import gradients, ownership, steps
from mllint.queries.module import remembered

_NEIGHBOURS = 4
"""The arms of one choice of mode lie within so many switches of each other."""


class History:
    def __init__(self, module: Module, model: Value) -> None:
        self.module, self.model = module, model
        self.switches = _switches(module).get(model, [])
        self.trainings = [switch for switch in self.switches if _trains(switch)]
        self.evaluations = [switch for switch in self.switches if not _trains(switch)]

    @cached_property
    def part_with_mode(self) -> Value | None:
        return ownership.part_with_mode(self.model)

    @cached_property
    def parts_left_in_evaluation(self) -> set[Value]:
        """What `from_pretrained` hands over in evaluation mode, when no `train()` reaches it."""
        loaded = (part for part in submodules(self.model) if part.has(Trait.LOADED_IN_EVAL_MODE))
        return set() if self.trainings else {layer for part in loaded for layer in submodules(part)}

    def may_be_switched_unseen(self, since: Site, call: Call) -> bool:
        """By code that was not followed, or in a way that leaves the layers in different modes."""
        if since.context.entry == call.context.entry and since.time < call.time:
            escape = self.module.escapes.first(self.model, after=since, before=call)
        else:
            escape = self.module.escapes.first(self.model, during=next(iter(since.shared_loops(call)), None))
        return escape is not None or self._is_switched_in_parts

    @cached_property
    def _is_switched_in_parts(self) -> bool:
        """By an override of `train`, a flag, layer by layer or through an alias."""
        module, model = self.module, self.model
        if any(call.followed or type(call.constant(0, "mode", True)) is not bool for call in self.switches):
            return True
        parts = set(submodules(model))
        if any(
            part in _switched_by_hand(module) or (part is not model and _is_switched(module, part)) for part in parts
        ):
            return True
        return model in _behind_aliases(module) or model in _switching_their_parts(module)

    @cached_property
    def loading(self) -> Site | None:
        """Where the model, or a part of it, is given weights that were trained before."""
        for part in submodules(self.model):
            options = part.call.kwargs if part.call else {}
            asked = [options[name].constant for name in ("weights", "pretrained") if name in options]
            if (
                part.op is Op.LOADED
                or part.has(Trait.LOADED_IN_EVAL_MODE)
                or any(a not in (None, False) for a in asked)
            ):
                return part
            if loads := flow.calls_on(self.module, part, "load_state_dict"):
                return loads[0]
        return None

    def learned_before(self, call: Call) -> Site | None:
        own_steps = steps.of_model(self.module, self.model)
        return next(flow.back_from(own_steps, call.time), None) or self.loading or next(iter(own_steps), None)

    def step_after(self, call: Call) -> Call | None:
        """The step that trains the model on this call's result."""
        own_steps = flow.on_from(steps.of_model(self.module, self.model), call.time)
        nearest = islice(own_steps, _NEIGHBOURS)
        return next((step for step in nearest if call.precedes(step) and call.shared_loops(step) == step.loops), None)

    def in_training_mode_since(self, call: Call) -> Site | None:
        """The `train()`, or the making of the model, that leaves it in training mode on every path to the call."""
        model, mode = self.model, self.model.fact(MODE, at=call)
        if model.context.entry != call.context.entry and not any(s.precedes(call) for s in self._near(call)):
            # The function's caller is not seen, and may switch the model if it can reach it.
            is_served = model.context.entry == 0 and not self.switches and self.loading is not None
            return model if (is_served or self._is_private) and not mode.may(EVALUATION) else None
        if not mode.must(TRAINING):
            return None
        last = next((switch for switch in flow.back_from(self.trainings, call.time) if switch.precedes(call)), None)
        if last is None:
            return model
        # In torch, a `train()` with no training between it and the call asks for dropout on purpose.
        backwards = flow.between(gradients.backward_calls(self.module), last.time, call.time)
        is_left_over = model.library != "torch" or any(last.precedes(b) and b.precedes(call) for b in backwards)
        return last if is_left_over else None

    def evaluation_left_on(self, call: Call) -> Call | None:
        """The `eval()` of an earlier evaluation that is still in force on some path to the call."""
        if not self.model.fact(MODE, at=call).may(EVALUATION):
            return None
        last_training = next(flow.back_from(self.trainings, call.time), None)
        since = last_training.time if last_training else 0
        earlier = reversed(flow.between(self.evaluations, since, call.time))
        rounds = [loop for loop in call.loops if loop.time > since and not self.model.made_in(loop)]
        later = flow.between(self.evaluations, call.time, rounds[0].end) if rounds else ()
        for switch in chain(earlier, reversed(later)):
            # `eval()` with no evaluation after it freezes the layers on purpose; so does a choice by phase.
            run = self._evaluation_after(switch)
            is_before = run is not None and (switch.time > call.time or run.precedes(call))
            if is_before and not _has_rival(switch, self.trainings) and not self._is_undone(switch, call):
                return switch
        return None

    def _is_undone(self, switch: Call, call: Call) -> bool:
        """Whether a `train()` follows on the way round the loop."""
        loops = switch.shared_loops(call) if switch.time > call.time else None
        return loops is not None and (not loops or bool(flow.between(self.trainings, switch.time, loops[-1].end)))

    def _near(self, call: Call) -> Iterator[Call]:
        return islice(flow.back_from(self.switches, call.time), _NEIGHBOURS)

    def _evaluation_after(self, switch: Call) -> Call | None:
        runs = flow.on_from(_untrained_runs(self.module).get(self.model, []), switch.time)
        return next((run for run in islice(runs, _NEIGHBOURS) if switch.precedes(run)), None)

    @cached_property
    def _is_private(self) -> bool:
        """Whether a plain class builds the model and never switches it, so that its users have no `eval()` to call."""
        owners = [write.owner for write in flow.stores(self.module, self.model) if write.kind == "attribute"]
        classes = [owner.cls if type(owner) is Instance and owner.role is None else None for owner in owners]
        is_plain = all(cls is not None and len(cls.lineage) == 1 and _has_plain_bases(cls) for cls in classes)
        return bool(owners) and is_plain and not self.module.method_calls("eval")


def history(module: Module, model: Value) -> History:
    known = _histories(module)
    if model not in known:
        known[model] = History(module, model)
    return known[model]


@remembered
def _histories(module: Module) -> dict[Value, History]:
    return {}


def _trains(switch: Call) -> bool:
    return switch.method == "train" and switch.constant(0, "mode", True) is True


def _has_rival(switch: Call, opposites: list[Call]) -> bool:
    """Whether the other arm of a branch sets the other mode."""
    sides = (flow.back_from(opposites, switch.time), flow.on_from(opposites, switch.time))
    return any(switch.excludes(other) for side in sides for other in islice(side, _NEIGHBOURS))


@remembered
def _switches(module: Module) -> dict[Value, list[Call]]:
    """For each model and layer, the calls that set its mode: its own and those of what holds it."""
    index, parts = defaultdict(list), {}
    for call in module.method_calls("train", "eval"):
        if (receiver := call.receiver) is not None:
            if receiver not in parts:
                parts[receiver] = list(submodules(receiver))
            for part in parts[receiver] if call.followed is None else [receiver]:
                index[part].append(call)
    return index


def _is_switched(module: Module, part: Value) -> bool:
    return any(call.followed is None for method in ("train", "eval") for call in flow.calls_on(module, part, method))


@remembered
def _switched_by_hand(module: Module) -> set[object]:
    writes = (write for write in module.record.writes if write.sets("training", "deterministic", "use_running_average"))
    owners = [write.owner for write in writes] + [call.receiver for call in module.method_calls("set_attributes")]
    return {part for owner in owners if isinstance(owner, Value) for part in flow.sources(owner)}


@remembered
def _switching_their_parts(module: Module) -> set[Value | None]:
    """The objects with a method that calls `eval()` on something else, which may be a part of unknown make."""
    return {
        call.activation.receiver
        for call in module.method_calls("eval")
        if call.activation is not None
        and call.activation.function.name != "__init__"
        and call.receiver is not call.activation.receiver
    }


@remembered
def _behind_aliases(module: Module) -> set[Value]:
    """The models that went into an object of unknown make, whose mode the code then sets."""
    switches = (call for call in module.method_calls("train", "eval") if call.followed is None)
    aliases = {call.receiver for call in switches if call.receiver is not None and type(call.receiver) is not Instance}
    return {part for alias in aliases for part in set(flow.sources(alias)).difference(submodules(alias))}


@remembered
def _untrained_runs(module: Module) -> dict[Value, list[Call]]:
    index = defaultdict(list)
    for call in module.record.model_calls:
        if not gradients.reaches_loss(module, call.result):
            index[call.callee].append(call)
    return index


def _has_plain_bases(cls: Class) -> bool:
    is_estimator = bool(cls.library_bases) and all(base.name.startswith("sklearn.") for base in cls.library_bases)
    return is_estimator or not cls.has_unknown_base
