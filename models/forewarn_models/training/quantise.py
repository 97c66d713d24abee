"""Rewrites an ONNX graph's trunk in 8-bit integers, from the statistics of some images.

Plain quantisation moves risks too far, so three things are added. Channels are equalised, with scales that fold into
the weights on either side. Each layer's weights are rounded in turn, and the error of each is passed on to those that
are left (Frantar et al., 2022). The shift that remains in the trunk's output is measured and taken off.
From the first layer to the last the arithmetic is in integers, so that processors agree on it.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import scipy.linalg
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from forewarn_models.serving import cores
from forewarn_models.sessions import open_session

Array = NDArray[np.float32]
Feed = dict[str, Array]
_MIN_OUTPUTS = 16  # a head has fewer channels, and stays in floating point
_ROWS = 8192  # of a layer's inputs, from which their covariance is taken
_MOST_ROWS = 512  # from one image
_FIRST, _LAST = [0, 3, 1, 2], [0, 2, 3, 1]  # where the channels go
_DAMPING = 0.02
_LEAST_REACH = 0.1  # of the mean: a channel that these images barely stir may be stirred by others


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def _values(model: onnx.ModelProto, names: Sequence[str], feeds: Iterable[Feed]) -> Iterable[dict[str, Array]]:
    opened = onnx.ModelProto()
    opened.CopyFrom(model)
    del opened.graph.output[:]
    opened.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = open_session(opened.SerializeToString(), cores())
    return (dict(zip(names, session.run(None, feed), strict=True)) for feed in feeds)


@dataclass(frozen=True)
class _Grid:
    """A value is (integer - zero) * step * its channel's scale."""

    step: float
    zero: int
    channels: Array


