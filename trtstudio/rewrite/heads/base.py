"""What a kind of detection head offers, and what the kinds share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import onnx

from trtstudio.core.findings import Head
from trtstudio.core.options import Options
from trtstudio.ir.builder import GraphBuilder, tensor_spec
from trtstudio.ir.lowered import Lowered
from trtstudio.runtime.spec import Array, Arrays, Detector, ImagePreprocessing

PREFIX = "decode/"  # of the nodes that stay in FP32


class Cells(NamedTuple):
    """Every place at which a detector may find something. Its rows are those of `candidates`, on `Detector`."""

    total: int
    best: str  # N x total: each one's best class score
    rows_at: Callable[[str], str]  # from N x K places
    every_row: Callable[[], str]


class DecodeBuilder(GraphBuilder):
    def __init__(self, graph: onnx.GraphProto) -> None:
        super().__init__(graph)
        self._declared = {value.name: tensor_spec(value).opt_shape[1:] for value in graph.output}

    def fresh(self, hint: str) -> str:
        with self.source():
            return super().fresh(PREFIX + hint)

    def sizes(self, output: str) -> tuple[int, ...]:
        """Of one of the model's own outputs, after the batch."""
        return self._declared[output]

    def declare(self, tensor: str, sizes: tuple[int, ...]) -> None:
        """Let another kind read this tensor as if it were an output."""
        self._declared[tensor] = sizes

    def part(self, tensor: str, axis: int, start: int, stop: int, step: int = 1) -> str:
        return self.op("Slice", tensor, *(self.integers([value]) for value in (start, stop, axis, step)))

    def reduce(self, op_type: str, tensor: str, axis: int) -> str:
        return self.op(op_type, tensor, self.integers([axis]))

    def joined(self, tensors: Sequence[str], axis: int) -> str:
        return self.op("Concat", *tensors, axis=axis) if len(tensors) > 1 else tensors[0]

    def rows_at(self, rows: str, places: str) -> str:
        return self.op("GatherND", rows, self.op("Unsqueeze", places, self.integers([2])), batch_dims=1)

    def cells(self, rows: str, total: int, classes: int) -> Cells:
        """From N x `total` rows that are decoded already."""
        best = self.reshape(self.reduce("ReduceMax", self.part(rows, 2, 4, 4 + classes), 2), total)
        return Cells(total, best, lambda places: self.rows_at(rows, places), lambda: rows)

    def keep_in_fp32(self, tensor: str, is_the_network: Callable[[onnx.NodeProto], bool]) -> None:
        """The model's own arithmetic that leads to `tensor`, back to the nodes that belong to the network."""
        wanted = {tensor}
        for node in reversed(self.graph.node):
            if wanted.intersection(node.output) and not is_the_network(node):
                wanted.update(node.input)
                node.name = self.fresh(node.op_type)


class HeadKind(NamedTuple):
    """All of a model's heads are of one kind."""

    decode: Callable[[DecodeBuilder, Sequence[Head], ImagePreprocessing, Detector], Cells]
    # Every cell's row, from the original's outputs, by plain arithmetic that shares no code with `decode`.
    reference: Callable[[Arrays, Sequence[Head], ImagePreprocessing, Detector], Array]
    # Where a reader's graph ends in such heads, this sets its `heads` and `detector`, and its `image` and `labels` as
    # far as they are known. It may raise OpenQuestion.
    recognise: Callable[[Lowered, Options], None] | None = None
    keeps_outputs: bool = False  # the model's own come first, since they are final already


def with_thresholds(detector: Detector, options: Options) -> Detector:
    """The user's, where she chose any."""
    score, iou = options.score_threshold, options.iou_threshold
    detector = detector if score is None else replace(detector, score_threshold=score)
    return detector if iou is None else replace(detector, iou_threshold=iou)
