"""What differs between the processes of a distributed run.

A test is worked out for the first two ranks of a run that has several. So `rank == 0` tells them apart, and
`local_rank == -1` or a test of the world size does not.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import libcst as cst

from mllint.domain.conditions import Condition, Relation
from mllint.domain.context import Path, Site
from mllint.domain.facts import FactKind
from mllint.domain.ops import Op
from mllint.domain.rows import Trait
from mllint.domain.values import Container, Value

RANKS = (0, 1)
_WORLD_SIZE = 2
_DEEPEST = 10

# The launchers' environment variables, and what code calls the values that it is handed from elsewhere.
_RANK = re.compile(r"((local|global|world|ddp|dist|ompi_comm_world)_)?rank|slurm_procid|(local_)?process_index")
_IS_MAIN = re.compile(r"is_(local_)?(main|master)(_process)?|(main|master)_process|is_\w*(rank|process|global)_zero")
_COUNT = re.compile(r"(local_)?world_size|num_processes")
_IS_DISTRIBUTED = re.compile(r"((is|use)_)?(multiprocessing_)?(distributed|ddp|dist)")

_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    cst.Add: operator.add,
    cst.AddAssign: operator.add,
    cst.Subtract: operator.sub,
    cst.Multiply: operator.mul,
    cst.Modulo: operator.mod,
    cst.FloorDivide: operator.floordiv,
    cst.Equal: operator.eq,
    cst.NotEqual: operator.ne,
    cst.Is: operator.eq,
    cst.IsNot: operator.ne,
    cst.LessThan: operator.lt,
    cst.LessThanEqual: operator.le,
    cst.GreaterThan: operator.gt,
    cst.GreaterThanEqual: operator.ge,
    cst.In: lambda item, items: item in items,
    cst.NotIn: lambda item, items: item not in items,
}
_RELATIONS = {Relation.IS: cst.Is, Relation.EQUALS: cst.Equal, Relation.LESS: cst.LessThan, Relation.IN: cst.In}


def _name(value: Value) -> str:
    """What a value from outside is called: a parameter, an attribute, a key or an environment variable."""
    name: object = ""
    if value.op is Op.PARAMETER and type(value.node) is cst.Name:
        name = value.node.value
    elif value.op is Op.ATTRIBUTE:
        name = value.key
    elif value.op is Op.ITEM and len(value.inputs) > 1:
        name = value.inputs[1].constant
    elif value.op is Op.CALL and (call := value.call) is not None:
        if call.name in ("os.getenv", "os.environ.get") and call.args:
            name = call.args[0].constant
        elif call.opaque and not call.values:
            name = (call.method or call.title.rpartition(".")[2]).removeprefix("get_")
    return name.lower().lstrip("_") if type(name) is str else ""


def _has(value: Value, trait: Trait) -> bool:
    return value.has(trait) or (value.call is not None and value.call.has(trait) and not value.call.values)


def is_rank(value: Value) -> bool:
    """A process's own number, or whether it is the main one."""
    name = _name(value)
    return _has(value, Trait.BY_RANK) or bool(_RANK.fullmatch(name) or _IS_MAIN.fullmatch(name))


def _derive(value: Value, depth: int = 0) -> bool | None:
    if is_rank(value):
        return True
    is_computed = value.op in (Op.ADD, Op.SUBTRACT, Op.MULTIPLY, Op.SCALAR, Op.JOIN, Op.ARGUMENT)
    is_zero = value.op is Op.MULTIPLY and any(part.constant == 0 for part in value.inputs)
    is_open = is_computed and not is_zero and depth < _DEEPEST
    return True if is_open and any(_derive(part, depth + 1) for part in value.inputs) else None


BY_RANK: FactKind[bool] = FactKind("by rank", derive=_derive, survives_escape=True)
"""That a number is another on each rank: the rank itself, or a sum or multiple of it."""


