"""What runs on a Spark executor: fetch, decode, preprocess and score."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark import Broadcast

from forewarn.sources.studies import Study, read_study
from forewarn_models.bundle import open_bundle
from forewarn_models.clinical import feature_matrix, nothing_measured
from forewarn_models.ensemble import PIXELS, Ensemble, ImageOutputs, graph_hashes
from forewarn_models.golden import check_golden
from forewarn_models.radiograph import Radiograph, describe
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
    }
)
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
def _load(path: Path, threads: int) -> Loaded:
    """Once per worker process, which Spark reuses from task to task."""
    cv2.setNumThreads(threads)
    bundle = open_bundle(path)
    ensemble = Ensemble(bundle.path, bundle.manifest, threads)
    check_golden(bundle.path, ensemble)
    return ensemble, graph_hashes(bundle)


@dataclass(frozen=True)
class Scorer:
    """Challengers' image outputs are computed while the image is decoded, for their own runs to find."""

    bundle: Path
    challengers: tuple[Path, ...]
    root: Path
    threads: int
    stored: Broadcast[dict[str, StoredOutputs]]  # by graph hash

    def __call__(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        # A fault here is the deployment's, and fails the task.
        models = [_load(path, self.threads) for path in (self.bundle, *self.challengers)]
        computed: Computed = {}
        for batch in batches:
            results = []
            for point in batch.to_pylist():
                try:
                    result = self._score(point, models, computed)
                except Exception as error:  # One bad exam never fails a run. The message could name the patient.
                    print(f"An exam could not be scored: {type(error).__name__}", file=sys.stderr)
                    result = {"refusal": Reason.SCORING_FAILED.value}
                results.append({"point_id": point["point_id"], **result})
            yield pa.RecordBatch.from_pylist(results, schema=RESULT)

    def _score(self, point: dict[str, Any], models: list[Loaded], computed: Computed) -> dict[str, Any]:
        new_images, headers = [], {}

        def through(model: Loaded, checksum: str, image: Radiograph) -> ImageOutputs:
            found, (ensemble, hashes) = {}, model
            for name, graph in hashes.items():
                outputs = computed.get((checksum, graph), self.stored.value[graph].get(checksum))
                if outputs is None:
                    reading = ensemble.read(image.tensor(ensemble.manifest.recipe.preprocessing), name)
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
        study = read_study(self.root, point["images"], outputs_of) if hashes else Study({}, [])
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
