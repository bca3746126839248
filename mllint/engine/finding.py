"""What a rule yields: a fault, with the evidence for it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from mllint.codemods.patch import Patch
    from mllint.domain.context import Site


class Premise(NamedTuple):
    """Something that must be so for a finding to be true."""

    claim: str
    """In the reader's words, since it may be shown as a step of the path: "`net` is still in training mode"."""
    holds: bool | None
    """None when the analysis cannot tell."""
    at: Site | None = None
    """Where the code shows it. That place becomes a step of the path."""
    needs_caller: bool = False
    """Whether only a caller that is not visible could settle it."""


@dataclass(frozen=True)
class Finding:
    at: Site
    """The place to edit."""
    message: str
    """What goes wrong, with this code's names."""
    help: str = ""
    """What to do."""
    related: Sequence[tuple[Site, str]] = ()
    """Further steps of the path."""
    fix: Patch | Callable[[], Patch | None] | None = None
    """A function is called only if the finding is reported."""
    cause: Site | None = None
    """What makes the code wrong. A finding in an imported file is reported only when its cause is in this one."""
    subject: object = None
    """What the finding is about. A rule reports each subject once."""
    because: Sequence[Premise] = ()
    harm: tuple[Site, str] | None = None
    """Where the harm lands, and how: the last step of the path."""
    conditional: str = ""
    """The message of the note that is given when only `needs_caller` premises are unknown. It states the condition."""
    preview: bool = False
    """Whether this form of the rule is reported only under `--preview`."""

    @property
    def is_proved(self) -> bool:
        return all(premise.holds for premise in self.because)

    @property
    def path(self) -> list[tuple[Site, str]]:
        """From the cause to the harm."""
        shown = [(premise.at, premise.claim) for premise in self.because if premise.at is not None and premise.holds]
        return [*shown, *self.related, *([self.harm] if self.harm else [])]
