"""Training the U-Net that masks the lungs."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import onnx
import segmentation_models_pytorch as smp
import torch
from numpy.typing import NDArray
from torch.nn import functional

from forewarn_models.radiograph import RefusedImageError, fetch, with_mask
from forewarn_models.radiograph.augmentation import augment
from forewarn_models.radiograph.tensor import WHITE, network_input
from forewarn_models.serving import LUNGS, LungMask, cores
from forewarn_models.training.exams import Exams
from forewarn_models.training.export import TOLERANCE, to_graph
from forewarn_models.training.loop import autocast, device, endless_batches
from forewarn_models.training.readings import Progress
from forewarn_models.training.winograd import with_winograd
from forewarn_schemas.errors import ConfigError, TrainingError
from forewarn_schemas.parts import IMAGENET, Lungs
from forewarn_schemas.recipe import Augmentation
from forewarn_schemas.statuses import Part

Pair = NDArray[np.uint16]  # an image and its mask, as two channels
_MOVES = Augmentation(rotation_degrees=12, translation=0.08)
_BATCH, _LEAST_MASKS, _MOST_MASKS = 4, 10, 5000


def read_pairs(images: Path, masks: Path, size: int) -> dict[str, Pair]:
    """By the name that an image and its mask share."""
    pictures, pairs = {path.stem: path for path in images.glob("[!.]*")}, {}
    for mask in sorted(masks.glob("[!.]*"))[:_MOST_MASKS]:
        if mask.stem in pictures:
            try:
                pairs[mask.stem] = with_mask(fetch(pictures[mask.stem]), fetch(mask), size)
            except (RefusedImageError, OSError) as error:
                why = getattr(error, "detail", "it is no picture")
                raise ConfigError(f"Cannot use mask number {len(pairs) + 1} in {masks}: {why}.") from None
    if len(pairs) < _LEAST_MASKS:
        raise ConfigError(f"{masks} has {len(pairs)} masks named like an image in {images}, and needs {_LEAST_MASKS}.")
    return pairs


def unet(spec: Lungs) -> torch.nn.Module:
    weights, widths = IMAGENET if spec.start == IMAGENET else None, [spec.width << level for level in range(4, -1, -1)]
    try:
        model: torch.nn.Module = smp.Unet(spec.encoder, encoder_weights=weights, decoder_channels=widths, in_channels=1)
    except (KeyError, OSError, RuntimeError) as error:
        raise ConfigError(
            f"Cannot build a U-Net on {spec.encoder} from {spec.start} ({type(error).__name__})."
        ) from error
    return model


def train_unet(pairs: Sequence[Pair], spec: Lungs, seed: int, report: Callable[[int, int], None]) -> torch.nn.Module:
    """Its output is each pixel's chance of being lung. The loss is cross-entropy less the soft Dice."""
    rng, _ = np.random.default_rng(seed), torch.manual_seed(seed)
    model = unet(spec).to(device(), memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    optimiser = torch.optim.Adam(model.parameters(), spec.learning_rate, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, spec.steps)
    for step, batch in enumerate(islice(endless_batches(len(pairs), _BATCH, rng), spec.steps), start=1):
        moved = np.stack([augment(pairs[i].astype(np.float32) / np.float32(WHITE), _MOVES, rng) for i in batch])
        moved[..., 0] **= rng.uniform(0.6, 1.6, (len(batch), 1, 1)).astype(np.float32)  # other machines' tone curves
        image, mask = torch.from_numpy(moved).to(device()).permute(3, 0, 1, 2)[:, :, None]
        with autocast():
            logits = model(image.contiguous(memory_format=torch.channels_last)).float()
        overlap = 2 * (logits.sigmoid() * mask).sum() / (logits.sigmoid() + mask).sum()
        optimiser.zero_grad()
        (functional.binary_cross_entropy_with_logits(logits, mask) - overlap).backward()
        optimiser.step()
        schedule.step()
        report(step, spec.steps)
    return torch.nn.Sequential(model.to("cpu", memory_format=torch.contiguous_format), torch.nn.Sigmoid()).eval()


def export_unet(model: torch.nn.Module, path: Path, trial: NDArray[np.uint16]) -> float:
    """Gives the greatest difference of ONNX from PyTorch on `trial`, which is of the U-Net's size."""
    image = torch.from_numpy(network_input(trial, len(trial)))[None, None]
    onnx.save(with_winograd(to_graph(model, {"image": image}, ["lungs"])), path)
    with torch.no_grad():
        gap = float(np.abs(LungMask(path, cores()).find(trial) - model(image)[0, 0].numpy()).max())
    if not gap <= TOLERANCE:
        raise TrainingError(f"The exported U-Net differs from PyTorch by {gap:.2g}, over the limit of {TOLERANCE}.")
    return gap


def dice(lungs: LungMask, pairs: Sequence[Pair]) -> list[float]:
    sides = ((lungs.find(pair[..., 0].copy()) > 0.5, pair[..., 1] > WHITE // 2) for pair in pairs)
    return [2 * int((found & drawn).sum()) / max(1, int(found.sum() + drawn.sum())) for found, drawn in sides]


def fit_lungs(
    spec: Lungs, seed: int, exams: Exams, folder: Path, work: Path, progress: Progress
) -> tuple[Exams, str, float]:
    """The exams with masked tensors for the image network to learn from, how the U-Net fared, and its export's gap."""
    source = Path(str(spec.masks))
    pairs = list(read_pairs(source / "images", source / "masks", spec.size).values())
    held, fitted = pairs[::5], [pair for number, pair in enumerate(pairs) if number % 5]
    model = train_unet(fitted, spec, seed, partial(progress, "Training the U-Net"))
    gap, lungs = export_unet(model, folder / LUNGS, held[0][..., 0].copy()), LungMask(folder / LUNGS, cores())
    if (overlap := float(np.mean(dice(lungs, held)))) < spec.min_dice:
        raise TrainingError(f"The U-Net's Dice is {overlap:.3f}, under {spec.min_dice}: give it more masks or `steps`.")
    (masked := work / "masked").mkdir(parents=True, exist_ok=True)
    paths = {path for row in np.flatnonzero(exams.parts != Part.TEST) for path in exams.tensors[row]}
    for done, path in enumerate(sorted(paths), start=1):
        np.save(masked / path.name, lungs(np.load(path)))
        progress("Masking the lungs", done, len(paths))
    how = f"A U-Net learnt from {len(fitted)} masks, and has a Dice of {overlap:.3f} on {len(held)} others"
    return replace(exams, tensors=[[masked / path.name for path in own] for own in exams.tensors]), how, gap
