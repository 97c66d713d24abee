"""The audit's page and its charts."""

from collections.abc import Callable, Mapping
from datetime import date

import numpy as np
from matplotlib.axes import Axes

from forewarn.audits.figures import Audit, Performance, Survival, TableAudit
from forewarn.reports.charts import GUIDE, bounds, chart, date_axis, reliability
from forewarn.reports.pages import render
from forewarn.reports.words import horizon, title
from forewarn_models.statistics.estimate import Curve

Namer = Callable[[str], str]


def audit_page(audit: Audit) -> str:
    horizons = {target.name: horizon(target) for target in audit.targets}
    charts = {
        name: _charts({horizons[t]: figures for t, figures in section.targets.items()}, section.survival, title, " h")
        for name, section in audit.sections.items()
    }
    return render("audit.html", audit=audit, horizons=horizons, charts=charts)


def table_page(audit: TableAudit, compared: str | None) -> str:
    names = {"score": audit.score, "compared": compared or ""}
    charts = _charts({audit.label: audit.performance}, audit.survival, lambda name: names.get(name, title(name)), "")
    return render("table.html", audit=audit, names=names, charts=charts)


def _charts(targets: Mapping[str, Performance], survival: Survival | None, name: Namer, unit: str) -> dict[str, str]:
    """Only those that have something to show."""
    charts = {}
    if drawn := {target: figures for target, figures in targets.items() if figures.roc}:
        with chart(2 * len(drawn), max(2, min(4, len(drawn)))) as figure:
            for place, (target, figures) in enumerate(drawn.items()):
                roc, precision = figure.panels[place], figure.panels[place + len(drawn)]
                _lines(roc, figures.roc, name, f"ROC, {target}", "1 - specificity", "Sensitivity")
                roc.plot([0, 1], [0, 1], **GUIDE)
                _lines(
                    precision,
                    figures.precision_recall,
                    name,
                    f"Precision-recall, {target}",
                    "Sensitivity",
                    "PPV",
                    "steps-pre",
                )
                precision.axhline(figures.events / figures.exams, **GUIDE)
                precision.set(ylim=(0, 1.02), xlim=(0, 1))
        charts["curves"] = figure.address
    if timed := {target: figures for target, figures in targets.items() if figures.over_time}:
        with chart(len(timed)) as figure:
            for panel, (target, figures) in zip(figure.panels, timed.items(), strict=True):
                _over_time(panel, figures, name, target)
        charts["over_time"] = figure.address
    if binned := {target: f.calibration.bins for target, f in targets.items() if f.calibration and f.calibration.bins}:
        charts["calibration"] = reliability(binned)
    if benefits := {target: figures.net_benefit for target, figures in targets.items() if figures.net_benefit}:
        with chart(len(benefits)) as figure:
            for panel, (target, curves) in zip(figure.panels, benefits.items(), strict=True):
                _lines(panel, curves, title, target, "Risk threshold", "Net benefit")
                panel.axhline(0, **GUIDE, label="Alert on no one")
                top = max(0.01, *(max(curve.y) for curve in curves.values()))
                panel.set(ylim=(-0.2 * top, 1.1 * top))
        charts["net_benefit"] = figure.address
    if survival and survival.groups:
        with chart(1, height=2.9) as figure:
            curves = {group: figures.free_of_event for group, figures in survival.groups.items()}
            _lines(
                figure.panels[0],
                curves,
                title,
                "Kaplan-Meier",
                "Hours" if unit else "Time",
                "Free of event",
                "steps-post",
            )
        charts["kaplan_meier"] = figure.address
        if binned := {f"By {at}{unit}": time.reliability for at, time in survival.times.items() if time.reliability}:
            charts["reliability"] = reliability(binned)
    return charts


def _lines(
    panel: Axes, curves: Mapping[str, Curve], name: Namer, heading: str, x: str, y: str, style: str = "default"
) -> None:
    for place, (key, curve) in enumerate(curves.items()):
        panel.plot(curve.x, curve.y, label=name(key), drawstyle=style, zorder=10 - place)
    panel.set(title=heading, xlabel=x, ylabel=y)


def _over_time(panel: Axes, figures: Performance, name: Namer, target: str) -> None:
    days = np.array([date.fromisoformat(first) for first in figures.over_time])
    for place, score in enumerate(figures.all_exams):
        value, low, high = bounds([period.scores[score].auc for period in figures.over_time.values()])
        panel.plot(days, value, label=name(score), marker="o", markersize=2.5, zorder=10 - place)
        if place == 0:
            panel.fill_between(days, low, high, alpha=0.15, linewidth=0)
    date_axis(panel)
    panel.set(title=f"AUC, {target}", xlabel="Period starting")
