"""The DICOM greyscale pipeline (PS3.4 N.2.1): padding, modality transform, one VOI step, one inversion."""

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.multival import MultiValue

from forewarn_models.radiograph.raster import WORDS, RefusedImageError, intact
from forewarn_schemas.statuses import Reason

Values = NDArray[np.float64]


def brightness(dataset: Dataset, voi: str) -> Values:
    """How bright each 16-bit word is displayed, on any rising scale. Padding is NaN."""
    stored = stored_values(np.arange(WORDS), dataset)
    shown = apply_voi(apply_modality(stored.astype(np.float64), dataset), dataset, voi)
    if is_inverted(dataset):
        shown = -shown
    if not np.isfinite(shown).all():
        raise RefusedImageError(Reason.CONTRADICTORY, "the rescale or window is not a finite number")
    return np.where(is_padding(stored, dataset), np.nan, shown)


def stored_values(words: NDArray[np.int64], dataset: Dataset) -> NDArray[np.int64]:
    """PS3.5 8.1.1: bits above BitsStored mean nothing, and the highest stored bit may be a sign."""
    span: int = 1 << dataset.BitsStored
    values = words % span
    return np.where(values >= span // 2, values - span, values) if dataset.get("PixelRepresentation") else values


def is_padding(stored: NDArray[np.int64], dataset: Dataset) -> NDArray[np.bool_]:
    """PS3.3 C.7.5.1.1.2: one stored value, or an inclusive range whose ends come in either order."""
    value, limit = dataset.get("PixelPaddingValue"), dataset.get("PixelPaddingRangeLimit")
    if value is None:
        return np.zeros(stored.shape, dtype=bool)
    # Writers mix up US and SS here, so the 16 bits are read with the pixels' own signedness.
    ends = np.array([value, value if limit is None else limit])
    ends = ends.astype(np.int16 if dataset.get("PixelRepresentation") else np.uint16)
    return (stored >= int(ends.min())) & (stored <= int(ends.max()))


def apply_modality(values: Values, dataset: Dataset) -> Values:
    """PS3.3 C.11.1."""
    slope, intercept = _first(dataset, "RescaleSlope"), _first(dataset, "RescaleIntercept")
    if tables := dataset.get("ModalityLUTSequence"):
        if slope not in (None, 1) or intercept not in (None, 0):
            raise RefusedImageError(Reason.CONTRADICTORY, "both ModalityLUTSequence and a rescale are present")
        return _look_up(values, tables[0], dataset)
    if slope == 0:
        raise RefusedImageError(Reason.CONTRADICTORY, "RescaleSlope is 0")
    return values * (slope or 1) + (intercept or 0)


def apply_voi(values: Values, dataset: Dataset, prefer: str) -> Values:
    """PS3.3 C.11.2. A table and a window are alternatives; of several, the first is the default."""
    tables = dataset.get("VOILUTSequence")
    centre, width = _first(dataset, "WindowCenter"), _first(dataset, "WindowWidth")
    if tables and (prefer == "table" or centre is None or width is None):
        return _look_up(values, tables[0], dataset)
    if centre is None and width is None:
        return values
    function = str(dataset.get("VOILUTFunction") or "LINEAR").upper()
    if centre is None or width is None or width <= (1 if function == "LINEAR" else 0):
        raise RefusedImageError(Reason.CONTRADICTORY, f"WindowCenter is {centre} and WindowWidth is {width}")
    # The linear functions are not rescaled here, so that whole numbers stay exact until `to_tensor` normalises.
    match function:
        case "LINEAR":
            return np.clip(values, centre - width / 2, centre + width / 2 - 1)
        case "LINEAR_EXACT":
            return np.clip(values, centre - width / 2, centre + width / 2)
        case "SIGMOID":
            return np.tanh(2 * (values - centre) / width)  # the standard's logistic, shifted and scaled
    raise RefusedImageError(Reason.UNSUPPORTED_ENCODING, "VOILUTFunction is not LINEAR, LINEAR_EXACT or SIGMOID")


def is_inverted(dataset: Dataset) -> bool:
    """PS3.3 C.8.11.3.1.2: MONOCHROME1 and INVERSE describe the same single inversion."""
    photometric = str(dataset.PhotometricInterpretation)
    shape = intact(dataset.get("PresentationLUTShape")).upper()
    if shape and shape != ("INVERSE" if photometric == "MONOCHROME1" else "IDENTITY"):
        raise RefusedImageError(Reason.CONTRADICTORY, f"PresentationLUTShape is {shape[:16]} in {photometric}")
    return photometric == "MONOCHROME1"


def _first(dataset: Dataset, tag: str) -> float | None:
    value = dataset.get(tag)
    if isinstance(value, MultiValue):
        value = value[0]
    return None if value in (None, "") else float(value)


def _look_up(values: Values, item: Dataset, dataset: Dataset) -> Values:
    """PS3.3 C.11.1.1. pydicom's own look-up wraps its index when an 8-bit table has over 256 entries."""
    count, first, bits = item.LUTDescriptor
    count = count % WORDS or WORDS
    first %= WORDS
    if values.min() < 0 and first >= WORDS // 2:
        first -= WORDS
    if isinstance(data := item.LUTData, bytes):
        order = ">" if dataset.file_meta.TransferSyntaxUID == uid.ExplicitVRBigEndian else "<"
        data = np.frombuffer(data, f"{order}u2")
    entries = np.asarray(data).astype("<u2")
    if bits == 8 and len(entries) == (count + 1) // 2:
        entries = entries.view("u1")[:count]
    if len(entries) != count:
        raise RefusedImageError(Reason.CONTRADICTORY, f"LUTData has {len(entries)} entries, LUTDescriptor {count}")
    return np.asarray(entries[np.clip(np.rint(values) - first, 0, count - 1).astype(np.intp)], dtype=np.float64)
