"""What passes between a reader and the PyTorch process."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Protocol

from trtstudio.core.findings import Change, Head, Problem
from trtstudio.core.graph import SourceNode
from trtstudio.ir.lowered import InputHint
from trtstudio.runtime.spec import Detector, ImagePreprocessing, Size, TaskKind, TensorSpec, TextPreprocessing


@dataclass(frozen=True)
class ModelFacts:
    """What the files say of a model. From `changes` on, the fields are those of `Lowered`."""

    description: str  # such as "ResNet-50 of torchvision"
    # In the order of the arguments. None is a free batch on axis 0, and elsewhere open. A dtype of "" is tried out.
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[str, ...] = ()  # none: they are named after the keys of what the module gives
    usual_shapes: dict[str, tuple[Size, ...]] = field(default_factory=dict)  # fill open sizes with no question
    likely_shapes: tuple[tuple[int, ...], ...] = ()  # of the first input, tried first for the question's proposal
    size_question: str = ""  # in place of the usual words
    notes: dict[str, str] = field(default_factory=dict)  # which become the ONNX model's metadata
    changes: tuple[Change, ...] = ()
    image: ImagePreprocessing | None = None  # its height and width follow the input's
    text: TextPreprocessing | None = None
    sample_rate: int | None = None
    files: dict[str, bytes] = field(default_factory=dict)
    labels: tuple[str, ...] = ()
    task: TaskKind | None = None
    detector: Detector | None = None
    heads: tuple[Head, ...] = ()
    hints: dict[str, InputHint] = field(default_factory=dict)


@dataclass(frozen=True)
class LoadedModel:
    module: (
        Any  # takes tensors; gives a tensor, or tuples, dicts or dataclasses of them. It is put in float32 and eval.
    )
    facts: ModelFacts
    named_after: Any = None  # the user's own module, where `module` wraps it: its paths name the layers


class Loader(Protocol):
    """A picklable recipe, such as a frozen dataclass. Loaders that are equal share one loading and one export."""

    def load(self) -> LoadedModel:
        """Runs in the PyTorch process. It may raise UserError or OpenQuestion."""


@dataclass(frozen=True)
class StampedLoader:
    """A loader, and the state of its files, so that a file that has changed is loaded again."""

    loader: Loader
    stamps: tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class ExportRequest:
    inputs: tuple[TensorSpec, ...]  # it is traced at their usual sizes
    free: dict[str, tuple[int, ...]]  # the axes of each that stay free
    ends: tuple[str, ...] = ()  # layers at which to stop, in place of the outputs
    squeezes: tuple[tuple[int, ...], ...] = ()  # the axes that each bare `squeeze()` drops


@dataclass(frozen=True)
class Exported:
    """With problems there is no ONNX file, and the layers have their own edges and shapes."""

    layers: dict[str, SourceNode]
    problems: tuple[Problem, ...] = ()
    owners: dict[str, str] = field(default_factory=dict)  # the layer of each ONNX node
    outputs: tuple[str, ...] = ()
    unused: tuple[str, ...] = ()  # inputs that no output depends on
    watchable: frozenset[str] = frozenset()  # layers whose one result PyTorch can give, or be given
    squeezes: tuple[tuple[int, ...], ...] = ()  # as in the request that it answers
