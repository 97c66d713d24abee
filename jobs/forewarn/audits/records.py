"""Audits in the ledger: their labels, their figures, and what has changed since the one before."""

import hashlib
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import partial
from typing import Any

import polars as pl

from forewarn.audits.figures import Audit, Revision
from forewarn.audits.scores import CountedAs, TrackScores
from forewarn.store.ledger import Ledger
from forewarn.store.tables import AUDITS, LABELS
from forewarn_models.statistics.verdict import evidence
from forewarn_schemas.population import Target
from forewarn_schemas.statuses import Label

_ONE_ROW = ({"value", "low", "high"}, {"x", "y"})  # an estimate, a curve


def _labels(track: TrackScores, target: Target) -> pl.DataFrame:
    named = {field: f"{field}_{target.name}" for field in ("label", "cause", "hours")}
    return track.rows.select(
        "point_id", "counted_as", **named, mode=pl.lit(track.track.mode.value), target=pl.lit(target.name)
    )


def labels_id(tracks: Sequence[TrackScores], targets: Sequence[Target], as_of: datetime) -> str:
    content = hashlib.sha256(f"{tracks[0].track.model_version} {as_of.isoformat()}".encode())
    for track in tracks:
        for target in targets:
            for rows in _labels(track, target).iter_slices(100_000):
                content.update(rows.write_csv().encode())
    return content.hexdigest()[:16]


def earlier_audit(ledger: Ledger, version: str, as_of: datetime, own_labels: str) -> tuple[str, datetime] | None:
    """The labels and time of the audit before this one. A repeat has the same predecessor as its first run had."""
    audits = (
        ledger.scan(AUDITS)
        .filter(model_version=version)
        .group_by("labels_id", "as_of")
        .agg(pl.min("made_at"))
        .collect()
    )
    own = audits.filter(labels_id=own_labels)["made_at"]
    before = audits.filter(pl.col("as_of") <= as_of, pl.col("made_at") < own[0] if len(own) else True)
    return before.sort("as_of", "made_at").select("labels_id", "as_of").row(-1) if len(before) else None


def revisions(
    ledger: Ledger, track: TrackScores, targets: Sequence[Target], earlier: tuple[str, datetime]
) -> dict[str, Revision]:
    found = {}
    for target in targets:
        then = ledger.scan(LABELS).filter(
            pl.col("label") != Label.PENDING.value,
            labels_id=earlier[0],
            mode=track.track.mode.value,
            target=target.name,
            counted_as=CountedAs.FOLLOWED.value,
        )
        now = track.rows.lazy().select("point_id", "patient_id", risk=f"risk_{target.name}", now=f"label_{target.name}")
        both = (
            then.select("point_id", then="label")
            .join(now, on="point_id", maintain_order="right")
            .cast({"now": pl.String})
            .collect()
        )
        changes = both.filter(pl.col("then") != pl.col("now")).group_by(pl.format("{} to {}", "then", "now")).len()
        if len(changes):
            (auc_then, ratio_then), (auc_now, ratio_now) = _headline(both, "then"), _headline(both, "now")
            found[target.name] = Revision(
                earlier_as_of=earlier[1],
                changes=dict(sorted(changes.rows())),
                auc=(auc_then, auc_now),
                observed_over_expected=(ratio_then, ratio_now),
            )
    return found


def _headline(rows: pl.DataFrame, label: str) -> tuple[float | None, float | None]:
    rows = rows.filter(pl.col(label).is_in([Label.POSITIVE.value, Label.NEGATIVE.value]))
    patients = rows["patient_id"].rank("dense").cast(pl.Int64).to_numpy()
    found = evidence(patients, rows["risk"].to_numpy(), (rows[label] == Label.POSITIVE.value).to_numpy())
    return (found.auc, found.observed_over_expected) if found else (None, None)


def _figures(path: str, content: Any) -> Iterator[dict[str, Any]]:
    if isinstance(content, dict) and set(content) in _ONE_ROW:
        yield {"figure": path, **content}
    elif isinstance(content, dict | list):
        for key, inner in content.items() if isinstance(content, dict) else enumerate(content):
            yield from _figures(f"{path}/{str(key).replace('~', '~0').replace('/', '~1')}", inner)  # RFC 6901
    elif content is not None:
        yield (
            {"figure": path, "text": content} if isinstance(content, str) else {"figure": path, "value": float(content)}
        )


def _if_new(rows: pl.DataFrame, stored: pl.LazyFrame) -> pl.DataFrame:
    same = stored.filter(**rows.select("labels_id", "mode", "target").row(0, named=True))
    return rows.clear() if same.select(pl.len()).collect().item() else rows


def store_audit(ledger: Ledger, audit: Audit, ids: dict[str, str], tracks: Sequence[TrackScores], at: datetime) -> None:
    """The figures go last, so an audit that is listed has all of its labels."""
    for track in (track for track in tracks if len(track.rows)):
        for target in audit.targets:
            ledger.append(
                LABELS, partial(_if_new, _labels(track, target).with_columns(labels_id=pl.lit(ids["labels_id"])))
            )
    about = ids | {"model_version": audit.model_version, "as_of": audit.as_of, "made_at": at}
    ledger.insert(
        AUDITS, pl.DataFrame([about | row for row in _figures("", audit.model_dump(mode="json"))], AUDITS.schema)
    )
