"""Great Expectations checks of a batch, generated from the table schemas."""

import math
import threading
from functools import cache
from typing import Any

import pandas as pd

from forewarn_schemas import gx
from forewarn_schemas.tables import FEW_ROWS, Table

_VALIDATING = threading.Lock()  # GX keeps one active batch, and would check one thread's rules on another's rows


@cache
def _batches() -> Any:
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = gx.ProgressBarsConfig(globally=False)
    asset = context.data_sources.add_pandas("source").add_dataframe_asset("batch")
    return asset.add_batch_definition_whole_dataframe("whole")


def validated(frame: pd.DataFrame, name: str, expectations: list[gx.Expectation], form: Any) -> Any:
    with _VALIDATING:
        batch = _batches().get_batch({"dataframe": frame})
        return batch.validate(gx.ExpectationSuite(name, expectations), result_format=form)


def _failures(frame: pd.DataFrame, expectations: list[gx.Expectation]) -> list[str]:
    """The columns that fail. Results stay in here, because GX's fuller formats hold raw values."""
    outcome = validated(frame, "batch", expectations, "BOOLEAN_ONLY")
    return [result.expectation_config.kwargs["column"] for result in outcome.results if not result.success]


def missing_columns(table: Table, present: list[str]) -> list[str]:
    required = [column.name for column in table.columns if column.required]
    return _failures(pd.DataFrame(columns=present), [gx.ExpectColumnToExist(column=name) for name in required])


def broken_columns(readable: pd.DataFrame, max_bad_share: float) -> list[str]:
    """Columns with more unreadable cells than stray rows explain. `readable` has a boolean per cell."""
    rows = len(readable)
    if rows == 0:
        return []
    allowed = min(max(FEW_ROWS, math.floor(max_bad_share * rows)), rows - 1)
    mostly = (rows - allowed - 0.5) / rows
    return _failures(
        readable, [gx.ExpectColumnValuesToBeInSet(column=name, value_set=[True], mostly=mostly) for name in readable]
    )
