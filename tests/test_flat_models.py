"""Training and prediction on flat tables, which also gives the search and the ablations a quick way in."""

import numpy as np
import polars as pl
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

import forewarn
from forewarn_models.bundle import open_bundle
from forewarn_models.ensemble import Ensemble
from forewarn_models.phantom import chest_phantom
from forewarn_models.radiograph import preprocess
from forewarn_models.radiograph.tensor import network_input
from forewarn_models.serving import ServedNetwork
from forewarn_models.training import networks
from forewarn_models.training.weights import build, read_checkpoint
from forewarn_schemas.config import Settings
from forewarn_schemas.errors import BrokenTableError, ConfigError
from forewarn_schemas.recipe import load_recipe
from manual import follow

SMALL = """
extends = "demo"
targets = [{ name = "worse" }]
split.min_events = 2
gmic = { max_steps = 2, batch_size = 4, size = 64, patch_size = 32 }
gbm = { trees = 10, ranges.trees = [10, 20] }
"""


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("table"), np.random.default_rng(0)
    worse = np.arange(120) // 2 % 2
    for number, label in enumerate(worse):
        Image.fromarray(chest_phantom(rng, label, 72, 64) * 16).save(folder / f"{number}.png")
    rows = {"patient_id": np.arange(120) // 2, "image": [f"{n}.png" for n in range(120)], "worse": worse}
    pl.DataFrame(rows | {"SpO2": rng.normal(94 - 4 * worse, 2).clip(0, 100)}).write_csv(folder / "exams.csv")
    (folder / "small.toml").write_text(SMALL)
    return folder / "exams.csv"


def test_an_interrupted_search_resumes_and_its_best_members_are_averaged(table, tmp_path, monkeypatch):
    recipe = tmp_path / "paper.toml"
    recipe.write_text(f'{SMALL}method = "paper"\nsearch = {{ splits = 2, keep = 1 }}\n')
    runs, trained = [], networks.trained

    def interrupted(name, spec, recipe, exams, run, report):
        runs.append(run)
        assert set(exams.parts) == {"development"}
        if runs == [0, 1, 2, 3]:
            raise KeyboardInterrupt
        return trained(name, spec, recipe, exams, run, report)

    monkeypatch.setattr(networks, "trained", interrupted)
    with pytest.raises(KeyboardInterrupt):
        forewarn.train(Settings(), tmp_path / "model", recipe, table=table, budget=3)
    forewarn.train(Settings(), tmp_path / "model", recipe, table=table, budget=3)
    assert runs == [0, 1, 2, 3, 3, 4, 5]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "paper.toml"]

    bundle = open_bundle(tmp_path / "model")
    manifest = bundle.manifest
    assert (manifest.members, manifest.clinical.members, manifest.recipe.augmentation.at_test) == ({"gmic": 2}, 2, 10)
    for trials in manifest.search.values():
        assert [trial.kept for trial in trials] == [i == np.argmax([sum(t.merits) for t in trials]) for i in range(3)]
    assert all(0.2 <= trial.values["top_r"] <= 0.8 for trial in manifest.search["gmic"])
    tensor = preprocess((table.parent / "1.png").read_bytes(), manifest.recipe.preprocessing)
    members = [
        ServedNetwork(bundle.path, "gmic", i, manifest.recipe.gmic, 1).read(network_input(tensor, 64)).outputs
        for i in (0, 1)
    ]
    one_view = manifest.model_copy(update={"recipe": manifest.recipe.changed({"augmentation": {"at_test": 1}})})
    plain, *viewed = (Ensemble(bundle.path, m, 1).outputs(tensor)["gmic"] for m in (one_view, manifest, manifest))
    assert plain == pytest.approx(np.mean(members)) and viewed[0] == viewed[1] != plain

    (tmp_path / "rows.csv").write_text("spo2,image\n85,1.png\n85,\n,1.png\n85,none.png\n")
    settings = Settings.model_validate({"source": {"images": table.parent}})
    rows = forewarn.predict_table(tmp_path / "rows.csv", bundle.path, settings=settings)
    assert rows["basis"].to_list() == ["image and variables", "variables", "image", None]
    assert rows["risk_worse"].to_list()[2:] == [
        forewarn.predict([table.parent / "1.png"], bundle.path)[0].risk["worse"],
        None,
    ]


def test_the_papers_method_is_nine_members_of_thirty_configurations():
    recipe = load_recipe("paper")
    assert (recipe.search.configurations, recipe.search.keep * recipe.search.splits, recipe.augmentation.at_test) == (
        30,
        9,
        10,
    )
    assert (load_recipe("gmic-ensemble").search.configurations, load_recipe("gmic-ensemble").augmentation.at_test) == (
        0,
        1,
    )


