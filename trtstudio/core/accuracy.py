"""Accuracy on the user's labels. Shares are fractions, and a figure that is not defined is None."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

Values: TypeAlias = dict[str, float | None]
# "same": the interval lies within the margin. "too_few": it holds both no change and one beyond the margin.
DifferenceVerdict: TypeAlias = Literal["worse", "better", "same", "too_few"]

HEADLINES = {"classify": "top1", "detect": "map", "segment": "miou", "regress": "mae"}
SHAPE_FIGURES = ("mask_map", "pose_map", "rotated_map")
LOWER_IS_BETTER = ("mae", "rmse")


def main_figure(task: str, values: Values) -> str:
    """A detector's masks, points or rotated boxes come before its upright ones, where the labels have them."""
    return next((name for name in SHAPE_FIGURES if values.get(name) is not None), HEADLINES[task])


@dataclass(frozen=True)
class ClassFigures:
    """Of one class or, for a regressor, one column."""

    index: int
    name: str
    count: int  # of labelled samples, boxes or pixels
    values: Values  # precision, recall, f1; ap, ap50; iou, dice; or mae, rmse, r2
    curve: tuple[float, ...] = ()  # a detector's precision at an IoU of 0.5, for the recalls 0, 0.01 ... 1


@dataclass(frozen=True)
class OperatingPoint:
    """A detector's boxes with at least this score, at an IoU of 0.5, over all classes together."""

    threshold: float
    precision: float
    recall: float
    f1: float


@dataclass(frozen=True)
class Figures:
    """One side's."""

    task: str
    count: int
    # top1, top5; map, map50, map75, map_small, map_medium, map_large; miou, dice, pixel_accuracy; or mae, rmse, r2
    values: Values  # a detector's may start with one of SHAPE_FIGURES, and the same with 50 after it
    classes: tuple[ClassFigures, ...] = ()  # those that occur
    confusion: tuple[tuple[int, int, int], ...] = ()  # label, answer and count, where that is not 0; -1 is no answer
    curve: tuple[float, ...] = ()  # the mean of the classes'
    best_f1: OperatingPoint | None = None
    max_boxes: int | None = None  # that count, of one class in one picture

    @property
    def main(self) -> str:
        return main_figure(self.task, self.values)

    @property
    def headline(self) -> float | None:
        return self.values[self.main]


@dataclass(frozen=True)
class FigureDifference:
    """The engine's figure less the original's, with its paired 95% interval."""

    value: float
    low: float
    high: float
    margin: float  # the least change that matters
    verdict: DifferenceVerdict
    method: Literal["tango", "bootstrap"]
    units: int  # that are taken as independent: samples, or the files that hold them


@dataclass(frozen=True)
class ShownBox:
    index: int
    box: tuple[float, float, float, float]  # left, top, right and bottom, in the upright picture's pixels
    score: float | None = None
    state: Literal["label", "crowd", "right", "wrong"] = "label"


@dataclass(frozen=True)
class MaskSketch:
    """A reduced mask, row by row: `np.repeat(classes, lengths).reshape(height, width)`. -1 is not counted."""

    width: int
    height: int
    classes: tuple[int, ...]
    lengths: tuple[int, ...]


@dataclass(frozen=True)
class ShownAnswer:
    """A label or a side's answer. Each task fills its own fields."""

    index: int | None = None
    score: float | None = None  # the class's probability; for a mask, the sample's own mean IoU
    boxes: tuple[ShownBox, ...] = ()
    mask: MaskSketch | None = None
    values: tuple[float | None, ...] = ()


@dataclass(frozen=True)
class ShownSample:
    file: str  # its name in the data
    location: str
    place: dict[str, int]  # such as row, page or frame
    truth: ShownAnswer
    original: ShownAnswer
    engine: ShownAnswer
    size: tuple[int, int] | None = None


@dataclass(frozen=True)
class SampleList:
    count: int
    shown: tuple[ShownSample, ...] = ()  # the plainest cases first


@dataclass(frozen=True)
class PairedAccuracy:
    """Two sides, on the samples that both answered."""

    original: Figures
    engine: Figures
    differences: dict[str, FigureDifference]  # for the task's main figures
    disagree: SampleList
    both_wrong: SampleList
    names: tuple[str, ...] = field(default=(), repr=False)  # of the classes or columns, by index
