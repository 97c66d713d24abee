"""An exam's row, from the headers of its images."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from pydicom import Dataset

from forewarn_models.radiograph.scope import scope_refusal
from forewarn_schemas.statuses import Reason

_PAIRS = ("Acquisition", "Content", "Series", "Study")
TIME_TAGS = ("AcquisitionDateTime", *(f"{pair}{part}" for pair in _PAIRS for part in ("Date", "Time")))
_MOMENT = re.compile(r"(\d{4})(\d\d)(\d\d)(\d\d)(\d\d)?(\d\d)?(\.\d{1,6})?([+\-]\d{4})?")
_OFFSET = re.compile(r"[+\-]\d{4}")
Row = dict[str, str | None]


@dataclass(frozen=True)
class Image:
    header: Dataset
    reference: str
    arrived: datetime | None = None


def acquisition_time(header: Dataset) -> tuple[str, str] | None:
    """The best tag that states a time of day, and that time. A date is never paired with another tag's time."""

    def text(keyword: str) -> str:
        return str(header.get(keyword) or "").strip()

    stated = {"AcquisitionDateTime": text("AcquisitionDateTime")}
    stated |= {
        f"{p}Time": text(f"{p}Date").replace(".", "") + text(f"{p}Time").replace(":", "")
        for p in _PAIRS
        if text(f"{p}Date")
    }
    for tag, moment in stated.items():
        if parts := _MOMENT.fullmatch(moment):
            year, month, day, hour, minute, second, fraction, own = parts.groups("")
            offset = own or "".join(_OFFSET.findall(text("TimezoneOffsetFromUTC"))[:1])
            return tag, f"{year}-{month}-{day} {hour}:{minute or '00'}:{min(second or '00', '59')}{fraction}{offset}"
    return None


def exam_rows(study: str, images: Sequence[Image]) -> Iterator[Row]:
    """None, unless the study has a chest radiograph. It is available once it has an image that can be scored."""
    refusals = [scope_refusal(image.header) for image in images]
    chest = [
        (i, r)
        for i, r in zip(images, refusals, strict=True)
        if r not in (Reason.OTHER_MODALITY, Reason.OTHER_BODY_PART)
    ]
    leading = [image for image, refusal in chest if refusal is None] or [image for image, _ in chest]
    if not leading:
        return
    times = filter(None, (acquisition_time(image.header) for image in leading))
    tag, moment = min(times, key=lambda found: found[1], default=(None, None))
    ready = min((image.arrived for image in leading if image.arrived), default=None)
    for reference, image in {image.reference: image for image, _ in chest}.items():
        yield {
            "exam_id": study,
            "patient_id": str(leading[0].header.get("PatientID") or ""),
            "acquired_at": moment,
            "available_at": max(image.arrived, ready).isoformat() if image.arrived and ready else None,
            "image": reference,
            "time_tag": tag,
        }
