"""Every operator set reads to the answers that the file itself gives."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from tests.diagnose.graphs import answers, assert_same, noise, operators, parsed, read
from trtstudio.build.engine import build_engine
from trtstudio.core.errors import UserError
from trtstudio.ir.builder import OPSET
from trtstudio.ir.provenance import all_nodes, sources_of
from trtstudio.rewrite.simplify import simplify

WEIGHTS = {"three": (3,), "spread": np.float32([1, 2, 3]), "eight": (8,), "none": np.float32([])}
WEIGHTS |= {"up": np.float32([1, 1, 1.5, 2]), "down": np.float32([1, 1, 0.6, 0.5]), "mixed": np.float32([1, 1, 2, 0.6])}
WEIGHTS |= {"places": np.int64([[[[1]]]]), "value": np.float32([[[[9]]]]), "axes": np.int64([1])}


def model_of(opset, body):
    model = parsed(f"g (float[2, 3, 5, 8] x) => (float[] y) {{ {body} }}", opset, **WEIGHTS)
    model.ir_version = max(4, onnx.helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True))
    return model


def lowered_answers(model, folder, opset=OPSET):
    """The input, and the answers of the graph as it is read. That graph is held to the rules of our own form."""
    scanned, lowered = read(model, folder)
    assert [(item.domain, item.version) for item in lowered.model.opset_import] == [("", opset)]
    drawn = {node.name for node in scanned.graph.nodes}
    assert all(sources_of(node) and drawn.issuperset(sources_of(node)) for node in all_nodes(lowered.model.graph))
    inputs = noise(lowered.inputs)
    got = answers(lowered.model, inputs)
    assert [spec.shape for spec in scanned.outputs] == [value.shape for value in got]
    return inputs, got


OLDER = [
    (7, "y = Upsample <scales = [1.0, 1.0, 2.0, 3.0]> (x)"),
    (9, 'y = Upsample <mode = "linear"> (x, up)'),
    (9, "y = Slice <starts = [1, -3], ends = [9, -1], axes = [1, 3]> (x)"),
    (9, "y, i = TopK <k = 2> (x)"),
    (9, "y = BatchNormalization (x, three, three, three, spread)"),
    (9, "y = Scatter <axis = 1> (x, places, value)"),
    (10, "y = Resize (x, up)"),
    (10, "y = Resize (x, down)"),
    (10, "y = Resize (x, mixed)"),
    (10, 'y = Resize <mode = "linear"> (x, down)'),
    (10, "y = Clip <min = -0.5> (x)"),
    (10, "y = Clip <max = 0.5> (x)"),
    (10, "y = Pad <pads = [0, 0, 1, 2, 0, 0, 3, 0], value = 2.0> (x)"),
    (10, "y = Dropout <ratio = 0.4> (x)"),
    (11, "y = Resize (x, none, up)"),
    (11, "y = Softmax (x)"),
    (11, "y = LogSoftmax <axis = 2> (x)"),
    (11, "y = Softmax <axis = 3> (x)"),
    (11, "y = Hardmax <axis = -2> (x)"),
    (11, "u = Unsqueeze <axes = [0, 2]> (x) y = Squeeze <axes = [2]> (u)"),
    (11, "a, y = Split <axis = 3, split = [3, 5]> (x)"),
    (12, "y = ReduceSum <axes = [1, -1], keepdims = 0> (x)"),
    (13, "a, y = Split <axis = 3> (x)"),
    (17, "y = ReduceMean <axes = [2]> (x)"),
    (17, "y = ReduceL2 (x)"),
]
NEWER = [
    (19, "y = AveragePool <kernel_shape = [2, 2], dilations = [1, 1]> (x)"),
    (20, "y = Gelu (x)"),
    (20, 'y = Gelu <approximate = "tanh"> (x)'),
    (21, "y = GroupNormalization <num_groups = 1> (x, three, spread)"),
    (21, "c = Cast <to = 6, saturate = 1> (x) y = Cast <to = 1> (c)"),
    (23, "y = RMSNormalization (x, eight)"),
    (23, "n = Neg (x) y = Attention <is_causal = 1> (x, n, x)"),
    (24, "y = Swish <alpha = 2.0> (x)"),
]


@pytest.mark.parametrize(("opset", "body"), OLDER + NEWER)
def test_the_answers_are_those_of_the_file_and_tensorrt_takes_it(tmp_path, opset, body):
    model = model_of(opset, body)
    inputs, got = lowered_answers(model, tmp_path)
    assert_same(got, answers(model, inputs))
    simplify(graph := read(model, tmp_path)[1].model)
    assert build_engine(graph)


CHANNELS = np.reshape([1, 2, 3], (3, 1, 1))
# ONNX Runtime no longer runs these.
RETIRED = [
    (6, "y = Add <broadcast = 1, axis = 1> (x, spread)", lambda x: x + CHANNELS),
    (6, "y = PRelu (x, spread)", lambda x: np.where(x < 0, x * CHANNELS, x)),
    (4, "y = Reshape <shape = [0, -1]> (x)", lambda x: x.reshape(2, -1)),
    (3, "y = Concat (x, x)", lambda x: np.concatenate([x, x], 1)),
    (1, "y = Pad <paddings = [1, 0, 0, 0, 0, 0, 0, 0]> (x)", lambda x: np.concatenate([0 * x[:1], x])),
    (1, 'y = Cast <to = "FLOAT"> (x)', lambda x: x),
    (1, "y = Upsample <height_scale = 2.0, width_scale = 1.0> (x)", lambda x: x.repeat(2, 2)),
    (8, "y = ImageScaler <scale = 0.5, bias = [1.0, 2.0, 3.0]> (x)", lambda x: x / 2 + CHANNELS),
    (8, "y = Affine <alpha = 2.0, beta = 1.0> (x)", lambda x: 2 * x + 1),
    (8, "y = Crop <border = [2, 1, 1, 0]> (x)", lambda x: x[:, :, 1:, 2:-1]),
]


@pytest.mark.parametrize(("opset", "body", "meaning"), RETIRED)
def test_retired_operators_keep_their_meaning(tmp_path, opset, body, meaning):
    inputs, got = lowered_answers(model_of(opset, body), tmp_path)
    assert_same(got, [meaning(inputs["x"])])


def test_an_operator_with_no_older_form_keeps_its_operator_set_and_says_so(tmp_path):
    model = model_of(21, 'p = Constant <value_ints = [0, 0, 0, 1, 0, 0, 0, 1]> () y = Pad <mode = "wrap"> (x, p)')
    inputs, got = lowered_answers(model, tmp_path, opset=19)
    assert_same(got, answers(model, inputs))
    assert "operator set 19" in read(model, tmp_path)[0].changes[0].text


def test_an_operator_set_from_the_future_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"operator set 99.*Export it again with operator set 18"):
        read(parsed("g (float[1] x) => (float[1] y) { y = Relu (x) }", 99), tmp_path)


@pytest.mark.parametrize(("op", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_a_recurrent_layer_with_the_batch_first_runs(tmp_path, op, gates):
    text = f"g (float[2, 5, 3] x) => (float[] y, float[] h) {{ y, h = {op} <hidden_size = 4, layout = 1> (x, w, r) }}"
    model = parsed(text, w=(1, 4 * gates, 3), r=(1, 4 * gates, 4))
    inputs, got = lowered_answers(model, tmp_path)
    assert_same(got, ReferenceEvaluator(model).run(None, inputs))


@pytest.mark.parametrize("side", ["UPPER", "LOWER"])
@pytest.mark.parametrize("strides", [[1, 1], [2, 3]])
def test_a_convolution_with_gaps_and_same_padding_runs(tmp_path, side, strides):
    node = f'Conv <auto_pad = "SAME_{side}", dilations = [3, 2], strides = {strides}> (x, w)'
    model = parsed(f"g (float[2, 3, 9, 8] x) => (float[] y) {{ y = {node} }}", w=(4, 3, 2, 3))
    inputs, got = lowered_answers(model, tmp_path)
    margins = [(1, 2), (2, 2) if strides == [1, 1] else (1, 2)]
    padded = np.pad(inputs["x"], [(0, 0), (0, 0), *(own if side == "UPPER" else own[::-1] for own in margins)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (4, 5), (2, 3))[:, :, :: strides[0], :: strides[1]]
    weights = onnx.numpy_helper.to_array(model.graph.initializer[0])
    assert_same(got, [np.einsum("ncyxij,ocij->noyx", windows[..., ::3, ::2], weights)])


def test_dropout_is_off_in_the_reference_too_and_its_flag_is_no_input(tmp_path):
    model = parsed("g (float[2, 3] x, bool training) => (float[] y) { y = Dropout (x, ratio, training) }", ratio=0.5)
    inputs, got = lowered_answers(model, tmp_path)
    assert_same(got, list(inputs.values()))


def test_padding_with_int32_axes_runs(tmp_path):
    model = parsed('g (float[2, 3] x) => (float[] y) { y = Pad (x, p, "", a) }', p=[1, 0], a=np.int32([-1]))
    assert answers(read(model, tmp_path)[1].model, {"x": np.ones((2, 3))})[0].tolist() == [[0, 1, 1, 1]] * 2


def test_scattering_and_gathering_by_int32_indices_runs(tmp_path):
    text = "g (float[3] x) => (float[] y) { some = GatherND (x, taken) y = ScatterND (x, put, some) }"
    model = parsed(text, taken=np.int32([[2]]), put=np.int32([[0]]))
    assert answers(read(model, tmp_path)[1].model, {"x": [1, 2, 3]})[0].tolist() == [3, 2, 3]


def test_half_precision_is_read_as_float32(tmp_path):
    model = parsed("g (float16[2] x) => (float16[2] y) { c = Cast <to = 10> (x) y = Mul (c, k) }", k=np.float16([3]))
    scanned, lowered = read(model, tmp_path)
    assert answers(lowered.model, {"x": [1, 30000]})[0].tolist() == [3, 90000]
    assert "16-bit" in scanned.changes[0].text


def test_a_models_own_functions_are_inlined(tmp_path):
    model = parsed(
        """g (float[2] x) => (float[2] y) { a = own.Leak <slope = 0.5> (x) y = own.Leak <slope = 0.1> (a) }
        <domain: "own", opset_import: ["": 18]>
        Leak <slope> (i) => (o) { o = LeakyRelu <alpha: float = @slope> (i) }""",
        domains=["own"],
    )
    lowered = read(model, tmp_path)[1].model
    assert operators(lowered) == ["LeakyRelu"] * 2
    assert_same(answers(lowered, {"x": [-20, 1]}), [np.float32([-1, 1])])
