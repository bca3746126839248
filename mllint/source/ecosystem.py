"""What marks a file as ML code."""

FRAMEWORKS = frozenset(
    """
    torch lightning pytorch_lightning lightning_fabric functorch
    jax jaxlib flax equinox optax objax haiku
    tensorflow keras tf_keras numba
    """.split()  # noqa: SIM905
)

_BUILT_ON_A_FRAMEWORK = frozenset(
    """
    accelerate apex blackjax botorch brax catalyst chex clu deepspeed detectron2 dgl diffrax diffusers distrax
    einops fairscale fairseq fastai gpytorch gymnax huggingface_hub hydra ignite jmp jraph kornia mmcv mmdet mmengine
    monai numpyro open_clip optimistix orbax peft pyro rlax safetensors segmentation_models_pytorch
    sentence_transformers skorch sonnet stable_baselines3 tensordict tensorlayer tflearn tianshou timm transformers trl
    xformers
    """.split()  # noqa: SIM905
)

TELLTALE_CALLS = (
    ".backward(",
    ".zero_grad(",
    ".state_dict(",
    ".masked_fill(",
    ".named_parameters(",
    ".detach()",
    "model_selection",
)
"""A helper that only takes models and optimizers as parameters may import nothing, and a split needs no framework."""

_FAMILY_PREFIXES = ("torch", "pytorch", "jax", "tensorflow", "tf_", "keras", "lightning")


def is_ml_library(top_level_name: str) -> bool:
    return (
        top_level_name in FRAMEWORKS
        or top_level_name in _BUILT_ON_A_FRAMEWORK
        or top_level_name.startswith(_FAMILY_PREFIXES)
    )
