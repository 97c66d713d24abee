"""From findings to alerts: one per variable, named, ranked, and raised only once."""

from collections.abc import Iterable, Mapping
from datetime import datetime

from forewarn.monitoring.figures import Alert, Group, Kind
from forewarn.monitoring.monitor import Finding, Monitor
from forewarn.monitoring.summaries import level_name, typical
from forewarn.monitoring.units import unit_change
from forewarn.reports.words import title
from forewarn_models.statistics.change import Test
from forewarn_schemas.config import Drift

_GONE = 0.15  # of its usual presence
_NAMED_CONVERSIONS = {(1.8, 32): "Celsius turned Fahrenheit", (0.5556, -17.78): "Fahrenheit turned Celsius"}


def alert_of(finding: Finding, monitor: Monitor, min_cell: int) -> Alert:
    signal, change, affected = finding.signal, finding.change, finding.affected
    assert change is not None and affected is not None
    kind, conversion = Kind.SHIFT, None
    if numbers := monitor.numbers(signal):
        if signal.conversions is not None:
            conversion = unit_change(numbers, affected.values.to_numpy(), affected.patients, signal.conversions)
        way = ("less varied", "more varied") if change.test is Test.SPREAD else ("lower", "higher")
        text = f"{signal.title}: values are {way[change.effect > 0]}"
        if change.test is Test.RANGE:
            text = f"{signal.title}: some values are {way[change.effect > 0]} than any in the reference"
        if conversion:
            kind = Kind.UNIT_CHANGE
            how = _NAMED_CONVERSIONS.get(conversion, f"times {conversion[0]:g}")
            text = f"{signal.title}: a change of unit is suspected ({how})"
        before, now = typical(finding.reference, min_cell), typical(affected, min_cell)
        text += "." if before is None or now is None or before == now else f", typically {now:,g} against {before:,g}."
    else:
        before, now = (
            monitor.share(signal, finding.level).share,
            float((affected.values == finding.level).to_numpy().mean()),
        )
        what = (
            "present" if signal.is_presence else "" if finding.level is True else title(level_name(finding, min_cell))
        )
        if signal.is_presence and now <= _GONE * before:
            kind = Kind.FEED_GONE
        elif signal.is_device and before == 0:
            kind, what = Kind.NEW_DEVICE, f"a new one, {level_name(finding, min_cell)},"
        text = f"{signal.title}: {what}{' in ' * bool(what)}{now:.0%} of exams, against {before:.0%}."
    factor, offset = conversion or (None, None)
    # Many more images held back mean that many patients go without a score.
    loses_exams = signal.variable == "quarantine" and finding.level != "none" and change.effect > 0.6
    return Alert(
        variable=signal.variable,
        kind=kind,
        group=signal.group,
        description=text,
        factor=factor,
        offset=offset,
        since=finding.since,
        severe=loses_exams or kind in (Kind.FEED_GONE, Kind.UNIT_CHANGE),
    )


def ranked(found: Iterable[Alert], before: Mapping[str, Alert], as_of: datetime | None, rules: Drift) -> list[Alert]:
    """An alert that was open `before` is new again only if it has become more specific, or severe."""
    alerts = {}
    for alert in sorted(found, key=lambda a: (a.kind.rank, a.factor is not None, a.effect_on_scores or 0)):
        # Scores also move when the patients change, which is the model at work.
        matters = (alert.effect_on_scores or 0) >= rules.severe_effect and alert.group is not Group.SCORES
        changes: dict[str, object] = {"severe": alert.severe or matters, "opened_at": as_of}
        if old := before.get(alert.variable):
            new = alert.kind.rank > old.kind.rank or (bool(changes["severe"]) and not old.severe)
            changes = {"severe": changes["severe"] or old.severe, "new": new, "opened_at": old.opened_at}
            changes |= {"since": min(filter(None, (old.since, alert.since)), default=None)}
            changes |= old.model_dump(include={"kind", "factor", "offset"}) if alert.kind.rank < old.kind.rank else {}
        alerts[alert.variable] = alert.model_copy(update=changes)
    return sorted(alerts.values(), key=lambda a: (-(a.effect_on_scores or 0), not a.severe, -a.kind.rank, a.variable))