def test_pretraining_gives_starting_weights_and_ablations_one_table(table, tmp_path):
    folder, recipe = tmp_path / "ChestXray14", table.with_name("small.toml")
    (folder / "images_001").mkdir(parents=True)
    for number in range(12):
        (folder / "images_001" / f"{number}.png").write_bytes((table.parent / f"{number}.png").read_bytes())
    findings = ["No Finding", "Edema|Mass", "Mass"] * 5
    pl.DataFrame({"Image Index": [f"{n}.png" for n in range(15)], "Finding Labels": findings}).write_csv(
        folder / "Data_Entry_2017.csv"
    )
    checkpoint = forewarn.pretrain(folder, tmp_path / "chest.safetensors", recipe)
    spec, weights = load_recipe(recipe).gmic, read_checkpoint(checkpoint)
    started = build(spec, 1, str(checkpoint)).state_dict()
    assert len(weights["global_module.saliency.weight"]) == 2
    assert all(started[name].equal(tensor) for name, tensor in weights.items() if ".trunk." in name)
    with pytest.raises(ConfigError, match="no weights that fit resnet18"):
        build(spec.model_copy(update={"local_backbone": "resnet18"}), 1, str(checkpoint))

    options = {"sizes": [64, 96], "starts": ["random", str(folder)], "shares": [0.5], "table": table}
    rows = forewarn.ablate(Settings(), tmp_path / "ablations.csv", recipe, **options)
    assert pl.read_csv(tmp_path / "ablations.csv").select("setting", "part").rows() == [
        *((setting, "gmic") for setting in ("64 px", "96 px", "random", "ChestXray14", "50.0%")),
        ("50.0%", "gbm"),
    ]
    assert rows["exams"].unique().to_list() == [24]


def test_the_densenet_baseline_serves_both_tasks(table, tmp_path):
    labels = {f"label_{name}": "worse" for name in ("24", "48", "72", "96", "curve_12", "curve_24")}
    pl.read_csv(table).drop("patient_id").with_columns(**labels).write_csv(table.with_name("timed.csv"))
    network = 'start = "random", size = 64, max_steps = 1, global_backbone = "densenet121"'
    small = network.replace("densenet121", "test_resnet")
    (tmp_path / "r.toml").write_text(
        f'extends = "densenet"\nsplit.min_events = 2\ngmic = {{ {network} }}\ndrc = {{ {small}, hours = [12, 24] }}'
    )
    forewarn.train(Settings(), tmp_path / "model", tmp_path / "r.toml", table=table.with_name("timed.csv"))
    [found] = forewarn.predict([table.parent / "1.png"], tmp_path / "model")
    assert (list(found.risk), list(found.curve)) == (["24", "48", "72", "96"], ["12", "24"])


def test_imputation_takes_no_signal_from_what_is_missing(tmp_path):
    rng = np.random.default_rng(0)
    died = rng.random(1500) < 0.3
    rows = {
        "died": died,
        "ldh": np.where(died & (rng.random(1500) < 0.8), np.nan, rng.lognormal(5.5, 0.3, 1500)),
        "spo2": 95,
    }
    pl.DataFrame(rows).fill_nan(None).write_parquet(tmp_path / "t.parquet")
    found = {}
    for missing, share in (("impute", 0.5), ("learn", 0)):
        recipe = 'extends = "table"\ntargets = [{ name = "died" }]\nsplit.folds = 3\n'
        recipe += f'gbm = {{ missing = "{missing}", logistic_share = {share} }}'
        (tmp_path / "r.toml").write_text(recipe)
        summary = forewarn.train(Settings(), tmp_path / missing, tmp_path / "r.toml", table=tmp_path / "t.parquet")
        found[missing] = summary.held_out["died"].all_exams["risk"].auc.value
    assert found["learn"] > 0.85 and abs(found["impute"] - 0.5) < 0.1
    (tmp_path / "wrong.csv").write_text("SpO2\n" + "0.95\n" * 9)
    with pytest.raises(BrokenTableError, match="impossible in %"):
        forewarn.predict_table(tmp_path / "wrong.csv", tmp_path / "learn")


def test_stony_brook_on_patients_that_training_never_saw(shared, tmp_path):
    rows = pl.read_csv(shared / "data/stony-brook/patients.csv", infer_schema=False)
    rows[::2].write_csv(tmp_path / "patients.csv")
    unseen = rows[1::2]
    unseen.drop("last.status", "is_icu", "was_ventilated").write_csv(tmp_path / "others.csv", separator=";")
    follow("stony-brook", tmp_path, slice(2))
    assert len(open_bundle(tmp_path / "model").manifest.features) == 25
    found = pl.read_csv(tmp_path / "risks.csv", infer_schema_length=None)
    assert found["to_patient_id"].equals(unseen["to_patient_id"])
    outcomes = {
        "death": ("last.status", "deceased", 0.79),
        "ventilation": ("was_ventilated", "Yes", 0.7),
        "icu": ("is_icu", "TRUE", 0.68),
    }
    for target, (column, word, papers) in outcomes.items():
        assert roc_auc_score(unseen[column] == word, found[f"risk_{target}"]) > papers
        assert found[f"risk_{target}"].mean() == pytest.approx((unseen[column] == word).mean(), abs=0.05)
    with pytest.raises(ConfigError, match="for a flat table"):
        forewarn.promote(forewarn.load_settings(store=tmp_path / "store"), tmp_path / "model")
