"""The fix and the wording that the float64 rules share."""

from mllint.api import Module, Op, Patch, Safety, Site, codemods, syntax
from mllint.queries import precision

_CASTS = {
    "torch": "{0}.float()",
    "tf": "<tensorflow.cast>({0}, <tensorflow.float32>)",
    "jax": '{0}.astype("float32")',
    "numpy": '{0}.astype("float32")',
}


def cast(module: Module, mismatch: precision.Mismatch, safety: Safety) -> Patch | None:
    template = _CASTS.get(mismatch.wide.library or "")
    boundary = precision.sole_boundary(module, mismatch)
    node = boundary.node if boundary else mismatch.argument
    if template is None or node is None:
        return None
    return codemods.rewrite((boundary or mismatch.site).tree, node, template, title="Cast to float32", safety=safety)


def name(mismatch: precision.Mismatch) -> str:
    return f"`{syntax.label(mismatch.argument)}`" if mismatch.argument else "data"


def trail(mismatch: precision.Mismatch) -> list[tuple[Site, str]]:
    origin = mismatch.origin
    is_batch = origin.op is Op.COLLATE
    reason = "the loader batches Python floats as float64" if is_batch else f"`{origin.label}` is float64"
    return [(origin, reason), (mismatch.clash, "it meets float32 here")]
