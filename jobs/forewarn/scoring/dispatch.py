"""Sending eligible exams to the executors."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException

from forewarn.scoring.worker import RESULT, Scorer, StoredOutputs
from forewarn.spark import Workspace
from forewarn.store.ledger import Ledger
from forewarn.store.tables import IMAGE_OUTPUTS
from forewarn_models.bundle import Bundle
from forewarn_models.ensemble import graph_hashes
from forewarn_schemas.errors import BundleError, ForewarnError
from forewarn_schemas.statuses import Reason

_TASK_FAILURES = (Py4JJavaError, PySparkException)


class Dispatcher:
    def __init__(self, space: Workspace, ledger: Ledger, bundles: Sequence[Bundle], root: Path) -> None:
        """The first of `bundles` scores, and the others are its challengers."""
        stored = {
            graph: _stored_outputs(ledger, graph) for bundle in bundles for graph in graph_hashes(bundle).values()
        }
        own, *others = (bundle.path for bundle in bundles)
        self._space = space
        self._scorer = Scorer(own, tuple(others), root, space.threads, space.spark.sparkContext.broadcast(stored))

    def _run(self, points: pl.DataFrame) -> pl.DataFrame:
        return self._space.map(points.select("point_id", "images", "features"), self._scorer, RESULT)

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
            raise ForewarnError("Spark's workers cannot run the scorer; Spark's log, above, has the cause.") from error


def load_worker(space: Workspace, bundle: Path) -> None:
    """Have a worker load a model before any exam needs it."""
    scorer = Scorer(bundle, (), bundle, space.threads, space.spark.sparkContext.broadcast({}))
    space.map(pl.DataFrame({"point_id": [""]}), lambda batches: scorer(batch[:0] for batch in batches), RESULT)


def _stored_outputs(ledger: Ledger, graph: str) -> StoredOutputs:
    rows = ledger.scan(IMAGE_OUTPUTS).filter(graph_hash=graph).select("checksum", "outputs").sort("checksum").collect()
    outputs = rows["outputs"].explode().to_numpy().reshape(len(rows), -1) if len(rows) else np.empty((0, 0), np.float32)
    return StoredOutputs(rows["checksum"].to_numpy().astype("S64"), outputs)
