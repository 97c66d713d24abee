"""GMIC's choice of patches. Training and scoring both call this."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from forewarn_schemas.parts import STRIDE


def locate_patches(saliency: NDArray[np.float32], count: int, patch_size: int) -> NDArray[np.int64]:
    """The top-left pixels (row, column) of the most salient windows of `saliency`, shaped (class, row, column)."""
    maps = saliency.astype(np.float64)
    maps -= maps.min(axis=(1, 2), keepdims=True)
    spans = maps.max(axis=(1, 2), keepdims=True)
    remaining = (maps / np.where(spans > 0, spans, 1)).sum(axis=0)
    cells = patch_size // STRIDE
    corners = np.empty((count, 2), dtype=np.int64)
    for corner in corners:
        sums = sliding_window_view(remaining, (cells, cells)).sum(axis=(2, 3))
        corner[:] = row, column = np.unravel_index(sums.argmax(), sums.shape)
        remaining[row : row + cells, column : column + cells] = 0
    return corners * STRIDE


def cut_patches(image: NDArray[np.float32], corners: NDArray[np.int64], side: int) -> NDArray[np.float32]:
    return np.stack([image[row : row + side, column : column + side] for row, column in corners])
