"""TensorFlow and Keras."""

from mllint.domain.kinds import Kind, Loss, Rebuild, Role, Transform, named, words
from mllint.domain.ops import Op

VARIABLE = "tensorflow.Variable"
ALIASES = {
    **dict.fromkeys(named("tensorflow.compat", "v1 v2"), "tensorflow"),
    "tensorflow.keras": "keras",
    "tensorflow.python.keras": "keras",
    "tf_keras": "keras",
    "keras.models.Model": "keras.Model",
    "keras.models.Sequential": "keras.Sequential",
    "keras.layers.Layer": "keras.Layer",
    "keras.layers.Input": "keras.Input",
    "keras.losses.Loss": "keras.Loss",
    "keras.optimizers.legacy": "keras.optimizers",
    "tensorflow.optimizers": "keras.optimizers",
    "tensorflow.losses": "keras.losses",
    "tensorflow.data.experimental.AUTOTUNE": "tensorflow.data.AUTOTUNE",
}
NAMESPACES = dict.fromkeys(
    named("tensorflow", "math nn linalg random") | {"tensorflow", "keras.ops", "keras.backend", "keras.activations"},
    "tf",
)
ARRAY_TYPES = {"tensorflow.Tensor": "tf"}

_WEIGHTED = (
    "Conv1DTranspose Conv2DTranspose SeparableConv2D DepthwiseConv2D Embedding LSTM GRU SimpleRNN LSTMCell GRUCell "
    "LayerNormalization GroupNormalization MultiHeadAttention PReLU EinsumDense"
)
KINDS = {
    **dict.fromkeys(named("keras", "Model Layer Sequential"), Kind(Role.MODEL, "keras")),
    "keras.models.load_model": Kind(Role.MODEL, "keras", has_weights=True),
    "tensorflow.Module": Kind(Role.MODEL, "tf.Module"),
    **dict.fromkeys(
        named("keras.layers", "Dense Conv1D Conv2D Conv3D"), Kind(Role.MODEL, "keras", True, operation=Op.LINEAR)
    ),
    **dict.fromkeys(named("keras.layers", _WEIGHTED), Kind(Role.MODEL, "keras", has_weights=True)),
    "keras.layers.BatchNormalization": Kind(Role.MODEL, "keras", has_weights=True, has_mode=True),
    "keras.layers.Dropout": Kind(Role.MODEL, "keras", has_mode=True, operation=Op.DROPOUT),
    "keras.layers.Softmax": Kind(Role.MODEL, "keras", operation=Op.SOFTMAX),
    **dict.fromkeys(named("keras.layers", "Reshape Flatten"), Kind(Role.MODEL, "keras", operation=Op.RESHAPE)),
    "keras.layers.Activation": Kind(Role.MODEL, "keras", operation=Op.IDENTITY),
    **dict.fromkeys((VARIABLE, "keras.Variable"), Kind(Role.VARIABLE, "tf")),
    "tensorflow.GradientTape": Kind(Role.TAPE, "tf"),
    "tensorflow.data.Dataset": Kind(Role.DATASET, "tf.data"),
    "keras.Loss": Kind(Role.LOSS, "keras"),
    "keras.callbacks.Callback": Kind(Role.CALLBACK, "keras"),
}
KINDS_BY_NAMESPACE = {
    "keras.layers": Kind(Role.MODEL, "keras"),
    "keras.applications": Kind(Role.MODEL, "keras", has_weights=True),
    "keras.losses": Kind(Role.LOSS, "keras"),
    "keras.optimizers": Kind(Role.OPTIMIZER, "keras"),
}
STATELESS_UNLESS = {"keras.optimizers.SGD": "momentum"}

DATASET_MAP = "tensorflow.data.Dataset.map"
FUNCTION = "tensorflow.function"
FIT = "keras.Model.fit"
LAMBDA_CALLBACK = "keras.callbacks.LambdaCallback"
COMPILED_LOSS = "keras.Model.compile"
_TRACES = Transform("tf", Rebuild.FREE, traces=True, tracks_state=True)
TRANSFORMS = {
    FUNCTION: _TRACES._replace(rebuild=Rebuild.RECOMPILES, python_is_static=True),
    DATASET_MAP: _TRACES,
    COMPILED_LOSS: _TRACES,
    FIT: _TRACES,
}
HOST_CALLBACKS = named("tensorflow", "numpy_function py_function py_func")
TRACE_ESCAPES = frozenset({"tensorflow.init_scope"})
PIPELINE_STAGES = words("map batch shuffle repeat prefetch cache take skip filter padded_batch")
IMAGE_DATASETS = named("keras.datasets", "mnist.load_data fashion_mnist.load_data cifar10.load_data cifar100.load_data")
PURE_UPDATES = named("tensorflow", "clip_by_norm clip_by_global_norm tensor_scatter_nd_update tensor_scatter_nd_add")
DATASET_SOURCES = ("tensorflow.data.", "keras.utils.image_dataset_from", "keras.utils.text_dataset_from")

_KERAS_LOSSES = {
    ("categorical_crossentropy", "CategoricalCrossentropy"): Loss("probabilities", 1),
    ("sparse_categorical_crossentropy", "SparseCategoricalCrossentropy"): Loss("probabilities", 1),
    ("binary_crossentropy", "BinaryCrossentropy"): Loss("probabilities", 1, "sigmoid"),
}
LOSSES = {
    **{f"keras.losses.{name}": row for names, row in _KERAS_LOSSES.items() for name in names},
    **dict.fromkeys(
        named(
            "tensorflow.nn",
            "softmax_cross_entropy_with_logits softmax_cross_entropy_with_logits_v2 "
            "sparse_softmax_cross_entropy_with_logits",
        ),
        Loss("logits", 1),
    ),
    "tensorflow.nn.sigmoid_cross_entropy_with_logits": Loss("logits", 1, "sigmoid"),
}
COLLECTING_ATTRIBUTES = words("trainable_variables trainable_weights weights variables")
REGULARIZER_ARGUMENTS = words(
    "kernel_regularizer bias_regularizer activity_regularizer recurrent_regularizer embeddings_regularizer regularizer"
)
PER_BATCH_METHODS = words("call __call__ train_step test_step predict_step")
CALLBACK_HOOKS = (
    "on_epoch_begin",
    "on_batch_begin",
    "on_train_batch_begin",
    "on_batch_end",
    "on_train_batch_end",
    "on_epoch_end",
)
