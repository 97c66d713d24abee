"""Rewrites an ONNX graph's 3x3 convolutions as Winograd's F(4x4, 3x3) (Lavin and Gray, 2016).

It gives the same numbers with a quarter of the multiplications, and ONNX Runtime has no such CPU kernel of its own.
Rewritten values are matrices with a row per pixel, in any order, so one `Gather` both tiles and pads a layer's input.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from onnx import helper, numpy_helper

TILE = 4
_SPAN = TILE + 2
_POINTS = (0, 2**-0.5, -(2**-0.5), 2**0.5, -(2**0.5))  # and infinity; these round less than small integers do
# With fewer channels, moving the data costs more than is saved; with fewer tiles, reading the larger filters does.
MIN_CHANNELS = 64
MIN_TILES = 64
_TILES_AT_ONCE = 300  # few enough to stay in the processor's cache from one step to the next


def _transforms() -> list[NDArray[np.float64]]:
    """The input, filter and output transforms of a flattened tile, by Toom-Cook interpolation."""

    def powers(count: int) -> NDArray[np.float64]:
        return np.vstack([np.vander(_POINTS, count, increasing=True), np.eye(count)[-1]])

    return [np.kron(one, one) for one in (np.linalg.inv(powers(_SPAN)).T, powers(3), powers(TILE).T)]


@dataclass(frozen=True)
class _Pixels:
    """A value as a (row, channel) matrix. `rows[image, y, x]` is the row that holds that pixel."""

    name: str
    rows: NDArray[np.int64]
    length: int  # some rows hold no pixel


class _Rewriter:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self.graph = graph
        self.nodes: list[onnx.NodeProto] = []
        self.pixels: dict[str, _Pixels] = {}
        self.ordinary = {value.name for value in (*graph.input, *graph.initializer)}
        self.shapes = {
            value.name: [axis.dim_value for axis in value.type.tensor_type.shape.dim]
            for value in (*graph.input, *graph.value_info, *graph.output)
        } | {weight.name: list(weight.dims) for weight in graph.initializer}
        self._constants: dict[tuple[object, ...], str] = {}

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node. An input that is not a name becomes a constant."""
        output = f"winograd_{len(self.nodes)}"
        names = [item if isinstance(item, str) else self._constant(np.asarray(item)) for item in inputs]
        self.nodes.append(helper.make_node(kind, names, [output], **attributes))
        return output

    def _constant(self, array: NDArray[Any]) -> str:
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        if (key := (array.dtype, array.shape, array.tobytes())) not in self._constants:
            self._constants[key] = f"winograd_constant_{len(self._constants)}"
            self.graph.initializer.append(numpy_helper.from_array(array, self._constants[key]))
        return self._constants[key]

    def as_pixels(self, name: str, like: _Pixels | None = None) -> _Pixels:
        if name not in self.pixels:
            images, channels, height, width = self.shapes[name]
            matrix = self.op("Reshape", self.op("Transpose", name, perm=[0, 2, 3, 1]), [-1, channels])
            rows = np.arange(images * height * width).reshape(images, height, width)
            self.pixels[name] = _Pixels(matrix, rows, rows.size)
        value = self.pixels[name]
        if like is None or (like.length == value.length and np.array_equal(like.rows, value.rows)):
            return value
        source = np.zeros(like.length, dtype=np.int64)
        source[like.rows] = value.rows
        return replace(like, name=self.op("Gather", value.name, source))

    def restore(self, name: str) -> None:
        if name in self.pixels and name not in self.ordinary:
            value = self.op("Gather", self.pixels[name].name, self.pixels[name].rows)
            self.nodes.append(helper.make_node("Transpose", [value], [name], perm=[0, 3, 1, 2]))
            self.ordinary.add(name)

    def suits(self, node: onnx.NodeProto) -> bool:
        if node.op_type != "Conv" or node.input[0] not in self.shapes or node.input[1] not in self.shapes:
            return False
        given = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        plain = {"strides": [1, 1], "dilations": [1, 1], "group": 1}
        if given.get("pads") != [1] * 4 or any(given.get(name, value) != value for name, value in plain.items()):
            return False
        images, channels, height, width = self.shapes[node.input[0]]
        tiles = images * -(-height // TILE) * -(-width // TILE)
        return (
            self.shapes[node.input[1]][2:] == [3, 3]
            and min(channels, self.shapes[node.input[1]][0]) >= MIN_CHANNELS
            and tiles >= MIN_TILES
        )

    def convolve(self, node: onnx.NodeProto) -> _Pixels:
        source, (outputs, channels, _, _) = self.as_pixels(node.input[0]), self.shapes[node.input[1]]
        to_tiles, to_filters, to_pixels = _transforms()
        images, height, width = source.rows.shape
        margins = [(0, 0), (1, 1 + -height % TILE), (1, 1 + -width % TILE)]
        padded = np.pad(source.rows, margins, constant_values=-1)  # the last row, which `Pad` adds as zeros
        windows = sliding_window_view(padded, (_SPAN, _SPAN), axis=(1, 2))[:, ::TILE, ::TILE]
        _, down, across, _, _ = windows.shape
        # ONNX Runtime folds the filters' transform when it loads the graph, so bundles keep their size.
        filters = self.op("Reshape", self.op("Transpose", node.input[1], perm=[2, 3, 1, 0]), [9, -1])
        filters = self.op("Reshape", self.op("MatMul", to_filters, filters), [-1, channels, outputs])
        matrix, taps = self.op("Pad", source.name, [0, 0, 1, 0]), windows.reshape(-1, _SPAN**2)
        results, rows = [], []
        for first in range(0, len(taps), _TILES_AT_ONCE):
            some = taps[first : first + _TILES_AT_ONCE]
            tiles = self.op("Reshape", self.op("Gather", matrix, some.T), [_SPAN**2, -1])
            tiles = self.op("Reshape", self.op("MatMul", to_tiles, tiles), [_SPAN**2, -1, channels])
            products = self.op("Reshape", self.op("MatMul", tiles, filters), [_SPAN**2, -1])
            result = self.op("Reshape", self.op("MatMul", to_pixels, products), [-1, outputs])
            results.append(self.op("Add", result, node.input[2]) if len(node.input) > 2 else result)
            rows.append(first * TILE**2 + np.arange(TILE**2 * len(some)).reshape(TILE**2, -1).T)
        placed = np.concatenate(rows).reshape(images, down, across, TILE, TILE).swapaxes(2, 3)
        placed = placed.reshape(images, down * TILE, across * TILE)
        joined = self.op("Concat", *results, axis=0) if len(results) > 1 else results[0]
        return _Pixels(joined, placed[:, :height, :width], placed.size)

    def add(self, node: onnx.NodeProto) -> None:
        rewritten = [self.pixels[name] for name in node.input if name in self.pixels and name not in self.ordinary]
        alike = all(self.shapes.get(name) == self.shapes.get(node.output[0], []) for name in node.input)
        if self.suits(node):
            self.pixels[node.output[0]] = self.convolve(node)
        elif node.op_type in ("Add", "Relu") and rewritten and alike:
            inputs = [self.as_pixels(name, rewritten[0]).name for name in node.input]
            self.pixels[node.output[0]] = replace(rewritten[0], name=self.op(node.op_type, *inputs))
        else:
            for name in node.input:
                self.restore(name)
            self.nodes.append(node)
            self.ordinary.update(node.output)


def with_winograd(model: onnx.ModelProto) -> onnx.ModelProto:
    """`model` must have fixed shapes. Layers that would gain nothing are left as they are."""
    result = onnx.shape_inference.infer_shapes(model)
    rewriter = _Rewriter(result.graph)
    for node in model.graph.node:
        rewriter.add(node)
    for output in result.graph.output:
        rewriter.restore(output.name)
    for field in ("node", "value_info"):
        result.graph.ClearField(field)
    result.graph.node.extend(rewriter.nodes)
    return result
