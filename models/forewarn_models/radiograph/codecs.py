"""Pixel data to 16-bit words. Each transfer syntax has one decoder, whatever else is installed."""

import struct
from collections.abc import Callable
from io import BytesIO
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydicom import Dataset, uid
from pydicom.encaps import generate_frames

from forewarn_models.radiograph.raster import RefusedImageError, intact
from forewarn_schemas.statuses import Reason

_END_MARKER = b"\xff\xd9"  # JPEG's and JPEG-LS's EOI, and JPEG 2000's EOC
_END_PADDING = 16
_FRAME_MARKERS = {*range(0xC0, 0xD0), 0xF7} - {0xC4, 0xC8, 0xCC}  # T.81 B.1.1.3, T.87 C.1
_CODESTREAMS: dict[str, str] = {
    uid.JPEGBaseline8Bit: "jpeg8_decode",
    uid.JPEGExtended12Bit: "jpeg8_decode",
    uid.JPEGLossless: "jpeg8_decode",
    uid.JPEGLosslessSV1: "jpeg8_decode",
    uid.JPEGLSLossless: "jpegls_decode",
    uid.JPEGLSNearLossless: "jpegls_decode",
    uid.JPEG2000Lossless: "jpeg2k_decode",
    uid.JPEG2000: "jpeg2k_decode",
    uid.HTJ2KLossless: "htj2k_decode",
    uid.HTJ2KLosslessRPCL: "htj2k_decode",
    uid.HTJ2K: "jpeg2k_decode",
}
_JPEG_2000 = (uid.JPEG2000Lossless, uid.JPEG2000)
_LOSSY = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLSNearLossless, uid.JPEG2000, uid.HTJ2K)
# All that can be read, in the order to offer them: a peer that may choose must not lose anything by it.
SYNTAXES = sorted(
    (*uid.UncompressedTransferSyntaxes, uid.RLELossless, *_CODESTREAMS),
    key=lambda syntax: (syntax in _LOSSY, syntax != uid.ExplicitVRLittleEndian),
)


def decode(dataset: Dataset, least_side: int | None = None) -> NDArray[np.uint16]:
    """The pixels' bits. Sign and unused bits are left to `greyscale.stored_values`.

    With `least_side`, JPEG 2000 comes at half size if that leaves so many pixels.
    """
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax in uid.UncompressedTransferSyntaxes:
        order = ">" if syntax == uid.ExplicitVRBigEndian else "<"
        content = dataset.PixelData
        if order == ">" and dataset.BitsAllocated == 8 and dataset["PixelData"].VR == "OW":
            content = np.frombuffer(content, "u2").byteswap().tobytes()  # PS3.5 8.1.1: OW swaps pairs of bytes
        pixels = _from_bytes(content, dataset, order)
    elif syntax == uid.RLELossless:
        width = dataset.BitsAllocated // 8
        most = dataset.Rows * dataset.Columns * width + _END_PADDING
        content = imagecodecs.dicomrle_decode(_frame(dataset), f"<u{width}", out=most)
        pixels = _from_bytes(content, dataset, "<")
    elif syntax in _CODESTREAMS:
        pixels = _from_codestream(_frame(dataset), dataset, syntax, least_side)
    else:
        raise RefusedImageError(Reason.UNSUPPORTED_ENCODING, f"TransferSyntaxUID is {uid.UID(intact(syntax)).name}")
    return pixels.astype(np.uint16, copy=False)


def _frame(dataset: Dataset) -> bytes:
    frames = list(generate_frames(dataset.PixelData, number_of_frames=1))
    if len(frames) != 1:
        raise RefusedImageError(Reason.CONTRADICTORY, f"PixelData holds {len(frames)} frames, not one")
    return frames[0]


def _from_bytes(content: bytes | bytearray, dataset: Dataset, order: str) -> NDArray[Any]:
    count, width = dataset.Rows * dataset.Columns, dataset.BitsAllocated // 8
    needed = count * width
    if not needed <= len(content) <= needed + _END_PADDING:
        reason = Reason.CUT_SHORT if len(content) < needed else Reason.CONTRADICTORY
        raise RefusedImageError(reason, f"PixelData has {len(content):,} bytes where the header implies {needed:,}")
    return np.frombuffer(content, f"{order}u{width}", count).reshape(dataset.Rows, dataset.Columns)


