"""Chooses each pixel's class on the GPU, so that a byte comes back in place of all its scores."""

from __future__ import annotations

import math

import numpy as np

from ..execution_slot import ExecutionSlot
from ..spec import Array, Arrays, ClassOutput, ExportSpec
from .kernels import THREADS, KernelModule


class TopClasses:
    def __init__(self, slot: ExecutionSlot, kernels: KernelModule, scores: ClassOutput) -> None:
        self._stream, self._kernels, shape = slot.stream, kernels, slot.outputs[scores.name].shape
        axis = len(shape) if scores.axis is None else scores.axis % len(shape)
        classes, inner = math.prod(shape[axis : axis + 1]), math.prod(shape[axis + 1 :])
        shape = shape[:axis] + shape[axis + 1 :]
        self._chosen = slot.stream.allocate_pinned(count := math.prod(shape)).reshape(shape)
        self._address = slot.stream.allocate(count)
        self._arguments = slot.address(scores.name), self._address, count, classes, inner, int(scores.form == "logits")

    def chosen(self, rows: int | None) -> Array:
        """Of the batch that its slot launched last."""
        self._kernels.launch("top_class", (-(-self._chosen.size // THREADS), 1), self._stream.handle, *self._arguments)
        self._stream.download(self._chosen, self._address)
        self._stream.wait()
        return self._chosen[:rows].copy()


def only_mask(export_spec: ExportSpec, outputs: Arrays) -> ClassOutput | None:
    """The scores from which one mask of bytes is chosen, where those are all that `Segmentation.masks` would read."""
    spatial = [output for output in export_spec.task.class_outputs if output.spatial]
    if len(spatial) != 1 or spatial[0].form == "indices" or outputs[spatial[0].name].dtype != np.float32:
        return None
    (output,) = spatial
    classes = 1 if output.axis is None else outputs[output.name].shape[output.axis]
    return output if classes <= (1 if output.form == "independent" else 256) else None
