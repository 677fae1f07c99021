"""Fourier transforms, complex numbers and empty sizes and ranges in frozen graphs."""

import numpy as np
import pytest

from tests.readers.tensorflow.graphs import assert_close, given, numbers, result, run_lowered, saving, tf
from trtstudio.build.engine import build_engine
from trtstudio.rewrite.simplify import simplify
from trtstudio.runtime.spec import SizeRange


def transforms(x):
    z = tf.complex(x, x[:, ::-1])
    yield from (tf.signal.rfft(x, [16]), tf.signal.ifft(z), tf.signal.fft2d(z), tf.signal.rfft2d(x, [8, 7]))
    yield from (tf.signal.irfft(z), tf.signal.irfft2d(z, [5, 9]))
    yield from (z / (z + 3j), tf.exp(z), tf.sqrt(z), tf.math.log(z), z**0.3, tf.square(z), tf.reduce_mean(z, 1))
    yield z @ tf.constant(numbers(10, 2) * 1j, tf.complex64)


def flattened(y):
    parts = tf.stack([tf.math.real(y), tf.math.imag(y)], -1) if y.dtype.is_complex else y
    return tf.reshape(parts, [tf.shape(y)[0], np.prod(parts.shape[1:])])


def assert_one_engine(saved, x, **options):
    lowered = saved.lower(**options)
    assert not lowered.problems
    simplify(lowered.model)
    assert_close(run_lowered(lowered, {"x": x})["y"], saved.answer({"x": x}), 1e-5)
    assert build_engine(lowered.model, lowered.inputs)


@pytest.mark.slow
def test_transforms_and_arithmetic(tmp_path):
    with saving(tmp_path) as saved:
        result(tf.concat([flattened(y) for y in transforms(given([None, 6, 10]))], 1))
    assert_one_engine(saved, numbers(3, 6, 10), batch=SizeRange(1, 2, 3))


@pytest.mark.parametrize("rate", [8000, 22050])
def test_spectrogram_and_cepstrum(rate, tmp_path):
    with saving(tmp_path) as saved:
        power = tf.raw_ops.AudioSpectrogram(input=given([2000, 2]), window_size=480, stride=160, magnitude_squared=True)
        result(tf.raw_ops.Mfcc(spectrogram=power, sample_rate=rate))
    assert_one_engine(saved, numbers(2000, 2))


def test_a_complex_operator_without_a_form_stays_in_tensorflow(tmp_path):
    with saving(tmp_path) as saved:
        spectrum = tf.signal.rfft(given([1, 16]))
        result(tf.abs(tf.sin(spectrum, name="odd")) + tf.abs(spectrum))
    assert "odd" in {problem.node for problem in saved.lower().problems}


def test_a_declared_batch_of_nothing_is_free(tmp_path):
    with saving(tmp_path) as saved:
        result(given([0, 4]) * 2)
    assert saved.scan(batch=3).inputs[0].shape == (3, 4)


@pytest.mark.parametrize("mode", ["MIN_FIRST", "MIN_COMBINED", "SCALED"])
def test_biases_packed_over_an_empty_range_are_its_one_value(mode, tmp_path):
    tiny, wanted = np.finfo(np.float32).tiny, []
    with saving(tmp_path) as saved:
        x, sums = given([None, 2]), []
        for kind, plain in ((tf.quint8, tf.uint8), (tf.qint8, tf.int8), (tf.qint32, tf.int32)):
            for low, high in [(0.0, 0.0), (0.0, tiny), (-tiny, tiny), (0.0, 1e-36), (0.5, 0.5)][
                : 5 - (mode == "SCALED")
            ]:
                packed = tf.bitcast(tf.constant([0, 100], plain), kind)
                sums.append(x + tf.raw_ops.Dequantize(input=packed, min_range=low, max_range=high, mode=mode))
                wanted.append(numbers(1, 2) + low)
        result(tf.concat(sums, 1))
    lowered, feed = saved.lower(), {"x": numbers(1, 2)}
    assert not lowered.problems
    assert_close(run_lowered(lowered, feed)["y"], np.hstack(wanted), 1e-6)
    assert_close(lowered.original.open().run(feed)["y"], np.hstack(wanted), 1e-6)


def test_biases_of_32_bits_are_unpacked(tmp_path):
    with saving(tmp_path) as saved:
        packed = tf.bitcast(tf.constant([2**30, -(2**29)]), tf.qint32)
        result(given([None, 2]) + tf.raw_ops.Dequantize(input=packed, min_range=-4.0, max_range=3.0, mode="SCALED"))
    assert_one_engine(saved, numbers(1, 2))
