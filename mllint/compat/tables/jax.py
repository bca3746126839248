"""JAX, with Flax, Equinox, Optax, Objax and Haiku; and Numba, which traces in the same way."""

from mllint.domain.kinds import Kind, Loss, Rebuild, Role, Transform, named, words
from mllint.domain.ops import Op

X64 = "jax_enable_x64"
ALIASES = {
    "jax.tree_util.tree_map": "jax.tree.map",
    "jax.tree_map": "jax.tree.map",
    "jax.tree_util.tree_leaves": "jax.tree.leaves",
    "jax.tree_leaves": "jax.tree.leaves",
    "jax.tree_util.Partial": "functools.partial",
    "jax.config.config": "jax.config",
    "jax.remat": "jax.checkpoint",
    "jax.ad_checkpoint.checkpoint": "jax.checkpoint",
    "jax.jacobian": "jax.jacrev",
    "jax.experimental.pjit.pjit": "jax.jit",
    "jax.random.PRNGKey": "jax.random.key",
    "flax.experimental.nnx": "flax.nnx",
    "flax.linen.module": "flax.linen",
    "flax.nnx.module": "flax.nnx",
    "flax.nnx.ModelAndOptimizer": "flax.nnx.Optimizer",
    "optax.losses": "optax",
    "objax.module": "objax",
    "objax.variable": "objax",
}
NAMESPACES = dict.fromkeys(
    named("jax", "numpy numpy.linalg nn lax random scipy.special") | {"flax.linen", "flax.nnx", "objax.functional"},
    "jax",
)
ARRAY_TYPES = {"jax.Array": "jax", "jax.numpy.ndarray": "jax", "chex.Array": "jax"}
FLOAT_CONSTANTS = named("jax.numpy", "pi e inf nan")

TRAIN_STATE = "flax.training.train_state.TrainState"
FIXED_STATE_FIELDS = words("apply_fn tx")
"""The parts of a train state that a step or a restored checkpoint leaves as they are."""
KEY_TAKING_LIBRARIES = ("flax.", "equinox.", "haiku.", "optax.", "objax.")
DETERMINISTIC_OPTIONS = {"train": False, "training": False, "is_training": False, "deterministic": True}
TRAINABLE_VARIABLES = frozenset({"objax.TrainVar", "flax.nnx.Param"})
OPTAX_OPTIMIZERS = named(
    "optax", "adam adamw adamax adabelief adafactor adagrad amsgrad lamb lars lion nadam radam rmsprop sgd yogi chain"
)
STATELESS_UNLESS = {"optax.sgd": "momentum"}
STATELESS = frozenset({"objax.optimizer.SGD", "optax.chain", "flax.nnx.Optimizer"})
"""They hold no state but that of the transformations they are given."""
_NNX_LAYERS = "Linear LinearGeneral Conv ConvTranspose Embed LayerNorm RMSNorm GroupNorm MultiHeadAttention LSTMCell"
KINDS = {
    "flax.linen.Module": Kind(Role.MODEL, "linen"),
    "flax.linen.Dense": Kind(Role.MODEL, "linen", has_weights=True, operation=Op.LINEAR),
    "flax.linen.Conv": Kind(Role.MODEL, "linen", has_weights=True, operation=Op.LINEAR),
    **dict.fromkeys(named("flax.nnx", "Module Sequential"), Kind(Role.MODEL, "nnx")),
    **dict.fromkeys(named("flax.nnx", _NNX_LAYERS), Kind(Role.MODEL, "nnx", has_weights=True)),
    "flax.nnx.Linear": Kind(Role.MODEL, "nnx", has_weights=True, operation=Op.LINEAR),
    "flax.nnx.BatchNorm": Kind(Role.MODEL, "nnx", has_weights=True, has_mode=True),
    "flax.nnx.Dropout": Kind(Role.MODEL, "nnx", has_mode=True, operation=Op.DROPOUT),
    "flax.nnx.Optimizer": Kind(Role.OPTIMIZER, "nnx"),
    **dict.fromkeys(named("flax.nnx", "Param Variable BatchStat"), Kind(Role.VARIABLE, "nnx")),
    "flax.struct.PyTreeNode": Kind(Role.RECORD, "flax"),
    TRAIN_STATE: Kind(Role.TRAIN_STATE, "flax"),
    "equinox.Module": Kind(Role.MODEL, "equinox"),
    **dict.fromkeys(
        named("equinox.nn", "Linear MLP Conv1d Conv2d Embedding LayerNorm GRUCell LSTMCell MultiheadAttention"),
        Kind(Role.MODEL, "equinox", has_weights=True),
    ),
    "objax.Module": Kind(Role.MODEL, "objax"),
    **dict.fromkeys(
        named("objax.nn", "Linear Conv2D ConvTranspose2D BatchNorm BatchNorm1D BatchNorm2D"),
        Kind(Role.MODEL, "objax", has_weights=True),
    ),
    **dict.fromkeys(named("objax", "TrainVar StateVar"), Kind(Role.VARIABLE, "objax")),
    "haiku.Module": Kind(Role.MODEL, "haiku"),
    **dict.fromkeys(OPTAX_OPTIMIZERS | {"optax.GradientTransformation"}, Kind(Role.GRADIENT_TRANSFORMATION, "optax")),
}
KINDS_BY_NAMESPACE = {
    "flax.linen": Kind(Role.MODEL, "linen"),
    "equinox.nn": Kind(Role.MODEL, "equinox"),
    "objax.nn": Kind(Role.MODEL, "objax"),
    "objax.optimizer": Kind(Role.OPTIMIZER, "objax"),
}
FIELD_BASES = frozenset({"flax.linen.Module", "equinox.Module", "flax.struct.PyTreeNode", TRAIN_STATE})
SEQUENTIALS = frozenset(
    {"flax.linen.Sequential", "flax.nnx.Sequential", "equinox.nn.Sequential", "objax.nn.Sequential"}
)
DEFINITION_LIBRARIES = words("linen haiku")
"""Their modules describe a network and hold no weights."""

