"""Writes Fourier transforms of a fixed length as products with matrices, since TensorRT has no such layer.

A short transform is one product. A long one is made of shorter ones, as in Cooley and Tukey's method or, for a prime
length, Bluestein's. As in ONNX, the last axis holds a real part and, in a complex tensor, an imaginary one.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto

from trtstudio.core.findings import Change
from trtstudio.ir.evaluate import evaluate
from trtstudio.ir.graph import Editor, attributes, become, operand
from trtstudio.ir.provenance import sources_of
from trtstudio.ir.shapes import Shapes
from trtstudio.ir.site import RewriteSite
from trtstudio.rewrite.full_precision import split_product
from trtstudio.runtime.spec import OWN_PREFIX, Array

OPERATORS = ("DFT", "STFT", "MelWeightMatrix")
PREFIX = f"{OWN_PREFIX}fourier"  # of the nodes' names
_LARGEST_MATRIX = 1 << 21  # elements
_LONGEST = 1 << 24
_TEXT = "Wrote a Fourier transform as products with matrices, which TensorRT takes."


def write_as_products(editor: Editor, shapes: Shapes) -> list[Change]:
    changed: list[onnx.NodeProto] = []
    writers: dict[str, Callable[..., str | None]] = {"DFT": _dft, "STFT": _stft, "MelWeightMatrix": _mel}
    for graph, node in editor.nodes(*OPERATORS):
        site, known = RewriteSite(editor, shapes, graph, node), len(graph.node)
        if result := writers[node.op_type](site, **attributes(node)):
            become(node, "Cast", [result], to=shapes[node.output[0]].element or shapes[node.input[0]].element)
            changed.append(node)
            for added in graph.node[known:]:
                added.name = editor.fresh(PREFIX)
    return [Change(_TEXT, sources_of(*changed))] if changed else []


def _mel(site: RewriteSite, **_: Any) -> str | None:
    """It is computed here even where it is too large for folding."""
    settings = [site.shapes.values.get(name) for name in site.node.input]
    fits = all(value is not None for value in settings) and (site.shapes[site.node.output[0]].elements or 0) <= _LONGEST
    results = evaluate(site.node, settings) if fits else None
    return site.editor.constant(results[0]) if results else None


def _dft(site: RewriteSite, axis: int | None = None, inverse: int = 0, onesided: int = 0) -> str | None:
    node, shape = site.node, site.shapes[site.node.input[0]].shape
    if next(opset.version for opset in site.editor.model.opset_import if not opset.domain) >= 20:
        axis = site.shapes.integer(node.input[2]) if operand(node, 2) else -2
    elif axis is None:
        axis = 1
    if not shape or axis is None or shape[-1] not in (1, 2) or axis % len(shape) == len(shape) - 1:
        return None
    rank, axis, to_real = len(shape), axis % len(shape), bool(inverse and onesided)
    given = shape[axis]
    length = site.shapes.integer(node.input[1]) if operand(node, 1) else given and (2 * given - 2 if to_real else given)
    if not length or not 0 < length <= _LONGEST:
        return None
    order = [*range(axis), *range(axis + 1, rank - 1), axis, rank - 1]
    x = site.add("Transpose", site.add("Cast", node.input[0], to=TensorProto.FLOAT), perm=order)
    used = length // 2 + 1 if to_real else length
    if given is None:
        x, given = site.add("Pad", x, site.constant([0] * (2 * rank - 2) + [used, 0])), used
    used = min(used, given)
    x = _first(site, x, used, -2)
    transform = _Transform(site, length, bool(inverse))
    weights = np.full(used, 1 / length if inverse else 1.0)
    if to_real:  # each frequency stands for its mirror image too
        weights[1 : (length + 1) // 2] *= 2
    y = transform.of(
        x, weights, shape[-1], length // 2 + 1 if onesided and not inverse else length, 1 if to_real else 2
    )
    return site.add("Transpose", y, perm=np.argsort(order).tolist())


def _stft(site: RewriteSite, onesided: int = 1) -> str | None:
    node, shapes, add = site.node, site.shapes, site.add
    shape, window = shapes[node.input[0]].shape, operand(node, 2)
    length = shapes[window].elements if window else shapes.integer(operand(node, 3))
    parts = shape[2] if shape and len(shape) == 3 else 1  # PyTorch leaves the last axis out
    if not (shape and parts and length and 0 < length <= _LONGEST and (step := shapes.integer(node.input[1]))):
        return None
    x = add("Reshape", add("Cast", node.input[0], to=TensorProto.FLOAT), site.constant([0, 0, parts]))
    end = add("Sub", add("Gather", add("Shape", x), site.constant(1)), site.constant(length - 1))
    starts = add("Unsqueeze", add("Range", site.constant(0), end, site.constant(step)), site.constant([1]))
    frames = add("Gather", x, add("Add", starts, site.constant(np.arange(length))), axis=1)
    if window:
        frames = add("Mul", frames, add("Reshape", add("Cast", window, to=TensorProto.FLOAT), site.constant([-1, 1])))
    return _Transform(site, length, False).of(frames, np.ones(length), parts, length // 2 + 1 if onesided else length)


def _first(site: RewriteSite, x: str, count: int, axis: int) -> str:
    return site.add("Slice", x, site.constant([0]), site.constant([count]), site.constant([axis]))


class _Transform:
    """One of a given length along the last axis but one, not yet scaled."""

    def __init__(self, site: RewriteSite, length: int, inverse: bool) -> None:
        self._site, self._length, self._inverse = site, length, inverse

    def of(self, x: str, weights: Array, parts: int, count: int, result_parts: int = 2) -> str:
        """The first `count` results. `x` has a value for each of `weights`, and the rest are zeros."""
        site, used = self._site, len(weights)
        if used * parts * count * result_parts <= _LARGEST_MATRIX:
            waves = weights[:, None] * self._waves(np.outer(np.arange(used), np.arange(count)), self._length)
            matrix = np.stack([_as_pairs(waves), _as_pairs(1j * waves)], 1)[:, :parts, :, :result_parts]
            weight = site.editor.constant(matrix.reshape(used * parts, -1))
            y = site.add("MatMul", self._reshaped(x, used * parts), weight)
            split_product(site.editor, site.graph, site.graph.node[-1])  # TF32 would drown the quiet frequencies
        else:
            y = _first(site, self._long(self._reshaped(x, used, parts), weights, parts), count, 1)
            y = _first(site, y, result_parts, 2)
        shape = site.add("Concat", site.add("Shape", x, end=-2), site.constant([count, result_parts]), axis=0)
        return site.add("Reshape", y, shape)

    def _long(self, x: str, weights: Array, parts: int) -> str:
        site, length = self._site, self._length
        rows = next(factor for factor in range(math.isqrt(length), 0, -1) if length % factor == 0)
        if rows == 1:
            return self._prime(x, weights, parts)
        columns = length // rows
        x = site.add("Mul", x, site.constant(weights[:, None], np.float32)) if (weights != 1).any() else x
        x = site.add("Pad", x, site.constant([0, 0, 0, 0, length - len(weights), 0]))
        x = self._across(self._reshaped(x, rows, columns, parts), rows, parts)
        x = self._times(x, self._waves(np.outer(np.arange(columns), np.arange(rows)), length), 2)
        return self._reshaped(site.add("Transpose", self._across(x, columns, 2), perm=[0, 2, 1, 3]), length, 2)

    def _across(self, x: str, length: int, parts: int) -> str:
        """Swap the two middle axes, and transform along the one that was first."""
        turned = self._site.add("Transpose", x, perm=[0, 2, 1, 3])
        return _Transform(self._site, length, self._inverse).of(turned, np.ones(length), parts, length)

    def _prime(self, x: str, weights: Array, parts: int) -> str:
        """A convolution with a chirp, which transforms of a longer and easier length can do."""
        length, used = self._length, len(weights)
        longer = 1 << (2 * length - 1).bit_length()
        chirp = self._waves(np.arange(length, dtype=np.int64) ** 2, 2 * length)
        kernel = np.concatenate([chirp, np.zeros(longer - 2 * length + 1), chirp[:0:-1]]).conj()
        x = self._times(x, weights * chirp[:used], parts)
        x = _Transform(self._site, longer, False).of(x, np.ones(used), 2, longer)
        x = self._times(x, np.fft.fft(kernel) / longer, 2)
        return self._times(_Transform(self._site, longer, True).of(x, np.ones(longer), 2, length), chirp, 2)

    def _waves(self, steps: Array, period: int) -> Array:
        waves: Array = np.exp((2j if self._inverse else -2j) * np.pi * (steps % period) / period)
        return waves

    def _times(self, x: str, factors: Array, parts: int) -> str:
        site, constant = self._site, self._site.editor.constant
        y = site.add("Mul", _first(site, x, 1, -1), constant(_as_pairs(factors)))
        if parts == 1:
            return y
        imaginary = site.add("Slice", x, *map(site.constant, ([1], [2], [-1])))
        return site.add("Add", y, site.add("Mul", imaginary, constant(_as_pairs(1j * factors))))

    def _reshaped(self, x: str, *sizes: int) -> str:
        return self._site.add("Reshape", x, self._site.constant([-1, *sizes]))


def _as_pairs(values: Array) -> Array:
    return np.stack([values.real, values.imag], -1).astype(np.float32)
