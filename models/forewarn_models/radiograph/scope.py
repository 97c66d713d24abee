"""Whether a DICOM header describes one frontal chest radiograph that is ready for display."""

import re

from pydicom import Dataset, uid

from forewarn_models.radiograph.raster import RefusedImageError, check_size, intact
from forewarn_schemas.statuses import Reason

_RADIOGRAPHS = (uid.ComputedRadiographyImageStorage, uid.DigitalXRayImageStorageForPresentation)
_CAPTURES = (uid.SecondaryCaptureImageStorage, "")
_CHEST = re.compile(r"CHEST|THORAX|TORAX|TORACE|LUNG|PULMO|POUMON|\bCXR\b")
_FRONTAL = re.compile(r"\b(AP|PA|FRONTAL|ANTERO POSTERIOR|POSTERO ANTERIOR)\b")
_NOT_FRONTAL = re.compile(r"\b(LL|RL|LAT|LATERAL|[RL]LD|[RL][LAP]O|OBL|OBLIQUE|DECUB|DECUBITUS|SWIMMERS)\b")
_UNSTATED = ("", "UNKNOWN", "UNSPECIFIED", "OTHER", "NONE")
_CHEST_CODES = ("51185008", "816094009", "43799004", "39607008", "T-D3000", "T-28000")
_LATERAL_CODES = ("399067008", "399173006", "399198007", "R-102CD", "R-10236", "R-10232")


def _words(value: object) -> str:
    return re.sub(r"[^A-Z0-9]+", " ", intact(value).upper()).strip()


def _coded(dataset: Dataset, sequence: str) -> tuple[str, str]:
    """The value and meaning of a code sequence's first item."""
    item = (dataset.get(sequence) or [Dataset()])[0]
    return str(item.get("CodeValue") or ""), _words(item.get("CodeMeaning"))


def check_scope(dataset: Dataset) -> None:
    _check_modality(dataset)
    _check_body_part(dataset)
    _check_view(dataset)


def scope_refusal(dataset: Dataset) -> Reason | None:
    try:
        check_scope(dataset)
    except RefusedImageError as refusal:
        return refusal.reason
    return None


def _check_modality(dataset: Dataset) -> None:
    sop_class = uid.UID(intact(dataset.get("SOPClassUID") or dataset.file_meta.get("MediaStorageSOPClassUID")))
    modality = _words(dataset.get("Modality"))
    if modality not in ("CR", "DX", ""):
        raise RefusedImageError(Reason.OTHER_MODALITY, f"Modality is {modality}")
    intent = _words(dataset.get("PresentationIntentType"))
    if intent == "FOR PROCESSING" or sop_class == uid.DigitalXRayImageStorageForProcessing:
        raise RefusedImageError(Reason.FOR_PROCESSING, "the image is FOR PROCESSING, not for display")
    if sop_class not in _RADIOGRAPHS + _CAPTURES:
        raise RefusedImageError(Reason.OTHER_MODALITY, f"SOPClassUID is {sop_class.name}")
    if not modality and sop_class not in _RADIOGRAPHS and "PixelData" in dataset:
        raise RefusedImageError(Reason.OTHER_MODALITY, "neither Modality nor SOPClassUID says CR or DX")


def _check_body_part(dataset: Dataset) -> None:
    code, meaning = _coded(dataset, "AnatomicRegionSequence")
    stated = {
        "BodyPartExamined": _words(dataset.get("BodyPartExamined")),
        "AnatomicRegionSequence": "CHEST" if code in _CHEST_CODES else meaning,
    }
    for tag, part in stated.items():
        if part not in _UNSTATED and not _CHEST.search(part):
            raise RefusedImageError(Reason.OTHER_BODY_PART, f"{tag} is {part}")


def _check_view(dataset: Dataset) -> None:
    code, meaning = _coded(dataset, "ViewCodeSequence")
    stated = {
        "ViewPosition": _words(dataset.get("ViewPosition")),
        "ViewCodeSequence": "LATERAL" if code in _LATERAL_CODES else meaning,
    }
    for tag, view in stated.items():
        if _NOT_FRONTAL.search(view):
            raise RefusedImageError(Reason.NOT_FRONTAL, f"{tag} is {view}")
    if any(_FRONTAL.search(view) for view in stated.values()):
        return
    # PS3.3 C.7.6.1.1.1: rows or columns that run towards the front or back mean a view from the side.
    if any(direction[:1] in ("A", "P") for direction in dataset.get("PatientOrientation") or []):
        raise RefusedImageError(Reason.NOT_FRONTAL, "PatientOrientation is that of a lateral view")
    series = _words(dataset.get("SeriesDescription"))
    if _NOT_FRONTAL.search(series) and not _FRONTAL.search(series):
        raise RefusedImageError(Reason.NOT_FRONTAL, "SeriesDescription names a view that is not frontal")


def check_layout(dataset: Dataset) -> None:
    """The Image Pixel module (PS3.3 C.7.6.3), checked before anything is decoded."""
    check_size(dataset.Rows, dataset.Columns)
    if int(dataset.get("NumberOfFrames") or 1) != 1:
        raise RefusedImageError(Reason.MULTI_FRAME, f"NumberOfFrames is {dataset.NumberOfFrames}")
    photometric = dataset.get("PhotometricInterpretation")
    if not photometric:
        raise RefusedImageError(Reason.CONTRADICTORY, "PhotometricInterpretation is absent, so polarity is unknown")
    if photometric not in ("MONOCHROME1", "MONOCHROME2"):
        raise RefusedImageError(Reason.NOT_GREYSCALE, f"PhotometricInterpretation is {_words(photometric)}")
    if dataset.get("SamplesPerPixel", 1) != 1:
        raise RefusedImageError(Reason.CONTRADICTORY, f"SamplesPerPixel is {dataset.SamplesPerPixel} in {photometric}")
    allocated, stored = dataset.BitsAllocated, dataset.BitsStored
    if allocated not in (8, 16):
        raise RefusedImageError(Reason.UNSUPPORTED_ENCODING, f"BitsAllocated is {allocated}")
    if not 0 < stored <= allocated or dataset.get("HighBit") not in (None, stored - 1):
        raise RefusedImageError(
            Reason.CONTRADICTORY, f"BitsAllocated {allocated}, BitsStored {stored}, HighBit {dataset.get('HighBit')}"
        )
