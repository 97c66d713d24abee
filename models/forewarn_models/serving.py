"""One GMIC network on ONNX Runtime: the global graph, the choice of patches, then the local graph."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from forewarn_models.patches import locate_patches
from forewarn_models.radiograph.tensor import network_input
from forewarn_schemas.recipe import Network


@dataclass(frozen=True)
class Reading:
    """What one network makes of one image."""

    outputs: NDArray[np.float32]  # a probability per target, or a hazard per interval
    pooled: NDArray[np.float32]  # the global network's max-pooled features
    saliency: NDArray[np.float32]
    corners: NDArray[np.int64]
    attention: NDArray[np.float32]


def graph_files(name: str) -> tuple[str, str]:
    return f"{name}_global.onnx", f"{name}_local.onnx"


class ServedNetwork:
    def __init__(self, folder: Path, name: str, spec: Network, threads: int) -> None:
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        options.inter_op_num_threads = 1
        options.log_severity_level = 3
        # Four sessions take turns; an idle one must not spin on the cores that the next one needs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self._spec = spec
        self._global, self._local = (
            ort.InferenceSession(folder / file, options, providers=["CPUExecutionProvider"])
            for file in graph_files(name)
        )

    def read(self, tensor: NDArray[np.uint16]) -> Reading:
        image = network_input(tensor, self._spec.size)
        saliency, pooled = self._global.run(None, {"image": image[None, None]})
        side = self._spec.patch_size
        corners = locate_patches(saliency[0], self._spec.patches, side)
        patches = np.stack([image[row : row + side, column : column + side] for row, column in corners])
        outputs, attention = self._local.run(None, {"patches": patches[None], "pooled": pooled})
        return Reading(outputs[0], pooled[0], saliency[0], corners, attention[0])
