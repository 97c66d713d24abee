"""PNG and JPEG files, which are taken to be ready for display."""

from io import BytesIO

import numpy as np
from PIL import Image, ImageOps

from forewarn_models.radiograph.codecs import check_jpeg_filler
from forewarn_models.radiograph.raster import WORDS, Raster, RefusedImageError, check_size
from forewarn_schemas.statuses import Reason

SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff")
_COLOUR_SPREAD = 24  # of 255, between a pixel's channels: more than compression or a tinted film gives
_COLOURED_SHARE = 0.05  # leaves room for coloured annotations


def read_picture(content: bytes) -> Raster:
    try:
        image = Image.open(BytesIO(content), formats=("PNG", "JPEG"))
        check_size(image.height, image.width)
        image.load()
    except Image.DecompressionBombError:
        raise RefusedImageError(Reason.TOO_LARGE, "the picture has too many pixels") from None
    except OSError as error:
        if "truncated" in str(error).lower():
            raise RefusedImageError(Reason.CUT_SHORT, "the picture ends before its last row") from None
        raise
    if image.format == "JPEG":
        check_jpeg_filler(np.asarray(image))
    upright = ImageOps.exif_transpose(image)
    if upright.mode not in ("L", "I;16"):
        colour = upright.convert("RGB")
        if np.mean(np.ptp(np.asarray(colour)[::4, ::4], axis=2) > _COLOUR_SPREAD) > _COLOURED_SHARE:
            raise RefusedImageError(Reason.NOT_GREYSCALE, "the picture is in colour")
        upright = colour.convert("L")
    return Raster(np.asarray(upright, dtype=np.uint16), np.arange(WORDS, dtype=np.float64))
