"""Any PyTorch model as a source model: exported once, and then read as ONNX under the names of its own layers."""

from __future__ import annotations

import functools
import pickle
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import onnx

from trtstudio.core.errors import UserError
from trtstudio.core.events import Progress, emit
from trtstudio.core.findings import Inspection, Support
from trtstudio.core.graph import SourceGraph, SourceNode
from trtstudio.core.options import InputShape, Options
from trtstudio.ir.lowered import Lowered
from trtstudio.ir.provenance import all_nodes, sources_of, tag
from trtstudio.readers.base import DROPOUT
from trtstudio.readers.frameworks import pytorch_sidecar
from trtstudio.readers.inputs import given_shapes, is_open, known_sizes, require_within_limit, settle, shape_question
from trtstudio.readers.onnx.model import OnnxScan
from trtstudio.readers.pytorch import calls
from trtstudio.readers.pytorch.calls import PyTorchOriginal
from trtstudio.readers.pytorch.free_sizes import holding_export
from trtstudio.readers.pytorch.loader import Exported, ExportRequest, Loader, StampedLoader
from trtstudio.runtime.spec import ImagePreprocessing, SizeRange, TensorSpec

_WHAT_SIZE = "The file does not say what size the input '{}' has. Give the size that the model was trained on. {}"


class PyTorchScan:
    """`files` are all that the loader reads, the one that names the model first."""

    def __init__(self, loader: Loader, files: Sequence[Path], options: Options, format: str = "pytorch") -> None:
        self._files, self._options, self._format = tuple(files), options, format
        stamps = tuple((status.st_mtime_ns, status.st_size) for status in map(Path.stat, files))
        self._recipe = StampedLoader(loader, stamps)
        emit(Progress(None, "Loading it in PyTorch"))
        self.facts = pytorch_sidecar().call(calls.facts_of, self._recipe)
        self._inputs = self._settled_inputs()
        self.inspection = self._inspect()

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

    def _inspect(self) -> Inspection:
        if all(spec.dtype and not is_open(spec) for spec in self._inputs):
            return self._exported()
        # At one sample, which is quicker, and serves every batch size.
        tried, runs, layers = _tried(pickle.dumps((self._recipe, self._one_sample())))
        self._inputs = tuple(replace(spec, dtype=it.dtype) for spec, it in zip(self._inputs, tried, strict=True))
        outcome = "The proposed one runs, but so may others." if runs else "None of the usual sizes runs."
        own = self.facts.size_question
        questions = tuple(
            shape_question(
                spec.name, known_sizes(spec), proposal.opt_shape, own or _WHAT_SIZE.format(spec.name, outcome)
            )
            for spec, proposal in zip(self._inputs, tried, strict=True)
            if is_open(spec)
        )
        return (
            Inspection(self._files, self._graph(layers), self._inputs, questions=questions)
            if questions
            else self._exported()
        )

    def _batched(self) -> set[str]:
        """The inputs whose first size may be a batch. One that is given may be the length of a sequence."""
        pairs = zip(self.facts.inputs, self._inputs, strict=True)
        firsts = {spec.name: spec.shape[0] for own, spec in pairs if spec.shape and (own.shape or (None,))[0] is None}
        return set(firsts) if len(set(firsts.values())) == 1 else set()

    def _one_sample(self) -> tuple[TensorSpec, ...]:
        batched = self._batched()
        return tuple(
            replace(it, shape=(1, *it.shape[1:])) if it.shape and it.name in batched else it for it in self._inputs
        )

    def _exported(self) -> Inspection:
        """One export, at one sample, serves every batch size, unless the model's code fixes that size."""
        one, batched = self._one_sample(), self._batched()
        try:
            inspection = self._read(one, batched)
            if one == self._inputs or self._follows_batch(inspection):
                return inspection
        except UserError:
            if one == self._inputs:
                raise
        asked = self._inputs
        self._inputs = tuple(
            replace(it, shape=(it.opt_shape[0], *it.shape[1:])) if it.shape and it.name in batched else it
            for it in asked
        )
        inspection = self._read(self._inputs, set())  # which raises where the fault is not the batch's
        if self._inputs != asked:
            raise UserError("The model's code fixes the size of the batch, so it cannot be a range. Give one number.")
        return inspection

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
        any_size = not (self.facts.text and self.facts.text.pads)  # or else it has a few lengths, each of them verified
        self._export, path, _ = _export(pickle.dumps((self._recipe, ExportRequest(traced, free), any_size)))
        ends = self._options.outputs
        self._ends_early = bool(self._export.problems and ends and self._export.layers.keys() >= set(ends))
        if self._ends_early:
            self._export, path, _ = _export(pickle.dumps((self._recipe, ExportRequest(traced, free, ends), any_size)))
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
        options = replace(options, inputs=cuts, values=self._values())
        read = OnnxScan(path, options).inspection.inputs if cuts or options.values or options.outputs else self._inputs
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
        inputs, wanted = {spec.name: spec for spec in inspection.inputs}, tuple(it.name for it in inspection.outputs)
        starts = inputs.keys() - {spec.name for spec in self._inputs}
        whole = () if self._ends_early else self._export.outputs
        lowered.unneeded = set(inspection.support)
        lowered.hints |= {name: hint for name, hint in facts.hints.items() if name in inputs}
        if not self._export.watchable.issuperset({*starts, *wanted}.difference(whole)):
            lowered.no_original = "PyTorch cannot be started or stopped where the graph is cut."
        elif self._values():
            lowered.no_original = "PyTorch would not keep to the values that were set."
        else:
            lowered.original = PyTorchOriginal(
                self._recipe, self._inputs, whole, wanted, self._export.watchable, self._export.squeezes
            )
        if not starts:
            lowered.image, lowered.text = _sized(facts.image, inputs), facts.text
            if lowered.image and lowered.image.fit == "stretch" and not facts.detector:  # the files may not say
                lowered.image = replace(lowered.image, fit=self._options.fit or "stretch")
            lowered.sample_rate, lowered.files = facts.sample_rate, dict(facts.files)
        if wanted != whole:
            return lowered
        onnx.helper.set_model_props(lowered.model, facts.notes)
        # A checkpoint's list of names may be of something else, such as columns.
        counts = {max(size, 2) for spec in inspection.outputs for size in (known_sizes(spec) or ())[1:] or (1,) if size}
        labels = facts.labels if facts.task or len(facts.labels) in counts else ()
        return replace(lowered, labels=labels, declared_task=facts.task, detector=facts.detector, heads=facts.heads)

    def _values(self) -> dict[str, str]:
        """Those that are about the graph. The others are a loader's."""
        names = {DROPOUT.subject, *(spec.name for spec in self._inputs)}
        return {name: value for name, value in self._options.values.items() if name in names}


