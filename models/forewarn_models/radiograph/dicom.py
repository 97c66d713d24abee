"""DICOM files: parse, check that the image is in scope, decode, and apply the greyscale pipeline."""

import warnings
from io import BytesIO

import pydicom
from pydicom import uid

from forewarn_models.radiograph.codecs import decode
from forewarn_models.radiograph.greyscale import brightness
from forewarn_models.radiograph.raster import Raster, RefusedImageError
from forewarn_models.radiograph.scope import check_layout, check_scope
from forewarn_schemas.statuses import Reason

_GROUP_STARTS = (b"\x02\x00", b"\x08\x00")  # how a file saved without its preamble begins


def read_dicom(content: bytes, voi: str) -> Raster:
    if content[128:132] != b"DICM" and not content.startswith(_GROUP_STARTS):
        raise RefusedImageError(Reason.UNREADABLE, "not a DICOM, PNG or JPEG file")
    # pydicom warns of malformed values by quoting them, names and identifiers included.
    with warnings.catch_warnings(action="ignore"), pydicom.config.disable_value_validation():
        dataset = pydicom.dcmread(BytesIO(content), force=True)
        if "TransferSyntaxUID" not in dataset.file_meta:
            implicit, _ = dataset.original_encoding
            dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
        check_scope(dataset)
        if not dataset.get("PixelData"):
            raise RefusedImageError(Reason.CUT_SHORT, "the file ends before its PixelData does")
        check_layout(dataset)
        return Raster(decode(dataset), brightness(dataset, voi))
