import numpy as np
import torch
from sklearn.metrics import roc_auc_score

from forewarn_models.phantom import chest_phantom
from forewarn_models.serving import ServedNetwork
from forewarn_models.training.export import check_export, export_network
from forewarn_models.training.gmic import Gmic, window_loss
from forewarn_models.training.loop import train_network
from forewarn_schemas.recipe import load_recipe


def test_a_network_learns_from_pixels_and_is_served_as_trained(tmp_path):
    """Runs on the GPU where there is one."""
    recipe, rng = load_recipe("demo"), np.random.default_rng(0)
    labels = np.arange(160) % 2 * 1.0
    tensors = [chest_phantom(rng, label, 128, 128) * 16 for label in labels]
    paths = [tmp_path / f"{number}.npy" for number in range(96)]
    for path, tensor in zip(paths, tensors, strict=False):
        np.save(path, tensor)
    torch.manual_seed(0)
    network = Gmic(recipe.gmic.model_copy(update={"epochs": 6}), 1)
    train_network(network, window_loss, paths, labels[:96, None], recipe.augmentation, rng, lambda done, total: None)
    export_network(network, tmp_path, "gmic")
    served = ServedNetwork(tmp_path, "gmic", network.spec, 1)
    assert check_export(network, served, tensors[96:100]) < 1e-4
    assert roc_auc_score(labels[96:], [served.read(tensor).outputs[0] for tensor in tensors[96:]]) > 0.9
