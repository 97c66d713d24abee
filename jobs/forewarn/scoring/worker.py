"""What runs on a Spark executor: fetch, decode, preprocess and score."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark import Broadcast

from forewarn.archives.studies import Archive, Fetcher, File, Study, read_study
from forewarn.spark import shipped
from forewarn_models.bundle import open_bundle
from forewarn_models.clinical import feature_matrix, nothing_measured
from forewarn_models.ensemble import PIXELS, Ensemble, ImageOutputs, graph_hashes
from forewarn_models.golden import check_golden
from forewarn_models.radiograph import Radiograph, describe
from forewarn_models.radiograph.isolation import watchdog
from forewarn_schemas.statuses import Reason

_VECTOR = pa.list_(pa.float32())
_IMAGE = pa.struct({"checksum": pa.string(), "graph_hash": pa.string(), "outputs": _VECTOR, "pooled": _VECTOR})
RESULT = pa.schema(
    {
        "point_id": pa.string(),
        "refusal": pa.string(),
        "outputs": pa.map_(pa.string(), pa.float64()),
        "clinical_imputed": pa.bool_(),
        "image_checksums": pa.list_(pa.string()),
        "headers": pa.map_(pa.string(), pa.string()),
        "skipped_images": pa.list_(pa.string()),
        "new_images": pa.list_(_IMAGE),
        "outage": pa.string(),  # why the archive as a whole is down
    }
)
_FILE = pa.struct({"content": pa.large_binary(), "refusal": pa.string()})
FETCHED = pa.schema({"files": pa.list_(_FILE), "outage": pa.string()})
Loaded = tuple[Ensemble, dict[str, str]]  # with its graph hashes
Computed = dict[tuple[str, str], NDArray[np.float32]]  # by checksum and graph hash


@dataclass(frozen=True)
class StoredOutputs:
    """One graph's outputs from the ledger, sorted by checksum."""

    checksums: NDArray[np.bytes_]
    outputs: NDArray[np.float32]

    def get(self, checksum: str) -> NDArray[np.float32] | None:
        key = checksum.encode()
        index = int(np.searchsorted(self.checksums, key))
        return self.outputs[index] if index < len(self.checksums) and self.checksums[index] == key else None


@lru_cache(maxsize=4)
def _load(folder: str, threads: int) -> Loaded:
    """Once per worker process, which Spark reuses from task to task."""
    cv2.setNumThreads(threads)
    bundle = open_bundle(shipped(folder))
    ensemble = Ensemble(bundle.path, bundle.manifest, threads)
    check_golden(bundle.path, ensemble)
    return ensemble, graph_hashes(bundle)


@dataclass(frozen=True)
class Prefetcher:
    """Adds `FETCHED` to each point."""

    archive: Archive

    def __call__(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        fetch = Fetcher(self.archive)
        for batch in batches:
            for row, references in enumerate(batch["images"].to_pylist()):
                files = [{"content": file.content, "refusal": file.refusal} for file in fetch(references)]
                fetched = pa.RecordBatch.from_pylist([{"files": files, "outage": fetch.down}], FETCHED)
                names = batch.schema.names + FETCHED.names
                yield pa.RecordBatch.from_arrays(batch.slice(row, 1).columns + fetched.columns, names)


@dataclass(frozen=True)
class Scorer:
    """Challengers' image outputs are computed while the image is decoded, for their own runs to find."""

    bundle: str  # as `Workspace.ship` names it
    challengers: tuple[str, ...]
    archive: Archive | None
    threads: int
    stored: Broadcast[dict[str, StoredOutputs]]  # by graph hash

    def __call__(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        # A fault here is the deployment's, and fails the task.
        models = [_load(path, self.threads) for path in (self.bundle, *self.challengers)]
        computed: Computed = {}
        fetch = Fetcher(self.archive) if self.archive else None
        for batch in batches:
            results = []
            for point in batch.to_pylist():
                try:
                    fetched = (File(**file) for file in point.get("files", ()))
                    files = fetch(point["images"]) if fetch and "files" not in point else fetched
                    result = self._score(point, files, models, computed)
                except Exception as error:  # One bad exam never fails a run. The message could name the patient.
                    print(f"An exam could not be scored: {type(error).__name__}", file=sys.stderr)
                    result = {"refusal": Reason.SCORING_FAILED.value}
                outage = point.get("outage") or (fetch.down if fetch else None)
                results.append({"point_id": point["point_id"], "outage": outage, **result})
            yield pa.RecordBatch.from_pylist(results, schema=RESULT)

    def _score(
        self, point: dict[str, Any], files: Iterable[File], models: list[Loaded], computed: Computed
    ) -> dict[str, Any]:
        new_images, headers = [], {}

        def through(model: Loaded, checksum: str, image: Radiograph) -> ImageOutputs:
            found, (ensemble, hashes) = {}, model
            for name, graph in hashes.items():
                outputs = computed.get((checksum, graph), self.stored.value[graph].get(checksum))
                if outputs is None:
                    with watchdog():
                        tensor = image.tensor(ensemble.manifest.recipe.preprocessing)
                    reading = ensemble.read(tensor, name)
                    outputs = computed[checksum, graph] = reading.outputs
                    new_images.append(
                        {"checksum": checksum, "graph_hash": graph, "outputs": outputs, "pooled": reading.pooled}
                    )
                if name == PIXELS:
                    ensemble.check_scope(outputs)
                found[name] = outputs
            return found

        def outputs_of(checksum: str, content: bytes) -> ImageOutputs:
            found = through(models[0], checksum, image := Radiograph(content))
            for challenger in models[1:]:
                with suppress(Exception):  # its own run meets the same fault, and accounts for it
                    through(challenger, checksum, image)
            headers[checksum] = describe(content)
            return found

        ensemble, hashes = models[0]
        study = read_study(files, outputs_of, point["owners"]) if hashes else Study({}, [])
        if study.reason:
            return {"refusal": study.reason.value, "new_images": new_images}
        features, names = dict(point["features"]), ensemble.manifest.features
        return {
            "outputs": ensemble.score(list(study.usable.values()), features),
            "clinical_imputed": bool(nothing_measured(feature_matrix([features], names), names)[0]),
            "image_checksums": list(study.usable),
            "headers": next((headers[checksum] for checksum in study.usable), {}),
            "skipped_images": [reason.value for reason in study.skipped],
            "new_images": new_images,
        }
