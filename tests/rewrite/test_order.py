"""The passes' order gives each what it requires, and what they promise is true."""

from pathlib import Path

import pytest

from tests.diagnose.graphs import parsed
from trtstudio.core.options import Options
from trtstudio.ir.graph import all_graphs, needed_nodes
from trtstudio.ir.lowered import Lowered
from trtstudio.ir.passes import Property
from trtstudio.ir.provenance import all_nodes
from trtstudio.pipeline.rewrite import rewrite
from trtstudio.readers import open_model
from trtstudio.rewrite import simplify
from trtstudio.rewrite.decompositions import unsupported_nodes

EXAMPLES = Path(__file__).resolve().parents[2] / "resources" / "examples"
AWKWARD = """g (double[2, 4] x, int64 n) => (float[2, 3] y) <int64 zero = {0}, int64[2] size = {3, 2}, bool yes = {1},
    int64[3] signals = {3, 2, 1}> {
    scale = Constant <value_float = 0.5> ()
    unused = Neg (x)
    squared = Mul (x, x)
    single = Cast <to = 1> (squared)
    levels = QuantizeLinear (single, scale)
    rounded = DequantizeLinear (levels, scale)
    list = SequenceConstruct (rounded, single)
    first = SequenceAt (list, zero)
    kept = Dropout (first)
    summed = Loop (n, yes, kept) <body = b (int64 i, bool go, float[2, 4] a) => (bool more, float[2, 4] next) {
        more = Identity (go)
        next = Add (a, kept)
    }>
    chosen = If (yes) <then_branch = t () => (float[4, 2] turned) { turned = Transpose <perm = [1, 0]> (summed) },
                       else_branch = e () => (float[4, 2] other) { other = Transpose <perm = [1, 0]> (kept) }>
    cropped = CenterCropPad (chosen, size)
    waves = Reshape (cropped, signals)
    spectrum = DFT <axis = 1, inverse = 1> (waves)
    pooled = MaxPool <kernel_shape = [2]> (spectrum)
    real = Reshape (pooled, size)
    root = Sqrt (real)
    mean = ReduceMean (root)
    centred = Sub (real, mean)
    y = Transpose <perm = [1, 0]> (centred)
}"""


def after(step, held):
    assert step.requires in held, f"{step.run} lacks {step.requires & ~held}"
    return held & ~step.breaks | step.ensures


def test_every_requirement_is_ensured_earlier_and_not_broken_since():
    held = Property(0)
    for group in simplify.PASSES:
        before = held
        for step in [*group.passes] * (1 + group.repeats):
            held = after(step, held)
        if group.when:  # it may be left out
            held &= before


def true_of(context):
    graphs, nodes = all_graphs(context.model.graph), list(all_nodes(context.model.graph))
    results = [name for node in nodes for name in node.output if name]
    kinds = {node.op_type for node in nodes}
    unique = len(set(results)) == len(results) and len({node.name for node in nodes}) == len(nodes)
    computed = [node for node in nodes if node.op_type != "Identity"]
    return {
        Property.NORMALISED: unique and "Constant" not in kinds and not any(body.initializer for body in graphs[1:]),
        Property.PRUNED: all(len(needed_nodes(g.node, [v.name for v in g.output])) == len(g.node) for g in graphs),
        Property.DECOMPOSED: not unsupported_nodes(context.model),
        Property.INFERRED: all(name in context.shapes.types for name in results),
        Property.FOLDED: not any(all(name in context.shapes.values for name in node.output) for node in computed),
        Property.INFERENCE_ONLY: "Dropout" not in kinds,
    }


@pytest.fixture
def ran(monkeypatch):
    """Checks the graph after every pass, and lists those that ran."""
    run_pass, steps, held = simplify.run_pass, [], Property(0)

    def checked(step, context):
        nonlocal held
        before = context.model.SerializeToString()
        changed = run_pass(step, context)
        assert changed == (context.model.SerializeToString() != before)
        ends_repeats = not changed and any(group.repeats and group.passes[0] is step for group in simplify.PASSES)
        held, facts = after(step, held) | (held if ends_repeats else Property(0)), true_of(context)
        assert [claim for claim in held if not facts[claim]] == []
        steps.append(step)
        return changed

    monkeypatch.setattr(simplify, "run_pass", checked)
    return steps


def test_each_general_pass_keeps_its_promises(ran):
    simplify.run_passes(Lowered(parsed(AWKWARD), (), batched=False), export_only=False)
    assert set(ran) == {step for group in simplify.PASSES if not group.export_only for step in group.passes}


@pytest.mark.parametrize("file", ["detector/shapes-yolo.cfg", "classifier/shapes.h5"])
def test_the_promises_hold_on_the_examples(ran, file):
    rewrite(open_model([EXAMPLES / file]).lower(Options()), Options())
    assert ran[-1] is simplify.PASSES[-1].passes[-1]
