"""docs/deployment.md, followed to the letter on a hospital whose names and ids are all marked."""

import re
import shutil
import sys
from ipaddress import ip_address

import polars as pl
import pydicom

import forewarn
from conftest import TINY_RECIPE
from manual import blocks, follow

MARKER = "Zq7"


def marked(source, target):
    shutil.copytree(source, target)
    for path in target.glob("*.csv"):
        rows = pl.read_csv(path, infer_schema=False).with_columns((MARKER + pl.col("^.*_id$")).name.keep())
        rows.with_columns(name=pl.lit(f"{MARKER}^Jane"), site=pl.lit("<script>=1+1</script>")).write_csv(path)
    for path in (target / "images").iterdir():
        if len((image := pydicom.dcmread(path)).get("PixelData", b"")):
            image.PatientID, image.PatientName = MARKER + image.PatientID, f"{MARKER}^Jane"
            image.save_as(path)


def test_the_guide_reaches_a_silent_deployment_and_nothing_leaks(trained, tmp_path, monkeypatch, capfd, caplog):
    marked(trained / "warehouse", tmp_path / "warehouse")
    (tmp_path / "recipe.toml").write_text(TINY_RECIPE)
    monkeypatch.chdir(tmp_path)
    addresses = []
    sys.addaudithook(lambda event, arguments: addresses.append(arguments[1]) if event == "socket.connect" else None)
    shown = follow("deployment", tmp_path, CUT="2025-01-17", END="2025-01-18")
    exec(blocks("scoring", "python")[0], names := {})
    shown |= follow("reliability", tmp_path, PATIENT=names["scores"]["patient_id"][0])
    assert 0 < len(forewarn.export(names["settings"], mode="live")) < len(names["scores"])

    assert "10 readable" in shown["check"] and "scored" in shown["backfill"]
    assert re.match(r"([1-9]\d*) of \1 live scores", shown["replay"])
    aggregates = [tmp_path / "validation.html", *(tmp_path / "forewarn-store" / "reports").iterdir()]
    pages = [path.read_text(errors="replace") for path in (*aggregates, *(tmp_path / "model").glob("*.[hjt]*"))]
    pages = [re.sub(r"base64,[^\")]*|<script>[^\n]{1000}.*?</script>", "", page, flags=re.DOTALL) for page in pages]
    for text in (*shown.values(), *capfd.readouterr(), caplog.text, *pages):
        assert not re.search(f"{MARKER}[\\dXV^]|<script>=", text)
    assert MARKER in (tmp_path / "cohort.csv").read_text()
    assert all(ip_address(address[0]).is_loopback for address in addresses if isinstance(address, tuple))
