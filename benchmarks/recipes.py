"""DICOM file to image outputs on one core, for the other papers' recipes at their sizes: Forewarn against pydicom,
Pillow and eager PyTorch.

    python benchmarks/recipes.py [--images 4]

Speed does not depend on the weights. They are ImageNet's, with random heads, so that the check of the export is real.
"""

import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch
import typer

from forewarn_models.radiograph import preprocess
from forewarn_models.radiograph.tensor import resize
from forewarn_models.serving import LUNGS, Committee, LungMask, ServedNetwork
from forewarn_models.training.export import check_export, export_network
from forewarn_models.training.lungs import export_unet, unet
from forewarn_models.training.weights import build
from forewarn_schemas.parts import IMAGENET
from forewarn_schemas.recipe import Recipe, load_recipe
from full_size import radiograph
from papers_way import preprocessed
from timing import interleaved, machine

CASES = {
    "severity-densenet": load_recipe("severity-densenet"),
    "survival-forest": load_recipe("survival-forest"),
    "survival-forest, U-Net at 512 px": load_recipe("survival-forest", {"lungs": {"size": 512}}),
    "augmented-index": load_recipe("augmented-index"),
    **{
        f"mixed-network, {backbone}": load_recipe("mixed-network", {"gmic": {"global_backbone": f"{backbone}.tv_in1k"}})
        for backbone in ("densenet121", "resnet50", "inception_v3")
    },
}


def ways(recipe: Recipe, folder: Path, trial: bytes) -> tuple[dict[str, Callable[[bytes], object]], float]:
    spec, tensor = recipe.networks["gmic"], preprocess(trial, recipe.preprocessing)
    model = build(spec, len(recipe.targets), IMAGENET).eval()
    torch.nn.init.normal_(dict(model.named_parameters())["classifier.weight"], std=0.03)
    gaps = [check_export(model, export_network(model, folder, "gmic"), [tensor])]
    served, segmenter, lungs = Committee([ServedNetwork(folder, "gmic", 0, spec, 1)], recipe), None, None
    if recipe.lungs:
        segmenter = torch.nn.Sequential(unet(recipe.lungs), torch.nn.Sigmoid()).eval()
        gaps.append(export_unet(segmenter, folder / LUNGS, resize(tensor, recipe.lungs.size)))
        lungs = LungMask(folder / LUNGS, 1)

    @torch.inference_mode()
    def eager(content: bytes) -> object:
        image = torch.from_numpy(preprocessed(content, spec.size))[None, None]
        if segmenter and recipe.lungs:
            scaled = partial(torch.nn.functional.interpolate, mode="bilinear")
            image = image * scaled(segmenter(scaled(image, recipe.lungs.size)), spec.size)
        return model(image)

    def ours(content: bytes) -> object:
        pixels = preprocess(content, recipe.preprocessing)
        return served.read(lungs(pixels) if lungs else pixels)

    return {"eager": eager, "ours": ours}, max(gaps)


def main(images: int = 4, only: str = "") -> None:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    print(machine())
    rng = np.random.default_rng()
    files = [radiograph(rng) for _ in range(images + 1)]
    for name in (name for name in CASES if only in name):
        with tempfile.TemporaryDirectory() as folder:
            both, gap = ways(CASES[name], Path(folder), files[0])
            eager, ours = (1000 * taken for taken in interleaved(both, files).values())
        print(f"{name:36} {eager:6.0f} ms {ours:6.0f} ms {eager / ours:5.1f}x   ONNX within {gap:.0e}", flush=True)


if __name__ == "__main__":
    typer.run(main)
