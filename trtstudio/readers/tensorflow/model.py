"""The reader as the pipeline sees it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import ClassVar

from trtstudio.core.errors import OpenQuestion, UserError
from trtstudio.core.events import Inspected, emit, tell
from trtstudio.core.findings import Inspection
from trtstudio.core.formats import GRAPHDEF_TEXT, NAMES, SAVED_MODEL, FileKind
from trtstudio.core.options import InputShape, Options
from trtstudio.ir.lowered import FrameworkName, Lowered, OriginalRunner
from trtstudio.readers import protobuf_sniffing
from trtstudio.readers.base import DROPOUT, Scanner, refuse_any
from trtstudio.readers.inputs import is_open, shape_question
from trtstudio.readers.tensorflow import class_names, files, schema, sizes
from trtstudio.readers.tensorflow.files import GraphSource
from trtstudio.readers.tensorflow.outline import source_graph
from trtstudio.readers.tensorflow.plan import LoweringPlan, make_plan
from trtstudio.readers.tensorflow.sizes import Shapes
from trtstudio.runtime.spec import TensorSpec
from trtstudio.sidecar import has_tensorflow, tensorflow_sidecar


def open_model(given: Mapping[Path, FileKind]) -> Scanner:
    sources = list(dict.fromkeys(_source(path, kind) for path, kind in given.items() if kind is not NAMES))
    if len(sources) != 1:
        names = ", ".join(source.title for source in sources)
        raise UserError(f"These files are {len(sources)} separate TensorFlow models ({names}). Open one at a time.")
    return partial(TensorFlowScan, sources[0], names=[path for path, kind in given.items() if kind is NAMES])


def _source(path: Path, kind: FileKind) -> GraphSource:
    if kind is not SAVED_MODEL:
        return GraphSource(path, text=kind is GRAPHDEF_TEXT)
    if path.is_dir():
        path = path / ("saved_model.pb" if (path / "saved_model.pb").exists() else "saved_model.pbtxt")
    return GraphSource(path, saved_model=True, text=protobuf_sniffing.sniff(path)[0] is None)


class TensorFlowScan:
    def __init__(self, source: GraphSource, options: Options, names: Sequence[Path] = ()) -> None:
        """Only an open size brings in TensorFlow, to prove its proposal, and the graph is sent before that."""
        self.source, self.options = source, options
        plan = make_plan(files.read(source), options)
        self._names = class_names.names_file(source, names, plan.detector is not None, options)
        outputs = {name: plan.graph[port.node] for name, port in plan.outputs.items()}
        self.inspection = Inspection(
            (*self._files(), *self._names.files),
            source_graph(plan.model, {plan.graph[item.node].source for item in plan.inputs}),
            inputs=tuple(item.spec for item in plan.inputs),
            outputs=tuple(TensorSpec(name, _output_type(plan, name), None) for name in outputs),
            output_nodes=tuple(node.source for node in outputs.values()),
            problems=tuple(plan.problems),
            changes=(*plan.changes, *self._names.warnings),
            image=plan.detector.image if plan.detector else None,
        )
        if plan.problems:
            return
        questions = plan.questions
        if unsettled := [item for item in plan.inputs if is_open(item.spec)]:
            emit(Inspected(self.inspection))
            proved = self._proved()
            proposal = proved or sizes.first_guess(plan.inputs, unsettled)
            asked = [shape_question(it.spec.name, sizes.known(it), proposal[it.node]) for it in unsettled]
            proof = "TensorFlow takes the size proposed." if proved else "The size proposed is only a guess."
            asked = [replace(question, text=f"{question.text} {proof}") for question in asked]
            questions = [*asked, *questions]
        self.inspection = replace(self.inspection, questions=tuple(questions))

    def lower(self) -> Lowered:
        lowered = tensorflow_sidecar().call(_lower, self.source, self.options)
        return class_names.named(lowered, self._names)

    def _files(self) -> tuple[Path, ...]:
        assert isinstance(self.source.content, Path)
        stem = self.source.checkpoint
        return (self.source.content, *(sorted(stem.parent.glob("variables.*")) if stem else ()))

    def _proved(self) -> Shapes | None:
        if not has_tensorflow():
            return None
        tell("The file leaves a size open. Looking for one that TensorFlow can run.")
        return tensorflow_sidecar().call(_prove, self.source, self.options)


def _output_type(plan: LoweringPlan, name: str) -> str:
    port = plan.outputs[name]
    types = plan.graph[port.node].output_types
    return schema.type_name(types[port.slot]) if port.slot < len(types) else "float32"


@dataclass(frozen=True)
class Recipe:
    """How the TensorFlow process gets at the model. Nothing runs there but by way of `plan`."""

    source: GraphSource
    options: Options
    output_names: tuple[str, ...] = ()  # in place of the graph's own
    framework: ClassVar[FrameworkName] = "tensorflow"

    def plan(self) -> LoweringPlan:
        plan = make_plan(files.read(self.source), self.options)
        refuse_any(plan.problems)
        if self.output_names:
            ports = (plan.outputs[name.removesuffix(":0")] for name in self.options.outputs)
            plan.outputs = dict(zip(self.output_names, ports, strict=True))
        return plan

    def open(self) -> OriginalRunner:
        from trtstudio.readers.tensorflow.convert.original import GraphDefRunner
        from trtstudio.readers.tensorflow.convert.variables import freeze

        plan = self.plan()
        return GraphDefRunner(plan, freeze(plan.model, plan.graph))


def lower_graph_def(
    graph_def: bytes, inputs: Sequence[TensorSpec], outputs: Mapping[str, str], dropout: str | None = None
) -> Lowered:
    """Lower a frozen graph that another reader made. Inputs go by their placeholders' names; outputs map to tensors."""
    shapes = tuple(InputShape(spec.name, tuple(size or 1 for size in spec.shape or ())) for spec in inputs)
    options = Options(inputs=shapes, outputs=tuple(outputs.values()))
    if DROPOUT in make_plan(files.read(GraphSource(graph_def)), options).questions:
        if dropout is None:
            raise OpenQuestion(DROPOUT)
        options = replace(options, values={DROPOUT.subject: dropout})
    lowered = tensorflow_sidecar().call(_lower, GraphSource(graph_def), options, tuple(outputs))
    return replace(lowered, changes=[*make_plan(files.read(GraphSource(graph_def)), options).changes, *lowered.changes])


def _lower(source: GraphSource, options: Options, output_names: Sequence[str] = ()) -> Lowered:
    from trtstudio.readers.tensorflow.convert.lowering import lower

    recipe = Recipe(source, options, tuple(output_names))
    return replace(lower(recipe.plan()), original=recipe)


def _prove(source: GraphSource, options: Options) -> Shapes | None:
    from trtstudio.readers.tensorflow.convert.size_search import Fitter

    plan = Recipe(source, options).plan().with_states()
    return Fitter(plan).propose([item for item in plan.inputs if is_open(item.spec)])
