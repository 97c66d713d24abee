"""Repeated cross-validation of the Stony Brook recipe, beside a blend of logistic regression and LightGBM.

    python examples/stony-brook/cross_validate.py patients.csv [--repeats 3]

Each fold goes through `forewarn.train` and `forewarn.predict_table`, so it plays no part in its own calibration.
"""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import typer
from lightgbm import LGBMClassifier
from sklearn.ensemble import VotingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import forewarn
from forewarn.sources.columns import RecipeTable
from forewarn_models.fusion import logit
from forewarn_schemas.config import Settings
from forewarn_schemas.recipe import load_recipe

RECIPE = Path(__file__).with_name("recipe.toml")


def held_out_risks(rows: pl.DataFrame, folds: KFold) -> pl.DataFrame:
    found = []
    for seen, unseen in folds.split(np.arange(len(rows))):
        with tempfile.TemporaryDirectory() as folder:
            rows[seen].write_csv(f"{folder}/seen.csv")
            rows[unseen].write_csv(f"{folder}/unseen.csv")
            forewarn.train(Settings(), f"{folder}/model", RECIPE, table=f"{folder}/seen.csv")
            risks = forewarn.predict_table(f"{folder}/unseen.csv", f"{folder}/model").select("^risk_.*$")
        found.append(risks.with_columns(row=unseen))
    return pl.concat(found).sort("row")


def main(patients: Path, repeats: int = 3) -> None:
    recipe, rows = load_recipe(RECIPE), pl.read_csv(patients, infer_schema=False)
    table = RecipeTable(patients, recipe, [], Settings())
    features, figures = pl.DataFrame(table.features()).to_numpy(), []
    boosted = LGBMClassifier(
        n_estimators=250, learning_rate=0.02, num_leaves=6, colsample_bytree=0.5, n_jobs=1, verbose=-1
    )
    members = VotingClassifier([("linear", LogisticRegression(alpha=20)), ("trees", boosted)], voting="soft")
    blend = make_pipeline(SimpleImputer(strategy="median"), StandardScaler(), members)
    for seed in range(repeats):
        risks = held_out_risks(rows, folds := KFold(5, shuffle=True, random_state=seed))
        for target in recipe.targets:
            events, own = np.asarray(table.label(target.name)) == "positive", risks[f"risk_{target.name}"].to_numpy()
            other = cross_val_predict(blend, features, events, cv=folds, method="predict_proba")[:, 1]
            slope = LogisticRegression(alpha=0).fit(logit(own)[:, None], events).coef_.item()
            figures.append(
                (
                    target.name,
                    roc_auc_score(events, own),
                    events.mean() / own.mean(),
                    slope,
                    roc_auc_score(events, other),
                )
            )
    names = ["target", "AUC", "observed/expected", "slope", "the blend's AUC"]
    print(
        pl.DataFrame(figures, names, orient="row").group_by("target", maintain_order=True).agg(pl.all().mean().round(3))
    )


if __name__ == "__main__":
    typer.run(main)
