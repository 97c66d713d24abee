import pytest

from commands import run, run_json


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    return run_json("demo", tmp_path_factory.mktemp("demo"), HF_HUB_OFFLINE="1")


def test_the_demo_model_learns_and_is_marked_everywhere(demo):
    assert min(target["all_exams"]["risk"]["auc"]["value"] for target in demo["training"]["held_out"].values()) > 0.75
    assert {"NOT FOR CLINICAL USE" in row["notice"] for row in (*demo["worklist"], *demo["runs"])} == {True}
    for command in ("status", "worklist"):
        assert "NOT FOR CLINICAL USE" in run(command, "--config", demo["config"]).stdout


def test_the_demo_leaves_other_files_alone(tmp_path):
    (tmp_path / "mine.txt").touch()
    assert "not empty" in run("demo", tmp_path).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["mine.txt"]
