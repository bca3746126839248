"""What is known of a value and can change: must, may or unknown, each option with its condition and its origin."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from mllint.domain.context import Guard, Path, Site, is_open
from mllint.domain.ops import Op

if TYPE_CHECKING:
    from mllint.domain.escapes import Escapes
    from mllint.domain.values import Value

T = TypeVar("T")
_MOST_OPTIONS = 8
_LONGEST_PATH = 8


class FactKind(Generic[T]):
    """A library or a rule declares one by making it. None is never a content: it stands for unknown.

    `derive` gives the fact of a value for which nothing was set. `attribute` names a field of `Value` that mirrors
    what must hold now. Unless it `survives_escape`, code that the analysis cannot see may change the fact.
    """

    def __init__(
        self,
        name: str,
        *,
        derive: Callable[[Value], Fact[T] | T | None] | None = None,
        survives_escape: bool = False,
        attribute: str | None = None,
    ) -> None:
        self.name, self.derive, self.survives_escape, self.attribute = name, derive, survives_escape, attribute

    def unset(self, value: Value, at: Site | None) -> Fact[T]:
        """The fact of a value for which it was never set."""
        own: Any = getattr(value, self.attribute) if self.attribute else None
        if own is None and value.op is Op.JOIN:
            return Fact.either((option.fact(self, at), path) for option, path in value.alternatives(at))
        if own is None and self.derive is not None:
            own = self.derive(value)
        return own if isinstance(own, Fact) else Fact.of(own, value)


class Option(Generic[T]):
    """One thing that a fact may be: `content`, since `origin`, on the paths that take the branches in `path`."""

    __slots__ = ("content", "origin", "path")

    def __init__(self, content: T, origin: Site, path: Path = ()) -> None:
        self.content, self.origin, self.path = content, origin, path


class Fact(Generic[T]):
    __slots__ = ("cases",)

    def __init__(self, cases: Iterable[Option[Any]]) -> None:
        self.cases = tuple(cases)
        """The options, and the ways in which the fact is unknown, whose content is None."""

    @staticmethod
    def of(content: T | None, origin: Site) -> Fact[T]:
        return Fact((Option(content, origin),))

    @staticmethod
    def either(facts: Iterable[tuple[Fact[T], Path]]) -> Fact[T]:
        """The fact after several paths meet."""
        merged: list[Option[Any]] = []
        for fact, path in facts:
            for case in fact.cases:
                taken = (*case.path, *path)[-_LONGEST_PATH:]
                twin = next((old for old in merged if old.content == case.content), None)
                if twin is None:
                    merged.append(Option(case.content, case.origin, taken))
                else:
                    twin.path = tuple(guard for guard in twin.path if guard in taken)
                    twin.origin = min(twin.origin, case.origin, key=_time)
        return Fact(merged) if len(merged) <= _MOST_OPTIONS else Fact.of(None, merged[-1].origin)

    @property
    def options(self) -> tuple[Option[T], ...]:
        return tuple(case for case in self.cases if case.content is not None)

    @property
    def or_unknown(self) -> bool:
        return not self.cases or any(case.content is None for case in self.cases)

    @property
    def content(self) -> T | None:
        """What it must be, if that is one thing."""
        first = self.cases[0].content if self.cases else None
        return first if all(case.content == first for case in self.cases) else None

    def must(self, content: T) -> bool:
        return self.content == content

    def may(self, content: T) -> Option[T] | None:
        """The option that shows it to be `content` on some path. Being unknown shows nothing."""
        return next((case for case in self.cases if case.content == content), None)

    def holds(self, content: T) -> bool | None:
        """As a premise: True if it must be `content`, False if it cannot be, and otherwise None."""
        return True if self.must(content) else None if self.or_unknown or self.may(content) else False

    def at(self, site: Site) -> Fact[T]:
        """Without the options that the branches around `site` rule out."""
        return Fact([case for case in self.cases if is_open(case.path, site.context)] or self.cases)


def _time(site: Site) -> int:
    return site.time


class Facts(dict[FactKind[Any], Fact[Any]]):
    """One value's facts as they stand, and as they stood at each time of the run."""

    def __init__(self, owner: Value, escapes: Escapes) -> None:
        self.owner, self._escapes = owner, escapes
        self._history: dict[FactKind[Any], list[tuple[int, Fact[Any]]]] = {}
        self._by_other_runs: dict[FactKind[Any], list[Option[Any]]] = {}
        self._before_other_runs: dict[FactKind[Any], Fact[Any]] = {}

    def start(self, kind: FactKind[Any]) -> None:
        self[kind] = self._before_other_runs[kind] = kind.unset(self.owner, None)
        self._history[kind] = [(-1, self[kind])]

    def put(self, kind: FactKind[Any], fact: Fact[Any], time: int) -> None:
        self[kind] = fact
        self._history[kind].append((time, fact))
        if kind.attribute:
            setattr(self.owner, kind.attribute, bool(fact.may(True)) if kind is FILLED else fact.content)
        for case in fact.cases:
            if self._is_unordered(case):
                seen = self._by_other_runs.setdefault(kind, [])
                if sum(old.content == case.content for old in seen) < 2 and not any(_same_run(o, case) for o in seen):
                    seen.append(Option(case.content, case.origin))
        if kind not in self._by_other_runs:
            self._before_other_runs[kind] = fact

    def _is_unordered(self, case: Option[Any]) -> bool:
        """Whether it was set in a function that nothing visible calls, which may run at any time or never."""
        return case.origin.context.entry not in (0, self.owner.context.entry)

    def _stood(self, kind: FactKind[T], time: int) -> Fact[T]:
        history = self._history[kind]
        return history[bisect_right(history, time, key=lambda entry: entry[0]) - 1][1]

    def at(self, kind: FactKind[T], site: Site) -> Fact[T]:
        cases = list(self._stood(kind, site.time).at(site).cases)
        oldest = min(case.origin.time for case in cases)
        for loop in reversed(site.loops):
            if oldest < loop.time and loop.end > site.time and not self.owner.made_in(loop):
                # Not set since this iteration began, so the last one's end may show through.
                carried = (case for case in self._stood(kind, loop.end).cases if case.origin.time > loop.time)
                cases += [Option(c.content, c.origin) for c in carried if not any(g in loop.breaks for g in c.path)]
        entry = site.context.entry
        if entry and any(case.origin.context.entry != entry for case in cases):
            cases = [case for case in cases if case.origin.context.entry == entry or not self._is_unordered(case)]
            if others := [o for o in self._by_other_runs.get(kind, ()) if o.origin.context.entry != entry]:
                cases += [*self._before_other_runs[kind].cases, *others, Option(None, others[0].origin)]
        if not kind.survives_escape and cases:
            since = min((case.origin for case in cases), key=_time)
            if (escape := self._escapes.first(self.owner, after=since, before=site)) is not None:
                cases.append(Option(None, escape))
        return Fact.either([(Fact(cases), ())])


