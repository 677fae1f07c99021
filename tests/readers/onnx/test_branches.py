"""Inputs that choose a branch, and sizes that must fit the branch that is taken."""

import numpy as np
import pytest

from tests.diagnose.graphs import answers, assert_same, diagnosed, noise, operators, options_of, parsed, read, saved
from tests.rewrite.on_gpu import engine_answers
from trtstudio.core.errors import UserError
from trtstudio.ir.builder import tensor_spec
from trtstudio.readers import open_model

TWO_RATES = """g (float[1, 1, n] x, int64 sr) => (float[1, 1, ?] y) <int64 wide = {16000}> {
    is_wide = Equal (sr, wide)
    y = If (is_wide) <then_branch = t () => (float[1, 1, ?] a) { a = Conv <strides = [128]> (x, long) },
                      else_branch = e () => (float[1, 1, ?] b) { b = Conv <strides = [64]> (x, short) }>
}"""


def two_rates():
    return parsed(TWO_RATES, long=(1, 1, 200), short=(1, 1, 100))


def test_the_rate_is_asked_for_with_a_length_that_fits_both_branches(tmp_path):
    questions = open_model([saved(two_rates(), tmp_path)]).scan(options_of()).questions
    assert [question.flag for question in questions] == ["--input x=1x1x256", "--set sr=16000"]


@pytest.mark.parametrize(("declared", "steps"), [("float sr", "Cast <to = 7> (sr)"), ("int64[1] sr", "Squeeze (sr)")])
def test_a_rate_that_is_cast_or_reshaped_is_asked_for_too(declared, steps, tmp_path):
    text = TWO_RATES.replace("int64 sr", declared).replace("is_wide = Equal (sr", f"n = {steps} is_wide = Equal (n")
    model = parsed(text, long=(1, 1, 200), short=(1, 1, 100))
    assert open_model([saved(model, tmp_path)]).scan(options_of()).questions[-1].flag == "--set sr=16000"


def test_silero_is_proposed_the_length_that_it_is_meant_for(tmp_path):
    text = """g (float[b, n] input, float[2, b, 128] state) => (float[b, n] y, float[2, b, 128] z) {
        y = Relu (input)
        z = Relu (state)
    }"""
    assert open_model([saved(parsed(text), tmp_path)]).scan(options_of()).questions[0].proposal == "1x576"


def test_sizes_that_are_declared_as_0_are_free(tmp_path):
    text = (
        "g (float[0, 8] x) => (float[0, 8] y) <float[0, 8] a, int64[2] s = {0, -1}> { a = Neg (x) y = Reshape (a, s) }"
    )
    x = np.arange(24.0).reshape(3, 8)
    np.testing.assert_array_equal(answers(read(parsed(text), tmp_path, batch=3)[1].model, {"x": x})[0], -x)


def test_only_the_chosen_branch_is_kept(tmp_path):
    scanned, lowered = read(two_rates(), tmp_path, inputs=["x=1x1x128"], values={"sr": "8000"})
    assert (scanned.questions, operators(lowered.model)) == ((), ["Conv"])
    assert "a" in lowered.unneeded and "b" not in lowered.unneeded


def test_a_length_that_the_chosen_branch_cannot_take_is_refused(tmp_path):
    with pytest.raises(UserError, match="x=1x1x256 would fit"):
        read(two_rates(), tmp_path, inputs=["x=1x1x128"], values={"sr": "16000"})


def test_a_choice_between_booleans_runs_as_the_reference(tmp_path):
    model = parsed("g (bool[4] c, bool[4] a, bool[4] b) => (bool[4] y) { y = Where (c, a, b) }")
    sample = {"c": [1, 1, 0, 0], "a": [1, 0, 1, 0], "b": [0, 1, 0, 1]}
    np.testing.assert_array_equal(answers(read(model, tmp_path)[1].model, sample)[0], [1, 0, 0, 1])


@pytest.mark.parametrize("on_gpu", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_stacked_layers_whose_states_are_cut_from_one_input_are_one_engine(on_gpu, tmp_path):
    text = """g (float[1, 1, 16] x, float[1, 2, 16] state) => (float[1, 1, 1, 16] y) <int64[1] one = {1}> {
        first, second = Split <axis = 1, num_outputs = 2> (state)
        steps = LSTM <hidden_size = 16> (x, w, w, "", "", first)
        between = Squeeze (steps, one)
        y = LSTM <hidden_size = 16> (between, w, w, "", "", second)
    }"""
    model = parsed(text, w=(1, 64, 16))
    sample = noise(map(tensor_spec, model.graph.input))
    rewritten, diagnosis = diagnosed(model, tmp_path)
    assert not diagnosis.faults
    assert_same((engine_answers if on_gpu else answers)(rewritten, sample), answers(model, sample), 5e-3)
