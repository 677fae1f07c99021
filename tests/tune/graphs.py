"""Models for which a precision or a shape matters."""

import numpy as np
import onnx

from tests import models
from trtstudio.runtime.spec import TensorSpec

LOWEST = np.finfo(np.float32).min


def attention(masking, length=8):
    """`masking(add, scores, keep)` shuts out the scores where `keep`, which is 1 or 0, is 0."""

    def make(add, weight, x, mask):
        query, key, value = (add(name, "MatMul", x, weight(32, 32, gain=0.3)) for name in ("query", "key", "value"))
        scores = add("scores", "MatMul", query, add("turned", "Transpose", key, perm=[0, 2, 1]))
        keep = add("keep", "Unsqueeze", add("as_float", "Cast", mask, to=onnx.TensorProto.FLOAT), np.int64([1]))
        mixed = add("mixed", "MatMul", add("softmax", "Softmax", masking(add, scores, keep)), value)
        return {"y": add("last", "MatMul", mixed, weight(32, 32))}

    inputs = [TensorSpec("x", "float32", (1, length, 32)), TensorSpec("mask", "int32", (1, length))]
    return models.graph_of(inputs, make)


def padded_rows(count=4, length=8):
    rng = np.random.default_rng(0)
    mask = np.arange(length) < rng.integers(2, length, (count, 1))
    return {"x": rng.standard_normal((count, length, 32), np.float32), "mask": mask.astype(np.int32)}


def scaled_by(value):
    def masking(add, scores, keep):
        return add("masked", "Add", scores, add("penalty", "Mul", add("dropped", "Sub", 1.0, keep), value))

    return masking


def filled_with(value):
    def masking(add, scores, keep):
        return add("masked", "Where", add("is_kept", "Cast", keep, to=onnx.TensorProto.BOOL), scores, value)

    return masking


def huge_sums(gain=6e4):
    """Its values pass 65,504 between `up` and `down`. Its rounding averages out, so eight bits are enough."""

    def make(add, weight, x):
        x = add("relu1", "Relu", add("first", "Conv", x, weight(16, 8, 3, 3), pads=[1] * 4))
        x = add("relu2", "Relu", add("up", "Conv", x, weight(64, 16, 3, 3, gain=gain), pads=[1] * 4))
        x = add("down", "Conv", x, np.abs(weight(16, 64, 3, 3, gain=0.6 / gain)), pads=[1] * 4)
        return {"y": add("last", "Conv", x, np.abs(weight(4, 16, 1, 1)))}

    return models.graph_of([TensorSpec("x", "float32", (1, 8, 16, 16))], make)


def saved_rows(folder, **arrays):
    np.savez(folder / "rows.npz", **arrays)
    return (folder / "rows.npz",)


def pictures(folder):
    return saved_rows(folder, x=np.random.default_rng(0).standard_normal((4, 8, 16, 16), np.float32))
