"""Files that TensorFlow's own converter wrote, held to LiteRT and built by TensorRT."""

import numpy as np
import pytest

from tests.readers.tflite.kit import lowered
from trtstudio.core import jobs
from trtstudio.core.options import InputShape, Options
from trtstudio.measure.bare_graph import BareGraphRunner
from trtstudio.pipeline.convert import convert
from trtstudio.runtime.spec import SizeRange

pytestmark = pytest.mark.slow
RNG = np.random.default_rng(0)


@pytest.fixture(scope="module")
def tf():
    return pytest.importorskip("tensorflow")


def weights(*shape):
    return RNG.normal(0, 0.4, shape).astype(np.float32)


def written(tf, converter, path, form="float", shape=None):
    if form != "float":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if form == "float16":
        converter.target_spec.supported_types = [tf.float16]
    if "int" in form:
        converter.representative_dataset = lambda: ([RNG.random(shape, np.float32)] for _ in range(8))
    if form == "int16":
        converter.target_spec.supported_ops = [
            tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
        ]
    if form in ("int8", "uint8", "int16"):
        converter.inference_input_type = converter.inference_output_type = getattr(tf, form)
    path.write_bytes(converter.convert())
    return path


def from_function(tf, function, shape):
    traced = tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec(shape, name="x"))
    return tf.lite.TFLiteConverter.from_concrete_functions([traced], tf.Module())


def error(path, shape, **options):
    """The largest difference from LiteRT, over the largest value."""
    found = lowered(path, **options)
    (spec,) = found.inputs
    samples = [
        {spec.name: (RNG.random(shape) * (255 if spec.dtype == "uint8" else 1)).astype(spec.dtype)} for _ in "ab"
    ]
    wanted = found.original.open().run_from_start(samples)
    got = BareGraphRunner(found.model.SerializeToString()).run_from_start(samples)
    errors = []
    for want, have in zip(wanted, got, strict=True):
        for name, value in want.items():
            assert have[name].shape == value.shape, name
            assert np.ptp(value.astype(float)) > 0, name
            errors.append(np.abs(have[name].astype(float) - value).max() / np.abs(value).max())
    return max(errors)


def engines(path, **options):
    export = convert(jobs.Convert((path,), path.with_suffix(""), Options(precision="fp32", timing=False, **options)))
    assert export.manifest.results.reference.name.startswith("LiteRT")
    assert export.manifest.results.verdict == "checked"
    return [segment.runs_on for segment in export.manifest.export_spec.segments]


