"""The calls into the PyTorch process. This module loads on both sides, so each imports PyTorch only when it runs."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from trtstudio.core.graph import SourceNode
from trtstudio.ir.lowered import FrameworkName, OriginalRunner
from trtstudio.readers.pytorch.loader import Exported, ExportRequest, ModelFacts, StampedLoader
from trtstudio.runtime.errors import CpuRunFailed
from trtstudio.runtime.spec import Arrays, TensorSpec


@dataclass(frozen=True)
class PyTorchOriginal:
    recipe: StampedLoader
    inputs: tuple[TensorSpec, ...]  # the whole model's, wherever the graph is cut
    outputs: tuple[str, ...]  # likewise
    wanted: tuple[str, ...]  # outputs, or layers
    watchable: frozenset[str]
    squeezes: tuple[tuple[int, ...], ...] = ()
    framework: ClassVar[FrameworkName] = "pytorch"

    def open(self) -> OriginalRunner:
        from trtstudio.readers.pytorch.child.runner import PyTorchRunner

        return PyTorchRunner(self.recipe, self.inputs, self.outputs, self.wanted, self.watchable, self.squeezes)


def facts_of(recipe: StampedLoader) -> ModelFacts:
    from trtstudio.readers.pytorch.child.loading import loaded

    return loaded(recipe).facts


def try_inputs(
    recipe: StampedLoader, inputs: tuple[TensorSpec, ...]
) -> tuple[tuple[TensorSpec, ...], bool, list[SourceNode]]:
    from trtstudio.readers.pytorch.child import loading, proposals

    return proposals.try_inputs(loading.loaded(recipe), inputs)


def export(recipe: StampedLoader, request: ExportRequest, path: Path) -> Exported:
    from trtstudio.readers.pytorch.child import exporting, loading

    return exporting.export(loading.loaded(recipe), request, path)


def answer(original: PyTorchOriginal) -> tuple[Arrays, Arrays] | None:
    """Inputs of the usual sizes, and what the model gives for them. None where it does not run at those sizes."""
    from trtstudio.readers.pytorch.child.loading import loaded, uneven_examples

    tensors = uneven_examples(loaded(original.recipe), original.inputs)
    inputs = {spec.name: tensor.numpy() for spec, tensor in zip(original.inputs, tensors, strict=True)}
    try:
        return inputs, original.open().run(inputs)
    except CpuRunFailed:
        return None
