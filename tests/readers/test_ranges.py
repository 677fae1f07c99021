"""Keras and Lite files are right between the ends of a range, although the ends are round and square."""

import numpy as np
import pytest

from tests.readers.keras import kit
from trtstudio.readers.keras.tensors.dims import from_size, joined, to_size
from trtstudio.runtime.spec import SizeRange

keras, tf = pytest.importorskip("tf_keras"), pytest.importorskip("tensorflow")
layers = keras.layers
RANGE = "1x16:32:64x16:32:64x3"
SIZES = [(17, 18), (27, 50), (58, 31), (48, 48)]


def padded(x):
    return tf.pad(x, [[0, 0], [0, -tf.shape(x)[1] % 16], [0, -(-tf.shape(x)[2] // 16) * 16 - tf.shape(x)[2]], [0, 0]])


STEPS = {
    "padded to a multiple": lambda: layers.Lambda(padded),
    "mirrored to a multiple": lambda: layers.Lambda(
        lambda x: tf.pad(x, [[0, 0], [0, -tf.shape(x)[1] % 8], [0, 0], [0, 0]], "REFLECT")
    ),
    "cropped to a multiple": lambda: layers.Lambda(lambda x: x[:, : tf.shape(x)[1] // 8 * 8]),
    "its sides swapped": lambda: layers.Lambda(lambda x: tf.reshape(x, [-1, tf.shape(x)[2], tf.shape(x)[1], 2])),
    "scaled by its sides": lambda: layers.Lambda(lambda x: x * tf.cast(tf.shape(x)[1] - tf.shape(x)[2] + 9, "float32")),
    "dilated": lambda: layers.Conv2D(2, 3, padding="same", dilation_rate=2),
    "cropped to a square": lambda: layers.Resizing(24, 24, crop_to_aspect_ratio=True),
}


def saved(folder, step, ending):
    model = keras.Sequential([keras.Input((None, None, 3)), layers.Conv2D(2, 1), step])
    if ending == "h5":
        model.save(folder / "model.h5")
    else:
        (folder / "model.tflite").write_bytes(tf.lite.TFLiteConverter.from_keras_model(model).convert())
    return model, folder / f"model.{ending}"


@pytest.mark.parametrize(
    ("step", "ending"),
    [
        (step, ending)
        for step in STEPS
        for ending in ("h5", "tflite")
        if (step, ending) != ("cropped to a square", "h5")
    ],
)
def test_each_size_gives_keras_own_answer(tmp_path, step, ending):
    model, file = saved(tmp_path, STEPS[step](), ending)
    lowered = kit.lower(file, RANGE)
    for size in SIZES:
        picture = np.random.default_rng(0).random((1, *size, 3), np.float32)
        kit.assert_close(kit.run(lowered, picture), model(picture).numpy())
    kit.build(lowered)


def test_a_crop_that_enlarges_the_smaller_pictures_asks_for_one_size(tmp_path):
    _, file = saved(tmp_path, layers.CenterCrop(24, 24), "h5")
    (question,) = kit.scan(file, RANGE).questions
    assert "needs one fixed size" in question.text and not kit.scan(file, "1x24:32:64x24:32:64x3").questions


def test_a_size_at_which_the_model_does_not_run_is_left_out_from_there_on():
    side = from_size(SizeRange(16, 32, 64))
    even = side // 2 * 2
    assert even != side and to_size(side - even) is None
    assert side - joined([even, side]) == 0
