"""The exams that training works on."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from forewarn_models.fusion import Floats
from forewarn_schemas.statuses import Part


@dataclass(frozen=True)
class ClinicalRows:
    """Labels have a column per target, and NaN where there is no mature label."""

    patients: NDArray[np.str_]
    features: Floats
    labels: Floats


@dataclass(frozen=True)
class Exams(ClinicalRows):
    parts: NDArray[np.str_]
    times: NDArray[np.datetime64]  # NaT where unknown
    settings: NDArray[np.str_]
    is_first: NDArray[np.bool_]  # of its stay
    tensors: list[list[Path]]
    halved: list[list[Path]]  # the same with JPEG 2000 decoded at half size; empty where that changes nothing
    curve_labels: Floats
    image_labels: Floats  # what the image network learns in place of `labels`
    is_exam: NDArray[np.bool_]  # and not a later rescoring of one

    def rows(self, part: Part) -> NDArray[np.intp]:
        return np.flatnonzero(self.parts == part)

    def imaged(self, part: Part) -> Exams:
        return self[np.flatnonzero((self.parts == part) & self.is_exam)]

    def __getitem__(self, rows: NDArray[np.intp]) -> Exams:
        def chosen(every: Any) -> Any:
            return [every[row] for row in rows] if isinstance(every, list) else every[rows]

        return Exams(**{name: chosen(every) for name, every in vars(self).items()})

    def images(self, network: str) -> tuple[list[Path], Floats]:
        """Every image, with its exam's labels for one network."""
        labels = self.curve_labels if network == "drc" else self.image_labels
        return [path for paths in self.tensors for path in paths], np.repeat(
            labels, list(map(len, self.tensors)), axis=0
        )
