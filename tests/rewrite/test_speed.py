"""Each faster form gives the answers of the plain one, and builds."""

import copy
import math

import numpy as np
import onnx
import pytest

from tests.diagnose.graphs import answers, assert_same, noise, operators, parsed
from tests.readers.keras import kit
from trtstudio.build.engine import build_engine
from trtstudio.ir.builder import tensor_spec
from trtstudio.ir.graph import sort_nodes
from trtstudio.ir.provenance import all_nodes, sources_of
from trtstudio.rewrite.fp16 import to_fp16
from trtstudio.rewrite.simplify import simplify
from trtstudio.rewrite.speed import for_speed
from trtstudio.runtime.cuda import open_gpu
from trtstudio.runtime.runners.tensorrt import EngineRunner
from trtstudio.runtime.spec import SizeRange

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}


def sample(model):
    inputs = noise(map(tensor_spec, model.graph.input))
    return inputs | {"lengths": np.int32([5, 2, 4]), "mask": np.float32(np.arange(15).reshape(5, 3) % 4 > 0)}


def rewritten(model, *wanted):
    before, inputs = answers(model, sample(model)), sample(model)
    model = copy.deepcopy(model)
    assert for_speed(model) == wanted
    onnx.checker.check_model(model)
    assert_same(answers(model, inputs), before)
    assert all(map(sources_of, all_nodes(model.graph)))
    return model


def recurrent(kind, layers, settings="", given=False, glue="Squeeze (steps{n}, one)", upper_state=""):
    """Each layer is its units, its direction and the tensor that it reads. Every result is an output."""
    inputs, outputs, lines, weights, widths = ["float[5, 3, 6] x"], [], [], {"one": np.int64([1])}, {"x": 6}
    inputs += ["int32[3] lengths"] * given
    states = "hc"[: 1 + (kind == "LSTM")]
    for n, (units, direction, source) in enumerate(layers):
        ways, rows = 1 + (direction == "bidirectional"), GATES[kind] * units
        weights |= {f"w{n}": (ways, rows, widths[source]), f"r{n}": (ways, rows, units)}
        weights[f"b{n}"] = np.random.default_rng(n).normal(size=(ways, 2 * rows)).astype(np.float32)
        firsts = [f"first_{state}{n}" for state in states] * given
        inputs += [f"float[{ways}, 3, {units}] {name}" for name in firsts]
        outputs += [f"float[5, {ways}, 3, {units}] steps{n}", *(f"float[{ways}, 3, {units}] {s}{n}" for s in states)]
        firsts = [upper_state, *firsts[1:]] if n and upper_state else firsts
        operands = ", ".join([source, f"w{n}, r{n}, b{n}", *["lengths"] * given, *firsts])
        results = ", ".join(f"{name}{n}" for name in ("steps", *states))
        lines.append(f'{results} = {kind} <hidden_size = {units}, direction = "{direction}" {settings}> ({operands})')
        lines += [f"y{n} = {glue.format(n=n)}"] * (ways == 1)
        widths[f"y{n}"] = units
    weights |= {"same": np.int64([5, 3, 8])} if "same" in glue else {}
    model = parsed(f"g ({', '.join(inputs)}) => ({', '.join(outputs)}) {{ {' '.join(lines)} }}", **weights)
    sort_nodes(model.graph)
    return model


STACK = [(8, "forward", "x"), (12, "forward", "y0"), (8, "forward", "y1")]
PAIR = [(8, "forward", "x"), (8, "forward", "y0")]
ARRANGEMENTS = {
    "stack": STACK,
    "reversed stack": [(8, "reverse", "x"), (8, "reverse", "y0")],
    "bidirectional": [(8, "bidirectional", "x")],
    "two nodes": [(8, "forward", "x"), (8, "reverse", "x")],
}
CELLS = [("LSTM", ""), ("GRU", ""), ("GRU", ", linear_before_reset = 1"), ("RNN", "")]


