"""The least that a job could cost. Run as a program, this is a Spark session with one `mapInArrow`."""

import os
import sys
import time
from collections.abc import Sequence
from pathlib import Path


def bare_scorer(model: Path, files: Sequence[Path]) -> float:
    """Exams a second on one thread, once the model is loaded: no checksum, no Spark and no ledger."""
    import cv2

    from forewarn_models.bundle import open_bundle
    from forewarn_models.ensemble import Ensemble
    from forewarn_models.radiograph import preprocess

    cv2.setNumThreads(1)
    manifest = open_bundle(model).manifest
    ensemble, ends = Ensemble(model, manifest, 1), []
    for file in files:
        ensemble.score([ensemble.outputs(preprocess(file.read_bytes(), manifest.recipe.preprocessing))], {"spo2": 90})
        ends.append(time.perf_counter())
    return (len(ends) - 1) / (ends[-1] - ends[0])


def bare_spark() -> None:
    from pyspark.sql import SparkSession

    os.environ |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    quick = {"spark.ui.enabled": "false", "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"}
    spark = SparkSession.builder.master("local[*]").config(map=dict(quick)).getOrCreate()
    spark.range(1, numPartitions=1).mapInArrow(lambda batches: batches, "id long").collect()


if __name__ == "__main__":
    bare_spark()
