import re
import tomllib

from commands import ROOT
from forewarn_schemas.config import Settings
from forewarn_schemas.recipe import load_recipe
from forewarn_schemas.statuses import Reason
from forewarn_schemas.variables import DICTIONARY

PAGES = {path.stem: path.read_text() for path in (ROOT / "docs").glob("*.md")}


def examples(page):
    return re.findall(r"```toml\n(.*?)```", PAGES[page], re.DOTALL)


def test_the_configuration_example_is_valid_and_shows_every_section():
    content = tomllib.loads(examples("configuration")[0])
    assert Settings.model_validate(content).model_fields_set == set(Settings.model_fields)


def test_the_recipe_examples_are_valid(tmp_path):
    for example in examples("models"):
        (tmp_path / "mine.toml").write_text(example)
        assert load_recipe(tmp_path / "mine.toml").name == "mine"


def test_every_variable_code_and_reason_is_in_the_manual():
    manual = "".join(PAGES.values())
    names = [f"`{name}`" for name in (*DICTIONARY, *Reason)]
    codes = [code for variable in DICTIONARY.values() for assay in variable.assays for code in assay.codes]
    assert [word for word in (*names, *codes) if word not in manual] == []
