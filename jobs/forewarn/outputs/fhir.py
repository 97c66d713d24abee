"""Scores as FHIR R4 RiskAssessment resources, in an NDJSON file for each hour and model."""

import json
import re
import uuid
from datetime import datetime, timedelta
from typing import Any

import polars as pl

from forewarn.files import replacing
from forewarn_schemas.places import Place, kind_of

_FHIR_ID = re.compile(r"[A-Za-z0-9\-.]{1,64}")


def _reference(kind: str, name: str) -> dict[str, Any]:
    return (
        {"reference": f"{kind}/{name}"} if _FHIR_ID.fullmatch(name) else {"type": kind, "identifier": {"value": name}}
    )


def _period(start: datetime, hours: float | None) -> dict[str, str]:
    """A risk for the rest of the stay has no end."""
    return {"start": start.isoformat()} | ({"end": (start + timedelta(hours=hours)).isoformat()} if hours else {})


def _assessment(rows: list[dict[str, Any]]) -> dict[str, Any]:
    score = rows[0]
    notes = [score["notice"], score["stale_feeds"] and f"Stale feeds: {score['stale_feeds']}"]
    notes += ["No vital sign or laboratory result was known"] * score["clinical_imputed"]
    resource = {
        "resourceType": "RiskAssessment",
        "id": str(uuid.uuid5(uuid.NAMESPACE_OID, f"forewarn {score['model_version']} {score['point_id']}")),
        "status": "final",
        "method": {"text": f"Forewarn model {score['model_version']}"},
        "subject": _reference("Patient", score["patient_id"]),
        "encounter": _reference("Encounter", score["encounter_id"].partition("#")[0]),
        "occurrenceDateTime": score["as_of"].isoformat(),
        "basis": [{"identifier": {"value": score["exam_id"]}}],
        "prediction": [
            {
                "outcome": {"text": " or ".join(row["events"].split())},
                "probabilityDecimal": round(row["risk"], 6),
                "whenPeriod": _period(row["occurred_at"], row["hours"]),
            }
            for row in rows
        ],
        "note": [{"text": note} for note in notes if note],
    }
    return {key: value for key, value in resource.items() if value}  # FHIR forbids an empty list


def write_assessments(folder: Place, rows: pl.DataFrame) -> int:
    """A file is written again only if its hour has gained a score. A resource keeps its id."""
    new = 0
    for (hour, version), own in rows.partition_by("as_of", "model_version", as_dict=True).items():
        lines = [json.dumps(_assessment(score.to_dicts())) for score in own.partition_by("point_id")]
        path = folder / f"RiskAssessment-{hour:%Y%m%dT%HZ}-{version}.ndjson"
        if missing := len(set(lines) - set(path.read_text().splitlines() if kind_of(path) else ())):
            with replacing(path) as draft:
                draft.write_text("\n".join(lines) + "\n")
            new += missing
    return new
