"""DICOM file to GMIC and DRC outputs on one core: Forewarn against the paper's way.

    python benchmarks/dicom_to_score.py [--images 8]

Both run networks of the paper's sizes on synthetic 2500x3000, 12-bit, JPEG-lossless radiographs. Speed does not depend
on the weights, so they are random.
"""

import os
import tempfile
from io import BytesIO
from pathlib import Path

import cv2
import numpy as np
import torch
import typer
from PIL import Image
from pydicom.pixels.utils import pixel_array
from torch import nn

from forewarn_models.phantom import chest_phantom
from forewarn_models.radiograph import preprocess
from forewarn_models.radiograph.writing import compress_lossless, encoded, radiograph_dataset
from forewarn_models.serving import Committee, ServedNetwork
from forewarn_models.training.export import export_network
from forewarn_models.training.gmic import Gmic
from forewarn_schemas.recipe import DEFAULT_RECIPE, load_recipe
from timing import interleaved, machine

RECIPE = load_recipe(DEFAULT_RECIPE)
OUTPUTS = {"gmic": len(RECIPE.targets), "drc": len(RECIPE.curve_targets)}


class ThreeChannelStem(nn.Conv2d):
    """The paper repeats the radiograph into an ImageNet stem."""

    def __init__(self) -> None:
        super().__init__(3, 64, 7, stride=2, padding=3, bias=False)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return super().forward(input.repeat(1, 3, 1, 1))


class PapersWay:
    """pydicom with GDCM (its fastest decoder for this syntax), Pillow, and eager three-channel PyTorch."""

    def __init__(self) -> None:
        self.models = [Gmic(spec, OUTPUTS[name]).eval() for name, spec in RECIPE.networks.items()]
        for model in self.models:
            model.global_module.trunk.conv1 = ThreeChannelStem()
            model.local_module.trunk.conv1 = ThreeChannelStem()

    @torch.inference_mode()
    def __call__(self, content: bytes) -> list[torch.Tensor]:
        pixels = pixel_array(BytesIO(content), decoding_plugin="gdcm").astype(np.float32)
        pixels = (pixels - pixels.min()) / np.ptp(pixels)
        rows, columns = (np.flatnonzero(pixels.any(axis=axis)) for axis in (1, 0))
        pixels = pixels[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        side = min(pixels.shape)
        top, left = ((length - side) // 2 for length in pixels.shape)
        square = Image.fromarray(pixels[top : top + side, left : left + side])
        image = torch.from_numpy(np.array(square.resize((1024, 1024), Image.Resampling.BILINEAR)))[None, None]
        gmic, drc = self.models
        return [gmic(image).fusion_logits.sigmoid(), drc(image[..., ::2, ::2]).fusion_logits.sigmoid()]


class ForewarnsWay:
    def __init__(self, folder: Path) -> None:
        for name, spec in RECIPE.networks.items():
            export_network(Gmic(spec, OUTPUTS[name]).eval(), folder, name)
        members = (ServedNetwork(folder, name, 0, spec, threads=1) for name, spec in RECIPE.networks.items())
        self.networks = [Committee([member], RECIPE.augmentation, False) for member in members]

    def __call__(self, content: bytes) -> list[np.ndarray]:
        tensor = preprocess(content, RECIPE.preprocessing)
        return [network.read(tensor).outputs for network in self.networks]


def radiograph(rng: np.random.Generator) -> bytes:
    dataset = radiograph_dataset(chest_phantom(rng, rng.random(), 3000, 2500), "benchmark", "benchmark")
    compress_lossless(dataset)
    return encoded(dataset)


def main(images: int = 8) -> None:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    rng = np.random.default_rng()
    with tempfile.TemporaryDirectory() as folder:
        times = interleaved(
            {"The paper's way": PapersWay(), "Forewarn": ForewarnsWay(Path(folder))},
            [radiograph(rng) for _ in range(images + 1)],
        )
    print(machine())
    for name, taken in times.items():
        print(f"{name:16} {taken * 1000:6.0f} ms an exam  {max(times.values()) / taken:.2f}x")


if __name__ == "__main__":
    typer.run(main)
