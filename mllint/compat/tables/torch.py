"""PyTorch and Lightning."""

from mllint.domain.kinds import Kind, Loss, Rebuild, Role, Transform, named, words
from mllint.domain.ops import Op

MODULE = "torch.nn.Module"
PRETRAINED_EMBEDDING = "torch.nn.Embedding.from_pretrained"
PRETRAINED_TRANSFORMER = "transformers.PreTrainedModel.from_pretrained"
PARAMETER = "torch.nn.Parameter"
LIGHTNING_MODULE = "lightning.LightningModule"
_F = "torch.nn.functional"

ALIASES = {
    "pytorch_lightning": "lightning",
    "lightning.pytorch": "lightning",
    "lightning.core": "lightning",
    "lightning.trainer": "lightning",
    "lightning.module": "lightning",
    "functorch": "torch.func",
    "torch.func.vmap": "torch.vmap",
    "torch.functional.F": _F,
    "torch.jit.trace_module": "torch.jit.trace",
    "torch.nn.modules": "torch.nn",
    **dict.fromkeys(
        named("torch.nn", "module parameter loss container conv batchnorm activation parallel"), "torch.nn"
    ),
    "torch.nn.utils.clip_grad": "torch.nn.utils",
    "torch.nn.utils.rnn": "torch.nn.utils",
    "torch.nn.utils.stateless": "torch.func",
    **dict.fromkeys(named("torch.optim", "optimizer adam adamw sgd rmsprop"), "torch.optim"),
    **dict.fromkeys(named("torch.utils.data", "dataset dataloader"), "torch.utils.data"),
    "torch.cuda.amp": "torch.amp",
    "torch.GradScaler": "torch.amp.GradScaler",
    "torch.autograd.no_grad": "torch.no_grad",
    **{f"torch.cuda.{name}": f"torch.{name}" for name in ("FloatTensor", "DoubleTensor", "LongTensor")},
}
NAMESPACES = dict.fromkeys(("torch", _F, "torch.linalg", "torch.special", "torch.nn.utils"), "torch")
ARRAY_TYPES = dict.fromkeys(named("torch", "Tensor FloatTensor LongTensor"), "torch")

_CONVOLUTIONS = "Conv1d Conv2d Conv3d ConvTranspose1d ConvTranspose2d ConvTranspose3d LazyConv1d LazyConv2d"
_TRANSFORMERS = "Transformer TransformerEncoder TransformerDecoder TransformerEncoderLayer TransformerDecoderLayer"
DROPOUT_LAYERS = named("torch.nn", "Dropout Dropout1d Dropout2d Dropout3d AlphaDropout FeatureAlphaDropout")
BATCH_NORMS = named("torch.nn", "BatchNorm1d BatchNorm2d BatchNorm3d SyncBatchNorm LazyBatchNorm1d LazyBatchNorm2d")
RECURRENT_LAYERS = named("torch.nn", "LSTM GRU RNN")
EMBEDDINGS = named("torch.nn", "Embedding EmbeddingBag")
MODULE_CONTAINERS = named("torch.nn", "Sequential ModuleList ModuleDict ParameterList ParameterDict")
MODEL_WRAPPERS = named("torch.nn", "DataParallel DistributedDataParallel") | named(
    "torch.nn.utils", "spectral_norm weight_norm"
)


def _layers(names: str, **facts: bool | str) -> dict[str, Kind]:
    return dict.fromkeys(named("torch.nn", names), Kind(Role.MODEL, "torch", **facts))  # type: ignore[arg-type]


KINDS = {
    **_layers(f"Linear LazyLinear Bilinear {_CONVOLUTIONS}", has_weights=True, operation=Op.LINEAR),
    **_layers("LayerNorm GroupNorm RMSNorm PReLU", has_weights=True, operation=Op.RESCALE),
    **_layers("LSTM GRU RNN LSTMCell GRUCell RNNCell MultiheadAttention Embedding EmbeddingBag", has_weights=True),
    **_layers(_TRANSFORMERS, has_weights=True, has_mode=True),
    **dict.fromkeys(BATCH_NORMS, Kind(Role.MODEL, "torch", has_weights=True, has_mode=True, operation=Op.RESCALE)),
    **dict.fromkeys(DROPOUT_LAYERS, Kind(Role.MODEL, "torch", has_mode=True, operation=Op.DROPOUT)),
    **_layers("ReLU ReLU6 LeakyReLU GELU SiLU ELU SELU Tanh Softplus Mish", operation=Op.RESCALE),
    **_layers("Softmax Softmax2d", operation=Op.SOFTMAX),
    **_layers("LogSoftmax", operation=Op.LOG_SOFTMAX),
    **_layers("Sigmoid", operation=Op.SIGMOID),
    **_layers("LogSigmoid", operation=Op.LOG_SIGMOID),
    **_layers("Identity", operation=Op.IDENTITY),
    **_layers("Flatten Unflatten", operation=Op.RESHAPE),
    LIGHTNING_MODULE: Kind(Role.MODEL, "torch"),
    PRETRAINED_TRANSFORMER: Kind(Role.MODEL, "torch", has_weights=True, has_mode=True),
    PRETRAINED_EMBEDDING: Kind(Role.MODEL, "torch"),
    "timm.create_model": Kind(Role.MODEL, "torch", has_weights=True),
    PARAMETER: Kind(Role.PARAMETER, "torch"),
    "torch.amp.GradScaler": Kind(Role.SCALER, "torch"),
    "torch.Generator": Kind(Role.GENERATOR, "torch"),
    "torch.accelerator.current_accelerator": Kind(Role.DEVICE, "torch"),
    "torch.device": Kind(Role.DEVICE, "torch"),
    "torch.utils.data.DataLoader": Kind(Role.LOADER, "torch"),
    **dict.fromkeys(named("torch.utils.data", "Dataset IterableDataset TensorDataset"), Kind(Role.DATASET, "torch")),
    "lightning.Trainer": Kind(Role.TRAINER, "lightning"),
    "lightning.Callback": Kind(Role.CALLBACK, "lightning"),
    "torch.autograd.Function": Kind(Role.RECORD, "torch"),
}
KINDS_BY_NAMESPACE = {
    "torch.nn": Kind(Role.MODEL, "torch"),
    "torch.optim": Kind(Role.OPTIMIZER, "torch"),
    "torch.optim.lr_scheduler": Kind(Role.SCHEDULER, "torch"),
}
"""For capitalised names that have no row of their own."""
FAMILIES_WITH_MODE = ("resnet", "resnext", "wide_resnet", "densenet", "mobilenet", "efficientnet", "inception")
"""Architectures with batch norm, in torchvision and in timm."""
TORCHVISION_WITH_DROPOUT = ("vgg", "alexnet", "googlenet", "squeezenet")

