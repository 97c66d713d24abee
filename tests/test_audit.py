import json
import re
import shutil
from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import forewarn
from browser import opened, text_of
from commands import run_json
from forewarn.store.ledger import Ledger
from forewarn.store.tables import SPLITS
from forewarn_models.bundle import read_seal
from forewarn_schemas.errors import BrokenTableError, ConfigError
from large_store import START, large_store
from manual import follow
from stores import resealed
from warehouses import at, event, plain_tables, settings_for, write_image, write_warehouse


def day(number):
    return START + timedelta(days=number)


@pytest.fixture(scope="module")
def steady(tmp_path_factory, model):
    home = tmp_path_factory.mktemp("steady")
    return large_store(home, resealed(model, home / "model"), 24_000, days=30)


@pytest.fixture(scope="module")
def midway(steady):
    return forewarn.audit(steady, day(15))


def adds_up(flow):
    labelled = {sum(sum(causes.values()) for causes in labels.values()) for labels in flow.labels.values()}
    return (flow.exams, flow.scored, labelled) == (
        flow.scored + sum(flow.not_scored.values()),
        flow.followed + sum(flow.apart.values()),
        {flow.followed},
    )


def test_an_audit_in_mid_stream_counts_exactly_the_exams_that_are_mature(steady, midway):
    """So its event rate and AUC are those that hindsight gives for a span of arrivals, with no bias."""
    scores = forewarn.export(steady).join(
        pl.read_parquet(steady.warehouse / "events.parquet"), on="patient_id", how="left"
    )
    happened = pl.col("occurred_at_right")
    rows = scores.filter(pl.col("occurred_at") <= midway.events_complete_through - timedelta(hours=120))
    rows = rows.filter((happened > pl.col("scored_at")).fill_null(True)).with_columns(event=happened.is_not_null())
    section = midway.sections["prospective"]
    found = section.targets["96"]
    assert (found.exams, found.events) == (len(rows), rows["event"].sum())
    assert found.all_exams["risk"].auc.value == pytest.approx(roc_auc_score(rows["event"], rows["risk_96"]))
    assert found.all_exams["risk"].auc.low < 0.76 < found.all_exams["risk"].auc.high
    assert found.events / found.exams == pytest.approx(0.22, abs=0.015)
    firsts = rows.sort("occurred_at").unique("patient_id", keep="first")
    assert found.first_exams["gmic"].auc.value == pytest.approx(roc_auc_score(firsts["event"], firsts["gmic_96"]))
    assert found.use["youden"].alerts_a_day == pytest.approx(800 * (rows["risk_96"] >= 0.2).mean(), rel=0.05)
    warned = (
        rows.filter("event", pl.col("risk_96") >= 0.2)
        .group_by("patient_id")
        .agg(lead=(happened - pl.col("scored_at")).max())
    )
    assert found.use["youden"].lead_time.median == pytest.approx(warned["lead"].median() / timedelta(hours=1))
    assert adds_up(section.flow)
    assert sum(section.flow.labels["96"]["pending"].values()) > 3000
    assert midway.verdict.finding == "holding"


def test_an_audit_is_reproducible_and_its_three_forms_agree(steady, midway):
    later = forewarn.audit(steady, day(25))
    assert later.sections["prospective"].revisions == {}
    assert forewarn.audit(steady, day(15)) == midway
    document = json.loads(Path(midway.report).with_suffix(".json").read_text())
    auc = document["sections"]["prospective"]["targets"]["96"]["all_exams"]["risk"]["auc"]
    stored = forewarn.export(steady, table="audits").filter(
        as_of=day(15), figure="/sections/prospective/targets/96/all_exams/risk/auc"
    )
    assert stored.select("value", "low", "high").to_dicts() == [auc]
    assert f"{auc['low']:.3f} to {auc['high']:.3f}" in Path(midway.report).read_text()


def test_the_page_opens_offline_and_holds_no_identifier(midway):
    with opened(midway.report) as page:
        assert "Prospective scores: holding" in text_of(page)
        assert page.execute_script("return document.images.length") == 6
    for suffix in (".html", ".json"):
        words = re.sub(r"base64,[^\"]*", "", Path(midway.report).with_suffix(suffix).read_text())
        assert not re.search(r"[PX]\d{7}", words)


