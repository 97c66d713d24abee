from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest
from deltalake import DeltaTable
from polars.testing import assert_frame_equal

import forewarn
from forewarn.store.ledger import Ledger
from forewarn.store.tables import SCORES, SPLITS, STATUSES
from forewarn_schemas.errors import BrokenTableError, ConfigError
from warehouses import at, delivered_by, plain_tables, random_tables, settings_for, write_image, write_warehouse


def hospital(home, model, *patients, **changes):
    write_warehouse(home / "warehouse", plain_tables(*patients))
    for seed, patient in enumerate(patients):
        write_image(home / "warehouse" / "images" / patient / "1.dcm", seed)
    return settings_for(home, model, **changes)


def reasons(settings):
    rows = forewarn.export(settings, table="statuses")
    return {exam: (status, reason) for exam, status, reason in rows.select("exam_id", "status", "reason").rows()}


@pytest.mark.parametrize(("seed", "hours"), [(0, range(11)), (1, [2, 3, 7, 10])], ids=["hourly", "with-outages"])
def test_one_backfill_equals_the_live_runs(tmp_path, model, seed, hours):
    tables = random_tables(seed, patients=120, span=12)
    for number in range(10):
        write_image(tmp_path / "warehouse" / "images" / f"{number}.dcm", number)
    live = settings_for(tmp_path, model, population={"wait_hours": 4})
    for hour in hours:
        write_warehouse(tmp_path / "warehouse", delivered_by(tables, at(hour)))
        forewarn.score(live, at(hour))
    write_warehouse(tmp_path / "warehouse", tables)  # rows from the future included
    replay = settings_for(tmp_path, model, population={"wait_hours": 4}, store={"path": tmp_path / "other"})
    forewarn.backfill(replay, at(-100), at(100), as_of=at(10))

    of_the_run = ("mode", "run_id", "scored_at", "recorded_at", "hour", "sequence")
    for table in ("scores", "statuses"):
        one, other = (forewarn.export(s, table=table).drop(of_the_run, strict=False) for s in (live, replay))
        assert_frame_equal(one, other, check_column_order=False, check_exact=True)
    assert {status for status, _ in reasons(live).values()} == {"scored", "excluded", "waiting"}


def test_an_hour_run_twice_scores_once_and_a_quiet_hour_says_so(tmp_path, model):
    settings = hospital(tmp_path, model, "a", "b")
    assert "quiet hour" in forewarn.score(settings, at(1)).message
    assert forewarn.score(settings, at(2)).changes == {"scored": 2}
    first = forewarn.export(settings)
    assert "quiet hour" in forewarn.score(settings, at(2)).message
    assert_frame_equal(forewarn.export(settings), first)
    assert forewarn.requeue(settings, ["xa"]) == 0
    assert forewarn.worklist(settings)["risk_96"].to_list() == sorted(first["risk_96"], reverse=True)


def test_two_runs_at_once_leave_one_score_per_exam(tmp_path, model):
    settings = hospital(tmp_path, model, *"abcdef")
    with ThreadPoolExecutor(2) as pool:
        runs = list(pool.map(forewarn.score, [settings] * 2, [at(2)] * 2))
    assert sum(run.changes.get("scored", 0) for run in runs) == 6
    assert len(forewarn.export(settings)) == len(forewarn.export(settings, table="statuses", history=True)) == 6


def test_racing_writers_lose_and_double_nothing(tmp_path):
    def write(first):
        for patient in range(first, first + 12):
            rows = pl.DataFrame({"model_version": "m", "patient_id": str(patient), "part": "test"})
            Ledger(tmp_path / "a store 100%").insert(SPLITS, rows)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, [0, 0, 2, 4]))
    assert sorted(Ledger(tmp_path / "a store 100%").scan(SPLITS).collect()["patient_id"].cast(int)) == list(range(16))


