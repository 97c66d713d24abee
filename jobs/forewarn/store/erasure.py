"""`forewarn erase`: the one way in which rows leave the ledger."""

import getpass
import hashlib
import uuid
from collections.abc import Sequence
from contextlib import suppress

import polars as pl
import pyarrow as pa
from deltalake import CommitProperties, write_deltalake

from forewarn.clock import Clock, now
from forewarn.store.ledger import APPEND_ONLY, FILE_BYTES, Ledger, retry_commit, scan_files
from forewarn.store.tables import ERASURES, IMAGE_OUTPUTS, LABELS, REFERENCES, SCORES, SPLITS, STATUSES, LedgerTable
from forewarn_schemas.config import Settings
from forewarn_schemas.errors import ConfigError, NothingScoredError
from forewarn_schemas.places import kind_of, reaching


def _hashed(salt: str, patient: str) -> str:
    return hashlib.sha256(f"{salt} {patient}".encode()).hexdigest()


def without_erased(rows: pl.DataFrame, ledger: Ledger) -> pl.DataFrame:
    """The source may still hold an erased patient, who must not come back."""
    for salt, hashes in ledger.scan(ERASURES).group_by("salt").agg("patient_hash").collect().rows():
        known = set(hashes)
        erased = [patient for patient in rows["patient_id"].drop_nulls().unique() if _hashed(salt, patient) in known]
        rows = rows.filter(~pl.col("patient_id").is_in(erased).fill_null(False))
    return rows


@retry_commit
def _rewrite(ledger: Ledger, table: LedgerTable, unwanted: pl.Expr) -> int:
    """Every file that was there before the commit goes, those of earlier versions and of crashed runs too.

    None of them can still be committed: a write commits only on top of the version that it read.
    """
    folder = ledger.folder(table)
    ledger.open(table).alter.set_table_properties({APPEND_ONLY: "false"})
    delta = ledger.open(table)
    old, rows = [path for path in folder.iterdir() if ".parquet" in path.name], scan_files(delta, table)
    count: int = rows.select(unwanted.sum()).collect().item() or 0
    schema = pl.DataFrame(schema=table.schema).to_arrow().schema
    kept = (
        batch
        for part in rows.filter(~unwanted.fill_null(False)).collect_batches()
        for batch in part.to_arrow().to_batches()
    )
    once = CommitProperties(max_commit_retries=0)
    write_deltalake(
        delta,
        pa.RecordBatchReader.from_batches(schema, kept),
        mode="overwrite",
        commit_properties=once,
        target_file_size=FILE_BYTES,
    )
    for path in old:
        with suppress(FileNotFoundError):
            path.unlink()
    return count


@retry_commit
def _lock(ledger: Ledger, table: LedgerTable) -> None:
    ledger.open(table).alter.set_table_properties({APPEND_ONLY: "true"})


def erase(settings: Settings, patients: Sequence[str], *, by: str | None = None, clock: Clock = now) -> dict[str, int]:
    """Remove these patients from the store, and score them no more. Gives the rows removed. Rerun to resume."""
    ledger = Ledger(settings.store.path)
    ids = [patients] if isinstance(patients, str) else [patient.strip() for patient in patients]
    if not ledger.exists:
        raise NothingScoredError(f"{ledger.path} holds no ledger: check --store.")
    theirs, wanted = pl.col("patient_id").is_in(ids), pl.DataFrame({"patient_id": ids}, {"patient_id": pl.String})
    named = (STATUSES, SCORES, SPLITS, REFERENCES)
    stored = pl.concat(ledger.scan(table).filter(theirs).select("patient_id") for table in named).collect()
    if unknown := len(without_erased(wanted, ledger).join(stored, on="patient_id", how="anti")) or not ids:
        raise ConfigError(
            f"The store has nothing on {int(unknown)} of these ids, so none was erased: check their spelling."
        )

    salt = ledger.scan(ERASURES).select(pl.col("salt").first()).collect().item() or uuid.uuid4().hex
    marks = pl.DataFrame({"patient_hash": [_hashed(salt, patient) for patient in ids]})
    ledger.insert(ERASURES, marks.with_columns(salt=pl.lit(salt), by=pl.lit(by or getpass.getuser()), at=clock()))
    scores = ledger.scan(SCORES).filter(theirs).select("point_id", "model_version", "image_checksums").collect()
    removed = {"explanations": 0}
    with reaching(ledger.path):
        for point, version in scores.select("point_id", "model_version").rows():
            if kind_of(page := ledger.explanation(point, version)):
                page.unlink()
                removed["explanations"] += 1
        # The scores go last, since they say which of the other rows are the patient's.
        for table, unwanted in (
            (LABELS, pl.col("point_id").is_in(scores["point_id"].implode())),
            (IMAGE_OUTPUTS, pl.col("checksum").is_in(scores["image_checksums"].explode().drop_nulls().implode())),
            *((table, theirs) for table in (REFERENCES, SPLITS, STATUSES, SCORES)),
        ):
            removed[table.name] = _rewrite(ledger, table, unwanted)
            _lock(ledger, table)
    return removed
