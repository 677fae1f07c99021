"""What the three formats of boxes share."""

from __future__ import annotations

import collections
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from trtstudio.core.errors import UserError
from trtstudio.labels.base import LabelReading, LabelSearch
from trtstudio.labels.classes import IGNORED
from trtstudio.labels.geometry import LabelFrames, LabelledSize, PixelSize, find_frames, probed
from trtstudio.labels.object_shapes import LabelPlacing, LabelShape
from trtstudio.labels.pairing import folder_of
from trtstudio.labels.questions import ask
from trtstudio.runtime.data_kinds import kind_by_name
from trtstudio.runtime.prediction import InputFile
from trtstudio.runtime.spec import Array, Detector

MAX_BOXES = 3000  # of one class in one picture, since every box is held against every other


class WrittenBox(NamedTuple):
    label: str
    corners: tuple[float, float, float, float]  # left, top, right and bottom
    is_crowd: bool = False
    area: float = np.nan
    shape: LabelShape = LabelShape()


@dataclass
class WrittenBoxes:
    """One picture's."""

    size: PixelSize | None = None  # as the file gives it
    boxes: list[WrittenBox] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class BoxTruth:
    table: Array  # a row a box: left, top, right, bottom, class, 1 for a crowd, and the area or NaN
    size: PixelSize | None
    are_fractions: bool
    frames: LabelFrames
    shapes: tuple[LabelShape, ...] = ()  # for a model that gives more than boxes

    def placing(self, file: InputFile, size: tuple[int, int]) -> LabelPlacing:
        orientation, labelled = self.frames.place(file, self.size, size)
        own = (1, 1) if self.are_fractions else labelled or (size[::-1] if orientation > 4 else size)
        return LabelPlacing(orientation, own, size)

    def on(self, file: InputFile, size: tuple[int, int]) -> Array:
        """The table in the pixels of the upright picture, with every area filled in."""
        table = self.table.copy()
        if not len(table):
            return table
        placing = self.placing(file, size)
        table[:, :4] = np.sort(placing.of_points(table[:, :4].reshape(-1, 2, 2)), 1).reshape(-1, 4)
        areas = (table[:, 2] - table[:, 0]) * (table[:, 3] - table[:, 1])
        table[:, 6] = np.where(np.isnan(table[:, 6]), areas, table[:, 6] * placing.scale.prod())
        return table


def detector_of(search: LabelSearch) -> Detector:
    assert search.export_spec.task.detector
    return search.export_spec.task.detector


def pictures(files: Sequence[InputFile]) -> list[InputFile]:
    return [file for file in files if kind_by_name(file.name) in ("images", "stacks")]


def box_reading(
    search: LabelSearch,
    written: dict[str, WrittenBoxes],
    missing: Collection[str],
    numbers: Mapping[str, int] | None,
    is_yolo: bool = False,
) -> LabelReading:
    """`written` is by the picture's name. YOLO's boxes are fractions, and its classes count from 0."""
    used = {box.label for own in written.values() for box in own.boxes}
    if not used:
        raise UserError(
            "The labels hold no boxes at all, so there is nothing to find. Check that they are the right ones."
        )
    classes = search.classes.match(used, numbers, from_zero=is_yolo)
    written = written | {name: WrittenBoxes() for name in _backgrounds(search, written, is_yolo)}
    tables = {name: _table(name, own.boxes, classes) for name, own in written.items()}
    files = probed([file for file in search.files if file.name in written and len(tables[file.name])])
    sizes = (LabelledSize(it, written[it.name].size, tuple(tables[it.name][:, 2:4].max(0))) for it in files)
    frames = find_frames(search, sizes)
    truths = {}
    for name, own in written.items():
        kept = [box for box in own.boxes if classes[box.label] != IGNORED] if detector_of(search).extras else []
        truths[name] = BoxTruth(tables[name], own.size, is_yolo, frames, tuple(box.shape for box in kept))
    others = {file.name for file in search.files} - {file.name for file in pictures(search.files)}
    return LabelReading(truths, list(missing), others)


def _table(name: str, boxes: Sequence[WrittenBox], classes: Mapping[str, int]) -> Array:
    kept = [box for box in boxes if classes[box.label] != IGNORED]
    table = np.array([(*box.corners, classes[box.label], box.is_crowd, box.area) for box in kept], float).reshape(-1, 7)
    if not np.isfinite(table[:, :4]).all() or (table[:, 2:4] < table[:, :2]).any():
        raise UserError(f"A box of {name} has a size below 0, or a corner that is no number. Correct its label.")
    if len(kept) > MAX_BOXES and max(collections.Counter(table[:, 4].tolist()).values()) > MAX_BOXES:
        raise UserError(
            f"{name} has over {MAX_BOXES:,} boxes of one class. Cut it and its labels into smaller pictures."
        )
    return table


def _backgrounds(search: LabelSearch, written: Collection[str], is_yolo: bool) -> list[str]:
    """Pictures with no label that count as showing nothing. That is YOLO's rule, in a folder that is labelled."""
    folders = {folder_of(file.location) for file in search.files if file.name in written}
    bare = [file for file in pictures(search.files) if file.name not in written]
    names = [file.name for file in bare if folder_of(file.location) in folders]
    answer = search.answers.unlabelled
    if answer or not (is_yolo and names):
        return [file.name for file in bare] if answer == "empty" else []
    if len(names) > len(written):
        text = f"{len(names):,} pictures have no file of labels, and {len(written):,} have. Is there nothing in them?"
        raise ask("unlabelled", text, {"skip": "they are not labelled yet", "empty": "they show none of the classes"})
    search.remark(
        f"There is no file of labels for {len(names):,} of the pictures, which in YOLO's format means that "
        "there is nothing in them. --unlabelled skip leaves them out."
    )
    return names
