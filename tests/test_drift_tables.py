import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from selenium.webdriver.support.wait import WebDriverWait

import forewarn
from browser import opened, text_of
from commands import run
from forewarn_schemas import suites
from forewarn_schemas.errors import BrokenTableError
from warehouses import settings_for


def exams(seed, count):
    rng = np.random.default_rng(seed)
    patients = np.repeat(np.arange(count), rng.geometric(0.7, count))[:count]
    own = 0.9 * rng.normal(size=(3, count))[:, patients] + 0.44 * rng.normal(size=(3, count))
    return pl.DataFrame(
        {
            "Patient ID": [f"{seed}-{patient}" for patient in patients],
            "exam_id": np.arange(count) + 10**6 * seed,
            "taken": f"202{seed}-03-01",
            "Heart rate": (88 + 16 * own[0]).round(),
            "Temp": (37.4 + 0.7 * own[1]).round(1),
            "D-dimer": np.where(rng.random(count) < 0.3, np.nan, np.exp(6.5 + own[2]).round()),
            "never": np.nan,
            "scanner": rng.choice(["A", "B"], count),
        }
    ).fill_nan(None)


def drift(tmp_path, current, reference=None, **options):
    (exams(1, 800) if reference is None else reference).write_csv(tmp_path / "reference.csv")
    current.write_csv(tmp_path / "current.csv")
    return forewarn.drift_tables(tmp_path / "reference.csv", tmp_path / "current.csv", **options)


def named(period):
    return [(alert.variable, alert.kind, alert.factor) for alert in period.alerts]


@pytest.mark.parametrize("size", [10, 50, 500])
def test_with_no_drift_hardly_any_period_alerts(tmp_path, size):
    periods = drift(tmp_path, exams(2, 300 * size).with_columns(week=pl.int_range(pl.len()) // size), period="week")
    assert (len(periods), periods[7].period) == (300, "7")
    assert sum(bool(period.alerts) for period in periods) <= 3


@pytest.mark.parametrize(
    ("change", "alert"),
    [
        (pl.col("D-dimer") / 1000, ("D-dimer", "unit_change", 0.001)),
        (pl.col("D-dimer") * 1000 ** (pl.int_range(pl.len()) % 2), ("D-dimer", "unit_change", 1000)),
        (pl.col("Temp") * 1.8 + 32, ("Temp", "unit_change", 1.8)),
        (pl.col("D-dimer") * None, ("D-dimer", "feed_gone", None)),
        (pl.col("Heart rate") + 20, ("Heart rate", "shift", None)),
        (pl.col("Heart rate") * 0 + 88, ("Heart rate", "shift", None)),
        (pl.col("scanner").replace("B", "C"), ("scanner", "new_device", None)),
    ],
)
def test_a_fault_is_found_and_named(tmp_path, change, alert):
    periods = drift(tmp_path, exams(2, 1000).with_columns(change, week=pl.int_range(pl.len()) // 50), period="week")
    assert sum(named(period) == [alert] for period in periods) >= 18
    assert sum(found.new for period in periods for found in period.alerts) <= 3


def test_the_command_prints_the_documented_list_without_spark_or_evidently(tmp_path):
    drift(tmp_path, exams(2, 60).drop("Temp"))
    files = ("--reference", tmp_path / "reference.csv", "--current", tmp_path / "current.csv")
    result = run("drift", *files, "--json", PYTHONPROFILEIMPORTTIME="1")
    [period] = json.loads(result.stdout)
    assert [(alert["variable"], alert["kind"]) for alert in period["alerts"]] == [("Temp", "feed_gone")]
    assert not [name for name in ("pyspark", "evidently", "great_expectations") if name in result.stderr]


def test_files_as_a_spreadsheet_saves_them_give_the_same_alerts(tmp_path):
    current = exams(2, 60).with_columns(pl.col("Temp") * 1.8 + 32)
    clean = drift(tmp_path, current)
    for name, rows in (("reference", exams(1, 800)), ("current", current.rename(str.upper))):
        (tmp_path / f"{name}.csv").write_text(
            "\ufeffExport;;\n\n" + rows.write_csv(separator=";", decimal_comma=True) + ";;;;;;;\n"
        )
    assert forewarn.drift_tables(tmp_path / "reference.csv", tmp_path / "current.csv") == clean


def test_an_empty_window_gives_a_report_and_unrelated_tables_an_error(tmp_path):
    assert named(drift(tmp_path, exams(2, 5).clear(), out=tmp_path / "out")[0]) == []
    assert "No alerts" in (tmp_path / "out" / "drift.html").read_text()
    with pytest.raises(BrokenTableError, match="share no column"):
        drift(tmp_path, pl.DataFrame({"other": [1, 2]}))


def test_markup_stays_text_and_a_rare_value_is_not_shown(tmp_path):
    markup = "</script><img src=x onerror=alert(1)>"
    reference = exams(1, 800).with_columns(pl.lit("ward").alias(markup))
    current = exams(2, 30).with_columns(
        pl.Series(markup, ["Jane Roe's room"] * 9 + ["ward"] * 21), scanner=pl.lit(markup)
    )
    [period] = drift(tmp_path, current, reference, out=tmp_path / "report.html")
    assert {alert.variable for alert in period.alerts} == {markup, "scanner"}
    with opened(tmp_path / "report.html") as page:
        assert markup in text_of(page)
        page.get(f"file://{tmp_path}/report-evidently.html")
        WebDriverWait(page, 30).until(lambda page: "onerror=alert(1)" in text_of(page))
    assert not [path.name for path in tmp_path.glob("report*") if "jane" in path.read_text().lower()]


def test_resampled_real_patients_raise_no_alert(shared, tmp_path):
    rows, rng = pl.read_csv(shared / "data/stony-brook/patients.csv", infer_schema=False), np.random.default_rng(0)
    current = rows[1::2][rng.integers(523, size=5000)].with_columns(to_patient_id=pl.int_range(pl.len()))
    assert named(drift(tmp_path, current, rows[::2])[0]) == []


def test_data_docs_show_every_result_and_no_value(caplog, tmp_path):
    frame = pd.DataFrame({"hours since labs": [7.5] * 50, "crp": [123456.0] * 50, "crp has a known unit": True})
    rules = [
        suites.freshness_rule("labs", 6),
        *suites.variable_rules("crp", settings_for(tmp_path).dictionary["crp"], 50),
    ]
    outcomes, page = suites.validate("feeds", frame, rules)
    assert [outcome.passed for outcome in outcomes] == [False, False, True]
    assert "7.5" in page and "50 unexpected values" in page and "123456" not in page
    assert not [record for record in caplog.records if record.levelname == "ERROR"]
