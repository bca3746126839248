"""What marks a file as ML code."""

import re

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
_IMPORTED_PACKAGE = re.compile(r"\n([ \t]*)(?:from|import)[ \t]+(\w+)")


def is_ml_library(top_level_name: str) -> bool:
    return (
        top_level_name in FRAMEWORKS
        or top_level_name in _BUILT_ON_A_FRAMEWORK
        or top_level_name.startswith(_FAMILY_PREFIXES)
    )


def mentions_ml(text: str) -> bool:
    """Whether the file itself, whatever it imports from its project, works with arrays or models."""
    return any(call in text for call in TELLTALE_CALLS) or any(
        package in FRAMEWORKS or package == "numpy" or (not indent and is_ml_library(package))
        for indent, package in _IMPORTED_PACKAGE.findall(f"\n{text}")
    )
