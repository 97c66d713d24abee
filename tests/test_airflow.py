"""The DAGs under a real scheduler, on the real Hannover radiographs."""

import json
import os
import socket
import sqlite3
import subprocess
import sys
import time
import uuid
from contextlib import closing, contextmanager

import polars as pl
import pytest
import urllib3

import forewarn
from commands import ROOT
from large_store import large_store
from stores import resealed


class Airflow:
    def __init__(self, home):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.config, self.home = home / "forewarn.toml", home / "store" / "airflow"
        command = [sys.executable, "-m", "forewarn", "airflow", "--config", self.config, "--port", str(self.port)]
        parse_once = {"AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "3600"}
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | parse_once)
        self.process.stdout.readline()

    def query(self, sql, *values):
        with closing(sqlite3.connect(self.home / "airflow.db", timeout=60, autocommit=True)) as database:
            return database.execute(sql, values).fetchall()

    def post(self, path, content, **headers):
        response = urllib3.request(
            "POST", f"http://127.0.0.1:{self.port}/{path}", json=content, headers=headers, timeout=120
        )
        assert response.status < 300, response.data
        return response.json()

    def run(self, dag, **conf):
        name = uuid.uuid4().hex
        self.send(f"dags/{dag}/dagRuns", {"dag_run_id": name, "conf": conf, "logical_date": None})
        return self.finished(dag, name)

    def send(self, path, content):
        (login,) = json.loads((self.home / "simple_auth_manager_passwords.json.generated").read_text()).items()
        token = self.post("auth/token", dict(zip(("username", "password"), login, strict=True)))["access_token"]
        self.post(f"api/v2/{path}", content, Authorization=f"Bearer {token}")

    def finished(self, dag, name):
        """The state of the DAG's first run whose id starts so, and what its first task returned."""
        where = "where dag_id = ? and run_id like ?"
        xcom = "xcom_v2 join task_instance on task_instance_id = task_instance.id"
        for _ in range(400):
            assert self.process.poll() is None
            assert not self.query("select task_id from task_instance where state = 'up_for_retry'")
            if ended := self.query(f"select state from dag_run {where} and end_date is not null", dag, f"{name}%"):
                values = self.query(f"select value from {xcom} {where} order by timestamp", dag, f"{name}%")
                return ended[0][0], json.loads(values[0][0]) if values else None
            time.sleep(1)
        pytest.fail(f"{dag} did not finish")

    @contextmanager
    def using(self, warehouse, store, more=""):
        """Tasks read the settings file afresh, so no scheduled run may start while it is swapped."""
        for dag in ("forewarn_hourly", "forewarn_audit", "forewarn_drift", "forewarn_maintenance"):
            self.finished(dag, "scheduled")
        self.query("update dag set is_paused = 1 where dag_id = 'forewarn_hourly'")
        due = "select 1 from dag where not is_paused and next_dagrun_create_after < datetime('now', '+3 minutes')"
        while self.query(f"{due} union select 1 from dag_run where state = 'running' and dag_id != 'forewarn_hourly'"):
            time.sleep(1)
        while self.query("select 1 from task_instance where state in ('queued', 'running')"):
            time.sleep(1)
        before = self.config.read_text()
        self.config.write_text(
            f'source.path = "{warehouse}"\nstore.path = "{store}"\nscoring.live_from = 2020-01-01T00:00:00Z\n{more}'
        )
        yield forewarn.load_settings(self.config)
        self.config.write_text(before)


@pytest.fixture(scope="module")
def hannover(shared, model, tmp_path_factory):
    home = tmp_path_factory.mktemp("hannover")
    script = ROOT / "examples" / "hannover" / "make_warehouse.py"
    subprocess.run([sys.executable, script, shared / "data" / "hannover", home], check=True)
    (home / "model").symlink_to(model)
    return home


@pytest.fixture(scope="module")
def airflow(hannover):
    running = Airflow(hannover)
    yield running
    running.process.terminate()
    running.process.communicate(timeout=120)


def test_the_scheduler_scores_the_hannover_exams(airflow, shared):
    state, summary = airflow.finished("forewarn_hourly", "scheduled")
    assert (state, summary["considered"]) == ("success", 184)
    source = pl.read_csv(shared / "data" / "hannover" / "data.csv", infer_schema=False)
    statuses = forewarn.export(forewarn.load_settings(airflow.config), table="statuses", mode="live")
    rows = statuses.join(source, left_on="exam_id", right_on="image_id")
    icu = pl.col("icu_admission_offset").cast(float).sign().fill_null(1)
    assert set(rows.group_by(icu, "status", "reason").len().rows()) == {
        (-1, "excluded", "after_adverse_event", 114),
        (0, "scored", None, 22),  # an event with no time is not known until its day ends
        (1, "scored", None, 45),
        (1, "excluded", "no_encounter", 3),  # imaged days before admission
    }
    logs = "".join(path.read_text() for path in (airflow.home / "logs").rglob("*.log")) + json.dumps(summary)
    assert "67 scored" in logs
    assert not [name for name in (*source["patient_id"], *source["image_id"]) if name in logs]


def test_the_backfill_dag_takes_a_range(airflow):
    airflow.finished("forewarn_hourly", "scheduled")
    state, summary = airflow.run("forewarn_backfill", start="2020-03-01", end="2020-03-31")
    live = forewarn.export(forewarn.load_settings(airflow.config), mode="live")
    assert (state, summary["changes"]["scored"]) == ("success", (live["occurred_at"].dt.month() == 3).sum())


def test_a_degraded_model_and_a_new_severe_alert_each_fail_a_task(airflow, model, tmp_path):
    large_store(tmp_path, resealed(model, tmp_path / "model"), 3000, days=30, blur=0.9)
    with airflow.using(tmp_path / "warehouse", tmp_path / "store"):
        state, found = airflow.run("forewarn_audit")
        assert (state, found["finding"]) == ("failed", "degraded")
        state, found = airflow.run("forewarn_drift")
        assert (state, "exams (feed_gone)" in found["new_and_severe"]) == ("failed", True)


def test_the_training_dag_makes_a_challenger_and_promotes_nothing(airflow, trained, tmp_path):
    (tmp_path / "mine.toml").write_text("split.min_events = 2\ngbm = { learning_rate = 0.1, trees = 9, leaves = 4 }")
    with airflow.using(trained / "warehouse", tmp_path / "store", 'spark.connection = "own"') as settings:
        airflow.send("connections", {"connection_id": "own", "conn_type": "spark", "host": "local[1]"})
        state, found = airflow.run("forewarn_train", recipe=str(tmp_path / "mine.toml"))
    roles = [(each.model_version, each.role) for each in forewarn.list_models(settings).models]
    assert (state, roles) == ("success", [(found["model_version"], "challenger")])


def test_predict_scores_every_hannover_image_alike_as_png_and_dicom(hannover, shared, model):
    pictures = forewarn.predict([shared / "data" / "hannover" / "png"], model)
    assert [p.status for p in pictures] == ["ok"] * 184
    assert [p.risk for p in pictures] == [p.risk for p in forewarn.predict([hannover / "warehouse" / "images"], model)]
