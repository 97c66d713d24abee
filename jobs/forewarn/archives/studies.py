"""The image files of an exam, from any archive."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from forewarn_models.radiograph import RefusedImageError, identify
from forewarn_schemas.errors import UnavailableError
from forewarn_schemas.statuses import Reason

MAX_FILES = 64
_DAMAGED = (Reason.CUT_SHORT, Reason.UNREADABLE)
# One such image holds up its exam, whatever the others are.
_OVERRIDING = (Reason.ARCHIVE_UNAVAILABLE, Reason.IMAGE_MISSING, Reason.WRONG_PATIENT)
_NOBODY = ("", "anon", "anonymous", "anonymized", "anonymised", "unknown")


@dataclass(frozen=True)
class File:
    content: bytes = b""
    refusal: str | None = None  # the reason why there is no content
    recent: bool = False  # whether it may still be being written


class Archive(Protocol):
    """It travels to the executors, so it holds no connection and names no file of the driver's."""

    @property
    def max_requests(self) -> int | None: ...

    def check(self) -> None:
        """Raise `UnavailableError` unless the archive as a whole answers."""

    def files(self, reference: str) -> Iterable[File]:
        """Or `RefusedImageError`, or `UnavailableError`."""


@dataclass
class Fetcher:
    """Once the archive is down, it is asked nothing more."""

    archive: Archive
    down: str | None = None  # why

    def __call__(self, references: Sequence[str]) -> Iterator[File]:
        for reference in references:
            try:
                yield from [File(refusal=Reason.ARCHIVE_UNAVAILABLE)] if self.down else self.archive.files(reference)
            except RefusedImageError as refusal:
                yield File(refusal=refusal.reason)
            except UnavailableError:
                try:
                    self.archive.check()
                except UnavailableError as error:
                    self.down = str(error)
                yield File(refusal=Reason.ARCHIVE_UNAVAILABLE)


@dataclass(frozen=True)
class Study[Result]:
    usable: dict[str, Result]  # by checksum, so a copy of an image counts once
    skipped: list[Reason]

    @property
    def reason(self) -> Reason | None:
        """Why the exam cannot be scored now. A lateral beside a damaged frontal is not the reason."""
        if overriding := next((reason for reason in _OVERRIDING if reason in self.skipped), None):
            return overriding
        return None if self.usable else min(self.skipped, key=lambda r: r is Reason.NOT_FRONTAL, default=None)


def read_study[Result](
    files: Iterable[File], use: Callable[[str, bytes], Result], owners: Sequence[str] = ()
) -> Study[Result]:
    """Give each file's checksum and content to `use`, which may refuse it. With `owners`, it must be one of theirs."""
    usable: dict[str, Result] = {}
    skipped = []
    for file in files:
        if file.refusal:
            skipped.append(Reason(file.refusal))
            continue
        checksum, patient = identify(file.content)
        if owners and patient not in owners and patient.lower() not in _NOBODY:
            skipped.append(Reason.WRONG_PATIENT)
            continue
        try:
            usable[checksum] = use(checksum, file.content)
        except RefusedImageError as refusal:
            skipped.append(Reason.IMAGE_MISSING if refusal.reason in _DAMAGED and file.recent else refusal.reason)
    return Study(dict(sorted(usable.items())), sorted(skipped) if usable or skipped else [Reason.IMAGE_MISSING])
