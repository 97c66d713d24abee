"""The Spark session, and the way tables get into it."""

import os
import sys
import tarfile
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import polars as pl
import pyarrow as pa
from pyspark import SparkFiles
from pyspark.errors import PySparkRuntimeError
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from forewarn.java import java_home
from forewarn.logins import spark_master
from forewarn_models.bundle import scratch
from forewarn_schemas import TELEMETRY_OFF
from forewarn_schemas.config import Spark
from forewarn_schemas.errors import ConfigError

_SMALL_ROWS = 500_000  # below this, planning and compiling cost more than they save
_TINY_ROWS = 50_000  # and below this, so does compiling even a single expression
_ROWS_PER_PARTITION = 500_000
_QUICK_START = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:ReservedCodeCacheSize=256m -XX:MetaspaceSize=256m"
# Memory that goes back to the system after each image must be faulted in again for the next.
WORKER_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(256 << 20)}
_STARTING = threading.Lock()
_REHEARSING = threading.RLock()
_LOGGING = f"-Dlog4j2.configurationFile={Path(__file__).with_name('log4j2.properties').as_uri()}"


Work = Callable[[Iterable[pa.RecordBatch]], Iterator[pa.RecordBatch]]


def master_of(settings: Spark) -> str | None:
    """None where spark-submit has chosen."""
    if settings.master or settings.connection:
        return settings.master or spark_master(str(settings.connection))
    return None if "PYSPARK_GATEWAY_PORT" in os.environ else "local[*]"


def is_local(settings: Spark) -> bool:
    return (master_of(settings) or "").startswith("local")


def _running() -> SparkSession | None:
    with suppress(PySparkRuntimeError):
        return SparkSession.active()
    return None


