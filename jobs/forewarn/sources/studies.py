"""The image files of an exam."""

import hashlib
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from forewarn_models.radiograph import RefusedImageError, fetch
from forewarn_schemas.config import Settings
from forewarn_schemas.errors import ConfigError
from forewarn_schemas.statuses import Reason

MAX_FILES = 64
_STILL_ARRIVING_SECONDS = 120
_NOT_IMAGES = ("dicomdir", "thumbs.db", "desktop.ini")
_DAMAGED = (Reason.CUT_SHORT, Reason.UNREADABLE)


@dataclass(frozen=True)
class Study[Result]:
    usable: dict[str, Result]  # by checksum, so a copy of an image counts once
    skipped: list[Reason]

    @property
    def reason(self) -> Reason | None:
        """Why the exam cannot be scored now. A lateral beside a damaged frontal is not the reason."""
        if Reason.IMAGE_MISSING in self.skipped:
            return Reason.IMAGE_MISSING
        return None if self.usable else min(self.skipped, key=lambda r: r is Reason.NOT_FRONTAL, default=None)


def image_root(settings: Settings) -> Path:
    """Checked before a run, since an unmounted share would otherwise quarantine every exam."""
    root = Path(os.path.normpath(settings.image_root.absolute()))
    if not root.is_dir():
        raise ConfigError(f"The image root {root} is not a folder: mount it, or mend `images` under [source].")
    return root


def _files(root: Path, reference: str) -> list[Path]:
    path = Path(os.path.normpath(root / reference.replace("\\", "/")))
    if root not in path.parents:
        raise RefusedImageError(Reason.OUTSIDE_IMAGE_ROOT, "the path leads out of the image root")
    if not path.is_dir():
        return [path]
    files = []
    for file in path.rglob("*"):
        if file.is_file() and not file.name.startswith(".") and file.name.lower() not in _NOT_IMAGES:
            files.append(file)
        if len(files) > MAX_FILES:
            raise RefusedImageError(Reason.TOO_LARGE, f"the folder holds over {MAX_FILES} files")
    return sorted(files)


def read_study[Result](root: Path, references: Sequence[str], use: Callable[[str, bytes], Result]) -> Study[Result]:
    """Give each file's checksum and content to `use`, which may refuse it."""
    usable: dict[str, Result] = {}
    skipped = []
    for reference in references:
        try:
            files = _files(root, reference)
        except RefusedImageError as refusal:
            skipped.append(refusal.reason)
            continue
        except OSError, ValueError:
            skipped.append(Reason.IMAGE_MISSING)
            continue
        for file in files:
            try:
                content = fetch(file)
                checksum = hashlib.sha256(content).hexdigest()
                usable[checksum] = use(checksum, content)
            except RefusedImageError as refusal:
                arriving = (
                    refusal.reason in _DAMAGED and abs(time.time() - file.stat().st_mtime) < _STILL_ARRIVING_SECONDS
                )
                skipped.append(Reason.IMAGE_MISSING if arriving else refusal.reason)
    return Study(dict(sorted(usable.items())), skipped if usable or skipped else [Reason.IMAGE_MISSING])
