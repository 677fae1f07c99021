"""The passes of the rewrite stage, and their order."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import onnx

from trtstudio.core.findings import Change
from trtstudio.ir.graph import Editor
from trtstudio.ir.lowered import Lowered
from trtstudio.ir.passes import Pass, PassContext, Property
from trtstudio.ir.provenance import all_nodes
from trtstudio.ir.shapes import Shapes
from trtstudio.rewrite import (
    decode,
    dtypes,
    fold,
    fourier,
    fuse,
    image_input,
    layer_norm,
    loops,
    operators,
    sequences,
    stem,
    substitutes,
)
from trtstudio.rewrite.decompositions import decompose, unsupported_nodes
from trtstudio.rewrite.dequantize import round_in_floats
from trtstudio.rewrite.names import normalise
from trtstudio.rewrite.prune import prune
from trtstudio.rewrite.transposes import cancel_transposes


class PassGroup(NamedTuple):
    passes: Sequence[Pass]
    when: Callable[[PassContext], object] | None = None
    repeats: bool = False  # for as long as its first pass changes the graph
    export_only: bool = False  # it needs the image preprocessing and the task to be chosen


def _edit(function: Callable[[Editor, Shapes], list[Change] | None]) -> Callable[[PassContext], None]:
    def run(context: PassContext) -> None:
        editor = Editor(context.model)
        context.lowered.changes += function(editor, context.shapes) or []
        editor.finish()

    return run


def _holds(*op_types: str) -> Callable[[PassContext], bool]:
    return lambda context: any(node.op_type in op_types for node in all_nodes(context.model.graph))


def _infer_shapes(context: PassContext) -> None:
    context.shapes = Shapes(context.model)


def _inline_branches(context: PassContext) -> None:
    if _holds("If")(context):
        _edit(fold.inline_settled_branches)(context)


NORMALISED, PRUNED, DECOMPOSED, INFERRED, FOLDED, INFERENCE_ONLY = Property
_CLEAN, _KNOWN = NORMALISED | PRUNED, INFERRED | FOLDED
_INFER = Pass(_infer_shapes, NORMALISED, ensures=INFERRED, breaks=FOLDED)
_FOLD = _INFER, Pass(_inline_branches, _CLEAN | INFERRED), Pass(_edit(fold.fold_constants), _CLEAN | INFERRED, FOLDED)
_DECOMPOSE = Pass(lambda c: decompose(c.model, unsupported_nodes(c.model)), _CLEAN, DECOMPOSED, breaks=_KNOWN)
_DROP_STATES = Pass(_edit(loops.drop_idle_states), _CLEAN, breaks=FOLDED)
_TRIP_COUNTS = Pass(_edit(loops.infer_trip_counts), _CLEAN | _KNOWN, breaks=_KNOWN)
_UNPACK = Pass(_edit(sequences.unpack_sequences), _CLEAN | _KNOWN, breaks=_KNOWN)
_CARRY = Pass(_edit(dtypes.carry_missing_types), _CLEAN | INFERRED | DECOMPOSED, breaks=_KNOWN)
_RETYPE = Pass(_edit(dtypes.retype_interface), _CLEAN, breaks=_KNOWN)
_SUBSTITUTE = Pass(_edit(substitutes.substitute), _CLEAN | _KNOWN, breaks=_KNOWN)
_FOURIER = Pass(_edit(fourier.write_as_products), _CLEAN | _KNOWN, breaks=_KNOWN)
_LAYER_NORMS = Pass(_edit(layer_norm.fuse_layer_norms), _CLEAN | INFERRED, breaks=_KNOWN)
_WIDEN_CELLS = Pass(_edit(loops.widen_small_cells), _CLEAN | INFERRED, breaks=_KNOWN)

PASSES = (
    PassGroup([Pass(lambda c: normalise(c.model), Property(0), NORMALISED)]),
    PassGroup([Pass(lambda c: prune(c.model), NORMALISED, PRUNED)]),
    PassGroup([_DECOMPOSE], repeats=True),
    PassGroup(_FOLD),
    PassGroup([Pass(_edit(round_in_floats), _CLEAN | _KNOWN, breaks=_KNOWN), *_FOLD], _holds("QuantizeLinear")),
    PassGroup([_UNPACK, *_FOLD], _holds(*sequences.MAKERS), repeats=True),
    PassGroup([_DROP_STATES, *_FOLD, _TRIP_COUNTS, *_FOLD, _DROP_STATES, *_FOLD], _holds("Loop")),
    PassGroup([_SUBSTITUTE, *_FOLD], _holds(*substitutes.OPERATORS), repeats=True),
    PassGroup([_FOURIER, *_FOLD], _holds(*fourier.OPERATORS), repeats=True),
    PassGroup([_INFER, _CARRY, _RETYPE, *_FOLD], lambda c: dtypes.has_missing_types(c.shapes)),
    PassGroup([Pass(_edit(operators.rewrite_operators), _CLEAN | INFERRED, INFERENCE_ONLY, breaks=_KNOWN)]),
    PassGroup([_INFER, _LAYER_NORMS], lambda c: _holds("ReduceMean")(c) and _holds("Sqrt", "Pow")(c)),
    PassGroup([_INFER, _WIDEN_CELLS], _holds("Loop", "Scan", "GRU", "LSTM", "RNN")),
    PassGroup([_INFER, Pass(_edit(cancel_transposes), _CLEAN | INFERRED, breaks=_KNOWN)], _holds("Transpose")),
    PassGroup([Pass(_edit(fuse.fuse_into_convolutions), _CLEAN | INFERENCE_ONLY)]),
    PassGroup([Pass(lambda c: image_input.add_image_input(c.lowered), NORMALISED, breaks=_KNOWN)], export_only=True),
    PassGroup([Pass(lambda c: decode.add_decoding(c.lowered), NORMALISED, breaks=_KNOWN | PRUNED)], export_only=True),
    PassGroup([Pass(lambda c: stem.widen_stems(c.model), NORMALISED, breaks=_KNOWN)], export_only=True),
)


def run_pass(step: Pass, context: PassContext) -> bool:
    """Say whether it changed the graph. What a pass leaves unused in a pruned graph is removed here."""
    before = context.fingerprint
    step.run(context)
    if context.refresh() and PRUNED in step.requires:
        prune(context.model)
        context.refresh()
    return context.fingerprint != before


def run_passes(lowered: Lowered, export_only: bool) -> None:
    context = PassContext(lowered)
    for group in (group for group in PASSES if group.export_only == export_only):
        while group.when is None or group.when(context):
            if not run_pass(group.passes[0], context) and group.repeats:
                break
            for step in group.passes[1:]:
                run_pass(step, context)
            if not group.repeats:
                break


def simplify(model: onnx.ModelProto) -> list[Change]:
    """Leave a smaller graph with the same answers, and return the repairs that a user would want to know of.

    Inputs and outputs keep their names and order, and their types unless TensorRT lacks them.
    """
    run_passes(lowered := Lowered(model, (), batched=False), export_only=False)
    return lowered.changes
