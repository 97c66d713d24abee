"""The other four papers' recipes, barely trained, through the one scorer, audit and monitor."""

import itertools
import math
import shutil
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from lifelines import KaplanMeierFitter
from lifelines.statistics import logrank_test
from polars.testing import assert_frame_equal

import forewarn
from forewarn.sources.zones import ZONES, opacity_scores
from forewarn.synthetic.demo import small
from forewarn_models.bundle import open_bundle
from forewarn_models.perceptron import shapley
from forewarn_models.statistics.bootstrap import Sample
from forewarn_models.statistics.thresholds import low_risk_share
from forewarn_models.training.forest import grow_forest, intervals, log_rank
from forewarn_schemas.config import Settings
from forewarn_schemas.parts import Forest
from warehouses import at, event, observation, plain_tables, settings_for, write_warehouse

RECIPES = ("severity-densenet", "survival-forest", "augmented-index", "mixed-network")
START, END = datetime(2025, 1, 6, tzinfo=UTC), datetime(2025, 3, 1, tzinfo=UTC)
QUICK = {"gmic": {"max_steps": 6}, "split": {"min_events": 2, "calibration": 0.3, "test": 0.3}, "mlp": {"ridge": [3]}}
OWN = {
    "survival-forest": {
        "lungs": {"steps": 3, "min_dice": 0},
        "forest": {"trees": 5},
        "split": {"by": "site", "test_site": "South"},
    },
}


@pytest.fixture(scope="module")
def site(trained, tmp_path_factory):
    """Each model is trained elsewhere, so that all patients count in its audit."""
    home, models = tmp_path_factory.mktemp("recipes"), {}
    source = {"path": trained / "warehouse", "events_complete_through": END}
    elsewhere = Settings.model_validate({"source": source, "store": {"path": home / "elsewhere"}})
    for name in RECIPES:
        recipe = small(name).changed(QUICK).changed(OWN.get(name, {}))
        recipe = recipe.changed({"joint": {"ridge": [3]}}) if recipe.joint else recipe
        models[name] = forewarn.train(elsewhere, home / name, recipe).path

    def settings(name, store="store"):
        scoring = {"model": models.get(name, trained / "model"), "live_from": START}
        content = {"store": {"path": home / store}, "scoring": scoring, "audit": {"trained_elsewhere": True}}
        return Settings.model_validate({"source": source} | content)

    for name in (*RECIPES, "gmic-ensemble"):
        forewarn.backfill(settings(name), START, END)
    return settings


def scores_of(settings, **more):
    return forewarn.export(settings, model_version=open_bundle(settings.scoring.model).version, **more)


@pytest.mark.parametrize("name", RECIPES)
def test_served_scores_are_those_that_training_saw(site, name):
    settings = site(name)
    reference = forewarn.export(site(name, "elsewhere"), table="references").drop_nulls("risk_96")
    reference = reference.filter(model_version=open_bundle(settings.scoring.model).version)
    both = reference.join(
        scores_of(settings).filter(~pl.col("clinical_imputed")), left_on="exam_id", right_on="point_id"
    )
    assert len(both) > 15 and both["risk_96"].n_unique() > 10
    assert both["risk_96"].to_list() == pytest.approx(both["risk_96_right"].to_list(), abs=1e-5)
    found = forewarn.explain(settings, both["exam_id"][-1], model_version=both["model_version"][0])
    chance = found.outputs[f"clinical_{found.target}"]
    assert found.base_log_odds + sum(c.log_odds for c in found.contributions) == pytest.approx(
        math.log(chance / (1 - chance))
    )
    assert found.images_not_shown == 0


def test_one_audit_ranks_all_five_recipes_on_the_same_exams(site):
    settings = site("augmented-index")
    section = forewarn.audit(settings, END, readers=settings.warehouse / "readings.csv").sections["backfilled"]
    (standings,) = section.standings.values()
    assert {standing.model.partition("(")[2][:-1] for standing in standings} == {*RECIPES, "tiny"}
    aucs = [standing.ranking.auc.value for standing in standings]
    assert aucs == sorted(aucs, reverse=True) and len({standing.ranking.exams for standing in standings}) == 1
    assert [time.hours for time in section.low_risk] == [24, 32, 40, 48]
    assert section.comparisons["the readers' six-zone score"]["120"].other_auc.value > 0.65
    assert forewarn.drift(settings, START + timedelta(days=12)).exams > 0


def test_a_held_out_site_is_the_whole_test_set(site):
    version = open_bundle(site("survival-forest").scoring.model).version
    split = forewarn.export(site("survival-forest", "elsewhere"), table="splits", model_version=version)
    assert ((split["patient_id"].cast(int) % 3 == 0) == (split["part"] == "test")).all()
    curves = scores_of(site("survival-forest")).select("^curve_.*$").to_numpy()
    assert (np.diff(curves) >= 0).all() and curves[:, -1].std() > 0.02


