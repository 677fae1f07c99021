import numpy as np
import pytest

from tests import models
from trtstudio.diagnose.task import propose_task
from trtstudio.runtime.spec import ClassOutput, TensorSpec

IMAGE, ROW = (None, 3, 16, 16), (None, 12)


def dense(width):
    return lambda add, weight, x: add("dense", "MatMul", add("flat", "Flatten", x), weight(768, width))


def table(width):
    return lambda add, weight, x: add("dense", "MatMul", x, weight(12, width))


def conv(channels):
    return lambda add, weight, x: add("conv", "Conv", x, weight(channels, 3, 1, 1))


def then(op, **attributes):
    return lambda add, _, x: add(op.lower(), op, x, **attributes)


def chain(shape, *steps, name="y"):
    def make(add, weight, x):
        for step in steps:
            x = step(add, weight, x)
        return {name: x}

    return models.graph_of([TensorSpec("x", "float32", shape)], make)


@pytest.mark.parametrize(
    ("shape", "steps", "kind", "reading"),
    [
        (IMAGE, [dense(5), then("Softmax")], "classify", ("probabilities", 1, False)),
        (IMAGE, [dense(5)], "classify", ("logits", 1, False)),
        (IMAGE, [dense(1), then("Sigmoid")], "classify", ("independent", 1, False)),
        (IMAGE, [dense(5), then("ArgMax", axis=1, keepdims=0)], "classify", ("indices", None, False)),
        (IMAGE, [dense(1)], "regress", None),
        (IMAGE, [dense(64), then("LpNormalization")], "embed", None),
        (IMAGE, [conv(4)], "segment", ("logits", 1, True)),
        (IMAGE, [conv(1), then("Sigmoid")], "segment", ("independent", 1, True)),
        (
            IMAGE,
            [conv(16), then("Softmax", axis=1), then("Transpose", perm=[0, 2, 3, 1])],
            "segment",
            ("probabilities", 3, True),
        ),
        (IMAGE, [conv(4), then("ArgMax", axis=1), then("Cast", to=1)], "segment", ("indices", None, True)),
        (IMAGE, [conv(3), then("Tanh")], "raw", None),
        (IMAGE, [conv(1)], "raw", ("logits", 1, True)),
        (ROW, [table(3)], "raw", ("logits", 1, False)),
        (ROW, [table(3), then("LogSoftmax")], "classify", ("logits", 1, False)),
    ],
)
def test_the_task_is_proposed_from_the_last_operators(shape, steps, kind, reading):
    task = propose_task(chain(shape, *steps))
    assert task.kind == kind
    assert [(each.form, each.axis, each.spatial) for each in task.class_outputs] == ([reading] if reading else [])


def test_names_and_the_user_settle_what_the_operators_leave_open():
    assert propose_task(chain(ROW, table(3), name="logits")).kind == "classify"
    assert propose_task(chain(ROW, table(3)), ("a", "b", "c")).kind == "classify"
    assert propose_task(chain(IMAGE, dense(64), name="embedding")).kind == "embed"
    assert propose_task(chain(IMAGE, dense(5)), kind="regress").class_outputs == ()
    assert propose_task(chain(IMAGE, conv(3), then("Tanh")), kind="segment").class_outputs[0].axis == 1


def test_a_detectors_score_for_each_anchor_is_no_class_of_the_picture():
    def make(add, weight, x):
        grids = [add(f"head{n}", "Conv", x, weight(2, 3, 3, 3), strides=[n, n]) for n in (2, 4)]
        rows = [add(f"rows{n}", "Reshape", grid, np.array([1, -1, 1])) for n, grid in enumerate(grids)]
        return {"classificators": add("joined", "Concat", *rows, axis=1)}

    assert propose_task(models.graph_of([TensorSpec("x", "float32", (1, 3, 16, 16))], make)).kind == "raw"


def test_a_map_with_no_axis_of_channels_is_a_mask():
    def second(add, _, x):
        return add("pick", "Gather", x, np.array(1, np.int64), axis=1)

    def squeezed(add, _, x):
        return add("squeeze", "Squeeze", x, np.array([1], np.int64))

    task = propose_task(chain((None, 3, 64, 64), conv(2), then("Softmax", axis=1), second))
    assert (task.kind, task.class_outputs) == ("segment", (ClassOutput("y", "independent", None, True),))
    task = propose_task(chain((None, 3, 64, 64), conv(1), squeezed, name="mask"))
    assert (task.kind, task.class_outputs) == ("segment", (ClassOutput("mask", "logits", None, True),))


def test_a_measurement_beside_the_classes_is_not_read_as_classes():
    def make(add, weight, x):
        classes = add("softmax", "Softmax", add("one", "MatMul", x, weight(12, 4)))
        return {"age": add("other", "MatMul", x, np.ones((12, 1), np.float32)), "kind": classes}

    task = propose_task(models.graph_of([TensorSpec("x", "float32", ROW)], make))
    assert (task.kind, [each.name for each in task.class_outputs]) == ("classify", ["kind"])
