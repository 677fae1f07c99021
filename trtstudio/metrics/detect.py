"""COCO's mAP, AP by class, precision-recall curves, and the threshold with the best F1."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from trtstudio.core.accuracy import ClassFigures, Figures, OperatingPoint, ShownAnswer, ShownBox
from trtstudio.core.errors import UserError
from trtstudio.labels.base import Truth
from trtstudio.labels.boxes import BoxTruth
from trtstudio.labels.object_shapes import LabelPlacing
from trtstudio.metrics.base import Scorer, Statistic, each, finite, mean_of_defined
from trtstudio.metrics.box_matching import (
    AREA,
    CLASS,
    CROWD,
    SCORE,
    BoxMatches,
    best_of_each_class,
    match_boxes,
    mean_precisions,
)
from trtstudio.metrics.object_shapes import ShapedLabels, ShapeMeasure, measure_for
from trtstudio.runtime.data_options import DataOptions
from trtstudio.runtime.prediction import Prediction, Skipped
from trtstudio.runtime.spec import Array

SCORE_FLOOR = 0.005  # as in Darknet's own mAP; at 0.001 most photos overflow the engine's suppression
COCO_BOXES, SHOWN_BOXES = 100, 300
_SIZES = {"map_small": 1, "map_medium": 2, "map_large": 3}  # among COCO's ranges of area


@dataclass(frozen=True, slots=True)
class BoxRecord:
    size: tuple[int, int]
    boxes: Array  # best first: left, top, right, bottom, class, score, and perhaps `ShapeMeasure.nearest`
    labels: Array  # as `BoxTruth.on` gives them
    shaped: Array | None = None  # the same, where each that has no mask, points or angle is a crowd


class BoxScorer(Scorer[BoxRecord]):
    rounds = 200
    joins_regions = True

    @property
    def options(self) -> DataOptions:
        given = self.data.options.score_threshold
        return replace(self.data.options, score_threshold=SCORE_FLOOR if given is None else given)

    @functools.cached_property
    def max_boxes(self) -> int:
        """Of one class in a picture. COCO's number would cap the recall of pictures that hold more."""
        tables = (truth.table for truth in self.data.truths.values() if len(truth.table) > COCO_BOXES)
        most = max((int(np.bincount(table[:, CLASS].astype(np.intp)).max()) for table in tables), default=0)
        return 2 * most if most > COCO_BOXES else COCO_BOXES

    @functools.cached_property
    def _shapes(self) -> ShapeMeasure | None:
        """For a model that gives masks, points or angles, where the labels have them too."""
        assert self.export_spec.task.detector
        measure = measure_for(self.export_spec.task.detector)
        if measure and not any(measure.has(shape) for truth in self.data.truths.values() for shape in truth.shapes):
            self.data.remarks["The model gives more than upright boxes, and the labels have only those."] = None
            return None
        return measure

    def reduce(self, samples: Sequence[Prediction], truths: Sequence[Truth]) -> Iterable[BoxRecord | Skipped]:
        return each(self._record, samples, truths)

    def _record(self, sample: Prediction, truth: BoxTruth) -> BoxRecord:
        if sample.detections is None or sample.size is None or sample.place:
            raise UserError(f"{sample.source.name} is not one picture, which its boxes are for. Save each page apart.")
        boxes = np.array([(*it.box, it.class_id, it.score) for it in sample.detections], float).reshape(-1, 6)
        labels, shaped = truth.on(sample.source, sample.size), None
        if measure := self._shapes:
            shaped = labels.copy()
            shaped[[not measure.has(shape) for shape in truth.shapes], CROWD] = 1
            shaped[np.isnan(truth.table[:, AREA]), AREA] = np.nan
            placing = truth.placing(sample.source, sample.size) if len(labels) else LabelPlacing(1, (1, 1), sample.size)
            boxes = np.hstack([boxes, measure.nearest(sample.detections, ShapedLabels(shaped, truth.shapes, placing))])
        boxes = best_of_each_class(boxes[np.isfinite(boxes).all(1)], self.max_boxes)
        return BoxRecord(sample.size, boxes, labels, shaped)

    def join(self, record: BoxRecord, region: BoxRecord) -> BoxRecord:
        return replace(record, boxes=best_of_each_class(np.vstack([record.boxes, region.boxes]), self.max_boxes))

    def measure(self, records: Sequence[BoxRecord]) -> Figures:
        matches, classes, tables = _matched(records), [], []
        for index, labels, boxes, near in matches.classes():
            tables.append(table := _coco_precisions(matches, labels, boxes, near))
            values = {"ap": finite(table[..., 0].mean()), "ap50": finite(table[0, :, 0].mean())}
            count = int(np.count_nonzero(matches.labels[labels, CROWD] == 0))
            classes.append(ClassFigures(index, self.name(index), count, values, tuple(table[0, :, 0].tolist())))
        if not classes:
            raise UserError("These pictures have no labelled box that counts, so there is no mAP. Give some that do.")
        mean = mean_of_defined(np.stack(tables, -1))
        parts = {"map": mean[..., 0], "map50": mean[0, :, 0], "map75": mean[5, :, 0]}
        parts |= {name: mean[..., at] for name, at in _SIZES.items()}
        values = {name: finite(part.mean()) for name, part in parts.items()}
        if self._shapes:
            own = self._shape_statistic(records)(np.ones((1, len(records))))
            values = {name: finite(value[0]) for name, value in own.items()} | values
        curve = tuple(parts["map50"].tolist())
        return Figures("detect", len(records), values, tuple(classes), (), curve, _best_f1(matches), self.max_boxes)

    def statistic(self, records: Sequence[BoxRecord]) -> Statistic:
        of_boxes = functools.partial(_mean_aps, "map", _matched(records))
        if not self._shapes:
            return of_boxes
        of_shapes = self._shape_statistic(records)
        return lambda weights: of_shapes(weights) | of_boxes(weights)

    def _shape_statistic(self, records: Sequence[BoxRecord]) -> Statistic:
        assert self._shapes
        labels = [record.shaped for record in records if record.shaped is not None]
        matches = match_boxes([record.boxes for record in records], labels, by_shape=True)
        return functools.partial(_mean_aps, self._shapes.figure, matches)

    def contrast(self, original: Sequence[BoxRecord], engine: Sequence[BoxRecord]) -> tuple[Array, Array]:
        """At the export's own threshold: which objects each side finds, and how many false boxes it gives."""
        labelled = np.unique(np.concatenate([record.labels[:, CLASS] for record in original]))
        sides = []
        for records in (original, engine):
            matches = _matched([self._passing(record) for record in records])
            is_missed = matches.labels[:, CROWD] == 0
            is_missed[matches.matched[0][matches.matched[0] >= 0]] = False
            is_false = np.isin(matches.boxes[:, CLASS], labelled)
            is_false[matches.near[matches.matched[0] >= 0]] = False
            sides.append((is_missed, np.bincount(matches.box_pictures[is_false], minlength=len(records))))
        (missed, false), (also_missed, also_false) = sides
        by_one, by_both = (
            np.bincount(matches.label_pictures[own], minlength=len(original))
            for own in (missed != also_missed, missed & also_missed)
        )
        return by_one + np.abs(false - also_false), by_both + np.minimum(false, also_false)

    def show(self, record: BoxRecord) -> tuple[ShownAnswer, ShownAnswer]:
        matches = _matched([self._passing(record)])
        right, on_crowd = (set(matches.near[own[0]].tolist()) for own in matches.fates())
        labels = (
            ShownBox(int(row[CLASS]), tuple(row[:4]), None, "crowd" if row[CROWD] else "label")
            for row in record.labels[:SHOWN_BOXES].tolist()
        )
        order = np.argsort(-matches.boxes[:, SCORE], kind="stable")[:SHOWN_BOXES]
        boxes = (
            ShownBox(
                int(row[CLASS]),
                tuple(row[:4]),
                row[SCORE],
                "right" if at in right else "crowd" if at in on_crowd else "wrong",
            )
            for at, row in zip(order.tolist(), matches.boxes[order].tolist(), strict=True)
        )
        return ShownAnswer(boxes=tuple(labels)), ShownAnswer(boxes=tuple(boxes))

    def _passing(self, record: BoxRecord) -> BoxRecord:
        assert self.export_spec.task.detector
        threshold = self.export_spec.task.detector.score_threshold
        return replace(record, boxes=record.boxes[record.boxes[:, SCORE] > threshold])