def _same_run(first: Option[Any], second: Option[Any]) -> bool:
    return first.content == second.content and first.origin.context.entry == second.origin.context.entry


def replay(settings: Sequence[tuple[Site, T | None]], at: Site) -> Fact[T]:
    """The fact at a site, for a rule that finds in the record where it is set. `settings` are in time order."""
    cases: list[Option[Any]] = []
    covered: set[tuple[object, ...]] = set()
    known = at.context.known
    last = bisect_right(settings, at.time - 1, key=lambda setting: setting[0].time)
    for site, content in reversed(settings[max(0, last - 4 * _MOST_OPTIONS) : last]):
        path = tuple(guard for guard in site.context.guards if not guard.given(known))
        steps = tuple(guard.condition or guard for guard in path)
        if not site.precedes(at) or any(steps[:length] in covered for length in range(len(steps) + 1)):
            continue
        cases.append(Option(content, site, path))
        while steps and (*steps[:-1], _other_arm(path[len(steps) - 1])) in covered:
            steps = steps[:-1]
        covered.add(steps)
        if not steps:
            return Fact(cases)
    return Fact([*cases, Option(None, at)])


def _other_arm(guard: Guard) -> object:
    return guard.condition.negated if guard.condition else None


DTYPE: FactKind[str] = FactKind("dtype", attribute="dtype", survives_escape=True)
SHAPE: FactKind[tuple[Any, ...]] = FactKind("shape", attribute="shape", survives_escape=True)
ROLE: FactKind[Any] = FactKind("role", attribute="role", survives_escape=True)
FILLED: FactKind[bool] = FactKind("filled", attribute="is_filled", survives_escape=True)
