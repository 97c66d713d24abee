"""The baseline: pydicom, Pillow, and three-channel networks of the paper's sizes in eager PyTorch.

`python benchmarks/papers_way.py WEIGHTS FILE` scores one file from a cold start.
"""

import sys
from io import BytesIO
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from pydicom import dcmread, uid
from torch import nn

from forewarn_models.patches import cut_patches, locate_patches
from forewarn_models.training.gmic import Gmic
from forewarn_schemas.parts import Network
from forewarn_schemas.recipe import DEFAULT_RECIPE, load_recipe

_RECIPE = load_recipe(DEFAULT_RECIPE)
OUTPUTS = {"gmic": len(_RECIPE.targets), "drc": len(_RECIPE.curve_targets)}
# The quickest of pydicom's own decoders for each syntax.
_PLUGINS = {uid.JPEGLosslessSV1: "gdcm", uid.JPEGLSLossless: "gdcm", uid.JPEGBaseline8Bit: "pillow"}


class _ThreeChannelStem(nn.Conv2d):
    """The paper repeats the radiograph into an ImageNet stem."""

    def __init__(self) -> None:
        super().__init__(3, 64, 7, stride=2, padding=3, bias=False)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return super().forward(input.repeat(1, 3, 1, 1))


def three_channel(spec: Network, outputs: int) -> Gmic:
    model = Gmic(spec, outputs)
    model.global_module.trunk.conv1, model.local_module.trunk.conv1 = _ThreeChannelStem(), _ThreeChannelStem()
    return model


def multiply_adds() -> int:
    """Of one pass of GMIC and DRC on one channel."""
    from torch.utils.flop_counter import FlopCounterMode

    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        for name, spec in _RECIPE.networks.items():
            Gmic(spec, OUTPUTS[name]).eval()(torch.rand(1, 1, spec.size, spec.size))
    return int(counter.get_total_flops()) // 2


def preprocessed(content: bytes, size: int = 1024) -> np.ndarray:
    dataset = dcmread(BytesIO(content))
    dataset.pixel_array_options(decoding_plugin=_PLUGINS.get(dataset.file_meta.TransferSyntaxUID, ""))
    pixels = dataset.pixel_array.astype(np.float32)
    pixels = (pixels - pixels.min()) / np.ptp(pixels)
    rows, columns = (np.flatnonzero(pixels.any(axis=axis)) for axis in (1, 0))
    pixels = pixels[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    side = min(pixels.shape)
    top, left = ((length - side) // 2 for length in pixels.shape)
    square = Image.fromarray(pixels[top : top + side, left : left + side])
    return np.array(square.resize((size, size), Image.Resampling.BILINEAR))


class PapersWay:
    def __init__(self) -> None:
        self.models = [three_channel(spec, OUTPUTS[name]).eval() for name, spec in _RECIPE.networks.items()]

    @torch.inference_mode()
    def __call__(self, content: bytes, passes: int = 1) -> list[torch.Tensor]:
        """Further `passes` stand for members and views. The file is decoded once, and augmenting is not charged."""
        image, (gmic, drc) = torch.from_numpy(preprocessed(content))[None, None], self.models
        inputs = [(gmic, image), (drc, image[..., ::2, ::2])] * passes
        return [model(pixels).fusion_logits.sigmoid() for model, pixels in inputs]


class PapersWayOnOnnx:
    """The same networks as PyTorch exports them, on one thread."""

    def __init__(self, papers: PapersWay) -> None:
        import onnxruntime as ort

        from forewarn_models.training.export import plain_graphs

        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        self._sessions = [
            [ort.InferenceSession(graph.SerializeToString(), options) for graph in plain_graphs(model)]
            for model in papers.models
        ]

    def __call__(self, content: bytes) -> list[np.ndarray]:
        image, outputs = preprocessed(content), []
        for (whole, local), pixels, spec in zip(
            self._sessions, (image, image[::2, ::2].copy()), _RECIPE.networks.values(), strict=True
        ):
            saliency, pooled = whole.run(None, {"image": pixels[None, None]})
            patches = cut_patches(pixels, locate_patches(saliency[0], spec.patches, spec.patch_size), spec.patch_size)
            outputs.append(local.run(None, {"patches": patches[None], "pooled": pooled})[0])
        return outputs


if __name__ == "__main__":
    way = PapersWay()
    for network, weights in zip(way.models, torch.load(sys.argv[1]), strict=True):
        network.load_state_dict(weights)
    print(way(Path(sys.argv[2]).read_bytes()))