def test_late_outcomes_are_reported_as_changes(steady, midway, tmp_path):
    shutil.copytree(steady.warehouse.parent, tmp_path, dirs_exist_ok=True)
    settings = forewarn.load_settings(warehouse=tmp_path / "warehouse", store=tmp_path / "store")
    events = pl.read_parquet(settings.warehouse / "events.parquet")
    spared = (
        forewarn.export(settings)
        .join(events, on="patient_id", how="anti")
        .filter(pl.len().over("patient_id") == 1)
        .head(40)
    )
    late = spared.select(
        "patient_id",
        kind=pl.lit("death"),
        occurred_at=pl.col("occurred_at") + timedelta(hours=80),
        available_at=day(15.5),
    )
    pl.concat([events, late]).write_parquet(settings.warehouse / "events.parquet")
    assert forewarn.audit(settings, day(15)).sections == midway.sections
    result = forewarn.audit(settings, day(16))
    revisions = result.sections["prospective"].revisions
    assert {target: revision.changes for target, revision in revisions.items()} == {"96": {"negative to positive": 40}}
    assert revisions["96"].auc[0] == pytest.approx(midway.verdict.periods[0].auc)
    assert "changed figures of an earlier audit" in Path(result.report).read_text()


def test_a_worse_model_is_degraded_and_is_compared_with_the_other_on_the_same_exams(tmp_path, model):
    old, new = resealed(model, tmp_path / "old"), resealed(model, tmp_path / "new", notice="another")
    large_store(tmp_path, old, 6000, days=30)
    shutil.rmtree(tmp_path / "warehouse")
    settings = large_store(tmp_path, new, 6000, days=30, blur=0.8)
    result = forewarn.audit(settings, day(29), model_version=read_seal(new).version[:6])
    assert (result.verdict.finding, "AUC is 0." in result.verdict.explanation) == ("degraded", True)
    found = result.sections["prospective"].comparisons[f"model {read_seal(old).version} (tiny)"]["96"]
    assert (found.exams, found.auc_difference.high < -0.08, found.p < 0.001) == (
        result.sections["prospective"].targets["96"].exams,
        True,
        True,
    )


def test_a_reader_study(steady, midway, tmp_path):
    cases = forewarn.reader_cases(steady, tmp_path / "cases.csv", as_of=day(15))
    labels = forewarn.export(steady, table="labels", history=True).filter(as_of=day(15), target="96")
    cases = cases.join(labels, left_on="exam_id", right_on="point_id").join(forewarn.export(steady), on="exam_id")
    truth = (cases["label"] == "positive").to_numpy()
    assert (len(cases), cases["patient_id"].n_unique(), truth.sum()) == (200, 200, 100)
    assert (tmp_path / "cases.csv").read_text().startswith("exam_id,reader,score\n")

    opinions = dict(
        zip(("<b>a</b>", "b"), (truth + np.random.default_rng(0).normal(0, 1, (2, 200))).round(1), strict=True)
    )
    cases.select("exam_id").with_columns(**opinions).write_csv(tmp_path / "read.csv", separator=";", decimal_comma=True)
    result = forewarn.audit(steady, day(15), tmp_path / "study.html", readers=tmp_path / "read.csv")
    found = result.sections["prospective"].comparisons
    assert found["reader b"]["96"].other_auc.value == pytest.approx(roc_auc_score(truth, opinions["b"]))
    assert found["the readers' mean"]["96"].auc.value == pytest.approx(roc_auc_score(truth, cases["risk_96"]))
    assert "&lt;b&gt;a" in (tmp_path / "study.html").read_text()
    (tmp_path / "read.csv").write_text("exam_id,reader,score\nX1,a,0.1\nX1,a,0.2\n")
    with pytest.raises(BrokenTableError, match="two different scores"):
        forewarn.audit(steady, readers=tmp_path / "read.csv")


