"""One synthetic hospital, through every kind of source, against the same from files."""

import json
import logging
import subprocess
import sys
import threading
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import polars as pl
import psutil
import pydicom
import pytest
import sqlalchemy as sa
from polars.testing import assert_frame_equal

import forewarn
from commands import ROOT
from forewarn.sources.focus import Focus
from forewarn.sources.snapshot import read_snapshot
from forewarn.spark import master_of
from forewarn_schemas.config import Settings, Spark
from forewarn_schemas.documents import merged
from forewarn_schemas.errors import ConfigError, UnavailableError
from forewarn_schemas.places import place
from forewarn_schemas.tables import TABLES
from manual import follow
from servers import PASSWORD, Minio, Orthanc, Postgres, SparkDaemon, wait_for

pytestmark = pytest.mark.services
START, END = datetime(2025, 1, 6, tzinfo=UTC), datetime(2025, 1, 20, tzinfo=UTC)
OF_THE_RUN = ("run_id", "scored_at", "recorded_at", "sequence")


@pytest.fixture(scope="module", autouse=True)
def environment():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TEST_PASSWORD", PASSWORD)
        yield patch


class Hospital:
    """Each study lies in a folder named by its UID. One image is a lateral, and one is another patient's."""

    def __init__(self, home, model):
        self.home, self.model, self.warehouse = home, model, home / "warehouse"
        forewarn.simulate(self.warehouse, patients=24, image_size=96)
        self.tables = {
            name: pl.read_csv(self.warehouse / f"{name}.csv", infer_schema=False).with_columns(
                pl.col("^.*_at$").str.to_datetime(time_zone="UTC")
            )
            for name in TABLES
        }
        self.images, uids = self.warehouse / "studies", []
        for number, (name, taken) in enumerate(self.tables["exams"].select("image", "acquired_at").rows()):
            image = pydicom.dcmread(self.warehouse / name)
            local = taken - timedelta(hours=5)
            image.StudyDate, image.StudyTime = f"{local:%Y%m%d}", "000001"
            image.AcquisitionDate, image.AcquisitionTime = f"{local:%Y%m%d}", f"{local:%H%M%S}"
            image.TimezoneOffsetFromUTC = "-0500"
            image.update({9: {"ViewPosition": "LL"}, 14: {"PatientID": "00023"}}.get(number, {}))
            (folder := self.images / image.StudyInstanceUID).mkdir(parents=True)
            image.save_as(folder / "1.dcm")
            uids.append(folder.name)
        self.tables["exams"] = self.tables["exams"].with_columns(image=pl.Series(uids))
        self.tables["exams"].write_csv(self.warehouse / "exams.csv")
        self.ledger = self.backfilled(self.settings("files", source={"path": self.warehouse, "images": self.images}))

    def settings(self, store, **changes):
        content = {"store": {"path": self.home / store}, "scoring": {"model": self.model, "live_from": START}}
        return Settings.model_validate(merged(content, changes))

    def backfilled(self, settings, **options):
        forewarn.backfill(settings, START, END, as_of=END, **options)
        return self.stored(settings)

    def stored(self, settings):
        tables = ("scores", "statuses", "image_outputs")
        return {table: forewarn.export(settings, table=table).drop(OF_THE_RUN, strict=False) for table in tables}

    def check(self, ledger):
        for name, rows in ledger.items():
            assert_frame_equal(rows, self.ledger[name], check_exact=True, check_column_order=False)


@pytest.fixture(scope="module")
def hospital(tmp_path_factory, model):
    made = Hospital(tmp_path_factory.mktemp("hospital"), model)
    assert {"not_frontal", "wrong_patient"} < set(made.ledger["statuses"]["reason"]) and len(made.ledger["scores"]) > 15
    return made


@pytest.fixture(scope="module")
def postgres(hospital):
    with Postgres().running() as server:
        for name, rows in hospital.tables.items():
            server.load("public", name, rows)
        yield server


@pytest.fixture(scope="module")
def orthanc(hospital):
    with Orthanc().running() as server:
        for path in hospital.images.rglob("*.dcm"):
            assert server.request("POST", "/instances", body=path.read_bytes()).status == 200
        yield server