def _sized(image: ImagePreprocessing | None, inputs: dict[str, TensorSpec]) -> ImagePreprocessing | None:
    if image is None or image.input not in inputs:
        return None
    shape = inputs[image.input].opt_shape
    if len(shape) < 4 or shape[-3 if image.channels_first else -1] != image.channels:
        return None
    height, width = shape[-2:] if image.channels_first else shape[-3:-1]
    short_side = image.short_side * min(height, width) // min(image.height, image.width)
    return replace(image, height=height, width=width, short_side=short_side)


@functools.lru_cache(maxsize=4)
def _export(request: bytes) -> tuple[Exported, Path, object]:
    """The last item keeps the file's folder in being. The request is pickled, since a loader may hold a dict."""
    emit(Progress(None, "Following its layers"))
    folder = tempfile.TemporaryDirectory()
    path = Path(folder.name, "model.onnx")
    recipe, wanted, any_size = pickle.loads(request)
    exported = pytorch_sidecar().call(calls.export, recipe, wanted, path)
    if any_size:
        exported, path = holding_export(recipe, wanted, exported, path)
    return exported, path, folder


@functools.lru_cache(maxsize=4)
def _tried(request: bytes) -> tuple[tuple[TensorSpec, ...], bool, list[SourceNode]]:
    emit(Progress(None, "Trying its inputs"))
    return pytorch_sidecar().call(calls.try_inputs, *pickle.loads(request))
