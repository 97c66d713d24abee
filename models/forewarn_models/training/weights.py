"""A network's starting weights, and reading checkpoints without running pickled code."""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from forewarn_models.training.gmic import Gmic, Model, Plain
from forewarn_schemas.errors import ConfigError
from forewarn_schemas.parts import IMAGENET, RANDOM, Network

Weights = dict[str, Tensor]
# Names in the paper's released checkpoints, and ours.
_RELEASED = {
    "global_network.": "global_module.trunk.",
    "local_network.": "local_module.trunk.",
    "sm_transformer.": "global_module.saliency.",
    "attention_module.mil_attn_U.": "local_module.gate.",
    "attention_module.mil_attn_V.": "local_module.content.",
    "attention_module.mil_attn_w.": "local_module.attend.",
    "attention_module.classifier_linear.": "local_module.classifier.",
    "fusion_dnn.": "local_module.fusion.",
}
_TRUNKS = ("global_module.trunk.", "trunk.", "")


def read_checkpoint(path: Path) -> Weights:
    """A safetensors file, or a PyTorch file of tensors only, under our names."""
    try:
        content: Any = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
        content = next((content[key] for key in ("state_dict", "model_state_dict", "model") if key in content), content)
        weights = {name.removeprefix("module."): t for name, t in content.items() if isinstance(t, Tensor)}
    except Exception as error:  # the readers raise many kinds
        raise ConfigError(
            f"{path} is not a checkpoint of plain tensors ({type(error).__name__}). Forewarn never runs pickled code: "
            "save the model's `state_dict()`."
        ) from None
    for theirs, ours in _RELEASED.items():
        weights = {ours + n.removeprefix(theirs) if n.startswith(theirs) else n: t for n, t in weights.items()}
    return weights


def write_checkpoint(model: Model, path: Path) -> None:
    draft = path.with_suffix(".draft")
    save_file({name: tensor.contiguous() for name, tensor in model.state_dict().items()}, draft)
    draft.replace(path)


def load_into(module: nn.Module, weights: Weights, prefix: str = "") -> bool:
    """Load all of `module` or, if the weights do not fit, none of it. A colour stem is summed to one channel."""
    found = {}
    for name, own in module.state_dict().items():
        tensor = weights.get(prefix + name, own if name.endswith("num_batches_tracked") else None)
        if tensor is not None and tensor.ndim == own.ndim == 4 and (tensor.shape[1], own.shape[1]) == (3, 1):
            tensor = tensor.float().sum(dim=1, keepdim=True)
        if tensor is None or tensor.shape != own.shape:
            return False
        found[name] = tensor
    module.load_state_dict(found)
    return True


def _take_plain_pixels(trunk: Any) -> None:
    """ImageNet's weights expect standardised pixels. The first batch norm can do that, so that images stay 0 to 1."""
    kinds = (nn.Conv2d, nn.BatchNorm2d)
    stem, norm = (next((m for m in list[Any](trunk.modules()) if issubclass(type(m), kind)), None) for kind in kinds)
    mean, spread = (sum(trunk.pretrained_cfg[name]) / 3 for name in ("mean", "std"))
    if stem and norm and norm.num_features == stem.out_channels:
        norm.running_mean.mul_(spread).add_(mean * stem.weight.detach().sum(dim=(1, 2, 3)))
        norm.running_var.mul_(spread**2)


def build(spec: Network, outputs: int, start: str = RANDOM) -> Model:
    """`start` is `RANDOM`, `IMAGENET`, or a checkpoint that gives the trunks. The heads are always new."""
    model = (Gmic if spec.architecture == "gmic" else Plain)(spec, outputs, pretrained=start == IMAGENET)
    # Random heads would outlast fine-tuning as a random projection of the features, which magnifies any noise in them.
    for name, parameter in model.named_parameters():
        if name.removesuffix(".weight").endswith(("saliency", "classifier", "fusion")):
            nn.init.zeros_(parameter)
    for trunk in model.trunks if start == IMAGENET else ():
        _take_plain_pixels(trunk)
    if start not in (IMAGENET, RANDOM):
        weights = read_checkpoint(Path(start))
        trunks = (
            {spec.global_backbone + ", the trunk": (model.trunk, _TRUNKS)}
            if isinstance(model, Plain)
            else {
                spec.global_backbone + ", the global trunk": (model.global_module.trunk, _TRUNKS),
                spec.local_backbone + ", the local trunk": (
                    model.local_module.trunk,
                    ("local_module.trunk.", *_TRUNKS),
                ),
            }
        )
        for name, (trunk, prefixes) in trunks.items():
            if not any(load_into(trunk, weights, prefix) for prefix in prefixes):
                raise ConfigError(f"{start} has no weights that fit {name}.")
    return model
