"""One page over all the drift and audit reports in a store."""

from datetime import datetime

import polars as pl

from forewarn.reports.pages import render, write_text
from forewarn.store.ledger import Ledger
from forewarn.store.tables import AUDITS, DRIFT


def report_name(kind: str, as_of: datetime, report_id: str) -> str:
    return f"{kind}-{as_of:%Y%m%dT%H%MZ}-{report_id[:8]}"


def write_index(ledger: Ledger) -> None:
    audits = (
        ledger.scan(AUDITS).filter(figure="/verdict/finding").select("as_of", "model_version", "text", id="audit_id")
    )
    alert = pl.col("entry") == "alert"

    def counted(*fields: str) -> pl.Expr:
        has = (pl.col("content").str.json_path_match(f"$.{field}") == "true" for field in fields)
        return pl.col("name").filter(alert, *has).n_unique()

    drifts = ledger.scan(DRIFT).filter(pl.col("entry") != "signal").group_by("as_of", "model_version", id="drift_id")
    tables = {"audit": audits, "drift": drifts.agg(alerts=counted(), new=counted("new"), severe=counted("severe"))}
    listed = {
        kind: [
            row | {"file": f"{report_name(kind, row['as_of'], row['id'])}.html"}
            for row in rows.sort("as_of", "id", descending=True).collect().to_dicts()
        ]
        for kind, rows in tables.items()
    }
    write_text(ledger.reports / "index.html", render("index.html", **listed))
