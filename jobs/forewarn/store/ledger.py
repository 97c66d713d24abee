"""Append-only Delta tables, written exactly once without locks."""

import json
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

import polars as pl
from deltalake import CommitProperties, DeltaTable, write_deltalake
from deltalake.exceptions import CommitFailedError, DeltaError
from tenacity import retry, retry_if_exception_type, stop_after_delay, wait_random_exponential

from forewarn.files import private_folder
from forewarn.store.tables import LEDGER, LedgerTable
from forewarn_models.bundle import SEAL, Bundle, Manifest, digest, open_bundle, read_manifest
from forewarn_schemas.errors import BundleError, ConfigError, UnavailableError
from forewarn_schemas.places import DRAFT, Place, kind_of, place, reaching

FORMAT = 1
_MARKER = "store.json"
FILE_BYTES = 16 << 20
_MOST_SMALL_FILES = 32
APPEND_ONLY = "delta.appendOnly"
# Without statistics, a table's log holds no identifier, so that erasing its files erases a patient.
_PROPERTIES = {
    APPEND_ONLY: "true",
    "delta.dataSkippingNumIndexedCols": "0",
    "delta.logRetentionDuration": "interval 7 days",
}
retry_commit = retry(
    retry=retry_if_exception_type(CommitFailedError),
    wait=wait_random_exponential(0.02, max=2),
    stop=stop_after_delay(300),
    reraise=True,
)


class Ledger:
    def __init__(self, path: Place) -> None:
        self.path = place(path)
        if self.exists and (found := json.loads((self._tables / _MARKER).read_bytes())["format"]) > FORMAT:
            raise ConfigError(f"The store {path} has format {found}; upgrade Forewarn to open it.")

    @property
    def _tables(self) -> Place:
        return self.path / "ledger"

    @property
    def models(self) -> Place:
        return self.path / "models"

    @property
    def reports(self) -> Place:
        return self.path / "reports"

    @property
    def work(self) -> Path:
        """For what must be on this machine, wherever the store is."""
        return (
            self.path if isinstance(self.path, Path) else Path.home() / ".cache" / "forewarn" / digest(str(self.path))
        )

    @property
    def exists(self) -> bool:
        return kind_of(self._tables / _MARKER, self.path) is not None

    def _create(self) -> None:
        """All tables appear at once, in a folder that only its owner and group can enter."""
        if self.exists:
            return None
        if not isinstance(self.path, Path):
            with reaching(self.path):
                return _create_tables(self._tables)
        with tempfile.TemporaryDirectory(dir=private_folder(self.path), prefix=DRAFT) as scratch:
            _create_tables(draft := private_folder(Path(scratch, "ledger")))
            try:
                draft.rename(str(self._tables))
            except OSError:
                if not self.exists:  # otherwise another run got there first
                    raise

    @property
    def explanations(self) -> Place:
        return self.path / "explanations"

    def explanation(self, point: str, version: str) -> Place:
        return self.explanations / f"{digest([point, version])}.html"  # an id is not always a safe file name

    def folder(self, table: LedgerTable) -> Place:
        return self._tables / table.name

    def open(self, table: LedgerTable) -> DeltaTable:
        with reaching(self.path):
            return DeltaTable(str(self.folder(table)))

    def scan(self, table: LedgerTable) -> pl.LazyFrame:
        if not self.exists:
            return pl.LazyFrame(schema=table.schema)
        return scan_files(self.open(table), table)

    @retry_commit
    def append(self, table: LedgerTable, new_rows: Callable[[pl.LazyFrame], pl.DataFrame]) -> pl.DataFrame:
        """Append what `new_rows` makes of the stored rows, and return it.

        The commit succeeds only as the very next version of the table that was read. If another writer took that
        version, everything is worked out again from theirs.
        """
        self._create()
        delta = self.open(table)
        rows = new_rows(scan_files(delta, table))
        if len(rows):
            content = rows.select(pl.col(name).cast(dtype) for name, dtype in table.schema.items()).to_arrow()
            try:
                write_deltalake(delta, content, mode="append", commit_properties=CommitProperties(max_commit_retries=0))
            except (OSError, DeltaError) as error:
                if isinstance(error, CommitFailedError):
                    raise
                cause = "the disk is full" if "No space left" in str(error) else " ".join(str(error).split())
                raise UnavailableError(f"Cannot write to {self.path}: {cause}. A rerun finishes the work.") from None
        return rows

    def insert(self, table: LedgerTable, rows: pl.DataFrame) -> pl.DataFrame:
        """Append the rows whose key is not stored yet, and return them."""
        if rows.is_empty():
            return rows
        distinct = rows.unique(table.key, keep="first", maintain_order=True).lazy()
        return self.append(
            table, lambda stored: distinct.join(stored.select(table.key), on=table.key, how="anti").collect()
        )

    def compact(self) -> None:
        """Merge the small files that hourly commits leave. Replaced ones stay a week, for readers that hold them."""
        for table in LEDGER.values() if self.exists else ():
            delta = self.open(table)
            sizes = pl.DataFrame(delta.get_add_actions())["size_bytes"]
            if (sizes < FILE_BYTES // 2).sum() > _MOST_SMALL_FILES:
                with suppress(CommitFailedError):  # another writer was first, and a later run will do it
                    delta.optimize.compact(target_size=FILE_BYTES)
                    delta.vacuum(dry_run=False)

    def keep(self, bundle: Bundle) -> Bundle:
        """The store's own copy of `bundle`, so that every score's model stays at hand."""
        target = self.models / bundle.version
        if not kind_of(target / SEAL):
            if isinstance(self.path, Path):
                private_folder(private_folder(self.path) / self.models.name)
            try:
                return bundle.copy_to(target)
            except OSError:
                if not target.exists():
                    raise
        return self.bundle(bundle.version)

    def versions(self) -> list[str]:
        """Oldest first."""
        with reaching(self.path):
            folders = [path for path in self.models.iterdir() if path.name[0] != "."] if kind_of(self.models) else []
            times = {path.name: (path / SEAL).stat().st_mtime if kind_of(path / SEAL) else 0 for path in folders}
        return sorted(times, key=times.__getitem__)

    def bundle(self, version: str) -> Bundle:
        if (bundle := open_bundle(self.models / version)).version != version:
            raise BundleError(f"Bundle {bundle.path} has been replaced by another; restore it from a copy.")
        return bundle

    def manifest(self, version: str) -> Manifest:
        return read_manifest(self.models / version)


def _create_tables(folder: Place) -> None:
    """The marker comes last, and a table that another run has made is left as it is."""
    for table in LEDGER.values():
        with suppress(CommitFailedError):
            schema = pl.DataFrame(schema=table.schema).to_arrow()
            write_deltalake(str(folder / table.name), schema, mode="ignore", configuration=_PROPERTIES)
    (folder / _MARKER).write_text(json.dumps({"format": FORMAT}))


def scan_files(delta: DeltaTable, table: LedgerTable) -> pl.LazyFrame:
    # The folder can also hold files of commits that never happened, so only the log's list is read, newest first.
    files = [unquote(uri) for uri in delta.file_uris()]
    return pl.scan_parquet(files, glob=False, hive_partitioning=False) if files else pl.LazyFrame(schema=table.schema)