@pytest.mark.parametrize("given", [False, True], ids=["plain", "with lengths and states"])
@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
@pytest.mark.parametrize(("kind", "settings"), CELLS)
def test_recurrent_layers_become_one_loop(kind, settings, arrangement, given):
    kinds = operators(rewritten(recurrent(kind, ARRANGEMENTS[arrangement], settings, given), "recurrent"))
    assert kinds.count("Scan") == 1 and kind not in kinds


def test_keras_own_activations_are_kept():
    settings = ', activations = ["HardSigmoid", "Relu", "Relu"], activation_alpha = [0.1667], activation_beta = [0.5]'
    rewritten(recurrent("LSTM", PAIR, settings), "recurrent")


def test_a_stack_is_found_through_moves_that_cancel():
    glue = "Transpose <perm = [1, 0, 2]> (by_batch{n}) by_batch{n} = Squeeze (turned{n}, one)"
    model = recurrent("GRU", PAIR, glue=glue + " turned{n} = Transpose <perm = [2, 1, 0, 3]> (steps{n})")
    rewritten(model, "recurrent")


@pytest.mark.parametrize(
    "model",
    [
        recurrent("LSTM", PAIR[:1]),
        recurrent("LSTM", PAIR, ", clip = 0.5"),
        recurrent("LSTM", [(8, "forward", "x"), (8, "reverse", "y0")]),
        recurrent("GRU", PAIR, given=True, upper_state="h0"),
        recurrent("GRU", PAIR, glue="Reshape (turned{n}, same) turned{n} = Transpose <perm = [2, 1, 0, 3]> (steps{n})"),
    ],
    ids=["alone", "clipped", "opposite ways", "a decoder", "shuffled"],
)
def test_layers_that_cannot_step_together_are_left(model):
    rewritten(model)


def test_a_decoder_that_is_written_out_step_by_step_keeps_one_copy_of_its_weights():
    lines = (
        f"""low{n} = GRU <hidden_size = 8> (x{n}, w, r)  between{n} = Squeeze (low{n}, one)
        high{n} = GRU <hidden_size = 8> (between{n}, w, s)  x{n + 1} = Squeeze (high{n}, one)"""
        for n in range(6)
    )
    text = f"g (float[1, 3, 8] x0) => (float[1, 3, 8] x6) {{ {' '.join(lines)} }}"
    rewritten(parsed(text, **dict.fromkeys("wrs", (1, 24, 8)), one=np.int64([1])))


def masked_loops(second_state="h"):
    def loop(n, state, direction):
        return f"""last{n}, steps{n} = Scan <num_scan_inputs = 2, scan_input_directions = [{direction}, {direction}],
            scan_output_directions = [{direction}], body = step (float[3, 8] s{n}, float[3, 16] p{n}, float[3] m{n})
            => (float[3, 8] next{n}, float[3, 8] out{n}) {{
                product{n} = MatMul (s{n}, r{n})  total{n} = Add (product{n}, p{n})  biased{n} = Add (total{n}, b{n})
                gate{n}, value{n} = Split <axis = 1, num_outputs = 2> (biased{n})
                open{n} = Sigmoid (gate{n})  new{n} = Mul (open{n}, value{n})
                column{n} = Unsqueeze (m{n}, one)  kept{n} = Greater (column{n}, half)
                next{n} = Where (kept{n}, new{n}, s{n})  out{n} = Where (kept{n}, new{n}, half)
            }}> ({state}, x, mask)"""

    outputs = ", ".join(f"float[3, 8] last{n}, float[5, 3, 8] steps{n}" for n in (0, 1))
    head = f"g (float[5, 3, 16] x, float[5, 3] mask, float[3, 8] h) => ({outputs})"
    weights = {"r0": (8, 16), "r1": (8, 16), "b0": (16,), "b1": (16,), "one": np.int64([1]), "half": np.float32(0.5)}
    return parsed(f"{head} {{ {loop(0, 'h', 0)} {loop(1, second_state, 1)} }}", **weights)


def test_two_masked_directions_become_one_loop():
    assert operators(rewritten(masked_loops(), "loops")).count("Scan") == 1
    rewritten(masked_loops(second_state="last0"))


