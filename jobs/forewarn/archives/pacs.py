"""A PACS, whichever protocol it speaks. It gets one request at a time from each of at most `max_requests` callers."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from pydicom import Dataset
from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_exponential_jitter

from forewarn.archives.studies import MAX_FILES, File
from forewarn_models.radiograph.raster import RefusedImageError
from forewarn_schemas.errors import UnavailableError
from forewarn_schemas.statuses import Reason

UID = re.compile(r"\d[\d.]{0,63}", re.ASCII)
RADIOGRAPHY = ("CR", "DX")
MODALITIES = "ModalitiesInStudy"
Level = Literal["STUDY", "SERIES", "IMAGE"]
type Keys = Mapping[str, str | list[str]]


class Link(Protocol):
    """Each call raises `UnavailableError` if it gets no whole answer."""

    def ping(self) -> None: ...

    def find(self, level: Level, keys: Keys, wanted: Sequence[str]) -> list[Dataset]:
        """A list matches any of its values."""

    def retrieve(self, study: str, series: str) -> list[bytes]:
        """Files, in the syntax that they are stored in."""


@dataclass(frozen=True)
class Pacs:
    link: Link = field(repr=False)
    attempts: int
    max_requests: int

    def _tried[Answer](self, request: Callable[[], Answer]) -> Answer:
        return Retrying(
            retry=retry_if_exception_type(UnavailableError),
            wait=wait_exponential_jitter(multiplier=0.5, max=30, jitter=0.5),
            stop=stop_after_attempt(self.attempts),
            reraise=True,
        )(request)

    def check(self) -> None:
        self._tried(self.link.ping)

    def find(self, level: Level, keys: Keys, wanted: Sequence[str]) -> list[Dataset]:
        return self._tried(lambda: self.link.find(level, keys, wanted))

    def series(self, study: str) -> list[Dataset]:
        return self.find("SERIES", {"StudyInstanceUID": study}, ["SeriesInstanceUID", "Modality"])

    def files(self, reference: str) -> Iterator[File]:
        """Only radiographs are asked for, so a dose report or a CT in the same study stays where it is."""
        if not UID.fullmatch(reference):
            raise RefusedImageError(Reason.IMAGE_MISSING, "the exam's image is not a study UID")
        every, count = self.series(reference), 0
        if not (series := [each for each in every if each.get("Modality") in (*RADIOGRAPHY, "", None)]):
            yield File(refusal=Reason.OTHER_MODALITY if every else Reason.IMAGE_MISSING)
        for uid in sorted(str(each.SeriesInstanceUID) for each in series):
            contents = self._tried(lambda uid=uid: self.link.retrieve(reference, uid))  # type: ignore[misc]
            if (count := count + len(contents)) > MAX_FILES:
                raise RefusedImageError(Reason.TOO_LARGE, f"the study holds over {MAX_FILES} files")
            yield from map(File, contents) if contents else [File(refusal=Reason.IMAGE_MISSING)]
