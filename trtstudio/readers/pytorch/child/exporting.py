"""Writes a model as ONNX, with the layer that each node came from.

TorchScript's exporter goes first, as it keeps recurrent layers whole. Dynamo's takes the operators that it lacks.
"""

from __future__ import annotations

import contextlib
import io
import re
import traceback
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx
import onnx.inliner
import torch

from trtstudio.core.errors import UserError
from trtstudio.core.findings import Problem
from trtstudio.core.graph import SourceNode, shape_text
from trtstudio.ir.builder import OPSET
from trtstudio.ir.graph import reads
from trtstudio.readers.pytorch.child import symbolics
from trtstudio.readers.pytorch.child.decomposing import Decomposer
from trtstudio.readers.pytorch.child.loading import examples, named_outputs, words_of
from trtstudio.readers.pytorch.child.naming import layers_by_weights, name_after_layers
from trtstudio.readers.pytorch.child.recorder import MARK, Recorder
from trtstudio.readers.pytorch.child.replay import ScriptReplay
from trtstudio.readers.pytorch.child.squeezing import BatchKeeper, keeping_batch
from trtstudio.readers.pytorch.loader import Exported, ExportRequest, LoadedModel
from trtstudio.readers.pytorch.questions import quantised

_CUT = "Choose “End here” on a layer before it (--output NAME), or change the model's code."
_DECIDES = (
    "The model's Python code reads this result, and goes on by its value. An engine would always go the way that one "
    "sample took."
)
_LACKS = "PyTorch cannot export its operator '{}'."
_PACKS = "PyTorch cannot export a packed sequence as this model uses it."
_UNPACKED = "In the model's code, hand the recurrent layer the sequences themselves, all of one length."


class _Flat(torch.nn.Module):
    """Gives a plain tuple of tensors, and keeps their names."""

    def __init__(self, model: LoadedModel, request: ExportRequest, watched: bool) -> None:
        super().__init__()
        self.model, self._ends, self._squeezes = model.module, request.ends, request.squeezes
        self._decomposer = Decomposer(request.inputs)
        self.recorder = Recorder(model, request.ends) if watched else None
        self.names: list[str] = []  # empty until the model has run to its end
        self.training = False

    def forward(self, *inputs: Any) -> tuple[Any, ...]:
        with self._decomposer, keeping_batch(self._squeezes):
            result = self.recorder.run(inputs, bool(self._ends)) if self.recorder else self.model(*inputs)
        outputs = (
            {end: self.recorder.kept[end] for end in self._ends}
            if self.recorder and self._ends
            else named_outputs(result)
        )
        self.names[:] = outputs
        return tuple(outputs.values())


def export(model: LoadedModel, request: ExportRequest, path: Path) -> Exported:
    with torch.no_grad():
        return _export(model, request, path)


def _export(model: LoadedModel, request: ExportRequest, path: Path) -> Exported:
    flat = _Flat(model, request, watched=not isinstance(model.module, torch.jit.ScriptModule))
    recorder, inputs = flat.recorder, examples(model, request.inputs)
    recorded = recorder.layers if recorder else []
    try:
        proto = _by_tracing(flat, inputs, request)
    except Exception as error:
        if again := _with_squeezes(model, request, recorded):
            return export(model, again, path)
        names = _output_names(model, inputs, request)
        decisions = recorder.decisions if recorder else ()
        if request.ends:
            return _refused(error, recorded, decisions)
        try:
            proto = _by_dynamo(
                model if recorder else replace(model, module=ScriptReplay(model.module)), inputs, request
            )
        except Exception as other:  # the exporter and the model's code may raise anything
            traceback.print_exc()
            blamed = None if decisions else _lacking_in_dynamo(other, recorded)
            return blamed or _refused(error, recorded, decisions)
        flat.names, recorder = names, None
    if recorder and (again := _with_squeezes(model, request, recorded)):
        return export(model, again, path)
    if recorder and recorder.decisions:
        return _refused(None, recorded, recorder.decisions)
    if recorder:
        layers = {layer.name: layer for layer in recorded}
        marks = {node.name: MARK.findall(node.name) for node in proto.graph.node}
        owners = {name: recorded[int(found[-1])].name for name, found in marks.items() if found}
    else:
        layers = {spec.name: SourceNode(spec.name, "Input", role="input") for spec in request.inputs}
        owners = layers_by_weights(proto.graph, model.module, "model.", layers)
    given = {spec.name for spec in request.inputs}
    outputs = request.ends or model.facts.outputs or tuple(name + "_out" * (name in given) for name in flat.names)
    owners = name_after_layers(proto.graph, owners, layers, outputs)
    unused = given - {name for node in proto.graph.node for name in reads(node)}
    watchable = frozenset(layer.name for layer in recorded if recorder and len(layer.shapes) == 1) - given
    onnx.save(proto, path, save_as_external_data=True, location="weights")
    return Exported(layers, (), owners, outputs, tuple(unused), watchable, request.squeezes)


def _two_samples(inputs: tuple[Any, ...], request: ExportRequest) -> tuple[Any, ...]:
    pairs = zip(inputs, request.inputs, strict=True)
    return tuple(torch.cat([it, it]) if 0 in request.free[spec.name] and len(it) == 1 else it for it, spec in pairs)


