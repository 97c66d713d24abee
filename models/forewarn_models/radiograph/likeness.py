"""Whether a tensor looks like a frontal chest at all, and the pixel statistics that drift reports follow.

Only the coarse layout of light and dark is compared, by rank. Disease, tubes and another hospital's processing change
that little, and a limb, an animal or a negative changes it a lot.
"""

from collections.abc import Sequence
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray

from forewarn_models.phantom import chest_phantom
from forewarn_models.radiograph.raster import RefusedImageError
from forewarn_models.radiograph.tensor import WHITE, resize
from forewarn_schemas.documents import Strict
from forewarn_schemas.statuses import Reason

FIGURES = ("negative_likeness", "likeness", "brightness", "contrast", "fine_detail")
_SIDE, _MARGIN, _DETAIL_SIDE = 48, 4, 128
_STRETCHES = ((1, 1), (0.85, 0.85), (1.12, 1.12), (1, 0.8))  # of the template's width and height
_MIN_IMAGES = 30  # a mean of fewer could show a patient, and phantoms serve as well
_MOST_STRICT, _SLACK = 0.3, 0.1
_PLAINLY_NEGATIVE = 0.25


def thumbnail(tensor: NDArray[np.uint16]) -> NDArray[np.float32]:
    """The centre square of what is not padding, small, from 0 to 1."""
    rows, columns = (np.flatnonzero(tensor.max(axis=axis)) for axis in (1, 0))
    side = min(rows[-1] - rows[0], columns[-1] - columns[0]) + 1
    top, left = ((ends[0] + ends[-1] + 1 - side) // 2 for ends in (rows, columns))
    is_padded = max(rows[-1] - rows[0], columns[-1] - columns[0]) < 0.9 * len(tensor)
    square = tensor[top : top + side, left : left + side] if is_padded else tensor
    return resize(square, _DETAIL_SIDE).astype(np.float32) / np.float32(WHITE)


def _layout(small: NDArray[np.float32]) -> NDArray[np.float32]:
    coarse = cv2.resize(small, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
    ordered = np.sort(coarse, axis=None)
    ranks = (np.searchsorted(ordered, coarse, "left") + np.searchsorted(ordered, coarse, "right")) / (2 * coarse.size)
    return np.asarray(cv2.GaussianBlur(ranks.astype(np.float32), (0, 0), 1), dtype=np.float32)


class Scope(Strict):
    template: tuple[str, ...]  # the mean layout, as rows of bytes in hexadecimal
    threshold: float

    @classmethod
    def of(cls, thumbnails: Sequence[NDArray[np.float32]]) -> Self:
        if len(thumbnails) < _MIN_IMAGES:
            rng = np.random.default_rng(0)
            thumbnails = [thumbnail(chest_phantom(rng, rng.random(), 144, 128)[8:-8] * 16) for _ in range(100)]
        mean = np.mean([_layout(small) for small in thumbnails], axis=0)[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN]
        template = tuple(row.tobytes().hex() for row in np.rint(mean * 255).astype(np.uint8))
        likeness = [cls(template=template, threshold=0).figures(small)[1] for small in thumbnails]
        return cls(
            template=template, threshold=min(_MOST_STRICT, round(float(np.quantile(likeness, 0.02)) - _SLACK, 3))
        )

    def figures(self, small: NDArray[np.float32]) -> NDArray[np.float32]:
        """`FIGURES`, of a thumbnail. Likeness is the best correlation with the template, shifted and stretched."""
        template = np.array([list(bytes.fromhex(row)) for row in self.template], dtype=np.float32)
        layout = _layout(small)
        matches = np.concatenate(
            [
                cv2.matchTemplate(layout, cv2.resize(template, None, fx=x, fy=y), cv2.TM_CCOEFF_NORMED).ravel()
                for x, y in _STRETCHES
            ]
        )
        detail = np.abs(cv2.Laplacian(small, cv2.CV_32F)).mean()
        return np.array([-matches.min(), matches.max(), small.mean(), small.std(), detail], dtype=np.float32)

    def refusal(self, figures: NDArray[np.float32]) -> RefusedImageError | None:
        negative, likeness = figures[:2].tolist()
        if negative > max(self.threshold, likeness) + _PLAINLY_NEGATIVE:
            return RefusedImageError(Reason.INVERTED, "it looks like a chest with bone dark, whatever its tags say")
        if likeness < self.threshold:
            detail = f"its likeness to a frontal chest is {likeness:.2f}, and the model needs {self.threshold:.2f}"
            return RefusedImageError(Reason.OUT_OF_SCOPE, detail)
        return None
