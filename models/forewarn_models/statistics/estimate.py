"""A figure with its 95% interval."""

import numpy as np
from numpy.typing import NDArray

from forewarn_schemas.documents import Strict

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Integers = NDArray[np.intp]

MIN_EVENTS = 10  # patients with an event, and patients without, below which nothing is estimated


class Estimate(Strict):
    """All three are None if the figure is not estimable."""

    value: float | None = None
    low: float | None = None
    high: float | None = None

    def __format__(self, spec: str) -> str:
        spec = spec or ".3f"
        return (
            "not estimable" if self.value is None else f"{self.value:{spec}} ({self.low:{spec}} to {self.high:{spec}})"
        )


class Curve(Strict):
    x: list[float]
    y: list[float]

    @classmethod
    def of(cls, x: Floats, y: Floats) -> Curve:
        return cls(x=np.round(x, 5).tolist(), y=np.round(y, 5).tolist())
