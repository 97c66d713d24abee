"""How many exams each rule accounts for."""

import polars as pl


def count_statuses(rows: pl.DataFrame) -> dict[str, int]:
    """Exams by "status", or by "status: reason" where there is one."""
    names = rows.select(name=pl.concat_str("status", "reason", separator=": ", ignore_nulls=True))
    return dict(names["name"].value_counts().sort("name").rows())