class _Quantiser:
    def __init__(self, model: onnx.ModelProto, feeds: Sequence[Feed]) -> None:
        self.model, self.nodes = model, list[onnx.NodeProto]()
        self.weights = {each.name: numpy_helper.to_array(each) for each in model.graph.initializer}
        self.constants: list[onnx.TensorProto] = []
        graph = onnx.shape_inference.infer_shapes(model).graph
        self.shapes = {
            v.name: [a.dim_value for a in v.type.tensor_type.shape.dim] for v in (*graph.input, *graph.value_info)
        }
        users: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        for node in model.graph.node:
            for name in node.input:
                users[name].append(node)

        # A node's result is that of the ReLU which alone follows it: saturation does that work.
        self.results: dict[str, str] = {}
        for node in model.graph.node:
            after = users[node.output[0]]
            is_fused = node.op_type != "MaxPool" and [each.op_type for each in after] == ["Relu"]
            result, held = after[0].output[0] if is_fused else node.output[0], set(self.results.values())
            goes_on = any(self.is_layer(user) for user in users[result])
            if self.is_layer(node) or (node.op_type in ("Add", "MaxPool") and held >= set(node.input) and goes_on):
                self.results[node.output[0]] = result
        self.chosen = [node for node in model.graph.node if node.output[0] in self.results]
        self.grids, self.samples, self.means = self._observe(feeds)
        self.integers: set[str] = set()
        self.floats = {each.name for each in (*model.graph.input, *model.graph.initializer)}
        self.exits: list[str] = []

    def is_layer(self, node: onnx.NodeProto) -> bool:
        if node.op_type != "Conv" or node.input[1] not in self.weights:
            return False
        given = _attributes(node)
        plain = given.get("group", 1) == 1 and given.get("dilations", [1, 1]) == [1, 1]
        return plain and len(self.weights[node.input[1]]) >= _MIN_OUTPUTS

    def _observe(self, feeds: Sequence[Feed]) -> tuple[dict[str, _Grid], dict[str, Array], dict[str, Array]]:
        layers, rng = [node for node in self.chosen if node.op_type == "Conv"], np.random.default_rng(0)
        names = sorted({*self.results.values(), *(node.input[0] for node in layers)})
        extremes, samples, means = defaultdict(list), defaultdict(list), defaultdict(list)
        for values in _values(self.model, names, feeds):
            for name, value in values.items():
                extremes[name].append((value.min(axis=(0, 2, 3)), value.max(axis=(0, 2, 3))))
                means[name].append(value.mean(axis=(0, 2, 3)))
            for node in layers:
                top, left, bottom, right = _attributes(node).get("pads", [0] * 4)
                padded = np.pad(values[node.input[0]], [(0, 0), (0, 0), (top, bottom), (left, right)])
                windows = sliding_window_view(padded, self.weights[node.input[1]].shape[2:], axis=(2, 3))
                count = min(_MOST_ROWS, -(-_ROWS // len(feeds)))
                image, row, column = (rng.integers(windows.shape[axis], size=count) for axis in (0, 2, 3))
                samples[node.output[0]].append(windows[image, :, row, column].reshape(count, -1).astype(np.float16))
        bounds = {
            name: (np.min(e, axis=(0, 1)).clip(max=0), np.max(e, axis=(0, 1)).clip(min=0))
            for name, e in extremes.items()
        }

        # Values that are added or pooled must share their channels' scales.
        family = {name: {name} for name in names}
        for node in (node for node in self.chosen if node.op_type != "Conv"):
            joined = set().union(*(family[name] for name in (*node.input, self.results[node.output[0]])))
            family |= dict.fromkeys(joined, joined)
        grids = {}
        for name, (low, high) in bounds.items():
            reaches = [np.maximum(-bounds[other][0], bounds[other][1]) for other in sorted(family[name])]
            reach = np.max([each / max(each.mean(), 1e-12) for each in reaches], axis=0)
            channels = np.maximum(reach, _LEAST_REACH).astype(np.float32)
            least, most = float((low / channels).min()), float((high / channels).max())
            step = max(most - least, 1e-9) / 255
            grids[name] = _Grid(step, round(-least / step), channels)
        return (
            grids,
            {n: np.concatenate(s) for n, s in samples.items()},
            {n: np.mean(m, axis=0) for n, m in means.items()},
        )

    def op(self, kind: str, inputs: Sequence[Any], output: str | None = None, **attributes: Any) -> str:
        """Add a node. An input that is not a name becomes a constant."""
        names = []
        for item in inputs:
            if not isinstance(item, str):
                self.constants.append(
                    numpy_helper.from_array(np.asarray(item), item := f"int8_constant_{len(self.constants)}")
                )
            names.append(item)
        self.nodes.append(helper.make_node(kind, names, [output := output or f"int8_{len(self.nodes)}"], **attributes))
        return output

    def grid(self, name: str) -> list[Any]:
        return [np.float32(self.grids[name].step), np.uint8(self.grids[name].zero)]

    def as_integers(self, name: str) -> list[Any]:
        if name not in self.integers:
            channels = self.grids[name].channels
            scaled = self.op("Div", [name, channels[:, None, None]]) if len(channels) > 1 else name
            self.op("QuantizeLinear", [scaled, *self.grid(name)], f"{name}_int8")
            self.integers.add(name)
        return [f"{name}_int8", *self.grid(name)]

    def as_floats(self, name: str) -> None:
        if name in self.integers and name not in self.floats:
            plain = self.op("DequantizeLinear", self.as_integers(name))
            scaled = self.op("Mul", [plain, self.grids[name].channels[:, None, None]])
            self.op("Add", [scaled, np.zeros((len(self.grids[name].channels), 1, 1), np.float32)], name)
            self.exits.append(name)
            self.floats.add(name)

    def stem(self, image: list[Any], layer: list[Any], result: str, shape: Sequence[int]) -> None:
        """The kernels are slow on one channel. So eight pixels of a row become channels, and give four outputs."""
        (count, _, height, width), (filters, steps, zeros, bias) = shape, layer
        padded = self.op("Pad", [image[0], np.array([0, 0, 0, 3, 0, 0, 0, 5]), image[2]])
        folded = self.op("Transpose", [self.op("Reshape", [padded, np.array([count, height, -1, 8])])], perm=_FIRST)
        shifted = np.concatenate([np.pad(filters[:, 0], [(0, 0), (0, 0), (at, 9 - at)]) for at in (0, 2, 4, 6)])
        weights = [shifted.reshape(-1, 7, 2, 8).transpose(_FIRST), np.tile(steps, 4), np.tile(zeros, 4)]
        inputs = [folded, *image[1:], *weights, *self.grid(result), np.tile(bias, 4)]
        fours = self.op("Transpose", [self.op("QLinearConv", inputs, strides=[2, 1], pads=[3, 0, 3, 0])], perm=_LAST)
        pixels = self.op("Reshape", [fours, np.array([count, height // 2, width // 2, -1])])
        self.op("Transpose", [pixels], f"{result}_int8", perm=_FIRST)

    def convolve(self, node: onnx.NodeProto, result: str) -> None:
        source, given, weights = self.grids[node.input[0]], _attributes(node), self.weights[node.input[1]]
        bias = self.weights[node.input[2]] if len(node.input) > 2 else np.zeros(len(weights), np.float32)
        per_input, per_output = np.repeat(source.channels, weights[0, 0].size), self.grids[result].channels
        matrix = weights.reshape(len(weights), -1) * per_input / per_output[:, None]
        steps = (
            np.maximum(np.abs(matrix).max(axis=1), 1e-3 * np.abs(bias / per_output) / 2**14 / source.step).clip(1e-12)
            / 127
        )
        rows = self.samples.pop(node.output[0]).astype(np.float32) / per_input
        rounded = _round(matrix / steps[:, None], rows)
        bias = bias / per_output + (matrix - rounded * steps[:, None]) @ rows.mean(axis=0)
        layer = [
            rounded.reshape(weights.shape).astype(np.int8),
            steps.astype(np.float32),
            np.zeros(len(steps), np.int8),
            np.rint(bias / (steps * source.step)).astype(np.int32),
        ]
        inputs = self.as_integers(node.input[0])
        if weights.shape[1:] == (1, 7, 7) and given["strides"] == [2, 2] and given["pads"] == [3] * 4:
            self.stem(inputs, layer, result, self.shapes[node.input[0]])
        else:
            self.op("QLinearConv", [*inputs, *layer[:3], *self.grid(result), layer[3]], f"{result}_int8", **given)

    def rewritten(self) -> onnx.ModelProto:
        for node in self.model.graph.node:
            if (result := self.results.get(node.output[0])) is None:
                if node.output[0] not in self.integers:  # otherwise a ReLU that is done
                    for name in node.input:
                        self.as_floats(name)
                    self.nodes.append(node)
                    self.floats.update(node.output)
                continue
            if node.op_type == "Conv":
                self.convolve(node, result)
            elif node.op_type == "Add":
                inputs = [*self.as_integers(node.input[0]), *self.as_integers(node.input[1]), *self.grid(result)]
                self.op("QLinearAdd", inputs, f"{result}_int8", domain="com.microsoft")
            else:
                self.grids[result] = self.grids[node.input[0]]
                self.op("MaxPool", self.as_integers(node.input[0])[:1], f"{result}_int8", **_attributes(node))
            self.integers.add(result)
        used = {name for node in self.nodes for name in node.input}
        kept = [each for each in (*self.model.graph.initializer, *self.constants) if each.name in used]
        graph = helper.make_graph(self.nodes, "int8", self.model.graph.input, self.model.graph.output, kept)
        imports = [*self.model.opset_import, helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=imports, ir_version=self.model.ir_version)


def _round(matrix: Array, rows: Array) -> Array:
    """To whole numbers from -127 to 127, keeping `rows @ matrix.T` as it was as far as can be."""
    centred = rows - rows.mean(axis=0)
    spread = centred.T @ centred
    spread[np.diag_indices_from(spread)] += _DAMPING * spread.diagonal().mean() + 1e-12
    # With spread = U U', rounding from the first column on leaves each error to the later ones through U.
    upper = scipy.linalg.cholesky(spread[::-1, ::-1], lower=True, check_finite=False)[::-1, ::-1]
    passed = np.ascontiguousarray((upper / upper.diagonal()).T)
    exact, errors = np.ascontiguousarray(matrix.T), np.zeros(matrix.T.shape, np.float32)
    for first in range(0, len(exact), 128):
        block = exact[first : first + 128] + passed[first : first + 128, :first] @ errors[:first]
        for at, column in enumerate(block, start=first):
            errors[at] = exact[at] - np.rint(column + passed[at, first:at] @ errors[first:at]).clip(-127, 127)
    return np.rint(exact - errors).T


def quantised(model: onnx.ModelProto, feeds: Sequence[Feed]) -> onnx.ModelProto:
    """`model` must have fixed shapes. `feeds` are inputs like those that it will meet."""
    quantiser = _Quantiser(model, feeds)
    result = quantiser.rewritten()
    found = [
        {name: value.mean(axis=(0, 2, 3)) for name, value in values.items()}
        for values in _values(result, quantiser.exits, feeds)
    ]
    constants = {each.name: each for each in result.graph.initializer}
    for node in (node for node in result.graph.node if node.output[0] in quantiser.exits):
        shift = quantiser.means[node.output[0]] - np.mean([each[node.output[0]] for each in found], axis=0)
        constants[node.input[1]].CopyFrom(numpy_helper.from_array(shift[:, None, None], node.input[1]))
    return result
