"""A served survival forest, as plain arrays."""

from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Self

import numpy as np

from forewarn_models.fusion import Floats
from forewarn_models.statistics.estimate import Integers


@dataclass(frozen=True)
class Trees:
    """The nodes of all trees, in one list. A leaf is its own child."""

    fill: Floats  # what stands in for each missing input
    roots: Integers
    inputs: Integers
    thresholds: Floats
    children: Integers  # at or below the threshold, and above it
    risks: Floats  # by each hour

    def __call__(self, rows: Floats) -> Floats:
        rows, nodes = np.where(np.isnan(rows), self.fill, rows), np.tile(self.roots, (len(rows), 1))
        while True:
            above = np.take_along_axis(rows, self.inputs[nodes], axis=1) > self.thresholds[nodes]
            if np.array_equal(following := self.children[nodes, above.astype(np.intp)], nodes):
                return np.asarray(sum(self.risks[leaves] for leaves in nodes.T) / len(self.roots))
            nodes = following

    def save(self, path: Path) -> None:
        np.savez(path, *astuple(self))

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as arrays:
            return cls(*arrays.values())
