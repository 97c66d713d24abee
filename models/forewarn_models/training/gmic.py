"""The globally-aware multiple instance classifier (GMIC) of Shamout et al. (2021), its baseline, and their losses."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from forewarn_models.patches import locate_patches
from forewarn_schemas.errors import ConfigError
from forewarn_schemas.parts import STRIDE, Network

ATTENTION_WIDTH = 128


def _backbone(name: str, pretrained: bool, any_stride: bool = False) -> tuple[nn.Module, int]:
    """A one-channel trunk and its width. timm sums the stem's colour filters, which equals repeating the image."""
    if not timm.is_model(name):
        raise ConfigError(f"timm has no backbone called {name}.")
    try:
        trunk = timm.create_model(name, pretrained=pretrained, in_chans=1, num_classes=0, global_pool="")
    except (OSError, RuntimeError) as error:
        raise ConfigError(
            f"Cannot load pretrained weights for {name} ({type(error).__name__}). Fill the Hugging Face cache "
            "from a machine that reaches it, or set `start` in the recipe."
        ) from error
    with torch.no_grad():
        _, width, cells, _ = trunk.eval()(torch.zeros(1, 1, 3 * STRIDE, 3 * STRIDE)).shape
    if cells != 3 and not any_stride:
        raise ConfigError(f"Backbone {name} does not have a stride of {STRIDE}.")
    return trunk.train(), width


class GlobalModule(nn.Module):
    def __init__(self, spec: Network, outputs: int, pretrained: bool) -> None:
        super().__init__()
        self.trunk, self.width = _backbone(spec.global_backbone, pretrained)
        self.saliency = nn.Conv2d(self.width, outputs, 1, bias=False)

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """Saliency maps, and max-pooled features."""
        features = self.trunk(image)
        return self.saliency(features).float().sigmoid(), features.amax(dim=(2, 3))


