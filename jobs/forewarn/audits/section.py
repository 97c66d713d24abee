"""The figures of one track: the prospective scores, or the backfilled ones."""

from collections.abc import Mapping
from datetime import timedelta
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from forewarn.audits.cases import Cases
from forewarn.audits.figures import Flow, Revision, Section, Standing, Survival
from forewarn.audits.groups import subgroups
from forewarn.audits.low_risk import low_risk
from forewarn.audits.performance import exams_a_day, performance
from forewarn.audits.risk_curves import survival
from forewarn.audits.scores import CountedAs, TrackScores
from forewarn.audits.verdict import verdict
from forewarn.sources.canonical import SUBGROUP
from forewarn_models import news2
from forewarn_models.bundle import Manifest
from forewarn_models.ensemble import output_names
from forewarn_models.statistics.bootstrap import Sample
from forewarn_models.statistics.delong import Comparison, compare
from forewarn_models.statistics.ranking import ranking
from forewarn_schemas.population import Target
from forewarn_schemas.statuses import Label

MODEL = "model "
_A_MONTH = 720  # hours; where a risk is for the whole stay
# A rival's scores: `point_id`, and a column for each target that it predicts.
Rivals = Mapping[str, pl.DataFrame]


def has_label(target: Target, *labels: Label) -> pl.Expr:
    return pl.col(f"label_{target.name}").is_in([label.value for label in labels])


def is_audited(target: Target, counted_as: CountedAs = CountedAs.FOLLOWED) -> pl.Expr:
    return (pl.col("counted_as") == counted_as.value) & has_label(target, Label.POSITIVE, Label.NEGATIVE)


