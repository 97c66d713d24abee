"""Fine-tune GMIC on the Hannover radiographs for "in ICU when imaged", cross-validated by patient.

    python examples/hannover/cross_validate.py PATH_TO_THE_DATA WORK [--recipe FILE]

Data: Winther et al., Hannover Medical School, doi:10.6084/m9.figshare.12275009, CC BY 3.0. Tubes and the AP view give
this label away, so the result shows that the network learns from real pixels, and says nothing of prognosis.
WORK keeps each fold's weights, so that a second run goes on where the first stopped.
"""

from pathlib import Path

import numpy as np
import polars as pl
import typer

from forewarn_models.radiograph import preprocess
from forewarn_models.statistics.bootstrap import Sample
from forewarn_models.statistics.ranking import ranking
from forewarn_models.training.gmic import window_loss
from forewarn_models.training.loop import predict
from forewarn_models.training.networks import seeded_training
from forewarn_models.training.split import deal
from forewarn_models.training.weights import build, read_checkpoint, write_checkpoint
from forewarn_schemas.recipe import load_recipe

FOLDS = 5


def main(source: Path, work: Path, recipe: Path = Path(__file__).with_name("in_icu.toml")) -> None:
    plan, rows = load_recipe(recipe), pl.read_csv(source / "data.csv", schema_overrides={"patient_id": pl.String})
    spec = plan.networks["gmic"]
    in_icu = (pl.col("icu_admission_offset") <= 0) & (pl.col("icu_release_offset").fill_null(0) >= 0)
    labels, patients = rows.select(in_icu.fill_null(False).cast(pl.Float64)).to_numpy(), np.array(rows["patient_id"])
    work.mkdir(parents=True, exist_ok=True)
    paths = np.array([work / f"{image}.npy" for image in rows["image_id"]])
    for path in paths:
        np.save(path, preprocess((source / "png" / f"{path.stem}.png").read_bytes(), plan.preprocessing))

    folds = np.array(deal(patients, labels, dict.fromkeys(range(FOLDS), 1 / FOLDS), plan.seed))
    risks = np.empty(len(rows))
    for fold in range(FOLDS):
        seen, weights = folds != fold, work / f"fold_{fold}.safetensors"
        if not weights.exists():
            write_checkpoint(
                seeded_training(spec, window_loss, [*paths[seen]], labels[seen], plan, fold, lambda *_: None), weights
            )
        model = build(spec, 1).eval()
        model.load_state_dict(read_checkpoint(weights))
        risks[~seen] = predict(model, [*paths[~seen]])[:, 0]
        print(f"Fold {fold + 1} of {FOLDS}", flush=True)
    auc = ranking(Sample.of(patients), risks, labels[:, 0] == 1).auc
    print(f"{len(rows)} images of {len(set(patients))} patients, {labels.sum():.0f} in ICU: AUC {auc}")


if __name__ == "__main__":
    typer.run(main)