def value_on(value: Value, rank: int, depth: int = 0) -> Any:
    """What a number, a truth value or a list of them is on this rank. None when that is not known."""
    value = value.unwrapped
    if value.is_constant or depth > _DEEPEST:
        return value.constant if type(value.constant) in (int, bool) else None
    name = _name(value)
    if is_rank(value):
        return rank == 0 if value.dtype == "bool" or _IS_MAIN.fullmatch(name) else rank
    if _has(value, Trait.COUNTS_PROCESSES) or _COUNT.fullmatch(name) or _IS_DISTRIBUTED.fullmatch(name):
        return True if value.dtype == "bool" or _IS_DISTRIBUTED.fullmatch(name) else _WORLD_SIZE
    inner = partial(value_on, rank=rank, depth=depth + 1)
    if type(value) is Container:
        items = [inner(item) for item in value.items or ()]
        return items if items and None not in items else None
    if value.op is Op.JOIN:
        return _choice_on(value, rank, depth + 1)
    if value.op is Op.SCALAR and len(value.inputs) == 1:
        return inner(value.inputs[0])
    if value.op is Op.NOT:
        return _negated(inner(value.inputs[0]))
    node: Any = value.node
    if value.op is Op.LOGICAL:
        if type(node.operator) is cst.Or:
            return _negated(_all(_negated(inner(part)) for part in value.inputs))
        return _all(map(inner, value.inputs))
    spelled = node.comparisons[0] if type(node) is cst.Comparison else node
    if len(value.inputs) != 2 or type(getattr(spelled, "operator", None)) not in _OPERATORS:
        return None
    return _apply(type(spelled.operator), inner(value.inputs[0]), inner(value.inputs[1]))


def _choice_on(value: Value, rank: int, depth: int) -> Any:
    """Beside a rank or a world size, a constant is the fallback for a run with one process."""
    open_ = [option for option, path in value.alternatives() if _takes(path, rank, depth) is not False]
    computed = [option for option in open_ if not option.is_constant]
    answers = [value_on(option, rank, depth) for option in computed or open_]
    is_settled = not computed or len(computed) == len(open_) or all(map(_describes_run, computed))
    return answers[0] if answers and is_settled and all(answer == answers[0] for answer in answers) else None


def _describes_run(value: Value, depth: int = 0) -> bool:
    if is_rank(value) or _has(value, Trait.COUNTS_PROCESSES) or _COUNT.fullmatch(_name(value)):
        return True
    return depth < 3 and any(_describes_run(part, depth + 1) for part in value.inputs)


def _apply(kind: type, left: Any, right: Any) -> Any:
    if kind is cst.Modulo and left == 0:
        return 0
    try:
        return None if left is None or right is None else _OPERATORS[kind](left, right)
    except (TypeError, ZeroDivisionError):
        return None


def _negated(answer: Any) -> bool | None:
    return None if answer is None else not answer


def _all(answers: Iterable[Any]) -> bool | None:
    found = [None if answer is None else bool(answer) for answer in answers]
    return False if False in found else None if None in found else True


def holds_on(condition: Condition, rank: int, depth: int = 0) -> bool | None:
    if depth > _DEEPEST:
        return None
    if condition.relation is Relation.ALL:
        answer = _all(holds_on(part, rank, depth + 1) for part in condition.atom.parts)
    else:
        operands = [value_on(operand, rank, depth + 1) for operand in condition.operands]
        relation = _RELATIONS.get(condition.relation)
        answer = _all([_apply(relation, *operands) if relation else operands[0]])
    return answer if condition.holds else _negated(answer)


def _takes(path: Path, rank: int, depth: int = 0) -> bool | None:
    return _all(guard.condition and holds_on(guard.condition, rank, depth + 2) for guard in path)


def ranks_at(site: Site) -> frozenset[int]:
    """Those of `RANKS` that the branches around `site` may let through."""
    return frozenset(rank for rank in RANKS if _takes(site.context.guards, rank) is not False)


def says_distributed(name: str) -> bool:
    """Whether a variable of this name tells if the run has several processes."""
    return bool(_COUNT.fullmatch(name) or _IS_DISTRIBUTED.fullmatch(name))
