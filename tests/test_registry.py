import polars as pl
import pytest

import forewarn
from commands import run, run_json
from forewarn.store.ledger import Ledger
from forewarn_models import radiograph
from forewarn_models.bundle import open_bundle, read_seal
from forewarn_schemas.errors import BundleError, ConfigError
from stores import resealed
from warehouses import at, plain_tables, settings_for, write_image, write_warehouse


def roles(settings):
    return {model.model_version: model.role for model in forewarn.list_models(settings).models}


def test_promotion_and_rollback_are_recorded_with_who_and_when(tmp_path, model):
    other, store = resealed(model, tmp_path / "other"), ("--store", tmp_path / "store")
    first, second = read_seal(model).version, read_seal(other).version
    settings = settings_for(tmp_path)
    forewarn.promote(settings, model, by="the committee", clock=lambda: at(0))
    with pytest.raises(ConfigError, match="no earlier champion"):
        forewarn.rollback(settings)
    forewarn.shadow(settings, other)
    assert roles(settings) == {first: "champion", second: "challenger"}
    assert run_json("models", "promote", second[:6], "--reason", "Better", *store)["model_version"] == second
    assert roles(settings) == {first: "former champion", second: "champion"}
    assert f"{first} is the champion" in run("models", "rollback", *store).stdout
    log = run_json("models", "list", *store)["decisions"]
    assert [each["action"] for each in log] == ["promote", "shadow", "promote", "rollback"]
    assert (log[0]["by"], log[0]["at"], log[2]["reason"]) == ("the committee", "2020-10-24T00:00:00Z", "Better")
    with pytest.raises(ConfigError, match="would go on serving"):
        forewarn.promote(settings_for(tmp_path, model), other)


def test_an_altered_bundle_is_neither_promoted_nor_returned_to(tmp_path, model, model_copy):
    settings = settings_for(tmp_path)
    (model_copy / "gmic_0_global.onnx").write_bytes(b"")
    with pytest.raises(BundleError, match="altered"):
        forewarn.promote(settings, model_copy)
    kept = forewarn.promote(settings, model).model_version
    forewarn.promote(settings, resealed(model, tmp_path / "other"))
    (settings.store.path / "models" / kept / "manifest.json").write_text("{}")
    with pytest.raises(BundleError, match="altered"):
        forewarn.rollback(settings)
    assert "REFUSED" in forewarn.list_models(settings).models[0].notice


def test_a_challenger_scores_in_shadow_and_its_fault_costs_the_champion_nothing(tmp_path, model):
    tables = plain_tables(*"abcde")
    for hour, exam in enumerate(tables["exams"]):
        exam |= {"acquired_at": at(1.5 + hour), "available_at": at(1.5 + hour)}
        write_image(tmp_path / "warehouse" / exam["image"] / "1.dcm", hour)
    write_warehouse(tmp_path / "warehouse", tables)
    recipe = open_bundle(model).manifest.recipe.changed({"augmentation": {"at_test": 2}})
    other, settings = resealed(model, tmp_path / "other", recipe=recipe, golden=True), settings_for(tmp_path)
    champion, challenger = forewarn.promote(settings, model).model_version, read_seal(other).version
    forewarn.score(settings, at(2))
    forewarn.shadow(settings, other)
    assert forewarn.score(settings, at(3)).challengers == {challenger: "1 scored."}
    assert (
        forewarn.worklist(settings)["risk_96"]
        .sort()
        .equals(forewarn.export(settings, model_version=champion)["risk_96"].sort())
    )
    # Both models' outputs were stored in one commit, from one decoding.
    assert len(list((Ledger(settings.store.path).path / "ledger/image_outputs").glob("*.parquet"))) == 2

    forewarn.promote(settings, challenger)
    forewarn.score(settings, at(4))
    forewarn.rollback(settings)
    forewarn.score(settings, at(5))
    forewarn.shadow(settings, challenger)
    (settings.store.path / "models" / challenger / "golden.json").write_text("")
    summary = forewarn.score(settings, at(6))
    assert (summary.changes, "FAILED" in summary.message) == ({"scored": 1}, True)
    scored = forewarn.export(settings).group_by("model_version").agg(pl.col("patient_id").sort().str.join())
    assert dict(scored.rows()) == {champion: "abde", challenger: "bc"}


def test_models_that_read_one_file_share_its_decoding(tmp_path, model, monkeypatch):
    decoded, decode = [], radiograph._decode
    monkeypatch.setattr(radiograph, "_decode", lambda *arguments: decoded.append(1) or decode(*arguments))
    image, own = (
        radiograph.Radiograph(write_image(tmp_path / "a.dcm").read_bytes()),
        open_bundle(model).manifest.recipe.preprocessing,
    )
    shapes = [image.tensor(own.model_copy(update={"size": size})).shape for size in (64, 128)]
    assert (shapes, len(decoded)) == ([(64, 64), (128, 128)], 1)
