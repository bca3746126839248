"""The fixes that change what a call is given, or how a model is called."""

import libcst as cst

from mllint.api import Call, Container, Instance, Module, Op, Patch, Site, Value, codemods, flow, syntax
from mllint.domain.context import Application
from mllint.libraries.shared import transforms
from mllint.queries.safety import uses

_ARITHMETIC = (Op.ADD, Op.SUBTRACT, Op.MULTIPLY, Op.DIVIDE, Op.POWER)
TAKE_ARRAYS = ("tf", "equinox")


def pass_as_array(module: Module, application: Application, number: Value) -> Patch | None:
    call, library = application.call, application.transform.library
    node = call.node_of(number)
    if node is None or library not in TAKE_ARRAYS or not number.is_python_number or call.followed is None:
        return None
    if not uses.work_as_array(module, call.tree, [node]):
        return None
    template = "<jax.numpy.asarray>({0})" if library == "equinox" else _tensor_for(module, application, number, node)
    return codemods.rewrite(call.tree, node, template, title="Pass it as an array") if template else None


def _tensor_for(module: Module, application: Application, number: Value, node: cst.CSTNode) -> str | None:
    """TensorFlow converts a Python number to the dtype of the other operand, and a tensor to nothing."""
    found = list(uses.of(module, application.call.tree, [node]))
    if all((use.callee or "").endswith(".cast") for use in found):
        return "<tensorflow.constant>({0})"
    mixed = [
        part
        for value in flow.derived(module, number, lambda value: value.op in _ARITHMETIC)
        if value is not number and application in value.context.transforms
        for part in value.inputs
        if not part.is_python_number
    ]
    if any(part.dtype not in (None, "float32") for part in mixed):
        return None
    if number.dtype == "float":
        return "<tensorflow.constant>({0})"
    is_only_a_factor = all(use.is_operand for use in found) and all(part.dtype for part in mixed)
    return "<tensorflow.constant>({0}, <tensorflow.float32>)" if is_only_a_factor else None


def call_the_model(call: Call) -> Patch | None:
    """`predict_on_batch` serves where the model may have several outputs, which `numpy.asarray` would merge."""
    sample, model = call.node_of(call.args[0]), call.receiver_node
    if sample is None or model is None or any(type(option) is Container for option in call.args[0].options):
        return None
    if _has_one_output(call.receiver):
        template, title = "<numpy.asarray>({model}({sample}, training=False))", "Call the model"
    else:
        template, title = "{model}.predict_on_batch({sample})", "Call `predict_on_batch`"
    return codemods.rewrite(call.tree, call.node, template, title=title, model=model, sample=sample)


def _has_one_output(model: Value | None) -> bool:
    if type(model) is not Instance or model.cls is not None or model.call is None:
        return False
    outputs = model.call.argument(1, "outputs")
    return model.layers is not None or (type(outputs) is Value and outputs.call is not None and not outputs.call.opaque)


def give_dtype(module: Module, initial: Site) -> Patch | None:
    tree, node, title = initial.tree, initial.node, "Give it a dtype"
    if isinstance(initial, Value) and initial.call is not None and initial.call.written is None:
        return None  # a library made this leaf, as `tree.map` does, and the code here spells the whole tree
    if type(node) is cst.Call and (syntax.dotted(node.func) or "").endswith(("array", "full")):
        return codemods.add_keyword(tree, node, "dtype", "float", title=title)
    # An array is not hashable, as a field's default and a static argument must be.
    if tree.scope_of(node).is_class or not uses.work_as_array(module, tree, [node], is_traced=False):
        return None
    given = flow.passed_to(module, initial) if isinstance(initial, Value) else []
    if any(call.applied and transforms.static_arguments(call.applied.transformed) != set() for call in given):
        return None
    return codemods.rewrite(tree, node, "<jax.numpy.asarray>({0}, dtype=float)", title=title)
