"""Python itself and its standard library."""

from mllint.domain.kinds import Kind, Role, named, words

ALIASES = {"typing_extensions": "typing"}
KINDS = {
    "random.Random": Kind(Role.GENERATOR, "python"),
    "typing.NamedTuple": Kind(Role.RECORD, "python"),
}
EMPTY_BASES = frozenset({"builtins.object", "abc.ABC", "abc.ABCMeta", "typing.Generic"})
FIELD_BASES = frozenset({"typing.NamedTuple"})
BINDINGS = {"builtins.staticmethod": "static", "builtins.classmethod": "class", "builtins.property": "property"}
CACHING_WORDS = ("cache", "memo", "lazy", "once", "reify")
"""In a decorator's name."""
FLOAT_CONSTANTS = named("math", "pi e inf tau")
CLOCKS = named("time", "time time_ns perf_counter monotonic process_time") | named("datetime.datetime", "now utcnow")
RANDOM_DRAWS = named(
    "random", "random uniform randint randrange choice choices sample shuffle gauss normalvariate betavariate"
)
ITERATIVE_SOLVERS = named("scipy.optimize", "minimize fmin_l_bfgs_b least_squares root") | {"scipy.integrate.solve_ivp"}
NOT_DRAWS = words("seed manual_seed getstate setstate")
MUTATING_METHODS = words("append appendleft extend insert add update pop popitem remove clear setdefault sort reverse")
"""Of lists, dicts and sets."""
PURE = named(
    "builtins", "len range zip enumerate sum min max abs tuple list dict isinstance reversed sorted int float slice map"
) | {"functools.partial", "functools.reduce"}