def _with_squeezes(model: LoadedModel, request: ExportRequest, recorded: Sequence[SourceNode]) -> ExportRequest | None:
    """For a second try, where the model calls a bare `squeeze()` and takes several samples."""
    if request.squeezes or all(layer.op != "squeeze" for layer in recorded):
        return None
    with contextlib.suppress(Exception), BatchKeeper() as keeper:  # the model's own code may raise anything
        model.module(*_two_samples(examples(model, request.inputs), request))
        return replace(request, squeezes=tuple(keeper.axes)) if keeper.axes else None
    return None


def _by_tracing(flat: _Flat, inputs: tuple[Any, ...], request: ExportRequest) -> onnx.ModelProto:
    axes = {name: {axis: f"{name}_{axis}" if axis else "batch" for axis in free} for name, free in request.free.items()}
    symbolics.register()
    torch.onnx.export(
        flat if flat.recorder else torch.jit.trace(flat, inputs, check_trace=False),
        inputs,
        written := io.BytesIO(),
        dynamo=False,
        opset_version=OPSET,
        do_constant_folding=False,  # which would hide each batch normalisation in its convolution
        input_names=[spec.name for spec in request.inputs],
        dynamic_axes=axes,
    )
    return onnx.load_model_from_string(written.getvalue())


def _output_names(model: LoadedModel, inputs: tuple[Any, ...], request: ExportRequest) -> list[str]:
    """Raises UserError where the fault is not the exporter's, since the model does not run at all."""
    plain = _Flat(model, request, watched=bool(request.ends))
    try:
        plain(*inputs)
    except UserError:
        raise
    except NameError as error:
        raise UserError(
            f"The model's code uses {error.name}, and the line that sets it was not run, as it may read data or train. "
            f"Write that value into the Python file itself, as in {error.name} = 3."
        ) from error
    except Exception as error:
        given = " with ".join(f"{spec.name}={shape_text(spec.opt_shape)}" for spec in request.inputs)
        raise UserError(
            f"The model does not run on {given}. Give the size that it was trained on. PyTorch says: {words_of(error)}."
        ) from error
    return plain.names


def _by_dynamo(model: LoadedModel, inputs: tuple[Any, ...], request: ExportRequest) -> onnx.ModelProto:
    free = [request.free[spec.name] for spec in request.inputs]

    def exported(given: tuple[Any, ...], first_free: int) -> Any:
        shapes = tuple({axis: torch.export.Dim.AUTO for axis in axes if axis >= first_free} for axes in free)
        return torch.export.export(_Flat(model, request, watched=False), given, dynamic_shapes=(shapes,), strict=False)

    program = exported(_two_samples(inputs, request), 0)  # it takes a size of 1 to be fixed
    taken = [node.meta["val"] for node in program.graph.find_nodes(op="placeholder")[-len(inputs) :]]
    if any(0 in axes and str(it.shape[0]) == "2" for it, axes in zip(taken, free, strict=True)):
        program = exported(inputs, 1)  # the model's code fixes the batch
    names = [spec.name for spec in request.inputs]
    proto: onnx.ModelProto = torch.onnx.export(
        program, input_names=names, opset_version=OPSET, optimize=False, verbose=False
    ).model_proto
    return onnx.inliner.inline_local_functions(proto) if proto.functions else proto


def _lacking_in_dynamo(error: Exception, recorded: Sequence[SourceNode]) -> Exported | None:
    """The tracer stops at the first operator that it lacks, which may be one that Dynamo has."""
    found = re.search(r"No ONNX function found for <OpOverload\(op='\w+\._?(\w+?)(_ex)?'", str(error))
    if not found or not (layer := next((it for it in recorded if it.op.removeprefix("special_") == found[1]), None)):
        return None
    problem = Problem(layer.name, layer.op, _LACKS.format(layer.op), _CUT, found[0], blocking=True)
    return Exported({it.name: it for it in recorded}, (problem,))


def _refused(error: Exception | None, recorded: Sequence[SourceNode], decisions: Sequence[str]) -> Exported:
    layers = {layer.name: layer for layer in recorded}
    if error is None or decisions:
        problems = [Problem(name, layers[name].op, _DECIDES, _CUT, blocking=True) for name in dict.fromkeys(decisions)]
        return Exported(layers, tuple(problems))
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    node = next((it.f_locals["node"] for it in frames[::-1] if it.f_code.co_name == "_run_symbolic_function"), None)
    if node is None and (layer := next((it for it in recorded if it.op == "pack_padded_sequence"), None)):
        return Exported(layers, (Problem(layer.name, layer.op, _PACKS, _UNPACKED, words_of(error), blocking=True),))
    if node is None:
        raise UserError(f"PyTorch cannot export the model. It says: {words_of(error)}.") from error
    if node.kind().startswith("quantized::"):
        raise quantised("The model") from error
    operator = node.pyname() if node.kind() == "prim::PythonOp" else node.kind().removeprefix("aten::")
    reason = _LACKS.format(operator)
    if not (marks := MARK.findall(node.scopeName())):
        raise UserError(f"{reason} Give the model's weights with its Python file instead.") from error
    layer = recorded[int(marks[-1])]
    return Exported(layers, (Problem(layer.name, layer.op, reason, _CUT, words_of(error), blocking=True),))
