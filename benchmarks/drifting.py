"""Synthetic scored exams in the ledger's shape, with repeat exams, and the faults that monitoring should find."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

from forewarn.synthetic.hospital import on_new_scanner
from forewarn.synthetic.patients import LABS, VITALS
from forewarn.tabular import as_map, matrix, widen
from forewarn_models.bundle import Bundle
from forewarn_models.ensemble import PIXELS, Ensemble, fuse
from forewarn_models.phantom import chest_phantom
from forewarn_models.radiograph.raster import WORDS, Raster
from forewarn_models.radiograph.tensor import to_tensor
from forewarn_schemas.variables import DICTIONARY

NOW = datetime(2026, 6, 1, tzinfo=UTC)
_EXAMS_PER_PATIENT = 1.5
_SHARED = 0.7  # of the variance of a patient's measurements and chest, from one exam to the next
Pixels = Callable[[np.ndarray], np.ndarray]


class Pool:
    """Patients to draw from with replacement, so that a reference and a window come from one population exactly."""

    def __init__(
        self, bundle: Bundle, patients: int, pixels: Pixels = lambda p: p, device: str = "CR-1", seed: int = 0
    ) -> None:
        rng, manifest = np.random.default_rng(seed), bundle.manifest
        ensemble = Ensemble(bundle.path, manifest, 1)
        who = np.repeat(np.arange(patients), rng.geometric(1 / _EXAMS_PER_PATIENT, patients))
        severity = rng.beta(1.6, 2.6, patients)[who]

        def scatter() -> np.ndarray:
            return np.asarray(
                _SHARED**0.5 * rng.standard_normal(patients)[who] + (1 - _SHARED) ** 0.5 * rng.standard_normal(len(who))
            )

        values = {
            name: (well + change * severity + sd * scatter()).round(1) for name, (well, change, sd) in VITALS.items()
        }
        values |= {
            "age": rng.normal(62, 14, patients).round()[who],
            "supplemental_oxygen": (rng.random(len(who)) < severity) * 1.0,
        }
        for name, (well, change, sd) in LABS.items():
            measured = np.where(scatter() < 0.6, well * np.exp(change * severity + sd * scatter()), np.nan)
            values |= {f"{name}_min": measured, f"{name}_max": measured}
        features = pl.DataFrame(values).fill_nan(None).select(features=as_map({name: pl.col(name) for name in values}))

        rows, readings = [], []
        for patient, own in zip(who.tolist(), severity, strict=True):
            words = pixels(chest_phantom(np.random.default_rng([seed, patient]), own + 0.2 * rng.random(), 144, 128))
            tensor = to_tensor(Raster(words, np.arange(WORDS, dtype=np.float64)), manifest.recipe.preprocessing.size)
            found = {name: ensemble.read(tensor, name) for name in (PIXELS, *manifest.recipe.networks)}
            refusal = manifest.scope.refusal(found[PIXELS].outputs) if manifest.scope else None
            readings.append([{name: reading.outputs for name, reading in found.items()}])
            reason = (
                "no_positive_test"
                if np.random.default_rng([seed, patient]).random() < 0.15
                else refusal and refusal.reason.value
            )
            status = "excluded" if reason == "no_positive_test" else "quarantined" if reason else "scored"
            headers = [{"key": "device", "value": device}, {"key": "view", "value": "AP" if own > 0.25 else "PA"}]
            rows.append(
                (patient, status, reason, found[PIXELS].outputs.tolist(), found["gmic"].pooled.tolist(), headers)
            )
        scores = fuse(
            manifest,
            ensemble.exam_means(readings),
            ensemble.clinical.predict(matrix(features, "features", manifest.features)),
        )
        names = ["who", "status", "reason", "pixels", "pooled", "headers"]
        exams = pl.DataFrame(rows, names, orient="row", infer_schema_length=None).with_columns(
            features.to_series(),
            pl.col("headers").cast(pl.Map(pl.String, pl.String)),
            outputs=pl.DataFrame(scores).select(as_map({name: pl.col(name) for name in scores})).to_series(),
            event=pl.Series(rng.random(patients)[who] < 0.6 * severity),
            wait=pl.Series(rng.choice([1, 3, 14], patients, p=[0.65, 0.25, 0.1])[who]),
        )
        described = pl.col("pixels", "pooled", "headers", "features", "outputs", "event")
        self.exams = exams.with_columns(pl.when(pl.col("status") == "scored").then(described).name.keep())
        self.patients = patients

    def draw(self, rng: np.random.Generator, exams: int, days: float = 1) -> pl.DataFrame:
        """Patients arrive at random over the `days` up to `NOW`. Over many days, their exams are a day apart."""
        chosen = pl.DataFrame(
            {"who": rng.integers(self.patients, size=exams), "ago": rng.random(exams) * days}
        ).with_row_index("patient_id")
        rows = chosen.join(self.exams, on="who", maintain_order="left_right").head(exams)
        ago = pl.col("ago") + pl.int_range(pl.len()).over("patient_id") * (days > 1)
        rows = rows.with_columns(pl.col("patient_id").cast(pl.String), as_of=NOW - timedelta(days=1) * ago)
        return rows.with_columns(occurred_at=pl.col("as_of") - pl.duration(hours="wait")).sort("as_of")


def changed(
    rows: pl.DataFrame, variable: str, change: Callable[[pl.Expr], pl.Expr]
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The exams after a fault in one variable, and the values that it has made impossible, which scoring sets aside."""
    wide = widen(rows.select("features"), "features")
    names = [name for name in wide.columns if name in (variable, f"{variable}_min", f"{variable}_max")]
    wide, possible = (
        wide.with_columns(change(pl.col(name)).alias(name) for name in names),
        DICTIONARY[variable].plausible,
    )
    aside = rows.select(
        "patient_id", variable=pl.lit(variable), value=wide[names[0]].cast(pl.Float64), occurred_at="occurred_at"
    )
    wide = wide.with_columns(pl.when(pl.col(name).is_between(*possible)).then(name) for name in names)
    features = wide.select(as_map({name: pl.col(name) for name in wide.columns})).to_series()
    return rows.with_columns(features=pl.when(pl.col("status") == "scored").then(features)), aside.filter(
        ~pl.col("value").is_between(*possible)
    )


IMAGE_FAULTS: dict[str, tuple[Pixels, str]] = {
    "inverted": (lambda p: 4095 - p, "CR-1"),
    "new scanner": (on_new_scanner, "DR-2"),
}
