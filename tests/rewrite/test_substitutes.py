"""Operators that TensorRT lacks become ones that it has, with ONNX Runtime's answers."""

import numpy as np
import pytest

from tests.diagnose.graphs import answers, assert_same, diagnosed, noise, parsed
from tests.rewrite.on_gpu import engine_answers
from trtstudio.ir.builder import tensor_spec

RANDOM = np.random.default_rng(0)
IMAGE, TEXT = "float[2, 3, 9, 8] x", "float[2, 5, 8] x"
f, u8, i8 = np.float32, np.uint8, np.int8
CONSTANTS = {
    "v": (8,),
    "b": (8,),
    "m": (8, 8),
    "qkv": (8, 24),
    "qb": (24,),
    "kernel": (4, 3, 3, 3),
    "table": (256, 8),
    "size": [2, 3, 4, 11],
    "factors": f([1, 1, 0.7, 0.4]),
    "image": [7, 6],
    "block": [2, 3],
    "nought": f(0),
    "rows": [[1], [0], [1]],
    "three": (3, 5, 8),
    "places": RANDOM.integers(-5, 5, (2, 5, 8)),
    "mask": np.int32([[1, 1, 0, 1, 0], [1] * 5]),
    "lengths": np.int32([3, 5]),
    "s": f(0.0313),
    "t": f(0.171),
    "z": u8(121),
    "signed": i8(-3),
    "steps": f([0.011, 0.023, 0.007, 0.013]),
    "zeros": i8([0] * 4),
    "bias": np.int32([90, -400, 7, 0]),
    "qk": RANDOM.integers(-60, 60, (4, 3, 3, 3), i8),
    "qm": RANDOM.integers(-60, 60, (8, 4), i8),
}
CASES = {
    "unpooling": (
        IMAGE,
        "r = Relu (x) p, y = MaxPool <kernel_shape = [3, 2], strides = [2, 2], pads = [1, 0, 1, 0]> (r)",
    ),
    "gaps": (IMAGE, "y = MaxPool <kernel_shape = [3, 3], dilations = [2, 1], strides = [3, 2], ceil_mode = 1> (x)"),
    "antialias": (IMAGE, 'y = Resize <mode = "cubic", antialias = 1> (x, "", "", size)'),
    "antialias by factors": (IMAGE, 'y = Resize <mode = "linear", antialias = 1> (x, "", factors)'),
    "fold": ("float[2, 12, 16] x", "y = Col2Im <strides = [2, 1], pads = [1, 0, 0, 0]> (x, image, block)"),
    "sum into rows": (TEXT, 'y = ScatterND <reduction = "add"> (x, rows, three)'),
    "sum of elements": (TEXT, 'y = ScatterElements <axis = 1, reduction = "add"> (x, places, x)'),
    "largest of elements": (TEXT, 'y = ScatterElements <axis = -1, reduction = "max"> (x, places, x)'),
    "under a mask": (
        TEXT,
        """low = Less (x, nought) at = NonZero (low) list = Transpose (at) count = Shape <end = 1> (list)
        fill = Expand (s, count) y = ScatterND (x, list, fill)""",
    ),
    "gelu": (TEXT, "a = @BiasGelu (x, b) c = @FastGelu (a, v) d = @QuickGelu (c) y = @Gelu (d)"),
    "norms": (
        TEXT,
        """a, mean, deviation, sum = @SkipLayerNormalization (x, x, v, b, b)
        c = @SkipSimplifiedLayerNormalization (a, sum, v) y = SimplifiedLayerNormalization (c, b)""",
    ),
    "bert": (
        "int32[2, 5] x",
        """e, n = @EmbedLayerNormalization (x, mask, table, table, table, v, b)
        a = @Attention <num_heads = 2> (e, qkv, qb, mask) y = @Attention <num_heads = 4> (a, qkv, qb, lengths)""",
    ),
    "causal": (TEXT, "y = @Attention <num_heads = 2, unidirectional = 1> (x, qkv, qb, mask)"),
    "heads": (TEXT, "n = Neg (x) y = @MultiHeadAttention <num_heads = 2, scale = 0.3> (x, n, x, qb, mask)"),
    "product": (TEXT, "y = @FusedMatMul <transB = 1, alpha = 0.5> (x, x)"),
    "convolution": (IMAGE, 'y = @FusedConv <activation = "LeakyRelu", activation_params = [0.2]> (x, kernel)'),
    "dynamic": (
        TEXT,
        """q, step, at = DynamicQuantizeLinear (x) p = MatMulInteger (q, qm, at, zeros)
        r = Cast <to = 1> (p) y = Mul (r, step)""",
    ),
    "dynamic convolution": (
        IMAGE,
        "q, step, at = DynamicQuantizeLinear (x) y = ConvInteger <pads = [1, 1, 1, 1]> (q, qk, at)",
    ),
    "joined dynamic": (TEXT, "y = @DynamicQuantizeMatMul (x, qm, steps, zeros, steps)"),
    "static": (
        IMAGE,
        """q = QuantizeLinear (x, s, z) c = QLinearConv <pads = [1, 1, 1, 1]> (q, s, z, qk, steps, zeros, t, z, bias)
        p = MaxPool <kernel_shape = [2, 2]> (c) a = @QLinearAdd (p, t, z, p, s, z, t, z)
        j = @QLinearConcat <axis = 1> (t, z, a, t, z, p, s, z) y = DequantizeLinear (j, t, z)""",
    ),
    "signed": (
        "float[2, 8] x",
        """q = QuantizeLinear (x, s, signed) d = @QGemm (q, s, signed, qm, steps, zeros, bias, t, signed)
        y = DequantizeLinear (d, t, signed)""",
    ),
}


@pytest.mark.parametrize("on_gpu", [False, pytest.param(True, marks=pytest.mark.gpu)])
@pytest.mark.parametrize(("inputs", "nodes"), CASES.values(), ids=CASES)
def test_it_is_one_engine_with_the_same_answers(inputs, nodes, on_gpu, tmp_path):
    text = f"g ({inputs}) => (y) {{ {nodes.replace('@', 'com.microsoft.')} }}"
    model = parsed(text, domains=["com.microsoft"], **CONSTANTS)
    sample = noise(map(tensor_spec, model.graph.input))
    rewritten, diagnosis = diagnosed(model, tmp_path)
    assert not diagnosis.faults
    assert_same(answers(rewritten, sample), answers(model, sample))
    if on_gpu:  # where TF32 may move a quantised value by one level, and a sum that takes it twice by two
        assert_same(engine_answers(rewritten, sample), answers(model, sample), 3e-2)
