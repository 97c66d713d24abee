"""One scoring run: decide the selected exams, score the eligible ones, and account for them all."""

import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

import polars as pl

from forewarn.archives.opening import open_archive
from forewarn.clock import Clock
from forewarn.cohort.counts import count_statuses
from forewarn.cohort.pipeline import Cohort
from forewarn.cohort.points import exam_points, rescoring_rounds
from forewarn.cohort.table import bad_exam_rows
from forewarn.progress import Progress
from forewarn.scoring.dispatch import Dispatcher
from forewarn.scoring.rescoring import rescored
from forewarn.scoring.summary import RunSummary
from forewarn.sources.focus import Focus
from forewarn.sources.snapshot import Snapshot, read_snapshot
from forewarn.sources.warehouse import discovers_exams
from forewarn.spark import workspace
from forewarn.store.erasure import without_erased
from forewarn.store.ledger import Ledger
from forewarn.store.statuses import Track, is_status, present, record
from forewarn.store.tables import IMAGE_OUTPUTS, RUNS, SCORES, STATUSES
from forewarn_models.bundle import Bundle, digest
from forewarn_schemas.config import Settings
from forewarn_schemas.errors import BrokenTableError, UnavailableError
from forewarn_schemas.parts import Rescoring
from forewarn_schemas.population import FirstExam
from forewarn_schemas.statuses import Mode, Reason, Status

_PASSING = [reason.value for reason in Reason if reason.may_pass]


