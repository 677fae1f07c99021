"""Layer normalisation as each framework spells it."""

import numpy as np
import pytest

from tests.diagnose.graphs import operators, parsed
from tests.rewrite.simplifying import simplified

CENTRED = "mean = ReduceMean (x, axes)  centred = Sub (x, mean)"
VARIANCE = "squared = Mul (centred, centred)  variance = ReduceMean (squared, axes)"
ROOT = "padded = Add (variance, epsilon)  root = Sqrt (padded)"
AFFINE = "scaled = Mul (unit, gamma)  y = Add (scaled, beta)"
AS_BATCH_NORM = """inverse = Reciprocal (root)  factor = Mul (inverse, gamma)  scaled = Mul (x, factor)
    moved = Mul (mean, factor)  offset = Sub (beta, moved)  y = Add (scaled, offset)"""
PLAIN = f"{CENTRED} {VARIANCE} {ROOT} unit = Div (centred, root) {AFFINE}"
SPELLINGS = {
    "PyTorch": PLAIN.replace("Mul (centred, centred)", "Pow (centred, two)"),
    "TensorFlow": f"{CENTRED} {VARIANCE} {ROOT} {AS_BATCH_NORM}",
    "Flax": f"""mean = ReduceMean (x, axes)  squared = Mul (x, x)  second = ReduceMean (squared, axes)
        twice = Mul (mean, mean)  rough = Sub (second, twice)  variance = Max (rough, zero) {ROOT} {AS_BATCH_NORM}""",
    "a power": f"""{CENTRED} {VARIANCE} padded = Add (epsilon, variance)  inverse = Pow (padded, power)
        y = Mul (inverse, centred)""",
}


def graph(text, axes=(-1,), weights=(6,), shape="2, 6, 6"):
    numbers = {"epsilon": 0.1, "two": 2, "zero": 0, "power": -0.5}
    constants = {name: np.float32(value) for name, value in numbers.items()}
    head = f"g (float[{shape}] x) => (float[{shape}] y)"
    return parsed(f"{head} {{ {text} }}", gamma=weights, beta=weights, axes=np.array(axes), **constants)


@pytest.mark.parametrize("name", SPELLINGS)
def test_each_spelling_becomes_one_node(name):
    simplified(model := graph(SPELLINGS[name]), builds=True)
    assert operators(model) == ["LayerNormalization"]


@pytest.mark.parametrize(
    ("axes", "weights", "shape"), [([1], (6, 1), "2, 6, 6"), ([0, 2, 3], (1, 1, 6, 1), "1, 4, 6, 1")]
)
def test_any_one_axis_may_hold_the_features(axes, weights, shape):
    simplified(model := graph(PLAIN, axes, weights, shape), builds=True)
    assert [kind for kind in operators(model) if kind not in ("Transpose", "Reshape")] == ["LayerNormalization"]


def test_weights_along_another_axis_stay_outside():
    simplified(model := graph(PLAIN, weights=(6, 1)))
    assert operators(model) == ["LayerNormalization", "Mul", "Add"]


@pytest.mark.parametrize(
    "model",
    [
        graph(PLAIN, axes=[1, 2]),
        graph(PLAIN.replace(ROOT, "deviation = Sqrt (variance)  root = Add (deviation, epsilon)")),
        graph(PLAIN.replace("Div (centred, root)", "Div (x, root)")),
        graph(PLAIN.replace("Mul (centred, centred)", "Mul (x, x)")),
    ],
)
def test_what_only_looks_like_one_is_left(model):
    simplified(model)
    assert "LayerNormalization" not in operators(model)
