"""Chooses each pixel's class on the GPU, so that a byte comes back in place of all its scores."""

from __future__ import annotations

import math

import numpy as np

from ..execution_slot import ExecutionSlot
from ..spec import Array, Arrays, ClassOutput, ExportSpec
from .kernels import THREADS, KernelModule


class TopClasses:
    def __init__(self, slot: ExecutionSlot, kernels: KernelModule, scores: ClassOutput) -> None:
        self._slot, self._kernels, self._scores = slot, kernels, scores
        self._shape: tuple[int, ...] = ()
        self._pinned: Array = np.empty(0, np.uint8)
        self._address = 0
        self._fit()

    def chosen(self, rows: int | None) -> Array:
        """Of the batch that its slot launched last."""
        stream = self._slot.stream
        if self._slot.outputs[self._scores.name].shape != self._shape:
            self._fit()
        self._kernels.launch("top_class", (-(-self._chosen.size // THREADS), 1), stream.handle, *self._arguments)
        stream.download(self._chosen, self._address)
        stream.wait()
        return self._chosen[:rows].copy()

    def _fit(self) -> None:
        slot, scores = self._slot, self._scores
        whole = slot.outputs[scores.name].shape
        axis = len(whole) if scores.axis is None else scores.axis % len(whole)
        classes, inner = math.prod(whole[axis : axis + 1]), math.prod(whole[axis + 1 :])
        shape = whole[:axis] + whole[axis + 1 :]
        if (count := math.prod(shape)) > len(self._pinned):
            room = max(count, 2 * len(self._pinned))  # the smaller buffers stay until the stream is closed
            self._address, self._pinned = slot.stream.allocate(room), slot.stream.allocate_pinned(room)
        self._shape, self._chosen = whole, self._pinned[:count].reshape(shape)
        self._arguments = slot.address(scores.name), self._address, count, classes, inner, int(scores.form == "logits")


def only_mask(export_spec: ExportSpec, outputs: Arrays) -> ClassOutput | None:
    """The scores from which one mask of bytes is chosen, where those are all that `Segmentation.masks` would read."""
    spatial = [output for output in export_spec.task.class_outputs if output.spatial]
    if len(spatial) != 1 or spatial[0].form == "indices" or outputs[spatial[0].name].dtype != np.float32:
        return None
    (output,) = spatial
    classes = 1 if output.axis is None else outputs[output.name].shape[output.axis]
    return output if classes <= (1 if output.form == "independent" else 256) else None
