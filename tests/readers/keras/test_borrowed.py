"""A Keras file takes every operation that a frozen graph does."""

import numpy as np
import pytest

pytest.importorskip("tf_keras")

import keras
import tensorflow as tf
import tf_keras
from google.protobuf.json_format import MessageToDict
from keras import ops
from tf_keras import backend as K

from tests.readers.keras import kit
from trtstudio.core.errors import UserError
from trtstudio.readers import open_model
from trtstudio.readers.keras.context import Context
from trtstudio.readers.keras.dialect import Dialect
from trtstudio.readers.keras.operations.raw import node_function
from trtstudio.readers.tensorflow import schema
from trtstudio.readers.tensorflow.convert import complex_values, expansions, fragments, operators, signals
from trtstudio.readers.tensorflow.graph import Node
from trtstudio.readers.tensorflow.obstacles import is_safe
from trtstudio.runtime.spec import SizeRange
from trtstudio.sidecar import Sidecar

pytestmark = pytest.mark.filterwarnings("ignore")
SOUND, IMAGE = kit.noise(2, 400), kit.noise(2, 6, 8, 3)


@pytest.fixture(autouse=True)
def _tensorflow_in_this_process(monkeypatch):
    monkeypatch.setattr(Sidecar, "call", lambda _, function, *args, **kwargs: function(*args, **kwargs))


def assert_read(file, x, wanted, builds=True):
    """With a free batch, before and after the rewrites."""
    lowered = kit.lower(file, batch=SizeRange(1, 2, 3))
    kit.assert_close(kit.run(lowered, x), wanted)
    if builds:
        kit.build(lowered)
        kit.assert_close(kit.run(lowered, x), wanted)


def test_every_operator_of_the_frozen_graphs_is_looked_up():
    names = {
        *expansions.EXPANSIONS,
        *operators.OPERATORS,
        *fragments.handlers(),
        *complex_values.FORMULAS,
        *signals.SOUND,
    }
    names = [it for it in names if is_safe(Node(it, it)) and not schema.operators()[it].is_stateful]
    assert len(names) > 200
    assert all(callable(node_function({"op": name}, {}, Context(Dialect("2.3.0")))) for name in names)


def sound(x):
    spectrum = tf.signal.stft(x, 60, 20, fft_length=64)
    mel = tf.abs(spectrum) @ tf.signal.linear_to_mel_weight_matrix(10, 33).numpy()
    yield from (tf.math.real(spectrum), tf.math.imag(tf.math.conj(spectrum)), tf.cos(tf.math.angle(spectrum[:, 1:])))
    yield from (tf.signal.mfccs_from_log_mel_spectrograms(tf.math.log(mel + 1e-3)), tf.signal.dct(x, norm="ortho"))
    yield tf.signal.inverse_stft(spectrum * tf.cast(tf.sigmoid(tf.abs(spectrum)), tf.complex64), 60, 20)
    yield tf.signal.overlap_and_add(tf.signal.frame(x, 50, 30, pad_end=True), 10)
    yield tf.abs(tf_keras.layers.Permute([2, 1])(tf_keras.layers.Multiply()([spectrum, spectrum])))


def others(x):
    yield from (tf.math.cumprod(x, 2), tf.sort(x), tf.linalg.diag_part(x), tf.image.adjust_contrast(x, 0.5))
    yield tf.image.extract_patches(x, [1, 2, 2, 1], [1, 2, 2, 1], [1] * 4, "VALID")
    yield tf.gather(x, tf.argmax(x, -1), axis=3, batch_dims=3)
    yield from (tf.math.xlogy(x, x + 2), tf.image.rot90(x), tf.image.central_crop(x, 0.5))
    yield tf.quantization.fake_quant_with_min_max_args(x, -1, 1)
    yield from (tf.linalg.diag(x), tf.linalg.set_diag(x[:, :3, :3, 0], x[:, 0, 0]), tf.linalg.cross(x, x[:, ::-1]))
    yield from (tf.math.reduce_euclidean_norm(x, 1), tf.math.xlog1py(x, x * x), tf.math.cumprod(x, 1, True, True))
    yield tf.math.real(tf.signal.fft2d(tf.complex(x, x * 2)))


@pytest.mark.parametrize(("outputs", "x"), [(sound, SOUND), pytest.param(others, IMAGE, marks=pytest.mark.slow)])
def test_functions_of_tensorflow(outputs, x, tmp_path):
    start = tf_keras.Input(x.shape[1:])
    model = tf_keras.Model(start, list(outputs(start)))
    model.save(tmp_path / "model.h5")
    assert_read(tmp_path / "model.h5", x, model(x))


