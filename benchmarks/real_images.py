"""The check of scope, and image drift, on real chest X-rays from two hospitals.

    python benchmarks/real_images.py BUNDLE HANNOVER_FOLDER STONY_BROOK_PNG_FOLDER [--runs 200]

The bundle gives the network whose pooled features are followed.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import typer

from drift_alerts import ledger_alerts
from drifting import NOW
from forewarn.store.tables import REFERENCES
from forewarn_models.bundle import Bundle, open_bundle
from forewarn_models.ensemble import Ensemble
from forewarn_models.radiograph import preprocess
from forewarn_models.radiograph.likeness import Scope, thumbnail


class Hospitals:
    def __init__(self, bundle: Bundle, hannover: Path, stony_brook: Path) -> None:
        listed = pl.read_csv(hannover / "data.csv", infer_schema=False).select("patient_id", "image_id").rows()
        files = [(patient, hannover / "png" / f"{image}.png") for patient, image in listed]
        files += [(path.stem, path) for path in sorted(stony_brook.glob("*.png"))]
        tensors = [preprocess(path.read_bytes(), bundle.manifest.recipe.preprocessing) for _, path in files]
        ensemble = Ensemble(bundle.path, bundle.manifest, 1)
        self.bundle, self.thumbnails = bundle, [thumbnail(tensor) for tensor in tensors]
        self.patients, self.at_home = np.array([patient for patient, _ in files]), np.arange(len(files)) < len(listed)
        self._pooled = [ensemble.read(tensor, "gmic").pooled.tolist() for tensor in tensors]

    def scope(self, rows: np.ndarray) -> Scope:
        return Scope.of([self.thumbnails[row] for row in np.flatnonzero(rows)])

    def held(self, scope: Scope, rows: np.ndarray, negative: bool = False) -> int:
        images = (1 - self.thumbnails[row] if negative else self.thumbnails[row] for row in np.flatnonzero(rows))
        return sum(scope.refusal(scope.figures(image)) is not None for image in images)

    def drifts(self, rng: np.random.Generator) -> tuple[bool, bool]:
        """Against half of Hannover's patients: whether its others raise an image alert, and Stony Brook's."""
        home = np.unique(self.patients[self.at_home])
        reference = np.isin(self.patients, rng.choice(home, len(home) // 2, replace=False))
        scope = self.scope(reference)
        figures = [scope.figures(image).tolist() for image in self.thumbnails]
        known = {"patient_id": self.patients, "pixels": figures, "pooled": self._pooled}
        rows = pl.DataFrame(known).with_columns(status=pl.lit("scored"), as_of=NOW, occurred_at=NOW)
        rows = rows.with_columns(
            pl.lit(None, dtype).alias(name) for name, dtype in REFERENCES.schema.items() if name not in rows
        )
        bundle = replace(self.bundle, manifest=self.bundle.manifest.model_copy(update={"scope": scope}))
        same, other = (
            any(
                alert.group == "images"
                for alert in ledger_alerts(bundle, rows.filter(reference), rows.filter(window))[0]
            )
            for window in (self.at_home & ~reference, ~self.at_home)
        )
        return same, other


def main(bundle: Path, hannover: Path, stony_brook: Path, runs: int = 200) -> None:
    data, rng = Hospitals(open_bundle(bundle), hannover, stony_brook), np.random.default_rng()
    everyone = data.at_home | ~data.at_home
    for name, rows in (("Hannover", data.at_home), ("Stony Brook", ~data.at_home), ("phantoms", ~everyone)):
        scope = data.scope(rows)
        held, negatives = data.held(scope, everyone), data.held(scope, everyone, negative=True)
        print(f"Reference {name}: {held} of {len(everyone)} real images held, and {negatives} of their negatives")
    same, other = np.mean([data.drifts(rng) for _ in range(runs)], axis=0)
    print(f"Image drift in {runs} runs: other Hannover patients {same:.1%}, Stony Brook {other:.1%}")


if __name__ == "__main__":
    typer.run(main)
