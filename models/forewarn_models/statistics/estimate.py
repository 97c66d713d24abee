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

    @classmethod
    def of(cls, draws: Floats) -> "Estimate":
        """The percentile interval. `draws` starts with the sample's own value."""
        defined = draws[1:][np.isfinite(draws[1:])]
        if not np.isfinite(draws[0]) or len(defined) < 0.95 * (len(draws) - 1):
            return cls()
        low, high = np.quantile(defined, [0.025, 0.975])
        return cls(value=draws[0], low=low, high=high)

    @classmethod
    def of_ratio(cls, above: Floats, below: Floats) -> "Estimate":
        with np.errstate(divide="ignore", invalid="ignore"):
            return cls.of(above / below)

    @classmethod
    def of_share(cls, part: Floats, whole: Floats, patients: int) -> "Estimate":
        """A share of none or all never varies between draws, so it takes the exact binomial limit for its patients."""
        if patients < MIN_EVENTS:
            return cls()
        limit = 0.025 ** (1 / patients)
        if part[0] == whole[0]:
            return cls(value=1, low=limit, high=1)
        return cls(value=0, low=0, high=1 - limit) if part[0] == 0 else cls.of_ratio(part, whole)

    def __format__(self, spec: str) -> str:
        spec = spec or ".3f"
        return (
            "not estimable" if self.value is None else f"{self.value:{spec}} ({self.low:{spec}} to {self.high:{spec}})"
        )


class Curve(Strict):
    x: list[float]
    y: list[float]

    @classmethod
    def of(cls, x: Floats, y: Floats) -> "Curve":
        return cls(x=np.round(x, 5).tolist(), y=np.round(y, 5).tolist())
