import json
import math
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime as ort
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

import forewarn
from forewarn_models.bundle import open_bundle
from forewarn_models.ensemble import Ensemble
from forewarn_models.fusion import logit, risk_curve
from forewarn_models.patches import locate_patches
from forewarn_models.phantom import chest_phantom
from forewarn_models.radiograph.tensor import network_input
from forewarn_models.training.calibration import fit_calibration, fit_fusion
from forewarn_models.training.clinical import train_booster
from forewarn_models.training.exams import ClinicalRows
from forewarn_models.training.export import check_export, export_network
from forewarn_models.training.gmic import Gmic, Outputs, curve_loss, top_r_pool, window_loss
from forewarn_models.training.split import split_patients
from forewarn_models.training.winograd import with_winograd
from forewarn_schemas.errors import BundleError, ConfigError, TrainingError
from forewarn_schemas.parts import Boosting
from forewarn_schemas.recipe import load_recipe
from warehouses import write_image

PAPER = load_recipe("gmic-ensemble")


def test_onnx_agrees_with_pytorch_at_the_papers_sizes(tmp_path):
    torch.manual_seed(0)
    network = Gmic(PAPER.gmic, 4)
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):  # timm starts each block's last scale at zero, hiding the block
            torch.nn.init.uniform_(module.weight, 0.5, 1.5)
    tensor = chest_phantom(np.random.default_rng(0), 0.7, 1024, 1024) * 16
    torch.optim.swa_utils.update_bn([torch.from_numpy(tensor / 65535).float()[None, None]], network)
    served = export_network(network.eval(), tmp_path, "gmic")
    assert check_export(network, served, [tensor]) < 1e-4
    reading = served.read(network_input(tensor, 1024))
    assert (reading.saliency.shape, reading.corners.shape, PAPER.gmic.patch_size) == ((4, 32, 32), (6, 2), 224)


@pytest.mark.parametrize("shape", [(1, 64, 32, 32), (6, 64, 14, 14), (2, 64, 61, 47)])
def test_winograd_gives_the_convolutions_numbers(shape):
    rng = np.random.default_rng(0)
    x, w, b = (rng.standard_normal(size, dtype=np.float32) for size in (shape, (64, 64, 3, 3), 64))
    text = f"""<ir_version: 10, opset_import: ["": 20]> g (float{list(shape)} x) => (float{list(shape)} y) {{
        a = Conv<pads=[1,1,1,1]>(x, w, b)  r = Relu(a)  c = Conv<pads=[1,1,1,1]>(r, w)  y = Add(x, c) }}"""
    model = onnx.parser.parse_model(text)
    model.graph.initializer.extend([onnx.numpy_helper.from_array(w / 24, "w"), onnx.numpy_helper.from_array(b, "b")])
    rewritten = with_winograd(model)
    assert "Conv" not in {node.op_type for node in rewritten.graph.node}
    expected, got = (ort.InferenceSession(m.SerializeToString()).run(None, {"x": x})[0] for m in (model, rewritten))
    assert np.abs(got - expected).max() < 1e-4


def test_patches_go_to_the_most_salient_places_in_turn():
    saliency = np.zeros((2, 16, 16), dtype=np.float32)
    saliency[0, 2:4, 9:11] = 0.001  # each class is scaled by itself, so a faint map counts as much
    saliency[1, 12:14, 1:3] = [[0.9, 0.9], [0.9, 0.5]]
    assert locate_patches(saliency, 2, 64).tolist() == [[64, 288], [384, 32]]
    assert locate_patches(np.ones_like(saliency), 1, 64).tolist() == [[0, 0]]


def heads(probabilities):
    p = torch.tensor(probabilities)
    return Outputs(p.logit(), p.logit(), p, torch.full((*p.shape, 2, 2), 0.5), torch.empty(0))


def test_the_losses_are_the_papers():
    assert top_r_pool(torch.arange(10.0).reshape(1, 1, 2, 5), 0.3).item() == 8
    window = window_loss(heads([[0.2, 0.7]]), torch.tensor([[0.0, 1.0]]), 0.1)
    assert window.item() == pytest.approx(-3 * math.log(0.8 * 0.7) / 2 + 0.1 * 2)
    hazards = heads([[0.1, 0.2, 0.3]])
    event_in_second, lost_in_second = torch.tensor([[0.0, 1, 1]]), torch.tensor([[0, math.nan, math.nan]])
    assert curve_loss(hazards, event_in_second, 0).item() == pytest.approx(-3 * math.log(0.9 * 0.2))
    assert curve_loss(hazards, lost_in_second, 0).item() == pytest.approx(-3 * math.log(0.9))


