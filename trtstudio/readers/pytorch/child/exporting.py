"""Writes a model as ONNX, with the layer that each node came from."""

from __future__ import annotations

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
import torch

from trtstudio.core.errors import UserError
from trtstudio.ir.builder import OPSET
from trtstudio.ir.graph import reads
from trtstudio.readers.pytorch.calls import Exported
from trtstudio.readers.pytorch.child.loading import examples, named_outputs, words_of
from trtstudio.readers.pytorch.child.naming import name_after_layers
from trtstudio.readers.pytorch.child.recorder import MARK, Recorder
from trtstudio.readers.pytorch.loader import LoadedModel
from trtstudio.runtime.spec import TensorSpec


class _Recorded(torch.nn.Module):
    def __init__(self, model: LoadedModel) -> None:
        super().__init__()
        self.model, self.recorder, self.names = model.module, Recorder(model), ()

    def forward(self, *inputs: Any) -> tuple[Any, ...]:
        outputs = named_outputs(self.recorder.run(inputs))
        self.names = tuple(outputs)
        return tuple(outputs.values())


def export(
    model: LoadedModel, inputs: Sequence[TensorSpec], free: Mapping[str, tuple[int, ...]], path: Path
) -> Exported:
    recorded, written = _Recorded(model).eval(), io.BytesIO()
    try:
        with torch.no_grad():
            torch.onnx.export(
                recorded,
                examples(model, inputs),
                written,
                dynamo=False,
                opset_version=OPSET,
                do_constant_folding=False,
                input_names=[spec.name for spec in inputs],
                dynamic_axes={name: {a: f"{name}_{a}" if a else "batch" for a in axes} for name, axes in free.items()},
            )
    except Exception as error:
        raise UserError(f"PyTorch cannot export the model. It says: {words_of(error)}.") from error
    proto, layers = onnx.load_model_from_string(written.getvalue()), recorded.recorder.layers
    marks = {node.name: MARK.findall(node.name) for node in proto.graph.node}
    owners = {name: layers[int(found[-1])].name for name, found in marks.items() if found}
    outputs = model.facts.outputs or recorded.names
    by_name = {layer.name: layer for layer in layers}
    owners = name_after_layers(proto.graph, owners, by_name, outputs)
    onnx.save(proto, path, save_as_external_data=True, location="weights", convert_attribute=False)
    used = {name for node in proto.graph.node for name in reads(node)}
    return Exported(by_name, owners, outputs, unused=tuple(spec.name for spec in inputs if spec.name not in used))
