import json
import os
import subprocess
import sys
import zipfile

import polars as pl
from PIL import Image

from commands import ROOT, run, run_json
from warehouses import ZONE, at, plain_tables, write_image, write_warehouse


def test_help_loads_no_heavy_library():
    loaded = run("--help", PYTHONPROFILEIMPORTTIME="1").stderr
    assert "typer" in loaded
    assert [name for name in ("numpy", "polars", "pyspark", "torch") if name in loaded] == []


def test_an_error_is_one_line(tmp_path):
    result = run("cohort", "--warehouse", tmp_path)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert "no exams table" in result.stderr


def test_predict_and_preview_answer_for_every_file(tmp_path, model):
    files = [write_image(tmp_path / "a.dcm"), write_image(tmp_path / "b.dcm", ViewPosition="LL"), tmp_path / "c.dcm"]
    predictions, previews = (
        run_json("predict", *files, "--model", model),
        run_json("preview", *files, "--out", tmp_path / "out"),
    )
    for results in (predictions, previews):
        assert [(r["status"] == "ok", r["reason"]) for r in results] == [
            (True, None),
            (False, "not_frontal"),
            (False, "image_missing"),
        ]
    assert (list(predictions[0]["risk"]), len(predictions[0]["curve"])) == (["24", "48", "72", "96"], 8)
    assert predictions[1]["risk"] is None
    assert "NOT FOR CLINICAL USE" in run("predict", files[0], "--model", model).stdout
    assert [(path.name, Image.open(path).size) for path in (tmp_path / "out").iterdir()] == [("a.png", (1024, 1024))]


def test_cohort_runs_from_python_dash_c_with_no_java_on_a_host_in_another_zone(tmp_path):
    tables = plain_tables("a")
    tables["exams"][0] |= {"acquired_at": "2020-10-24 03:30", "available_at": None}
    write_warehouse(tmp_path, tables)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "java").write_text("#!/bin/sh\necho 'java version \"1.8.0\"' >&2\n")
    (tmp_path / "bin" / "java").chmod(0o755)
    options = ("--warehouse", tmp_path, "--timezone", ZONE, "--out", tmp_path / "out.parquet")
    command = [sys.executable, "-c", "from forewarn.cli import main; main()", "cohort", "--json", *options]
    host = {"TZ": "Asia/Kolkata", "JAVA_HOME": "", "PATH": f"{tmp_path / 'bin'}:/usr/bin:/bin"}
    assert json.loads(subprocess.check_output(command, env=os.environ | host))["counts"] == {"eligible": 1}
    assert pl.read_parquet(tmp_path / "out.parquet").select("acquired_at", "as_of").row(0) == (at(1.5), at(2))


def test_the_wheel_holds_three_packages_and_the_dags(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    names = zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist()
    assert {n.split("/")[0] for n in names if "dist-info" not in n} == {
        "forewarn",
        "forewarn_models",
        "forewarn_schemas",
    }
    assert {f"forewarn/dags/{path.name}" for path in (ROOT / "dags").glob("*.py")} <= set(names)
    sources = (path for home in ("jobs", "models", "schemas") for path in (ROOT / home).glob("*/**/*.*"))
    assert {"/".join(p.relative_to(ROOT).parts[1:]) for p in sources if p.suffix != ".pyc"} <= set(names)


def test_a_java_that_cannot_start_is_an_error_without_a_traceback(tmp_path):
    write_warehouse(tmp_path, plain_tables("a"))
    result = run("cohort", "--warehouse", tmp_path, "--timezone", ZONE, SPARK_SUBMIT_OPTS="-Xss1")
    assert (result.returncode, "Traceback" in result.stderr) == (1, False)
    assert "Java Virtual Machine" in result.stderr and "Spark could not start" in result.stderr