_CACHED = Rebuild.CACHED
TRANSFORMS = {
    "torch.compile": Transform("torch", _CACHED, guards=True),
    "torch.vmap": Transform("torch", _CACHED, maps=True),
    **dict.fromkeys(
        named("torch.func", "grad jacrev jacfwd hessian"),
        Transform("torch", _CACHED, differentiates=True, returns_value=False),
    ),
    "torch.func.grad_and_value": Transform("torch", _CACHED, differentiates=True, returns_value=False),
    "torch.jit.trace": Transform("torch", Rebuild.RECOMPILES, traces=True, tracks_state=True),
    "torch.jit.script": Transform("torch", Rebuild.RECOMPILES_FRESH_FUNCTION, traces=True, tracks_state=True),
}

_LOSSES = {
    ("cross_entropy", "CrossEntropyLoss"): Loss("logits"),
    ("nll_loss", "NLLLoss"): Loss("log-probabilities"),
    ("kl_div", "KLDivLoss"): Loss("log-probabilities"),
    ("ctc_loss", "CTCLoss"): Loss("log-probabilities"),
    ("binary_cross_entropy", "BCELoss"): Loss("probabilities", squash="sigmoid", rejects_float64_target=True),
    ("binary_cross_entropy_with_logits", "BCEWithLogitsLoss"): Loss("logits", squash="sigmoid"),
    ("mse_loss", "MSELoss"): Loss(elementwise=True),
    ("l1_loss", "L1Loss"): Loss(elementwise=True),
    ("smooth_l1_loss", "SmoothL1Loss"): Loss(elementwise=True),
    ("huber_loss", "HuberLoss"): Loss(elementwise=True, rejects_float64_target=True),
}
LOSSES = {name: row for (f, cls), row in _LOSSES.items() for name in (f"{_F}.{f}", f"torch.nn.{cls}")}
CLASS_INDEX_LOSSES = frozenset(
    {f"{_F}.cross_entropy", f"{_F}.nll_loss", "torch.nn.CrossEntropyLoss", "torch.nn.NLLLoss"}
)

ATTENTION = f"{_F}.scaled_dot_product_attention"
FUNCTIONAL_DROPOUTS = named(_F, "dropout dropout1d dropout2d dropout3d")
GRADIENT_OFF = named("torch", "no_grad inference_mode")
GRADIENT_SWITCHES = GRADIENT_OFF | named("torch", "enable_grad set_grad_enabled")
IN_PLACE_BATCHES = ("torch_geometric.", "transformers.")
"""Libraries whose batch objects move in place on `to(device)`."""
XLA_STEP = "torch_xla.core.xla_model.optimizer_step"
CLIPS = named("torch.nn.utils", "clip_grad_norm_ clip_grad_value_ clip_grad_norm")
REGISTERING_METHODS = words("add_module register_module register_parameter __setattr__")
IMAGE_TRANSFORMS = named("torchvision.transforms", "Compose ToTensor Normalize")
SUBMODULE_WALKS = words("modules named_modules children named_children")
CLIPPING_METHODS = words("clip_grad_norm_ clip_grad_value_ clip_gradients")
"""Of Accelerate and Lightning Fabric."""
BATCH_TRANSFER_HOOKS = words("on_before_batch_transfer on_after_batch_transfer transfer_batch_to_device")
COLLECTORS = words("parameters named_parameters")
SELF_RETURNING_METHODS = words(
    "to cuda cpu float double half bfloat16 type train eval requires_grad_ apply share_memory"
)
STATELESS_UNLESS = {"torch.optim.SGD": "momentum"}
"""Optimizers that keep state only when this argument is set."""
METRIC_SCHEDULERS = frozenset({"torch.optim.lr_scheduler.ReduceLROnPlateau"})
LIGHTNING_TRAINING_HOOKS = words("training_step")
LIGHTNING_EVALUATION_HOOKS = words("validation_step test_step predict_step")
PER_BATCH_METHODS = words("forward __call__") | LIGHTNING_TRAINING_HOOKS | LIGHTNING_EVALUATION_HOOKS
