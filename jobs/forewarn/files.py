"""Writing a file whole or not at all."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from forewarn_schemas.places import DRAFT, Place, flush, reaching


def private_folder(path: Path) -> Path:
    """If it is new, only its owner and group can enter it."""
    path.mkdir(mode=0o770, parents=True, exist_ok=True)
    return path


@contextmanager
def replacing(path: Place) -> Iterator[Path]:
    """A draft that takes the place of `path` in one step, open to its owner and group only."""
    beside = private_folder(path.parent) if isinstance(path, Path) else None
    with tempfile.TemporaryDirectory(dir=beside, prefix=DRAFT) as folder:
        draft = Path(folder, path.name)
        yield draft
        if isinstance(path, Path):
            draft.chmod(0o640)
            flush(draft)
            draft.replace(path)
            flush(path.parent)
        else:
            with reaching(path.parent):
                path.write_bytes(draft.read_bytes())
