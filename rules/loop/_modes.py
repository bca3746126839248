"""What happens to one model over a run: the switches of its mode, and where it gets its weights."""

from collections import defaultdict
from functools import cached_property
from itertools import islice

from mllint.api import Call, Instance, Module, Op, Site, Value, flow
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
    def may_be_switched_unseen(self) -> bool:
        """By a flag, layer by layer, through an alias, or by code that was not followed."""
        module, model = self.module, self.model
        if any(call.followed or type(call.constant(0, "mode", True)) is not bool for call in self.switches):
            return True
        parts = set(submodules(model))
        if any(
            part in _switched_by_hand(module) or (part is not model and _is_switched(module, part)) for part in parts
        ):
            return True
        return model in _behind_aliases(module) or any(call.opaque for call in flow.passed_to(module, model))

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

    def is_in_training_mode(self, call: Call) -> bool:
        model = self.model
        last = next((switch for switch in flow.back_from(self.switches, call.time) if switch.precedes(call)), None)
        if last is None:
            if model.has(Trait.LOADED_IN_EVAL_MODE):
                return False
            if model.context.entry != call.context.entry:
                is_served = model.context.entry == 0 and not self.switches and self.loading is not None
                return is_served or self._is_private
            is_new = model.op is Op.LOADED or (model.call is not None and not model.call.synthetic)
            return is_new and not any(flow.during(self.evaluations, loop) for loop in call.loops[:1])
        if not _trains(last) or _has_rival(last, self.evaluations):
            return False
        # In torch, a `train()` with no training between it and the call asks for dropout on purpose.
        backwards = flow.between(gradients.backward_calls(self.module), last.time, call.time)
        return model.library != "torch" or any(last.precedes(b) and b.precedes(call) for b in backwards)

    def evaluation_left_on(self, call: Call) -> Call | None:
        """The `eval()` of an earlier evaluation that is still in force."""
        last_training = next(flow.back_from(self.trainings, call.time), None)
        for switch in flow.back_from(self._before_evaluations, call.time):
            if last_training is not None and switch.time < last_training.time:
                break
            if switch.precedes(call) and (run := self._evaluation_after(switch)) and run.precedes(call):
                return switch
        for loop in (loop for loop in call.loops if not self.model.made_in(loop)):  # on the way round
            trainings = flow.during(self.trainings, loop)
            if not trainings or trainings[0].time > call.time:
                start = trainings[-1].time if trainings else call.time
                later = flow.between(self._before_evaluations, start, loop.end)
                if switch_on := next((s for s in later if s.shared_loops(call)[-1:] == [loop]), None):
                    return switch_on
        return None

    @cached_property
    def _before_evaluations(self) -> list[Call]:
        """`eval()` with no evaluation after it freezes the layers on purpose; so does a choice by phase."""
        return [s for s in self.evaluations if self._evaluation_after(s) and not _has_rival(s, self.trainings)]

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
