"""The drift summary, and the Evidently report and Data Docs that it links to."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from pydantic_core import to_json

from forewarn.monitoring.figures import DriftReport, PeriodDrift, Trend
from forewarn.reports.evidently import evidently_page
from forewarn.reports.pages import render, write_text
from forewarn_schemas.config import Drift
from forewarn_schemas.places import Place, place


def _trends(trends: Mapping[str, Trend]) -> str:
    from matplotlib.ticker import PercentFormatter

    from forewarn.reports.charts import GUIDE, chart, date_axis

    with chart(len(trends), height=2) as figure:
        for panel, (heading, trend) in zip(figure.panels, trends.items(), strict=True):
            panel.plot(np.array(trend.days), trend.values, marker="o", markersize=2.5)
            if trend.reference is not None:
                panel.axhline(trend.reference, **GUIDE, label="Reference")
            elif min(trend.values) >= 0:
                panel.set_ylim(0, 1.2 * max(trend.values) or 1)
            if trend.is_share:
                panel.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
            panel.set(title=heading)
            date_axis(panel)
    return figure.address


def _publish(
    where: Place | str, name: str, figures: str, details: Mapping[str, str], template: str, **content: object
) -> Place:
    """`where` is an .html file, with its details beside it; a .json file; or a folder that gets all under `name`."""
    path = place(where)
    if path.suffix.lower() == ".json":
        return write_text(path, figures)
    if path.suffix.lower() != ".html":
        write_text(path / f"{name}.json", figures)
        path = path / f"{name}.html"
    links = {kind: write_text(path.with_name(f"{path.stem}-{kind}.html"), page).name for kind, page in details.items()}
    return write_text(path, render(template, links=links, **content))


def publish_drift(
    places: Sequence[Place | str], name: str, report: DriftReport, docs: Mapping[str, str], rules: Drift
) -> Place:
    details = {
        "evidently": evidently_page(report.signals, rules),
        "data-docs": render("data_docs.html", report=report, docs=docs),
    }
    figures, trends = report.model_dump_json(exclude={"report"}), _trends(report.trends) if report.trends else None
    return [
        _publish(where, name, figures, details, "drift.html", report=report, trends=trends, rules=rules)
        for where in places
    ][-1]


def publish_periods(where: Path | str, periods: Sequence[PeriodDrift], files: tuple[str, str], rules: Drift) -> Place:
    details = {"evidently": evidently_page(periods[-1].signals, rules)}
    return _publish(
        where, "drift", to_json(periods).decode(), details, "drift_tables.html", periods=periods, files=files
    )