def _from_codestream(frame: bytes, dataset: Dataset, syntax: str, least_side: int | None) -> NDArray[Any]:
    # The decoders accept a stream that stops early, and invent the rest.
    if (end := frame.rfind(_END_MARKER)) < 0 or len(frame[end:].rstrip(b"\x00")) > _END_PADDING:
        raise RefusedImageError(Reason.CUT_SHORT, "the compressed image has no end marker")
    if (stated := _stated_shape(frame)) != (dataset.Rows, dataset.Columns, 1):  # which a decoder would allocate
        raise RefusedImageError(
            Reason.CONTRADICTORY, f"the compressed image is {stated}, not {dataset.Rows, dataset.Columns, 1}"
        )
    decoder: Callable[[bytes], NDArray[Any]] = getattr(imagecodecs, _CODESTREAMS[syntax])
    halved = least_side is not None and syntax in _JPEG_2000 and _halves(frame, dataset, least_side)
    pixels = _half_size(frame) if halved else decoder(frame)
    if (
        pixels.shape != tuple(-(-side // (1 + halved)) for side in (dataset.Rows, dataset.Columns))
        or pixels.itemsize > 2
    ):
        raise RefusedImageError(
            Reason.CONTRADICTORY, f"the compressed image is {pixels.shape}, not {dataset.Rows, dataset.Columns}"
        )
    if _CODESTREAMS[syntax] == "jpeg8_decode":
        check_jpeg_filler(pixels)
    greatest = (1 << dataset.BitsStored) - 1
    if not dataset.get("PixelRepresentation"):
        # Masking would wrap these to black. Lossy ringing overshoots a little; anything more is a wrong header.
        tolerated = greatest * 1.25 if syntax in _LOSSY else greatest
        if (pixels.dtype.kind == "i" and pixels.min() < 0) or (found := int(pixels.max())) > tolerated:
            raise RefusedImageError(Reason.CONTRADICTORY, f"pixels do not fit BitsStored {dataset.BitsStored}")
        if found > greatest:
            pixels = np.minimum(pixels, greatest)
    return pixels


def _stated_shape(frame: bytes) -> tuple[int, ...]:
    """Rows, columns and components, from the frame header of JPEG or JPEG-LS, or from JPEG 2000's SIZ."""
    if not frame.startswith(b"\xff\xd8"):
        right, bottom, left, top, count = struct.unpack_from(">4I16xH", frame, frame.index(b"\xff\x4f\xff\x51") + 8)
        return bottom - top, right - left, count
    at = 2
    while frame[at + 1] not in _FRAME_MARKERS:
        at += 1 if frame[at + 1] == 0xFF else 2 + int.from_bytes(frame[at + 2 : at + 4])
    return struct.unpack_from(">HHB", frame, at + 5)


def _halves(frame: bytes, dataset: Dataset, least_side: int) -> bool:
    """Only an unsigned image with a lower resolution in it (T.800 A.5.1, A.6.1), and with no padding to be blurred."""
    if not frame.startswith(b"\xff\x4f\xff\x51") or frame[45:47] != b"\xff\x52" or not frame[54] or any(frame[16:24]):
        return False
    plain = frame[42] < 16 and not dataset.get("PixelRepresentation") and "PixelPaddingValue" not in dataset
    return plain and min(dataset.Rows, dataset.Columns) >= 2 * least_side


def _half_size(frame: bytes) -> NDArray[Any]:
    image: Any = Image.open(BytesIO(frame), formats=["JPEG2000"])
    image.reduce = 1
    image.load()
    pixels = np.asarray(image)
    return np.asarray(pixels >> (8 * pixels.itemsize - frame[42] - 1))  # Pillow fills the word from its top


def check_jpeg_filler(pixels: NDArray[Any]) -> None:
    """libjpeg fills rows that it has no data for with mid-grey, a power of two, even when the end marker is there."""
    last = int(pixels[-1].flat[0])
    if last >= 128 and last.bit_count() == 1 and (pixels[-1] == last).all() and not (pixels[0] == last).all():
        raise RefusedImageError(Reason.CUT_SHORT, "the JPEG data ends before the last row")
