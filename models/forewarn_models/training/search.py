"""The paper's Algorithm 1: random search, Monte Carlo splits by patient, and the best configurations' models kept."""

import json
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np

from forewarn_models.bundle import Trial
from forewarn_models.statistics.estimate import Integers
from forewarn_models.training.exams import ClinicalRows
from forewarn_models.training.split import deal
from forewarn_schemas.documents import validated
from forewarn_schemas.errors import TrainingError
from forewarn_schemas.parts import Boosting, Network, Perceptron, Range
from forewarn_schemas.recipe import Recipe

# Train on some rows, save the model in a folder, and return its merit on other rows. The arguments are the
# configuration, both sets of rows, the folder, and the number of the run.
type Attempt[Spec] = Callable[[Spec, Integers, Integers, Path, int], float | None]
_MERIT = "merit.json"


def _draw(spec: Network | Boosting | Perceptron, rng: np.random.Generator) -> dict[str, float]:
    values = {}
    for name, span in sorted(spec.ranges.items()):
        whole = isinstance(getattr(spec, name), int) and name in ("trees", "leaves")
        if not isinstance(span, Range):
            value = rng.choice(span)
        elif span.log:
            value = span.low * (span.high / span.low) ** rng.random()
        else:
            value = rng.uniform(span.low - whole / 2, span.high + whole / 2)
        values[str(name)] = round(value) if whole else float(f"{value:.3g}")
    return values


def select[Spec: (Network, Boosting | Perceptron)](
    spec: Spec, recipe: Recipe, rows: ClinicalRows, work: Path, attempt: Attempt[Spec]
) -> tuple[list[Path], tuple[Trial, ...]]:
    """The members' folders, and the search's record. `rows` are development patients'. Finished runs are not redone."""
    search, everyone = recipe.search, np.arange(len(rows.patients))

    def run(spec: Spec, held: np.ndarray, number: int) -> float | None:
        folder = work / str(number)
        if not (folder / _MERIT).exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            (folder / "draft").write_text(json.dumps(attempt(spec, everyone[~held], everyone[held], folder, number)))
            (folder / "draft").replace(folder / _MERIT)
        merit: float | None = json.loads((folder / _MERIT).read_bytes())
        return merit

    if not search.configurations:
        run(spec, everyone < 0, 0)
        return [work / "0"], ()

    # Every configuration meets the same splits, so that their merits differ by configuration and not by luck.
    shares = {False: 1 - search.validation, True: search.validation}
    splits = [np.array(deal(rows.patients, rows.labels, shares, (recipe.seed, j))) for j in range(search.splits)]
    if search.folds:
        dealt = deal(rows.patients, rows.labels, dict.fromkeys(range(search.splits), 1 / search.splits), recipe.seed)
        splits = [np.array(dealt) == fold for fold in range(search.splits)]
    trials: list[Trial] = []
    for number in range(search.configurations):
        values = _draw(spec, np.random.default_rng([recipe.seed, number]))
        tried = validated(type(spec), spec.model_dump() | values, "The recipe's ranges")
        merits = [run(tried, held, number * search.splits + j) for j, held in enumerate(splits)]
        trials.append(Trial(values=values, merits=tuple(merits)))
        totals = {i: sum(filter(None, trial.merits)) for i, trial in enumerate(trials) if None not in trial.merits}
        best = sorted(totals, key=lambda i: -totals[i])[: search.keep]
        members = [work / str(i * search.splits + j) for i in best for j in range(search.splits)]
        for run_number in range((number + 1) * search.splits):
            if (folder := work / str(run_number)) not in members:
                for file in folder.iterdir():
                    if file.name != _MERIT:
                        file.unlink()
    if not best:
        raise TrainingError("Every configuration of the search diverged; lower the range of `learning_rate`.")
    return members, tuple(trial.model_copy(update={"kept": i in best}) for i, trial in enumerate(trials))
