"""Operations applied straight to tensors, which Keras saves as layers."""

import numpy as np
import pytest

pytest.importorskip("tf_keras")

import tensorflow as tf
import tf_keras
from google.protobuf.json_format import MessageToDict
from keras import ops
from tf_keras import backend as K

from tests.readers.keras import kit
from tests.readers.keras.zoo import Maker, predict
from trtstudio.runtime.spec import SizeRange

pytestmark = pytest.mark.filterwarnings("ignore")
X = kit.noise(2, 6, 8, 3)
KERNEL = kit.noise(3, 2, 4, 2)
SINGLE = "abs negative square exp expm1 floor ceil round sign sin cos tan sinh cosh tanh erf erfc reciprocal"
POSITIVE = "sqrt rsqrt log log1p"
PAIRS = "add subtract multiply divide maximum minimum greater greater_equal less less_equal"


def tensorflow_arithmetic(x, y):
    yield from (getattr(tf.math, name)(x) for name in f"{SINGLE} atan asinh sigmoid softplus log_sigmoid".split())
    yield from (getattr(tf.math, name)(tf.abs(x) + 0.1) for name in POSITIVE.split())
    yield from (getattr(tf.math, name)(x, y) for name in f"{PAIRS} squared_difference atan2 divide_no_nan".split())
    yield from (x + y, 2 - x, x * [1.0, 2.0, 3.0, 4.0], 3 / (y + 2), x**2, 2**x, -x, x // 0.5, x % 0.5, abs(x))
    yield from ((x > 0) & (y > 0), (x > 0) | ~(y > 0), tf.where(x > y, x, 0.5), tf.clip_by_value(x, -0.2, 0.3))
    yield from (tf.cast(x * 5, tf.int32), tf.add_n([x, y, x]), tf.stop_gradient(x), tf.not_equal(tf.round(x), 0.0))


def tensorflow_sums(x, y):
    for name in ("sum", "mean", "max", "min", "prod", "std", "variance", "logsumexp"):
        reduction = getattr(tf.math, f"reduce_{name}")
        yield from (reduction(x, axis=-1), reduction(x, [1, 3], keepdims=True))
    yield from (tf.reduce_any(x > 0.8, -1), tf.argmax(x, 2), tf.argmin(x, axis=-1), tf.cumsum(x, 1, True, True))
    yield from (tf.norm(x, axis=-1), tf.norm(x, 1, 2), tf.math.l2_normalize(x, -1), *tf.nn.moments(x, [1, 2]))
    yield from (tf.matmul(x, y, transpose_b=True), x @ KERNEL[0, 0])
    yield from (tf.tensordot(x, KERNEL, [[3], [2]]), *tf.math.top_k(x, 2))


def tensorflow_shapes(x, y):
    size = tf.shape(x)
    yield from (x[:, 1:-1:2, ::-1], x[..., 0], x[:, None, 2], x[:, : size[1] // 2], tf.reshape(x, [size[0], -1, 4]))
    yield from (tf.transpose(x, [0, 3, 1, 2]), tf.squeeze(tf.expand_dims(x, 1), 1), tf.concat([x, y], 2))
    yield from (tf.stack([x, y], -1), *tf.split(x, 2, -1), *tf.split(x, [1, -1], axis=1), *tf.unstack(x, axis=-1))
    yield from (tf.pad(x, [[0, 0], [1, 2], [2, 0], [0, 0]], mode) for mode in ("CONSTANT", "REFLECT", "SYMMETRIC"))
    yield from (tf.tile(x, [1, 2, 1, 2]), tf.repeat(x, 2, 1), tf.reverse(x, [1]), tf.gather(x, [2, 0], axis=-1))
    yield from (tf.slice(x, [0, 1, 2, 0], [-1, 3, -1, 2]), tf.roll(x, [1, -2], [1, 2]), x + tf.ones_like(x))
    yield from (tf.one_hot(tf.argmax(x, -1), 4), tf.broadcast_to(x[:, :1], size), tf.linalg.band_part(x, 1, 0))
    yield x / tf.sqrt(tf.cast(size[-1], tf.float32)) + tf.zeros([size[0], 1, 1, 1])
    yield x + tf.cast(tf.range(size[-1]), tf.float32)


def tensorflow_networks(x, y):
    names = "relu relu6 elu selu leaky_relu softsign silu gelu softmax log_softmax local_response_normalization"
    yield from (getattr(tf.nn, name)(x * 4) for name in names.split())
    yield from (tf.nn.gelu(x, True), tf.nn.bias_add(x, [1.0, 2, 3, 4]), tf.nn.conv2d(x, KERNEL, 2, "SAME"))
    yield from (tf.nn.max_pool(x, 3, 2, "SAME"), tf.nn.avg_pool2d(x, [1, 2, 2, 1], [1, 2, 2, 1], "VALID"))
    yield from (tf.nn.depth_to_space(x, 2), tf.nn.space_to_depth(x, 2), tf.image.flip_left_right(x))
    yield from (tf.image.resize(x, (9, 5), method) for method in ("bilinear", "nearest", "bicubic", "area"))
    yield from (tf.image.resize(x[:, ::2], tf.shape(y)[1:3]), tf.image.resize(x, (3, 4), antialias=True))
    old = tf.compat.v1.image
    yield from (old.resize_bilinear(x, (9, 11), True), old.resize(x, (9, 11)), old.resize_nearest_neighbor(x, (9, 5)))
    yield from (tf.image.rgb_to_grayscale(x[..., :3]), tf.image.per_image_standardization(x))
    yield from (K.hard_sigmoid(x), K.batch_dot(x[:, 0], y[:, 0], 2), K.std(x, 1), K.relu(x, 0.1, 0.5))
    yield tf_keras.applications.resnet50.preprocess_input(x[..., :3] * 100)


def keras_arithmetic(x, y):
    yield from (getattr(ops, name)(x) for name in f"{SINGLE} arctan arcsinh exp2 cbrt trunc".split())
    yield from (getattr(ops, name)(ops.abs(x) + 0.1) for name in f"{POSITIVE} log2 log10".split())
    yield from (getattr(ops, name)(x, y) for name in f"{PAIRS} arctan2 hypot logaddexp divide_no_nan".split())
    yield from (x + y, 2 - x, x * np.arange(4, dtype="float32"), 3 / (y + 2), x**2, -x, x // 0.5, x % 0.5)
    yield from ((x > 0) & (y > 0), ops.where(x > y, x, 0.5), ops.clip(x, -0.2, 0.3), ops.cast(x * 5, "int32"))


def keras_sums(x, y):
    for name in ("sum", "mean", "max", "min", "prod", "std", "var", "logsumexp", "amax"):
        yield from (getattr(ops, name)(x, axis=-1), getattr(ops, name)(x, (1, 3), keepdims=True))
    yield from (ops.any(x > 0.8, -1), ops.argmax(x, 2), ops.cumsum(x, 1), ops.norm(x, axis=-1), ops.normalize(x))
    yield from (ops.matmul(x, ops.swapaxes(y, -1, -2)), ops.einsum("bhwc,bhvc->bwv", x, y), *ops.top_k(x, 2))
    yield from (ops.dot(x, KERNEL[0, 0]), ops.tensordot(x, KERNEL[0, 0], 1), ops.average(x, 1), *ops.moments(x, [1]))


def keras_shapes(x, y):
    yield from (x[:, 1:-1:2, ::-1], x[..., 0], x[:, None, 2], ops.reshape(x, (-1, 12, 16)), ops.moveaxis(x, 1, -1))
    yield from (ops.transpose(x, (0, 3, 1, 2)), ops.squeeze(ops.expand_dims(x, 1), 1), ops.concatenate([x, y], 2))
    yield from (ops.stack([x, y], -1), *ops.split(x, 2, -1), *ops.split(x, [1, 4], 1), *ops.unstack(x, axis=-1))
    yield from (ops.pad(x, ((0, 0), (1, 2), (2, 0), (0, 0)), mode) for mode in ("constant", "reflect"))
    yield from (ops.tile(x, (1, 2, 1, 2)), ops.repeat(x, 2, 1), ops.flip(x, 1), ops.roll(x, 2, 1), ops.diff(x))
    yield from (ops.take(x, np.array([2, 0]), -1), ops.one_hot(ops.argmax(x, -1), 4), x + ops.ones_like(x))
    yield from (ops.tril(x), ops.triu(x, 1), ops.take_along_axis(x, ops.argmax(y, -1, keepdims=True), -1))


def keras_networks(x, y):
    names = """relu relu6 elu selu celu leaky_relu softsign softplus silu gelu softmax log_softmax hard_sigmoid
    hard_silu hard_tanh glu soft_shrink squareplus sparse_plus rms_normalization layer_normalization"""
    yield from (getattr(ops, name)(x * 4) for name in names.split())
    yield from (ops.leaky_relu(x, 0.4), ops.gelu(x, False), ops.threshold(x, 0.1, -2.0), ops.conv(x, KERNEL, 2, "same"))
    yield from (ops.max_pool(x, 3, 2, "same"), ops.average_pool(x, 2), ops.depthwise_conv(x, KERNEL))
    yield from (ops.image.resize(x, (9, 5)), ops.image.rgb_to_grayscale(x[..., :3]))
    yield from (ops.depth_to_space(x, 2), ops.space_to_depth(x, 2))


CASES = [
    *(("tf-keras", it) for it in (tensorflow_arithmetic, tensorflow_sums, tensorflow_shapes, tensorflow_networks)),
    *(("keras-3", it) for it in (keras_arithmetic, keras_sums, keras_shapes, keras_networks)),
]


@pytest.mark.parametrize("kind", ["h5", pytest.param("keras", marks=pytest.mark.slow)])
@pytest.mark.parametrize(("flavour", "operations"), CASES)
def test_operations_match(flavour, operations, kind, tmp_path):
    """tf-keras cannot put an ellipsis into an archive."""
    m = Maker(flavour)
    start = m.keras.Input(X.shape[1:])
    x, y = m.layers.Conv2D(4, 1)(start), m.layers.Dense(4)(start)  # in two layouts
    model = m.seed_weights(m.keras.Model(start, list(operations(x, y))))
    lowered = kit.lower(
        m.save(model, tmp_path, kind if m.modern else "h5"), batch=2 if kind == "h5" else SizeRange(1, 2, 4)
    )
    kit.assert_close(kit.run(lowered, X), predict(model, [X]))
    assert lowered.batched
    if kind == "keras":
        kit.build(lowered)


def as_op_layers(function):
    """TensorFlow 2.0 to 2.3 saved each node of such a function as a layer."""
    graph = tf.function(function).get_concrete_function(tf.TensorSpec((None, *X.shape[1:]), name="x")).graph
    layers = [{**kit.layer("InputLayer", "x", batch_input_shape=[None, *X.shape[1:]]), "inbound_nodes": []}]

    def link(tensor):
        return [tensor.op.name, 0, tensor.value_index]

    def value(tensor):
        return session.run(tensor.name).tolist()

    session = tf.compat.v1.Session(graph=graph)
    varying = {"x"}
    for node in graph.get_operations():
        if any(it.op.name in varying for it in node.inputs):
            varying.add(node.name)
            inputs = dict(enumerate(node.inputs))
            constants = {n: value(it) for n, it in inputs.items() if it.op.name not in varying}
            layer = kit.layer(
                "TensorFlowOpLayer", node.name, node_def=MessageToDict(node.node_def), constants=constants
            )
            layers.append({**layer, "inbound_nodes": [[link(it) for n, it in inputs.items() if n not in constants]]})
    config = {"layers": layers, "input_layers": [["x", 0, 0]], "output_layers": [link(it) for it in graph.outputs]}
    return {"class_name": "Model", "config": config}


@pytest.mark.parametrize("operations", [tensorflow_arithmetic, tensorflow_sums, tensorflow_shapes])
def test_tensorflow_op_layers_match(operations, tmp_path):
    def function(x):
        x = tf.concat([x, x[..., :1] * x[..., 1:2]], -1)
        return [*operations(x, tf.reverse(x, [1, 2])), tf.einsum("bhwc,bhvc->bwv", x, x)]

    file = kit.write(tmp_path / "model.h5", as_op_layers(function), "2.3.0-tf")
    kit.assert_close(kit.answers(file, X), function(tf.constant(X)))


@pytest.mark.parametrize("flavour", ["tf-keras", "keras-3"])
@pytest.mark.parametrize("kind", ["h5", "keras"])
def test_lambdas_as_keras_saves_them(flavour, kind, tmp_path):
    m, gain = Maker(flavour), 3.0
    start = m.keras.Input(X.shape[1:])
    x = m.layers.Lambda(lambda x, power=2: x**power * gain - 0.5)(start)
    y = m.layers.Lambda(lambda pair, axis: tf.concat([pair[0], -pair[1]], axis), arguments={"axis": 2})([x, start])
    halves = m.layers.Lambda(lambda x: [x[:, :3], ops.mean(x, axis=1)])(y)
    model = m.keras.Model(start, halves)
    kit.assert_close(kit.answers(m.save(model, tmp_path, kind), X), predict(model, [X]))


def test_an_unsupported_operation_is_marked_by_its_name(tmp_path):
    start = tf_keras.Input((4, 4))
    files = Maker("tf-keras").save(tf_keras.Model(start, tf.strings.as_string(start)), tmp_path, "h5")
    assert "tf.strings.as_string" in kit.scan(files).problems[0].reason