class Run:
    """Tables are written in the order image outputs, scores, statuses, so the next run can finish a crashed one."""

    def __init__(
        self, settings: Settings, bundle: Bundle, mode: Mode, hour: datetime, clock: Clock, progress: Progress
    ) -> None:
        self._settings, self._hour, self._clock, self._progress = settings, hour, clock, progress
        self._bundle = bundle
        self._population = settings.population_for(self._bundle.manifest.recipe.population)
        self._id = uuid.uuid4().hex
        self._changes: Counter[str] = Counter()
        self.ledger = Ledger(settings.store.path)
        self.track = Track(self._bundle.version, mode)
        self.statuses = present(self.ledger.scan(STATUSES).filter(self.track.rows)).collect()

    def execute(
        self,
        select: Callable[[pl.DataFrame], pl.DataFrame],
        period: Focus,
        *,
        reconcile: bool = False,
        challengers: Sequence[Bundle] = (),
    ) -> RunSummary:
        """`select` picks among the source's exams that this track has not settled, and takes none outside `period`."""
        manifest = self._bundle.manifest
        population = self._population
        settled = self.statuses.filter(~is_status(Status.WAITING)).select("exam_id")
        unlisted = self._scores_without_status()
        done = pl.concat([settled, unlisted.select(exam_id="point_id")])
        discovered = manifest.recipe.points != "labs" and self._discovers()
        snapshot = read_snapshot(
            self._settings,
            self._hour,
            lambda exams: without_erased(select(exams.join(done, on="exam_id", how="anti")), self.ledger),
            manifest.recipe.triggers(self._settings.dictionary),
            replace(period, settled=done["exam_id"]),
            earlier_exams=any(isinstance(rule, FirstExam) for rule in population.rules),
        )
        archive = open_archive(self._settings) if manifest.recipe.networks else None

        bundle = self.ledger.keep(self._bundle)
        self._record(unlisted)
        self._record(bad_exam_rows(snapshot))
        self._record(self._gone(snapshot, period, population.wait_hours))
        if len(snapshot.selected):
            with workspace(self._settings.spark, snapshot.rows) as space:
                self._progress("Applying the cohort rules", 0, 1)
                cohort = Cohort(space, snapshot, self._settings, population)
                decided = cohort.evaluate(exam_points(snapshot.selected), manifest.recipe)
                self._record(decided.filter(~is_status(Status.ELIGIBLE)))
                self._progress("Applying the cohort rules", 1, 1)
                images = snapshot.selected.select("images", "owners", point_id="exam_id")
                eligible = (
                    decided.filter(is_status(Status.ELIGIBLE)).join(images, on="point_id").sort("as_of", "point_id")
                )
                if len(eligible):
                    self._score(eligible, Dispatcher(space, self.ledger, [bundle, *challengers], archive), snapshot)
        if manifest.recipe.rescoring:
            self._rescore(bundle, manifest.recipe.rescoring, period)
        summary = self._finish(snapshot, reconcile, discovered)
        if reconcile or self.track.mode is Mode.BACKFILL:
            self.ledger.compact()
        return summary

    def _discovers(self) -> bool:
        """Discovered exams have other ids, so a table that comes and goes would have them scored twice."""
        discovers, last = (
            discovers_exams(self._settings),
            self.ledger.scan(RUNS).filter(self.track.rows).top_k(1, by="finished_at"),
        )
        before = last.select(pl.col("summary").str.json_path_match("$.discovered") == "true").collect()["summary"]
        if self._settings.source.discover_exams is None and (before != discovers).any():
            raise BrokenTableError(
                f"The exams table has {'gone' if discovers else 'appeared'} since the last run. "
                "If that is meant, say so with `discover_exams` under [source]."
            )
        return discovers

    def _score(self, eligible: pl.DataFrame, dispatcher: Dispatcher, snapshot: Snapshot) -> None:
        self._progress("Scoring", done := 0, len(eligible))
        for chunk in eligible.iter_slices(self._settings.scoring.commit_every):
            self._commit(results := chunk.join(dispatcher.score(chunk), on="point_id"), snapshot)
            self._progress("Scoring", done := done + len(chunk), len(eligible))
            if outage := results["outage"].drop_nulls().first():
                waiting = {"status": Status.WAITING.value, "reason": Reason.ARCHIVE_UNAVAILABLE.value, "as_of": None}
                self._record(eligible[done:].with_columns(pl.lit(value).alias(name) for name, value in waiting.items()))
                raise UnavailableError(f"{outage!s} The exams that are left wait for the next run.")

    def _rescore(self, bundle: Bundle, spec: Rescoring, period: Focus) -> None:
        """From the stored scores' image outputs. A round that finds its patient gone or not eligible is no point."""
        until = min(period.until or self._hour, self._hour)
        since = period.since or until
        stored = (
            self.ledger.scan(SCORES)
            .filter(self.track.rows, pl.col("as_of") >= since - timedelta(hours=spec.for_hours))
            .collect()
        )
        exams = stored.filter(pl.col("point_id") == pl.col("exam_id"))
        rounds = rescoring_rounds(exams, spec, until).filter(pl.col("acquired_at") >= since)
        if (rounds := rounds.join(stored, left_on="exam_id", right_on="point_id", how="anti")).is_empty():
            return
        snapshot = read_snapshot(self._settings, self._hour, period=period, given=rounds)
        with workspace(self._settings.spark, snapshot.rows) as space:
            decided = Cohort(space, snapshot, self._settings, self._population).evaluate(
                exam_points(rounds), bundle.manifest.recipe
            )
        eligible = decided.filter(is_status(Status.ELIGIBLE)).join(
            rounds.select("source", point_id="exam_id"), on="point_id"
        )
        if len(eligible):
            self._commit(rescored(eligible, exams, bundle), snapshot)

    def _scores_without_status(self) -> pl.DataFrame:
        listed = self.statuses.lazy().filter(is_status(Status.SCORED))
        scores = (
            self.ledger.scan(SCORES)
            .filter(self.track.rows)
            .join(listed, left_on="point_id", right_on="exam_id", how="anti")
        )
        columns = ("point_id", "exam_id", "patient_id", "stay_id", "occurred_at", "as_of")
        return scores.select(*columns, status=pl.lit(Status.SCORED.value)).collect()

    def _gone(self, snapshot: Snapshot, period: Focus, wait_hours: int) -> pl.DataFrame:
        """Waiting exams that the source no longer lists would otherwise wait for ever."""
        overdue = is_status(Status.WAITING) & (pl.col("hour") + timedelta(hours=wait_hours) < self._hour)
        looked_for = pl.col("acquired_at").is_between(period.since, period.until).fill_null(True)
        gone = self.statuses.filter(overdue, looked_for, ~pl.col("exam_id").is_in(snapshot.exam_ids.implode()))
        return gone.with_columns(
            point_id="exam_id",
            occurred_at="acquired_at",
            status=pl.lit(Status.QUARANTINED.value),
            reason=pl.lit(Reason.GONE_FROM_SOURCE.value),
        )

    def _commit(self, results: pl.DataFrame, snapshot: Snapshot) -> None:
        refusal = pl.col("refusal")
        if "new_images" in results:
            self.ledger.insert(IMAGE_OUTPUTS, results["new_images"].explode().drop_nulls().struct.unnest())
        scored = results.filter(refusal.is_null())
        used = list(self._bundle.manifest.features)
        scores = scored.with_columns(
            **self.track.columns,
            exam_id="source" if "source" in scored else "point_id",
            features=pl.col("features").map.entries().list.filter(pl.element().struct["key"].is_in(used)),
            scored_at=self._clock(),
            stale_feeds=snapshot.feeds.stale(scored["as_of"]),
            approximate=snapshot.approximate and self.track.mode is Mode.BACKFILL,
            population=pl.lit(digest(self._population.model_dump())),
            notice=pl.lit(self._bundle.manifest.notice, pl.String),
            run_id=pl.lit(self._id),
        )
        self.ledger.insert(SCORES, scores)

        expires = pl.col("as_of") + timedelta(hours=self._settings.scoring.retry_hours)
        retried = refusal.is_in(_PASSING) & (expires > self._hour) | (refusal == Reason.ARCHIVE_UNAVAILABLE.value)
        status = (
            pl.when(refusal.is_null())
            .then(pl.lit(Status.SCORED.value))
            .when(retried)
            .then(pl.lit(Status.WAITING.value))
            .otherwise(pl.lit(Status.QUARANTINED.value))
        )
        self._record(
            results.with_columns(status=status, reason=refusal, as_of=pl.when(retried).then(None).otherwise("as_of"))
        )

    def _record(self, points: pl.DataFrame) -> None:
        rows = points.with_columns(exam_id="point_id", acquired_at="occurred_at")
        wanted = ("exam_id", "status", "reason", "patient_id", "stay_id", "acquired_at", "as_of")
        proposed = rows.match_to_schema(
            {name: STATUSES.schema[name] for name in wanted}, missing_columns="insert", extra_columns="ignore"
        )
        self._changes.update(
            count_statuses(record(self.ledger, self.track, proposed, self._hour, self._id, self._clock()))
        )

    def _finish(self, snapshot: Snapshot, reconciled: bool, discovered: bool) -> RunSummary:
        waiting = present(self.ledger.scan(STATUSES).filter(self.track.rows)).filter(is_status(Status.WAITING))
        summary = RunSummary(
            run_id=self._id,
            mode=self.track.mode,
            model_version=self.track.model_version,
            notice=self._bundle.manifest.notice,
            hour=self._hour,
            reconciled=reconciled,
            discovered=discovered,
            considered=len(snapshot.selected) + len(snapshot.bad_exams),
            changes=dict(sorted(self._changes.items())),
            waiting=waiting.select(pl.len()).collect().item(),
            set_aside=snapshot.set_aside,
            unmapped_observations=snapshot.unmapped_observations,
            stale_feeds=snapshot.feeds.stale_at(self._hour) if self.track.mode is Mode.LIVE else [],
            approximate=snapshot.approximate and self.track.mode is Mode.BACKFILL,
        )
        row = summary.model_dump(include={"run_id", "model_version", "hour", "reconciled"})
        row |= {"mode": summary.mode.value, "finished_at": self._clock(), "summary": summary.model_dump_json()}
        self.ledger.insert(RUNS, pl.DataFrame([row]))
        return summary