def test_loops_over_two_inputs_of_free_length_stay_apart():
    model = masked_loops()
    for value in model.graph.input[:2]:
        value.type.tensor_type.shape.dim[0].Clear()
        model.graph.input.append(value)
        model.graph.input[-1].name += "2"
    for value in model.graph.output[1::2]:
        value.type.tensor_type.shape.dim[0].Clear()
    assert for_speed(copy.deepcopy(model)) == ("loops",)
    model.graph.node[1].input[1:] = ["x2", "mask2"]
    assert for_speed(model) == ()


def transformer(tail="y = Gather <axis = 1> (normal, last)", shape="2, 8"):
    text = f"""g (float[2, 5, 8] x, float[2, 1, 5] bias) => (float[{shape}] y) {{
        q = MatMul (x, wq)  k = Transpose <perm = [0, 2, 1]> (x)  small_q = Mul (q, root)  small_k = Div (k, two)
        product = MatMul (small_q, small_k)  scores = Add (bias, product)  weights = Softmax (scores)
        mixed = MatMul (weights, x)  residual = Add (mixed, x)  wide = MatMul (residual, up)  curved = Erf (wide)
        gelu = Mul (wide, curved)  narrow = MatMul (gelu, down)  total = Add (narrow, residual)
        normal = LayerNormalization <axis = 2> (total, gamma)  {tail} }}"""
    numbers = {"root": np.float32(0.6), "two": np.float32(2), "last": np.int64(-1)}
    return parsed(text, wq=(8, 8), up=(8, 16), down=(16, 8), gamma=(8,), **numbers)


def test_attention_is_scaled_on_its_scores_and_only_the_token_that_is_read_goes_on():
    kinds = operators(rewritten(transformer(), "token", "attention"))
    assert kinds.count("Gather") == 2 and kinds[-1] == "LayerNormalization"
    kinds = [kind for kind in kinds if kind != "Gather"]
    assert kinds[kinds.index("Softmax") - 3 :][:5] == ["MatMul", "Mul", "Add", "Softmax", "MatMul"]


def test_every_token_goes_on_where_something_else_reads_them():
    rewritten(transformer("token = Gather <axis = 1> (normal, last) y = MatMul (normal, wq)", "2, 5, 8"), "attention")


def test_a_normalisation_with_a_scale_for_each_step_sees_them_all():
    model = transformer()
    scale = np.random.default_rng(0).random((5, 8), np.float32)
    model.graph.initializer[3].CopyFrom(onnx.numpy_helper.from_array(scale, "gamma"))
    assert for_speed(model) == ("attention",)


def test_scores_that_two_softmaxes_read_are_scaled_once():
    text = """g (float[5, 5] x) => (float[5, 5] y, float[5, 5] z) { once = Mul (x, half)  twice = Mul (once, half)
        scores = MatMul (twice, x)  y = Softmax (scores)  z = Softmax <axis = 0> (scores) }"""
    rewritten(parsed(text, half=np.float32(0.5)), "attention")


def projections():
    lines = (f"p{n} = MatMul (normal, w{n})  y{n} = Add (b{n}, p{n})" for n in range(3))
    text = f"""g (float[2, 5, 8] x) => ({", ".join(f"float[2, 5, 8] y{n}" for n in range(4))}) {{
        mixed = MatMul (x, w0)  normal = LayerNormalization (mixed, b0)  {" ".join(lines)}  y3 = Add (normal, y2) }}"""
    return parsed(text, **{f"{name}{n}": shape for n in range(3) for name, shape in (("w", (8, 8)), ("b", (8,)))})


def test_the_biases_of_queries_keys_and_values_join_their_weights():
    half = to_fp16(model := projections())
    assert for_speed(half) == ("biases",) and operators(half).count("Add") == 1
    assert_same(answers(half, sample(model)), answers(model, sample(model)), 3e-3)


def test_erf_is_replaced_only_where_fp16_hides_the_difference():
    x = np.float16([[*np.linspace(-7, 7, 2001), 300, -6e4]])
    text = "g ({0}[1, 2003] x) => ({0}[1, 2003] y) {{ y = Erf (x) }}"
    assert for_speed(parsed(text.format("float"))) == ()
    model = parsed(text.format("float16"))
    assert for_speed(model) == ("gelu",)
    np.testing.assert_allclose(answers(model, {"x": x})[0][0], list(map(math.erf, x[0])), rtol=0, atol=1e-3)