def test_calibration_agrees_with_logistic_regression_and_the_blend_favours_the_better_part():
    rng = np.random.default_rng(0)
    scores, noise = rng.beta(2, 3, (2, 5000))
    labels = (rng.random(5000) < scores**2).astype(float)
    expected, got = LogisticRegression(alpha=0).fit(logit(scores)[:, None], labels), fit_calibration(scores, labels)
    assert (got.slope, got.intercept) == pytest.approx((expected.coef_.item(), expected.intercept_.item()), abs=0.02)
    assert fit_fusion(scores, noise, labels)[0].image_weight > 0.8


def test_a_missing_value_is_not_read_as_zero():
    spo2 = np.random.default_rng(1).uniform(80, 100, (2000, 1))
    booster = train_booster(spo2, (spo2[:, 0] < 84) * 1.0, ["spo2"], Boosting(learning_rate=0.1, trees=60, leaves=4), 0)
    assert booster.predict([[np.nan]])[0] == pytest.approx(0.2, abs=0.08)


def parts_of(patients, labels, times, recipe):
    nowhere, served = np.full(len(patients), ""), np.zeros(len(patients), bool)
    return split_patients(ClinicalRows(patients, labels[:, :0], labels), times, nowhere, served, recipe)


def test_the_split_keeps_patients_whole_and_ignores_row_order():
    rng = np.random.default_rng(0)
    patients, labels = rng.integers(0, 400, 1000).astype(str), (rng.random((1000, 4)) < 0.2) * 1.0
    times = np.datetime64("2020-01-01") + (patients.astype(int) + rng.integers(0, 30, 1000)).astype("timedelta64[D]")
    parts = parts_of(patients, labels, times, PAPER)
    assert len(set(zip(patients, parts, strict=True))) == len(set(patients))
    assert (parts_of(patients[::-1], labels[::-1], times[::-1], PAPER) == parts[::-1]).all()
    parts = parts_of(patients, labels, times, PAPER.changed({"split": {"by": "time"}}))
    fitted = np.isin(parts, ["development", "calibration"])
    assert times[fitted].max() < times[parts == "test"].min()
    assert not set(patients[parts != "test"]) & set(patients[parts == "test"])


def test_training_refuses_too_few_events_and_never_overwrites(trained, tmp_path):
    settings = forewarn.load_settings(warehouse=trained / "warehouse", store=tmp_path / "store")
    with pytest.raises(TrainingError, match="Too few events"):
        forewarn.train(settings, tmp_path / "model", "demo")
    assert list(tmp_path.iterdir()) == []
    with pytest.raises(ConfigError, match="never overwritten"):
        forewarn.train(settings, trained / "model", "demo")


@pytest.fixture(scope="module")
def ensemble(model):
    return Ensemble(model, open_bundle(model).manifest, 1)


@given(
    st.lists(st.floats(0, 1), min_size=12, max_size=12),
    st.dictionaries(st.sampled_from(["spo2", "age"]), st.floats(20, 100)),
)
def test_risks_never_fall_as_the_horizon_grows(ensemble, outputs, features):
    scores = ensemble.score([{"gmic": np.array(outputs[:4]), "drc": risk_curve(np.array(outputs[4:]))}], features)
    for prefix in ("risk", "curve"):
        values = [value for name, value in scores.items() if name.startswith(prefix)]
        assert values == sorted(values)


def test_a_bundle_holds_no_pickle_or_path_and_says_that_it_is_synthetic(model):
    assert {path.suffix for path in model.iterdir()} == {".onnx", ".txt", ".json", ".dcm", ".html"}
    assert not any(sys.prefix.encode() in path.read_bytes() for path in model.iterdir())
    assert "NOT FOR CLINICAL USE" in open_bundle(model).manifest.notice


def test_an_altered_bundle_is_refused(model_copy):
    with (model_copy / "gbm_24_0.txt").open("a") as file:
        file.write("\n")
    with pytest.raises(BundleError, match=r"altered \(gbm_24_0.txt\)"):
        open_bundle(model_copy)


def test_predict_needs_neither_torch_nor_spark_and_switches_telemetry_off(model, tmp_path):
    program = """import sys, os, json, forewarn
result = forewarn.predict([sys.argv[1]], sys.argv[2])[0]
print(json.dumps([result.status, *{"torch", "pyspark"} & set(sys.modules), os.environ["ORT_DISABLE_TELEMETRY"]]))"""
    output = subprocess.check_output([sys.executable, "-c", program, write_image(tmp_path / "a.dcm"), model], env={})
    assert json.loads(output) == ["ok", "1"]
