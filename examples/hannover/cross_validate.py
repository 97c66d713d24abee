"""Fine-tune GMIC on the Hannover radiographs for "in ICU when imaged", cross-validated by patient, and gate int8.

    python examples/hannover/cross_validate.py PATH_TO_THE_DATA WORK [--recipe FILE]

Data: Winther et al., Hannover Medical School, doi:10.6084/m9.figshare.12275009, CC BY 3.0. Tubes and the AP view give
this label away, so the result shows that the network learns from real pixels, and says nothing of prognosis.
WORK keeps each fold's graphs, so that a second run goes on where the first stopped.
"""

from pathlib import Path

import numpy as np
import polars as pl
import typer

from forewarn_models.bundle import building
from forewarn_models.radiograph import preprocess
from forewarn_models.radiograph.tensor import network_input
from forewarn_models.serving import ServedNetwork, cores
from forewarn_models.statistics.bootstrap import Sample
from forewarn_models.statistics.ranking import ranking
from forewarn_models.training.calibration import fit_calibration
from forewarn_models.training.export import export_network
from forewarn_models.training.gate import auc_drops, judge
from forewarn_models.training.gmic import window_loss
from forewarn_models.training.networks import seeded_training, typical_images
from forewarn_models.training.split import deal
from forewarn_schemas.recipe import Recipe, load_recipe

FOLDS = 5
RECIPE = Path(__file__).with_name("in_icu.toml")


def train_fold(home: Path, plan: Recipe, fold: int, tensors: list[Path], labels: np.ndarray) -> None:
    if not home.exists():
        spec = plan.networks["gmic"]
        model = seeded_training(spec, window_loss, tensors, labels, plan, fold, lambda *_: None)
        with building(home) as folder:
            export_network(model, folder, "gmic", images=typical_images(tensors, spec.size, plan.augmentation))


def main(source: Path, work: Path, recipe: Path = RECIPE) -> None:
    plan, rows = load_recipe(recipe), pl.read_csv(source / "data.csv", schema_overrides={"patient_id": pl.String})
    spec = plan.networks["gmic"]
    in_icu = (pl.col("icu_admission_offset") <= 0) & (pl.col("icu_release_offset").fill_null(0) >= 0)
    labels, patients = rows.select(in_icu.fill_null(False).cast(pl.Float64)).to_numpy(), np.array(rows["patient_id"])
    work.mkdir(parents=True, exist_ok=True)
    paths = np.array([work / f"{image}.npy" for image in rows["image_id"]])
    for path in paths:
        np.save(path, preprocess((source / "png" / f"{path.stem}.png").read_bytes(), plan.preprocessing))

    folds = np.array(deal(patients, labels, dict.fromkeys(range(FOLDS), 1 / FOLDS), plan.seed))
    risks, moved = np.empty((2, len(rows))), 0
    for fold in range(FOLDS):
        seen = folds != fold
        train_fold(home := work / f"fold_{fold}", plan, fold, [*paths[seen]], labels[seen])
        ways = [ServedNetwork(home, "gmic", 0, spec, cores(), int8=int8) for int8 in (False, True)]
        for row in np.flatnonzero(~seen):
            exact, quick = (way.read(network_input(np.load(paths[row]), spec.size)) for way in ways)
            risks[:, row] = exact.outputs[0], quick.outputs[0]
            moved += sorted(exact.corners.tolist()) != sorted(quick.corners.tolist())
        print(f"Fold {fold + 1} of {FOLDS}", flush=True)
    auc = ranking(Sample.of(patients), risks[0], labels[:, 0] == 1).auc
    print(f"{len(rows)} images of {len(set(patients))} patients, {labels.sum():.0f} in ICU: AUC {auc}")
    for name, values in (("raw outputs", risks), ("calibrated risks", fit_calibration(risks[0], labels[:, 0])(risks))):
        before, after = values[..., None]
        print(f"int8, {name}: {judge(before, after, max(auc_drops(before, after, labels)))}")
    print(f"A patch moved in {moved} images.")


if __name__ == "__main__":
    typer.run(main)
