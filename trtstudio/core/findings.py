"""What reading and diagnosing a model found, always on the source's own nodes."""

from __future__ import annotations

import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeAlias

from trtstudio.core.graph import Shape, SourceGraph
from trtstudio.core.options import InputShape
from trtstudio.runtime.spec import ImagePreprocessing, RunsOn, TaskSpec, TensorSpec, TextPreprocessing

Support: TypeAlias = Literal["supported", "repaired", "unsupported", "unneeded"]
# Each names the field of Options that answers it. A "choice" goes in `values`; a "component" is its subject, to add.
QuestionKind: TypeAlias = Literal[
    "inputs", "values", "choice", "classes", "preset", "white_level", "data", "labels",
    "trust_code", "custom_code", "anchors", "component",
]  # fmt: skip
BoxPoint: TypeAlias = Literal["center", "left_top", "right_bottom"]


@dataclass(frozen=True)
class Problem:
    """A node in the way. Problems with one `reason` have one cause, so the reason does not name the node."""

    node: str
    op: str
    reason: str
    advice: str
    detail: str = ""  # the library's own words
    blocking: bool = False  # nothing can run it, not even the CPU, so a split does not help
    classic_takes: bool = False
    treat_name: str = ""  # the key for Options.treat, where it can be read as a standard layer or activation
    treat_choices: tuple[str, ...] = ()  # likeliest first
    likely_result: tuple[int, ...] = ()  # of a layer that cannot be read: a size that the layers after it take


@dataclass(frozen=True)
class Question:
    """Something that the files leave open. `kind` says which field of Options answers it."""

    kind: QuestionKind
    subject: str  # the input's name, if it is about one; for "data", the field of DataOptions that answers it
    text: str
    flag: str  # such as "--input image=1x224x224x3"
    proposal: str = ""  # the value alone, such as "1x224x224x3"
    shape: Shape | None = None  # what is known already
    choices: dict[str, str] = field(default_factory=dict)  # of a choice: each answer, and its words for the user


def choice_question(subject: str, text: str, choices: dict[str, str]) -> Question:
    """One of a few readings, answered under `subject` in Options.values. None is proposed."""
    flags = (f"--set {shlex.quote(f'{subject}={answer}')} ({words})" for answer, words in choices.items())
    return Question("choice", subject, text, " or ".join(flags), choices=choices)


@dataclass(frozen=True)
class Change:
    """A repair made without asking or, with `warning`, something that the user should look at."""

    text: str
    nodes: tuple[str, ...] = ()
    warning: bool = False


@dataclass(frozen=True)
class Head:
    """A detection head, which reads outputs of the lowered graph."""

    node: str
    output: str
    kind: str  # a key of rewrite.heads.HEAD_KINDS
    classes: int
    anchors: tuple[tuple[float, float], ...] = ()  # the head's own: in cells for a region, and else in pixels
    scale_xy: float = 1.0
    new_coords: bool = False
    point: BoxPoint = "center"
    softmax: bool = False
    others: dict[str, str] = field(default_factory=dict)  # further outputs that it reads, by their role
    layout: str = ""  # which of its kind's forms it has
    numbers: dict[str, tuple[float, ...]] = field(default_factory=dict)  # whatever else its kind needs


@dataclass(frozen=True)
class SegmentOutline:
    runs_on: RunsOn
    nodes: tuple[str, ...]
    share: float  # of the model's arithmetic


@dataclass(frozen=True)
class Cut:
    """Options that leave a part which TensorRT takes whole."""

    text: str
    inputs: tuple[InputShape, ...] = ()
    outputs: tuple[str, ...] = ()


@dataclass(frozen=True)
class Inspection:
    """All that is known before converting. A scan fills what it can, and the diagnosis the rest."""

    files: tuple[Path, ...]  # every file that is read, the one that names the model first
    graph: SourceGraph
    inputs: tuple[TensorSpec, ...] = ()
    outputs: tuple[TensorSpec, ...] = ()
    output_nodes: tuple[str, ...] = ()
    questions: tuple[Question, ...] = ()
    problems: tuple[Problem, ...] = ()
    changes: tuple[Change, ...] = ()
    image: ImagePreprocessing | None = None
    task: TaskSpec | None = None
    batched: bool = False  # as in ExportSpec
    diagnosed: bool = False
    support: dict[str, Support] = field(default_factory=dict)
    segments: tuple[SegmentOutline, ...] = ()
    proposed_cut: Cut | None = None
    text: TextPreprocessing | None = None

    @property
    def tensorrt_share(self) -> float:
        return sum(segment.share for segment in self.segments if segment.runs_on == "tensorrt")
