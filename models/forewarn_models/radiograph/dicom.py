"""DICOM files: parse, check that the image is in scope, decode, and apply the greyscale pipeline."""

import hashlib
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from io import BytesIO

import pydicom
from pydicom import Dataset, uid

from forewarn_models.radiograph.codecs import decode
from forewarn_models.radiograph.greyscale import brightness
from forewarn_models.radiograph.raster import MAX_FILE_BYTES, Raster, RefusedImageError, intact
from forewarn_models.radiograph.scope import check_layout, check_scope
from forewarn_schemas.statuses import Reason

_DEFLATED, _MOST_HEADER = uid.DeflatedExplicitVRLittleEndian.encode(), 1024
_GROUP_STARTS = (b"\x02\x00", b"\x08\x00")  # how a file saved without its preamble begins


@contextmanager
def hushed() -> Iterator[None]:
    """pydicom warns of malformed values by quoting them, identifiers included. Threads need this around them all."""
    with warnings.catch_warnings(action="ignore"), pydicom.config.disable_value_validation():
        yield


def _header_end(content: bytes) -> int:
    """Of the preamble and the file's own header (PS3.10 7.1), or 0 if the file does not state it."""
    has_length = content[128:140] == b"DICM\x02\x00\x00\x00UL\x04\x00"
    return 144 + int.from_bytes(content[140:144], "little") if has_length else 0


@lru_cache(maxsize=1)
def _inflated(content: bytes) -> bytes:
    """The same file, not deflated. pydicom would inflate it without limit, and each time that it is parsed."""
    end, stream = _header_end(content), zlib.decompressobj(-zlib.MAX_WBITS)
    body = stream.decompress(memoryview(content)[end:], MAX_FILE_BYTES + 1)
    if len(body) > MAX_FILE_BYTES:
        raise RefusedImageError(Reason.TOO_LARGE, f"it inflates to over {MAX_FILE_BYTES >> 20} MiB")
    return content[:end].replace(_DEFLATED, uid.ExplicitVRLittleEndian.encode().ljust(len(_DEFLATED), b"\0")) + body


@contextmanager
def _parsed(content: bytes, *, header_only: bool = False) -> Iterator[Dataset]:
    deflated = _DEFLATED in content[: _header_end(content) or _MOST_HEADER]
    with hushed():
        dataset = pydicom.dcmread(
            BytesIO(_inflated(content) if deflated else content), force=True, stop_before_pixels=header_only
        )
        if deflated:
            dataset.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
        if "TransferSyntaxUID" not in dataset.file_meta:
            implicit, _ = dataset.original_encoding
            dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
        yield dataset


def looks_like_dicom(start: bytes) -> bool:
    return start[128:132] == b"DICM" or start.startswith(_GROUP_STARTS)


def read_dicom(content: bytes, voi: str, least_side: int | None = None) -> Raster:
    if not looks_like_dicom(content):
        raise RefusedImageError(Reason.UNREADABLE, "not a DICOM, PNG or JPEG file")
    with _parsed(content) as dataset:
        check_scope(dataset)
        if not dataset.get("PixelData"):
            raise RefusedImageError(Reason.CUT_SHORT, "the file ends before its PixelData does")
        check_layout(dataset)
        _described(dataset)  # so that an accepted image can be described
        return Raster(decode(dataset, least_side), brightness(dataset, voi))


def identify_dicom(content: bytes) -> tuple[str, str]:
    """The checksum leaves out the preamble and the file's own header, which each archive writes anew (PS3.10 7.1)."""
    checksum = hashlib.sha256(memoryview(content)[_header_end(content) :])
    with _parsed(content, header_only=True) as dataset:
        checksum.update(dataset.file_meta.TransferSyntaxUID.encode())
        return checksum.hexdigest(), str(dataset.get("PatientID") or "").strip()


def describe_dicom(content: bytes) -> dict[str, str]:
    with _parsed(content, header_only=True) as dataset:
        return _described(dataset)


def _described(dataset: Dataset) -> dict[str, str]:
    stated = {
        "device": " ".join(intact(dataset.get(tag)) for tag in ("Manufacturer", "ManufacturerModelName")),
        "view": str(dataset.get("ViewPosition") or "").upper(),
        "bit_depth": str(dataset.BitsStored),
        "encoding": dataset.file_meta.TransferSyntaxUID.name,
    }
    return {name: text.strip()[:128] for name, text in stated.items() if text.strip()}
