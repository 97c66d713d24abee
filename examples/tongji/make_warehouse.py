"""Turn the Tongji Hospital COVID-19 laboratory series into a Forewarn warehouse.

    python examples/tongji/make_warehouse.py time_series_375.xlsx OUT

Data: Yan et al. (2020), GitHub HAIRLAB/Pre_Surv_COVID_19, MIT licence. docs/tongji.md lists what is assumed.
"""

import shutil
from pathlib import Path

import polars as pl
import typer

LABS = {  # column -> variable, and the unit that its values imply; the file states none
    "albumin": ("albumin", "g/L"),
    "glutamic-pyruvic transaminase": ("alt", "U/L"),
    "aspartate aminotransferase": ("ast", "U/L"),
    "Total bilirubin": ("bilirubin", "umol/L"),
    "Urea": ("bun", "mmol/L"),
    "calcium": ("calcium", "mmol/L"),
    "Serum chloride": ("chloride", "mmol/L"),
    "creatinine": ("creatinine", "umol/L"),
    "D-D dimer": ("d_dimer", "ug/mL FEU"),
    "eosinophils(%)": ("eosinophils_pct", "%"),
    "Eosinophil count": ("eosinophils", "10*9/L"),
    "hematocrit": ("hematocrit", "%"),
    "Lactate dehydrogenase": ("ldh", "U/L"),
    "(%)lymphocyte": ("lymphocytes_pct", "%"),
    "lymphocyte count": ("lymphocytes", "10*9/L"),
    "Mean platelet volume": ("mpv", "fL"),
    "neutrophils count": ("neutrophils", "10*9/L"),
    "neutrophils(%)": ("neutrophils_pct", "%"),
    "Platelet count": ("platelets", "10*9/L"),
    "Serum potassium": ("potassium", "mmol/L"),
    "procalcitonin": ("procalcitonin", "ng/mL"),
    "total protein": ("total_protein", "g/L"),
    "serum sodium": ("sodium", "mmol/L"),
    "Hypersensitive cardiac troponinI": ("troponin_i", "pg/mL"),
}


def tables(sheet: pl.DataFrame) -> dict[str, pl.DataFrame]:
    rows = sheet.with_columns(patient_id=pl.col("PATIENT_ID").forward_fill())
    stays = rows.unique("patient_id", keep="first", maintain_order=True)
    admitted, left, died = pl.col("Admission time"), pl.col("Discharge time"), pl.col("outcome") == 1
    labs = (
        rows.select(
            "patient_id",
            code=pl.lit(code),
            value=pl.col(name).cast(pl.Float64),
            unit=pl.lit(unit),
            occurred_at="RE_DATE",
        )
        for name, (code, unit) in LABS.items()
    )
    return {
        "patients": stays.select(
            "patient_id",
            birth_date=admitted.dt.offset_by(pl.format("-{}y6mo", "age")).dt.date(),
            sex=pl.col("gender").replace_strict({1: "male", 2: "female"}),
        ),
        "encounters": stays.select(
            "patient_id",
            encounter_id="patient_id",
            setting=pl.lit("inpatient"),
            started_at=admitted,
            ended_at=left,
            disposition=pl.when(died).then(pl.lit("died")).otherwise(pl.lit("home")),
        ),
        "observations": pl.concat(labs).drop_nulls(),
        "events": stays.filter(died).select("patient_id", kind=pl.lit("death"), occurred_at=left),
    }


def main(workbook: Path, out: Path) -> None:
    """OUT gets warehouse/ and forewarn.toml."""
    warehouse = out / "warehouse"
    if warehouse.exists() or (out / "forewarn.toml").exists():
        raise typer.BadParameter(f"{out} already holds a warehouse or a forewarn.toml.")
    made = tables(pl.read_excel(workbook, infer_schema_length=None))
    warehouse.mkdir(parents=True)
    for name, table in made.items():
        table.write_csv(warehouse / f"{name}.csv", datetime_format="%Y-%m-%d %H:%M:%S")
    shutil.copyfile(Path(__file__).with_name("forewarn.toml"), out / "forewarn.toml")
    print(f"Wrote {len(made['patients'])} patients, {len(made['events'])} of whom died, to {warehouse}.")


if __name__ == "__main__":
    typer.run(main)
