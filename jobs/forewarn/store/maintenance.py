"""`forewarn maintain`: keeping a store quick to open. No row changes."""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from deltalake.exceptions import CommitFailedError

from forewarn.clock import Clock, now
from forewarn.store.ledger import FILE_BYTES
from forewarn.store.operations import existing_ledger
from forewarn.store.tables import LEDGER
from forewarn_schemas.config import Settings
from forewarn_schemas.places import DRAFT, reaching

_ABANDONED = timedelta(days=7)


@dataclass(frozen=True)
class Maintenance:
    files_before: int
    files_after: int
    deleted: int  # replaced or abandoned files and drafts


def maintain(settings: Settings, clock: Clock = now) -> Maintenance:
    """Merge small files, shorten each table's log, and delete what was replaced or abandoned over a week ago."""
    ledger, before, after, deleted = existing_ledger(settings), 0, 0, 0
    for table in LEDGER.values():
        delta = ledger.open(table)
        before += len(delta.file_uris())
        with reaching(ledger.path), suppress(CommitFailedError):  # another writer was first, and a later run will do it
            delta.optimize.compact(target_size=FILE_BYTES)
            deleted += len(delta.vacuum(dry_run=False, full=True))
            delta.create_checkpoint()
            delta.cleanup_metadata()
        after += len(delta.file_uris())
    for folder in (ledger.path, ledger.models, ledger.reports, ledger.explanations):
        for draft in folder.glob(f"{DRAFT}*") if isinstance(folder, Path) else ():
            if draft.is_dir() and draft.stat().st_mtime < (clock() - _ABANDONED).timestamp():
                shutil.rmtree(draft)
                deleted += 1
    return Maintenance(before, after, deleted)
