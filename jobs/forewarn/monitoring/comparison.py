"""A model's recent exams against its reference: every signal's reading, the alerts, and their trends."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta

import polars as pl

from forewarn.cohort.points import ROUND
from forewarn.monitoring.alerts import alert_of
from forewarn.monitoring.effects import Effects
from forewarn.monitoring.feeds import Survey
from forewarn.monitoring.figures import Alert, Group, Reading, Trend
from forewarn.monitoring.monitor import Finding, Monitor, Signal
from forewarn.monitoring.signals import signal_frames, with_clock, with_patient_numbers
from forewarn.monitoring.summaries import reading_of, trend_of
from forewarn.monitoring.volume import VOLUME, check_volume, volume_trend
from forewarn_models.bundle import Bundle
from forewarn_schemas.config import Settings

_MOST_TRENDS = 12


@dataclass(frozen=True)
class Sides:
    """Rows shaped as the ledger's `references` are. `current` holds none of the reference's."""

    reference: pl.DataFrame
    current: pl.DataFrame
    as_of: datetime
    source: Survey


class Comparison:
    def __init__(self, sides: Sides, bundle: Bundle, settings: Settings, still_open: Collection[str]) -> None:
        rules, as_of, self._min_cell = settings.drift, sides.as_of, settings.audit.min_cell
        signals, before, now = signal_frames(
            sides.reference,
            sides.current,
            as_of,
            bundle.manifest,
            settings.dictionary,
            sides.source.set_aside,
            rules.min_exams,
        )
        rescored = sides.current["exam_id"].str.contains(ROUND) & bool(bundle.manifest.recipe.rescoring)
        taken = now.filter(~rescored.gather(now["row"]))
        self._as_of, self._exams = as_of, with_patient_numbers(taken.select("patient_id", "days_ago"))
        first, last = before.select(first=pl.min("at"), last=pl.max("at")).row(0)
        for feed, delays in sides.source.delays.items() if first else ():
            signals.append(Signal(f"delay {feed}", f"{feed}_delay", Group.FLOW, f"Delay of {feed}, in hours"))
            delays, in_reference = delays.rename({"delay": f"delay {feed}"}), pl.col("at").is_between(first, last)
            before = pl.concat([before, delays.filter(in_reference)], how="diagonal")
            recent = delays.filter(~in_reference, pl.col("at") > as_of - timedelta(days=rules.max_days))
            now = with_clock(pl.concat([now, recent], how="diagonal"), as_of)
        self._now = with_patient_numbers(now)
        self._monitor = Monitor(signals, with_patient_numbers(before), rules)
        self._findings = self._monitor.check(self._now, still_open, others=1)
        tests = 1 + sum(finding.signal.weight for finding in self._findings if finding.change)
        self._volume, volume_alert = check_volume(self._exams, as_of, rules, tests, VOLUME in still_open)

        effects = Effects(bundle, settings.dictionary, sides.reference, sides.current, self._now)
        self.alerts: list[Alert] = [volume_alert] if volume_alert else []
        self._changed = sorted((f for f in self._findings if f.changed), key=lambda finding: finding.p or 0)
        for finding in self._changed:
            alert = alert_of(finding, self._monitor, self._min_cell)
            self.alerts.append(alert.model_copy(update={"effect_on_scores": effects.of(alert, finding)}))

    def readings(self) -> list[Reading]:
        return [*(reading_of(finding, self._monitor, self._min_cell) for finding in self._findings), self._volume]

    def trends(self, alerts: list[Alert]) -> dict[str, Trend]:
        """Of the volume, the risk, and the signal behind each of the first alerts."""
        behind = {finding.signal.variable: finding for finding in self._changed[::-1]}
        shown = [f for f in self._findings if f.signal.name == "risk"]
        shown += [behind[alert.variable] for alert in alerts if alert.variable in behind][: _MOST_TRENDS - 2]
        trends = {"Exams a day": volume_trend(self._exams, self._as_of)}
        trends |= {self._heading(finding): trend_of(finding, self._now, self._min_cell) for finding in shown}
        return {heading: trend for heading, trend in trends.items() if len(trend.days) > 1}

    def _heading(self, finding: Finding) -> str:
        level = (
            ": present"
            if finding.signal.is_presence
            else f": {finding.level}"
            if isinstance(finding.level, str)
            else ""
        )
        return (finding.signal.title + level)[:40]
