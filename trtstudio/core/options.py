"""Every choice that the window and the command line offer."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeAlias

from trtstudio.core.graph import shape_text
from trtstudio.core.label_answers import LabelAnswers
from trtstudio.runtime.data_options import DataOptions
from trtstudio.runtime.errors import UserError
from trtstudio.runtime.spec import Fit, Size, SizeRange, TaskKind

Precision: TypeAlias = Literal["auto", "fp32", "fp16", "bf16", "int8"]
Overflow: TypeAlias = Literal["auto", "bf16", "fp32"]
Backend: TypeAlias = Literal["auto", "rtx", "classic"]
CudaLibrary: TypeAlias = Literal["auto", "cuda-bindings", "pycuda"]
ChannelOrder: TypeAlias = Literal["rgb", "bgr"]
Target: TypeAlias = Literal["rtx", "this", "turing", "dla"]
RangeMethod: TypeAlias = Literal["max", "percentile", "entropy"]


@dataclass(frozen=True)
class InputShape:
    """An input's whole shape. A name inside the graph cuts there; no name means the one true input."""

    name: str | None
    shape: tuple[Size, ...]

    @classmethod
    def parse(cls, text: str) -> InputShape:
        """Read `[NAME=]1x224x224x3`, in which a size may be a range, `1:8:32`."""
        name, _, sizes = text.rpartition("=")
        if sizes.strip() == "scalar":
            return cls(name or None, ())
        return cls(name or None, tuple(map(parse_size, re.split(r"[xX×,]", sizes))))

    def __str__(self) -> str:
        return (f"{self.name}=" if self.name else "") + shape_text(self.shape)


def parse_size(text: str) -> Size:
    parts = [part.strip() for part in text.split(":")]
    sizes = [int(part) for part in parts if part.isdecimal() and len(part) < 19]
    if len(sizes) != len(parts) or len(sizes) not in (1, 3) or min(sizes) < 1 or sizes != sorted(sizes):
        raise UserError(
            f"'{text}' is not a size. Give a whole number above 0, as in 1x224x224x3, "
            "or a range from least to usual to most, as in 1:8:32."
        )
    return sizes[0] if sizes[0] == sizes[-1] else SizeRange(*sizes)


@dataclass(frozen=True)
class Machine:
    """Which GPU and libraries to use."""

    gpu: int = 0
    backend: Backend = "auto"
    cuda: CudaLibrary = "auto"
    memory_limit_mb: int | None = None

    @property
    def memory_limit(self) -> int | None:
        return self.memory_limit_mb and self.memory_limit_mb << 20


@dataclass(frozen=True)
class Int8Recipe:
    """All that it takes to build one INT8 candidate again, with no calibration or search."""

    method: RangeMethod
    ranges: dict[str, float]  # by activation
    fp16_layers: tuple[str, ...] = ()  # ONNX nodes that are not quantised


@dataclass(frozen=True)
class Options:
    # What the model is.
    inputs: tuple[InputShape, ...] = ()
    outputs: tuple[str, ...] = ()
    batch: Size | None = None  # where neither the file nor `inputs` fixes it; None leaves it to pipeline/batching.py
    values: dict[str, str] = field(default_factory=dict)  # inputs fixed to a constant, as JSON; answers to choices
    treat: dict[str, str] = field(default_factory=dict)
    custom_code: Path | None = None
    trust_code: bool = False  # the model's own files may run code; never kept for a later job
    anchors: tuple[float, ...] = ()  # a width and a height for each, in the input's pixels
    classes: int | None = None
    task: TaskKind | None = None  # None takes the one that the graph suggests
    names: Path | None = None  # a file of class names
    # What is added around it.
    raw: bool = False
    preset: str | None = None  # a key of core.presets.PRESETS, or AUTO
    mean: tuple[float, ...] = ()  # taken off after the preset, and so in its unit; in the model's channel order
    deviation: tuple[float, ...] = ()
    percentiles: tuple[float, ...] = ()  # in place of the preset's
    channel_order: ChannelOrder | None = None  # None takes the preset's
    invert: bool = False
    fit: Fit | None = None
    white_level: float | None = None
    score_threshold: float | None = None  # None takes the detector's own
    iou_threshold: float | None = None
    # How it is built and judged.
    precision: Precision = "auto"
    overflow: Overflow = "auto"  # what the layers run in whose values are too large for FP16
    search_minutes: float = 0.0  # to spend on finding a faster engine of the precision that is kept
    samples: tuple[Path, ...] = ()  # files, or folders of them
    data: DataOptions = DataOptions()  # how they are read
    labelled_data: Path | None = None  # it serves as the samples too, where there are no others
    labels: Path | None = None  # None looks in and beside `labelled_data`
    label_answers: LabelAnswers = field(default_factory=LabelAnswers)
    max_drop: float = 0.5  # points of the task's main figure that a lower precision may lose
    int8_recipe: Int8Recipe | None = None
    keep_samples: bool = False  # in the export
    timing: bool = True
    accept_mismatch: bool = False
    target: Target = "rtx"
    machine: Machine = Machine()

    @property
    def paths(self) -> tuple[Path, ...]:
        """The user's files and folders that the options name."""
        return (*self.samples, *filter(None, (self.labelled_data, self.labels, self.names, self.custom_code)))

    @property
    def first_size(self) -> Size:
        """What a reader puts in place of a free batch size."""
        return self.batch or 1
