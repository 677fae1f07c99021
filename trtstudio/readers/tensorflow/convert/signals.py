"""Fourier transforms, and TensorFlow's own spectrogram and cepstrum. A complex tensor is a pair of real ones."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from trtstudio.readers.tensorflow.convert.emitter import Emitter
from trtstudio.readers.tensorflow.convert.values import Inexpressible, Misfit, Value
from trtstudio.readers.tensorflow.graph import Node

TRANSFORM = re.compile(r"(I?)(R?)FFT(?:([23])D)?")
_QUIETEST = 1e-12


def transform(e: Emitter, node: Node, parts: Sequence[Value], lengths: Value | None) -> list[Value]:
    """The parts of the result: only the real one, where it has no other."""
    match = TRANSFORM.fullmatch(node.op)
    assert match
    inverse, real, axes = bool(match[1]), bool(match[2]), int(match[3] or 1)
    sizes = lengths.known.tolist() if lengths else parts[0].sizes[-axes:]
    steps = [(axis, sizes[axis], real and axis == -1) for axis in range(-axes, 0)]
    return _along(e, parts, steps if inverse else steps[::-1], inverse)


def _along(
    e: Emitter, parts: Sequence[Value], steps: Sequence[tuple[int, int | None, bool]], inverse: bool
) -> list[Value]:
    """Each step is an axis, its length, and whether its spectrum has only one side."""
    (x,) = e.call(lambda *both: tf.stack(both, -1), *parts)
    name, shape, count = e.name(x), list(x.sizes[:-1]), 2
    for axis, length, onesided in steps:
        operands = [] if length is None else [e.builder.integers(length)]
        name = e.builder.op(
            "DFT", name, *operands, axis=len(shape) + axis, inverse=int(inverse), onesided=int(onesided)
        )
        shape[axis] = length // 2 + 1 if length and onesided and not inverse else length
        count = 1 if onesided and inverse else 2
    return e.call(lambda y: [y[..., part] for part in range(count)], Value(x.dtype, (*shape, count), name))


def spectrogram(e: Emitter, node: Node, sound: Value) -> list[Value]:
    """From samples x channels to channels x frames x frequencies."""
    size, stride = node.get("window_size"), node.get("stride")
    if (sound.sizes[0] or size) < size:
        raise Misfit("The sound is shorter than one window.", 2.0)
    window = (0.5 - 0.5 * np.cos(2 * np.pi * np.arange(size) / size)).astype(np.float32)

    def frames(x: tf.Tensor) -> tf.Tensor:
        starts = tf.range(0, tf.shape(x)[0] - size + 1, stride)
        return tf.gather(tf.transpose(x), starts[:, None] + tf.range(size), axis=1) * window

    parts = _along(e, e.call(frames, sound), [(-1, 1 << (size - 1).bit_length(), True)], False)
    power = e.call(lambda real, imaginary: real * real + imaginary * imaginary, *parts)
    return power if node.get("magnitude_squared") else e.call(tf.sqrt, *power)


def cepstrum(e: Emitter, node: Node, power: Value, rate: Value) -> list[Value]:
    """Triangles that are evenly spaced in mels, then a logarithm and a cosine transform."""
    low, high, bands = map(node.get, ("lower_frequency_limit", "upper_frequency_limit", "filterbank_channel_count"))
    if not (count := power.sizes[-1]):
        raise Inexpressible("The number of its frequencies is only known when the model runs.")
    places, spacing = np.arange(count), float(rate.known) / 2 / max(count - 1, 1)
    edges, width = np.linspace(np.log1p(low / 700), np.log1p(high / 700), bands + 2, retstep=True)
    filters = np.maximum(1 - np.abs(np.log1p(places * spacing / 700)[:, None] - edges[1:-1]) / width, 0)
    filters[(places < int(1.5 + low / spacing)) | (places > int(high / spacing))] = 0
    turns = np.pi / bands * np.outer(np.arange(bands) + 0.5, np.arange(node.get("dct_coefficient_count")))
    mel, cosines = filters.astype(np.float32), (np.sqrt(2 / bands) * np.cos(turns)).astype(np.float32)
    return e.call(lambda x: tf.math.log(tf.maximum(tf.sqrt(x) @ mel, _QUIETEST)) @ cosines, power)


SOUND: dict[str, Callable[..., list[Value]]] = {"AudioSpectrogram": spectrogram, "Mfcc": cepstrum}
