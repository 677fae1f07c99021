"""The calls into the PyTorch process. This module loads on both sides, so each imports PyTorch only when it runs."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from trtstudio.core.findings import Problem
from trtstudio.core.graph import SourceNode
from trtstudio.ir.lowered import FrameworkName, OriginalRunner
from trtstudio.readers.pytorch.loader import Loader, ModelFacts
from trtstudio.runtime.spec import TensorSpec


@dataclass(frozen=True)
class Recipe:
    """A loader, and the state of its files, so that a file that has changed is loaded again."""

    loader: Loader
    stamps: tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Exported:
    """With problems there is no ONNX file, and the layers have their own edges and shapes."""

    layers: dict[str, SourceNode]
    owners: dict[str, str]  # the layer of each ONNX node
    outputs: tuple[str, ...]
    problems: tuple[Problem, ...] = ()
    unused: tuple[str, ...] = ()  # inputs that no output depends on


@dataclass(frozen=True)
class PyTorchOriginal:
    recipe: Recipe
    inputs: tuple[TensorSpec, ...]  # the whole model's, wherever the graph is cut
    outputs: tuple[str, ...]
    wanted: tuple[str, ...]  # outputs, or layers
    framework: ClassVar[FrameworkName] = "pytorch"

    def open(self) -> OriginalRunner:
        from trtstudio.readers.pytorch.child.runner import PyTorchRunner

        return PyTorchRunner(self)


def facts_of(recipe: Recipe) -> ModelFacts:
    from trtstudio.readers.pytorch.child.loading import loaded

    return loaded(recipe).facts


def propose(
    recipe: Recipe, inputs: tuple[TensorSpec, ...]
) -> tuple[tuple[TensorSpec, ...] | None, tuple[SourceNode, ...]]:
    from trtstudio.readers.pytorch.child import loading, proposals

    return proposals.propose(loading.loaded(recipe), inputs)


def export(recipe: Recipe, inputs: tuple[TensorSpec, ...], free: dict[str, tuple[int, ...]], path: Path) -> Exported:
    from trtstudio.readers.pytorch.child import exporting, loading

    return exporting.export(loading.loaded(recipe), inputs, free, path)
