"""Each recipe's demo model against its own halves, on a larger synthetic hospital than the demo's audit has.

    python benchmarks/halves.py [--patients 4000] [--work DIR]

With `--work`, the demos and the hospital are kept there and used again.
"""

import tempfile
from pathlib import Path

import typer

import forewarn
from forewarn_schemas.config import Settings

RECIPES = ("severity-densenet", "survival-forest", "augmented-index", "mixed-network")
START, END = "2025-01-01T00:00Z", "2026-12-31T00:00Z"


def main(patients: int = 4000, work: Path | None = None) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        home = work or Path(scratch)
        if not (home / "warehouse").exists():
            forewarn.simulate(home / "warehouse", patients, seed=1)
        for name in RECIPES:
            if not (model := home / name / "model").exists():
                forewarn.run_demo(home / name, recipe=name)
            settings = Settings.model_validate(
                {
                    "source": {"path": home / "warehouse", "events_complete_within_hours": 0},
                    "store": {"path": home / f"{name}-store"},
                    "scoring": {"model": model},
                    "audit": {"trained_elsewhere": True},
                }
            )
            forewarn.backfill(settings, START, END)
            for target, found in forewarn.audit(settings).sections["backfilled"].targets.items():
                figures = (f"{part} {each.auc.value:.3f}" for part, each in found.all_exams.items() if each.auc.value)
                print(f"{name:18} {target:12}", *figures, flush=True)


if __name__ == "__main__":
    typer.run(main)