@pytest.mark.parametrize(("kind", "dtype"), [("float16", np.float16), ("float", np.float32)])
def test_mish_holds_far_out_on_both_sides(kind, dtype):
    x = np.array([-6e4, -30, -3, -0.5, 0, 1, 4.9, 6, 30, 6e4], dtype)
    model = parsed(f"g ({kind}[10] x) => ({kind}[10] y) {{ y = Mish (x) }}")
    assert for_speed(model) == ("mish",)
    wanted = x * np.tanh(np.logaddexp(0, x.astype(float)))
    np.testing.assert_allclose(answers(model, {"x": x})[0], wanted, rtol=4 * np.finfo(dtype).eps, atol=1e-7)


def convolutions(pads="0, 0, 0, 0", side=3):
    text = f"""g (float[2, 3, 8, 12] x) => (float[2, 5, ?, ?] y) {{
        patches = Conv <strides = [4, 4], pads = [{pads}]> (x, w, b)  soft = Softplus (patches)  curved = Tanh (soft)
        mish = Mul (patches, curved)  y = ConvTranspose <strides = [3, 3]> (mish, up, up_bias) }}"""
    return parsed(text, w=(8, 3, 4, 4), b=(8,), up=(8, 5, side, side), up_bias=(5,))


def test_windows_that_lie_edge_to_edge_become_products():
    assert "ConvTranspose" not in operators(rewritten(convolutions(), "mish", "patches", "upsampling"))
    rewritten(convolutions("2, 2, 2, 2", side=4), "mish")


ON_THE_GPU = {
    "stack": lambda: recurrent("LSTM", STACK, given=True),
    "plain stack": lambda: recurrent("GRU", STACK, ", linear_before_reset = 1"),
    "bidirectional": lambda: recurrent("GRU", ARRANGEMENTS["bidirectional"], given=True),
    "masked": masked_loops,
    "transformer": transformer,
    "projections": projections,
    "convolutions": convolutions,
}


@pytest.mark.parametrize("name", ON_THE_GPU)
def test_each_form_builds_in_fp16(name):
    half = to_fp16(ON_THE_GPU[name]())
    assert for_speed(half) and len(build_engine(half))


@pytest.mark.gpu
@pytest.mark.parametrize("name", ON_THE_GPU)
@pytest.mark.parametrize("precision", [copy.deepcopy, to_fp16], ids=["FP32", "FP16"])
def test_each_form_gives_its_answers_on_the_gpu(name, precision):
    model = ON_THE_GPU[name]()
    inputs = {value.name: sample(model)[value.name] for value in model.graph.input}
    faster = precision(model)
    for_speed(faster)
    with EngineRunner(build_engine(faster), open_gpu()) as runner:
        got = runner.run(inputs)
    assert_same([got[value.name] for value in model.graph.output], answers(model, inputs), 1e-2)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_keras_bidirectional_becomes_one_loop(kind, masked, tmp_path):
    width = 8 * GATES[kind]
    weights = [kit.noise(*shape, seed=seed) / 3 for seed, shape in enumerate([(6, width), (8, width), (width,)] * 2)]
    inner = kit.layer(kind, "inner", units=8, return_sequences=True, recurrent_activation="sigmoid")
    layers = [kit.layer("Masking", "mask", mask_value=0.0)] * masked
    layers.append(kit.layer("Bidirectional", "both", *weights, layer=kit.without_weights(inner)))
    lowered = kit.lower(kit.write(tmp_path / "model.h5", kit.sequential((5, 6), *layers)), batch=SizeRange(1, 1, 4))
    simplify(model := lowered.model)
    x = {lowered.inputs[0].name: kit.noise(3, 5, 6) * np.float32(np.arange(15).reshape(3, 5, 1) % 4 > 0)}
    wanted = answers(model, x)
    assert for_speed(model) and operators(model).count("Scan") == 1 and kind not in operators(model)
    assert_same(answers(model, x), wanted)
    assert len(build_engine(model, lowered.inputs))
