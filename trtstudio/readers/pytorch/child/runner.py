"""The model in PyTorch itself, as the reference."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from trtstudio.ir.lowered import OriginalRunner
from trtstudio.readers.pytorch.child.loading import examples, loaded, named_outputs, words_of
from trtstudio.readers.pytorch.child.recorder import Recorder
from trtstudio.readers.pytorch.child.squeezing import keeping_batch
from trtstudio.readers.pytorch.loader import StampedLoader
from trtstudio.runtime.errors import CpuRunFailed
from trtstudio.runtime.spec import Arrays, TensorSpec


class PyTorchRunner(OriginalRunner):
    title = f"PyTorch {torch.__version__.partition('+')[0]}"

    def __init__(
        self,
        recipe: StampedLoader,
        inputs: Sequence[TensorSpec],
        outputs: Sequence[str],
        wanted: Sequence[str],
        watchable: frozenset[str],
        squeezes: Sequence[tuple[int, ...]] = (),
    ) -> None:
        self._model, self._device, self._squeezes = loaded(recipe), torch.device("cpu"), squeezes
        self._inputs, self._outputs, self._wanted, self._watchable = inputs, outputs, wanted, watchable

    @property
    def module(self) -> Any:
        return self._model.module

    def run(self, inputs: Arrays) -> Arrays:
        return self.trace(inputs, self._wanted)

    def trace(self, inputs: Arrays, nodes: Sequence[str]) -> Arrays:
        types = {spec.name: getattr(torch, spec.dtype) for spec in self._inputs}
        try:
            with torch.no_grad():
                given = {name: torch.tensor(it).to(self._device, types.get(name)) for name, it in inputs.items()}
                return {name: _array(tensor) for name, tensor in self._run(given, nodes).items()}
        except Exception as error:  # the model's own code may raise anything
            raise CpuRunFailed("PyTorch cannot run the model", words_of(error)) from error

    def forward(self, given: dict[str, Any]) -> dict[str, Any]:
        """The wanted outputs, from tensors on its device. Nothing is converted, copied or awaited."""
        return self._run(dict(given), self._wanted)

    def _run(self, given: dict[str, Any], names: Sequence[str]) -> dict[str, Any]:
        specs, layers = self._inputs, self._watchable.intersection(names).difference(self._outputs)
        if unfed := [spec for spec in specs if spec.name not in given]:  # the graph starts after them
            given |= {
                spec.name: it.to(self._device) for spec, it in zip(unfed, examples(self._model, unfed), strict=True)
            }
        arguments = [given.pop(spec.name) for spec in specs]
        recorder, stops = Recorder(self._model, layers, given), set(names).isdisjoint(self._outputs)
        with keeping_batch(self._squeezes):
            result = recorder.run(arguments, stops) if layers or given else self.module(*arguments)
        found = recorder.kept | ({} if stops else dict(zip(self._outputs, named_outputs(result).values(), strict=True)))
        return {name: found[name] for name in names if name in found}

    def move_to_gpu(self, index: int) -> None:
        if index < torch.cuda.device_count():
            self._device = torch.device("cuda", index)
            torch.backends.cudnn.benchmark = True
            torch.backends.mha.set_fastpath_enabled(True)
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
