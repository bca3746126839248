"""Array operations by their last name, which the libraries largely share, as functions and as methods."""

from enum import Enum, auto

from mllint.domain.kinds import words


class Effect(Enum):
    """What an operation does to dtype and shape."""

    KEEP = auto()
    FLOAT = auto()
    """Elementwise, giving floats."""
    RESHAPE = auto()
    REDUCE = auto()
    COMBINE = auto()
    """Elementwise on several arrays, with promotion."""
    CONCATENATE = auto()
    PRODUCT = auto()
    """Needs equal dtypes."""
    INDICES = auto()
    TRUTH = auto()
    CAST = auto()
    CONVERT = auto()
    FACTORY = auto()
    LIKE = auto()
    SPLIT = auto()
    OTHER = auto()
    """Gives an array of which nothing more is known."""


SYNONYMS = {
    **dict.fromkeys(("concatenate", "concat"), "cat"),
    **dict.fromkeys(("div", "true_divide", "truediv"), "divide"),
    **dict.fromkeys(("unsqueeze", "expand_dims"), "unsqueeze"),
    **dict.fromkeys(("clamp", "clip_by_value", "clamp_min", "clamp_max"), "clip"),
    **dict.fromkeys(("vector_norm", "matrix_norm"), "norm"),
    **{f"reduce_{name}": name for name in ("sum", "mean", "max", "min", "prod", "std", "logsumexp", "any", "all")},
    **{f"nan{name}": name for name in ("sum", "mean", "median", "std", "var", "prod", "max", "min")},
    **{f"nan{name}": name for name in ("argmax", "argmin", "cumsum", "cumprod")},
    **dict.fromkeys(("around", "rint"), "round"),
    "row_stack": "vstack",
    "fmax": "maximum",
    "fmin": "minimum",
    "asin": "arcsin",
    "acos": "arccos",
    "swapdims": "swapaxes",
    "sub": "subtract",
    "mul": "multiply",
    "pow": "power",
    "neg": "negative",
    "absolute": "abs",
    "expit": "sigmoid",
    "logsigmoid": "log_sigmoid",
    "reduce_variance": "var",
    "average": "mean",
}

_BY_EFFECT = {
    Effect.KEEP: "abs negative clip clone copy contiguous cpu cuda detach pin_memory requires_grad_ relu relu6 round "
    "floor ceil sign square cumsum cumprod flip roll triu tril masked_fill nan_to_num dropout dropout1d dropout2d "
    "dropout3d alpha_dropout feature_alpha_dropout stop_gradient identity device_put block_until_ready scatter "
    "scatter_add index_fill index_add renorm fliplr flipud permutation toarray todense",
    Effect.FLOAT: "exp expm1 log log2 log10 log1p sqrt rsqrt sin cos tan sinh cosh tanh arctan arcsin arccos atan "
    "deg2rad rad2deg radians degrees softmax log_softmax sigmoid log_sigmoid gelu silu swish elu selu leaky_relu "
    "softplus mish normalize reciprocal erf",
    Effect.RESHAPE: "reshape view view_as reshape_as squeeze unsqueeze flatten ravel transpose permute swapaxes "
    "moveaxis movedim t expand expand_as broadcast_to repeat repeat_interleave tile gather take take_along_axis "
    "index_select narrow pad diag diagonal delete atleast_1d atleast_2d unflatten rot90 diff interpolate "
    "fft ifft rfft irfft fft2 fftshift max_pool1d max_pool2d avg_pool1d avg_pool2d adaptive_avg_pool2d masked_select",
    Effect.REDUCE: "sum mean std var prod max min amax amin median norm logsumexp nanmean nansum trace l2_loss dist",
    Effect.COMBINE: "add subtract multiply divide power maximum minimum where lerp squared_difference outer",
    Effect.CONCATENATE: "cat stack vstack hstack dstack column_stack append add_n parameters_to_vector pad_sequence",
    Effect.PRODUCT: "matmul mm bmm mv dot einsum tensordot addmm linear bilinear conv1d conv2d conv3d conv "
    "conv_transpose1d conv_transpose2d conv_general_dilated scaled_dot_product_attention cdist grid_sample",
    Effect.INDICES: "argmax argmin argsort nonzero randint integers randperm searchsorted multinomial categorical "
    "bincount digitize",
    Effect.TRUTH: "any all isnan isinf isfinite isclose allclose array_equal equal not_equal eq ne gt lt ge le greater "
    "less logical_and logical_or logical_not",
    Effect.CAST: "to type type_as astype cast float double half bfloat16 long int bool byte float16 float32 float64 "
    "int32 int64 uint8",
    Effect.CONVERT: "array asarray asanyarray ascontiguousarray tensor as_tensor from_numpy constant convert_to_tensor "
    "Tensor FloatTensor DoubleTensor LongTensor IntTensor BoolTensor ByteTensor HalfTensor new_tensor numpy",
    Effect.FACTORY: "zeros ones empty full fill eye linspace logspace arange range rand randn random random_sample "
    "normal uniform standard_normal truncated_normal beta gamma exponential laplace lognormal dirichlet "
    "multivariate_normal stateless_normal stateless_uniform loadtxt genfromtxt interp cov corrcoef tri hann_window "
    "hamming_window hanning hamming new_zeros new_ones new_full new_empty",
    Effect.LIKE: "zeros_like ones_like empty_like full_like rand_like randn_like",
    Effect.SPLIT: "split chunk unbind array_split unstack meshgrid",
    Effect.OTHER: "one_hot sort topk unique cosine_similarity pairwise_distance embedding cross inv solve det kron "
    "bernoulli choice layer_norm batch_norm convolve",
}
EFFECTS = {name: effect for effect, names in _BY_EFFECT.items() for name in names.split()}

