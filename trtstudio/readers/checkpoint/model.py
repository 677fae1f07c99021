"""A checkpoint as a source model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from google.protobuf import text_format
from google.protobuf.message import DecodeError

from trtstudio.core.findings import Change, Question
from trtstudio.core.formats import NAMES, FileKind
from trtstudio.core.options import Options
from trtstudio.ir.builder import tensor_spec
from trtstudio.ir.lowered import Lowered
from trtstudio.readers.base import Scanner, answer_to, damaged, require_weights_within_limit
from trtstudio.readers.checkpoint import training
from trtstudio.readers.checkpoint.parts import CheckpointParts, find_parts
from trtstudio.readers.checkpoint.predictions import class_logits, find_predictions
from trtstudio.readers.tensorflow import files, schema
from trtstudio.readers.tensorflow.files import GraphSource
from trtstudio.readers.tensorflow.model import TensorFlowScan
from trtstudio.readers.tensorflow.plan import LoweringPlan, make_plan
from trtstudio.readers.tensorflow.schema import Message
from trtstudio.runtime.spec import TaskKind

_TASKS: dict[int, TaskKind] = {2: "classify", 4: "segment"}  # by the rank of the logits


@dataclass(frozen=True)
class CheckpointSource(GraphSource):
    """`content` is the graph as a SavedModel has it."""

    name: str = ""
    stem: Path = Path()

    @property
    def title(self) -> str:
        return self.name

    @property
    def checkpoint(self) -> Path:
        return self.stem


def open_model(given: Mapping[Path, FileKind]) -> Scanner:
    parts = find_parts(path for path, kind in given.items() if kind is not NAMES)
    return partial(CheckpointScan, parts, names=[path for path, kind in given.items() if kind is NAMES])


class CheckpointScan(TensorFlowScan):
    def __init__(self, parts: CheckpointParts, options: Options, names: Sequence[Path] = ()) -> None:
        self._parts, meta, values = parts, _meta_graph(parts.graph), dict(options.values)
        subjects = training.WEIGHTS.subject, training.BATCH_NORM.subject
        own = replace(options, values={key: it for key, it in values.items() if key not in subjects})
        model, is_open = files.read(self._source(meta)), not (options.outputs or meta.signature_def)
        own = replace(own, outputs=find_predictions(model)) if is_open else own
        plan, changes, questions = make_plan(model, own), list(parts.changes), list[Question]()
        if is_open and not plan.detector:
            text = (
                f"A checkpoint does not say what its answers are. Took {', '.join(map(repr, plan.outputs))}, and set "
                "aside all that serves training. For others, choose “End here” on a node (--output NAME)."
            )
            changes.append(Change(text, tuple(plan.graph[port.node].source for port in plan.outputs.values())))
        written, self._logits = plan.model.written, class_logits(model)
        statistics = {port: it for port, it in training.stored_statistics(written).items() if _is_live(plan, port.node)}
        if statistics and (answer := answer_to(training.BATCH_NORM, values)) != "batch":
            training.use_stored(meta.graph_def, written, statistics)
            questions += [] if answer else [training.BATCH_NORM]
            nodes = tuple(dict.fromkeys(port.node for port in statistics))
            changes += [Change("These normalisations now use the statistics that training stored.", nodes)] * bool(
                answer
            )
        averages = training.shadows(written)
        if not plan.graph.keys().isdisjoint(averages) and plan.graph.keys().isdisjoint(averages.values()):
            if (answer := answer_to(training.WEIGHTS, values)) == "averaged":
                training.use_shadows(meta.graph_def.node, averages)
                changes.append(Change("Used the moving averages of the weights."))
            questions += [] if answer else [training.WEIGHTS]
        super().__init__(self._source(meta), own, names)
        found = self.inspection
        description = " ".join(filter(None, ["TensorFlow", meta.meta_info_def.tensorflow_version, "checkpoint"]))
        self.inspection = replace(
            found,
            graph=replace(found.graph, format="checkpoint", description=description),
            questions=(*found.questions, *questions),
            changes=(*changes, *found.changes),
        )

    def lower(self) -> Lowered:
        """Logits look like any other numbers, but the loss that reads them says what they are."""
        lowered = super().lower()
        ranks = [len(tensor_spec(it).opt_shape) for it in lowered.model.graph.output if it.name in self._logits]
        return replace(lowered, declared_task=_TASKS.get(ranks[0])) if ranks else lowered

    def _source(self, meta: Message) -> CheckpointSource:
        content = schema.message("SavedModel")(meta_graphs=[meta]).SerializeToString(deterministic=True)
        return CheckpointSource(content, saved_model=True, name=self._parts.graph.name, stem=self._parts.stem)

    def _files(self) -> tuple[Path, ...]:
        return self._parts.graph, *self._parts.weights


def _meta_graph(path: Path) -> Message:
    require_weights_within_limit(path.name, path.stat().st_size)
    meta = schema.message("MetaGraphDef")()
    whole, content = meta if path.suffix == ".meta" else meta.graph_def, path.read_bytes()
    try:
        if content[:4].isalpha():
            text_format.Parse(content.decode(), whole, allow_unknown_field=True)
        else:
            whole.ParseFromString(content)
    except (DecodeError, text_format.ParseError, UnicodeDecodeError, RecursionError) as error:
        raise damaged(path.name, "it is cut off, or is not a TensorFlow graph") from error
    meta.saver_def.restore_op_name = meta.saver_def.restore_op_name or "save/restore_all"
    return meta


def _is_live(plan: LoweringPlan, name: str) -> bool:
    """Whether the node still takes statistics of the batch, once the flags are set for inference."""
    node = plan.graph.get(name)
    if node is None or node.op != plan.model.written[name].op:
        return False
    return (
        bool(node.get("is_training")) if node.op.startswith("FusedBatchNorm") else node.op in ("Squeeze", "Mean", "Mul")
    )