_ALWAYS, _FRESH, _CACHED = Rebuild.RECOMPILES, Rebuild.RECOMPILES_FRESH_FUNCTION, Rebuild.CACHED
_GRAD = Transform("jax", _CACHED, differentiates=True, returns_value=False)
_VALUE_AND_GRAD = _GRAD._replace(returns_value=True)
CONTROL_FLOW = {
    "jax.lax.scan": ((0, "f"),),
    "jax.lax.map": ((0, "f"),),
    "jax.lax.fori_loop": ((2, "body_fun"),),
    "jax.lax.while_loop": ((0, "cond_fun"), (1, "body_fun")),
    "jax.lax.cond": ((1, "true_fun"), (2, "false_fun")),
    "jax.lax.switch": ((1, "branches"),),
}
"""Where each takes its functions."""
TRANSFORMS = {
    **dict.fromkeys(named("jax", "jit pmap"), Transform("jax", _FRESH, traces=True)),
    "jax.checkpoint": Transform("jax", Rebuild.FREE, traces=True),
    "jax.vmap": Transform("jax", _CACHED, maps=True),
    **dict.fromkeys(named("jax", "grad jacfwd jacrev hessian"), _GRAD),
    "jax.value_and_grad": _VALUE_AND_GRAD,
    **dict.fromkeys(CONTROL_FLOW, Transform("jax", _FRESH, traces=True, control_flow=True)),
    "jax.lax.map": Transform("jax", _ALWAYS, traces=True, control_flow=True),
    **dict.fromkeys(named("flax.nnx", "jit scan pmap"), Transform("nnx", _ALWAYS, traces=True, tracks_state=True)),
    "flax.nnx.vmap": Transform("nnx", _CACHED, maps=True, tracks_state=True),
    "flax.nnx.grad": _GRAD._replace(library="nnx", tracks_state=True),
    "flax.nnx.value_and_grad": _VALUE_AND_GRAD._replace(library="nnx", tracks_state=True),
    "equinox.filter_jit": Transform("equinox", Rebuild.RECOMPILES_FRESH_CLOSURE, traces=True, python_is_static=True),
    "equinox.filter_vmap": Transform("equinox", _CACHED, maps=True),
    "equinox.filter_grad": _GRAD._replace(library="equinox"),
    "equinox.filter_value_and_grad": _VALUE_AND_GRAD._replace(library="equinox"),
    **dict.fromkeys(named("objax", "Jit Parallel"), Transform("objax", _ALWAYS, traces=True, tracks_state=True)),
    "objax.Vectorize": Transform("objax", _CACHED, maps=True, tracks_state=True),
    **dict.fromkeys(named("objax", "GradValues Grad"), _GRAD._replace(library="objax", tracks_state=True)),
    **dict.fromkeys(named("numba", "njit jit"), Transform("numba", Rebuild.FREE, traces=True)),
}
JAX_LIBRARIES = words("jax nnx equinox objax")
HOST_CALLBACKS = named("jax", "pure_callback debug.callback experimental.io_callback")
TRACE_ESCAPES = frozenset({"jax.ensure_compile_time_eval"})

LOSSES = {
    **dict.fromkeys(
        named("optax", "softmax_cross_entropy softmax_cross_entropy_with_integer_labels")
        | named("objax.functional.loss", "cross_entropy_logits cross_entropy_logits_sparse"),
        Loss("logits"),
    ),
    "optax.sigmoid_binary_cross_entropy": Loss("logits", squash="sigmoid"),
    "objax.functional.loss.sigmoid_cross_entropy_logits": Loss("logits", squash="sigmoid"),
    "optax.huber_loss": Loss(elementwise=True),
}
NOT_KEY_CONSUMERS = words("key fold_in key_data wrap_key_data clone key_impl")
"""In `jax.random`."""
INITIALIZERS = ("jax.nn.initializers.", "flax.linen.initializers.", "flax.nnx.initializers.")
SHUFFLES = named("jax.random", "permutation choice")
PURE_UPDATES = frozenset(
    {"optax.apply_updates", "equinox.apply_updates", "equinox.tree_at", "jax.lax.dynamic_update_slice"}
)
STATE_COLLECTORS = frozenset({"flax.nnx.state"})
NNX_MUTATORS = words("update")
"""Methods of an nnx optimizer or metric that change it."""
