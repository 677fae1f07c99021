"""A model with its author's own layers, through the command line."""

import os
import runpy
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

pytest.importorskip("tf_keras")

from tests.readers.keras import kit
from tests.readers.keras.zoo import Maker, predict
from trtstudio.core.errors import OpenQuestion, UserError
from trtstudio.core.options import Options
from trtstudio.ir.provenance import sources_of
from trtstudio.readers import open_model

pytestmark = pytest.mark.filterwarnings("ignore")
CODE = """
import pathlib
import tensorflow as tf
from {package} import layers

pathlib.Path(__file__).with_suffix(".ran").touch()
GAIN = 3.0


class Wobble(layers.Layer):
    def build(self, shape):
        self.rate = self.add_weight(name="rate", shape=(shape[-1],))

    def call(self, x):
        return x + tf.sin(x * self.rate)


def boost(x):
    return x * GAIN if len(x.shape) > 1 else x
"""


def trtstudio(*words, env=None):
    command = [sys.executable, "-m", "trtstudio", *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, env=env)


@pytest.mark.parametrize(
    ("flavour", "kind", "package"),
    [
        ("tf-keras", "h5", "tensorflow.keras"),
        pytest.param("tf-keras", "weights", "keras", marks=pytest.mark.slow),
        pytest.param("keras-3", "keras", "keras", marks=pytest.mark.slow),
    ],
)
def test_the_authors_code_runs_only_when_chosen(flavour, kind, package, tmp_path):
    m, x, code = Maker(flavour), kit.noise(1, 6, 3), tmp_path / "own.py"
    code.write_text(CODE.format(package=m.keras.__name__))
    own = runpy.run_path(str(code))
    layers = [m.layers.Conv1D(4, 3), own["Wobble"](name="wobble"), m.layers.Dense(2, own["boost"], name="last")]
    model = m.seed_weights(m.keras.Sequential([m.keras.Input((6, 3), name="Raw signal"), *layers]))
    files = m.save(model, tmp_path, kind)
    code.write_text(CODE.format(package=package))
    code.with_suffix(".ran").unlink()

    assert [problem.treat_name for problem in kit.scan(files).problems] == ["Wobble", "boost"]
    found = kit.scan(files, custom_code=code)
    assert not found.problems
    assert any(change.warning and change.nodes == ("wobble", "last") for change in found.changes)
    assert not code.with_suffix(".ran").exists()

    done = trtstudio("convert", *files, "--custom-code", code, "-o", tmp_path / "out", "--no-timing")
    assert done.returncode == 0, done.stderr
    np.save(tmp_path / "x.npy", x)
    assert trtstudio("run", tmp_path / "out", tmp_path / "x.npy", "-o", tmp_path / "y.npz", "--cpu").returncode == 0
    kit.assert_close(np.load(tmp_path / "y.npz")["last"], predict(model, [x]))
    graph = onnx.load(tmp_path / "out" / "model.onnx").graph
    assert sources_of(next(node for node in graph.node if node.op_type == "Sin")) == ("wobble",)


def test_keras_is_the_reference_for_channels_first_where_onednn_is_off_by_default(tmp_path):
    m = Maker("tf-keras")
    layers = [m.layers.Conv2D(4, 3, data_format="channels_first"), m.layers.MaxPooling2D(data_format="channels_first")]
    files = m.save(m.seed_weights(m.keras.Sequential([m.keras.Input((3, 8, 8)), *layers])), tmp_path, "h5")
    environment = {**os.environ, "TF_ENABLE_ONEDNN_OPTS": "0"}
    done = trtstudio("convert", *files, "-o", tmp_path / "out", "--no-timing", env=environment)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("Checked")


def test_when_keras_cannot_run_a_model_the_cause_is_given(tmp_path):
    m = Maker("tf-keras")
    model = m.keras.Sequential([m.keras.Input((4,)), m.layers.Embedding(5, 2)])
    original = kit.lower(m.save(model, tmp_path, "h5")).original
    with pytest.raises(UserError, match=r"= 9 is not in \[0, 5\)"):
        original.open().run({model.input_names[0]: np.full((1, 4), 9, np.float32)})


DROPPING = """
import tensorflow as tf
from {package} import layers


class Own(layers.Layer):
    def call(self, x):
        return tf.nn.dropout(x, {rate})
"""


@pytest.mark.parametrize(
    ("flavour", "kind", "rate"),
    [("tf-keras", "h5", 0.0), ("tf-keras", "h5", 0.5), pytest.param("keras-3", "keras", 0.0, marks=pytest.mark.slow)],
)
def test_dropout_is_asked_about_outside_and_inside_the_authors_layer(flavour, kind, rate, tmp_path):
    m, code = Maker(flavour), tmp_path / "own.py"
    code.write_text(DROPPING.format(package=m.keras.__name__, rate=rate))
    x = m.keras.Input((64,), name="x")
    y = runpy.run_path(str(code))["Own"]()(x if rate else m.layers.Dropout(0.5)(x, training=True))
    source = open_model(m.save(m.keras.Model(x, y), tmp_path, kind))
    with pytest.raises(OpenQuestion, match="--set dropout=off"):
        source.lower(Options(custom_code=code))
    for answer, values in {"off": {1}, "random": {0, 2}}.items():
        model = source.lower(Options(custom_code=code, values={"dropout": answer})).model
        session = onnxruntime.InferenceSession(model.SerializeToString())
        (result,), (again,) = (session.run(None, {"x": np.ones((1, 64), "f")}) for _ in range(2))
        assert set(result.flat) == values and np.array_equal(result, again) == (answer == "off")
