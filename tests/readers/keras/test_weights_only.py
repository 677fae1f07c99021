"""Files of weights alone: Keras's applications, and models that their author's Python file builds."""

import runpy

import numpy as np
import pytest

pytest.importorskip("tf_keras")

from tests.readers.keras import kit
from tests.readers.keras.zoo import Maker, predict
from trtstudio.core.errors import OpenQuestion, UserError
from trtstudio.readers.keras.hdf5 import Weight
from trtstudio.readers.keras.weights_only.applications import APPLICATIONS, identify

pytestmark = pytest.mark.filterwarnings("ignore")
slow = pytest.mark.slow


def saved_weights(m, model, folder, images=None):
    """With true statistics, or the signal would die out."""
    m.seed_weights(model)
    if images is not None:
        for layer in model._flatten_layers():
            if hasattr(layer, "moving_mean"):
                layer.momentum = 0.0
        model(images, training=True)
    model.save_weights(file := str(folder / ("m.weights.h5" if m.modern else "m.h5")))
    return folder / file


def stock(m):
    return m.keras.applications.MobileNet((64, 64, 3), 0.25, weights=None, classes=7), {}


def nested(m):
    base = m.keras.applications.MobileNetV2((64, 64, 3), 0.35, include_top=False, weights=None)
    head = [m.layers.GlobalMaxPooling2D(), m.layers.Dropout(0.2), m.layers.Dense(8, "tanh", name="a")]
    layers = [m.keras.Input((64, 64, 3)), m.layers.Rescaling(1 / 127.5, -1), base, *head, m.layers.Dense(3, name="b")]
    return m.keras.Sequential(layers), {"activation:a": "tanh", "activation:b": "linear", "rescaling": "signed"}


def pooled_inside(m):
    base = m.keras.applications.MobileNetV3Small((64, 64, 3), include_top=False, weights=None, pooling="avg")
    asked = {} if m.modern else {"pooling": "avg", "preprocessing": "inside"}
    return m.keras.Sequential([base, m.layers.Dense(3, "sigmoid", name="a")]), {"activation:a": "sigmoid", **asked}


def grey_and_flattened(m):
    base = m.keras.applications.MobileNet((64, 64, 1), 0.25, include_top=False, weights=None)
    return m.keras.Model(base.input, m.layers.Dense(3, name="a")(m.layers.Flatten()(base.output))), {
        "activation:a": "linear"
    }


def application(name, **settings):
    def make(m):
        return getattr(m.keras.applications, name)(input_shape=(64, 64, 3), weights=None, **settings), {}

    return pytest.param(make, id=name)


@slow
@pytest.mark.parametrize("flavour", ["tf-keras", "keras-3"])
@pytest.mark.parametrize(
    "make",
    [
        stock,
        nested,
        pooled_inside,
        grey_and_flattened,
        application("EfficientNetB0", classes=5),
        application("ResNet50V2", include_top=False, pooling="avg"),
        application("MobileNetV3Small", classes=5, include_preprocessing=False),
        application("ConvNeXtTiny", classes=5),
    ],
)
def test_an_application_is_known_by_its_weights(make, flavour, tmp_path):
    m = Maker(flavour)
    m.keras.backend.clear_session()
    model, answers = make(m)
    images = kit.noise(4, *model.input_shape[1:]) * 100 + 120
    file = saved_weights(m, model, tmp_path, images)
    shape = "x".join(map(str, images.shape))
    found = kit.scan(file)
    assert {it.subject for it in found.questions} == {*answers, "input"}
    assert make is not grey_and_flattened or found.questions[-1].proposal == "1x64x64x1"
    lowered = kit.lower(file, shape, values=answers)
    assert lowered.original
    (wanted,) = predict(model, [images])
    assert np.abs(wanted[0] - wanted[1]).max() > 1e-3 * np.abs(wanted).max(), "the answer hardly depends on the input"
    kit.assert_close(kit.run(lowered, images), wanted, 2e-3)


@slow
def test_imagenets_own_file_needs_no_answer_and_proposes_its_scaling(tmp_path):
    m = Maker("tf-keras")
    found = kit.scan(saved_weights(m, m.keras.applications.MobileNet(alpha=0.25, weights=None), tmp_path))
    assert not found.questions
    assert found.inputs[0].shape == (1, 224, 224, 3)
    assert any("--preset signed" in change.text for change in found.changes)


@slow
def test_an_efficientnet_without_its_scaling_is_that_of_the_efficientnet_package(tmp_path, monkeypatch):
    m, images = Maker("tf-keras"), kit.noise(4, 64, 64, 3) * 2
    with monkeypatch.context() as patch:
        for kind in (m.layers.Rescaling, m.layers.Normalization):
            patch.setattr(kind, "__call__", lambda _, x: x)
        model = m.keras.applications.EfficientNetB0(input_shape=(64, 64, 3), weights=None, classes=5)
    file = saved_weights(m, model, tmp_path, images)
    assert any("--preset torch" in change.text for change in kit.scan(file).changes)
    kit.assert_close(kit.run(kit.lower(file, "4x64x64x3"), images), predict(model, [images]), 2e-3)


def test_each_application_is_one_of_kerass():
    assert all(hasattr(Maker("keras-3").keras.applications, it.name) for it in APPLICATIONS.values())


@pytest.mark.parametrize("channels", [1, 3, 5])
def test_a_grouped_convolution_is_not_taken_for_the_first(channels):
    blocks = [(7, 7, 1, width) for width, count in ((96, 3), (192, 3), (384, 9), (768, 3)) for _ in range(count)]
    kernels = [*blocks, (4, 4, channels, 96), *((2, 2, width, 2 * width) for width in (96, 192, 384))]
    weights = [
        Weight(f"layers/conv2d_{number}/vars/{place}", shape, "float32")
        for number, kernel in enumerate(kernels)
        for place, shape in enumerate((kernel, kernel[-1:]))
    ]
    match = identify(weights)
    assert (match.application.name, match.channels) == ("ConvNeXtTiny", channels)


