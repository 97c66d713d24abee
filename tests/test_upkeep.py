"""Replay, erasure, maintenance, merged patients, and what a killed job leaves."""

import json
import random
import shutil
from datetime import UTC, datetime

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import forewarn
from crashes import check_whole, killed
from forewarn.store.ledger import Ledger
from forewarn.store.tables import LEDGER, SPLITS
from forewarn_models.bundle import SEAL, open_bundle
from forewarn_schemas.errors import BundleError, ConfigError
from warehouses import at, event, observation, plain_tables, settings_for, write_image, write_warehouse

PATIENTS = ("same", "rewritten", "backdated", "removed", "reimaged", "gone", "merged", "moved", "Zq7marker")


@pytest.fixture(scope="module")
def scored(tmp_path_factory, model):
    home = tmp_path_factory.mktemp("upkeep")
    write_warehouse(home / "warehouse", plain_tables(*PATIENTS))
    for seed, patient in enumerate(PATIENTS):
        write_image(home / "warehouse" / "images" / patient / "1.dcm", seed, PatientID=patient)
    assert forewarn.score(settings_for(home, model), at(2), clock=lambda: at(2.1)).changes == {"scored": len(PATIENTS)}
    return home


@pytest.fixture
def settings(scored, tmp_path, model):
    return settings_for(shutil.copytree(scored, tmp_path / "site"), model)


def test_replay_names_the_cause_of_each_difference(settings):
    tables = plain_tables(*PATIENTS)
    rates = {row["patient_id"]: row for row in tables["observations"] if row["code"] == "8867-4"}
    rates["rewritten"]["value"] = 150
    tables["observations"].remove(rates["removed"])
    tables["observations"] += [observation("backdated", "spo2", 80, 1), observation("same", "spo2", 80, 1, delay=5)]
    tables["exams"].pop(PATIENTS.index("gone"))
    tables["events"].append(event("moved", "icu", 1))
    write_warehouse(settings.warehouse, tables)
    write_image(settings.warehouse / "images" / "reimaged" / "1.dcm", 20)
    found = forewarn.replay(settings)
    assert {difference.exam_id[1:]: difference.cause for difference in found.differences} == {
        "rewritten": "row_rewritten",
        "backdated": "row_backdated",
        "removed": "row_removed",
        "reimaged": "image_changed",
        "gone": "exam_gone",
        "moved": "decision_changed",
    }
    assert (found.checked, found.same) == (9, 3)


def test_merged_patients_and_reassigned_exams_keep_their_outcomes_and_erasure_leaves_no_trace(settings):
    tables = plain_tables(*PATIENTS, "survivor", "rightful")
    del tables["exams"][-2:]
    tables["patients"][PATIENTS.index("merged")] |= {"merged_into": "survivor", "merged_at": at(5)}
    tables["exams"][PATIENTS.index("moved")]["patient_id"] = "rightful"
    tables["events"] = [
        event("survivor", "icu", 20),
        event("rightful", "death", 30),
        event("moved", "icu", 9),
        event("x", "icu", 500),
    ]
    tables["observations"].append(observation("survivor", "spo2", 80, 1))
    write_warehouse(settings.warehouse, tables)
    forewarn.audit(settings, at(500))
    labels = forewarn.export(settings, table="labels").filter(target="96", label="positive")
    assert dict(labels.select("point_id", "cause").rows()) == {"xmerged": "icu", "xmoved": "death"}
    assert [d.exam_id for d in forewarn.replay(settings).differences] == ["xmoved"]  # the merge came after the score

    forewarn.explain(settings, "xZq7marker")
    before = forewarn.export(settings)
    with pytest.raises(ConfigError, match="none was erased"):
        forewarn.erase(settings, ["Zq7marker", "mistyped"])
    removed = forewarn.erase(settings, ["Zq7marker"])
    assert removed == {
        "explanations": 1,
        "labels": 4,
        "image_outputs": 3,
        "references": 0,
        "splits": 0,
        "statuses": 1,
        "scores": 1,
    }
    assert forewarn.score(settings, at(501), reconcile=True).changes == {}
    assert_frame_equal(forewarn.export(settings), before.filter(pl.col("patient_id") != "Zq7marker"))
    for path in (path for path in settings.store.path.rglob("*") if path.is_file()):
        content = str(pl.read_parquet(path).rows()).encode() if path.suffix == ".parquet" else path.read_bytes()
        assert b"Zq7marker" not in content, path
    assert not [path for path in (settings.store.path, *settings.store.path.iterdir()) if path.stat().st_mode & 0o007]


def test_maintenance_changes_no_row(settings):
    ledger = Ledger(settings.store.path)
    for number in range(12):
        ledger.insert(SPLITS, pl.DataFrame({"model_version": "m", "patient_id": str(number), "part": "test"}))
    (draft := ledger.reports / ".draft-abandoned").mkdir(parents=True)
    before = {name: ledger.scan(table).collect() for name, table in LEDGER.items()}
    assert forewarn.maintain(settings).deleted == 0 and len(ledger.open(SPLITS).file_uris()) == 1
    forewarn.maintain(settings, clock=lambda: datetime(2999, 1, 1, tzinfo=UTC))
    assert not draft.exists()
    for name, table in LEDGER.items():
        assert_frame_equal(ledger.scan(table).collect(), before[name], check_row_order=False)


def test_a_newer_format_is_refused(settings, model_copy):
    (settings.store.path / "ledger" / "store.json").write_text('{"format": 2}')
    with pytest.raises(ConfigError, match="format 2; upgrade"):
        forewarn.status(settings)
    (model_copy / SEAL).write_text(json.dumps({"format": 2}))
    with pytest.raises(BundleError, match="format 2; upgrade"):
        open_bundle(model_copy)


def test_a_promotion_that_is_killed_leaves_nothing_half_written(trained, tmp_path):
    rng = random.Random(0)
    for store in (tmp_path / "first", tmp_path / "second"):
        killed({"promote": 20}, trained, store, rng)
        check_whole(store)
        settings = forewarn.load_settings(store=store)
        assert not forewarn.list_models(settings).decisions
        assert forewarn.promote(settings, trained / "model").model_version == open_bundle(trained / "model").version
