"""Growing a random survival forest (Ishwaran et al., 2008) on the hours of a risk curve."""

import math

import numpy as np

from forewarn_models.forest import Trees
from forewarn_models.fusion import Floats, risk_curve
from forewarn_models.training.inputs import imputed, median
from forewarn_schemas.parts import Forest

_CUTS = 16  # tried for each input
_MOST_ROWS, _MOST_LEAVES = 20_000, 200  # of one tree


def intervals(labels: Floats) -> Floats:
    """For each row and interval: whether it was at risk throughout or until its event, and whether it had it then.

    `labels` says whether there was an event by each hour, and is NaN from where follow-up ended.
    """
    events = np.nan_to_num(labels)
    at_risk = ~np.isnan(labels) & (events.cumsum(axis=1) - events == 0)
    return np.stack([at_risk, events * at_risk], axis=1).astype(np.float64)


def log_rank(left: Floats, whole: Floats) -> Floats:
    """The chi-square of a group against the rest, from their sums of `intervals`."""
    (own, own_events), (everyone, events) = np.moveaxis(left, -2, 0), whole
    share = own / np.maximum(everyone, 1)
    variance = (share * (1 - share) * events * (everyone - events) / np.maximum(everyone - 1, 1)).sum(axis=-1)
    return np.asarray((own_events - share * events).sum(axis=-1) ** 2 / np.maximum(variance, 1e-9))


def _best_split(rows: Floats, spans: Floats, least: int, rng: np.random.Generator) -> tuple[int, float] | None:
    if len(rows) < 2 * least or not spans[:, 1].any():
        return None
    tried = rng.choice(rows.shape[1], math.isqrt(rows.shape[1] - 1) + 1, replace=False)
    ordered = np.sort(values := rows[:, tried], axis=0)
    places = np.linspace(least, len(rows) - least, _CUTS).astype(int)
    cuts = (ordered[places - 1] + ordered[places]) / 2
    below = (values[:, None] <= cuts).reshape(len(rows), -1)
    sums = (below.T @ spans.reshape(len(rows), -1)).reshape(-1, *spans.shape[1:])
    merits = log_rank(sums, spans.sum(axis=0)) * (below.sum(axis=0) <= len(rows) - least)
    best = int(merits.argmax())
    return (int(tried[best % len(tried)]), float(cuts.flat[best])) if merits[best] > 0 else None


def grow_forest(inputs: Floats, labels: Floats, spec: Forest, seed: int) -> Trees:
    """Each leaf holds its rows' Kaplan-Meier risks. Each tree fills the gaps anew, so none learns from them."""
    rng, followed = np.random.default_rng(seed), intervals(labels)
    usable = np.flatnonzero(followed[:, 0].any(axis=1))
    roots, nodes = [], list[tuple[int, float, tuple[int, int], Floats]]()

    def grow(rows: Floats, spans: Floats, least: int) -> int:
        at_risk, events = spans.sum(axis=0)
        nodes.append((0, 0.0, (own := len(nodes), own), risk_curve(events / np.maximum(at_risk, 1))))
        if split := _best_split(rows, spans, least, rng):
            below = rows[:, split[0]] <= split[1]
            children = grow(rows[below], spans[below], least), grow(rows[~below], spans[~below], least)
            nodes[own] = (*split, children, nodes[own][3])
        return own

    for _ in range(spec.trees):
        drawn = rng.choice(usable, min(len(usable), _MOST_ROWS))
        roots.append(grow(imputed(inputs[drawn], rng), followed[drawn], max(spec.min_leaf, len(drawn) // _MOST_LEAVES)))
    fill = np.array([median(column) for column in inputs.T])
    return Trees(fill, np.array(roots), *map(np.array, zip(*nodes, strict=True)))
