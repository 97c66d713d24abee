"""Files and folders, on this machine or on S3-compatible storage."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import PlainValidator

from forewarn_schemas.errors import ConfigError, ForewarnError, UnavailableError

if TYPE_CHECKING:
    from upath import UPath

    type Place = Path | UPath
else:
    Place = Any

DRAFT = ".draft-"  # starts the name of a folder that is still being written
_S3 = "s3://"


def is_remote(where: object) -> bool:
    return str(where).startswith(_S3)


def place(where: Place | str, beside: Path = Path()) -> Place:
    """An `s3://` address, or an absolute path."""
    if not is_remote(where):
        if "://" in str(where):
            raise ConfigError("A place is a path or an s3:// address. A database goes under [source.database].")
        return (beside / Path(str(where)).expanduser()).absolute()
    try:
        import s3fs  # noqa: F401
        from upath import UPath
    except ImportError:
        raise ConfigError("S3 storage needs Forewarn's `s3` extra.") from None
    return UPath(str(where).rstrip("/"), use_listings_cache=False)


def check_local(where: Path | str) -> None:
    if str(where).startswith("s3:/"):  # as a path, its second slash is gone
        raise ConfigError("--out must be on this machine. Copy it to S3 afterwards.")


def below(folder: Place, path: Place | str) -> str:
    """`path` without `folder`, if it starts with it."""
    return str(path).removeprefix(str(folder).rstrip("/") + "/")


def _validated(where: Any) -> Place:
    if not isinstance(where, str | Path) and not is_remote(where):
        raise ValueError("must be a path or an s3:// address")
    return place(where)


PlaceSetting = Annotated[Place, PlainValidator(_validated)]


@contextmanager
def reaching(where: Place) -> Iterator[None]:
    """Storage that fails is not storage that lacks the file. Its errors can quote a path, so are not repeated."""
    try:
        yield
    except ForewarnError, FileNotFoundError, NotADirectoryError:
        raise
    except Exception as error:
        if not is_remote(where) and not isinstance(error, OSError):
            raise
        cause = getattr(error, "strerror", None) or type(error).__name__
        raise UnavailableError(f"The storage of {where} failed: {cause}.") from None


def kind_of(where: Place, root: Place | None = None) -> Literal["file", "folder"] | None:
    """`is_file` and `is_dir` say no when storage is down. Errors name `root` in place of `where`."""
    try:
        with reaching(root or where):
            mode = where.stat().st_mode
    except FileNotFoundError, NotADirectoryError:
        return None
    return "folder" if stat.S_ISDIR(mode) else "file" if stat.S_ISREG(mode) else None


def flush(path: Path) -> None:
    """Return once a file, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def files_in(folder: Place) -> Iterator[Place]:
    """At any depth, and without the hidden ones that writers leave while they work."""
    for parent, folders, names in folder.walk(on_error=_raise):
        folders[:] = sorted(name for name in folders if name[0] not in "._")
        yield from (parent / name for name in sorted(names) if name and name[0] not in "._")


def _raise(error: Exception) -> None:
    raise error