def _mean_aps(name: str, matches: BoxMatches, weights: Array) -> dict[str, Array]:
    found = mean_precisions(matches, weights)
    return {name: found.mean(1), f"{name}50": found[:, 0]}


def _matched(records: Sequence[BoxRecord]) -> BoxMatches:
    return match_boxes([record.boxes for record in records], [record.labels for record in records])


def _coco_precisions(matches: BoxMatches, labels: slice, boxes: slice, near: slice) -> Array:
    """One class's, as thresholds x recalls x ranges of area. A class at a time, since each box becomes a dict."""
    from faster_coco_eval import COCO, COCOeval_faster

    def entries(rows: Array, pictures: Array, **columns: Array) -> list[dict[str, object]]:
        sizes = rows[:, 2:4] - rows[:, :2]
        numbers = np.arange(1, len(rows) + 1)
        plain = {"id": numbers, "image_id": pictures, "bbox": np.hstack([rows[:, :2], sizes]), "area": sizes.prod(1)}
        columns = plain | {"category_id": np.ones_like(numbers)} | columns
        return [
            dict(zip(columns, own, strict=True)) for own in zip(*(it.tolist() for it in columns.values()), strict=True)
        ]

    wanted, found = matches.labels[labels], matches.boxes[boxes]
    # Each picture costs time, so the boxes that touch no label share one. Their ranks keep the order of equal scores.
    pictures = matches.label_pictures[labels], np.full(len(found), matches.pictures)
    pictures[1][matches.near[near] - boxes.start] = matches.box_pictures[matches.near[near]]
    common = {"images": [{"id": number} for number in np.union1d(*pictures).tolist()], "categories": [{"id": 1}]}
    sides = (
        entries(wanted, pictures[0], area=wanted[:, AREA].clip(0, 1e10), iscrowd=wanted[:, CROWD].astype(int)),
        entries(found, pictures[1], score=np.arange(len(found), 0.0, -1)),
    )
    evaluation = COCOeval_faster(*(COCO(common | {"annotations": side}) for side in sides), "bbox")
    evaluation.params.maxDets = [max(len(found), 1)]  # `max_boxes` has been applied
    evaluation.evaluate()
    table = evaluation.eval["precision"][:, :, 0, :, 0]
    return np.where(table < 0, np.nan, table)


def _best_f1(matches: BoxMatches) -> OperatingPoint | None:
    """Boxes of a class that is labelled nowhere do not count, as in mAP."""
    counted = matches.labels[matches.labels[:, CROWD] == 0, CLASS]
    right, on_crowd = (matches.near[own[0]] for own in matches.fates())
    is_right, counts = np.zeros(len(matches.boxes), bool), np.isin(matches.boxes[:, CLASS], counted)
    is_right[right], counts[on_crowd] = True, False
    if not len(right):
        return None
    order = np.flatnonzero(counts)[np.argsort(-matches.boxes[counts, SCORE], kind="stable")]
    scores, hits = matches.boxes[order, SCORE], is_right[order].cumsum()
    ends = np.flatnonzero(np.diff(scores, append=-np.inf))  # a threshold cannot part equal scores
    f1 = 2 * hits[ends] / (ends + 1 + len(counted))
    end = int(ends[f1.argmax()])
    return OperatingPoint(
        float(scores[end]), int(hits[end]) / (end + 1), int(hits[end]) / len(counted), float(f1.max())
    )