def _session(settings: Spark, rows: int, memory: str | None) -> SparkSession:
    small = rows < _SMALL_ROWS
    if (session := _running()) is None:
        os.environ["JAVA_HOME"] = str(java_home())
        start = {
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
            "spark.driver.maxResultSize": "0",
            "spark.python.sql.dataFrameDebugging.enabled": "false",
            "spark.driver.memory": memory or ("2g" if small else f"{2048 + 256 * (os.process_cpu_count() or 1)}m"),
            "spark.driver.extraJavaOptions": f"{_LOGGING} {_QUICK_START if small else '-XX:+UseParallelGC'}",
            **{f"spark.executorEnv.{name}": value for name, value in (TELEMETRY_OFF | WORKER_MEMORY).items()},
        }
        os.environ.setdefault("PYSPARK_PYTHON", str(settings.conf.get("spark.pyspark.python", sys.executable)))
        if master := master_of(settings):
            start["spark.master"] = master
        if is_local(settings):
            os.environ |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
            start |= {"spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1"}
        try:
            session = SparkSession.builder.appName("forewarn").config(map={**start, **settings.conf}).getOrCreate()
        except PySparkRuntimeError as error:
            why = "Java's own message is above; check it against [spark.conf]"
            raise ConfigError(f"Spark could not start ({error.getCondition()}). {why}.") from error
        if "PYSPARK_GATEWAY_PORT" in os.environ:  # spark-submit started Java, without our logging settings
            session.sparkContext.setLogLevel("ERROR")

    partitions = 1 if small else max(2 * session.sparkContext.defaultParallelism, rows // _ROWS_PER_PARTITION)
    per_job: dict[str, str | int | bool] = {
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
        "spark.sql.shuffle.partitions": partitions,
        "spark.sql.adaptive.enabled": not small,
        "spark.sql.codegen.wholeStage": not small,
        "spark.sql.codegen.factoryMode": "NO_CODEGEN" if rows < _TINY_ROWS else "FALLBACK",
        "spark.sql.subexpressionElimination.enabled": rows >= _TINY_ROWS,
        "spark.sql.maxPlanStringLength": "1024",
        "spark.sql.ui.explainMode": "simple",
        "spark.sql.autoBroadcastJoinThreshold": -1,
        "spark.sql.execution.arrow.maxBytesPerBatch": "64m",
        "spark.sql.constraintPropagation.enabled": False,
    }
    for name, value in per_job.items():
        session.conf.set(name, settings.conf.get(name, value))
    return session


@dataclass(frozen=True)
class Workspace:
    """A session, and a private folder for the files of one job. A cluster cannot see it, and gets Arrow instead."""

    spark: SparkSession
    folder: Path

    @property
    def _local(self) -> bool:
        return str(self.spark.sparkContext.master).startswith("local")

    def ship(self, folder: Path, name: str) -> str:
        """The name by which `shipped` finds a folder on any executor."""
        if self._local:
            return str(folder)
        context, archive = self.spark.sparkContext, scratch() / f"{name}.tar"
        if not any(sent.endswith(archive.name) for sent in context.listArchives):
            with tarfile.open(archive, "w", dereference=True) as packed:
                for file in folder.iterdir():
                    packed.add(file, file.name)
            context.addArchive(str(archive))
        return archive.name

    def table(self, frame: pl.DataFrame) -> DataFrame:
        if not self._local:
            return self.spark.createDataFrame(frame.to_arrow())
        path = self.folder / f"{uuid.uuid4().hex}.parquet"
        frame.write_parquet(path, compression="snappy")
        return self.spark.read.schema(from_arrow_schema(frame.head(0).to_arrow().schema)).parquet(str(path))

    def scan(self, frame: DataFrame) -> pl.LazyFrame:
        """A result that is too large to collect, for as long as the workspace lasts."""
        if not self._local:
            return collect(frame).lazy()
        folder = self.folder / uuid.uuid4().hex
        frame.write.parquet(str(folder))
        return pl.scan_parquet(list(folder.glob("*.parquet")), glob=False, hive_partitioning=False)

    def map(
        self,
        frame: pl.DataFrame,
        work: Work,
        result: pa.Schema,
        first: tuple[Work, pa.Schema, int] | None = None,
    ) -> pl.DataFrame:
        """Run `work` on a small table of costly rows, dealt evenly over the cores.

        `first` is an earlier step, its result's schema, and the number of tasks that it gets.
        """
        rows = self.table(frame)
        if len(frame) == 1:  # the worker that is getting ready takes a lone row sooner than a new one could
            with _REHEARSING:
                pass
        if first:
            rows = rows.repartition(first[2]).mapInArrow(first[0], from_arrow_schema(first[1]))
        dealt = rows.repartition(max(1, min(len(frame), self.slots)))
        return collect(dealt.mapInArrow(work, from_arrow_schema(result)))

    @property
    def slots(self) -> int:
        return max(1, self.spark.sparkContext.defaultParallelism // self.threads)

    @property
    def threads(self) -> int:
        """The cores that Spark gives each task."""
        return int(self.spark.sparkContext.getConf().get("spark.task.cpus", "1"))


@contextmanager
def workspace(settings: Spark, rows: int, memory: str | None = None) -> Iterator[Workspace]:
    """Tuned for `rows` of input. The session outlives it, so later jobs in this process start at once."""
    with tempfile.TemporaryDirectory(prefix="forewarn-") as folder:
        with _STARTING:
            session = _session(settings, rows, memory)
        yield Workspace(session, Path(folder))


@contextmanager
def warming(settings: Spark, rehearse: Callable[[Workspace], object]) -> Iterator[None]:
    """Start Spark for a small job, and `rehearse` in it, while the caller reads its source."""
    over = threading.Event()

    def start() -> None:
        with suppress(Exception), workspace(settings, 0) as space:  # the job itself meets any fault, and reports it
            if not over.is_set():
                with _REHEARSING:
                    rehearse(space)

    if _running():
        yield
        return
    master_of(settings)  # Airflow gives a connection to the task's own thread
    (thread := threading.Thread(target=start)).start()
    try:
        yield
    finally:
        over.set()
        thread.join()


def shipped(name: str) -> Path:
    return Path(name if Path(name).is_absolute() else SparkFiles.get(name))


def collect(frame: DataFrame) -> pl.DataFrame:
    return pl.DataFrame(frame.toArrow())
