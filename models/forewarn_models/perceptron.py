"""A small served network, as plain arrays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from forewarn_models.fusion import Floats

_ORDERS = 16  # each is also taken backwards


def shapley(model: Callable[[Floats], Floats], rows: Floats, usual: Floats, groups: Sequence[int]) -> Floats:
    """Each group's SHAP value against the rows `usual`, then the base value. They add up to the output exactly.

    `groups` numbers each column's group. Orders are drawn as by Strumbelj and Kononenko (2014), from a fixed seed.
    """
    count, rng = max(groups) + 1, np.random.default_rng(0)
    found, draws = np.zeros((len(rows), count + 1)), max(_ORDERS, len(usual))
    for draw in range(draws):
        forwards = rng.permutation(count)
        for place in (forwards, count - 1 - forwards):
            present = np.arange(count + 1)[:, None] > place[list(groups)]
            mixed = np.where(present[:, None], rows, usual[draw % len(usual)])
            outputs = model(mixed.reshape(-1, rows.shape[1])).reshape(count + 1, len(rows))
            found += np.vstack([np.diff(outputs, axis=0)[place], outputs[0]]).T
    return found / (2 * draws)


@dataclass(frozen=True)
class Layers:
    """Its first inputs are variables: a gap gets its `fill`, and each runs straight between `knots` to a score."""

    fill: Floats
    knots: Floats
    scores: Floats
    weights: Sequence[Floats]  # a layer's last row is its bias

    def __call__(self, rows: Floats) -> Floats:
        """Log-odds."""
        variables = np.where(np.isnan(rows[:, : len(self.fill)]), self.fill, rows[:, : len(self.fill)])
        shaped = [np.interp(*each) for each in zip(variables.T, self.knots, self.scores, strict=True)]
        values = np.column_stack([*shaped, rows[:, len(self.fill) :]])
        for number, layer in enumerate(self.weights):
            # Unlike a matrix product, this gives a row the same bits whatever rows are beside it.
            values = np.einsum("ri,io->ro", np.maximum(values, 0) if number else values, layer[:-1]) + layer[-1]
        return values[:, 0]

    def contributions(self, rows: Floats) -> Floats:
        """Against a patient with the median of everything, since a bundle holds no patient's row."""
        return shapley(self, rows, self.fill[None], range(len(self.fill)))

    def save(self, path: Path) -> None:
        np.savez(path, self.fill, self.knots, self.scores, *self.weights)

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as arrays:
            fill, knots, scores, *weights = arrays.values()
        return cls(fill, knots, scores, weights)
