"""The `autocast` blocks around a site."""

from mllint.api import Call, Site, Value
from mllint.domain.context import Block
from mllint.domain.rows import Action


def maker(block: Block) -> Call | None:
    """The `autocast(...)` call whose manager this block enters, on some path."""
    calls = (option.call for option in block.manager.options)
    return next((call for call in calls if call is not None and call.action is Action.AUTOCAST), None)


def around(site: Site) -> list[tuple[Block, Call]]:
    """Outermost first."""
    return [(block, call) for block in site.context.blocks if (call := maker(block))]


def switch(autocast: Call) -> Value | None:
    """Its `enabled`, which the older `torch.cuda.amp.autocast` takes where the device now stands."""
    first = autocast.slot("device")
    return first if first is not None and first.dtype == "bool" else autocast.slot("enabled")