@pytest.fixture(scope="module")
def bucket(environment):
    with Minio().running() as server:
        for name, value in server.environment.items():
            environment.setenv(name, value)
        place("s3://hospital").mkdir()
        yield place("s3://hospital/site")


def test_postgres_with_dicomweb_gives_the_same_ledger_though_the_pacs_stops_mid_run(hospital, postgres, orthanc):
    pacs = orthanc.web | {"attempts": 1, "max_requests": 1}
    settings = hospital.settings("web", source={"database": postgres.settings}, pacs=pacs, scoring={"commit_every": 12})

    def stop_pacs(step, done, total):
        if (step, done) == ("Scoring", 12):
            orthanc.stop()

    try:
        with pytest.raises(UnavailableError, match="did not answer"):
            hospital.backfilled(settings, progress=stop_pacs)
    finally:
        orthanc.start()
    halfway = hospital.stored(settings)["statuses"]
    assert halfway["exam_id"].equals(hospital.ledger["statuses"]["exam_id"])
    assert set(halfway.filter(reason="archive_unavailable")["status"]) == {"waiting"}
    hospital.check(hospital.backfilled(settings))


def test_postgres_with_dimse_gives_the_same_ledger_though_the_database_stops_mid_run(hospital, postgres, orthanc):
    source = {"database": postgres.settings}
    slow = {"tables": {"observations": {"query": "select o.* from observations o, pg_sleep(60) -- 12:30, 100%"}}}

    def stop_database():
        wait_for(lambda: postgres.sql("select 1 from pg_stat_activity where wait_event = 'PgSleep'"))
        postgres.stop()

    (thread := threading.Thread(target=stop_database)).start()
    try:
        with pytest.raises(UnavailableError, match="reading observations") as caught:
            hospital.backfilled(hospital.settings("dimse", source=source | slow, pacs=orthanc.dimse))
    finally:
        thread.join()
        postgres.start()
    assert PASSWORD not in str(caught.value) and not (hospital.home / "dimse").exists()
    hospital.check(hospital.backfilled(hospital.settings("dimse", source=source, pacs=orthanc.dimse)))


def test_the_database_sends_only_the_rows_of_the_period_and_its_patients(hospital, postgres):
    old = hospital.tables["observations"].with_columns(pl.col("^.*_at$") - timedelta(days=400), value=pl.lit("?"))
    hostile = old.head(1).with_columns(patient_id=pl.lit("'); drop table exams; --"))
    postgres.load(
        "history",
        "rows",
        pl.concat([hospital.tables["observations"], old.with_columns(patient_id=pl.lit("0")), hostile]),
    )
    source = {"database": postgres.settings, "tables": {"observations": {"table": "history.rows"}}}
    found = read_snapshot(hospital.settings("none", source=source), END, period=Focus(since=START))
    from_files = read_snapshot(hospital.settings("none", source={"path": hospital.warehouse}), END)
    assert found.set_aside == from_files.set_aside  # so no old, unreadable row was read
    assert_frame_equal(found.tables["observations"], from_files.tables["observations"], check_row_order=False)


@pytest.mark.parametrize("way", ["web", "dimse", "folder"])
def test_exams_are_discovered_with_their_times(hospital, postgres, orthanc, way, caplog, monkeypatch):
    monkeypatch.setattr("forewarn.archives.dicomweb.PAGE", 3)
    source = {"database": postgres.settings, "discover_exams": True, "images": hospital.images}
    settings = hospital.settings("none", source=source, pacs=getattr(orthanc, way, None))
    last = START + timedelta(days=1)
    with caplog.at_level(logging.DEBUG):
        found = read_snapshot(settings, END, period=Focus(since=START, until=last)).selected
    listed = hospital.tables["exams"].filter(pl.col("acquired_at") <= last)
    assert_frame_equal(
        found.filter(pl.col("acquired_at") <= last).select("exam_id", "acquired_at").sort("exam_id"),
        listed.select(exam_id="image", acquired_at="acquired_at").sort("exam_id"),
    )
    assert not [uid for uid in listed["image"] if uid in caplog.text]