class TrackAudit:
    def __init__(self, scores: TrackScores, manifest: Manifest, zone: ZoneInfo | None, min_cell: int) -> None:
        self._not_scored, self._manifest, self._recipe, self._min_cell = (
            scores.not_scored,
            manifest,
            manifest.recipe,
            min_cell,
        )
        self._rows = scores.rows.with_columns(
            day=pl.col("occurred_at").dt.convert_time_zone(zone.key if zone else "UTC").dt.date(),
            delay=(pl.col("as_of") - pl.col("occurred_at")) / timedelta(hours=1),
            news2=news2.news2({name: scores.rows[name].to_numpy() for name in news2.PARTS}),
        )
        # From a few of its parts, NEWS2 would look far worse than it is.
        lacking = set(news2.PARTS) - set(manifest.features)
        self._has_news2 = len(lacking) <= 1 and self._rows["news2"].is_not_nan().any()
        # Those counted apart have draws of their own, so that they cannot move the others' intervals at all.
        self._samples = {
            way: Sample.of(self._rows.filter(counted_as=way.value)["patient_id"].rank("dense").to_numpy())
            for way in CountedAs
        }

    def _cases(self, target: Target, kept: pl.Expr, scores: Mapping[str, str], way: CountedAs, *more: str) -> Cases:
        hours, own = pl.col(f"hours_{target.name}"), self._rows.lazy().filter(counted_as=way.value)
        rows = own.select(
            *("is_first", "day", "delay", "as_tested", "in_test_set", "setting", *more),
            *(pl.col(column).alias(name) for name, column in scores.items()),
            kept=kept,
            event=has_label(target, Label.POSITIVE),
            hours=hours,
            event_id=(pl.col("occurred_at").dt.epoch("ms") / 1000 + hours * 3600).round(),
        ).collect()
        return Cases(rows, self._samples[way], tuple(scores))[rows["kept"].to_numpy()]

    def _audited(self, target: Target, *more: str, way: CountedAs = CountedAs.FOLLOWED) -> Cases:
        scores = output_names(self._recipe, target)
        scores |= {"news2": "news2"} if self._has_news2 else {}
        return self._cases(target, is_audited(target, way), scores, way, *more)

    def section(self, rivals: Rivals, revisions: dict[str, Revision]) -> Section:
        main, volume = self._recipe.main_target, exams_a_day(self._rows["day"])
        cases, audited = self._audited(main), self._rows.lazy().filter(is_audited(main))
        groups = audited.select(f"^{SUBGROUP}.*$").collect()
        flow = self._flow()
        return Section(
            verdict=verdict(cases, self._manifest),
            flow=flow,
            days=(cases.rows["day"][0], cases.rows["day"][-1]) if len(cases.rows) else None,
            approximate=self._rows["approximate"].any(),
            targets={
                t.name: performance(self._audited(t), self._manifest.thresholds.get(t.name, {}), volume, self._min_cell)
                for t in self._recipe.targets
            },
            apart={
                way: self._audited(main, way=CountedAs(way)).summary() for way, count in flow.apart.items() if count
            },
            news2_missing=audited.select(pl.col(*news2.PARTS).null_count(), consciousness=pl.len())
            .collect()
            .row(0, named=True),
            against_parts={
                n: compare(cases.sample, cases.risks, cases.numbers(n), cases.events) for n in cases.scores[1:]
            },
            survival=self._survival(),
            subgroups={names.name.removeprefix(SUBGROUP): subgroups(cases, names, self._min_cell) for names in groups},
            comparisons={name: found for name, scores in rivals.items() if (found := self._comparisons(scores))},
            standings={t.name: ranks for t in self._recipe.targets if (ranks := self._standings(t, rivals))},
            low_risk=low_risk(self._rows, self._recipe),
            revisions=revisions,
        )

    def _flow(self) -> Flow:
        ways = dict(self._rows["counted_as"].value_counts().rows())
        labels: dict[str, dict[str, dict[str, int]]] = {}
        for target in self._recipe.targets:
            labels[target.name] = {label.value: {} for label in Label}
            followed = self._rows.lazy().filter(counted_as=CountedAs.FOLLOWED.value)
            counts = followed.group_by(f"label_{target.name}", f"cause_{target.name}").len().collect()
            for label, cause, count in sorted(counts.rows()):
                labels[target.name][label][cause] = count
        return Flow(
            exams=len(self._rows) + sum(self._not_scored.values()),
            not_scored=self._not_scored,
            scored=len(self._rows),
            apart={way.value: ways.get(way, 0) for way in (CountedAs.LATE, CountedAs.FITTED)},
            followed=ways.get(CountedAs.FOLLOWED, 0),
            labels=labels,
        )

    def _survival(self) -> Survival:
        """Of the image's risk curve or, for a model without one, of its risks. Loss to follow-up is censoring here."""
        main = self._recipe.main_target
        if curve := self._recipe.curve_targets:
            last, names = curve[-1], {target.hours: target.name for target in curve}
        else:
            same = [t for t in self._recipe.targets if (t.events, t.unless) == (main.events, main.unless)]
            if not (alike := sorted((t for t in same if not t.until), key=lambda t: t.hours)):
                alike = [main]
            last, names = alike[-1], {min(target.hours, _A_MONTH): f"risk_{target.name}" for target in alike}
        scores = {name: name for name in (names.get(main.hours, names[max(names)]), *names.values())}
        mature = has_label(last, Label.POSITIVE, Label.NEGATIVE, Label.CENSORED)
        return survival(self._cases(last, mature, scores, CountedAs.FOLLOWED), names, is_curve=True)

    def _standings(self, target: Target, rivals: Rivals) -> list[Standing]:
        models = {name: rows for name, rows in rivals.items() if name.startswith(MODEL) and target.name in rows}
        if not models:
            return []
        cases = self._audited(target, "point_id")
        scores = {f"this model ({self._recipe.name})": cases.risks}
        for name, rows in models.items():
            joined = cases.rows.select("point_id").join(rows, on="point_id", how="left", maintain_order="left")
            if not np.isnan(theirs := joined[target.name].to_numpy()).all():
                scores[name] = theirs
        common = cases[shared := np.asarray(~np.isnan(np.stack([*scores.values()])).any(axis=0))]
        found = [
            Standing(**dict(common.counts), model=name, ranking=ranking(common.sample, values[shared], common.events))
            for name, values in scores.items()
        ]
        return sorted(found, key=lambda standing: -(standing.ranking.auc.value or 0)) if len(found) > 1 else []

    def _comparisons(self, rival: pl.DataFrame) -> dict[str, Comparison]:
        found = {}
        for target in (target for target in self._recipe.targets if target.name in rival):
            cases = self._audited(target, "point_id")
            joined = cases.rows.select("point_id").join(rival, on="point_id", how="left", maintain_order="left")
            if not np.isnan(theirs := joined[target.name].cast(pl.Float64).to_numpy()).all():
                found[target.name] = compare(cases.sample, cases.risks, theirs, cases.events)
        return found
