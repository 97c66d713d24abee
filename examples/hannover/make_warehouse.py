"""Turn the Hannover COVID-19 image repository into a Forewarn warehouse with DICOM files.

    python examples/hannover/make_warehouse.py PATH_TO_THE_DATA OUT

Data: Winther et al., Hannover Medical School, doi:10.6084/m9.figshare.12275009, CC BY 3.0. The set gives days
relative to each image and no dates, so the calendar here is invented: see docs/hannover.md.
"""

import shutil
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import typer
from PIL import Image

from forewarn_models.radiograph.writing import compress_lossless, encoded, radiograph_dataset

FIRST_ADMISSION = date(2020, 3, 2)
EXAM_TIME = "10:00"
LABS = {  # column -> variable and unit; the set's other labs are not among the paper's
    "d-dimer": ("d_dimer", "mg/L FEU"),
    "ldh": ("ldh", "U/L"),
    "lymphocytes": ("lymphocytes", "10*3/uL"),
    "neutrophils": ("neutrophils", "10*3/uL"),
}
EVENTS = {"icu": "icu_admission", "death": "death"}


def day(name: str) -> pl.Expr:
    """The date that lies `<name>_offset` days from the image's."""
    return pl.col("exam_day") + pl.duration(days=pl.col(f"{name}_offset").cast(pl.Float64).cast(pl.Int64))


def dated(images: pl.DataFrame) -> pl.DataFrame:
    """One patient is admitted each day, and the offsets place everything else."""
    admitted = pl.lit(FIRST_ADMISSION - timedelta(days=1)) + pl.duration(days=pl.col("patient_id").rank("dense"))
    return images.with_columns(exam_day=admitted - pl.duration(days=pl.col("admission_offset").cast(pl.Float64)))


def tables(images: pl.DataFrame) -> dict[str, pl.DataFrame]:
    # A patient who came from another hospital's ICU has a stay that began there.
    stays = images.group_by("patient_id").agg(
        started_at=pl.min_horizontal(day("admission"), day("icu_admission")).min()
    )
    labs = (
        images.select("patient_id", code=pl.lit(code), value=f"{name}_val", unit=pl.lit(unit), occurred_at=day(name))
        for name, (code, unit) in LABS.items()
    )
    events = (images.select("patient_id", kind=pl.lit(kind), occurred_at=day(name)) for kind, name in EVENTS.items())
    return {
        "patients": images.select("patient_id", "sex"),
        "encounters": stays.with_columns(encounter_id="patient_id", setting=pl.lit("inpatient")),
        "exams": images.select(
            "patient_id",
            "projection",
            exam_id="image_id",
            acquired_at=pl.format("{} {}", "exam_day", pl.lit(EXAM_TIME)),
            image=pl.format("images/{}.dcm", "image_id"),
        ),
        "observations": pl.concat(labs).drop_nulls(),
        "events": pl.concat(events).drop_nulls(),
    }


def dicom(picture: Path, row: dict[str, str]) -> bytes:
    with Image.open(picture) as image:
        dataset = radiograph_dataset(np.asarray(image.convert("L")), row["patient_id"], row["image_id"])
    dataset.ViewPosition = row["projection"].upper()
    compress_lossless(dataset)
    return encoded(dataset)


def main(source: Path, out: Path) -> None:
    """SOURCE holds data.csv and png/. OUT gets warehouse/ and forewarn.toml."""
    if not (source / "data.csv").is_file():
        raise typer.BadParameter(f"{source} has no data.csv.")
    warehouse = out / "warehouse"
    if warehouse.exists() or (out / "forewarn.toml").exists():
        raise typer.BadParameter(f"{out} already holds a warehouse or a forewarn.toml.")
    images = dated(pl.read_csv(source / "data.csv", infer_schema=False))
    radiographs = images.filter(pl.col("modality").is_in(["CR", "DX"]), pl.col("exam_day").is_not_null())
    (warehouse / "images").mkdir(parents=True)
    for row in radiographs.to_dicts():
        if (picture := source / "png" / f"{row['image_id']}.png").is_file():
            (warehouse / "images" / f"{row['image_id']}.dcm").write_bytes(dicom(picture, row))
    for name, table in tables(radiographs).items():
        table.unique().sort(pl.all()).write_csv(warehouse / f"{name}.csv")
    shutil.copyfile(Path(__file__).with_name("forewarn.toml"), out / "forewarn.toml")
    print(f"Wrote {len(radiographs)} exams of {radiographs['patient_id'].n_unique()} patients to {warehouse}.")
    if left := len(images) - len(radiographs):
        print(f"Left out {left} rows that are not CR or DX, or have no admission offset.")


if __name__ == "__main__":
    typer.run(main)
