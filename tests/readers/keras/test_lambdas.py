import base64
import json
import marshal
from pathlib import Path

import numpy as np
import pytest

from tests.readers.keras import kit
from trtstudio.readers.keras.lambdas.opcodes import PYTHONS

SAVED = [json.loads(line) for line in Path(__file__).with_name("bytecode.jsonl").read_text().splitlines()]
BYTECODE = {entry["python"]: entry["functions"] for entry in SAVED}
X = kit.noise(2, 5, 4)
WANTED = {
    "pixels": X / 127.5 - 1,
    "powers": -(X**2) + 2**X - X // 0.3 + X % 0.4,
    "slices": X[:, 1:-1, ::2] + X[:, 2:, :1] + X[1:, :1, :2],
    "keywords": (X**2).sum(-1, keepdims=True) / X.max(1)[:, None],
    "comparison": X * (X > 0.1) + ((X <= 0) & (X >= -0.5)),
    "sizes": X.reshape(2, 4, 5) * 5**0.5,
    "constants": (X - [0.1, 0.2, 0.3, 0.4]) * np.pi / 2**32 * 1e9,
    "imports": np.concatenate([2 * (X[..., 2:] + abs(X[..., :2])), -X[..., 2:]], 1),
    "closure": X * 0.25 - 3,
}


def model_with(folder, function, version="2.15.0", **config):
    """`function` is a Python function, or what Keras saves for one."""
    if callable(function):
        function = [base64.b64encode(marshal.dumps(function.__code__)).decode(), function.__defaults__, None]
    layer = kit.layer("Lambda", "own", function=function, **{"function_type": "lambda", **config})
    return kit.write(folder / "model.h5", kit.sequential(X.shape[1:], layer), version)


def test_there_is_a_sample_from_every_python_that_is_read():
    assert {python.versions.split()[-1] for python in PYTHONS} <= BYTECODE.keys()


@pytest.mark.parametrize("python", BYTECODE)
def test_arithmetic_is_read_from_any_pythons_bytecode(python, tmp_path):
    for name, wanted in WANTED.items():
        saved = [BYTECODE[python][name], *([[3], [0.25]] if name == "closure" else [None, None])]
        kit.assert_close(kit.answers(model_with(tmp_path, saved), X), wanted)


@pytest.mark.parametrize("python", BYTECODE)
def test_branches_loops_and_side_effects_are_marked(python, tmp_path):
    for name in ("branch", "effect", "loop"):
        (problem,) = kit.scan(model_with(tmp_path, [BYTECODE[python][name], None, None])).problems
        assert (problem.node, problem.treat_name, problem.treat_choices[0]) == ("own", "own", "Identity")
        assert "more than a few steps" in problem.reason


@pytest.mark.parametrize("python", ["2.7", "3.5", "3.6"])
def test_keras_1_writes_the_bytes_as_they_are(python, tmp_path):
    text = base64.b64decode(BYTECODE[python]["pixels"]).decode("raw_unicode_escape")
    for saved in (text, [text, None, None]):
        kit.assert_close(kit.answers(model_with(tmp_path, saved, "1.2.2"), X), WANTED["pixels"])


def test_the_function_is_shown_on_the_graph(tmp_path):
    node = kit.scan(model_with(tmp_path, [BYTECODE["2.7"]["pixels"], None, None])).graph.nodes[-1]
    assert node.attributes["function"] == "lambda x: x / 127.5 - 1.0"


def test_arguments_reach_the_function(tmp_path):
    file = model_with(tmp_path, lambda x, step, gain=1: x[:, step] * gain, arguments={"step": 2, "gain": 4})
    kit.assert_close(kit.answers(file, X), X[:, 2] * 4)


def test_a_global_from_the_authors_program_is_marked_and_can_be_given(tmp_path):
    file = model_with(tmp_path, lambda x: x - MEAN)  # noqa: F821
    (problem,) = kit.scan(file).problems
    assert "'MEAN'" in problem.reason
    assert "--set MEAN=" in problem.advice
    kit.assert_close(kit.answers(file, X, values={"MEAN": "[1, 2, 3, 4]"}), X - [1, 2, 3, 4])


def test_a_lambda_can_be_treated_as_an_activation(tmp_path):
    file = model_with(tmp_path, "own_relu", function_type="function")
    assert "own_relu" in kit.scan(file).problems[0].reason
    kit.assert_close(kit.answers(file, X, treat={"own": "relu"}), np.maximum(X, 0))


def test_nothing_in_a_lambda_is_run(tmp_path):
    def writes(x, path=str(tmp_path / "written")):
        import pathlib

        return x + pathlib.Path(path).write_text("run")

    for function in (writes, lambda x, path=str(tmp_path / "written"): x + len(open(path, "w").name)):  # noqa: PTH123, SIM115
        assert kit.scan(model_with(tmp_path, function)).problems[0].blocking
    assert not (tmp_path / "written").exists()


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n=10**9: x * len([0] * n),
        lambda x, n=10**9: x[:, : n**n**n],
        lambda x, n=10**9: x + np.zeros((n, n)),
        lambda x, n=10**12: x + np.arange(n),
        lambda x: x.__class__.__init__,
    ],
)
def test_a_function_cannot_take_all_memory_or_reach_into_python(function, tmp_path):
    assert kit.scan(model_with(tmp_path, function)).problems[0].blocking


def test_keras_is_not_the_reference_for_a_lambda(tmp_path):
    lowered = kit.lower(model_with(tmp_path, lambda x: x + 1))
    assert lowered.original is None
    assert "Lambda" in lowered.no_original
