from collections import Counter
from datetime import date

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import forewarn
import time_rules
from warehouses import at, delivered_by, event, observation, plain_tables, random_tables, settings_for, write_warehouse


def cohort_of(home, tables, hours, **settings):
    write_warehouse(home / "warehouse", tables)
    return forewarn.build_cohort(settings_for(home, **settings), at(hours)).exams


@pytest.mark.parametrize(("seed", "span", "hours"), [(0, 60, 50), (1, 80, 170), (2, 30, 400), (3, 120, 260)])
def test_spark_agrees_with_the_row_by_row_rules(tmp_path, seed, span, hours):
    tables = random_tables(seed, patients=150, span=span)
    expected = time_rules.cohort(tables, at(hours))
    got = {row["exam_id"]: row for row in cohort_of(tmp_path, tables, hours).to_dicts()}
    assert {exam: {key: got[exam][key] for key in expected[exam]} for exam in got} == expected
    assert len(Counter((row["status"], row["reason"]) for row in expected.values())) >= 5


def test_rows_from_the_future_change_nothing(tmp_path):
    tables = random_tables(4, patients=100, span=80)
    known = cohort_of(tmp_path, delivered_by(tables, at(70)), 70)
    assert_frame_equal(cohort_of(tmp_path, tables, 70), known)


def test_the_reference_case_is_reproduced(shared, tmp_path):
    case = shared / "cases" / "clock"
    settings = forewarn.load_settings(warehouse=case / "warehouse")
    forewarn.build_cohort(settings, "2020-11-07T00:00:00Z", tmp_path / "got.csv")
    expected, got = (
        pl.read_csv(path, try_parse_dates=True, schema_overrides={"exam_id": pl.String}, infer_schema_length=None)
        for path in (case / "expected.csv", tmp_path / "got.csv")
    )
    assert_frame_equal(got.select(expected.columns), expected, check_row_order=False, check_dtypes=False, rel_tol=1e-3)


def test_an_event_with_no_time_is_never_read_as_midnight(tmp_path):
    tables = plain_tables("same_day", "next_day", "later")
    for patient, day in (("same_day", 24), ("next_day", 25), ("later", 26)):
        tables["events"].append({"patient_id": patient, "kind": "icu", "occurred_at": date(2020, 10, day)})
    tables["events"].append(event("other", "icu", 300))
    rows = cohort_of(tmp_path, tables, 400).select("patient_id", "status", "label_24", "label_96").rows()
    assert sorted(rows) == [
        ("later", "eligible", "negative", "positive"),
        ("next_day", "eligible", "censored", "positive"),
        ("same_day", "eligible", "censored", "censored"),
    ]


def test_a_dead_events_feed_gives_no_negatives(tmp_path):
    tables = plain_tables("a")
    tables["events"].append(event("a", "icu", 10))
    assert cohort_of(tmp_path, tables, 1000)["label_24"].to_list() == ["pending"]


def test_a_death_with_no_time_is_never_a_negative(tmp_path):
    tables = plain_tables("a", "b")
    tables["events"] += [event("other", "icu", 300), {"patient_id": "a", "kind": "death"}]
    assert cohort_of(tmp_path, tables, 400)["label_96"].to_list() == ["censored", "negative"]


def test_a_clinical_recipe_has_a_point_for_each_hour_with_new_labs(tmp_path):
    tables = plain_tables("a")
    tables["observations"] += [
        observation("a", "ldh", v, h, d) for v, h, d in ((200, 2, 0.2), (300, 2.5, 0), (900, 1, 6))
    ]
    write_warehouse(tmp_path / "warehouse", tables)
    (tmp_path / "warehouse" / "exams.csv").unlink()
    rows = forewarn.build_cohort(settings_for(tmp_path), at(10), recipe="clinical").exams
    assert rows.select("acquired_at", "as_of", "ldh_max").rows() == [(at(2.5), at(3), 300), (at(1), at(7), 900)]


def test_a_site_can_serve_another_population(tmp_path):
    tables = plain_tables("adult", "child", "ward", "unborn", "unreported")
    tables["observations"] = []
    tables["patients"][1]["birth_date"] = date(2002, 10, 25)
    tables["patients"][3]["birth_date"] = None
    tables["encounters"][2]["setting"] = "inpatient"
    tables["exams"][0]["reported_at"] = at(3)
    tables["exams"].append(tables["exams"][0] | {"exam_id": "second", "acquired_at": at(4)})
    rules = [
        {"rule": "minimum_age"},
        {"rule": "setting", "settings": ["ed"]},
        {"rule": "first_exam"},
        {"rule": "has_report"},
    ]
    assert dict(cohort_of(tmp_path, tables, 10, population={"rules": rules}).select("exam_id", "reason").rows()) == {
        "xadult": None,
        "second": "not_first_exam",
        "xchild": "under_age",
        "xward": "other_setting",
        "xunborn": "no_birth_date",
        "xunreported": "no_report",
    }


def test_an_empty_warehouse_gives_an_empty_cohort(tmp_path):
    assert cohort_of(tmp_path, {}, 10).is_empty()
