"""A seeded synthetic warehouse, with DICOM phantoms, late data and a few bad files."""

import os
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray
from PIL import Image

from forewarn.progress import Progress, silent
from forewarn.sources.folder import SYNTHETIC_MARKER
from forewarn.synthetic.patients import Patient, Row
from forewarn.tabular import write_table
from forewarn_models.phantom import chest_phantom, phantom_and_lungs
from forewarn_models.radiograph.writing import compress_lossless, encoded, radiograph_dataset
from forewarn_schemas.errors import ConfigError
from forewarn_schemas.tables import TABLES, TableName
from forewarn_schemas.variables import DICTIONARY

START = datetime(2025, 1, 6, tzinfo=UTC)
PATIENTS_PER_DAY = 12
_FAULTS = ("lateral", "cut_short", "for_processing", "blank", "missing")
_EXAMS_PER_FAULT = 60
_MASKS = 40


@dataclass(frozen=True)
class Hospital:
    warehouse: Path
    start: datetime
    end: datetime  # of arrivals; the last stays run on
    patients: int
    exams: int


def check_empty(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ConfigError(f"{folder} is not empty: choose another folder, or remove it.")


def simulate(
    folder: Path | str,
    patients: int = 1500,
    image_size: int = 192,
    seed: int = 0,
    progress: Progress = silent,
    *,
    drift_days: float = 0,
) -> Hospital:
    """Write a warehouse of `patients` stays, with images `image_size` pixels wide.

    For the last `drift_days`, D-dimer comes in ug/mL under its old label, and a new scanner takes half of the images.
    """
    warehouse = Path(folder).absolute()
    if not (1 <= patients <= 1_000_000 and 64 <= image_size <= 4096 and seed >= 0):
        raise ConfigError("Choose 1 to 1,000,000 patients, an image size of 64 to 4096, and a seed of 0 or more.")
    check_empty(warehouse)
    (warehouse / "images").mkdir(parents=True)
    (warehouse / SYNTHETIC_MARKER).write_text("These patients are synthetic. Models trained here are marked so.\n")
    span = timedelta(days=patients / PATIENTS_PER_DAY)
    tables: dict[TableName, list[Row]] = {name: [] for name in TABLES}
    readings: list[Row] = []
    exams, drifts_from = 0, START + span - timedelta(days=drift_days)
    for number in range(patients):
        rng = np.random.default_rng([seed, number])
        minutes = round((number + rng.random()) / patients * span / timedelta(minutes=1))
        patient = Patient(f"{number + 1:05}", START + timedelta(minutes=minutes), rng)
        if drifted := patient.arrived_at > drifts_from:
            for row in patient.rows["observations"]:
                if row["code"] == DICTIONARY["d_dimer"].codes[0]:
                    row["value"] = f"{float(row['value']) / 1000:.4g}"
        for name, rows in patient.rows.items():
            tables[name] += rows
        readings += patient.readings
        for exam_id, opacity in patient.opacities.items():
            exams += 1
            fault = None if exams % _EXAMS_PER_FAULT else _FAULTS[exams // _EXAMS_PER_FAULT % len(_FAULTS)]
            if fault != "missing":
                path = warehouse / "images" / f"{exam_id}.dcm"
                path.write_bytes(_image(patient, exam_id, opacity, image_size, fault, drifted and exams % 2 == 0))
                os.utime(
                    path, (patient.arrived_at.timestamp(),) * 2
                )  # or a damaged one would seem still to be arriving
        progress("Simulating patients", number + 1, patients)
    for name, rows in tables.items():
        header = pl.DataFrame(schema={column.name: pl.String for column in TABLES[name].columns})
        write_table(pl.DataFrame(rows, infer_schema_length=None) if rows else header, warehouse / f"{name}.csv")
    write_table(pl.DataFrame(readings), warehouse / "readings.csv")
    _write_masks(warehouse / "lung-masks", image_size, np.random.default_rng([seed, patients, 0]))
    return Hospital(warehouse, START, START + span, patients, exams)


def _write_masks(folder: Path, size: int, rng: np.random.Generator) -> None:
    for number in range(_MASKS):
        pixels, lungs = phantom_and_lungs(rng, rng.random(), size * 9 // 8, size)
        for kind, picture in (("images", pixels >> 4), ("masks", lungs * 255)):
            (folder / kind).mkdir(parents=True, exist_ok=True)
            Image.fromarray(picture.astype(np.uint8)).save(folder / kind / f"{number}.png", compress_level=1)


def on_new_scanner(pixels: NDArray[np.uint16]) -> NDArray[np.uint16]:
    """Another tone curve."""
    return np.asarray(4095 * (pixels / 4095) ** 0.8, dtype=np.uint16)


def _image(patient: Patient, exam_id: str, opacity: float, size: int, fault: str | None, new_scanner: bool) -> bytes:
    pixels = chest_phantom(patient.rng, opacity, size * 9 // 8, size)
    if new_scanner:
        pixels = on_new_scanner(pixels)
    if fault == "blank":
        pixels[:] = 0
    dataset = radiograph_dataset(pixels, patient.id, exam_id, inverted=patient.rng.random() < 0.3)
    dataset.Manufacturer, dataset.ManufacturerModelName = "Phantom", "DR-2" if new_scanner else "CR-1"
    if fault == "lateral":
        dataset.ViewPosition = "LL"
    if fault == "for_processing":
        dataset.PresentationIntentType = "FOR PROCESSING"
    if patient.rng.random() < 0.5:
        compress_lossless(dataset)
    content = encoded(dataset)
    return content[: len(content) // 2] if fault == "cut_short" else content
