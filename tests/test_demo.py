import re
import shutil
from datetime import datetime, timedelta
from pathlib import Path

import polars as pl
import pytest
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

import forewarn
from browser import opened, text_of
from commands import run, run_json
from forewarn_models.bundle import open_bundle


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    return run_json("demo", tmp_path_factory.mktemp("demo"), HF_HUB_OFFLINE="1")


def test_the_demo_model_learns_and_is_marked_everywhere(demo):
    assert min(target["all_exams"]["risk"]["auc"]["value"] for target in demo["training"]["held_out"].values()) > 0.75
    assert {"NOT FOR CLINICAL USE" in row["notice"] for row in (*demo["worklist"], *demo["runs"])} == {True}
    for command in ("status", "worklist"):
        assert "NOT FOR CLINICAL USE" in run(command, "--config", demo["config"]).stdout


@pytest.fixture
def hospital(demo, tmp_path):
    """A copy of the demo's store and tables, with the time of its reports."""
    shutil.copytree(Path(demo["config"]).parent, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("images"))
    return forewarn.load_settings(tmp_path / "forewarn.toml"), datetime.fromisoformat(demo["drift"]["as_of"])


def test_the_drift_report_finds_both_faults_and_when_they_began(demo):
    alerts = {alert["variable"]: alert for alert in demo["drift"]["alerts"]}
    assert (alerts["d_dimer"]["kind"], alerts["d_dimer"]["factor"], alerts["device"]["kind"]) == (
        "unit_change",
        0.001,
        "new_device",
    )
    assert {alerts[name]["since"] for name in ("d_dimer", "device")} <= {"2025-04-28", "2025-04-29", "2025-04-30"}
    assert [name for name, alert in alerts.items() if alert["group"] in ("variables", "flow", "quality")] == ["d_dimer"]
    effects = [alert["effect_on_scores"] for alert in alerts.values()]
    assert effects == sorted(effects, reverse=True) and alerts["d_dimer"]["effect_on_scores"] > 0
    month = max(demo["drift"]["expected"], key=lambda month: month["audited"])
    assert month["audited_expected_auc"] == pytest.approx(month["audited_auc"]["value"], abs=0.08)


def test_every_page_opens_offline_and_no_report_holds_a_patients_id_or_value(demo):
    reports = Path(demo["drift"]["report"]).parent
    with opened(reports / "index.html") as page:
        audit, drift = (link.get_attribute("href") for link in page.find_elements(By.TAG_NAME, "a"))
        page.get(audit)
        assert "Backfilled scores" in text_of(page)
        page.get(drift)
        assert "suspected unit change" in text_of(page)
        details = [link.get_attribute("href") for link in page.find_elements(By.TAG_NAME, "a")]
        for address, words in zip(details, ("All signals", "must be greater than or equal to 10"), strict=True):
            page.get(address)
            WebDriverWait(page, 30).until(lambda page, words=words: words in text_of(page))
    explained = run_json("explain", demo["worklist"][0]["exam_id"], "--config", demo["config"])
    for path, words in ((explained["page"], "Radiograph"), (demo["training"]["card"], "To reproduce it")):
        with opened(path) as page:
            assert words in text_of(page)
    for path in reports.iterdir():
        text = re.sub(r"base64,[^\")]*|<script>[^\n].*?</script>", "", path.read_text(), flags=re.DOTALL)
        assert not re.search(r"[XV]0\d{4}|(?<![\d.])9999999|9\.999999|1e\+0?7", text), path.name


def test_a_report_before_the_faults_is_quiet_and_an_open_alert_is_raised_once(hospital):
    settings, today = hospital
    (settings.warehouse / "images").mkdir()
    assert forewarn.drift(settings, today - timedelta(days=14), scheduled=True).alerts == []
    by_hand = forewarn.drift(settings, today - timedelta(days=3))
    first, second = (forewarn.drift(settings, today - timedelta(days=ago), scheduled=True) for ago in (2, 1))
    assert [next(a.new for a in report.alerts if a.variable == "d_dimer") for report in (by_hand, first, second)] == [
        True,
        True,
        False,
    ]
    assert not [alert.variable for alert in second.alerts if alert.new and alert.kind != "shift"]


def test_a_dead_feed_a_broken_table_and_an_empty_window_each_give_a_report(hospital):
    settings, today = hospital
    rows = pl.read_csv(settings.warehouse / "observations.csv", infer_schema=False)
    is_lab = (
        pl.col("unit")
        .is_in(["g/dL", "U/L", "mg/dL", "ng/mL FEU", "10*3/uL", "mmol/L", "ng/mL", "mg/L", "pg/mL", "mL/min/{1.73_m2}"])
        .fill_null(False)
    )
    rows.filter(~is_lab | (pl.col("available_at") < "2025-05-08")).write_csv(settings.warehouse / "observations.csv")
    (settings.warehouse / "events.csv").write_text("patient_id,kind\n00001,icu\n")
    found = forewarn.drift(settings, today, reference_from="2025-04-01", reference_to="2025-04-20")
    alerts = {alert.variable: (alert.kind, alert.severe) for alert in found.alerts}
    assert (alerts["labs"], alerts["events"], "vitals" in alerts) == (
        ("feed_gone", True),
        ("failed_check", True),
        False,
    )
    assert alerts["device"][0] == "new_device"
    years_later = forewarn.drift(settings)
    assert (years_later.exams, "scoring" in {alert.variable for alert in years_later.alerts}) == (0, True)


def test_recalibration_changes_only_the_fusion_and_keeps_its_patients_out_of_audits(hospital, demo, tmp_path):
    settings, today = hospital
    result = forewarn.recalibrate(settings, tmp_path / "new", as_of=today)
    old, new = open_bundle(demo["training"]["path"]), open_bundle(result.path)
    assert {name for name, content in new.seal.files.items() if old.seal.files[name] != content} == {
        "manifest.json",
        "golden.json",
        "model_card.html",
    }
    assert new.manifest.fusion != old.manifest.fusion and new.manifest.thresholds != old.manifest.thresholds
    ratio = result.held_out["96"].calibration.observed_over_expected
    assert ratio.low < 1 < ratio.high
    before, after = (forewarn.export(settings, table="splits", model_version=each.version) for each in (old, new))
    fitted = set(before.filter(pl.col("part") != "test")["patient_id"])
    assert fitted < set(after.filter(pl.col("part") != "test")["patient_id"])


def test_the_demo_leaves_other_files_alone(tmp_path):
    (tmp_path / "mine.txt").touch()
    with pytest.raises(forewarn.ForewarnError, match="not empty"):
        forewarn.run_demo(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["mine.txt"]
