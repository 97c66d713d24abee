"""`forewarn models import`."""

from collections.abc import Sequence
from pathlib import Path

from forewarn.training.job import TrainSummary
from forewarn.training.sealing import seal
from forewarn.training.workshop import check_libraries, check_new
from forewarn_models.bundle import building


def import_model(sources: Sequence[Path | str], out: Path | str) -> TrainSummary:
    """A bundle from the paper's released checkpoints: files, or folders of them. No pickled code is run."""
    target = check_new(out)
    check_libraries()
    from forewarn_models.training.released import import_released

    with building(target) as folder:
        bundle = seal(folder, import_released([Path(source) for source in sources], folder))
    return TrainSummary.of(bundle, target)
