"""The training loop of one network."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from forewarn_models.fusion import Floats
from forewarn_models.radiograph.tensor import network_input
from forewarn_models.training.gmic import Gmic, Loss
from forewarn_schemas.errors import TrainingError
from forewarn_schemas.recipe import Augmentation

_NORM_BATCHES = 32


def augment(image: NDArray[np.float32], spec: Augmentation, rng: np.random.Generator) -> NDArray[np.float32]:
    size = len(image)
    angle = rng.uniform(-spec.rotation_degrees, spec.rotation_degrees)
    transform = np.asarray(cv2.getRotationMatrix2D(((size - 1) / 2, (size - 1) / 2), angle, 1), dtype=np.float64)
    transform[:, 2] += rng.uniform(-spec.translation, spec.translation, 2) * size
    source = cv2.flip(image, 1) if rng.random() < spec.flip else image
    return np.asarray(cv2.warpAffine(source, transform, (size, size)), dtype=np.float32)


def _batches(count: int, size: int, rng: np.random.Generator) -> Iterator[NDArray[np.int64]]:
    """Shuffled batches of near-equal size, without end."""
    while True:
        yield from np.array_split(rng.permutation(count), math.ceil(count / size))


def train_network(
    model: Gmic,
    loss: Loss,
    tensors: Sequence[Path],
    labels: Floats,
    augmentation: Augmentation,
    rng: np.random.Generator,
    progress: Callable[[int, int], None],
) -> None:
    """Fit `model` in place and leave it on the CPU, ready for export. Tensors are read a batch at a time."""
    spec = model.spec
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    bfloat16 = torch.cuda.is_bf16_supported() if device.type == "cuda" else torch.cpu._is_avx512_bf16_supported()
    model.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    per_epoch = math.ceil(len(tensors) / spec.batch_size)
    steps = min(spec.epochs * per_epoch, spec.max_steps or spec.epochs * per_epoch)
    optimiser = torch.optim.Adam(model.parameters(), lr=spec.learning_rate, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    batches = _batches(len(tensors), spec.batch_size, rng)

    def load(batch: NDArray[np.int64], augmented: bool) -> torch.Tensor:
        images = [network_input(np.load(tensors[i]), spec.size) for i in batch]
        if augmented:
            images = [augment(image, augmentation, rng) for image in images]
        return torch.from_numpy(np.stack(images)[:, None]).to(device)

    for step, batch in enumerate(islice(batches, steps)):
        with torch.autocast(device.type, torch.bfloat16, enabled=bfloat16):
            outputs = model(load(batch, augmented=True))
        if not (outputs.fusion_logits.isfinite().all() and outputs.saliency.isfinite().all()):
            raise TrainingError("Training diverged; lower the recipe's `learning_rate`.")
        optimiser.zero_grad()
        loss(outputs, torch.from_numpy(labels[batch]).float().to(device), spec.l1_weight).backward()
        optimiser.step()
        schedule.step()
        progress(step + 1, steps)

    # Served images are not augmented, so batch norm's statistics are taken again without augmentation.
    plain = (load(batch, augmented=False) for batch in islice(batches, min(_NORM_BATCHES, per_epoch, steps)))
    with torch.autocast(device.type, torch.bfloat16, enabled=bfloat16):
        torch.optim.swa_utils.update_bn(plain, model)
    model.to("cpu", memory_format=torch.contiguous_format).eval()  # type: ignore[call-overload]
