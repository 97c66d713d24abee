"""Training a recipe's networks on its development exams, and exporting the members."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from forewarn_models.bundle import Trial
from forewarn_models.ensemble import part_title
from forewarn_models.fusion import Floats, risk_curve
from forewarn_models.radiograph.augmentation import views
from forewarn_models.radiograph.tensor import network_input
from forewarn_models.statistics.estimate import Integers
from forewarn_models.training.calibration import merit
from forewarn_models.training.exams import Exams
from forewarn_models.training.export import check_export, export_network
from forewarn_models.training.gate import MIN_EXAMS
from forewarn_models.training.gmic import JointLoss, Loss, Model, curve_loss, window_loss
from forewarn_models.training.loop import DivergedError, predict, train_network
from forewarn_models.training.perceptron import standardised
from forewarn_models.training.search import select
from forewarn_models.training.weights import build, read_checkpoint, write_checkpoint
from forewarn_schemas.parts import Network
from forewarn_schemas.recipe import Augmentation, Recipe
from forewarn_schemas.statuses import Part

Progress = Callable[[str, int, int], None]
_WEIGHTS = "weights.safetensors"
_PARITY_IMAGES, _RANGE_IMAGES = 4, 48


def seeded_training(
    spec: Network,
    loss: Loss,
    tensors: list[Path],
    labels: Floats,
    recipe: Recipe,
    run: int,
    report: Callable[[int, int], None],
) -> Model:
    rng = np.random.default_rng([recipe.seed, run])
    torch.manual_seed(int(rng.integers(2**31)))
    model = build(spec, loss.targets if isinstance(loss, JointLoss) else labels.shape[1], spec.start)
    train_network(model, loss, tensors, labels, recipe.augmentation, rng, report)
    return model


def trained(
    name: str, spec: Network, recipe: Recipe, exams: Exams, run: int, report: Callable[[int, int], None]
) -> Model:
    tensors, labels = exams.images(name)
    if not (recipe.joint and recipe.joint.together):
        return seeded_training(spec, curve_loss if name == "drc" else window_loss, tensors, labels, recipe, run, report)
    torch.manual_seed(recipe.seed + run)
    variables = np.repeat(
        standardised(exams.features, np.random.default_rng(run)), list(map(len, exams.tensors)), axis=0
    )
    loss = JointLoss(build(spec, 1).width + variables.shape[1], recipe.joint.hidden, labels.shape[1])
    return seeded_training(spec, loss, tensors, np.hstack([labels, variables]), recipe, run, report)


def exam_predictions(name: str, model: Model, exams: Exams) -> Floats:
    """A probability per target, or the risk by each hour of the curve."""
    outputs, counts = predict(model, exams.images(name)[0]), np.array(list(map(len, exams.tensors)))
    risks = risk_curve(outputs) if name == "drc" else outputs
    return np.asarray(np.add.reduceat(risks, counts.cumsum() - counts) / counts[:, None])


def fit_network(
    name: str, recipe: Recipe, exams: Exams, folder: Path, work: Path, progress: Progress
) -> tuple[int, tuple[Trial, ...], float]:
    """How many members were exported to `folder`, the search, and the greatest difference of ONNX from PyTorch."""
    development, spec = exams.imaged(Part.DEVELOPMENT), recipe.networks[name]
    runs = recipe.search.configurations * recipe.search.splits or 1

    def attempt(tried: Network, fitted: Integers, held: Integers, home: Path, run: int) -> float | None:
        def report(done: int, total: int) -> None:
            progress(f"Training {part_title(recipe, name)}", run * total + done, runs * total)

        try:
            model, unseen = trained(name, tried, recipe, development[fitted], run, report), development[held]
            write_checkpoint(model, home / _WEIGHTS)
            labels = unseen.curve_labels if name == "drc" else unseen.image_labels
            return merit(exam_predictions(name, model, unseen), labels) if len(held) else None
        except DivergedError:
            if not len(held):
                raise
            return None

    members, trials = select(spec, recipe, development, work / name, attempt)
    differences = []
    for number, home in enumerate(members):
        model = build(spec, development.images(name)[1].shape[1]).eval()
        model.load_state_dict(read_checkpoint(home / _WEIGHTS))
        differences.append(export_member(model, name, number, recipe, exams, folder))
        progress(f"Exporting {part_title(recipe, name)}", number + 1, len(members))
    return len(members), trials, max(differences)


def typical_images(tensors: Sequence[Path], size: int, augmentation: Augmentation) -> list[NDArray[np.float32]]:
    """Spread over `tensors`, and augmented as often as served views are."""
    images = (network_input(np.load(path), size) for path in tensors[:: -(-len(tensors) // _RANGE_IMAGES)])
    return [list(views(image, augmentation))[number % augmentation.at_test] for number, image in enumerate(images)]


def export_member(model: Model, name: str, number: int, recipe: Recipe, exams: Exams, folder: Path) -> float:
    """In int8 too, if the gate could pass it. Gives the greatest difference of ONNX from PyTorch."""
    held = np.flatnonzero((exams.parts == Part.CALIBRATION) & exams.is_exam)
    tensors, _ = exams.imaged(Part.DEVELOPMENT).images(name)
    is_tried = recipe.precision != "float32" and len(held) >= MIN_EXAMS
    served = export_network(
        model, folder, name, number, typical_images(tensors, model.spec.size, recipe.augmentation) if is_tried else ()
    )
    return check_export(model, served, map(np.load, exams[held[:_PARITY_IMAGES]].images(name)[0]))