def functions(tf):
    nn, image = tf.nn, tf.image
    return {
        "windows": lambda x: [
            nn.conv2d(x, weights(3, 2, 4, 5), [2, 1], "SAME"),
            nn.conv2d(x, weights(3, 3, 2, 6), 1, "VALID", dilations=2),
            nn.depthwise_conv2d(x, weights(3, 3, 4, 2), [1, 2, 2, 1], "SAME"),
            nn.conv2d_transpose(x, weights(3, 4, 5, 4), [tf.shape(x)[0], 15, 20, 5], 2, "SAME"),
            nn.conv2d_transpose(x, weights(3, 3, 5, 4), [tf.shape(x)[0], 18, 21, 5], 2, "VALID"),
            nn.conv2d_transpose(x, weights(1, 1, 5, 4), [tf.shape(x)[0], 16, 20, 5], 2, "SAME"),
            nn.conv3d(x[..., None], weights(2, 3, 2, 1, 3), [1, 2, 1, 1, 1], "SAME"),
            nn.conv3d_transpose(x[..., None], weights(3, 3, 2, 2, 1), [tf.shape(x)[0], 16, 10, 4, 2], [2, 1, 1]),
            nn.avg_pool2d(x, 3, 2, "SAME"),
            nn.max_pool2d(x, [2, 3], 2, "SAME"),
            nn.local_response_normalization(x, 1, 1.5, 0.3, 0.75),
            nn.depth_to_space(x, 2),
            nn.space_to_depth(x, 2),
            tf.batch_to_space(tf.exp(tf.space_to_batch(x, [3, 2], [[1, 0], [0, 2]])), [3, 2], [[0, 2], [1, 0]]),
        ],
        "resizes": lambda x: [
            resize(x, size, align_corners=corners, half_pixel_centers=half)
            for resize in (tf.compat.v1.image.resize_bilinear, tf.compat.v1.image.resize_nearest_neighbor)
            for size in ([16, 20], [5, 13])
            for corners, half in ((False, False), (True, False), (False, True))
        ] + [image.resize(x, tf.shape(x)[1:3] * 2)],
        "elements": lambda x: [
            *(f(x - 0.5) for f in (nn.elu, nn.gelu, nn.relu6, nn.leaky_relu, tf.sin, tf.cos, tf.abs, tf.tanh)),
            tf.sign(x - 0.5) + x,
            *(f(5 * x + 0.5) for f in (tf.math.rsqrt, tf.math.log, tf.round, tf.floor, nn.log_softmax, nn.softplus)),
            nn.gelu(x, approximate=True),
            x * nn.relu6(x + 3) * (1 / 6),
            nn.l2_normalize(x, -1),
            tf.math.floormod(x - 0.5, 0.3),
            x // 0.3,
            tf.atan2(x - 0.5, x[:, ::-1] - 0.5),
            tf.where((x > 0.3) & tf.not_equal(x, 0.5), x**1.5, tf.math.squared_difference(x, 2.0)),
            tf.cumsum(x, 2, exclusive=True, reverse=True),
            tf.reduce_prod(x, [1], keepdims=True),
            tf.cast(tf.reduce_any(x > 0.8, 3), tf.float32),
            tf.cast(x * 100, tf.int32) // 7 % 3,
        ],
        "arrays": lambda x: [
            x[:, 1:-1:2, None, ..., -1],
            tf.pad(x, [[0, 0], [1, 2], [0, 3], [0, 0]], constant_values=2.0),
            *(tf.pad(x, [[0, 0], [1, 2], [2, 0], [0, 0]], mode) for mode in ("REFLECT", "SYMMETRIC")),
            tf.stack(tf.unstack(x, axis=3)[::-1], 1),
            tf.split(x, [3, -1, 2], 2)[1],
            tf.tile(tf.transpose(x, [0, 3, 1, 2]), [1, 2, 1, 1]),
            tf.gather(x, tf.argmax(x[..., 0], 2), axis=2, batch_dims=1),
            tf.gather(x, [[2, 0], [1, 1]], axis=3),
            tf.one_hot(tf.argmin(x, 3), 4, 3.0, -1.0, axis=1),
            *nn.top_k(x, 2),
            tf.matmul(x, x, transpose_a=True),
            x + tf.cast(tf.range(tf.shape(x)[2]), tf.float32)[:, None] + tf.fill(tf.shape(x), 0.5),
            tf.linalg.diag(x[:, 0]),
        ],
        "indices": lambda x: [
            tf.gather_nd(x[0], tf.stack([tf.argmax(x[0, :, :, 0], 0), tf.argmax(x[0, :, :, 1], 0)], 1)),
            tf.scatter_nd([[1], [3], [1]], x[0, :3], [5, 10, 4]),
            tf.reverse_sequence(x, [5, 3], 1, 0),
            tf.cond(x[0, 0, 0, 0] > 0.5, lambda: tf.sin(x), lambda: nn.relu(x - 0.5)),
            tf.while_loop(lambda i, y: i < 5, lambda i, y: (i + 1, tf.sin(y) + tf.cast(i, tf.float32)), (0, x))[1],
        ],
        "sound": lambda x: [
            tf.abs(tf.signal.stft(tf.reshape(x, [-1, 320]), 50, 20, 64)),
            tf.math.imag(tf.signal.rfft2d(x[:, :, :8, 0])),
        ],
    }  # fmt: skip


@pytest.mark.parametrize("name", ["windows", "resizes", "elements", "arrays", "indices", "sound"])
def test_operators_give_what_litert_gives_in_one_engine(tf, tmp_path, name):
    path = written(tf, from_function(tf, functions(tf)[name], [2, 8, 10, 4]), tmp_path / "m.tflite")
    assert error(path, (2, 8, 10, 4)) < 1e-4
    assert engines(path) == ["tensorrt"]


