"""GMIC's training at the paper's size: Forewarn's loop against a plain float32 one, and its memory by cohort size.

    python benchmarks/training_speed.py [--size 1024] [--steps 3]

The plain loop has three channels, PyTorch's defaults and Pillow's augmentation. Both read synthetic tensors.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import typer
from PIL import Image

from forewarn_models.phantom import chest_phantom
from forewarn_models.training.gmic import window_loss
from forewarn_models.training.networks import seeded_training
from forewarn_schemas.recipe import DEFAULT_RECIPE, Recipe, load_recipe
from papers_way import three_channel
from timing import machine, measured


def plain(recipe: Recipe, paths: list[Path], labels: np.ndarray, steps: int) -> list[float]:
    """When each step ended."""
    spec, rng, ends = recipe.networks["gmic"], np.random.default_rng(), []
    model = three_channel(spec, labels.shape[1]).to(device := "cuda" if torch.cuda.is_available() else "cpu")
    optimiser = torch.optim.Adam(model.parameters(), spec.learning_rate)
    for _ in range(steps):
        batch = rng.choice(len(paths), spec.batch_size)
        pictures = (Image.fromarray(np.load(paths[row]) / np.float32(65535)) for row in batch)
        images = np.stack(
            [np.asarray(picture.rotate(rng.uniform(-45, 45), Image.Resampling.BILINEAR)) for picture in pictures]
        )
        optimiser.zero_grad()
        outputs = model(torch.from_numpy(images)[:, None].to(device))
        window_loss(outputs, torch.from_numpy(labels[batch]).float().to(device), spec.l1_weight).backward()
        optimiser.step()
        ends.append(time.perf_counter())
    return ends


def ours(recipe: Recipe, paths: list[Path], labels: np.ndarray, steps: int) -> list[float]:
    spec, ends = recipe.networks["gmic"].model_copy(update={"max_steps": steps}), list[float]()
    seeded_training(spec, window_loss, paths, labels, recipe, 0, lambda *_: ends.append(time.perf_counter()))
    return ends


def main(size: int = 1024, steps: int = 3, cohort: int = 0) -> None:
    """With `cohort`, only Forewarn's loop runs, on so many exams."""
    patch = max(32, size * 7 // 1024 * 32)
    recipe, rng = (
        load_recipe(DEFAULT_RECIPE, {"gmic": {"size": size, "patch_size": patch}}),
        np.random.default_rng(),
    )
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{number}.npy") for number in range(64)]
        for path in paths:
            np.save(path, chest_phantom(rng, rng.random(), size, size) * 16)
        paths = [Path(paths[number % 64]) for number in range(cohort or 64)]
        labels = (rng.random((len(paths), 4)) < 0.3) * 1.0
        times = [
            np.median(np.diff(way(recipe, paths, labels, steps + 1))) for way in ([ours] if cohort else [plain, ours])
        ]
    if cohort:
        return
    slow, quick = (recipe.networks["gmic"].batch_size / each for each in times)
    print(torch.cuda.get_device_name() if torch.cuda.is_available() else machine())
    print(f"Images a second at {size} px: plain {slow:.2f}, Forewarn {quick:.2f}, {quick / slow:.2f}x", flush=True)
    for count in (200, 200_000):
        run = measured([sys.executable, __file__, "--size=256", f"--cohort={count}"])
        print(f"Memory at 256 px with {count:,} exams: {run.gigabytes:.2f} GB")


if __name__ == "__main__":
    typer.run(main)
