"""Sending eligible exams to the executors."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl
import pyarrow as pa
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException

from forewarn.archives.opening import open_archive
from forewarn.archives.studies import Archive
from forewarn.scoring.worker import FETCHED, RESULT, Prefetcher, Scorer, StoredOutputs
from forewarn.spark import Workspace, workspace
from forewarn.store.ledger import Ledger
from forewarn.store.tables import IMAGE_OUTPUTS
from forewarn_models.bundle import Bundle
from forewarn_models.ensemble import graph_hashes
from forewarn_schemas.config import Settings
from forewarn_schemas.errors import BundleError, ForewarnError, UnavailableError
from forewarn_schemas.statuses import Reason

_TASK_FAILURES = (Py4JJavaError, PySparkException)
_MOST_STORED_VALUES = 16_000_000
_NO_WORKERS = (
    "Spark's executors cannot run the scorer: is Forewarn installed on each? Spark's log, above, has the cause."
)


class Dispatcher:
    def __init__(
        self, space: Workspace, ledger: Ledger | None, bundles: Sequence[Bundle], archive: Archive | None
    ) -> None:
        """The first of `bundles` scores, and the others are its challengers. With no ledger, nothing is reused."""
        stored = {
            graph: _stored_outputs(ledger, graph) for bundle in bundles for graph in graph_hashes(bundle).values()
        }
        own, *others = (space.ship(bundle.path, bundle.version) for bundle in bundles)
        self._space = space
        self._scorer = Scorer(own, tuple(others), archive, space.threads, space.spark.sparkContext.broadcast(stored))

    def _run(self, points: pl.DataFrame) -> pl.DataFrame:
        rows, archive = points.select("point_id", "images", "owners", "features"), self._scorer.archive
        if archive and archive.max_requests and archive.max_requests < min(len(rows), self._space.slots):
            # A few tasks fetch, and Spark deals their files out to every core.
            schema = pa.schema([*rows.head(0).to_arrow().schema, *FETCHED])
            return self._space.map(
                rows, self._scorer, RESULT, first=(Prefetcher(archive), schema, archive.max_requests)
            )
        return self._space.map(rows, self._scorer, RESULT)

    def score(self, points: pl.DataFrame) -> pl.DataFrame:
        """A row of `worker.RESULT` per point. A batch that kills a worker is halved until the cause stands alone."""
        try:
            return self._run(points)
        except _TASK_FAILURES:
            if self._scorer.challengers:  # which must never cost the champion a score
                self._scorer = replace(self._scorer, challengers=())
                return self.score(points)
            nothing = self._probe(points)
        if len(points) == 1:
            failed = points.select("point_id", refusal=pl.lit(Reason.SCORING_FAILED.value))
            return pl.concat([nothing, failed], how="diagonal")
        half = len(points) // 2
        return pl.concat([self.score(points[:half]), self.score(points[half:])])

    def _probe(self, points: pl.DataFrame) -> pl.DataFrame:
        """Run an exam with no image. If that fails too, the fault is no exam's."""
        try:
            return self._run(points.head(1).with_columns(pl.col("images").list.head(0))).clear()
        except _TASK_FAILURES as error:
            if found := re.search(r"BundleError: (.*)", str(error)):
                raise BundleError(found[1]) from None
            raise ForewarnError(_NO_WORKERS) from error


def load_worker(space: Workspace, bundle: Bundle) -> None:
    """Have a worker load a model before any exam needs it."""
    scorer = Scorer(
        space.ship(bundle.path, bundle.version), (), None, space.threads, space.spark.sparkContext.broadcast({})
    )
    space.map(pl.DataFrame({"point_id": [""]}), lambda batches: scorer(batch[:0] for batch in batches), RESULT)


def probe_executors(settings: Settings) -> str:
    """Whether they have Forewarn, and can reach the images."""
    archive, schema = open_archive(settings), pa.schema({"fault": pa.string()})

    def reach(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for _ in batches:
            try:
                archive.check()
            except UnavailableError as error:
                yield pa.RecordBatch.from_pylist([{"fault": str(error)}], schema)

    try:
        with workspace(settings.spark, 0) as space:
            tasks = pl.DataFrame({"task": range(min(space.slots, archive.max_requests or space.slots))})
            if len(faults := space.map(tasks, reach, schema)):
                raise UnavailableError(f"On an executor: {faults['fault'][0]}")
            return f"{space.spark.sparkContext.master} scores {space.slots} exams at once"
    except _TASK_FAILURES:
        raise ForewarnError(_NO_WORKERS) from None


def _stored_outputs(ledger: Ledger | None, graph: str) -> StoredOutputs:
    """The newest, up to a limit that only a network with features among its outputs comes near."""
    every = ledger.scan(IMAGE_OUTPUTS) if ledger else pl.LazyFrame(schema=IMAGE_OUTPUTS.schema)
    stored = every.filter(graph_hash=graph).select("checksum", "outputs")
    width = stored.head(1).select(pl.col("outputs").list.len().max()).collect().item() or 1
    rows = stored.head(_MOST_STORED_VALUES // width).sort("checksum").collect()
    outputs = rows["outputs"].explode().to_numpy().reshape(len(rows), -1) if len(rows) else np.empty((0, 0), np.float32)
    return StoredOutputs(rows["checksum"].to_numpy().astype("S64"), outputs)