class LocalModule(nn.Module):
    """The patch network, gated attention (Ilse et al., 2018) and the fusion layer."""

    def __init__(self, spec: Network, outputs: int, global_width: int, pretrained: bool) -> None:
        super().__init__()
        self.trunk, width = _backbone(spec.local_backbone, pretrained)
        self.gate = nn.Linear(width, ATTENTION_WIDTH, bias=False)
        self.content = nn.Linear(width, ATTENTION_WIDTH, bias=False)
        self.attend = nn.Linear(ATTENTION_WIDTH, 1, bias=False)
        self.classifier = nn.Linear(width, outputs, bias=False)
        self.fusion = nn.Linear(global_width + width, outputs, bias=False)

    def forward(self, patches: Tensor, pooled: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Fusion logits, local logits and attention, from patches shaped (image, patch, row, column)."""
        images, count, side, _ = patches.shape
        vectors = self.trunk(patches.reshape(images * count, 1, side, side)).mean(dim=(2, 3)).reshape(images, count, -1)
        attention = self.attend(self.gate(vectors).sigmoid() * self.content(vectors).tanh()).softmax(dim=1)
        attended = (attention * vectors).sum(dim=1)
        return self.fusion(torch.cat([pooled, attended], dim=1)), self.classifier(attended), attention[..., 0]


class Outputs(NamedTuple):
    fusion_logits: Tensor
    local_logits: Tensor | None  # a plain network has one head
    global_probability: Tensor | None
    saliency: Tensor
    attention: Tensor
    features: Tensor | None = None  # a plain network's last


class Gmic(nn.Module):
    def __init__(self, spec: Network, outputs: int, *, pretrained: bool = False) -> None:
        super().__init__()
        self.spec = spec
        self.global_module = GlobalModule(spec, outputs, pretrained)
        self.local_module = LocalModule(spec, outputs, self.global_module.width, pretrained)
        self.trunks = [self.global_module.trunk, self.local_module.trunk]

    def forward(self, images: Tensor, corners: Tensor | None = None) -> Outputs:
        """`images` is shaped (image, channel, row, column). `corners` fixes the patches in place of the choice."""
        saliency, pooled = self.global_module(images)
        side = self.spec.patch_size
        if corners is None:
            maps = saliency.detach().cpu().numpy()
            corners = torch.stack([torch.from_numpy(locate_patches(m, self.spec.patches, side)) for m in maps])
        patches = torch.stack(
            [
                torch.stack([image[0, row : row + side, column : column + side] for row, column in chosen])
                for image, chosen in zip(images, corners.tolist(), strict=True)
            ]
        )
        fusion, local, attention = self.local_module(patches, pooled)
        return Outputs(fusion.float(), local.float(), top_r_pool(saliency, self.spec.top_r), saliency, attention)


class Plain(nn.Module):
    """A trunk, mean pooling, perhaps a hidden layer, and a linear one. Its saliency is the class activation map."""

    def __init__(self, spec: Network, outputs: int, *, pretrained: bool = False) -> None:
        super().__init__()
        self.spec = spec
        self.trunk, width = _backbone(spec.global_backbone, pretrained, any_stride=True)
        self.hidden = nn.Conv2d(width, spec.hidden, 1) if spec.hidden else None
        self.width = spec.hidden or width
        self.classifier = nn.Conv2d(self.width, outputs, 1)
        self.trunks = [self.trunk]

    def maps(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Logits per cell, the trunk's max-pooled features, and the last features."""
        cells = features = self.trunk(images)
        if self.hidden:  # the ReLU of the mean, shared out over the cells
            cells = self.hidden(features)
            cells = cells * (cells.mean(dim=(2, 3), keepdim=True) > 0)
        return self.classifier(cells).float(), features.amax(dim=(2, 3)), cells.mean(dim=(2, 3)).float()

    def forward(self, images: Tensor, corners: Tensor | None = None) -> Outputs:
        logits, _, last = self.maps(images)
        return Outputs(logits.mean(dim=(2, 3)), None, None, logits.sigmoid(), images.new_empty((len(images), 0)), last)


Model = Gmic | Plain


def top_r_pool(saliency: Tensor, share: float) -> Tensor:
    """The mean of each map's largest values (equation 2)."""
    cells = saliency.flatten(2)
    return cells.topk(max(1, round(share * cells.shape[2])), dim=2).values.mean(dim=2)


def _per_output_loss(outputs: Outputs, labels: Tensor, l1_weight: float) -> Tensor:
    """Cross-entropy of the heads plus the L1 term, per image and output. A NaN label adds no cross-entropy."""
    known, truth = ~labels.isnan(), labels.nan_to_num()
    entropy = functional.binary_cross_entropy_with_logits(outputs.fusion_logits, truth, reduction="none")
    if outputs.local_logits is not None and outputs.global_probability is not None:
        entropy = (
            entropy
            + functional.binary_cross_entropy(outputs.global_probability, truth, reduction="none")
            + functional.binary_cross_entropy_with_logits(outputs.local_logits, truth, reduction="none")
        )
    return entropy * known + l1_weight * outputs.saliency.sum(dim=(2, 3))


def window_loss(outputs: Outputs, labels: Tensor, l1_weight: float) -> Tensor:
    """Equation 4. `labels` says whether there was an event within each window."""
    return _per_output_loss(outputs, labels, l1_weight).mean()


def curve_loss(outputs: Outputs, labels: Tensor, l1_weight: float) -> Tensor:
    """Equations 7 to 9, with the outputs as hazards. `labels` says whether there was an event by each time.

    The censored likelihood is the cross-entropy over the intervals that a patient entered free of events and was
    followed through.
    """
    events = labels.nan_to_num()
    already = events.cumsum(dim=1) - events > 0
    return _per_output_loss(outputs, labels.masked_fill(already, torch.nan), l1_weight).sum(dim=1).mean()


class JointLoss(nn.Module):
    """Adds the loss of a network on the image's features and the variables, which follow the labels in each row."""

    def __init__(self, inputs: int, hidden: Sequence[int], targets: int) -> None:
        super().__init__()
        layers = [part for a, b in pairwise([inputs, *hidden, targets]) for part in (nn.ReLU(), nn.Linear(a, b))]
        self.layers, self.targets = nn.Sequential(*layers[1:]), targets

    def forward(self, outputs: Outputs, rows: Tensor, l1_weight: float) -> Tensor:
        assert outputs.features is not None
        labels, logits = rows[:, : self.targets], self.layers(torch.cat([outputs.features, rows[:, self.targets :]], 1))
        return window_loss(outputs, labels, l1_weight) + window_loss(outputs._replace(fusion_logits=logits), labels, 0)


Loss = Callable[[Outputs, Tensor, float], Tensor]