def test_other_weights_ask_for_the_authors_file(tmp_path):
    model = kit.sequential([3], kit.layer("Dense", "dense", kit.noise(3, 2), kit.noise(2), units=2))
    with pytest.raises(OpenQuestion, match="holds only weights") as asked:
        kit.scan(kit.write(tmp_path / "m.h5", model, whole=False))
    assert asked.value.question.kind == "custom_code"


MODEL = """
from tensorflow import keras
from tensorflow.keras import layers

class Wobble(layers.Layer):
    def __init__(self, unsaved):
        super().__init__()
        self.unsaved = unsaved

    def call(self, x):
        return self.unsaved(x) * x

def other():
    return keras.Sequential([keras.Input((6, 3)), layers.Dense(9)])

def network(input_shape, num_classes=10, act="tanh"):
    start = keras.Input(input_shape)
    x = layers.Conv1D(4, 3, activation=act)(start)
    return keras.Model(start, layers.Dense(num_classes)(layers.Flatten()(EXTRA(x))))
"""
TRAINING = """
import argparse, pathlib, shutil
import a_package_that_is_missing
import numpy as np

def tidy():
    pathlib.Path(__file__).with_suffix(".harm").touch()

if __name__ == "__main__":
    tidy()
    data = np.load("gone.npy")
    model = network((6, 3), 5, "elu")
    model.compile("adam", "mse")
    class Spy(keras.callbacks.Callback):
        def on_train_begin(self, logs):
            tidy()
    history = model.fit(np.ones((2, 6, 3)), np.ones((2, 5)), callbacks=[Spy()])
    saved = model.save_weights(str(pathlib.Path(__file__).with_name("m.h5")))
"""


def authors_model(m, folder, extra="lambda x: x", tail="", **arguments):
    (code := folder / "model.py").write_text(f"{MODEL}\nEXTRA = {extra}\n{tail}")
    ours = MODEL.replace("from tensorflow import keras", f"import {m.keras.__name__} as keras")
    (folder / "ours.py").write_text(ours.replace("tensorflow.keras", m.keras.__name__) + f"\nEXTRA = {extra}")
    model = runpy.run_path(str(folder / "ours.py"))["network"]((6, 3), 5, **arguments)
    return code, model, saved_weights(m, model, folder)


def test_a_training_script_builds_its_model_and_trains_nothing(tmp_path):
    x = kit.noise(2, 6, 3)
    code, model, file = authors_model(Maker("tf-keras"), tmp_path, tail=TRAINING, act="elu")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    kit.assert_close(kit.answers(file, x, custom_code=code), predict(model, [x]))
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@slow
@pytest.mark.parametrize("flavour", ["tf-keras", "keras-3"])
@pytest.mark.parametrize("extra", ["lambda x: x", "lambda x: Wobble(lambda y: y * y)(x)"])
def test_a_function_is_given_the_classes_and_the_size(flavour, extra, tmp_path):
    x = kit.noise(2, 6, 3)
    code, model, file = authors_model(Maker(flavour), tmp_path, extra, act="softsign")
    lowered = kit.lower(file, "2x6x3", custom_code=code, values={"act": "softsign"})
    kit.assert_close(kit.run(lowered, x), predict(model, [x]))


@slow
def test_a_file_that_does_not_fit_says_what_it_lacks(tmp_path):
    code, _, file = authors_model(Maker("tf-keras"), tmp_path, tail="import absent")
    with pytest.raises(OpenQuestion, match="needs the size"):
        kit.scan(file, custom_code=code)
    with pytest.raises(UserError, match=r"builds no model that .* No module named 'absent'"):
        kit.scan(file, "1x7x3", custom_code=code)


SUBCLASS = """
import {keras} as keras

class Net(keras.Model):
    def __init__(self, classes=2):
        super().__init__()
        self.a, self.b = keras.layers.Dense(4, "tanh"), keras.layers.Dense(classes)

    def call(self, x):
        return self.b(self.a(x) * 2)
"""


@slow
@pytest.mark.parametrize("flavour", ["tf-keras", "keras-3"])
def test_a_subclass_of_model(flavour, tmp_path):
    m, x = Maker(flavour), kit.noise(2, 3)
    (code := tmp_path / "net.py").write_text(SUBCLASS.format(keras=m.keras.__name__))
    model = runpy.run_path(str(code))["Net"]()
    model(x)
    file = saved_weights(m, model, tmp_path)
    kit.assert_close(kit.run(kit.lower(file, "2x3", custom_code=code), x), predict(model, [x]))


@slow
def test_an_old_program_keeps_the_defaults_of_its_time(tmp_path):
    x, arrays = (
        kit.noise(2, 5, 3),
        {"kernel": kit.noise(3, 8), "recurrent_kernel": kit.noise(2, 8), "bias": kit.noise(8)},
    )
    model = kit.sequential([5, 3], kit.layer("LSTM", "lstm_1", arrays, units=2, recurrent_activation="hard_sigmoid"))
    (code := tmp_path / "old.py").write_text(
        "from keras.models import Sequential\nfrom keras.layers.recurrent import LSTM\n"
        "model = Sequential()\nmodel.add(LSTM(2, input_shape=(5, 3)))\n"
    )
    whole, alone = (kit.write(tmp_path / f"{it}.h5", model, "2.2.4", whole=it) for it in (True, False))
    kit.assert_close(kit.answers(alone, x, custom_code=code), kit.answers(whole, x))
