"""`models import`, on files made here in the released layout, against a plain PyTorch reading of that layout."""

import os
import pickle

import lightgbm
import numpy as np
import pytest
import torch
import torchvision
from PIL import Image
from torch import nn

import forewarn
from forewarn_models.bundle import open_bundle
from forewarn_models.ensemble import Ensemble
from forewarn_models.phantom import chest_phantom
from forewarn_models.radiograph import preprocess
from forewarn_schemas.errors import ConfigError

LABS = ["ALBUMIN", *(f"LAB{number}" for number in range(1, 24))]
NAMES = ["age", "BMI", "DBP", "HR", "Resp", "SBP", "SpO2", "Temp", "Weight"]
NAMES += [f"{lab}_{end}_12" for end in ("max", "min") for lab in LABS] + ["flag.supplemental_O2"]
WINDOWS = (24, 48, 72, 96)


class Released(nn.Module):
    def __init__(self, trunk, outputs):
        super().__init__()
        self.global_network, self.local_network = trunk(), torchvision.models.resnet18()
        self.sm_transformer, self.fusion_dnn = (
            nn.Conv2d(512, outputs, 1, bias=False),
            nn.Linear(1024, outputs, bias=False),
        )
        shapes = {
            "mil_attn_U": (512, 128),
            "mil_attn_V": (512, 128),
            "mil_attn_w": (128, 1),
            "classifier_linear": (512, outputs),
        }
        self.attention_module = nn.ModuleDict({name: nn.Linear(*shape, bias=False) for name, shape in shapes.items()})

    def forward(self, image):
        image, heads = image.repeat(1, 3, 1, 1), self.attention_module
        features = nn.Sequential(*list(self.global_network.children())[:-2])(image)
        maps = self.sm_transformer(features).sigmoid()[0].flatten(1)
        low, high = maps.aminmax(dim=1, keepdim=True)
        left, patches = ((maps - low) / (high - low)).sum(0).reshape(1, *features.shape[2:]).detach(), []
        for _ in range(6):
            means = nn.functional.avg_pool2d(left, 7, 1)[0]
            row, column = divmod(int(means.argmax()), len(means))
            left[0, row : row + 7, column : column + 7] = 0
            patches.append(image[0, :, 32 * row : 32 * row + 224, 32 * column : 32 * column + 224])
        vectors = nn.Sequential(*list(self.local_network.children())[:-1])(torch.stack(patches)).flatten(1)
        attention = heads.mil_attn_w(heads.mil_attn_U(vectors).sigmoid() * heads.mil_attn_V(vectors).tanh()).softmax(0)
        return self.fusion_dnn(torch.cat([features.amax((2, 3))[0], (attention * vectors).sum(0)])).sigmoid()


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@torch.no_grad()
def test_an_imported_bundle_gives_the_released_models_outputs(tmp_path):
    rng, folder = np.random.default_rng(0), tmp_path / "released"
    folder.mkdir()
    pixels = chest_phantom(rng, 0.6, 2900, 3200) * 8 + 500
    Image.fromarray(pixels).save(tmp_path / "chest.png", compress_level=0)
    framed = np.pad(pixels[:, 64:-64] / np.float32(pixels.max()), [(86, 86), (0, 0)])
    image = torch.from_numpy(np.array(Image.fromarray(framed).resize((1024, 1024), Image.Resampling.BILINEAR)))[
        None, None
    ]
    torch.manual_seed(0)
    expected = {}
    for name, trunk, outputs, seen in (
        ("a.p", torchvision.models.resnet18, 4, image),
        ("b.p", torchvision.models.resnet34, 9, image[..., ::2, ::2]),
    ):
        network = Released(trunk, outputs)
        torch.optim.swa_utils.update_bn([seen], network)
        expected[outputs] = network.eval()(seen).numpy()
        torch.save(network.state_dict(), folder / name)
    inputs, boosters = rng.normal(100, 60, (400, 58)), {}
    for window in WINDOWS:
        labels = inputs[:, [7, 8, 9 + 12, 57]].sum(axis=1) + rng.normal(0, window, 400) > 400
        boosters[window] = lightgbm.train(
            {"objective": "binary", "verbosity": -1}, lightgbm.Dataset(inputs, labels), 30
        )
        (folder / f"gbm_{window}h.pkl").write_bytes(pickle.dumps([Trap(tmp_path / "sprung"), boosters[window]]))
    (folder / "names.pkl").write_bytes(pickle.dumps(NAMES))

    bundle = open_bundle(forewarn.import_model([folder], tmp_path / "model").path)
    assert not (tmp_path / "sprung").exists()
    ensemble = Ensemble(bundle.path, bundle.manifest, 1)
    images = [ensemble.outputs(preprocess((tmp_path / "chest.png").read_bytes(), bundle.manifest.recipe.preprocessing))]
    scores, alone = (
        ensemble.score(images, {"temperature": 38, "weight": 80, "ldh_max": 150}),
        ensemble.score(images, {}),
    )
    theirs = np.zeros((1, 58))
    theirs[0, [7, 8, 9 + 12]] = 100.4, 176.37, 150
    assert [scores[f"gbm_{w}"] for w in WINDOWS] == pytest.approx([boosters[w].predict(theirs).item() for w in WINDOWS])
    assert [scores[f"gmic_{w}"] for w in WINDOWS] == pytest.approx(expected[4], abs=1e-3)
    assert [v for name, v in scores.items() if "curve" in name] == pytest.approx(
        1 - expected[9].cumprod()[:8], abs=1e-3
    )
    assert alone["risk_24"] == pytest.approx(0.74 * expected[4][0] + 0.26 * 0.41, abs=1e-3)
    with pytest.raises(ConfigError, match="not probabilities"):
        forewarn.promote(forewarn.load_settings(store=tmp_path / "store"), bundle.path)


def test_a_checkpoint_that_holds_code_is_refused_unrun(tmp_path):
    torch.save({"weights": Trap(tmp_path / "sprung")}, tmp_path / "gmic.pt")
    with pytest.raises(ConfigError, match="never runs pickled code"):
        forewarn.import_model([tmp_path / "gmic.pt"], tmp_path / "model")
    assert [path.name for path in tmp_path.iterdir()] == ["gmic.pt"]
