"""Preprocessing training images once, into files that the training loop reads a batch at a time."""

import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from forewarn.archives.studies import Archive, Fetcher, read_study
from forewarn.progress import Progress
from forewarn_models.bundle import digest
from forewarn_models.radiograph import describe, preprocess
from forewarn_models.radiograph.dicom import hushed
from forewarn_models.radiograph.isolation import Decoders
from forewarn_models.serving import cores
from forewarn_schemas.config import Spark
from forewarn_schemas.errors import UnavailableError
from forewarn_schemas.recipe import Preprocessing

_EXAMS_PER_STEP = 512
_SPARK_FROM = 2000  # fewer exams are done before Spark has started
_RESULT = pa.schema(
    {
        "point_id": pa.string(),
        "tensors": pa.list_(pa.string()),
        "headers": pa.map_(pa.string(), pa.string()),
        "refusal": pa.string(),
    }
)


@dataclass(frozen=True)
class _Preprocessor:
    fetch: Fetcher
    folder: Path
    preprocessing: Preprocessing
    decode: Callable[[bytes, Preprocessing], NDArray[np.uint16]] = preprocess  # which each user replaces

    def _save(self, checksum: str, content: bytes) -> tuple[str, dict[str, str]]:
        if not (path := self.folder / f"{checksum}.npy").exists():
            np.save(draft := self.folder / f"{uuid.uuid4().hex}.npy", self.decode(content, self.preprocessing))
            draft.replace(path)
        return str(path), describe(content)

    def exam(self, exam: dict[str, list[str]]) -> dict[str, object]:
        study = read_study(self.fetch(exam["images"]), self._save, exam.get("owners", ()))
        if self.fetch.down:
            raise UnavailableError(self.fetch.down)
        usable = list(study.usable.values())
        found = {"tensors": [path for path, _ in usable], "headers": usable[0][1] if usable else {}}
        return {"point_id": exam["point_id"], "refusal": study.reason, **found}

    def __call__(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        with Decoders() as decode:
            for batch in batches:
                exams = map(replace(self, decode=decode).exam, batch.to_pylist())
                yield pa.RecordBatch.from_pylist(list(exams), schema=_RESULT)


def with_tensors(
    exams: pl.DataFrame, archive: Archive, work: Path, preprocessing: Preprocessing, spark: Spark, progress: Progress
) -> pl.DataFrame:
    """`exams`, which has `point_id` and `images`, with `tensors`, `headers` and a `refusal` where there is one."""
    folder = work / f"tensors-{digest(preprocessing.model_dump())}"
    folder.mkdir(exist_ok=True)
    preprocessor, done = _Preprocessor(Fetcher(archive), folder, preprocessing), list[pl.DataFrame]()
    # The tensors are for this machine, which a cluster's executors cannot write to.
    in_spark = len(exams) >= _SPARK_FROM and not archive.max_requests
    if in_spark:
        from forewarn.spark import is_local, workspace

        in_spark = is_local(spark)
    for chunk in exams.select("point_id", "images", "^owners$").iter_slices(_EXAMS_PER_STEP):
        if not in_spark:
            with hushed(), Decoders() as decode, ThreadPoolExecutor(archive.max_requests or cores()) as pool:
                done.append(
                    pl.DataFrame(
                        pa.Table.from_pylist(
                            list(pool.map(replace(preprocessor, decode=decode).exam, chunk.to_dicts())), _RESULT
                        )
                    )
                )
        else:
            with workspace(spark, len(chunk)) as space:
                done.append(space.map(chunk, preprocessor, _RESULT))
        progress("Preprocessing images", sum(map(len, done)), len(exams))
    return exams.join(pl.concat(done), on="point_id", maintain_order="left")
