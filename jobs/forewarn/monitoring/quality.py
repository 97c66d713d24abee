"""Data quality: the suites of the source's recent rows, of its feeds' freshness, and of the ledger."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import pandas as pd
import polars as pl

from forewarn.monitoring.feeds import MOST_ROWS, Survey
from forewarn.monitoring.figures import Alert, Check, Group, Kind
from forewarn.store.ledger import Ledger
from forewarn.store.tables import LEDGER, RUNS, SCORES
from forewarn_schemas import suites
from forewarn_schemas.config import Settings
from forewarn_schemas.statuses import Label, Mode, Part, Status
from forewarn_schemas.tables import OBSERVATIONS, TABLES

_SCORING_OVERDUE_HOURS = 3
_MOST_VALUES = 10_000  # of one variable
_CLOCKS = ("scored_at", "recorded_at", "made_at", "finished_at")
_WORDS = {"mode": Mode, "status": Status, "label": Label, "part": Part}
Suite = tuple[str, pd.DataFrame, list[suites.Rule]]


@dataclass
class Quality:
    checks: list[Check] = field(default_factory=list)
    alerts: list[Alert] = field(default_factory=list)
    docs: dict[str, str] = field(default_factory=dict)  # by suite


def _source_suites(found: Survey, settings: Settings) -> Iterator[Suite]:
    for name, rows in found.recent.items():
        names = [column.name for column in TABLES[name].columns]
        readable = (pl.col("problem").ne_missing(f"unreadable_{n}").alias(f"readable {n}") for n in names)
        yield name, rows.select(*names, *readable).to_pandas(), suites.table_rules(TABLES[name], len(rows))
    columns, rules = {}, []
    if len(rows := found.recent.get(OBSERVATIONS.name, pl.DataFrame())):
        for (name,), own in sorted(rows.drop_nulls("variable").partition_by("variable", as_dict=True).items()):
            own = own.tail(_MOST_VALUES)
            columns[name] = own["value"].to_pandas()
            columns[f"{name} has a known unit"] = (
                ~own["problem"].is_in(["unknown_unit", "no_unit"]).fill_null(False)
            ).to_pandas()
            rules += suites.variable_rules(name, settings.dictionary[name], len(own))
        yield "variables", pd.DataFrame(columns), rules


def _ledger_suites(ledger: Ledger, risk: str) -> Iterator[Suite]:
    for table in LEDGER.values():
        words = {column: [word.value for word in known] for column, known in _WORDS.items() if column in table.schema}
        risks = {risk: pl.col("outputs").map.get(risk)} if table is SCORES else {}
        columns = dict.fromkeys((*table.key, *words))
        stored = ledger.scan(table)
        if clock := next((name for name in _CLOCKS if name in table.schema), None):
            stored = stored.top_k(MOST_ROWS, by=clock)
        rows = stored.head(MOST_ROWS).select(*columns, **risks, key=pl.struct(table.key).hash()).collect()
        if len(rows):
            yield (
                f"ledger: {table.name}",
                rows.to_pandas(),
                suites.ledger_rules(table.name, table.key, words, list(risks)),
            )


def _freshness(found: Survey, ledger: Ledger, as_of: datetime) -> Iterator[Suite]:
    silences = dict(found.silences)
    live = ledger.scan(RUNS).filter(pl.col("hour") <= as_of, mode=Mode.LIVE.value)
    if last := live.select(pl.max("hour")).collect().item():
        silences["scoring"] = ((as_of - last) / timedelta(hours=1), _SCORING_OVERDUE_HOURS)
    if silences:
        frame = pd.DataFrame({f"hours since {feed}": [round(float(hours), 1)] for feed, (hours, _) in silences.items()})
        yield "freshness", frame, [suites.freshness_rule(feed, limit) for feed, (_, limit) in silences.items()]


def check_quality(found: Survey, ledger: Ledger, settings: Settings, risk: str, as_of: datetime) -> Quality:
    quality = Quality()
    for table, why in found.broken.items():
        quality.checks.append(Check(suite=table, subject=table, expectation="can be read", passed=False, observed=why))
        text = f"Table {table} is broken, which stops scoring. {why}"
        quality.alerts.append(
            Alert(variable=table, kind=Kind.FAILED_CHECK, group=Group.QUALITY, description=text, severe=True)
        )
    for name, frame, rules in (
        *_freshness(found, ledger, as_of),
        *_source_suites(found, settings),
        *_ledger_suites(ledger, risk),
    ):
        outcomes, quality.docs[name] = suites.validate(name, frame, rules)
        for outcome in outcomes:
            rule = outcome.rule
            check = Check(
                suite=name,
                subject=rule.subject,
                expectation=rule.text,
                passed=outcome.passed,
                observed=outcome.observed,
            )
            quality.checks.append(check)
            quality.alerts += [] if check.passed else [_alert(check, found, as_of)]
    return quality


def _alert(check: Check, found: Survey, as_of: datetime) -> Alert:
    kind, since = Kind.FAILED_CHECK, None
    text = f"Expected that {check.subject} {check.expectation}: {check.observed}."
    if check.suite == "freshness":
        kind, text = (
            Kind.FEED_GONE,
            f"Nothing from {check.subject} for {check.observed}, which is far longer than a quiet spell.",
        )
        since = (
            (as_of - timedelta(hours=found.silences[check.subject][0])).date()
            if check.subject in found.silences
            else None
        )
    elif check.expectation == "has a known unit":
        kind = Kind.UNIT_CHANGE
    severe = kind is not Kind.FAILED_CHECK or check.suite.startswith("ledger")
    return Alert(variable=check.subject, kind=kind, group=Group.QUALITY, description=text, since=since, severe=severe)
