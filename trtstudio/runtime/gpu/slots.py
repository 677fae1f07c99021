"""Runs batches that are in the GPU's memory already, for several threads at once."""

from __future__ import annotations

from cuda.bindings import driver

from ..batches import trim
from ..detections import DetectorOutputs
from ..execution_slot import ExecutionSlot
from ..spec import EVERY_CELL, Array, Arrays, ExportSpec
from ..with_cuda_bindings import checked
from .kernels import KernelModule
from .masks import TopClasses, only_mask


class DeviceSlot:
    """It always runs a whole batch, so that a sample's answer does not depend on how many came with it."""

    def __init__(self, slot: ExecutionSlot, kernels: KernelModule, export_spec: ExportSpec, blank: Arrays) -> None:
        self._slot, self._export_spec = slot, export_spec
        slot.start(blank)  # this sets the shapes, and leaves the fixed inputs in place
        outputs = slot.finish(borrow=True)
        self._launch = slot.record_without_copies()
        has_cells = EVERY_CELL in export_spec.segments[0].outputs
        self._detector_outputs = DetectorOutputs(True, (lambda name, _: slot.fetch(name)) if has_cells else None)
        scores = only_mask(export_spec, outputs)
        self.masks = scores and TopClasses(slot, kernels, scores)

    def run(self, address: int, size: int, rows: int | None) -> Arrays:
        self._start(address, size)
        self._slot.download()
        values = trim(self._slot.finish(borrow=True), rows)
        outputs = {spec.name: values[spec.name].copy() for spec in self._export_spec.outputs}
        if detector := self._export_spec.task.detector:
            self._detector_outputs.complete(outputs, values, detector)
        return trim(outputs, rows)

    def top_classes(self, address: int, size: int, rows: int | None) -> Array:
        assert self.masks
        self._start(address, size)
        return self.masks.chosen(rows)

    def _start(self, address: int, size: int) -> None:
        target = self._slot.address(self._export_spec.inputs[0].name)
        checked(driver.cuMemcpyDtoDAsync(target, address, size, self._slot.stream.handle))
        self._launch()
