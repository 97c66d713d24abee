"""These run on the GPU where there is one."""

import cv2
import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from forewarn_models.phantom import phantom_and_opacities
from forewarn_models.radiograph.tensor import network_input
from forewarn_models.training.export import check_export, export_network
from forewarn_models.training.gmic import window_loss
from forewarn_models.training.loop import predict
from forewarn_models.training.networks import seeded_training
from forewarn_schemas.recipe import load_recipe

RECIPE = load_recipe("demo", {"gmic": {"epochs": 6}})
LABELS = np.arange(400) % 2 * 1.0
FITTED = 128


@pytest.fixture(scope="module")
def phantoms(tmp_path_factory):
    """Files of tensors, and where each one's opacities were drawn."""
    folder, rng, opacities = tmp_path_factory.mktemp("phantoms"), np.random.default_rng(0), []
    for number, label in enumerate(LABELS):
        pixels, drawn = phantom_and_opacities(rng, 0.6 * label, 128, 128)
        np.save(folder / f"{number}.npy", pixels * 16)
        opacities.append(drawn)
    return [folder / f"{number}.npy" for number in range(len(LABELS))], opacities


def fitted(paths, labels):
    return seeded_training(RECIPE.gmic, window_loss, paths[:FITTED], labels[:FITTED, None], RECIPE, 0, lambda *_: None)


def test_a_network_learns_the_opacities_and_is_served_as_trained(phantoms, tmp_path):
    paths, opacities = phantoms
    network = fitted(paths, LABELS)
    served = export_network(network, tmp_path, "gmic")
    assert check_export(network, served, map(np.load, paths[-4:])) < 1e-4
    readings = [served.read(network_input(np.load(path), 128)) for path in paths[FITTED:]]
    assert roc_auc_score(LABELS[FITTED:], [reading.outputs[0] for reading in readings]) > 0.9

    hits, chances = [], []
    for reading, drawn in list(zip(readings, opacities[FITTED:], strict=True))[1::2]:
        cells = cv2.resize(drawn, reading.saliency[0].shape, interpolation=cv2.INTER_AREA) > 0.02
        hits.append(cells.flat[reading.saliency[0].argmax()])
        chances.append(cells.mean())
    print(f"The most salient cell holds an opacity in {np.mean(hits):.0%}; a random one in {np.mean(chances):.0%}.")
    assert np.mean(hits) > 2 * np.mean(chances)


def test_shuffled_labels_teach_nothing(phantoms):
    shuffled = np.random.default_rng(1).permutation(LABELS)
    auc = roc_auc_score(shuffled[FITTED:], predict(fitted(phantoms[0], shuffled), phantoms[0][FITTED:])[:, 0])
    print(f"Held-out AUC with shuffled labels: {auc:.3f}")
    assert auc == pytest.approx(0.5, abs=0.09)
