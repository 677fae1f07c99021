"""How each kind of PyTorch file hands over its model."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Protocol

from trtstudio.core.findings import Change, Head
from trtstudio.ir.lowered import InputHint
from trtstudio.runtime.spec import Detector, ImagePreprocessing, TaskKind, TensorSpec, TextPreprocessing


@dataclass(frozen=True)
class ModelFacts:
    """What the files say of a model. From `image` on, the fields are those of `Lowered`."""

    description: str  # such as "ResNet-50 of torchvision"
    inputs: tuple[TensorSpec, ...]  # in the order of the arguments. None is a free batch on axis 0, and elsewhere open.
    outputs: tuple[str, ...] = ()  # none: they are named after the keys of what the module gives
    usual_shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)  # fill open sizes with no question
    likely_shapes: tuple[tuple[int, ...], ...] = ()  # of the first input, tried first for the question's proposal
    changes: tuple[Change, ...] = ()
    image: ImagePreprocessing | None = None  # its height and width follow the input's
    text: TextPreprocessing | None = None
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
    program: Any = None  # the ExportedProgram that `module` comes from


class Loader(Protocol):
    """A picklable recipe, such as a frozen dataclass. Loaders that are equal share one loading and one export."""

    def load(self) -> LoadedModel:
        """Runs in the PyTorch process. It may raise UserError or OpenQuestion."""
