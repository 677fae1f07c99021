"""Fourier transforms become products, and give NumPy's answers."""

import math

import numpy as np
import pytest

from tests.diagnose.graphs import answers, assert_same, diagnosed, operators, parsed
from tests.rewrite.on_gpu import engine_answers
from trtstudio.rewrite.simplify import simplify

RANDOM = np.random.default_rng(0)


def pairs(values):
    return np.stack([values.real, values.imag], -1).astype(np.float32)


def transformed(x, settings, length=None, opset=18, operands="length", free=False, **weights):
    sizes = ", ".join("?" if free and axis < x.ndim - 1 else str(size) for axis, size in enumerate(x.shape))
    operands, weights = (f", {operands}", {"length": length, **weights}) if length else ("", {})
    model = parsed(f"g (float[{sizes}] x) => (float[] y) {{ y = DFT <{settings}> (x{operands}) }}", opset, **weights)
    simplify(model)
    assert "DFT" not in operators(model)
    assert sum(math.prod(weight.dims) for weight in model.graph.initializer) < 5_000_000
    return answers(model, {"x": x})


@pytest.mark.parametrize("length", [1, 7, 400, 4096, 4099, 44100])
def test_every_kind_of_transform(length):
    z = RANDOM.normal(size=(2, length)) + 1j * RANDOM.normal(size=(2, length))
    real, half = pairs(z)[..., :1], z[:, : length // 2 + 1]
    assert_same(transformed(real, "onesided = 1"), [pairs(np.fft.rfft(z.real))])
    assert_same(transformed(pairs(z), "inverse = 1"), [pairs(np.fft.ifft(z))])
    wanted = np.fft.irfft(half, length)[..., None].astype(np.float32)
    assert_same(transformed(pairs(half), "inverse = 1, onesided = 1", length), [wanted])


@pytest.mark.parametrize("free", [False, True])
@pytest.mark.parametrize("length", [6, 16])
def test_any_axis_is_cut_or_padded_to_the_length(length, free):
    z = RANDOM.normal(size=(2, 10, 3)) + 1j * RANDOM.normal(size=(2, 10, 3))
    wanted = [pairs(np.fft.fft(z, length, 1))]
    assert_same(transformed(pairs(z), "axis = 1", length, free=free), wanted)
    assert_same(transformed(pairs(z), "inverse = 0", length, 20, "length, axis", free, axis=-3), wanted)


FRONT_END = """g (float[batch, time, 1] x) => (float[batch, ?, 20] y) <int64 step = {160}, int64 size = {512},
    int64 bands = {20}, int64 rate = {16000}, float low = {0}, float high = {8000}, int64[1] last = {-1}> {
    window = HannWindow (size)
    spectrum = STFT (x, step, window)
    power = ReduceSumSquare <keepdims = 0> (spectrum, last)
    mel = MelWeightMatrix (bands, size, rate, low, high)
    y = MatMul (power, mel)
}"""


def test_a_mel_spectrogram_of_a_free_length_is_one_engine(tmp_path):
    sample = {"x": RANDOM.normal(size=(1, 1500, 1))}
    model, diagnosis = diagnosed(parsed(FRONT_END), tmp_path, inputs=["x=1x600:1000:2000x1"])
    assert not diagnosis.faults
    assert not {"STFT", "HannWindow", "MelWeightMatrix"} & {*operators(model)}
    assert_same(answers(model, sample), answers(parsed(FRONT_END), sample))


@pytest.mark.gpu
@pytest.mark.parametrize("length", [512, 4096, 4099])
def test_the_engine_keeps_quiet_frequencies(length, tmp_path):
    """TF32 alone would be out by about 1e-4 of the loudest."""
    x = RANDOM.normal(size=(4, length, 1)).astype(np.float32)
    text = f"g (float[4, {length}, 1] x) => (float[] y) {{ y = DFT <onesided = 1> (x) }}"
    model = diagnosed(parsed(text), tmp_path)[0]
    assert_same(engine_answers(model, {"x": x}), [pairs(np.fft.rfft(x[..., 0]))], 3e-5)
