"""The National Early Warning Score 2 (Royal College of Physicians, 2017), from a score's own features.

Consciousness is not among the variables, and saturation is read on scale 1. A missing part scores nothing.
"""

from collections.abc import Mapping

import numpy as np

from forewarn_models.fusion import Floats

# Per part: the highest value of each band but the last, the points of every band, and the decimals charted.
PARTS: dict[str, tuple[tuple[float, ...], tuple[int, ...], int]] = {
    "respiratory_rate": ((8, 11, 20, 24), (3, 1, 0, 2, 3), 0),
    "spo2": ((91, 93, 95), (3, 2, 1, 0), 0),
    "supplemental_oxygen": ((0,), (0, 2), 0),
    "systolic_bp": ((90, 100, 110, 219), (3, 2, 1, 0, 3), 0),
    "heart_rate": ((40, 50, 90, 110, 130), (3, 1, 0, 1, 2, 3), 0),
    "temperature": ((35, 36, 38, 39), (3, 1, 0, 1, 2), 1),
}


def news2(features: Mapping[str, Floats]) -> Floats:
    """NaN where every part is missing."""
    points = np.array(
        [
            np.where(
                np.isnan(features[name]),
                np.nan,
                np.take(scores, np.searchsorted(edges, features[name].round(decimals))),
            )
            for name, (edges, scores, decimals) in PARTS.items()
        ]
    )
    return np.asarray(np.where(np.isnan(points).all(axis=0), np.nan, np.nansum(points, axis=0)))
