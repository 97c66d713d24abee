"""Repeated cross-validation of the Stony Brook recipe, beside a blend of logistic regression and LightGBM.

    python examples/stony-brook/cross_validate.py patients.csv [--repeats 3] [--recipe FILE]

Each fold goes through `forewarn.train` and `forewarn.predict_table`, so it plays no part in its own calibration.
"""

import tempfile
from pathlib import Path
from typing import Annotated

import numpy as np
import polars as pl
import typer
from lightgbm import LGBMClassifier
from sklearn.ensemble import VotingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import forewarn
from forewarn.sources.columns import RecipeTable
from forewarn_models.fusion import logit
from forewarn_schemas.config import Settings
from forewarn_schemas.recipe import load_recipe

RECIPE = Path(__file__).with_name("recipe.toml")


def held_out_risks(rows: pl.DataFrame, folds: KFold, recipe: Path) -> pl.DataFrame:
    found = []
    for seen, unseen in folds.split(np.arange(len(rows))):
        with tempfile.TemporaryDirectory() as folder:
            rows[seen].write_csv(f"{folder}/seen.csv")
            rows[unseen].write_csv(f"{folder}/unseen.csv")
            forewarn.train(Settings(), f"{folder}/model", recipe, table=f"{folder}/seen.csv")
            risks = forewarn.predict_table(f"{folder}/unseen.csv", f"{folder}/model").select("^risk_.*$")
        found.append(risks.with_columns(row=unseen))
    return pl.concat(found).sort("row")


def blend_risks(features: np.ndarray, events: np.ndarray, folds: KFold, *, blind: bool) -> np.ndarray:
    """Gaps get the median. Trees learn to recognise it, so a `blind` blend trains on other patients' values instead."""
    risks, rng = np.empty(len(events)), np.random.default_rng(0)
    trees = LGBMClassifier(
        n_estimators=250, learning_rate=0.02, num_leaves=6, colsample_bytree=0.5, n_jobs=1, verbose=-1
    )
    members = VotingClassifier([("linear", LogisticRegression(alpha=20)), ("trees", trees)], voting="soft")
    blend = make_pipeline(SimpleImputer(strategy="median"), StandardScaler(), members)
    for seen, unseen in folds.split(features):
        rows = features[seen]
        for column in rows.T if blind else ():
            gaps = np.isnan(column)
            column[gaps] = rng.choice(column[~gaps], gaps.sum())
        risks[unseen] = blend.fit(rows, events[seen]).predict_proba(features[unseen])[:, 1]
    return risks


def main(patients: Path, repeats: int = 3, recipe_file: Annotated[Path, typer.Option("--recipe")] = RECIPE) -> None:
    recipe, rows = load_recipe(recipe_file), pl.read_csv(patients, infer_schema=False)
    table = RecipeTable(patients, recipe, [], Settings())
    features, figures = pl.DataFrame(table.features()).to_numpy(), []
    for seed in range(repeats):
        risks = held_out_risks(rows, folds := KFold(5, shuffle=True, random_state=seed), recipe_file)
        for target in recipe.targets:
            events, own = np.asarray(table.label(target.name)) == "positive", risks[f"risk_{target.name}"].to_numpy()
            others = [roc_auc_score(events, blend_risks(features, events, folds, blind=b)) for b in (True, False)]
            slope = LogisticRegression(alpha=0).fit(logit(own)[:, None], events).coef_.item()
            figures.append((target.name, roc_auc_score(events, own), events.mean() / own.mean(), slope, *others))
    names = ["target", "AUC", "observed/expected", "slope", "blind blend", "median blend"]
    print(
        pl.DataFrame(figures, names, orient="row").group_by("target", maintain_order=True).agg(pl.all().mean().round(3))
    )


if __name__ == "__main__":
    typer.run(main)