@pytest.mark.parametrize("name", ["windows", "resizes", "arrays"])
def test_a_free_batch_becomes_a_range(tf, tmp_path, name):
    path = written(tf, from_function(tf, functions(tf)[name], [None, 8, 10, 4]), tmp_path / "m.tflite")
    assert error(path, (3, 8, 10, 4), batch=SizeRange(1, 2, 4)) < 1e-4


def network(keras, shape=(32, 32, 3)):
    layers = keras.layers
    keras.utils.set_random_seed(0)
    x = start = keras.Input(shape)
    x = layers.Conv2D(16, 3, 2, "same", activation=keras.layers.ReLU(6))(x)
    for _ in range(3):
        y = layers.DepthwiseConv2D(3, padding="same", activation="relu")(layers.Conv2D(64, 1, activation="swish")(x))
        y = y * layers.Conv2D(64, 1, activation="sigmoid")(layers.GlobalAveragePooling2D(keepdims=True)(y))
        x = x + layers.Conv2D(16, 1, kernel_initializer="he_normal")(y)
    up = layers.UpSampling2D(interpolation="bilinear")(layers.AveragePooling2D()(x))
    x = layers.Concatenate()([layers.Conv2DTranspose(8, 3, 2, "same")(layers.MaxPool2D()(x)), up])
    return keras.Model(start, layers.Dense(70, bias_initializer="uniform")(layers.PReLU(shared_axes=[1, 2])(x)))


@pytest.mark.parametrize(
    ("form", "limit"),
    [("float16", 1e-5), ("dynamic", 0.03), ("int8", 0.03), ("uint8", 0.03), ("int8 within", 0.03), ("int16", 3e-3)],
)
def test_each_form_of_quantisation(tf, tmp_path, form, limit):
    model = network(pytest.importorskip("tf_keras"))
    path = written(tf, tf.lite.TFLiteConverter.from_keras_model(model), tmp_path / "m.tflite", form, (1, 32, 32, 3))
    assert error(path, (1, 32, 32, 3)) < limit
    assert engines(path) == ["tensorrt"]
    assert engines(path.rename(tmp_path / "raw.tflite"), raw=True) == ["tensorrt"]


def test_free_sizes_are_asked_for_and_may_be_a_range(tf, tmp_path):
    model = network(pytest.importorskip("tf_keras"), (None, None, 3))
    path = written(tf, tf.lite.TFLiteConverter.from_keras_model(model), tmp_path / "m.tflite")
    inputs = (InputShape.parse("1x16:32:64x16:32:64x3"),)
    assert error(path, (1, 24, 40, 3), inputs=inputs) < 1e-4
    assert engines(path, inputs=inputs) == ["tensorrt"]


@pytest.mark.parametrize(
    ("library", "layer", "form", "limit"),
    [
        ("tf_keras", "LSTM", "float", 1e-4),
        ("tf_keras", "LSTM", "dynamic", 0.05),
        ("tf_keras", "LSTM", "int8", 0.1),
        ("tf_keras", "GRU", "float", 1e-4),
        ("tf_keras", "GRU", "dynamic", 0.05),
        ("tf_keras", "SimpleRNN", "float", 1e-4),
        ("keras", "LSTM", "float", 1e-4),
    ],
)
def test_recurrent_layers_stay_loops(tf, tmp_path, library, layer, form, limit):
    keras = pytest.importorskip(library)
    keras.utils.set_random_seed(0)
    cell = getattr(keras.layers, layer)
    layers = [keras.layers.Bidirectional(cell(36, return_sequences=True)), cell(20), keras.layers.Dense(3)]
    model = keras.Sequential([keras.Input((30, 32), batch_size=1), *layers])
    path = written(tf, tf.lite.TFLiteConverter.from_keras_model(model), tmp_path / "m.tflite", form, (1, 30, 32))
    assert error(path, (1, 30, 32)) < limit
    assert [node.op_type for node in lowered(path).model.graph.node].count("Scan") == 3
    assert engines(path) == ["tensorrt"]
