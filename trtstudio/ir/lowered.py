"""What a reader hands on: the model as ONNX, and all that ONNX cannot hold."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol, TypeAlias

import onnx

from trtstudio.core.findings import Change, Head, Problem
from trtstudio.core.graph import Shape
from trtstudio.runtime.runners.base import Runner
from trtstudio.runtime.spec import (
    SEED,
    Array,
    Arrays,
    Detector,
    ImagePreprocessing,
    State,
    TaskKind,
    TaskSpec,
    TensorSpec,
    TextPreprocessing,
)

# A region that only TensorFlow can run stays in the graph as one node of this kind. Its attributes are `graph_def`
# (a serialised GraphDef) and `feeds` and `fetches` (tensors of it, one for each input and output of the node).
# The types and shapes of its outputs are declared in the graph.
FOREIGN_DOMAIN = "trtstudio"
FOREIGN_OP = "TensorFlowGraph"
FrameworkName: TypeAlias = Literal["tensorflow", "pytorch", "litert"]  # the keys of readers.frameworks.FRAMEWORKS


class OriginalRunner(Runner):
    """The source model in its own framework, run as a careful user would for speed: it is timed through this.

    Arrays go by the names of the lowered graph's inputs and outputs.
    """

    @abstractmethod
    def trace(self, inputs: Arrays, nodes: Sequence[str]) -> Arrays:
        """The first output of each source node that can be fetched."""

    def move_to_gpu(self, index: int) -> None:
        """Before it is timed. A runner that cannot use one stays on the CPU."""

    def gpu_use(self) -> tuple[str, int] | None:
        """The name of the card that it has run on, and the most memory that it took there."""
        return None


class Original(Protocol):
    """A picklable recipe, opened in its framework's process."""

    @property
    def framework(self) -> FrameworkName: ...

    def open(self) -> OriginalRunner:
        """Raises UserError, with the reason, where the framework cannot open the model."""


@dataclass(frozen=True)
class InputHint:
    """What the graph reveals of the values that an input accepts, for making up samples."""

    low: float | None = None
    high: float | None = None  # inclusive
    whole_numbers: bool = False  # indices, even where the type is float
    padding: float | None = None  # the value that masks a step of axis 1
    files: tuple[bytes, ...] = ()  # valid contents for a string input


class StoredStatistics(NamedTuple):
    """What a batch normalisation kept of its input from training."""

    node: str  # the source's
    tensor: str
    axis: int
    mean: Array
    variance: Array


@dataclass
class Lowered:
    """`model` has the source's own inputs and outputs, in its order and layout, and uniquely named, tagged nodes."""

    model: onnx.ModelProto
    inputs: tuple[TensorSpec, ...]  # every size is a number or a range
    batched: bool  # axis 0 is a batch on every input and output
    changes: list[Change] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)  # why each foreign node is one
    unneeded: set[str] = field(default_factory=set)  # source nodes that play no part in inference
    shapes: dict[str, tuple[Shape | None, ...]] = field(default_factory=dict)  # by source node, beyond the scan's
    original: Original | None = None
    no_original: str = ""  # why there is none, as a sentence
    hints: dict[str, InputHint] = field(default_factory=dict)
    image: ImagePreprocessing | None = None  # only where the files settle it
    text: TextPreprocessing | None = None
    sample_rate: int | None = None  # of the sound that it takes, where the files say it
    files: dict[str, bytes] = field(default_factory=dict)  # that the export needs beside its graphs, by name
    declared_task: TaskKind | None = None  # where the files say it
    statistics: tuple[StoredStatistics, ...] = ()  # of the normalisations that the reader has folded already
    detector: Detector | None = None
    heads: tuple[Head, ...] = ()
    labels: tuple[str, ...] = ()
    task: TaskSpec = TaskSpec()  # settled by the rewrite stage
    states: tuple[State, ...] = ()  # the graph has them after the source's own inputs and outputs; `inputs` does not
    half_precision: bool = False  # the original computes in 16 bits, so its own answers are only that exact
    seeded: bool = False  # its noise is computed from one more input, SEED
    unseeded_randomness: bool = False  # it draws noise that no reference can share

    @property
    def graph_inputs(self) -> tuple[TensorSpec, ...]:
        """The source's own, and those that the runtime feeds."""
        return (*self.inputs, *(state.input for state in self.states), *([SEED] if self.seeded else []))
