"""Quicker ways of scoring, and the gates that keep them from changing the answer."""

import json
import shutil
import subprocess
import sys

import imagecodecs
import numpy as np
import onnx
import polars as pl
import pytest
from pydicom import uid

import forewarn
from forewarn_models.bundle import SEAL, open_bundle, seal_bundle
from forewarn_models.phantom import chest_phantom
from forewarn_models.radiograph import preprocess
from forewarn_models.radiograph.writing import encoded, radiograph_dataset, set_frame
from forewarn_models.sessions import open_session
from forewarn_models.training import gate, student
from forewarn_models.training.quantise import quantised
from forewarn_schemas.errors import BundleError, TrainingError
from forewarn_schemas.recipe import Preprocessing

RECIPE = """
extends = "demo"
targets = [{ name = "worse", hours = 24 }]
split = { calibration = 0.4, test = 0.1 }
preprocessing = { size = 64, halve_jpeg2000 = true }
gmic = { size = 64, patch_size = 32, epochs = 6 }
drc = { size = 64, architecture = "plain", hours = [12, 24], epochs = 2 }
gbm = { trees = 20 }
"""


def jpeg2000(pixels):
    dataset = radiograph_dataset(pixels, "", "x")
    frame = imagecodecs.jpeg2k_encode(pixels, codecformat="j2k", reversible=True, bitspersample=12, resolutions=3)
    set_frame(dataset, bytes(frame), uid.JPEG2000Lossless)
    return encoded(dataset)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("speedups"), np.random.default_rng(0)
    worse = np.arange(400) % 2
    for number, label in enumerate(worse):
        (folder / f"{number}.dcm").write_bytes(jpeg2000(chest_phantom(rng, 0.9 * label, 272, 256)))
    rows = {"patient_id": np.arange(400) + 1000, "image": [f"{n}.dcm" for n in range(400)], "worse": worse}
    rows |= {"label_curve_12": worse * (np.arange(400) % 4 == 1), "label_curve_24": worse}
    pl.DataFrame(rows | {"spo2": rng.normal(92 - 2 * worse, 2)}).write_csv(folder / "exams.csv")
    (folder / "recipe.toml").write_text(RECIPE)
    forewarn.train(settings_in(folder), folder / "model", folder / "recipe.toml", table=folder / "exams.csv")
    return folder


def settings_in(home):
    return forewarn.load_settings(store=home / "store")


def risks(home, model, numbers=range(100)):
    return np.array([p.risk["worse"] for p in forewarn.predict([home / f"{n}.dcm" for n in numbers], model)])


@pytest.mark.parametrize(
    ("exams", "changes", "auc_drop", "why"),
    [
        (150, [0.0099], 0.005, "within every limit"),
        (149, [0], 0, "needs 150"),
        (200, [0.011], 0, "mean change"),
        (200, [0.06] + [0] * 19, 0, "99th percentile"),
        (200, [0], 0.006, "drop in AUC"),
        (200, [np.nan], 0, "mean change"),
    ],
)
def test_each_limit_of_the_gate_holds_for_the_worst_risk(exams, changes, auc_drop, why):
    exact = np.full((exams, 2), 0.5)
    found = gate.judge(exact, exact + np.resize(changes, exams)[:, None] * [0, 1], auc_drop)
    assert (found.passed, why in found.why) == (why == "within every limit", True)


def residual_block():
    """A stem and a block, whose channels differ a hundredfold in scale."""
    rng = np.random.default_rng(0)
    text = """<ir_version: 10, opset_import: ["": 20]> g (float[1,1,32,32] x) => (float[1,4,16,16] y) {
        s = Conv<pads=[3,3,3,3], strides=[2,2]>(x, stem)  r = Relu(s)
        a = Conv<pads=[1,1,1,1]>(r, w)  b = Add(r, a)  c = Relu(b)
        d = Conv<pads=[1,1,1,1]>(c, w)  y = Conv(d, head) }"""
    model, scales = onnx.parser.parse_model(text), np.geomspace(0.1, 10, 32)[:, None, None]
    weights = {
        "stem": rng.standard_normal((32, 1, 7, 7)) * scales[:, None],
        "w": rng.standard_normal((32, 32, 3, 3)) * scales[:, None] / scales / 17,
        "head": rng.standard_normal((4, 32, 1, 1)) / scales,
    }
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w.astype(np.float32), n) for n, w in weights.items())
    return model, [{"x": image} for image in rng.random((9, 1, 1, 32, 32), dtype=np.float32)]


def test_a_quantised_graph_gives_nearly_the_float_numbers():
    model, feeds = residual_block()
    quick = quantised(model, feeds[1:])
    assert [node.op_type for node in quick.graph.node].count("QLinearConv") == 3
    expected, got = (open_session(m.SerializeToString(), 1).run(None, feeds[0])[0] for m in (model, quick))
    assert np.abs(got - expected).mean() < 0.02 * expected.std()


