"""Any PyTorch model as a source model: exported once, and then read as ONNX under the names of its own layers."""

from __future__ import annotations

import functools
import pickle
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from trtstudio.core.errors import UserError
from trtstudio.core.events import Progress, emit
from trtstudio.core.findings import Inspection, Support
from trtstudio.core.graph import SourceGraph, SourceNode
from trtstudio.core.options import InputShape, Options
from trtstudio.ir.lowered import Lowered
from trtstudio.ir.provenance import all_nodes, sources_of, tag
from trtstudio.readers.frameworks import pytorch_sidecar
from trtstudio.readers.inputs import given_shapes, is_open, known_sizes, require_within_limit, settle, shape_question
from trtstudio.readers.onnx.model import OnnxScan
from trtstudio.readers.pytorch import calls
from trtstudio.readers.pytorch.calls import Exported, PyTorchOriginal, Recipe
from trtstudio.readers.pytorch.loader import Loader
from trtstudio.runtime.spec import ImagePreprocessing, SizeRange, TensorSpec


class PyTorchScan:
    """`files` are all that the loader reads, the one that names the model first."""

    def __init__(self, loader: Loader, files: Sequence[Path], options: Options, format: str = "pytorch") -> None:
        self._files, self._options, self._format = tuple(files), options, format
        stamps = tuple((status.st_mtime_ns, status.st_size) for status in map(Path.stat, files))
        self._recipe = Recipe(loader, stamps)
        emit(Progress(None, "Loading it in PyTorch"))
        self.facts = pytorch_sidecar().call(calls.facts_of, self._recipe)
        self._inputs = self._settled_inputs()
        self.inspection = self._asking() if any(map(is_open, self._inputs)) else self._exported()

    def _settled_inputs(self) -> tuple[TensorSpec, ...]:
        facts, options = self.facts, self._options
        names = [spec.name for spec in facts.inputs]
        given = given_shapes([item for item in options.inputs if item.name in (None, *names)], names)
        specs = []
        for spec in facts.inputs:
            spec = settle(spec, given.get(spec.name), options.first_size)
            if spec.shape and (usual := facts.usual_shapes.get(spec.name)):
                spec = replace(spec, shape=tuple(size or other for size, other in zip(spec.shape, usual, strict=False)))
            require_within_limit(f"The input '{spec.name}' is", spec.shape)
            specs.append(spec)
        return tuple(specs)

    def _graph(self, nodes: Sequence[SourceNode]) -> SourceGraph:
        return SourceGraph(self._format, tuple(nodes), self.facts.description)

    def _asking(self) -> Inspection:
        emit(Progress(None, "Trying input sizes"))
        tried, layers = pytorch_sidecar().call(calls.propose, self._recipe, self._inputs)
        questions = []
        for place, spec in enumerate(self._inputs):
            if is_open(spec):
                why = f"The file does not say what size the input '{spec.name}' has. Give the size that it was trained on."
                why += " The proposed one runs." if tried else " None of the usual sizes runs."
                proposal = (
                    tried[place].opt_shape if tried else [size or 1 for size in known_sizes(spec) or (1, 3, 224, 224)]
                )
                questions.append(shape_question(spec.name, known_sizes(spec), proposal, why))
        return Inspection(self._files, self._graph(layers), self._inputs, questions=tuple(questions))

    def _exported(self) -> Inspection:
        """One export, at one sample, serves every batch size, unless the model's code fixes that size."""
        pairs = list(zip(self.facts.inputs, self._inputs, strict=True))
        batched = {spec.name for own, spec in pairs if spec.shape and (own.shape or (None,))[0] is None}
        one = tuple(
            replace(spec, shape=(1, *spec.shape[1:])) if spec.shape and spec.name in batched else spec
            for spec in self._inputs
        )
        try:
            inspection = self._read(one, batched)
            if one == self._inputs or self._follows_batch(inspection):
                return inspection
        except UserError:
            if one == self._inputs:
                raise
        if any(isinstance(spec.shape[0], SizeRange) for spec in self._inputs if spec.shape):
            raise UserError("The model's code fixes the size of the batch, so it cannot be a range. Give one number.")
        return self._read(self._inputs, set())

    def _follows_batch(self, inspection: Inspection) -> bool:
        firsts = {spec.shape[0] for spec in inspection.inputs if spec.shape}
        return bool(inspection.problems) or all(not firsts.isdisjoint(spec.shape or ()) for spec in inspection.outputs)

    def _read(self, traced: tuple[TensorSpec, ...], batched: set[str]) -> Inspection:
        free = {
            spec.name: tuple(
                axis for axis, size in enumerate(spec.shape or ())
                if isinstance(size, SizeRange) or (axis == 0 and spec.name in batched)
            )
            for spec in traced
        }  # fmt: skip
        self._export, path, _ = _export(pickle.dumps((self._recipe, traced, free)))
        if self._export.problems:
            graph = self._graph(list(self._export.layers.values()))
            return Inspection(self._files, graph, self._inputs, problems=self._export.problems)
        self._onnx = self._onnx_scan(path)
        found = self._onnx.inspection
        nodes, support = self._layers(found)
        changes = [replace(change, nodes=self._owners(change.nodes)) for change in found.changes]
        return replace(
            found,
            files=self._files,
            graph=self._graph(nodes),
            output_nodes=self._owners(found.output_nodes),
            changes=(*self.facts.changes, *changes),
            support=support,
        )

    def _onnx_scan(self, path: Path) -> OnnxScan:
        options, names = self._options, [spec.name for spec in self._inputs]
        cuts = tuple(item for item in options.inputs if item.name not in (None, *names))
        values = {name: value for name, value in options.values.items() if name in names}
        options = replace(options, inputs=cuts, values=values)
        read = OnnxScan(path, options).inspection.inputs if cuts or values or options.outputs else self._inputs
        used = {spec.name for spec in read} - set(self._export.unused)
        own = tuple(InputShape(spec.name, spec.shape) for spec in self._inputs if spec.name in used)  # type: ignore[arg-type]
        return OnnxScan(path, replace(options, inputs=(*own, *cuts)))

    def _owners(self, names: Sequence[str]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self._export.owners.get(name, name) for name in names))

    def _layers(self, found: Inspection) -> tuple[list[SourceNode], dict[str, Support]]:
        """The layers that have ONNX nodes, with the edges and shapes that those show."""
        parts: dict[str, list[SourceNode]] = {}
        data = {node.name for node in found.graph.nodes if node.role == "input"}
        for node in found.graph.nodes:
            if node.name in data or (node.op not in ("Shape", "Size") and not data.isdisjoint(node.inputs)):
                data.add(node.name)
                parts.setdefault(self._owners([node.name])[0], []).append(node)
        nodes, support = [], dict[str, Support]()
        for name, own in parts.items():
            inputs = self._owners([source for node in own for source in node.inputs if source in data])
            result = next((node for node in own if node.name == name), own[-1])
            layer = self._export.layers[name]
            nodes.append(replace(layer, inputs=tuple(it for it in inputs if it != name), shapes=result.shapes))
            if all(node.name in found.support for node in own):
                support[name] = "unneeded"
        return nodes, support

    def lower(self) -> Lowered:
        lowered, facts, inspection = self._onnx.lower(), self.facts, self.inspection
        for node in all_nodes(lowered.model.graph):
            tag(node, self._owners(sources_of(node)))
        inputs, outputs = ({spec.name: spec for spec in side} for side in (inspection.inputs, inspection.outputs))
        wanted = tuple(outputs)
        lowered = replace(
            lowered,
            unneeded=set(inspection.support),
            original=PyTorchOriginal(self._recipe, self._inputs, self._export.outputs, wanted),
            hints=lowered.hints | {name: hint for name, hint in facts.hints.items() if name in inputs},
        )
        if inputs.keys() <= {spec.name for spec in self._inputs}:
            lowered = replace(lowered, image=_sized(facts.image, inputs), text=facts.text, files=dict(facts.files))
        if wanted != self._export.outputs:
            return lowered
        return replace(
            lowered, labels=facts.labels, declared_task=facts.task, detector=facts.detector, heads=facts.heads
        )


def _sized(image: ImagePreprocessing | None, inputs: dict[str, TensorSpec]) -> ImagePreprocessing | None:
    if image is None or image.input not in inputs:
        return None
    shape = inputs[image.input].opt_shape
    height, width = shape[-2:] if image.channels_first else shape[-3:-1]
    short_side = image.short_side * min(height, width) // min(image.height, image.width)
    return replace(image, height=height, width=width, short_side=short_side)


@functools.lru_cache(maxsize=4)
def _export(request: bytes) -> tuple[Exported, Path, object]:
    """The last item keeps the file's folder in being. The request is pickled, since a loader may hold a dict."""
    emit(Progress(None, "Following its layers"))
    folder = tempfile.TemporaryDirectory()
    path = Path(folder.name, "model.onnx")
    return pytorch_sidecar().call(calls.export, *pickle.loads(request), path), path, folder