def test_a_pacs_can_push_to_the_receiver_and_move_to_it(hospital, postgres, orthanc):
    from forewarn.archives.opening import open_archive
    from forewarn_models.radiograph import identify

    source = {"database": postgres.settings, "images": hospital.home / "received", "discover_exams": True}
    receiver = {"port": orthanc.receiver_port, "accept": ["ORTHANC"]}
    settings = hospital.settings("none", source=source, receiver=receiver)
    moving = hospital.settings("none", source=source, receiver=receiver, pacs=orthanc.dimse | {"retrieve": "move"})
    uid, before = hospital.tables["exams"]["image"][1], datetime.now(UTC) - timedelta(seconds=1)
    with forewarn.receiving(settings):
        (file,) = open_archive(moving).files(uid)
        assert identify(file.content) == identify((hospital.images / uid / "1.dcm").read_bytes())
        studies = orthanc.request("GET", "/studies").json()
        assert orthanc.request("POST", "/modalities/forewarn/store", json=studies).status == 200
    found = read_snapshot(settings, before + timedelta(hours=2)).selected
    assert set(found["exam_id"]) == set(hospital.tables["exams"]["image"]) and found["available_at"].min() > before


def test_a_wrong_password_is_named_and_not_shown(hospital, postgres, orthanc, monkeypatch):
    monkeypatch.setenv("TEST_PASSWORD", "wrong-marker")
    source = {"path": hospital.warehouse}
    outputs = {"database": postgres.settings, "allow_demo": True}
    found = forewarn.check(
        hospital.settings("none", source=source, pacs=orthanc.web | {"attempts": 1}, outputs=outputs), spark=False
    )
    failed = {test.name: test.detail for test in found.tests if not test.ok}
    assert "401" in failed.pop("images") and "authentication failed" in failed.pop("outputs.database") and not failed
    assert "wrong-marker" not in repr(found)


def test_outputs_are_safe_to_repeat_and_closed_to_a_demo_model(hospital, postgres, monkeypatch):
    monkeypatch.setenv("AIRFLOW_HOME", str(hospital.home / "airflow"))
    monkeypatch.setenv("AIRFLOW_CONN_SCORES", postgres.url.replace("forewarn@", f"forewarn:{PASSWORD}@"))
    monkeypatch.setenv("AIRFLOW_CONN_CLUSTER", "spark://master.invalid:7077")
    assert master_of(Spark(connection="cluster")) == "spark://master.invalid:7077"
    outputs = {"database": {"connection": "scores"}, "fhir": hospital.home / "fhir"}
    source, hour = {"database": postgres.settings, "images": hospital.images}, START + timedelta(hours=30)
    with pytest.raises(ConfigError, match="synthetic"):
        forewarn.score(hospital.settings("live", source=source, outputs=outputs), hour)
    assert not outputs["fhir"].exists() and postgres.sql("select to_regclass('forewarn_scores')") == [(None,)]
    settings = hospital.settings("live", source=source, outputs=outputs | {"allow_demo": True})
    scores = forewarn.export(settings)
    assert forewarn.score(settings, hour).published == {"fhir": len(scores), "database": len(scores)}
    assert forewarn.publish(settings, START) == {"fhir": 0, "database": 0}
    rows = postgres.sql("select exam_id, risk from forewarn_scores where target = '96' order by 1")
    assert rows == scores.select("exam_id", "risk_96").rows()
    resources = [json.loads(line) for path in outputs["fhir"].iterdir() for line in path.read_text().splitlines()]
    risks = {r["basis"][0]["identifier"]["value"]: r["prediction"][-1]["probabilityDecimal"] for r in resources}
    assert (len(resources), risks) == (len(rows), pytest.approx(dict(rows), abs=1e-6))