@pytest.mark.skipif(not shutil.which("valgrind"), reason="valgrind stands in for a processor without VNNI")
def test_int8_is_the_same_without_vnni(tmp_path):
    model, feeds = residual_block()
    onnx.save(quantised(model, feeds[1:]), tmp_path / "graph.onnx")
    np.save(tmp_path / "x.npy", feeds[0]["x"])
    program = """import sys, numpy; from forewarn_models.sessions import open_session
print(open_session(f"{sys.argv[1]}/graph.onnx", 1).run(None, {"x": numpy.load(f"{sys.argv[1]}/x.npy")})[0].tolist())"""
    command = [sys.executable, "-c", program, tmp_path]
    here, there = (
        json.loads(subprocess.check_output([*way, *command])) for way in ([], ["valgrind", "-q", "--tool=none"])
    )
    assert np.abs(np.subtract(here, there)).mean() < 1e-4 * np.std(here)


def test_int8_is_served_once_it_passes_and_float32_is_a_version_of_its_own(home, tmp_path):
    bundle = open_bundle(home / "model")
    assert ("gmic" in bundle.manifest.int8, bundle.manifest.gates["gmic in int8"].exams) == (True, 160)
    assert "gmic in int8" in (bundle.path / "model_card.html").read_text()
    exact = forewarn.in_float32(settings_in(home), bundle.path, tmp_path / "exact")
    assert exact.model_version != bundle.version and not list(exact.path.glob("*int8*"))
    quick = risks(home, bundle.path)
    assert 0 < np.abs(quick - risks(home, exact.path)).mean() < 0.01
    assert risks(home, bundle.path, [7, 3]).tolist() == [quick[7], quick[3]]  # whatever was scored before


def test_a_way_that_fails_its_gate_is_not_served(home, tmp_path, monkeypatch):
    monkeypatch.setitem(gate._LIMITS, "mean_change", 0)
    (tmp_path / "brief.toml").write_text(RECIPE.replace("epochs = 6", 'epochs = 1, architecture = "plain"'))
    pl.read_csv(home / "exams.csv").drop("^label_curve.*$").write_csv(table := home / "no_curve.csv")
    found = forewarn.train(settings_in(tmp_path), tmp_path / "model", tmp_path / "brief.toml", table=table)
    manifest = open_bundle(found.path).manifest
    assert (manifest.int8, manifest.recipe.preprocessing.halve_jpeg2000) == ((), False)
    assert ["mean change is" in each.why for each in found.gates.values()] == [True, True]
    assert not list(found.path.glob("*int8*"))


def test_a_processor_that_gets_the_golden_case_wrong_refuses(home, tmp_path):
    manifest = open_bundle(copy := shutil.copytree(home / "model", tmp_path / "model")).manifest
    cases = json.loads((copy / "golden.json").read_text())
    cases["scores"][0]["gmic_worse"] += 0.01
    (copy / "golden.json").write_text(json.dumps(cases))
    (copy / SEAL).unlink()
    seal_bundle(copy, manifest)
    with pytest.raises(BundleError, match="forewarn models float32"):
        risks(home, copy)


def test_jpeg2000_at_half_size_is_close_and_recorded(home):
    content = (home / "1.dcm").read_bytes()
    exact, halved, too_small = (
        preprocess(content, Preprocessing(size=size, halve_jpeg2000=halve)) / 65535
        for size, halve in ((64, False), (64, True), (160, True))
    )
    assert 0 < np.abs(exact - halved).mean() < 0.02
    assert np.array_equal(too_small, preprocess(content, Preprocessing(size=160)) / 65535)
    manifest = open_bundle(home / "model").manifest
    assert manifest.recipe.preprocessing.halve_jpeg2000 == manifest.gates["JPEG 2000 at half size"].passed


def test_a_student_is_a_version_of_its_own_and_is_held_to_its_teacher(home, tmp_path, monkeypatch):
    options = {"table": home / "exams.csv", "epochs": 10}
    found = forewarn.distill(settings_in(home), home / "model", tmp_path / "student", **options)
    assert found.gates["student"].auc_drop <= 0.01 and not list(found.path.glob("*local*"))
    assert np.corrcoef(risks(home, found.path), risks(home, home / "model"))[0, 1] > 0.9
    well, sick = (p.curve for p in forewarn.predict([home / "0.dcm", home / "1.dcm"], found.path))
    assert well["24"] < sick["24"] > sick["12"]
    monkeypatch.setattr(student, "AUC_MARGIN", -1)
    with pytest.raises(TrainingError, match="its teacher's"):
        forewarn.distill(settings_in(home), home / "model", tmp_path / "weak", **options | {"epochs": 1})
    assert not (tmp_path / "weak").exists()
