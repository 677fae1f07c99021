"""What stops a graph from being run at all: missing weights, unknown operators, and operators that are not safe."""

from __future__ import annotations

import re
from pathlib import Path

from trtstudio.core.findings import Problem
from trtstudio.readers.tensorflow import schema
from trtstudio.readers.tensorflow.augmentation import KERAS_FILE
from trtstudio.readers.tensorflow.files import GraphSource
from trtstudio.readers.tensorflow.graph import VARIABLES, Graph, Node

_CUT = "Use 'Start here' on a later node (--input NAME=SHAPE), or 'End here' on an earlier one (--output NAME)."
_PYTHON = re.compile(r".*PyFunc.*")
_FILES = re.compile(
    r"(Read|Write)File|MatchingFiles|ImmutableConst|.*Reader.*|.*Dataset.*|.*Checkpoint.*|Save.*|Restore.*|LoadAndRemap.*"
    r"|GenerateVocabRemapping|.*TextFile.*|.*CandidateSampler|Debug.*|Print.*|.*Summary.*|.*Rpc.*|Abort|Skipgram|.*Xla.*"
)
# Any other operator that keeps state or has an effect is refused, so that a new one is unsafe until it is listed.
_HARMLESS_STATE = re.compile(
    r"Random.*|TruncatedNormal|Multinomial|TensorArray.*|Stack.*|Variable.*|VarHandleOp|ReadVariableOp|ResourceGather.*"
    r"|CudnnRNN.*"
)


def is_safe(node: Node) -> bool:
    """Whether TensorFlow may execute the node: it only computes, and calls no function that we have not seen."""
    signature = schema.operators().get(node.op)
    if signature is None or _PYTHON.fullmatch(node.op) or _FILES.fullmatch(node.op):
        return False
    calls = any("func" in attribute.type for attribute in signature.attr)
    return not calls and (not signature.is_stateful or bool(_HARMLESS_STATE.fullmatch(node.op)))


def find_obstacles(graph: Graph, source: GraphSource) -> list[Problem]:
    missing = _missing_weights(source)
    found = []
    for node in graph.values():
        if cause := missing if node.op in VARIABLES else None if is_safe(node) else _unsafe(node):
            found.append(Problem(node.source, node.op, *cause, blocking=True))
    return found


def _missing_weights(source: GraphSource) -> tuple[str, str] | None:
    if source.checkpoint is None:
        return (
            "This graph is not frozen: its weights are variables, whose values are in a checkpoint, not here.",
            "Ask its author for the frozen graph, or for a SavedModel folder with its variables.",
        )
    if not isinstance(source.content, Path):  # a checkpoint's reader has found its files already
        return None
    folder = source.checkpoint.parent
    absent = [name for name in ("variables.index", "variables.data-*") if not any(folder.glob(name))]
    if not absent:
        return None
    return (
        f"The SavedModel's weights are missing: there is no {' or '.join(f'variables/{name}' for name in absent)}.",
        "Put the model's 'variables' folder beside it, as it was saved, and open it again.",
    )


def _unsafe(node: Node) -> tuple[str, str]:
    if node.op not in schema.operators():
        return f"{node.op} is a custom operator, which this TensorFlow does not have.", _CUT
    if _PYTHON.fullmatch(node.op):
        return "It calls Python code, which is not in the file and which TRT Studio never runs.", _CUT
    if "Table" in node.op:
        return "It uses a lookup table, which is filled by start-up steps that TRT Studio never runs.", _CUT
    if node.op.startswith("Rng"):
        return "It draws new random numbers on every call, which an engine cannot do.", f"{KERAS_FILE} {_CUT}"
    if _FILES.fullmatch(node.op):
        return "It reads or writes files, which TRT Studio never lets a model do.", _CUT
    return "It keeps state between calls, or calls out of the graph, which an engine cannot do.", _CUT
