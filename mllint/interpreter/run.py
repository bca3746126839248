"""The state of one file's analysis: an abstract run of its code, which never executes any of it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from mllint.domain.context import Context, Frame
from mllint.domain.events import Record
from mllint.domain.ops import Op
from mllint.domain.store import Store
from mllint.domain.values import Value
from mllint.interpreter.atoms import Atoms

if TYPE_CHECKING:
    from mllint.domain.values import Class, External, Function, Instance, ProjectModule
    from mllint.interpreter.paths import Fork
    from mllint.interpreter.protocol import Libraries
    from mllint.source.project import Imports
    from mllint.source.tree import Tree

_EVENTS_ALLOWED = 200_000


class Run(Store):
    def __init__(self, tree: Tree, imports: Imports, libraries: Libraries) -> None:
        super().__init__()
        self.tree, self.imports, self.libraries = tree, imports, libraries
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
        self.subclasses: dict[Class, list[Class]] = {}
        self.searched: set[object] = set()
        """The registries and classes for which other files' definitions were looked up."""
        self.registrars: dict[Value, tuple[set[str], list[str]]] = {}
        self.is_rerun = False
        """Whether a loop's body is running for the second time."""
        self.building: set[Class] = set()
        self.entries = 0
        self.library_state: dict[Any, Any] = {}
        """What the libraries' models remember whichever branch is taken."""

        self.steps = 0
        """Statements evaluated so far: the measure of cost."""
        self.spent: dict[int, int] = {}
        """Steps taken inside each function, by the id of its node."""
        self.costs: dict[int, int] = {}
        """What each function's last run took."""
        self.credit = 0
        """The step up to which calls are followed whatever was spent."""
        self.plumbing_end: int | None = None
        """While plumbing runs, the step after which it is followed no further."""
        self.credited: set[tuple[int, int]] = set()
        self.running: list[int] = []
        self.foreign_depth = 0
        self.nesting = 0
        self.visited_arms: set[int] = set()
        self.skipped_arms: dict[int, Function] = {}

        self.world = Value(self, tree.module, Op.UNKNOWN)
        """Holds the facts of the whole process, such as a library's global setting."""

        self.forks: list[Fork] = []
        self.forks_outside = 0
        """How many of them belong to the callers of the running function."""

    @property
    def is_exhausted(self) -> bool:
        """A last resort against code whose calls multiply without any first-party function to charge them to."""
        return self.time > _EVENTS_ALLOWED + 20 * len(self.tree.text)