def test_every_exam_is_counted_in_its_place(tmp_path, model):
    names = ("well", "home", "icu", "raced", "moved", "purged", "fitted", "late", "lateral", "excluded")
    tables = plain_tables(*names)
    tables["events"] += [
        event("icu", "icu", 30),
        event("raced", "death", 2.25),
        event("excluded", "icu", 1),
        event("z", "icu", 300),
    ]
    for patient, disposition in (("home", "home"), ("moved", "transfer")):
        tables["encounters"][names.index(patient)] |= {"ended_at": at(40), "disposition": disposition}
    write_warehouse(tmp_path / "warehouse", tables)
    for name in set(names) - {"late"}:
        write_image(
            tmp_path / "warehouse" / "images" / name / "1.dcm", ViewPosition="LL" if name == "lateral" else "AP"
        )
    settings = settings_for(tmp_path, model)
    split = pl.DataFrame(
        {"patient_id": ["fitted", "well"], "part": ["calibration", "test"], "model_version": read_seal(model).version}
    )
    Ledger(settings.store.path).insert(SPLITS, split)
    forewarn.score(settings, clock=lambda: at(2.5))
    write_image(tmp_path / "warehouse" / "images" / "late" / "1.dcm")
    forewarn.score(settings, clock=lambda: at(4.1))
    forewarn.backfill(settings, at(0), at(5), clock=lambda: at(10))
    del tables["encounters"][names.index("purged")]
    write_warehouse(tmp_path / "warehouse", tables)

    result = forewarn.audit(settings, at(400))
    live, replay = (section.flow for section in result.sections.values())
    assert live.not_scored == {"excluded: after_adverse_event": 1, "quarantined: not_frontal": 1}
    assert (live.apart, replay.apart) == ({"late": 1, "fitted": 1}, {"late": 0, "fitted": 1})
    assert live.labels["96"] == {
        "void": {"death_before_score": 1},
        "pending": {},
        "positive": {"icu": 1},
        "censored": {"stay_not_in_source": 1, "transfer": 1},
        "negative": {"discharged": 1, "no_event": 1},
    }
    assert replay.labels["96"]["positive"] == {"death": 1, "icu": 1}
    assert (adds_up(live), adds_up(replay), result.verdict.finding) == (True, True, "too early to tell")
    assert (
        forewarn.audit(settings, at(3), mode="live").sections["prospective"].flow.not_scored["waiting: image_missing"]
        == 1
    )
    assert forewarn.audit(settings, at(0)).sections["prospective"].flow.exams == 0

    with pytest.raises(ConfigError, match="quarantined: not_frontal"):
        forewarn.explain(settings, "xlateral")
    found = forewarn.explain(settings, "xicu")
    odds = found.base_log_odds + sum(contribution.log_odds for contribution in found.contributions)
    assert (1 / (1 + np.exp(-odds)), sum(found.attention[0])) == pytest.approx((found.outputs["gbm_96"], 1))
    write_image(tmp_path / "warehouse" / "images" / "icu" / "1.dcm", seed=5)
    assert forewarn.explain(settings, "xicu").images_not_shown == 1


def test_a_model_whose_split_is_elsewhere_is_not_audited_on_its_training_period(trained, tmp_path):
    settings = forewarn.load_settings(warehouse=trained / "warehouse", store=tmp_path, model=trained / "model")
    forewarn.backfill(settings, "2025-01-06T00:00Z", "2025-01-08T00:00Z")
    result = forewarn.audit(settings)
    flow = result.sections["backfilled"].flow
    assert flow.apart["fitted"] == flow.scored > 10
    assert "no record of whom the model was fitted on" in result.warnings[-1]


def test_real_timed_outcomes_from_tongji(shared, tmp_path):
    shutil.copy(shared / "data/tongji/time_series_375.xlsx", tmp_path)
    follow("tongji", tmp_path)
    settings = forewarn.load_settings(tmp_path / "tongji" / "forewarn.toml")
    section = forewarn.audit(settings).sections["backfilled"]
    assert adds_up(section.flow)
    assert section.targets["96"].all_exams["risk"].auc.low > 0.75
    forewarn.export(settings, tmp_path / "labels.csv", "labels")
    labels = pl.read_csv(tmp_path / "labels.csv").filter(target=96, counted_as="followed")
    labels.join(forewarn.export(settings), on="point_id").select("patient_id", "risk_96", "label").write_csv(
        tmp_path / "t.csv"
    )
    flat = run_json(
        "audit", "--table", tmp_path / "t.csv", "--score", "risk_96", "--label", "label", "--patient", "patient_id"
    )
    assert flat["auc"] == pytest.approx(dict(section.targets["96"].all_exams["risk"].auc))
