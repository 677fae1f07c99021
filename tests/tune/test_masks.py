import numpy as np
import onnx
import pytest

from tests import models
from tests.pipeline.converting import answers, convert
from tests.tune.graphs import LOWEST, attention, filled_with, padded_rows, saved_rows, scaled_by
from trtstudio.measure.ranges import largest_values
from trtstudio.rewrite.fp16 import fp16_nodes, to_fp16
from trtstudio.rewrite.fp16_masks import soften_masks
from trtstudio.runtime.spec import TensorSpec


def subtracted(add, scores, keep):
    return add("masked", "Sub", scores, add("penalty", "Mul", 1e9, add("dropped", "Sub", 1.0, keep)))


def causal_and_padded(add, scores, keep):
    later = np.triu(np.full((8, 8), -np.inf, np.float32), 1)
    return add("clamped", "Max", scaled_by(-1e9)(add, add("causal", "Add", scores, later), keep), LOWEST)


def made_to_size(add, scores, _):
    value = onnx.numpy_helper.from_array(np.float32([LOWEST]))
    full = add("full", "ConstantOfShape", add("size", "Shape", scores), value=value)
    return add("scaled", "Div", add("masked", "Add", scores, add("later", "Trilu", full, np.int64(1))), 4.0)


def one_row():
    return {name: array[:1] for name, array in padded_rows().items()}


@pytest.mark.parametrize(
    "masking",
    [
        scaled_by(LOWEST),
        scaled_by(-1e9),
        scaled_by(-65504.0),
        filled_with(-np.inf),
        filled_with(LOWEST),
        subtracted,
        causal_and_padded,
        made_to_size,
    ],
)
def test_a_softened_mask_gives_the_same_answers_and_fits_fp16(masking):
    model, inputs = attention(masking), one_row()
    wanted = answers(model, **inputs)
    assert soften_masks(model)
    np.testing.assert_array_equal(answers(model, **inputs), wanted)
    assert {"scores", "masked", "softmax", "mixed"} <= set(fp16_nodes(model))
    masked = next(node.input[0] for node in model.graph.node if node.name == "softmax")
    assert 2e3 < largest_values(model, [masked], [inputs])[masked] < 3.2e4
    np.testing.assert_allclose(answers(to_fp16(model, imitate=True), **inputs), wanted, atol=5e-3)


@pytest.mark.parametrize(
    "masking",
    [
        lambda add, scores, _: add("sharpened", "Mul", scores, 1e9),
        lambda add, scores, _: add("biased", "Add", scores, np.float32(1e6 + np.arange(8))),
        lambda add, scores, keep: add("shrunk", "Mul", scaled_by(-1e9)(add, scores, keep), 1e-6),
        lambda add, scores, keep: add("squashed", "Tanh", scaled_by(-1e9)(add, scores, keep)),
    ],
)
def test_a_large_constant_that_is_no_mask_stays(masking):
    model = attention(masking)
    assert not soften_masks(model) and model == attention(masking)


def test_a_constant_that_a_mask_shares_keeps_its_value_for_the_other_reader():
    def make(add, _, x):
        return {
            "p": add("softmax", "Softmax", add("masked", "Add", x, np.float32([0, -1e9]))),
            "y": add("y_", "Add", x, x),
        }

    model = models.graph_of([TensorSpec("x", "float32", (2,))], make)
    next(node for node in model.graph.node if node.name == "y_").input[1] = model.graph.initializer[0].name
    assert soften_masks(model)
    assert [onnx.numpy_helper.to_array(weight)[1] for weight in model.graph.initializer] == [-1e9, -1e4]


def guarded(value, first="Relu"):
    def make(add, _, x):
        weights = add("softmax", "Softmax", add("masked", "Add", add("first", first, x), np.float32([0, value])))
        return {"y": add("mended", "Where", add("is_nan", "IsNaN", weights), 0.0, weights)}

    return models.graph_of([TensorSpec("x", "float32", (2,))], make)


def test_a_finite_mask_needs_no_guard_against_nan():
    model = guarded(LOWEST)
    assert soften_masks(model) and [node.op_type for node in model.graph.node] == ["Relu", "Add", "Softmax"]
    assert answers(model, x=np.float32([1, 3])).tolist() == [1, 0]


@pytest.mark.parametrize(("first", "shut"), [("Identity", -np.inf), ("Log", 0)])
def test_the_guard_stays_where_infinity_can_come_from_the_input(first, shut):
    model = guarded(LOWEST, first)
    assert soften_masks(model) and answers(model, x=np.float32([shut, shut])).tolist() == [0, 0]


def test_infinity_stays_where_the_graph_mends_its_nan_and_is_no_overflow():
    model = guarded(-np.inf)
    masked = model.graph.node[1].output[0]
    assert not soften_masks(model)
    assert largest_values(model, [masked], [{"x": np.float32([3, 1])}]) == {masked: 3}


def test_a_masked_transformer_comes_out_as_plain_fp16(tmp_path):
    results = convert(
        attention(scaled_by(LOWEST)), tmp_path, samples=saved_rows(tmp_path, **padded_rows())
    ).manifest.results
    assert (results.verdict, results.engine.precision) == ("checked", "fp16")


def test_a_mask_stays_as_it_is_where_a_row_that_is_masked_whole_counts(tmp_path):
    rows = padded_rows()
    rows["mask"][0] = 0
    export = convert(attention(scaled_by(LOWEST)), tmp_path, precision="fp16", samples=saved_rows(tmp_path, **rows))
    results = export.manifest.results
    assert results.verdict == "checked" and results.engine.precision.startswith("mixed")


@pytest.mark.gpu
def test_a_masked_transformer_is_verified_in_plain_fp16(tmp_path):
    samples = saved_rows(tmp_path, **padded_rows())
    export = convert(attention(scaled_by(LOWEST)), tmp_path, precision="fp16", samples=samples, timing=False)
    assert (export.manifest.results.verdict, export.manifest.results.engine.precision) == ("verified", "fp16")
