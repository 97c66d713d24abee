"""The DAGs under a real scheduler, on the real Hannover radiographs."""

import json
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import polars as pl
import pytest

import forewarn
from commands import ROOT
from forewarn.local_airflow import airflow_environment


class Airflow:
    def __init__(self, home):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.config, self.home = home / "forewarn.toml", home / "store" / "airflow"
        command = [sys.executable, "-m", "forewarn", "airflow", "--config", self.config, "--port", str(self.port)]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE)
        self.process.stdout.readline()

    def query(self, sql, *values):
        with closing(sqlite3.connect(self.home / "airflow.db", timeout=60)) as database:
            return database.execute(sql, values).fetchall()

    def trigger(self, dag, **conf):
        command = [sys.executable, "-m", "airflow", "dags", "trigger", dag, "--conf", json.dumps(conf)]
        subprocess.run(command, env=airflow_environment(self.config, self.home, self.port), check=True)

    def finished(self, dag, kind):
        """The state of the DAG's first run of this kind, and what its first task returned."""
        where = "where dag_id = ? and run_id like ?"
        xcom = "xcom_v2 join task_instance on task_instance_id = task_instance.id"
        for _ in range(400):
            assert self.process.poll() is None
            assert not self.query("select task_id from task_instance where state = 'up_for_retry'")
            if ended := self.query(f"select state from dag_run {where} and end_date is not null", dag, f"{kind}%"):
                values = self.query(f"select value from {xcom} {where} order by timestamp", dag, f"{kind}%")
                return ended[0][0], json.loads(values[0][0])
            time.sleep(1)
        pytest.fail(f"{dag} did not finish")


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
    airflow.trigger("forewarn_backfill", start="2020-03-01", end="2020-03-31")
    state, summary = airflow.finished("forewarn_backfill", "manual")
    live = forewarn.export(forewarn.load_settings(airflow.config), mode="live")
    assert (state, summary["changes"]["scored"]) == ("success", (live["occurred_at"].dt.month() == 3).sum())


def test_predict_scores_every_hannover_image_alike_as_png_and_dicom(hannover, shared, model):
    pictures = forewarn.predict([shared / "data" / "hannover" / "png"], model)
    assert [p.status for p in pictures] == ["ok"] * 184
    assert [p.risk for p in pictures] == [p.risk for p in forewarn.predict([hannover / "warehouse" / "images"], model)]
