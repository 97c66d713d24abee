"""Images below one folder, on a file system or on S3-compatible storage."""

import errno
import os
import posixpath
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from forewarn.archives.studies import MAX_FILES, File
from forewarn_models.radiograph.raster import MAX_FILE_BYTES, RefusedImageError
from forewarn_schemas.errors import UnavailableError
from forewarn_schemas.places import Place, below, files_in, is_remote, kind_of, reaching
from forewarn_schemas.statuses import Reason

_STILL_ARRIVING_SECONDS = 120
_NOT_IMAGES = ("dicomdir", "thumbs.db", "desktop.ini")


@dataclass(frozen=True)
class Folder:
    root: Place
    max_requests: None = None

    def check(self) -> None:
        if kind_of(self.root) != "folder":
            raise UnavailableError(
                f"The image root {self.root} is not a folder: mount it, or mend `images` under [source]."
            )

    def _inside(self, reference: str) -> Place:
        """A link is followed only within the root, or within its own `images`, which may be a mount."""
        root = self.root
        if isinstance(root, Path):
            try:
                path = Path(os.path.realpath(os.path.normpath(root / reference), strict=os.path.ALLOW_MISSING))
            except (OSError, ValueError) as error:
                if getattr(error, "errno", None) in (None, errno.ENAMETOOLONG, errno.ELOOP, errno.ENOTDIR):
                    raise RefusedImageError(Reason.IMAGE_MISSING, "no file can have this path") from None
                raise
            if root.resolve() in path.parents or path.is_relative_to((root / "images").resolve()):
                return path
        else:
            key = posixpath.normpath(below(root, reference))
            if not is_remote(below(root, reference)) and key.split("/")[0] not in ("", ".", ".."):
                return root / key
        raise RefusedImageError(Reason.OUTSIDE_IMAGE_ROOT, "the path leads out of the image root")

    def _read(self, path: Place) -> File:
        if kind_of(path, self.root) != "file":
            self.check()
            return File(refusal=Reason.IMAGE_MISSING)
        if (about := path.stat()).st_size > MAX_FILE_BYTES:
            return File(refusal=Reason.TOO_LARGE)
        recent = isinstance(path, Path) and abs(time.time() - about.st_mtime) < _STILL_ARRIVING_SECONDS
        return File(path.read_bytes(), recent=recent)

    def files(self, reference: str) -> Iterator[File]:
        try:
            with reaching(self.root):
                paths = [path := self._inside(reference.replace("\\", "/"))]
                if kind_of(path, self.root) == "folder":
                    images = (file for file in files_in(path) if file.name.lower() not in _NOT_IMAGES)
                    paths = [self._inside(str(file)) for file in islice(images, MAX_FILES + 1)]
                if len(paths) > MAX_FILES:
                    raise RefusedImageError(Reason.TOO_LARGE, f"the folder holds over {MAX_FILES} files")
                yield from map(self._read, paths)
        except FileNotFoundError:
            yield File(refusal=Reason.IMAGE_MISSING)