@pytest.mark.slow
def test_operations_of_keras_3(tmp_path):
    x = keras.Input(SOUND.shape[1:])
    spectrum = ops.stft(x, 32, 8, 32)
    outputs = [
        *spectrum,
        ops.istft(spectrum, 32, 8, 32),
        ops.irfft(ops.rfft(x)),
        *ops.fft((x, x * x)),
        ops.cumprod(x, 1),
    ]
    model = keras.Model(x, [*outputs, ops.extract_sequences(x, 10, 5)])
    model.save(tmp_path / "model.keras")
    assert_read(tmp_path / "model.keras", SOUND, model(SOUND))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: tf.abs(tf.signal.stft(x, 64, 32, window_fn=tf.signal.hamming_window)) ** 2,
        lambda x: tf.signal.irfft(tf.cast(x, tf.complex64) * tf.exp(1j * tf.cast(x, tf.complex64))),
        lambda x: tf.signal.inverse_stft(
            tf.signal.stft(x, 64, 16), 64, 16, window_fn=tf.signal.inverse_stft_window_fn(16)
        ),
        lambda x: tf.signal.irfft(tf.signal.rfft(x, [512])),
        lambda x: K.cumprod(x, 1) * tf.signal.hann_window(400),
        lambda x: tf.tensor_scatter_nd_update(tf.transpose(x), [[1]], tf.ones([1, tf.shape(x)[0]])),
    ],
)
def test_in_a_lambda(function, tmp_path):
    file = kit.write(tmp_path / "model.h5", kit.sequential([400], kit.function_layer(function)))
    assert_read(file, SOUND, function(tf.constant(SOUND)), builds=False)


def as_op_layers(function, shape):
    """Each node of the function's graph as a layer, as Keras wrote it up to TensorFlow 2.3."""
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [None, *shape], "x")
        y = function(x)
    layers, known = kit.functional({"x": shape}, [], "")["config"]["layers"], {"x"}
    with tf.compat.v1.Session(graph=graph) as session:
        for node in graph.get_operations():
            if reads := [[it.op.name, 0, it.value_index, {}] for it in node.inputs if it.op.name in known]:
                fixed = {at: session.run(it).tolist() for at, it in enumerate(node.inputs) if it.op.name not in known}
                layer = kit.layer(
                    "TensorFlowOpLayer", node.name, node_def=MessageToDict(node.node_def), constants=fixed
                )
                layers.append({**layer, "inbound_nodes": [reads]})
                known.add(node.name)
    model = kit.functional({"x": shape}, [], y.op.name)
    model["config"]["layers"] = layers
    return model


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda x: tf.abs(tf.signal.stft(x, 60, 20)), SOUND),
        (lambda x: tf.math.cumprod(tf.nn.space_to_depth(x, 2), 1) + tf.nn.l2_loss(x), IMAGE),
    ],
)
def test_single_nodes(function, x, tmp_path):
    file = kit.write(tmp_path / "model.h5", as_op_layers(function, x.shape[1:]), "2.3.0-tf")
    assert_read(file, x, function(tf.constant(x)), builds=False)


@pytest.mark.parametrize(
    "name",
    ["io.write_file", "compat.v1.write_file", "raw_ops.WriteFile", "io.gfile.makedirs", "load_op_library", "print"],
)
def test_a_function_that_does_more_than_compute_is_never_called(name, tmp_path):
    call = {**kit.layer("TFOpLambda", "call", function=name), "inbound_nodes": [["x", 0, 0, {}]]}
    model = kit.functional({"x": [4]}, [], "call")
    model["config"]["layers"].append(call)
    (problem,) = kit.scan(kit.write(tmp_path / "model.h5", model)).problems
    assert problem.reason == f"It uses the operation tf.{name}, which is not supported."


@pytest.mark.slow
def test_what_a_frozen_graph_is_split_around_splits_the_model_too(tmp_path):
    start = tf_keras.Input((4, 4))
    y = tf_keras.layers.Dense(3)(tf.linalg.inv(tf_keras.layers.Dense(4)(start)))
    tf_keras.Model(start, [y, tf.where(y > 0)]).save(tmp_path / "model.h5")
    source = open_model([tmp_path / "model.h5"])
    assert not source.scan(kit.options()).problems
    assert [problem.node for problem in source.lower(kit.options()).problems] == ["tf.linalg.inv"]


def test_complex_numbers_where_they_cannot_go(tmp_path):
    spectrum = kit.function_layer(lambda x: tf.signal.rfft(x))
    with pytest.raises(UserError, match="holds complex numbers"):
        kit.lower(kit.write(tmp_path / "end.h5", kit.sequential([8], spectrum)))
    dense = kit.layer("Dense", "dense", np.ones((5, 2), "f"), np.ones(2, "f"), units=2, activation="linear")
    (problem,) = kit.scan(kit.write(tmp_path / "dense.h5", kit.sequential([8], spectrum, dense))).problems
    assert (problem.node, problem.reason) == ("dense", "It is given complex numbers, and works only on real ones.")
