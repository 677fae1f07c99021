import re

import pytest

from tests.diagnose.graphs import between_layers, diagnosed, parsed
from trtstudio.diagnose import causes, rules
from trtstudio.diagnose.survey import Survey
from trtstudio.ir.builder import tensor_spec

# For each rule: the inputs, nodes of which the one called `bad` breaks it, and the cause.
RULES = {
    "suppression": ("float[1, 4, 4] x, float[1, 1, 4] s", "bad = NonMaxSuppression (x, s)", causes.SUPPRESSION),
    "non-zero": ("float[4] x", "bad = NonZero (x)", causes.NON_ZERO),
    "unique": ("float[4] x", "bad = Unique (x)", causes.SELECTION),
    "compress": ("float[4] x, bool[4] keep", "bad = Compress (x, keep)", causes.SELECTION),
    "fourier": ("float[1, 8, 1] x", "bad = DFT (x)", causes.SIGNAL),
    "text": ("string[2] x", "bad = Cast <to = 1> (x)", causes.TEXT),
    "list": ("float[4] x", "bad = SplitToSequence (x)", causes.LIST),
    "classical": ("float[1, 4] x", "bad = ai.onnx.ml.Binarizer (x)", causes.CLASSICAL),
    "tuned": ("float[4] x", "bad = com.microsoft.FastGelu (x)", causes.TUNED),
    "tuned and quantised": ("float[4] x, float s", "bad = com.microsoft.QuantizeLinear (x, s)", causes.QUANTISED),
    "integer product": ("uint8[2, 2] x", "bad = MatMulInteger (x, x)", causes.QUANTISED),
    "unsigned quantisation": ("float[4] x, float scale", "bad = QuantizeLinear (x, scale)", causes.QUANTISED),
    "missing type": ("uint16[4] x", "bad = BitwiseNot (x)", causes.missing_type("uint16")),
    "int8 arithmetic": ("int8[4] x", "moved = Transpose (x) bad = Clip (moved)", causes.missing_type("plain int8")),
    "in place": ("float[1, 1, 4, 2] x", "bad = TensorScatter (x, x)", causes.IN_PLACE),
    "open loop": (
        "int64 most, bool go",
        "bad = Loop (most, go) <body = b (int64 i, bool c) => (bool d, int64 o) { d = Not (c) o = Neg (i) }>",
        causes.OPEN_LOOP,
    ),
    "size from a setting": ("float[6] x, int64[2] size", "n = Abs (size) bad = Reshape (x, n)", causes.SIZED_BY_INPUT),
    "size from the data": ("int64[60] x", "n = ReduceMax (x) bad = Tile (x, n)", causes.COMPUTED_SIZE),
}


def found(inputs, nodes, flavour="rtx"):
    model = parsed(f"g ({inputs}) => () {{ {nodes} }}", domains=["ai.onnx.ml", "com.microsoft"])
    survey = Survey(model, [tensor_spec(value) for value in model.graph.input])
    faults = rules.data_sized(survey) | rules.certain_faults(survey, flavour)
    return {name: fault.cause for name, fault in faults.items()}


@pytest.mark.parametrize(("inputs", "nodes", "cause"), RULES.values(), ids=RULES)
def test_each_rule_marks_its_node_alone(inputs, nodes, cause):
    assert found(inputs, nodes) == {"bad": cause}


def test_only_the_node_at_which_a_size_first_depends_on_the_data_is_marked():
    assert list(found("float[4] x", "bad = NonZero (x) size = Shape (bad) filled = ConstantOfShape (size)")) == ["bad"]


def test_a_size_that_comes_from_a_shape_is_no_fault():
    assert found("float[4] x", "size = Shape (x) filled = ConstantOfShape (size)") == {}


def test_classic_tensorrt_is_left_to_judge_suppression_itself():
    model = parsed("g (float[4] x) => () { bad = NonZero (x) }")
    assert rules.certain_faults(Survey(model, []), "classic") == {}


# Nodes that the real parser or builder refuses, who finds them, and words of the reason.
REFUSED = {
    "missing": ("bad = Det (a) wide = Unsqueeze (bad, last) b = Mul (a, wide)", "parser", "does not have this op"),
    "indices": (
        "p, bad = MaxPool <kernel_shape = [1, 1], storage_order = 1> (a) f = Cast <to = 1> (bad) b = Add (p, f)",
        "parser",
        "where each maximum was",
    ),
    "gaps": ("b = MaxPool <kernel_shape = [9, 9], dilations = [2, 2], pads = [8, 8, 8, 8]> (a)", "parser", "gaps"),
    "antialias": (
        'b = Resize <mode = "linear", antialias = 1, axes = [0, 1, 2, 3]> (a, "", "", size)',
        "parser",
        "resizes or crops",
    ),
    "sums": ('b = ScatterND <reduction = "mul"> (a, place, one)', "parser", "land on the same place"),
    "settings": ("b = LpPool <kernel_shape = [1, 1], p = 3> (a)", "parser", "not with these settings"),
    "training": ("b, m, v = BatchNormalization <training_mode = 1> (a, k, k, k, k)", "parser", "training mode"),
    "axis": (
        "top = ReduceMax <keepdims = 0> (a) axis = Cast <to = 7> (top) b = CumSum (a, axis)",
        "build",
        "computed while the model runs",
    ),
    "too many": (
        "flat = Flatten (a) bad, i = TopK (flat, every) b = Reshape (bad, size)",
        "build",
        "more of the largest values",
    ),
    "type": ("s = Cast <to = 6> (a) bad = MatMul (s, s) b = Cast <to = 1> (bad)", "parser", "this type of number"),
    "growing": (
        """grown = Loop (three, "", a) <body = b (int64 i, bool c, float[] s) => (bool d, float[] t) {
            d = Identity (c) t = Concat <axis = 0> (s, a) }>
        b = ReduceMax (grown, first)""",
        "build",
        "changes its size from turn to turn",
    ),
}
CONSTANTS = """int64[2] last = {2, 3}, int64[4] size = {1, 16, 32, 32}, int64[1, 4] place = {0, 0, 0, 0},
    float[1] one = {1}, int64[1] every = {16384}, int64 three = {3}, int64[1] first = {0}"""


@pytest.mark.parametrize(("middle", "finder", "words"), REFUSED.values(), ids=REFUSED)
def test_tensorrts_own_words_become_a_plain_reason_and_are_kept(tmp_path, middle, finder, words):
    _, diagnosis = diagnosed(between_layers(middle, constants=CONSTANTS, k=(16,)), tmp_path)
    (problem,), (fault,) = diagnosis.inspection.problems, diagnosis.faults.values()
    assert (fault.found_by, words in problem.reason) == (finder, True), problem
    assert problem.detail and problem.node not in ("a", "y") and not problem.blocking


def test_every_reason_and_advice_is_whole_sentences_with_no_jargon():
    known = [value for value in (*vars(causes).values(), *causes._MEANINGS.values()) if isinstance(value, causes.Cause)]
    assert len(known) > 20
    for cause in known:
        for text in (cause.reason, *map(cause.advice, ("before", "between", "after", "no engine"))):
            assert text[0].isupper() and text.endswith(".")
            assert not re.search(r"\b(tensor|parser|initiali[sz]er|opset|plugin|kernel|dtype)s?\b|_|(?<!\()--", text)
