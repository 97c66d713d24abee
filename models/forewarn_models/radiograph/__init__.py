"""From the bytes of a DICOM, PNG or JPEG file to the tensor that the networks see."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from forewarn_models.radiograph.dicom import describe_dicom, identify_dicom, read_dicom
from forewarn_models.radiograph.picture import SIGNATURES, read_picture
from forewarn_models.radiograph.raster import MAX_FILE_BYTES, Raster, RefusedImageError
from forewarn_models.radiograph.tensor import centre_square, resize, to_released_tensor, to_tensor
from forewarn_schemas.recipe import Preprocessing
from forewarn_schemas.statuses import Reason

__all__ = ["READER_VERSION", "Radiograph", "RefusedImageError", "describe", "fetch", "identify", "preprocess"]

# Part of every graph hash. Raise it with any change that alters a tensor, so that stored outputs are not reused.
READER_VERSION = 1


def fetch(path: Path) -> bytes:
    try:
        if not path.is_file():
            raise RefusedImageError(Reason.IMAGE_MISSING, "there is no such file")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise RefusedImageError(Reason.TOO_LARGE, f"the file is over {MAX_FILE_BYTES >> 20} MiB")
        return path.read_bytes()
    except OSError as error:
        raise RefusedImageError(Reason.IMAGE_MISSING, f"the file cannot be opened: {error.strerror}") from None


def _is_picture(content: bytes) -> bool:
    return content.startswith(SIGNATURES) and content[128:132] != b"DICM"


def describe(content: bytes) -> dict[str, str]:
    """How an accepted image was made and stored. None of it identifies a patient."""
    return {"encoding": "PNG or JPEG file"} if _is_picture(content) else describe_dicom(content)


def identify(content: bytes) -> tuple[str, str]:
    """The image's checksum, and the patient id that it states, if any."""
    if not _is_picture(content):
        with suppress(Exception):  # decoding it will say what is wrong
            return identify_dicom(content)
    return hashlib.sha256(content).hexdigest(), ""


def _decode(content: bytes, voi: str, least_side: int | None) -> Raster:
    if not content:
        raise RefusedImageError(Reason.CUT_SHORT, "the file is empty")
    try:
        return read_picture(content) if _is_picture(content) else read_dicom(content, voi, least_side)
    except RefusedImageError:
        raise
    except Exception as error:  # Parsers raise many kinds, and their messages can quote a patient's details.
        raise RefusedImageError(Reason.UNREADABLE, f"not a readable image ({type(error).__name__})") from None


@dataclass
class Radiograph:
    """One file, decoded at most once however many models read it."""

    content: bytes
    _rasters: dict[tuple[str, int | None], Raster] = field(default_factory=dict)
    _tensors: dict[Preprocessing, NDArray[np.uint16]] = field(default_factory=dict)

    def tensor(self, preprocessing: Preprocessing) -> NDArray[np.uint16]:
        if preprocessing not in self._tensors:
            way = (preprocessing.voi, preprocessing.size if preprocessing.halve_jpeg2000 else None)
            if way not in self._rasters:
                self._rasters[way] = _decode(self.content, *way)
            tensor = to_tensor(self._rasters[way], preprocessing.size)
            if preprocessing.framing == "released":
                tensor = to_released_tensor(self._rasters[way], preprocessing.size, _is_picture(self.content))
            self._tensors[preprocessing] = tensor
        return self._tensors[preprocessing]


def with_mask(content: bytes, mask: bytes, size: int) -> NDArray[np.uint16]:
    """An image's tensor and, as a second channel, its mask cropped alike. Any pixel of the mask but black is inside."""
    raster, drawn = _decode(content, Preprocessing().voi, None), np.asarray(Image.open(BytesIO(mask)).convert("L")) > 0
    if drawn.shape != raster.words.shape:
        raise RefusedImageError(Reason.CONTRADICTORY, "the mask's size is not the image's")
    square, top, left = centre_square(raster)
    inside = drawn[top : top + len(square), left : left + len(square)] * np.uint16(65535)
    return np.stack([resize(square, size), resize(inside, size)], axis=2)


def preprocess(content: bytes, preprocessing: Preprocessing) -> NDArray[np.uint16]:
    """The square tensor of one frontal chest radiograph, bone bright, or `RefusedImageError`."""
    return Radiograph(content).tensor(preprocessing)
