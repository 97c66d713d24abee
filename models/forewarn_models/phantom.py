"""Synthetic chest radiographs, whose opacities grow with a severity."""

import cv2
import numpy as np
from numpy.typing import NDArray

_DRAWN = 256  # anatomy is drawn at this size and then scaled; noise is added at full size


def chest_phantom(rng: np.random.Generator, severity: float, rows: int, columns: int) -> NDArray[np.uint16]:
    """A 12-bit frontal phantom, bone bright. `severity` runs from 0 (clear lungs) to 1."""
    return phantom_and_opacities(rng, severity, rows, columns)[0]


def phantom_and_lungs(
    rng: np.random.Generator, severity: float, rows: int, columns: int
) -> tuple[NDArray[np.uint16], NDArray[np.bool_]]:
    image, lungs, _ = _drawn(rng, severity, rows, columns)
    return image, cv2.resize(lungs, (columns, rows)) > 0.5


def phantom_and_opacities(
    rng: np.random.Generator, severity: float, rows: int, columns: int
) -> tuple[NDArray[np.uint16], NDArray[np.float32]]:
    """The phantom, and on a coarser grid how dense its drawn opacities are, from 0 to 1."""
    image, lungs, haze = _drawn(rng, severity, rows, columns)
    return image, lungs * np.minimum(haze, 0.95)


def _drawn(
    rng: np.random.Generator, severity: float, rows: int, columns: int
) -> tuple[NDArray[np.uint16], NDArray[np.float32], NDArray[np.float32]]:
    x = np.linspace(-1, 1, _DRAWN, dtype=np.float32)
    y = x[:, None]
    zoom = rng.uniform(0.92, 1.08)
    x, y = (x - rng.normal(0, 0.03)) * zoom, (y - rng.normal(0, 0.03)) * zoom

    def ellipse(cx: float, cy: float, rx: float, ry: float, edge: float = 0.08) -> NDArray[np.float32]:
        across, down = ((x - cx) / rx).astype(float), ((y - cy) / ry).astype(float)
        inside = (1 - np.sqrt(across**2 + down**2).astype(np.float32)) / edge
        return np.asarray(np.clip(inside, 0, 1), dtype=np.float32)

    heart = ellipse(0.12, 0.28, rng.uniform(0.22, 0.3), 0.26, 0.25)
    lungs = (ellipse(-0.38, -0.05, 0.3, 0.62, 0.2) + ellipse(0.38, -0.05, 0.3, 0.62, 0.2)) * (1 - heart)
    ribs = np.clip(np.sin(rng.uniform(22, 26) * (y - 0.35 * x**2)), 0, 1) ** 2
    spine = np.exp(-((x / 0.07) ** 2))
    haze = np.zeros_like(lungs)
    for _ in range(rng.poisson(0.3 + 11 * severity)):
        side, radius = rng.choice([-1, 1]), rng.uniform(0.1, 0.2)
        haze += 0.45 * ellipse(side * rng.uniform(0.25, 0.58), rng.uniform(-0.4, 0.45), radius, 1.2 * radius, 0.9)
    body = ellipse(0, 0.2, 0.88, 1.25, 0.15)
    anatomy = 0.08 + body * (0.58 + 0.2 * spine + 0.06 * ribs) - 0.45 * lungs * (1 - np.minimum(haze, 0.95))

    image = cv2.resize(anatomy.astype(np.float32), (columns, rows), interpolation=cv2.INTER_CUBIC)
    exposed = image * rng.uniform(0.85, 1.05) + 0.008 * rng.standard_normal((rows, columns), dtype=np.float32)
    return np.asarray(np.clip(exposed, 0, 1) * 4095, dtype=np.uint16), lungs, haze
