"""What every reader returns, and the limits that they share."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from forewarn_schemas.errors import ForewarnError
from forewarn_schemas.statuses import Reason

MAX_FILE_BYTES = 256 << 20
MAX_PIXELS = 64_000_000
MIN_SIDE = 32
WORDS = 1 << 16


class RefusedImageError(ForewarnError):
    """An image that must not be scored. `detail` names the cause and holds no identifier."""

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(f"{reason}: {detail}")
        self.reason = reason
        self.detail = detail


@dataclass(frozen=True)
class Raster:
    """Pixels as 16-bit words, and how bright each possible word is displayed (NaN for padding).

    Greyscale transforms act on the 65,536 brightnesses, which is exact and far cheaper than acting on every pixel.
    """

    words: NDArray[np.uint16]
    brightness: NDArray[np.float64]


def intact(value: object) -> str:
    """A tag's text. With a wrong length it swallows the tags after it, identifiers included, and must not be quoted."""
    if "\0" in (text := str(value or "").rstrip("\0 ")) or "\\x00" in text:
        raise RefusedImageError(Reason.UNREADABLE, "a tag of its header is damaged")
    return text


def check_size(rows: int, columns: int) -> None:
    if rows * columns > MAX_PIXELS:
        raise RefusedImageError(Reason.TOO_LARGE, f"{columns}x{rows} is over {MAX_PIXELS:,} pixels")
    if min(rows, columns) < MIN_SIDE:
        raise RefusedImageError(Reason.TOO_SMALL, f"{columns}x{rows} has a side under {MIN_SIDE} pixels")
