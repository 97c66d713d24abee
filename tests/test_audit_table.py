import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lifelines.utils import concordance_index
from scipy.stats import t
from sklearn.metrics import roc_auc_score

import forewarn
from browser import opened, text_of
from commands import run, run_json
from forewarn.audits.cases import Cases
from forewarn.audits.groups import subgroups
from forewarn_models.statistics.bootstrap import Sample
from forewarn_schemas.errors import BrokenTableError
from repeat_exams import repeat_exams

ROWS = pl.DataFrame(vars(repeat_exams(np.random.default_rng(0), 1500))).with_columns(
    pl.col("events").cast(int),
    pl.col("risks").round(3),
    day=pl.date(2026, 1, 1) + pl.duration(days=pl.col("patients") // 5),
    ward=pl.when(pl.col("patients") % 2 == 0).then(pl.lit("<script>alert(1)</script>")).otherwise(pl.lit("$x^$")),
)


def audited(tmp_path, rows, **options):
    rows.write_csv(tmp_path / "scores.csv")
    return forewarn.audit_table(tmp_path / "scores.csv", "risks", "events", **options)


def test_the_command_gives_the_documented_figures_without_spark(tmp_path):
    ROWS.write_parquet(tmp_path / "scores.parquet")
    options = ["audit", "--table", tmp_path / "scores.parquet", "--score", "risks", "--label", "events"]
    found = run_json(*options, "--compare", "other", "--time", "hours", "--patient", "patients")
    assert found["auc"]["value"] == pytest.approx(roc_auc_score(ROWS["events"], ROWS["risks"]))
    assert found["c_index"]["value"] == pytest.approx(concordance_index(ROWS["hours"], -ROWS["risks"], ROWS["events"]))
    assert found["pr_auc"]["low"] < found["pr_auc"]["value"] < found["pr_auc"]["high"]
    compared = found["comparison"]
    gap = found["auc"]["value"] - roc_auc_score(ROWS["events"], ROWS["other"])
    drawn_error = (compared["auc_difference"]["high"] - compared["auc_difference"]["low"]) / 3.92
    assert compared["z"] == pytest.approx(gap / drawn_error, rel=0.1)
    sizes = ROWS.filter(pl.col("events") == 1)["patients"].unique_counts().to_numpy().astype(float)
    freedom = (sizes**2).sum() ** 2 / (sizes**4).sum()  # Satterthwaite's
    assert compared["p"] == pytest.approx(2 * t.sf(abs(compared["z"]), freedom))
    plain = run(*options, PYTHONPROFILEIMPORTTIME="1")
    assert "each taken as its own patient" in plain.stdout
    assert "pyspark" not in plain.stderr


def test_a_file_as_a_spreadsheet_saves_it_gives_the_same_figures(tmp_path):
    clean = audited(tmp_path, ROWS, patient="patients")
    saved = ROWS.select("patients", Risks="risks", EVENTS=pl.col("events").replace_strict({0: "No", 1: "YES"}))
    (tmp_path / "saved.csv").write_text(
        "\ufeffScores\n\n" + saved.write_csv(separator=";", decimal_comma=True) + ";;\n"
    )
    assert forewarn.audit_table(tmp_path / "saved.csv", "risks", "events", patient="patients") == clean


def test_open_outcomes_and_missing_scores_are_counted_and_left_out(tmp_path):
    extra = pl.DataFrame({"risks": [0.9, 0.9, None], "events": ["pending", None, "1"]})
    found = audited(tmp_path, pl.concat([ROWS.select("risks", pl.col("events").cast(str)), extra]))
    assert (found.exams, found.left_out) == (1500, {"no label": 1, "no score": 1, "pending": 1})


@pytest.mark.parametrize(
    "rows", [ROWS.filter(events=0), ROWS.head(12), ROWS.clear()], ids=["no-events", "few", "empty"]
)
def test_too_few_events_still_give_a_report(tmp_path, rows):
    found = audited(
        tmp_path, rows, compare="other", time="hours", date="day", groups=["ward"], thresholds=[0.2], out=tmp_path
    )
    assert (found.auc.value, found.c_index.value, found.comparison.p) == (None, None, None)
    assert "not estimable" in (tmp_path / "audit.html").read_text()


def test_scores_that_are_not_risks_have_no_calibration_and_a_constant_is_a_coin_toss(tmp_path):
    assert audited(tmp_path, ROWS.with_columns(pl.col("risks") * 20), out=tmp_path).performance.calibration is None
    constant = audited(tmp_path, ROWS.with_columns(risks=0.2), compare="risks", time="hours", out=tmp_path)
    assert (constant.auc.value, constant.c_index.value, constant.performance.calibration.slope.value) == (
        0.5,
        0.5,
        None,
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"events": pl.col("events") + 1}, "`events` is not 1 or 0"),
        ({"risks": pl.lit("high")}, "`risks` is not a number in 1,500 of 1,500 rows, first in row 1"),
        ({"hours": -1}, "`hours` is negative"),
        ({"patients": None}, "`patients` is blank"),
    ],
)
def test_a_bad_cell_is_an_error_that_names_it(tmp_path, change, message):
    with pytest.raises(BrokenTableError, match=message):
        audited(tmp_path, ROWS.with_columns(**change), time="hours", patient="patients")


def test_the_users_text_stays_text_in_the_page(tmp_path):
    found = audited(
        tmp_path,
        ROWS.rename({"other": "$a^$<i>"}),
        compare="$a^$<i>",
        patient="patients",
        date="day",
        groups=["ward"],
        thresholds=[0.2],
        time="hours",
        out=tmp_path / "r.html",
    )
    with opened(found.report) as page:
        assert "<script>alert(1)</script>" in text_of(page)


@given(st.lists(st.integers(1, 150), min_size=1, max_size=7), st.integers(0, 99))
def test_no_small_cell_is_shown_or_can_be_found_by_subtraction(sizes, seed):
    rng, count = np.random.default_rng(seed), sum(sizes)
    rows = pl.DataFrame({"risk": rng.random(count), "event": rng.random(count) < 0.25})
    names = pl.Series(np.repeat([f"g{i}" for i in range(len(sizes))], sizes))
    shown = subgroups(Cases(rows, Sample.of(np.arange(count)), ("risk",)), names, 11)
    assert all(min(group.events, group.exams - group.events) >= 11 for group in shown.values())
    assert sum(group.exams for group in shown.values()) in (0, count)
    assert not [i for i, size in enumerate(sizes) if size < 11 and f"g{i}" in " ".join(shown)]