def test_live_rescoring_reads_no_image_again_and_equals_the_backfill(site, tmp_path):
    live, first, last = site("augmented-index", "live"), START + timedelta(hours=30), START + timedelta(hours=41)
    outputs = live.outputs.model_copy(update={"fhir": tmp_path / "fhir", "allow_demo": True})
    assert forewarn.score(live.model_copy(update={"outputs": outputs}), first).published == {
        "fhir": len(scores_of(live))
    }
    before = scores_of(live)
    shutil.copytree(live.warehouse / "images", tmp_path / "images")
    for exam in before["exam_id"].unique():
        (tmp_path / "images" / f"{exam}.dcm").unlink()
    forewarn.score(live.model_copy(update={"source": live.source.model_copy(update={"images": tmp_path})}), last)
    found, replayed = scores_of(live), scores_of(site("augmented-index")).filter(pl.col("as_of") <= last)
    assert_frame_equal(
        *(rows.drop("mode", "run_id", "scored_at") for rows in (found, replayed)),
        check_column_order=False,
        check_exact=True,
    )
    gaps = found.sort("as_of").select(pl.col("as_of").diff().over("exam_id")).drop_nulls()
    assert set(gaps["as_of"]) == {timedelta(hours=4)} and len(
        found.filter(pl.col("exam_id").is_in(before["exam_id"].implode()))
    ) > len(before)


def test_new_targets_and_features_follow_their_rules(tmp_path):
    tables = plain_tables("open", "home", "late", "unwilling", "admitted")
    for row in tables["encounters"][1:]:
        row["ended_at"] = at(10)
    tables["encounters"].append(
        {
            "encounter_id": "ward",
            "patient_id": "admitted",
            "setting": "inpatient",
            "started_at": at(11),
            "ended_at": at(300),
        }
    )
    tables["events"] = [
        event("late", "intubation", 40),
        event("admitted", "intubation", 299),
        event("unwilling", "DNI", 1),
        event("x", "icu", 2000),
    ]
    tables["observations"] += [observation("home", "test", "yes", -9000) | {"code": "I10"}]
    tables["observations"] += [
        observation("home", "spo2", value, hour) | {"code": "edi"} for value, hour in ((90, -3), (60, 0), (40, 1))
    ]
    write_warehouse(tmp_path / "warehouse", tables)
    (tmp_path / "mine.toml").write_text(
        'extends = "mixed-network"\nvariables = ["male", "hypertension", "news2", "edi", "hours_since_admission"]\n'
        'targets = [{ name = "death", until = "discharge", events = ["intubation"], unless = "do_not_intubate" },'
        ' { name = "admission", hours = 720, events = ["admission"] }]'
    )
    index = {"title": "A vendor's index", "kind": "index", "unit": "%", "plausible": (0, 100)}
    rows = forewarn.build_cohort(
        settings_for(tmp_path, variables={"edi": index}), at(2001), recipe=tmp_path / "mine.toml"
    ).exams
    assert rows.select("patient_id", "label_death", "label_admission", "hypertension", "edi").rows() == [
        ("admitted", "positive", "positive", 0, None),
        ("home", "negative", "negative", 1, 60),
        ("late", "negative", "negative", 0, None),
        ("open", "pending", "negative", 0, None),
        ("unwilling", "void", "negative", 0, None),
    ]
    assert set(rows.select("male", "news2", "hours_since_admission").rows()) == {(0, 0, 1.5)}


def test_a_zone_counts_only_when_both_readers_agree():
    rows = pl.DataFrame([("a", *"111000"), ("a", *"011100"), ("b", *"100000")], ["exam_id", *ZONES], orient="row")
    assert dict(opacity_scores(rows, "").rows()) == {"a": 2, "b": 1}


def test_the_forest_splits_by_log_rank_and_its_leaves_are_kaplan_meier():
    rng = np.random.default_rng(0)
    sick = rng.random(4000) < 0.4
    ends, lost = rng.geometric(np.where(sick, 0.3, 0.05)), rng.integers(1, 9, len(sick))
    hours, seen = np.minimum(np.minimum(ends, lost), 5), ends <= np.minimum(lost, 5)
    grid = np.arange(1, 6)
    labels = np.where(seen[:, None] & (hours[:, None] <= grid), 1, np.where(hours[:, None] >= grid, 0, np.nan))
    spans = intervals(labels)
    expected = logrank_test(hours[sick], hours[~sick], seen[sick], seen[~sick]).test_statistic
    assert log_rank(spans[sick].sum(axis=0), spans.sum(axis=0)) == pytest.approx(expected)
    forest = grow_forest(sick[:, None] * 1.0, labels, Forest(hours=tuple(grid), trees=60), 0)
    for value in (0, 1):
        free = KaplanMeierFitter().fit(hours[sick == value], seen[sick == value]).predict(grid)
        assert forest(np.array([[value * 1.0]]))[0] == pytest.approx(1 - free.to_numpy(), abs=0.01)


def test_shap_values_of_grouped_inputs_match_the_definition():
    def model(rows):
        return np.maximum(rows[:, 0] * rows[:, 1], 0) + rows[:, 2] * rows[:, 3]

    row, usual, groups = np.array([1.0, 2, 3, -1]), np.array([0.5, -1, 1, 1]), np.array([0, 1, 2, 1])
    exact = np.zeros(3)
    for order in itertools.permutations(range(3)):
        outputs = model(np.array([np.where(np.isin(groups, order[:n]), row, usual) for n in range(4)]))
        exact[list(order)] += np.diff(outputs) / 6
    assert shapley(model, row[None], np.tile(usual, (400, 1)), groups)[0, :-1] == pytest.approx(exact, abs=0.05)


def test_the_low_risk_share_is_the_largest_that_keeps_the_npv():
    rng = np.random.default_rng(0)
    scores = rng.random(400)
    events = rng.random(400) < scores**2
    expected = max((scores <= cut).mean() for cut in scores if 1 - events[scores <= cut].mean() >= 0.9)
    assert low_risk_share(Sample.of(np.arange(400)), scores, events, 0.9).value == pytest.approx(expected)
