"""Networks on ONNX Runtime. GMIC is the global graph, the choice of patches, then the local graph."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from forewarn_models.bundle import INT8
from forewarn_models.fusion import risk_curve
from forewarn_models.patches import cut_patches, locate_patches
from forewarn_models.radiograph.augmentation import views
from forewarn_models.radiograph.tensor import network_input
from forewarn_models.sessions import open_session
from forewarn_schemas.parts import CurveNetwork, Network
from forewarn_schemas.recipe import Recipe


@dataclass(frozen=True)
class Reading:
    """What a network makes of one image. A plain one has no patches."""

    outputs: NDArray[np.float32]  # a probability per target; for a curve, a member's hazards or a committee's risks
    pooled: NDArray[np.float32]  # the global network's max-pooled features
    saliency: NDArray[np.float32]
    corners: NDArray[np.int64]
    attention: NDArray[np.float32]
    features: NDArray[np.float32] | None = None  # a plain network's last, before its outputs


LUNGS = "gmic_lungs.onnx"


def cores() -> int:
    return os.process_cpu_count() or 1


def graph_files(name: str, member: int, spec: Network, *, int8: bool = False) -> list[str]:
    graphs = ("global", "local") if spec.architecture == "gmic" else ("global",)
    return [f"{name}_{member}_{graph}{f'_{INT8}' * int8}.onnx" for graph in graphs]


class ServedNetwork:
    def __init__(
        self, folder: Path, name: str, member: int, spec: Network, threads: int, *, int8: bool = False
    ) -> None:
        self.spec = spec
        self._sessions = [open_session(folder / file, threads) for file in graph_files(name, member, spec, int8=int8)]

    def read(self, image: NDArray[np.float32]) -> Reading:
        saliency, pooled, *plain = self._sessions[0].run(None, {"image": image[None, None]})
        if plain:
            return Reading(
                plain[0][0], pooled[0], saliency[0], np.empty((0, 2), np.int64), np.empty(0, np.float32), plain[1][0]
            )
        side = self.spec.patch_size
        corners = locate_patches(saliency[0], self.spec.patches, side)
        patches = cut_patches(image, corners, side)
        outputs, attention = self._sessions[1].run(None, {"patches": patches[None], "pooled": pooled})
        return Reading(outputs[0], pooled[0], saliency[0], corners, attention[0])


class LungMask:
    def __init__(self, graph: Path, threads: int) -> None:
        self._session = open_session(graph, threads)

    def find(self, tensor: NDArray[np.uint16]) -> NDArray[np.float32]:
        """Each pixel's chance of being lung."""
        image = network_input(tensor, self._session.get_inputs()[0].shape[-1])
        (lungs,) = self._session.run(None, {"image": image[None, None]})
        return np.asarray(cv2.resize(lungs[0, 0], tensor.shape), dtype=np.float32)

    def __call__(self, tensor: NDArray[np.uint16]) -> NDArray[np.uint16]:
        return np.asarray(np.rint(tensor * self.find(tensor)), dtype=np.uint16)


@dataclass(frozen=True)
class Committee:
    """The members of one network, averaged over the views of an image."""

    members: list[ServedNetwork]
    recipe: Recipe

    def read(self, tensor: NDArray[np.uint16]) -> Reading:
        """Saliency is the members' mean on the unchanged image. The patches and all features are the first's.

        Where a later part takes the last features, they follow the outputs.
        """
        spec = self.members[0].spec
        # The released DRC takes every second pixel.
        step = len(tensor) // spec.size if self.recipe.preprocessing.framing == "released" else 1
        images = views(network_input(tensor[::step, ::step], spec.size), self.recipe.augmentation)
        readings = [member.read(image) for image in images for member in self.members]
        outputs = np.array([reading.outputs for reading in readings], dtype=np.float64)
        risks = 0 if isinstance(spec, CurveNetwork) else len(self.recipe.targets)
        outputs = np.hstack([outputs[:, :risks], risk_curve(outputs[:, risks:])[:, : len(self.recipe.curve_targets)]])
        saliency = np.mean([reading.saliency for reading in readings[: len(self.members)]], axis=0)
        kept = [outputs.mean(axis=0)]
        if self.recipe.reads_features:
            kept.append(np.array([reading.features for reading in readings[:: len(self.members)]]).mean(axis=0))
        return replace(readings[0], outputs=np.concatenate(kept).astype(np.float32), saliency=saliency)
