"""The exams that training works on."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from forewarn_models.fusion import Floats
from forewarn_schemas.statuses import Part


@dataclass(frozen=True)
class Exams:
    """A row per exam. Labels have a column per target, and NaN where there is no mature label."""

    patients: NDArray[np.str_]
    parts: NDArray[np.str_]
    times: NDArray[np.datetime64]
    is_first: NDArray[np.bool_]  # of its stay
    tensors: list[list[Path]]
    features: Floats
    labels: Floats
    curve_labels: Floats

    def rows(self, part: Part) -> NDArray[np.intp]:
        return np.flatnonzero(self.parts == part)