def test_bad_exams_get_reasons_and_the_run_goes_on(tmp_path, model):
    settings = hospital(tmp_path, model, "two", "lateral", "cut", "late", "never", "outside", "undated")
    images, tables = (
        settings.warehouse / "images",
        plain_tables("two", "lateral", "cut", "late", "never", "outside", "undated"),
    )
    tables["exams"][-2]["image"] = str(write_image(tmp_path / "elsewhere.dcm"))
    tables["exams"][-1]["acquired_at"] = "yesterday"
    write_warehouse(settings.warehouse, tables)
    write_image(images / "two" / "2.dcm", 9)
    write_image(images / "two" / "side.dcm", 8, ViewPosition="LL")
    write_image(images / "lateral" / "1.dcm", ViewPosition="LL")
    write_image(images / "cut" / "1.dcm", cut=True)
    for patient in ("late", "never"):
        (images / patient / "1.dcm").unlink()
    forewarn.score(settings, at(2))
    assert reasons(settings) == {
        "xtwo": ("scored", None),
        "xlateral": ("quarantined", "not_frontal"),
        "xcut": ("quarantined", "cut_short"),
        "xlate": ("waiting", "image_missing"),
        "xnever": ("waiting", "image_missing"),
        "xoutside": ("quarantined", "outside_image_root"),
        "xundated": ("quarantined", "bad_exam_row"),
    }
    singles = forewarn.predict([images / "two" / "1.dcm", images / "two" / "2.dcm"], model)
    assert forewarn.export(settings)["curve_96"].item() == pytest.approx(
        sum(s.curve["96"] for s in singles) / 2, abs=1e-6
    )

    for patient in ("late", "cut"):
        write_image(images / patient / "1.dcm")
    assert forewarn.requeue(settings, reason="cut_short") == 1
    assert forewarn.score(settings, at(50)).changes == {"scored": 2, "quarantined: image_missing": 1}
    assert forewarn.export(settings)["as_of"].unique().to_list() == [at(2)]
    assert len(forewarn.export(settings, table="image_outputs")) == 6  # two images: their pixels, and two networks


def test_reconciliation_finds_an_exam_that_arrives_backdated(tmp_path, model):
    settings = hospital(tmp_path, model, "a", "old", scoring={"live_from": at(1)})
    write_warehouse(settings.warehouse, {})
    forewarn.score(settings, at(200))
    tables = plain_tables("a", "old")
    tables["exams"][1]["acquired_at"] = at(0.5)
    write_warehouse(settings.warehouse, tables)
    assert forewarn.score(settings, at(201)).changes == {}
    assert forewarn.score(settings, at(224)).reconciled
    assert reasons(settings) == {"xa": ("scored", None)}


def test_a_backfill_that_crashes_between_tables_resumes(tmp_path, model, monkeypatch):
    settings = hospital(tmp_path, model, *"abcd", scoring={"commit_every": 2})
    append = Ledger.append

    def fail_on_statuses(self, table, rows):
        if table is STATUSES:
            raise OSError("disk full")
        return append(self, table, rows)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="disk full"):
        patch.setattr(Ledger, "append", fail_on_statuses)
        forewarn.backfill(settings, at(0), at(5))
    before = forewarn.export(settings)
    forewarn.backfill(settings, at(0), at(5))
    assert len(before) == 2
    assert_frame_equal(forewarn.export(settings).head(2), before)
    assert list(reasons(settings).values()) == [("scored", None)] * 4


def test_a_broken_table_stops_the_run_before_anything_is_written(tmp_path, model):
    settings = hospital(tmp_path, model, "a")
    (settings.warehouse / "events.csv").write_text("patient_id,kind\na,icu\n")
    with pytest.raises(BrokenTableError, match="occurred_at"):
        forewarn.score(settings, at(2))
    assert not settings.store.path.exists()


def test_the_future_cannot_be_scored(tmp_path, model):
    with pytest.raises(ConfigError, match="future"):
        forewarn.score(hospital(tmp_path, model, "a"), "2999-01-01T00:00Z")


def test_formulas_stay_text_in_exports(tmp_path, model):
    settings = hospital(tmp_path, model, "=1+1")
    forewarn.score(settings, at(2))
    forewarn.export(settings, tmp_path / "scores.csv")
    assert pl.read_csv(tmp_path / "scores.csv")["patient_id"].to_list() == ["'=1+1"]


def test_compaction_keeps_every_row_and_later_writes_exact(tmp_path, model):
    settings = hospital(tmp_path, model, "a")
    forewarn.score(settings, at(2))
    ledger = Ledger(settings.store.path)
    row = ledger.scan(SCORES).collect()
    for number in range(40):
        ledger.insert(SCORES, row.with_columns(point_id=pl.lit(str(number))))
    before = forewarn.export(settings)
    ledger.compact()
    assert len(DeltaTable(ledger.path / "ledger" / "scores").file_uris()) == 1
    assert ledger.insert(SCORES, row).is_empty()
    ledger.insert(SCORES, row.with_columns(point_id=pl.lit("z")))
    assert_frame_equal(forewarn.export(settings).head(41), before)
