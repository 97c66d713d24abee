"""PyTorch to ONNX, with a check that the two agree."""

import logging
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from forewarn_models.patches import cut_patches
from forewarn_models.radiograph.tensor import network_input
from forewarn_models.serving import ServedNetwork, graph_files
from forewarn_models.training.gmic import LocalModule, Model, Plain
from forewarn_models.training.quantise import quantised
from forewarn_models.training.winograd import with_winograd
from forewarn_schemas.errors import TrainingError

TOLERANCE = 1e-4


class _ServedLocal(nn.Module):
    def __init__(self, local: LocalModule) -> None:
        super().__init__()
        self.local = local

    def forward(self, patches: Tensor, pooled: Tensor) -> tuple[Tensor, Tensor]:
        fusion, _, attention = self.local(patches, pooled)
        return fusion.sigmoid(), attention


class _ServedPlain(nn.Module):
    def __init__(self, plain: Plain) -> None:
        super().__init__()
        self.plain = plain

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        logits, pooled, last = self.plain.maps(image)
        return logits.sigmoid(), pooled, logits.mean(dim=(2, 3)).sigmoid(), last


def to_graph(module: nn.Module, inputs: dict[str, Tensor], outputs: list[str]) -> onnx.ModelProto:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module.eval(), tuple(inputs.values()), input_names=list(inputs), output_names=outputs, verbose=False
        )
    assert program is not None
    model = program.model_proto
    # The exporter's notes hold stack traces, with the training machine's paths.
    graph = model.graph
    parts: list[Any] = [model, graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer]
    for part in parts:
        part.ClearField("metadata_props")
    return model


def plain_graphs(model: Model) -> list[onnx.ModelProto]:
    spec = model.spec
    image = {"image": torch.zeros(1, 1, spec.size, spec.size)}
    if isinstance(model, Plain):
        return [to_graph(_ServedPlain(model), image, ["saliency", "pooled", "outputs", "features"])]
    patches = {
        "patches": torch.zeros(1, spec.patches, spec.patch_size, spec.patch_size),
        "pooled": torch.zeros(1, model.global_module.width),
    }
    return [
        to_graph(model.global_module, image, ["saliency", "pooled"]),
        to_graph(_ServedLocal(model.local_module), patches, ["outputs", "attention"]),
    ]


def export_network(
    model: Model, folder: Path, name: str, member: int = 0, images: Sequence[NDArray[np.float32]] = ()
) -> ServedNetwork:
    """The float32 graphs and, given typical `images` to measure their ranges on, the int8 ones."""
    spec, graphs = model.spec, plain_graphs(model)
    for graph, file in zip(graphs, graph_files(name, member, spec), strict=True):
        onnx.save(with_winograd(graph), folder / file)
    served = ServedNetwork(folder, name, member, spec, torch.get_num_threads())
    if images:
        feeds = [[{"image": image[None, None]} for image in images], []]
        for image in images if len(graphs) > 1 else ():
            reading = served.read(image)
            feeds[1].append(
                {"patches": cut_patches(image, reading.corners, spec.patch_size)[None], "pooled": reading.pooled[None]}
            )
        for graph, inputs, file in zip(graphs, feeds, graph_files(name, member, spec, int8=True), strict=False):
            onnx.save(quantised(graph, inputs), folder / file)
    return served


def check_export(model: Model, served: ServedNetwork, tensors: Iterable[NDArray[np.uint16]]) -> float:
    """The greatest difference in any output, saliency cell or attention weight, on the same patches."""
    gaps = []
    for tensor in tensors:
        reading = served.read(pixels := network_input(tensor, model.spec.size))
        image = torch.from_numpy(pixels)[None, None]
        with torch.no_grad():
            expected = model.eval()(image, torch.from_numpy(reading.corners)[None])
        pairs = (
            (reading.outputs, expected.fusion_logits.sigmoid()),
            (reading.saliency, expected.saliency),
            (reading.attention, expected.attention),
        )
        gaps += [np.abs(got - want[0].numpy()).max(initial=0) for got, want in pairs]
        if expected.features is not None and reading.features is not None:  # which have no natural scale
            gaps.append(np.abs(reading.features - expected.features[0].numpy()).max() / max(1, reading.features.max()))
    gap = float(np.max(gaps))
    if not gap <= TOLERANCE:
        raise TrainingError(f"The exported network differs from PyTorch by {gap:.2g}, over the limit of {TOLERANCE}.")
    return gap