TORCH_METHODS = words("detach unsqueeze contiguous masked_fill type_as view_as expand_as pin_memory long")
"""Methods that tell that an unknown receiver is a torch tensor."""
AMBIGUOUS_METHODS = words(
    "append add split copy type random range fill normal uniform sort choice delete constant array identity "
    "pad take gather scatter embedding linear conv conv1d conv2d conv3d dropout dropout1d dropout2d dropout3d "
    "stack cat log trace normalize dist power empty zeros ones full tensor permutation beta gamma interpolate "
    "relu softmax sigmoid tanh gelu layer_norm batch_norm bilinear multiply divide subtract diff repeat"
)
"""Method names that many other objects have too, as do a model's attributes."""

SIZE_ATTRIBUTES = words("shape ndim size dtype device is_cuda requires_grad itemsize nbytes sharding")
SIZE_METHODS = words("size dim numel nelement ndimension element_size is_floating_point")
SIZE_FUNCTIONS = words("shape ndim size result_type issubdtype isscalar finfo iinfo numel is_tensor rank")

LAYOUT_ONLY = words(
    "reshape view view_as squeeze unsqueeze flatten ravel transpose permute swapaxes moveaxis t contiguous clone copy "
    "cpu cuda to float double type type_as astype cast item element argument mapped identity expand gather take "
    "take_along_axis index_select"
)
"""Operations after which probabilities are still probabilities. "item" here is a subscript."""
ALLOCATING = (Effect.FACTORY, Effect.LIKE, Effect.CONVERT, Effect.CONCATENATE)
DROPPED_ON_PURPOSE = words("requires_grad_ block_until_ready cpu copy")
"""Methods that work in place, or that code calls in order to wait for the device."""
ARRAY_METHODS = TORCH_METHODS | words("squeeze permute astype clamp")
"""Pure methods that only arrays have."""
UPDATE_FUNCTIONS = words(
    "clip masked_fill squeeze unsqueeze reshape transpose nan_to_num normalize cast scatter dropout relu"
)
"""Pure functions that are easily taken for updates."""

DTYPES = {
    **dict.fromkeys(("float64", "double", "float_", "f8", "d", "DoubleTensor"), "float64"),
    **dict.fromkeys(("float32", "single", "f4", "f", "FloatTensor"), "float32"),
    **dict.fromkeys(("float16", "half", "bfloat16", "HalfTensor"), "float16"),
    **dict.fromkeys(("int", "int_", "int32", "int64", "intp", "i4", "i8", "long", "LongTensor", "IntTensor"), "int"),
    **dict.fromkeys(("uint8", "int8", "int16", "uint16", "byte", "ByteTensor"), "uint8"),
    **dict.fromkeys(("bool", "bool_", "BoolTensor"), "bool"),
}
"""The analysis tells only these apart: "int" is wide enough to promote float32 in NumPy, "uint8" is not."""
PIXELS = "pixels"
"""The dtype of a decoded image file: small integers, unless the file is one of the few that hold floats."""
COMPLEX = "complex128"
"""The dtype of the spectrum of float64 numbers."""
