"""Keras models as people hand them on, in a SavedModel or frozen, must give Keras's answers and build."""

import pytest

pytest.importorskip("tf_keras")

import keras
import tf_keras

from tests.readers.keras import kit
from tests.readers.keras.zoo import KINDS, RECIPES, Maker, predict
from tests.readers.tensorflow.graphs import Saved, frozen, tf, told
from trtstudio.core.errors import UserError
from trtstudio.readers.keras_names import AUGMENTATIONS

pytestmark = pytest.mark.filterwarnings("ignore")

SPLIT = {"CategoryEncoding"}  # counting stays on the CPU
REFUSED = {("keras-3", "IntegerLookup"), ("tf-keras", "IntegerLookup"), ("tf-keras", "RandomCrop")}
both_flavours = pytest.mark.parametrize("library", [keras, tf_keras], ids=["keras-3", "tf-keras"])


def written(model, way, folder):
    if way == "freeze":
        return frozen(lambda x: model(x, training=False), model.input_shape, folder)
    if way == "export":
        model.export(str(folder / "saved"))
    else:
        tf.saved_model.save(model, str(folder / "saved"))
    return Saved(folder / "saved")


def assert_like_keras(saved, model, x):
    converted = saved.convert("x".join(map(str, x.shape)))
    got = converted.run({converted.inspection.inputs[0].name: x})
    kit.assert_close(list(got.values()), predict(model, [x]))
    assert converted.results.reference.independent, converted.results.reference.remark
    return converted


def tensorflow_writes(flavour, kind, way):
    if flavour == "keras-3":
        return not (way == "save" and kind.startswith("Random") and kind != "RandomCrop")
    return (kind, way) != ("RandomCrop", "freeze")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flavour", "kind", "way"),
    [(*case, way) for case in KINDS for way in ("export", "save", "freeze") if tensorflow_writes(*case, way)],
)
def test_layer(flavour, kind, way, tmp_path):
    m = Maker(flavour, kind, way)
    shape = m.random.sample(range(5, 10), m.pick(*RECIPES[kind][0]) - 1)
    start = m.keras.Input(shape)
    y = kit.as_list(m.apply(kind, m.twin(start)))[0]
    model, x = m.seed_weights(m.keras.Model(start, y)), kit.noise(2, *shape)
    saved = written(model, way, tmp_path)
    if (flavour, kind) in REFUSED:
        with pytest.raises(UserError, match=r"lookup table|random numbers"):
            assert_like_keras(saved, model, x)
    else:
        converted = assert_like_keras(saved, model, x)
        assert (converted.devices != ["tensorrt"]) == (kind in SPLIT), converted.inspection.problems


def test_a_recurrent_model_frozen_by_tensorflow_2(tmp_path):
    model = keras.Sequential([keras.Input((6, 3)), keras.layers.LSTM(9)])
    assert assert_like_keras(written(model, "freeze", tmp_path), model, kit.noise(2, 6, 3)).devices == ["tensorrt"]


def augmented(library, *layers):
    y = start = library.Input((8, 8, 3))
    for layer in (*layers, library.layers.Conv2D(4, 3)):
        y = layer(y)
    return library.Model(start, y)


@both_flavours
def test_augmentation_that_export_left_on_is_removed(library, tmp_path):
    layers = library.layers
    model = augmented(library, layers.RandomFlip(), layers.RandomRotation(0.2), layers.RandomZoom(0.3))
    converted = assert_like_keras(written(model, "export", tmp_path), model, kit.noise(2, 8, 8, 3))
    assert len(told(converted, "augmentation switched on")) == 3
    assert converted.devices == ["tensorrt"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind", [kind for kind in AUGMENTATIONS.split() if hasattr(keras.layers, kind) and kind != "Equalization"]
)
def test_each_augmentation_of_keras_3(kind, tmp_path):
    needed = {"RandomZoom": [0.3], "RandomRotation": [0.2], "RandomTranslation": [0.2, 0.2]}
    needed |= {f"Random{name}": [0.5] for name in ("Brightness", "Contrast", "Hue", "Saturation", "Sharpness")}
    needed |= {"RandomPosterization": [4], "RandomColorDegeneration": [0.5]}
    model = augmented(keras, getattr(keras.layers, kind)(*needed.get(kind, ())))
    assert_like_keras(written(model, "export", tmp_path), model, abs(kit.noise(2, 8, 8, 3)) * 50)


def test_renamed_augmentation_is_never_passed_over_in_silence(tmp_path):
    found = written(augmented(keras, keras.layers.RandomFlip(name="mirror")), "export", tmp_path).scan()
    assert all("/mirror/" in name for name in told(found, "new random numbers"))
    found = written(augmented(tf_keras, tf_keras.layers.RandomFlip(name="mirror")), "export", tmp_path).scan()
    assert {"random numbers" in problem.reason and ".keras" in problem.advice for problem in found.problems} == {True}
