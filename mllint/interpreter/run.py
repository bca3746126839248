"""The state of one file's analysis: an abstract run of its code, which never executes any of it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from mllint.domain.context import Context, Frame
from mllint.domain.events import Record
from mllint.interpreter.atoms import Atoms

if TYPE_CHECKING:
    from mllint.domain.values import Class, External, Function, Instance, ProjectModule, Value
    from mllint.interpreter.protocol import Libraries
    from mllint.source.project import Imports
    from mllint.source.tree import Tree

_EVENTS_ALLOWED = 200_000

Table = dict[Any, "Value"]
Changes = dict[tuple[int, Any], tuple[Table, Any, "Value"]]


class Run:
    def __init__(self, tree: Tree, imports: Imports, libraries: Libraries) -> None:
        self.tree, self.imports, self.libraries = tree, imports, libraries
        self.time = 0
        self.frame = Frame(tree.scope, tree, None, None, 0)
        self.context = self.top = Context(self.frame)
        self.record = Record()
        self.atoms = Atoms(self.record)

        self.frames: dict[str, Frame] = {tree.path: self.frame}
        self.modules: dict[str, ProjectModule] = {}
        self.externals: dict[str, External] = {}
        self.functions: list[Function] = []
        self.classes: list[Class] = []
        self.class_of_frame: dict[Frame, Class] = {}
        self.instances: dict[Class, Instance] = {}
        """The first instance made of each class."""
        self.examples: dict[Class, Instance] = {}
        """Instances made with unknown arguments."""
        self.building: set[Class] = set()
        self.entries = 0
        self.library_state: dict[Any, Any] = {}
        """What the libraries' models remember, such as a global setting."""

        self.steps = 0
        """Statements evaluated so far: the measure of cost."""
        self.spent: dict[int, int] = {}
        """Steps taken inside each function, by the id of its node."""
        self.running: list[int] = []
        self.foreign_depth = 0
        self.nesting = 0
        self.visited_arms: set[int] = set()
        self.skipped_arms: dict[int, Function] = {}

        self._trail: list[tuple[Table, Any, Value | None]] = []
        self._branch_times: list[int] = [-1]

    @property
    def is_exhausted(self) -> bool:
        """A last resort against code whose calls multiply without any first-party function to charge them to."""
        return self.time > _EVENTS_ALLOWED + 20 * len(self.tree.text)

    def store(self, table: Table, key: Any, value: Value, owner_time: int) -> None:
        """Write so that the open branch can take it back. What was made inside that branch needs no undoing."""
        value.is_literal = False
        if owner_time < self._branch_times[-1]:
            self._trail.append((table, key, table.get(key)))
        table[key] = value

    def begin_arm(self) -> int:
        self.time += 1
        self._branch_times.append(self.time)
        return len(self._trail)

    def end_arm(self, mark: int) -> Changes:
        """Undo the arm's writes, and return them."""
        self._branch_times.pop()
        changes: Changes = {}
        trail = self._trail
        while len(trail) > mark:
            table, key, previous = trail.pop()
            if key in table:
                changes.setdefault((id(table), key), (table, key, table[key]))
            if previous is None:
                table.pop(key, None)
            else:
                table[key] = previous
        return changes
