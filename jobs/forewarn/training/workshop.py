"""The private folder in which a long job works, and from which an interrupted one resumes."""

import fcntl
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from importlib.util import find_spec
from pathlib import Path

from forewarn.clock import Moment, floor_hour, instant, now
from forewarn_schemas.config import Settings
from forewarn_schemas.errors import ConfigError, ForewarnError
from forewarn_schemas.places import check_local


def check_new(out: Path | str) -> Path:
    check_local(out)
    target = Path(out).absolute()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise ConfigError(f"{out} already exists, and models are never overwritten: choose another --out.")
    return target


def check_libraries() -> None:
    if not all(find_spec(library) for library in ("torch", "timm", "sklearn", "onnxscript")):
        raise ConfigError("This needs Forewarn's `train` extra.")


@contextmanager
def workshop(target: Path) -> Iterator[Path]:
    """It lies beside `target`, and goes once the job is done, or has failed with no finished run to keep."""
    work = target.with_name(f".{target.name}.training")
    work.parent.mkdir(parents=True, exist_ok=True)
    work.mkdir(mode=0o700, exist_ok=True)
    with (work / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ConfigError(f"Another run is already making {target}.") from None
        try:
            yield work
        except ForewarnError:
            if not any(work.rglob("*.safetensors")):
                shutil.rmtree(work)
            raise
        shutil.rmtree(work)


def first_as_of(work: Path, as_of: Moment | None, settings: Settings) -> datetime:
    """A resumed run sees what the interrupted one saw, or its finished runs would be of other data."""
    saved = work / "as_of"
    if as_of is None and saved.exists():
        return datetime.fromisoformat(saved.read_text())
    moment = floor_hour(now()) if as_of is None else instant(as_of, settings.timezone)
    saved.write_text(moment.isoformat())
    return moment
