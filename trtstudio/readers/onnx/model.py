"""An ONNX file as a source model."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import onnx

from trtstudio.core.errors import UserError
from trtstudio.core.findings import Change, Inspection, Support
from trtstudio.core.formats import FileKind
from trtstudio.core.graph import SourceGraph
from trtstudio.core.options import Options
from trtstudio.ir.builder import value_info
from trtstudio.ir.lowered import FOREIGN_DOMAIN, Lowered
from trtstudio.ir.provenance import all_nodes, sources_of
from trtstudio.ir.shapes import SMALL, Sizes
from trtstudio.readers.base import DROPOUT, Scanner
from trtstudio.readers.inputs import known_sizes
from trtstudio.readers.onnx import branches, dropout, external, file, prepare, sizes, validity
from trtstudio.readers.onnx.drawing import source_nodes
from trtstudio.readers.onnx.hub_settings import hub_files, hub_shapes, with_hub_settings
from trtstudio.readers.onnx.interface import OnnxInterface
from trtstudio.rewrite.heads.yolo_metadata import exported_shapes
from trtstudio.rewrite.names import normalise

_WIDENED = "The model's 16-bit floats are read as 32-bit ones, inputs and outputs too. Choose FP16 for a 16-bit engine."


def open_model(files: Mapping[Path, FileKind]) -> Scanner:
    if len(files) > 1:
        raise UserError(f"{' and '.join(path.name for path in files)} are separate models. Convert them one at a time.")
    return partial(OnnxScan, next(iter(files)))


class OnnxScan:
    """The model with the options applied. Its large weights are not touched until it is lowered."""

    def __init__(self, path: Path, options: Options) -> None:
        self.path, self.options = path, options
        self.model = model = file.load(path)
        if any(node.domain == FOREIGN_DOMAIN for node in all_nodes(model.graph)):
            raise UserError(f"{path.name} holds a part that only TensorFlow can run. Open the model that it came from.")
        stores = [external.locate(tensor, path).file for tensor in file.tensors(model) if external.is_external(tensor)]
        description = _describe(model)
        changes = [Change(_WIDENED)] if prepare.has_halves(model) else []
        prepare.widen_types(model)
        prepare.drop_declarations(model)
        prepare.name_nodes(model)
        self._read_weights(large=False)
        normalise(model)
        nodes = source_nodes(model.graph)
        results = {node.name: tuple(node.output) for node in all_nodes(model.graph)}
        makers = {name: node for node, names in results.items() for name in names}
        changes += prepare.change_opset(model, path)
        if dropping := dropout.apply_choice(model, options.values):
            options = replace(options, values={key: it for key, it in options.values.items() if key != DROPOUT.subject})
        changes += prepare.make_runnable(model)

        interface = OnnxInterface(model, options)
        given = interface.given or exported_shapes(model, options.first_size) or hub_shapes(model.graph, path, options)
        inputs = sizes.settle_inputs(model.graph, given, options.first_size)
        found = Sizes(model, inputs)
        validity.check_types(model, found.opt, path)
        sizes.require_fit(model, inputs, found)
        sizes.require_tensors_within_limit(model, found)
        makers |= {name: sources_of(node)[0] for node in model.graph.node for name in node.output}
        outputs = [found.spec(value.name) for value in model.graph.output]
        needed = {*sources_of(*all_nodes(model.graph)), *(makers.get(spec.name, spec.name) for spec in inputs)}
        support: dict[str, Support] = {node.name: "unneeded" for node in nodes if node.name not in needed}
        for place, node in enumerate(nodes):
            shapes = (known_sizes(found.spec(name)) for name in results.get(node.name, [node.name]) if name)
            nodes[place] = replace(node, shapes=() if node.name in support else tuple(shapes))
        asks = DROPOUT.subject not in self.options.values and not needed.isdisjoint(dropping)
        is_fed = options.samples or options.labelled_data
        settings = [] if is_fed else branches.questions(model, [it for it in inputs if it.name not in interface.given])
        self.inspection = Inspection(
            (path, *dict.fromkeys(stores), *hub_files(model.graph, path)),
            SourceGraph("onnx", tuple(nodes), description),
            tuple(inputs),
            tuple(outputs),
            tuple(dict.fromkeys(makers.get(spec.name, spec.name) for spec in outputs)),
            (*sizes.questions(model, inputs), *([DROPOUT] if asks else []), *settings),
            changes=(*changes, *interface.changes),
            support=support,
        )

    def _read_weights(self, large: bool) -> None:
        """Small ones may be shapes, so the scan needs them."""
        for tensor in file.tensors(self.model):
            if (math.prod(tensor.dims) > SMALL) == large:
                if external.is_external(tensor):
                    external.bring_in(tensor, self.path)
                file.check_contents(tensor, self.path)
                prepare.widen_weight(tensor)

    def lower(self) -> Lowered:
        model, inspection = self.model, self.inspection
        self._read_weights(large=True)
        batched = sizes.is_batched(model, inspection.inputs, inspection.outputs)
        for value, spec in zip(model.graph.input, inspection.inputs, strict=True):
            value.CopyFrom(value_info(spec))
        for value, spec in zip(model.graph.output, inspection.outputs, strict=True):
            shape = known_sizes(spec)
            value.CopyFrom(onnx.helper.make_tensor_value_info(spec.name, value.type.tensor_type.elem_type, shape))
        unneeded = {*inspection.support, *branches.inline_settled(model)}
        hints = sizes.input_hints(model.graph, inspection.inputs)
        lowered = Lowered(model, inspection.inputs, batched, unneeded=unneeded, hints=hints)
        return with_hub_settings(lowered, self.path, self.options)


def _describe(model: onnx.ModelProto) -> str:
    text = f"ONNX operator set {prepare.standard_version(model)}"
    return f"{text}, written by {model.producer_name} {model.producer_version}".strip() if model.producer_name else text