def test_a_cluster_on_s3_gives_the_same_ledger_with_a_worker_killed(hospital, bucket, orthanc, tmp_path):
    for name, rows in hospital.tables.items():
        rows.head(1).write_delta(f"{bucket}/warehouse/{name}")
        rows.write_delta(f"{bucket}/warehouse/{name}", mode="overwrite")
    for path in hospital.model.iterdir():
        (bucket / "bundle" / path.name).write_bytes(path.read_bytes())
    (tmp_path / "job.py").write_text("from forewarn.cli import main\nmain()\n")
    (tmp_path / "forewarn.toml").write_text(
        f'source.path = "{bucket}/warehouse"\nstore.path = "{bucket}/store"\n'
        f'scoring = {{ model = "{bucket}/bundle", commit_every = 8 }}\n'
        f'pacs = {{ url = "{orthanc.web["url"]}", user = "forewarn", password_env = "ONLY_THE_DRIVERS" }}'
    )
    settings = forewarn.load_settings(tmp_path / "forewarn.toml")
    with ExitStack() as running:
        master = running.enter_context(SparkDaemon().running())
        workers = [running.enter_context(SparkDaemon(master, hidden=tmp_path).running()) for _ in range(2)]
        quick = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
        command = [master.bin / "spark-submit", "--master", master.url, "--driver-java-options", quick]
        for setting in (
            f"executor.extraJavaOptions={quick}",
            "driver.host=127.0.0.1",
            "eventLog.enabled=true",
            f"eventLog.dir={tmp_path}",
            "eventLog.compress=false",
        ):
            command += ["--conf", f"spark.{setting}"]
        command += ["job.py", "backfill", f"--from={START}", f"--to={END}", f"--as-of={END}"]
        own = {"PYSPARK_PYTHON": sys.executable, "TMPDIR": str(tmp_path), "ONLY_THE_DRIVERS": PASSWORD}
        with (tmp_path / "log").open("w") as log:
            job = subprocess.Popen(command, cwd=tmp_path, env=master.options["env"] | own, stdout=log, stderr=log)
        running.callback(job.kill)
        first_scores = bucket / "store" / "ledger" / "scores" / "_delta_log" / f"{1:020}.json"
        wait_for(lambda: job.poll() is not None or first_scores.exists(), 400)
        for process in psutil.Process(workers[0].process.pid).children(recursive=True):
            process.kill()
        workers[0].stop()
        assert job.wait(400) == 0, (tmp_path / "log").read_text()
        written = [path for home in (tmp_path, workers[1].home) for path in home.rglob("*") if path.is_file()]
        logs = b"".join(path.read_bytes() for path in written if path.suffix != ".jar")
    assert b"SparkListenerExecutorRemoved" in logs and PASSWORD.encode() not in logs
    hospital.check(hospital.stored(settings))


def test_images_and_reports_on_s3(hospital, bucket):
    from forewarn.archives.folder import Folder
    from forewarn.archives.studies import Fetcher
    from forewarn.reports.pages import write_text

    (bucket / "images" / "a b" / "1.dcm").write_bytes(b"one")
    references = ["a b", f"{bucket}/images/a b/1.dcm", "a", "../store", "s3://other/a b"]
    found = [file.refusal or file.content for file in Fetcher(Folder(bucket / "images"))(references)]
    assert found == [b"one", b"one", "image_missing", "outside_image_root", "outside_image_root"]
    assert write_text(bucket / "reports" / "index.html", "\u00b5").read_text() == "\u00b5"


def test_mimic_agrees_with_an_independent_query(postgres, shared, tmp_path, monkeypatch):
    (tmp_path / "mimic-iv-demo").symlink_to(shared / "data" / "mimic-iv-demo")
    for name, value in {
        "HOST": "127.0.0.1",
        "PORT": postgres.engine.url.port,
        "USER": "forewarn",
        "PASSWORD": PASSWORD,
    }.items():
        monkeypatch.setenv(f"PG{name}", str(value))
    follow("mimic-iv", tmp_path)
    found = pl.read_csv(tmp_path / "cohort.csv", schema_overrides={"exam_id": pl.String}, infer_schema_length=None)
    monkeypatch.setattr(postgres, "engine", sa.create_engine("postgresql:///mimic", poolclass=sa.NullPool))
    columns = ("exam_id", "status", "reason", "heart_rate", "creatinine_min", "creatinine_max", "label_24", "label_96")
    expected = postgres.sql((ROOT / "tests" / "mimic_oracle.sql").read_text())
    assert sorted(found.select(columns).rows(), key=str) == sorted(expected, key=str)
    assert (
        len(found) == 171
        and {"positive", "negative"} <= set(found["label_96"])
        and found["creatinine_max"].count() > 30
    )
