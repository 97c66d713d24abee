"""The full Evidently report: a metric and a test for each signal, and its distribution beside the reference's.

Evidently's own drift tests cannot see patients, so the metric is the p-value of Forewarn's.
"""

import re
import warnings
from collections.abc import Sequence
from typing import Any

import pandas as pd

from forewarn.monitoring.figures import Reading
from forewarn_schemas.config import Drift

with warnings.catch_warnings(action="ignore"):
    from evidently import DataDefinition, Dataset, Report
    from evidently.core.metric_types import SingleValue, SingleValueCalculation, SingleValueMetric
    from evidently.core.report import Context
    from evidently.legacy.renderers.html_widgets import WidgetSize, plotly_data, table_data
    from evidently.tests import gte


def _inert(text: str) -> str:
    """Evidently puts text into a script, and reads some of it as Markdown."""
    return re.sub(r"[<>&\[\]`]", lambda found: chr(ord(found[0]) + 0xFEE0), text)  # their full-width forms


class SignalDrift(SingleValueMetric):  # type: ignore[misc]
    """The corrected p-value, or 1 where the effect is too small to matter."""

    row: int
    signal: str


class SignalDriftCalculation(SingleValueCalculation[SignalDrift]):  # type: ignore[misc]
    def calculate(self, context: Context, current_data: Dataset, reference_data: Dataset | None) -> SingleValue:
        rows = current_data.as_dataframe()
        result = self.result(float(rows["p"][self.metric.row]))
        readings = [
            Reading.model_validate_json(text) for text in rows["reading"][: None if self.metric.row == 0 else 0]
        ]
        reading = Reading.model_validate_json(rows["reading"][self.metric.row])
        bins = [_inert(name) for name in reading.shares]
        bars: Any = [
            {
                "type": "bar",
                "name": name,
                "x": bins,
                "y": [shares[side] for shares in reading.shares.values()],
                "marker": {"color": colour},
            }
            for side, (name, colour) in enumerate((("reference", "#4d4d4d"), ("current", "#ed0400")))
        ]
        layout = {"height": 260, "yaxis": {"tickformat": ".0%"}, "xaxis": {"type": "category"}, "margin": {"t": 20}}
        heading = self.metric.signal + (": changed" if reading.changed else "")
        result.widget = [_overview(readings)] * bool(readings)
        result.widget += [plotly_data(title=heading, data=bars, layout=layout, size=WidgetSize.HALF)] * bool(bins)
        return result

    def display_name(self) -> str:
        return f"{self.metric.signal}: corrected p-value"


def _overview(readings: Sequence[Reading]) -> Any:
    rows = [
        (
            _inert(r.signal),
            r.group.value,
            r.exams,
            r.test or "too few",
            "" if r.p is None else f"{r.p:.2g}",
            r.effect or "",
            "yes" * r.changed,
        )
        for r in readings
    ]
    return table_data(
        title="All signals",
        column_names=("Signal", "Group", "Window", "Test", "Corrected p", "Effect", "Changed"),
        data=rows,
    )


def evidently_page(readings: Sequence[Reading], rules: Drift) -> str:
    ordered = sorted(readings, key=lambda r: (not r.changed, 2 if r.p is None else r.p))
    tested = sum(reading.p is not None for reading in ordered)
    values = [r.p if r.p is not None and abs(r.effect or 0) >= rules.min_effect else 1.0 for r in ordered]
    frame = pd.DataFrame({"p": values, "reading": [reading.model_dump_json() for reading in ordered]})
    metrics: list[Any] = [
        SignalDrift(row=row, signal=_inert(reading.signal), tests=[gte(rules.false_alarm_rate)])
        for row, reading in enumerate(ordered[: max(1, tested)])
    ]
    snapshot = Report(metrics).run(Dataset.from_pandas(frame, DataDefinition(numerical_columns=["p"])))
    page: str = snapshot.get_html_str(as_iframe=False)
    policy = "connect-src 'none'; img-src data: blob:; font-src data:"
    guard = f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
    return page.replace(
        "<head>", f'<head><title>Forewarn drift: all signals</title><link rel="icon" href="data:,">{guard}', 1
    )
