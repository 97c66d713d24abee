"""Train the U-Net of the `survival-forest` recipe on Hannover's lung masks, and test it on other patients'.

    python examples/hannover/lungs.py PATH_TO_THE_DATA

The data's folder holds data.csv, png/ and lung-masks/.
"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import typer

from forewarn import log_progress
from forewarn_models.serving import LungMask, cores
from forewarn_models.training.lungs import dice, export_unet, read_pairs, train_unet
from forewarn_schemas.recipe import load_recipe


def main(source: Path) -> None:
    spec = load_recipe("survival-forest").lungs
    assert spec is not None
    pairs = read_pairs(source / "png", source / "lung-masks", spec.size)
    patients = dict(pl.read_csv(source / "data.csv", infer_schema=False).select("image_id", "patient_id").rows())
    unseen = sorted({patients[name] for name in pairs})[::4]
    held, fitted = ([p for name, p in pairs.items() if (patients[name] in unseen) == side] for side in (True, False))
    model = train_unet(fitted, spec, 0, partial(log_progress(), "Training"))
    with tempfile.TemporaryDirectory() as folder:
        gap = export_unet(model, graph := Path(folder, "lungs.onnx"), held[0][..., 0].copy())
        found = dice(LungMask(graph, cores()), held)
    print(f"Trained on {len(fitted)} masks. ONNX is within {gap:.1e} of PyTorch.")
    print(f"Dice on {len(held)} masks of {len(unseen)} other patients: {np.mean(found):.3f}, at least {min(found):.3f}")


if __name__ == "__main__":
    typer.run(main)
