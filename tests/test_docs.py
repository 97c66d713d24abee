import re
import shlex
import tomllib

import numpy as np
import polars as pl
import pytest
from typer.main import get_command

from commands import ROOT
from forewarn.cli import app
from forewarn_schemas.config import Settings
from forewarn_schemas.recipe import load_recipe
from forewarn_schemas.statuses import Reason
from forewarn_schemas.variables import DICTIONARY
from manual import blocks, follow

PAGES = {path.stem: path.read_text() for path in (ROOT / "docs").glob("*.md")}


def examples(page):
    return blocks(page, "toml")


def test_the_commands_for_flat_tables_run_as_they_are_shown(tmp_path):
    rng = np.random.default_rng(0)
    risk = rng.random(400)
    rows = pl.DataFrame({"patient_id": np.arange(400), "spo2": 99 - 20 * risk, "died": rng.random(400) < risk})
    for name in ("exams", "new"):
        rows.write_csv(tmp_path / f"{name}.csv")
    (tmp_path / "my.toml").write_text('extends = "table"\ntargets = [{ name = "died" }]\nsplit.folds = 2')
    follow("training", tmp_path, slice(2, None))
    rows = pl.read_csv(tmp_path / "risks.csv").select("spo2", "died", mrn="patient_id", risk="risk_died")
    rows.write_csv(tmp_path / "scores.csv")
    assert "AUC" in follow("audits", tmp_path)["audit"]
    rows.write_csv(tmp_path / "2025.csv")
    rows.with_columns(pl.col("spo2") / 100, month=1).write_csv(tmp_path / "2026.csv")
    assert "spo2" in follow("drift", tmp_path)["drift"]


def test_the_configuration_example_is_valid_and_shows_every_section():
    content = tomllib.loads(examples("configuration")[0])
    assert Settings.model_validate(content).model_fields_set == set(Settings.model_fields)


@pytest.mark.parametrize("page", ["sources", "pacs", "outputs", "cluster"])
def test_the_other_examples_of_settings_are_valid(page):
    for example in examples(page):
        assert Settings.model_validate(tomllib.loads(example)).model_fields_set


def test_every_command_in_the_manual_has_the_options_that_it_is_shown_with():
    text = "".join(PAGES.values()) + (ROOT / "README.md").read_text()
    lines = re.findall(r"(?:^|`)forewarn ([a-z][^`#\n]*)", text.replace("\\\n", ""), re.MULTILINE)
    assert len(lines) > 60
    for words in map(shlex.split, lines):
        command = get_command(app)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        assert {word for word in words if word.startswith("--")} <= {o for param in command.params for o in param.opts}


def test_every_link_leads_to_a_file_and_a_heading():
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for file, heading in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            assert (target := page.parent / file if file else page).exists(), file
            if heading:
                assert heading in [h.lower().replace(" ", "-") for h in re.findall("#+ (.*)", target.read_text())], (
                    heading
                )


def test_the_recipe_examples_are_valid(tmp_path):
    for example in (*examples("models"), *examples("recipes")):
        (tmp_path / "mine.toml").write_text(example)
        assert load_recipe(tmp_path / "mine.toml").name == "mine"


def test_every_variable_code_and_reason_is_in_the_manual():
    manual = "".join(PAGES.values())
    names = [f"`{name}`" for name in (*DICTIONARY, *Reason)]
    codes = [code for variable in DICTIONARY.values() for assay in variable.assays for code in assay.codes]
    assert [word for word in (*names, *codes) if word not in manual] == []
