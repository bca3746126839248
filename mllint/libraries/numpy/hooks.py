"""NumPy's random draws and indexers."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mllint.domain.events import Call
from mllint.domain.kinds import Role, words
from mllint.domain.ops import OPS, Op
from mllint.domain.values import SOME_AXES, Shape, Value
from mllint.interpreter import containers, dispatch
from mllint.libraries.hooks import handles, handles_items_of, handles_methods_of
from mllint.libraries.shared import arrays, dtypes, promotion, shapes

if TYPE_CHECKING:
    from mllint.interpreter.run import Run


_PARAMETERS = {
    name: count
    for count, names in enumerate(
        (
            "rand randn random random_sample ranf sample standard_normal standard_exponential standard_cauchy",
            "exponential poisson chisquare standard_t standard_gamma rayleigh weibull pareto power geometric choice",
            "normal uniform beta gamma laplace lognormal logistic gumbel vonmises wald f binomial randint integers",
            "triangular",
        )
    )
    for name in names.split()
}
"""How many arguments of each distribution come before `size`."""
_COUNTING = words("poisson geometric binomial randint integers")


@handles(*(f"numpy.random.{name}" for name in (*_PARAMETERS, "permutation") if name != "integers"))
def _draw(run: Run, call: Call) -> Value:
    name = call.method or call.name.rpartition(".")[2]
    result = arrays.recorded(run, call, Op.RANDOM if name in ("sample", "power") else OPS.get(name, Op.RANDOM))
    population = call.argument(0, "a", "x") if name in ("choice", "permutation") else None
    if name == "permutation" and population is not None:
        shape = (None,) if population.is_python_number else shapes.of_contents(population)
        return result.typed("numpy", _dtype_of_population(population), shape)
    shape = _shape_of_draw(call, name)
    dtype: str | None = "int" if name in _COUNTING else "float64"
    if population is not None:
        dtype, rows = _dtype_of_population(population), shapes.of_contents(population)
        shape = shape if population.is_python_number or (rows and len(rows) == 1 and rows[0] is not ...) else None
    elif given := call.kwargs.get("dtype") or next(filter(dtypes.is_dtype, call.args), None):
        dtype = dtypes.named_by(given)
    if shape == () and name != "integers" and (population is None or population.is_python_number):
        return result.typed("python", "int" if name in _COUNTING or population else "float")
    # With no size, parameters that are not known may be numbers, and then so is the result.
    return result.typed("numpy", None if shape is None and dtype == "float64" and not population else dtype, shape)


def _dtype_of_population(population: Value) -> str | None:
    dtype = promotion.content_dtype(population)
    return "float64" if dtype == "float" else dtype if dtype != "str" else None


def _shape_of_draw(call: Call, name: str) -> Shape | None:
    if call.has_unknown_arguments:
        return SOME_AXES if name in ("rand", "randn") or "size" in call.kwargs else None
    if name in ("rand", "randn"):
        return tuple(shapes.size_of(size) for size in call.args)
    size = call.argument(_PARAMETERS.get(name), "size")
    if size is not None and size.constant is not None:
        return shapes.from_sizes([size], variadic=False)
    named = (value for key, value in call.kwargs.items() if key not in ("size", "dtype", "endpoint"))
    parameters = [] if name == "choice" else [*call.args[: _PARAMETERS.get(name)], *named]
    return promotion.broadcast(parameters)


@handles_methods_of(("numpy", Role.GENERATOR))
def _generate(run: Run, call: Call, generator: Value) -> Value | None:
    if call.method in ("dirichlet", "multivariate_normal"):
        return arrays.recorded(run, call, Op(call.method)).typed("numpy", "float64", SOME_AXES)
    return _draw(run, call) if call.method in (*_PARAMETERS, "permutation") else None


@handles("numpy.percentile", "numpy.quantile", "numpy.nanpercentile", "numpy.nanquantile")
def _quantile(run: Run, call: Call) -> Value:
    source = call.argument(0, "a")
    is_wide = source is not None and dtypes.widened(promotion.content_dtype(source)) == "float64"
    is_one_number = len(call.args) == 2 and not call.kwargs and call.args[1].is_python_number
    result = dispatch.result_of(run, call)
    return result.typed(
        "numpy", "float64" if is_wide and "out" not in call.kwargs else None, () if is_one_number else None
    )


@handles("numpy.identity")
def _identity(run: Run, call: Call) -> Value:
    return arrays.operate(run, call, Op.EYE, "numpy", call.args)


@handles("numpy.float32", "numpy.float64", "numpy.double", "numpy.single", "numpy.int32", "numpy.int64", "numpy.uint8")
def _scalar_type(run: Run, call: Call) -> Value:
    """These convert arrays too."""
    shape = shapes.of_contents(call.args[0]) if call.args else ()
    op = OPS.get(call.name.rpartition(".")[2], Op.FLOAT32)
    return arrays.recorded(run, call, op).typed("numpy", dtypes.named_by(call.callee), shape)


@handles_items_of("numpy.c_", "numpy.r_")
def _stacked(run: Run, item: Value, indexer: Value, index: Value) -> None:
    item.op, item.inputs = Op.CAT, tuple(containers.items_of(index) or [index])
    item.typed("numpy", promotion.promote(run, item, item.inputs, strict=False).dtype, SOME_AXES)


@handles_items_of("numpy.mgrid", "numpy.ogrid")
def _grid(run: Run, item: Value, indexer: Value, index: Value) -> None:
    item.op, item.inputs = Op.CAT, tuple(containers.items_of(index) or [index])
    bounds = [bound for part in item.inputs for bound in part.inputs if bound.constant is not None]
    item.typed("numpy", "int" if all(bound.dtype == "int" for bound in bounds) else None, (..., None, None))
