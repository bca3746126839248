"""The fix that the rules on properties share."""

import libcst as cst

from mllint.api import Activation, Patch, Role, Value, codemods


def property_to_init(getter: Activation, made: Value) -> Patch | None:
    function = getter.function
    if type(function.node) is not cst.FunctionDef or function.owner is None:
        return None
    is_on_module = function.owner.library == "torch" and function.owner.instance_role is Role.MODEL
    if is_on_module and made.role is Role.PARAMETER and made.op != "parameter_of":
        # A module registers only Parameters. Once this is one, the next pass moves it.
        return codemods.rewrite(made.tree, made.node, "<torch.nn.Parameter>({0})", title="Make it a Parameter")
    is_buffer = is_on_module and made.library == "torch" and made.role is None
    return codemods.property_to_init(function.tree, function.node, buffer=is_buffer)
