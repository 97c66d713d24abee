"""The paper's preprocessing: normalise, crop the black border, crop the centre, resize."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from forewarn_models.radiograph.raster import MIN_SIDE, WORDS, Raster, RefusedImageError
from forewarn_schemas.statuses import Reason

WHITE = WORDS - 1
_MAX_BORDERS = 4  # frames within frames, such as padding around a collimator's shadow
_MIN_LEVELS = 8
_RELEASED_SIDE = 3072
_MIN_CONTENT = 0.05  # the share of the tensor that must differ from its commonest grey


def to_tensor(raster: Raster, size: int) -> NDArray[np.uint16]:
    return resize(centre_square(raster)[0], size)


def centre_square(raster: Raster) -> tuple[NDArray[np.uint16], int, int]:
    """With its first row and column in the image. Inside the border, the darkest becomes 0 and the brightest 65,535."""
    brightness = raster.brightness[: int(raster.words.max()) + 1]
    is_padding = np.isnan(brightness)
    levels, rank_of = np.unique(np.where(is_padding, -np.inf, brightness), return_inverse=True)
    inside, darkest, corner = _crop_borders(_look_up(raster.words, rank_of))
    brightest = int(inside.max())
    if darkest == 0 and is_padding.any() and brightest > 0:
        darkest = int(inside.min(where=inside > 0, initial=brightest))
    if darkest == brightest or min(inside.shape) < MIN_SIDE:
        raise RefusedImageError(Reason.FLAT, "the image is blank")
    low, high = levels[darkest], levels[brightest]
    greys = np.rint((np.clip(levels, low, high) - low) / (high - low) * WHITE)

    side = min(inside.shape)
    top, left = ((length - side) // 2 for length in inside.shape)
    square = inside[top : top + side, left : left + side]
    _look_up(square, greys, square)
    sample = square[:: -(-side // 128), :: -(-side // 128)]
    _, counts = np.unique(sample, return_counts=True)
    if len(counts) < _MIN_LEVELS or counts.max() > (1 - _MIN_CONTENT) * sample.size:
        raise RefusedImageError(Reason.FLAT, "the image is almost blank")
    return square, corner[0] + top, corner[1] + left


def to_released_tensor(raster: Raster, size: int, from_zero: bool) -> NDArray[np.uint16]:
    """As the released checkpoints expect: divided by the maximum, cropped or padded to 3072 pixels, and resized."""
    shown = raster.brightness.astype(np.float32)[raster.words]
    shown = np.nan_to_num(shown - (0 if from_zero else np.nanmin(shown)))
    left, top = (int((length - _RELEASED_SIDE) / 2) for length in shown.shape[::-1])
    framed = Image.fromarray(shown / shown.max()).crop((left, top, left + _RELEASED_SIDE, top + _RELEASED_SIDE))
    return np.asarray(np.rint(np.asarray(framed.resize((size, size), Image.Resampling.BILINEAR)) * WHITE), np.uint16)


def _look_up(
    words: NDArray[np.uint16], table: NDArray[Any], out: NDArray[np.uint16] | None = None
) -> NDArray[np.uint16]:
    return np.asarray(cv2.LUT(words, np.pad(table.astype(np.uint16), (0, WORDS - len(table))), dst=out), np.uint16)


def _crop_borders(ranks: NDArray[np.uint16]) -> tuple[NDArray[np.uint16], int, tuple[int, int]]:
    """Drop edge rows and columns that hold only the darkest level, and give what is left, its darkest and its corner.

    Padding ranks darkest of all.
    """
    top = left = 0
    for _ in range(_MAX_BORDERS):
        darkest = int(ranks.min())
        if all(edge.max() > darkest for edge in (ranks[0], ranks[-1], ranks[:, 0], ranks[:, -1])):
            return ranks, darkest, (top, left)
        rows, columns = (np.flatnonzero(ranks.max(axis=axis) > darkest) for axis in (1, 0))
        if len(rows) == 0:
            break
        ranks = ranks[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        top, left = top + int(rows[0]), left + int(columns[0])
    return ranks, int(ranks.min()), (top, left)


def resize(tensor: NDArray[np.uint16], size: int) -> NDArray[np.uint16]:
    if len(tensor) == size:
        return tensor
    method = cv2.INTER_AREA if len(tensor) > size else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(tensor, (size, size), interpolation=method), dtype=np.uint16)


def network_input(tensor: NDArray[np.uint16], size: int) -> NDArray[np.float32]:
    """The tensor at one network's size, from 0 to 1."""
    return resize(tensor, size).astype(np.float32) / np.float32(WHITE)
