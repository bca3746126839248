"""The fix that the rules on rebuilt transforms share."""

import libcst as cst

from mllint.api import Module, Patch, Safety, Transformed, codemods, syntax

from . import _rebuilding


def hoist(module: Module, rebuilt: _rebuilding.Rebuilt) -> Patch | None:
    built = rebuilt.built
    site = rebuilt.request or built
    tree, node = site.tree, site.node
    if built.transform.control_flow or not module.owns(site):
        return None
    name = _name_for(rebuilt)
    if rebuilt.loop is not None and rebuilt.is_in_loop:
        # The outermost loop that it can leave, so that one fix is enough.
        patches = (codemods.hoist(tree, node, loop.node, name=name, safety=Safety.SAFE) for loop in site.local_loops)
        return next(filter(None, patches), None)
    patch = codemods.hoist_to_module(tree, node, name=name, safety=Safety.SAFE, private=True)
    if patch is None and isinstance(node, cst.BaseExpression) and built.activation and built.activation.receiver:
        return codemods.move_to_init(tree, node, name=f"_{name}")
    return patch


def _name_for(rebuilt: _rebuilding.Rebuilt) -> str:
    """`jit_loss` for `jax.jit(loss)`."""
    built = function = rebuilt.built
    while isinstance(function.function, Transformed):
        function = function.function
    written = syntax.dotted(function.call.node_of(function.function)) or "fn"
    return f"{built.name.rpartition('.')[2].lower()}_{written.rpartition('.')[2].strip('_')}"
