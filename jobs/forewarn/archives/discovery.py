"""Exams found in a PACS or a DICOM folder, for a warehouse that lists none."""

from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from itertools import batched, chain

import polars as pl
import pydicom
from pydicom import Dataset

from forewarn.archives.folder import Folder
from forewarn.archives.headers import TIME_TAGS, Image, Row, acquisition_time, exam_rows
from forewarn.archives.opening import open_pacs
from forewarn.archives.pacs import MODALITIES, RADIOGRAPHY, UID, Keys, Pacs
from forewarn.sources.files import RawBatch
from forewarn.sources.focus import Focus
from forewarn_models.radiograph.dicom import hushed, looks_like_dicom
from forewarn_models.radiograph.scope import scope_refusal
from forewarn_schemas.config import Settings
from forewarn_schemas.errors import BrokenTableError, ConfigError
from forewarn_schemas.places import Place, below, files_in, kind_of, reaching
from forewarn_schemas.statuses import Reason

RECEIVED_MARKER = ".received"  # in a folder whose files' times are their arrivals
_COLUMNS = ("exam_id", "patient_id", "acquired_at", "available_at", "image", "time_tag")
_STUDY = ("StudyInstanceUID", "PatientID", "StudyDate", "StudyTime", "TimezoneOffsetFromUTC")
_SERIES = ("SeriesInstanceUID", "Modality", "BodyPartExamined", "SeriesDate", "SeriesTime", "SeriesDescription")
_IMAGE = ("SOPInstanceUID", "SOPClassUID", "ViewPosition", "TimezoneOffsetFromUTC", *TIME_TAGS[:5])
_UIDS_PER_QUERY = 25
_DAY = timedelta(days=1)


def discover(settings: Settings, focus: Focus | None) -> Iterator[RawBatch]:
    with hushed():
        if settings.pacs:
            rows = _from_pacs(open_pacs(settings, settings.pacs), settings, focus)
        else:
            rows = list(_from_folder(settings, focus))
    yield RawBatch("The images' headers", pl.DataFrame(rows, dict.fromkeys(_COLUMNS, pl.String)), 0, {})


def _header(path: Place) -> Dataset | None:
    with path.open("rb") as file:
        try:
            is_dicom, _ = looks_like_dicom(file.read(132)), file.seek(0)
            return pydicom.dcmread(file, stop_before_pixels=True, force=True) if is_dicom else None
        except OSError as error:
            if error.errno:
                raise
        except Exception:  # no DICOM file, or not a whole one yet
            pass
    return None


def _from_folder(settings: Settings, focus: Focus | None) -> Iterator[Row]:
    root, studies = settings.image_root, defaultdict[str, list[Image]](list)
    Folder(root).check()
    received = kind_of(root / RECEIVED_MARKER) is not None
    # A file that was last written before the period began was acquired before it too.
    earliest = (focus.since - 2 * _DAY).timestamp() if focus and focus.since else float("-inf")
    is_dicom = received or settings.source.discover_exams
    with reaching(root):
        for path in files_in(root):
            written = path.stat().st_mtime
            if (written >= earliest or not is_dicom) and (header := _header(path)) and header.get("StudyInstanceUID"):
                arrived, is_dicom = datetime.fromtimestamp(written, UTC) if received else None, True
                studies[str(header.StudyInstanceUID)].append(Image(header, below(root, path), arrived))
    if not is_dicom:
        raise BrokenTableError(
            f"There is no exams table, and {root} has no DICOM file to find exams in: add exams.csv."
        )
    for study, images in studies.items():
        yield from exam_rows(study, images)


def _searches(settings: Settings, focus: Focus | None) -> list[Keys]:
    """A day at a time, because a PACS may cut a long answer short."""
    if focus and not focus.since:
        if focus.key == "exam_id":
            uids = filter(UID.fullmatch, focus.ids.unique().sort())
            return [{"StudyInstanceUID": list(some)} for some in batched(uids, _UIDS_PER_QUERY, strict=False)]
        patients = (patient for patient in focus.ids.unique() if not set(patient) & set("*?\\,"))
        return [{"PatientID": patient, MODALITIES: [*RADIOGRAPHY]} for patient in patients]
    first = (focus.since - _DAY).date() if focus and focus.since else settings.source.discover_from
    if first is None:
        raise ConfigError("To find all exams in the PACS, set `discover_from` under [source] to the first day wanted.")
    first = max(first, settings.source.discover_from or first)
    days = ((focus and focus.until) or datetime.now(UTC)).date() - first
    dates = (f"{first + number * _DAY:%Y%m%d}" for number in range(days.days + 2))
    return [{"StudyDate": day, MODALITIES: [*RADIOGRAPHY]} for day in dates]


def _joined(*levels: Dataset) -> Dataset:
    header = Dataset()
    header.ensure_file_meta()
    for element in chain(*levels):
        if not element.is_empty:
            header.add(element)
    return header


def _from_pacs(pacs: Pacs, settings: Settings, focus: Focus | None) -> list[Row]:
    only_patients = focus and focus.key == "exam_id" and focus.thin

    def rows(study: Dataset) -> list[Row]:
        uid, images = str(study.StudyInstanceUID), []
        if only_patients and acquisition_time(study):
            return list(exam_rows(uid, [Image(_joined(study), uid)]))
        for series in pacs.find("SERIES", {"StudyInstanceUID": uid}, _SERIES):
            if series.get("Modality") in RADIOGRAPHY and scope_refusal(_joined(series)) is not Reason.OTHER_BODY_PART:
                keys = {"StudyInstanceUID": uid, "SeriesInstanceUID": str(series.SeriesInstanceUID)}
                images += [Image(_joined(study, series, each), uid) for each in pacs.find("IMAGE", keys, _IMAGE)]
        return list(exam_rows(uid, images))

    settled = set(focus.settled) if focus else set()
    with ThreadPoolExecutor(pacs.max_requests) as pool:
        answers = pool.map(
            lambda keys: pacs.find("STUDY", keys, _STUDY), _searches(settings, focus), buffersize=pacs.max_requests
        )
        studies = {study.StudyInstanceUID: study for study in chain.from_iterable(answers)}
        wanted = (study for uid, study in sorted(studies.items()) if uid not in settled)
        return list(chain.from_iterable(pool.map(rows, wanted, buffersize=pacs.max_requests)))
