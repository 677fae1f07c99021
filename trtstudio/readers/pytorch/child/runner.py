"""The model in PyTorch itself, as the reference."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from trtstudio.ir.lowered import OriginalRunner
from trtstudio.readers.pytorch.calls import PyTorchOriginal
from trtstudio.readers.pytorch.child.loading import examples, loaded, named_outputs, words_of
from trtstudio.readers.pytorch.child.recorder import Recorder
from trtstudio.runtime.errors import CpuRunFailed
from trtstudio.runtime.spec import Arrays


class PyTorchRunner(OriginalRunner):
    title = f"PyTorch {torch.__version__.partition('+')[0]}"

    def __init__(self, original: PyTorchOriginal) -> None:
        self._original, self._model = original, loaded(original.recipe)
        self._device = torch.device("cpu")

    def run(self, inputs: Arrays) -> Arrays:
        return self.trace(inputs, self._original.wanted)

    def trace(self, inputs: Arrays, nodes: Sequence[str]) -> Arrays:
        try:
            with torch.no_grad():
                found = self._run(inputs, set(nodes) - set(self._original.outputs))
                return {name: _array(found[name]) for name in nodes if name in found}
        except Exception as error:  # the model's own code may raise anything
            raise CpuRunFailed("PyTorch cannot run the model", words_of(error)) from error

    def _run(self, inputs: Arrays, layers: set[str]) -> dict[str, Any]:
        specs = self._original.inputs
        given = {name: torch.tensor(array, device=self._device) for name, array in inputs.items()}
        if unfed := [spec for spec in specs if spec.name not in given]:  # the graph starts after them
            given |= {
                spec.name: it.to(self._device) for spec, it in zip(unfed, examples(self._model, unfed), strict=True)
            }
        arguments = [given.pop(spec.name).to(getattr(torch, spec.dtype)) for spec in specs]
        recorder = Recorder(self._model, layers, given)
        result = recorder.run(arguments) if layers or given else self._model.module(*arguments)
        return recorder.kept | dict(zip(self._original.outputs, named_outputs(result).values(), strict=True))

    def move_to_gpu(self, index: int) -> None:
        if index < torch.cuda.device_count():
            self._device = torch.device("cuda", index)
            torch.backends.cudnn.benchmark = True
            try:
                self._model.module.to(self._device)
            except RuntimeError as error:
                raise CpuRunFailed("PyTorch cannot use the GPU", words_of(error)) from error

    def gpu_use(self) -> tuple[str, int] | None:
        if self._device.type == "cpu":
            return None
        return torch.cuda.get_device_name(self._device), torch.cuda.max_memory_allocated(self._device)


def _array(tensor: Any) -> Any:
    return (tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor).cpu().numpy()
