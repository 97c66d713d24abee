"""The training loop of one network."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from forewarn_models.fusion import Floats
from forewarn_models.radiograph.augmentation import augment
from forewarn_models.radiograph.tensor import network_input
from forewarn_models.training.gmic import Loss, Model
from forewarn_schemas.errors import TrainingError
from forewarn_schemas.parts import IMAGENET
from forewarn_schemas.recipe import Augmentation

_NORM_BATCHES = 32
_STABLE_RATE = 1.25e-4  # above it, a trunk whose batch norms cannot adapt may collapse to a constant


class DivergedError(TrainingError):
    pass


def device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def autocast() -> torch.autocast:
    on_gpu = torch.cuda.is_available()
    bfloat16 = torch.cuda.is_bf16_supported() if on_gpu else torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device().type, torch.bfloat16, enabled=bfloat16)


def endless_batches(count: int, size: int, rng: np.random.Generator) -> Iterator[NDArray[np.int64]]:
    """Shuffled batches of near-equal size, without end."""
    while True:
        yield from np.array_split(rng.permutation(count), math.ceil(count / size))


def _load(
    paths: Sequence[Path], size: int, augmentation: Augmentation | None, rng: np.random.Generator
) -> torch.Tensor:
    def one(path: Path, own: np.random.Generator) -> NDArray[np.float32]:
        image = network_input(np.load(path), size)
        return augment(image, augmentation, own) if augmentation else image

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        images = list(pool.map(one, paths, rng.spawn(len(paths))))
    return torch.from_numpy(np.stack(images)[:, None]).to(device())


def train_network(
    model: Model,
    loss: Loss,
    tensors: Sequence[Path],
    labels: Floats,
    augmentation: Augmentation,
    rng: np.random.Generator,
    progress: Callable[[int, int], None],
) -> None:
    """Fit `model` in place and leave it on the CPU, ready for export. Tensors are read a batch at a time."""
    spec = model.spec
    model.to(device(), memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    keeps_norms = spec.keep_norms and spec.start == IMAGENET and spec.learning_rate <= _STABLE_RATE
    for module in model.modules():
        if keeps_norms and isinstance(module, torch.nn.BatchNorm2d):
            module.eval()
    per_epoch = math.ceil(len(tensors) / spec.batch_size)
    steps = min(spec.epochs * per_epoch, spec.max_steps or spec.epochs * per_epoch)
    trunks, heads = ([p for name, p in model.named_parameters() if ("trunk." in name) == own] for own in (True, False))
    if isinstance(loss, torch.nn.Module):
        heads += loss.to(device()).parameters()
    groups: list[dict[str, object]] = [
        {"params": trunks},
        {"params": heads, "lr": spec.head_learning_rate or spec.learning_rate},
    ]
    optimiser = torch.optim.Adam(groups, spec.learning_rate, weight_decay=spec.weight_decay, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    batches = endless_batches(len(tensors), spec.batch_size, rng)

    for step, batch in enumerate(islice(batches, steps)):
        with autocast():
            outputs = model(_load([tensors[i] for i in batch], spec.size, augmentation, rng))
        if not (outputs.fusion_logits.isfinite().all() and outputs.saliency.isfinite().all()):
            raise DivergedError("Training diverged; lower the recipe's `learning_rate`.")
        optimiser.zero_grad()
        loss(outputs, torch.from_numpy(labels[batch]).float().to(device()), spec.l1_weight).backward()
        optimiser.step()
        schedule.step()
        progress(step + 1, steps)

    # Served images are not augmented, so batch norm's statistics are taken again without augmentation.
    if not keeps_norms:
        some = islice(batches, min(_NORM_BATCHES, per_epoch, steps))
        with autocast():
            torch.optim.swa_utils.update_bn((_load([tensors[i] for i in b], spec.size, None, rng) for b in some), model)
    model.to("cpu", memory_format=torch.contiguous_format).eval()  # type: ignore[call-overload]


@torch.no_grad()
def predict(model: Model, tensors: Sequence[Path]) -> Floats:
    """PyTorch's outputs, for comparing networks that may never be exported."""
    model.to(device(), memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
    size, rng = model.spec.batch_size, np.random.default_rng(0)
    batches = (_load(tensors[at : at + size], model.spec.size, None, rng) for at in range(0, len(tensors), size))
    with autocast():
        outputs = torch.cat([model(batch).fusion_logits.sigmoid().cpu() for batch in batches])
    model.to("cpu", memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    if not outputs.isfinite().all():
        raise DivergedError("Training diverged; lower the recipe's `learning_rate`.")
    return outputs.double().numpy()
