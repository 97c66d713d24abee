"""`forewarn demo`: simulate a hospital, train on its past, backfill, score its last hours live, audit and monitor."""

import shutil
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

import polars as pl

from forewarn.audits.figures import Audit
from forewarn.audits.job import audit
from forewarn.clock import floor_hour
from forewarn.monitoring.figures import DriftReport
from forewarn.monitoring.job import drift
from forewarn.progress import Progress, silent
from forewarn.scoring.jobs import backfill, score
from forewarn.scoring.summary import RunSummary
from forewarn.store.operations import worklist
from forewarn.store.registry import promote
from forewarn.synthetic.hospital import check_empty, simulate
from forewarn.training.job import TrainSummary, train
from forewarn_schemas.config import DEFAULT_FILE, load_settings
from forewarn_schemas.recipe import DEFAULT_RECIPE, Recipe, load_recipe

_MARKER = ".forewarn-demo"
_OWN = {_MARKER, DEFAULT_FILE.name, "warehouse", "store", "model"}
_CONFIG = """timezone = "UTC"

[source]
path = "warehouse"

[store]
path = "store"

[scoring]
live_from = {live_from:%Y-%m-%dT%H:%M:%SZ}
"""


@dataclass(frozen=True)
class Demo:
    config: Path
    training: TrainSummary
    runs: list[RunSummary]
    worklist: pl.DataFrame
    drift: DriftReport
    audit: Audit


def small(name_or_file: Path | str) -> Recipe:
    """A recipe at the demo's size: its networks and their training are those of the `demo` recipe."""
    recipe, demo = load_recipe(name_or_file), load_recipe("demo")
    if not recipe.mlp and recipe.name in (DEFAULT_RECIPE, demo.name):
        return demo
    own = {"architecture", "hidden", "learns", "hours"}
    changes = demo.model_dump(include={"preprocessing", "augmentation"}) | {"search": {"configurations": 0}}
    changes |= {name: demo.networks[name].model_dump(exclude=own) for name in recipe.networks}
    changes |= {"margins": demo.margins.model_dump(exclude={"target"}), "split": {"min_events": 5}}
    tiny_lungs = {"encoder": "tu-test_resnet", "width": 4, "size": 64, "steps": 150, "learning_rate": 5e-3}
    return recipe.changed(changes | ({"lungs": tiny_lungs} if recipe.lungs else {}))


def _just_after(hour: datetime) -> datetime:
    return hour + timedelta(minutes=1)


def run_demo(
    folder: Path | str = "forewarn-demo", seed: int = 0, progress: Progress = silent, *, recipe: Path | str = "demo"
) -> Demo:
    """Everything goes into `folder`, which must be new, empty, or hold only an earlier demo, which is replaced."""
    home, plan = Path(folder).absolute(), small(recipe)
    if (home / _MARKER).exists() and {path.name for path in home.iterdir()} <= _OWN:
        shutil.rmtree(home)
    check_empty(home)
    home.mkdir(parents=True, exist_ok=True)
    (home / _MARKER).touch()
    hospital = simulate(home / "warehouse", seed=seed, progress=progress, drift_days=12)
    today = floor_hour(hospital.end)
    live_from, trained_at = today - timedelta(hours=24), today - timedelta(days=45)
    config = home / DEFAULT_FILE
    config.write_text(_CONFIG.format(live_from=live_from))
    settings = load_settings(config)

    training = train(settings, home / "model", plan, as_of=trained_at, progress=progress)
    promote(settings, training.model_version, by="the demo")
    before_live = live_from - timedelta(seconds=1)
    runs = [backfill(settings, trained_at, before_live, clock=partial(_just_after, today), progress=progress)]
    for hours_ago in (2, 1, 0):
        runs.append(score(settings, clock=partial(_just_after, today - timedelta(hours=hours_ago))))
        progress("Scoring hour by hour", 3 - hours_ago, 3)
    report = audit(settings, clock=partial(_just_after, today), progress=progress)
    changes = drift(settings, clock=partial(_just_after, today), progress=progress)
    return Demo(config, training, runs, worklist(settings), changes, report)
