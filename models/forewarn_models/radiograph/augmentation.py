"""The paper's augmentation, for training and for the views that are averaged in scoring."""

import hashlib
from collections.abc import Iterator

import cv2
import numpy as np
from numpy.typing import NDArray

from forewarn_schemas.recipe import Augmentation


def augment(image: NDArray[np.float32], spec: Augmentation, rng: np.random.Generator) -> NDArray[np.float32]:
    size = len(image)
    angle = rng.uniform(-spec.rotation_degrees, spec.rotation_degrees)
    transform = np.asarray(cv2.getRotationMatrix2D(((size - 1) / 2, (size - 1) / 2), angle, 1), dtype=np.float64)
    transform[:, 2] += rng.uniform(-spec.translation, spec.translation, 2) * size
    source = cv2.flip(image, 1) if rng.random() < spec.flip else image
    return np.asarray(cv2.warpAffine(source, transform, (size, size)), dtype=np.float32)


def views(image: NDArray[np.float32], spec: Augmentation) -> Iterator[NDArray[np.float32]]:
    """The image, then augmented copies. The pixels are the seed, so one image always gets the same views."""
    yield image
    if spec.at_test > 1:
        rng = np.random.default_rng(list(hashlib.sha256(image.tobytes()).digest()))
        yield from (augment(image, spec, rng) for _ in range(spec.at_test - 1))
