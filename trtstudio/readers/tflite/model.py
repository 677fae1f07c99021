"""A Lite file as a source model."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import onnx

from trtstudio.core.errors import UserError
from trtstudio.core.findings import Change, Head, Inspection, Question
from trtstudio.core.formats import NAMES, FileKind
from trtstudio.core.graph import shape_text
from trtstudio.core.options import Options
from trtstudio.core.presets import image_layout
from trtstudio.ir.builder import GraphBuilder, empty_model
from trtstudio.ir.lowered import InputHint, Lowered
from trtstudio.readers.base import Scanner, damaged
from trtstudio.readers.inputs import is_open, require_within_limit, settle, shape_question
from trtstudio.readers.keras.failures import FAILURES, DoesNotFit
from trtstudio.readers.keras.tensors.dims import from_size, to_size
from trtstudio.readers.keras.tensors.emit import claim, emit
from trtstudio.readers.keras.tensors.nodes import apply
from trtstudio.readers.keras.tensors.tensor import Tensor, lift, placeholder
from trtstudio.readers.onnx.sizes import input_hints
from trtstudio.readers.tflite import drawing
from trtstudio.readers.tflite import file as files
from trtstudio.readers.tflite.call import held_type, real, step_range, to_steps
from trtstudio.readers.tflite.detection import described_detector, detector_of
from trtstudio.readers.tflite.file import LiteTensor
from trtstudio.readers.tflite.interface import choose_part
from trtstudio.readers.tflite.labels import LiteLabels, given_labels, labels_beside
from trtstudio.readers.tflite.metadata import TensorFacts, box_coding, export_settings, read_metadata
from trtstudio.readers.tflite.original import Binding, LiteRecipe, Variant
from trtstudio.readers.tflite.recurrent import RECURRENT
from trtstudio.readers.tflite.trace import LiteTrace
from trtstudio.runtime.spec import Detector, ImagePreprocessing, TensorSpec

_PIXEL_RANGES = ((0, 1), (-1, 1), (0, 255))
_SIDES, _LENGTHS = (224, 256, 320, 128, 96, 64, 32, 28), (128, 100, 64, 256, 32, 1024, 16000, 1)
_ROUNDED = "The model is quantised. It is computed in floats with the same rounding, which TensorRT takes."
_HYBRID = (
    "The weights are stored in 8 bits or fewer. LiteRT also rounds what they multiply, and the engine does not, "
    "so their answers differ by that rounding."
)
_AFRESH = "This recurrent layer starts from zeros on every run. In LiteRT, that takes reset_all_variables()."


def open_model(given: Mapping[Path, FileKind]) -> Scanner:
    models, lists = ([path for path, kind in given.items() if (kind is NAMES) == wanted] for wanted in (False, True))
    if several := next((paths for paths in (models, lists) if len(paths) > 1), None):
        raise UserError(f"{' and '.join(path.name for path in several)} belong to separate models. Give one at a time.")
    return partial(LiteScan, models[0], lists)


class LiteScan:
    def __init__(self, path: Path, lists: Sequence[Path], options: Options) -> None:
        self._file, self._options = files.read(path), options
        self._part = part = choose_part(self._file, options)
        facts = read_metadata(self._file)
        self._facts = facts if facts and not part.number else {}
        inputs = [self._input(name, it) for name, it in part.inputs.items() if name not in part.fixed]
        questions = list(self._size_questions(inputs))
        self._trace, self._results = self._traced(inputs) if not questions else (LiteTrace(self._file), {})
        self._require_fit(inputs)
        failures = dict(self._trace.failures)
        self._heads: tuple[Head, ...] = ()
        self._detector: Detector | None = None
        try:
            if decoded := self._decoding():
                self._heads, self._detector = decoded[:1], decoded[1]
        except files.MALFORMED as error:
            assert part.post_process
            failures[part.post_process] = error
        outputs = tuple(TensorSpec(name, x.dtype, tuple(map(to_size, x.shape))) for name, x in self._results.items())
        shapes = {
            spec.name: (tuple(it if isinstance(it, int) else None for it in spec.shape or ()),) for spec in inputs
        }
        self._labels = self._find_labels(lists)
        unread = "The file's metadata is damaged, so its class names and scaling are not used."
        self.inspection = Inspection(
            (path, *self._labels.files),
            drawing.source_graph(self._file, part, shapes | self._trace.shapes),
            tuple(inputs),
            outputs or tuple(TensorSpec(name, held_type(it), it.declared) for name, it in part.outputs.items()),
            tuple(dict.fromkeys(map(part.node_of, part.outputs.values()))),
            (*part.questions, *questions),
            tuple(itertools.starmap(drawing.problem, failures.items())),
            (*part.changes, *self._changes(), *self._labels.changes, *[Change(unread, warning=True)] * (facts is None)),
            self._image(inputs),
        )

    def lower(self) -> Lowered:
        found, part, model = self.inspection, self._part, empty_model("tflite")
        builder, states = GraphBuilder(model.graph), self._trace.states()
        for spec in (*found.inputs, *(state.input for state, _ in states)):
            builder.input(spec)
        ends = [(self._results[spec.name].laid(), spec) for spec in found.outputs]
        for value, spec in ends:
            claim([value], part.node_of(part.outputs[spec.name]))
        emit(builder, [*ends, *((value, replace(state.input, name=state.output)) for state, value in states)])
        if not self._options.outputs:
            onnx.helper.set_model_props(model, export_settings(self._file))
        shapes = [spec.shape or () for spec in (*found.inputs, *found.outputs, *(state.input for state, _ in states))]
        batched = len({shape[:1] for shape in shapes}) == 1 and all(len(it.shape or ()) > 1 for it in found.inputs)
        used = {*self._trace.shapes, *map(part.node_of, part.inputs.values()), *(head.node for head in self._heads)}
        return Lowered(
            model,
            found.inputs,
            batched,
            unneeded={node.name for node in found.graph.nodes} - used,
            original=self._recipe(batched),
            hints=input_hints(model.graph, found.inputs) | dict(self._hints()),
            image=found.image,
            sample_rate=max((it.sample_rate for it in self._facts.values()), default=0) or None,
            detector=self._detector,
            heads=self._heads,
            labels=self._labels.names,
            states=tuple(state for state, _ in states),
        )

    def _decoding(self) -> tuple[Head, Detector] | None:
        part = self._part
        if self._options.raw or self._options.outputs:
            return None
        if part.post_process:
            return detector_of(part.post_process, *part.outputs)
        if not (coding := box_coding(self._file)):
            return None
        outputs = dict(sorted(part.outputs.items(), key=lambda item: bool(self._facts_of(item[1]).labels)))
        return described_detector(coding, outputs, {name: part.node_of(it) for name, it in outputs.items()})

    def _facts_of(self, tensor: LiteTensor) -> TensorFacts:
        return self._facts.get(tensor.index, TensorFacts())

    def _is_real(self, tensor: LiteTensor) -> bool:
        """A quantised input takes real numbers, unless its stored numbers are plainly a picture's own bytes."""
        if not tensor.step or self._options.raw:
            return False
        spec = TensorSpec(tensor.name, tensor.dtype, tuple(size or _SIDES[0] for size in tensor.declared))
        layout = image_layout((spec,)) if len(self._part.inputs) == 1 else None
        if tensor.dtype != "uint8" or not layout or layout.channels not in (1, 3) or self._options.preset:
            return True
        ends = np.multiply(step_range(tensor), tensor.step[1])
        is_plain = any(np.abs(ends - span).max() < 0.01 * np.ptp(span) for span in _PIXEL_RANGES)
        return not (is_plain or self._facts_of(tensor).is_image)

    def _input(self, name: str, tensor: LiteTensor) -> TensorSpec:
        if not tensor.is_readable:
            raise UserError(
                f"'{name}' holds {tensor.dtype} values, which cannot be fed to an engine. "
                "Choose “Start here” on a node after it (--input NAME=SHAPE)."
            )
        dtype = "float32" if self._is_real(tensor) or tensor.dtype.startswith("float") else tensor.dtype
        given = self._part.given.get(name)
        # LiteRT lets any input be resized, whatever the file declares.
        declared = (None,) * len(tensor.declared) if given else tensor.declared
        spec = settle(TensorSpec(name, dtype, declared), given, self._options.first_size)
        require_within_limit(f"The input '{name}' is", spec.shape)
        if 0 in (spec.shape or ()):
            raise damaged(self._file.path.name, f"its input '{name}' has no elements")
        return spec

    def _traced(self, inputs: Sequence[TensorSpec]) -> tuple[LiteTrace, dict[str, Tensor]]:
        part, trace, given = self._part, LiteTrace(self._file), {}
        try:
            fed = {
                it.name: placeholder(
                    [from_size(n, axis) for axis, n in enumerate(it.shape or ()) if n], it.dtype, name=it.name
                )
                for it in inputs
            }
            for name, x in (fed | {name: lift(value) for name, value in part.fixed.items()}).items():
                tensor, held = part.inputs[name], x.to(held_type(part.inputs[name]))
                if tensor.step:
                    held = to_steps(held, tensor) if x.dtype == "float32" else held - float(tensor.step[2])
                claim([held.value], part.node_of(tensor))
                given[tensor.index] = held
            values = trace.run(part.operators, given, list(part.outputs.values()))
        except FAILURES as error:
            raise damaged(self._file.path.name, "its inputs or outputs do not fit its operators") from error
        results = {}
        for (name, tensor), value in zip(part.outputs.items(), values, strict=True):
            if isinstance(value, Tensor):
                value = value + float(tensor.step[2]) if tensor.step and self._options.raw else real(value, tensor)
                results[name] = replace(value, value=apply("Identity", value.value))
            elif not trace.failures:
                raise UserError(
                    f"The output '{name}' is empty or holds {tensor.dtype} values, which an engine cannot give. "
                    "Choose “End here” on another node (--output NAME)."
                )
        return trace, results

    def _size_questions(self, inputs: Sequence[TensorSpec]) -> Iterator[Question]:
        if not any(map(is_open, inputs)):
            return
        guesses = [
            [replace(spec, shape=tuple(n or size for n in spec.shape or ())) for spec in inputs]
            for size in (_SIDES if any(len(spec.shape or ()) > 3 for spec in inputs) else _LENGTHS)
        ]
        fitting = next((guess for guess in guesses if not self._traced(guess)[0].failures), guesses[0])
        for spec, proposal in zip(inputs, fitting, strict=True):
            if is_open(spec):
                known = tuple(size if isinstance(size, int) else None for size in spec.shape or ())
                yield shape_question(spec.name, known, [size for size in proposal.shape or () if size])

    def _require_fit(self, inputs: Sequence[TensorSpec]) -> None:
        """Blame the sizes that were chosen, where they are not the file's own."""
        chosen = [it for it in inputs if it.shape != self._part.inputs[it.name].shape]
        for operator, failure in self._trace.failures.items():
            if chosen and isinstance(failure, DoesNotFit):
                sizes = " with ".join(f"{spec.name}={shape_text(spec.shape)}" for spec in chosen)
                raise UserError(
                    f"The input {sizes} does not fit the model at '{operator.name}': {failure}. "
                    "Give the size that the model was made for."
                )

    def _image(self, inputs: Sequence[TensorSpec]) -> ImagePreprocessing | None:
        """Google's libraries give a uint8 input the pixels as they are, whatever its metadata says."""
        layout = None if any(map(is_open, inputs)) else image_layout(tuple(inputs))
        if not layout or self._options.preset or self._options.raw:
            return None
        facts = self._facts_of(self._part.inputs[layout.input])
        takes_floats = next(spec.dtype for spec in inputs if spec.name == layout.input) == "float32"
        if not (facts.is_image and takes_floats and {len(facts.mean), len(facts.deviation)} <= {1, layout.channels}):
            return None
        return replace(layout, mean=facts.mean, deviation=facts.deviation, fit=self._options.fit or "stretch")

    def _find_labels(self, lists: Sequence[Path]) -> LiteLabels:
        """A list that was given, else the file's own, else one that lies beside it."""
        if self._options.names:
            return LiteLabels()
        widths = {it.shape[-1] for it in self._part.outputs.values() if it.shape}
        counts = {self._detector.classes} if self._detector else widths
        if lists:
            return given_labels(lists[0], counts, bool(self._detector))
        if names := self._own_labels():
            return LiteLabels(names)
        is_cut = self._options.outputs or self._options.raw
        return (
            LiteLabels()
            if is_cut
            else labels_beside(self._file.path, counts if self._detector else counts - {1}, bool(self._detector))
        )

    def _own_labels(self) -> tuple[str, ...]:
        if self._detector and self._part.post_process:
            return max((self._facts_of(it).labels for it in self._part.post_process.outputs), key=len)
        named = [(it, facts.labels) for it in self._part.outputs.values() if (facts := self._facts.get(it.index))]
        for tensor, labels in named:
            if tensor.shape[-1:] == (len(labels),) and len(labels) > 1:
                return labels
            if len(labels) == len(self._part.outputs) == 1 and tensor.shape[-1:] == (1,):
                return ("background" if len(tensor.shape) > 2 else f"not {labels[0]}", *labels)
        return ()

    def _hints(self) -> Iterator[tuple[str, InputHint]]:
        """Made-up samples fill the range that an input is quantised for."""
        for spec in self.inspection.inputs:
            tensor = self._part.inputs[spec.name]
            readers = (it.outputs[0] for it in self._part.operators if it.op == "QUANTIZE" and tensor in it.inputs)
            if spec.dtype in ("int8", "int16") and tensor.step:
                yield spec.name, InputHint(np.iinfo(spec.dtype).min, np.iinfo(spec.dtype).max)
            elif spec.dtype == "float32" and (rounded := tensor if tensor.step else next(readers, tensor)).step:
                low, high = step_range(rounded)
                yield spec.name, InputHint(low * rounded.step[1], high * rounded.step[1])

    def _changes(self) -> Iterator[Change]:
        part = self._part
        if any(it.step for operator in part.operators for it in operator.outputs):
            yield Change(_ROUNDED)
        if any(operator.hybrid_weights for operator in part.operators):
            yield Change(_HYBRID)
        if recurrent := tuple(it.name for it in part.operators if it.op in RECURRENT):
            yield Change(_AFRESH, recurrent)
        if self._trace.states():
            yield Change("The model's state is carried from each run to the next.")
        ends = [("input", name, it) for name, it in part.inputs.items() if self._is_real(it)]
        if not (self._options.raw or part.post_process):
            ends += [("output", name, it) for name, it in part.outputs.items() if it.step]
        for role, name, tensor in ends:
            text = f"The {role} '{name}' holds real numbers, in place of the file's {tensor.dtype} (--raw keeps those)."
            yield Change(text, (part.node_of(tensor),))
        if part.post_process and self._options.raw:
            text = "The outputs are this node's inputs: each anchor's encoded box and scores."
            yield Change(text, (part.post_process.name,), warning=True)

    def _recipe(self, batched: bool) -> LiteRecipe:
        part, found = self._part, self.inspection
        types = {spec.name: spec.dtype for spec in (*found.inputs, *found.outputs)}
        operators = [it for graph in self._file.subgraphs for it in graph.operators if it.name in self._trace.shapes]
        variants: list[Variant] = []
        if any(it.step for operator in operators for it in operator.outputs):
            variants += ["other kernels", "nudged"]
        if any(operator.hybrid_weights for operator in operators):
            variants.append("float weights")
        first = (found.inputs[0].shape or (None,))[0]
        return LiteRecipe(
            self._file.path,
            part.number,
            tuple(it.index for it in part.operators),
            {
                name: Binding(it.index, it.dtype, name in part.fixed or self._is_real(it))
                for name, it in part.inputs.items()
            },
            {name: Binding(it.index, types[name], not self._options.raw) for name, it in part.outputs.items()},
            part.fixed,
            first if batched and isinstance(first, int) else None,
            tuple(variants),
        )
