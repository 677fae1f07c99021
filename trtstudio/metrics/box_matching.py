"""COCO's matching of boxes and its AP, for all pictures and many weightings of them at once.

faster-coco-eval gives the figures, but not each box's fate, which a bootstrap over pictures needs.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from trtstudio.metrics.base import mean_of_defined
from trtstudio.runtime.spec import Array

THRESHOLDS, RECALLS = np.linspace(0.5, 0.95, 10), np.linspace(0, 1, 101)
CLASS, SCORE, CROWD, AREA = 4, 5, 5, 6  # columns, after a box's four edges
NEAREST = 6  # labels that a mask, a pose or a rotated box may be matched with
_PAIRS_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class BoxMatches:
    """The boxes are in order of class and then of score, and the labels in order of class."""

    pictures: int
    boxes: Array
    box_pictures: Array
    labels: Array
    label_pictures: Array
    near: Array  # the boxes that overlap a label enough to be matched
    matched: Array  # thresholds x near: the label that each took, or -1

    def classes(self) -> Iterator[tuple[int, slice, slice, slice]]:
        """Each class that has a label which counts, with its stretches of `labels`, `boxes` and `near`.

        Boxes below its last near one are left out, since they change no AP.
        """
        box_classes, label_classes = self.boxes[:, CLASS].copy(), self.labels[:, CLASS].copy()
        for index in np.unique(label_classes[self.labels[:, CROWD] == 0]).tolist():
            bounds = np.array((index, index + 1), box_classes.dtype)
            start, stop = np.searchsorted(box_classes, bounds).tolist()
            first, last = np.searchsorted(self.near, (start, stop)).tolist()
            boxes = slice(start, int(self.near[last - 1]) + 1 if last > first else start)
            yield int(index), slice(*np.searchsorted(label_classes, bounds).tolist()), boxes, slice(first, last)

    def fates(self) -> tuple[Array, Array]:
        """Thresholds x near: whether each is right, and whether it lies on a crowd."""
        on_crowd = (self.matched >= 0) & (self.labels[self.matched, CROWD] > 0)
        return (self.matched >= 0) & ~on_crowd, on_crowd


def best_of_each_class(boxes: Array, most: int) -> Array:
    """Of one picture, best first."""
    boxes = boxes[np.argsort(-boxes[:, SCORE], kind="stable")]
    if len(boxes) <= most:
        return boxes
    order = np.argsort(boxes[:, CLASS], kind="stable")
    return boxes[np.sort(order[_ranks(boxes[order, CLASS]) < most])]


def _ranks(groups: Array) -> Array:
    """Each one's place among its equals, in a sorted array."""
    return np.asarray(np.arange(len(groups)) - np.searchsorted(groups, groups))


def match_boxes(found: Sequence[Array], labelled: Sequence[Array], by_shape: bool = False) -> BoxMatches:
    """For each picture, its boxes and its labels. `by_shape` goes by the NEAREST labels with which each box ends."""
    boxes, labels = np.vstack(found), np.vstack(labelled)
    box_pictures, label_pictures = (np.repeat(np.arange(len(own)), list(map(len, own))) for own in (found, labelled))
    order = np.lexsort((-boxes[:, SCORE], boxes[:, CLASS]))
    boxes, box_pictures = boxes[order], box_pictures[order]
    order = np.argsort(labels[:, CLASS], kind="stable")
    labels, label_pictures = labels[order], label_pictures[order]
    box_groups = boxes[:, CLASS].astype(np.int64) * len(found) + box_pictures
    label_groups = labels[:, CLASS].astype(np.int64) * len(found) + label_pictures
    if by_shape:
        box, rank = np.nonzero(boxes[:, -NEAREST:] >= THRESHOLDS[0])
        firsts = np.cumsum([0, *map(len, labelled)])[box_pictures[box]]
        label, iou = (
            order.argsort()[firsts + boxes[box, rank - 2 * NEAREST].astype(np.intp)],
            boxes[box, rank - NEAREST],
        )
    else:
        box, label, iou = _pairs(boxes, box_groups, labels, label_groups)
    near, box = np.unique(box, return_inverse=True)
    # The best box of each class and picture chooses first, then all the second best, and so on.
    order, turns = np.argsort(box_groups[near], kind="stable"), np.empty(len(near), np.intp)
    turns[order] = _ranks(box_groups[near][order])
    is_crowd = labels[:, CROWD] > 0
    order = np.lexsort((-label, -iou, is_crowd[label], box, turns[box]))
    box, label, iou = box[order], label[order], iou[order]
    matched, taken = np.full((len(THRESHOLDS), len(near)), -1), np.zeros((len(THRESHOLDS), len(labels)), bool)
    for pairs in np.split(np.arange(len(box)), np.flatnonzero(np.diff(turns[box])) + 1) if len(box) else ():
        is_open = (iou[pairs] >= THRESHOLDS[:, None]) & (is_crowd[label[pairs]] | ~taken[:, label[pairs]])
        firsts = np.minimum.reduceat(
            np.where(is_open, pairs, len(box)), np.flatnonzero(np.diff(box[pairs], prepend=-1)), 1
        )
        levels, columns = np.nonzero(firsts < len(box))
        chosen = firsts[levels, columns]
        matched[levels, box[chosen]], taken[levels, label[chosen]] = label[chosen], True
    return BoxMatches(len(found), boxes, box_pictures, labels, label_pictures, near, matched)


def _pairs(boxes: Array, box_groups: Array, labels: Array, label_groups: Array) -> list[Array]:
    """The box, the label and the IoU of each pair of one class and picture that may match."""
    firsts = np.searchsorted(label_groups, box_groups)
    counts = np.searchsorted(label_groups, box_groups, "right") - firsts
    found = []
    for part in np.split(np.arange(len(boxes)), np.flatnonzero(np.diff(counts.cumsum() // _PAIRS_AT_ONCE)) + 1):
        box = np.repeat(part, counts[part])
        label = firsts[box] + _ranks(box)
        one, other = boxes[box, :4].astype(float), labels[label, :4]
        shared = (np.minimum(one[:, 2:], other[:, 2:]) - np.maximum(one[:, :2], other[:, :2])).clip(0).prod(1)
        own, theirs = (one[:, 2:] - one[:, :2]).prod(1), (other[:, 2:] - other[:, :2]).prod(1)
        with np.errstate(invalid="ignore"):
            iou = shared / np.where(labels[label, CROWD] > 0, own, own + theirs - shared)
        may_match = iou >= THRESHOLDS[0]
        found.append((box[may_match], label[may_match], iou[may_match]))
    return [np.concatenate(own) for own in zip(*found, strict=True)]


def mean_precisions(matches: BoxMatches, weights: Array) -> Array:
    """Rounds x thresholds: mAP, where each picture counts as often as its weight in that round."""
    from scipy import sparse

    weights = np.ascontiguousarray(weights.T)
    right, on_crowd = matches.fates()
    found = [np.full((weights.shape[1], len(THRESHOLDS)), np.nan)]
    for _, labels, boxes, near in matches.classes():
        wanted = weights[matches.label_pictures[labels][matches.labels[labels, CROWD] == 0]].sum(0)
        places, pictures = matches.near[near], matches.box_pictures[boxes]
        stretches = np.concatenate([[0], places + 1 - boxes.start])
        ones = np.ones(len(pictures), weights.dtype)
        counter = sparse.csr_array((ones, pictures, stretches), (len(places), matches.pictures))
        so_far, own = (counter @ weights).cumsum(0), weights[matches.box_pictures[places]]
        precisions = np.zeros((weights.shape[1], len(THRESHOLDS)))
        for level, (hits, crowds) in enumerate(zip(right[:, near], on_crowd[:, near], strict=True)):
            counted = so_far[hits]
            if crowds.any():
                passed = np.vstack([np.zeros_like(own[:1]), own[crowds].cumsum(0)])
                counted -= passed[crowds.cumsum()[hits]]
            precisions[:, level] = _average_precision(own[hits].cumsum(0), counted, np.maximum(wanted, 1))
        found.append(np.where(wanted[:, None] > 0, precisions, np.nan))
    return mean_of_defined(np.stack(found, -1))


def _average_precision(hits: Array, counted: Array, wanted: Array) -> Array:
    """From the right boxes and all boxes so far, at each right one. A recall has the best precision from there on."""
    best = np.maximum.accumulate((hits / np.maximum(counted, 1))[::-1], 0)[::-1]
    if hits.shape[1] == 1:  # to COCO's very rounding
        reached = np.searchsorted(RECALLS, hits / wanted, "right")
    else:
        reached = np.floor(hits * (len(RECALLS) - 1) / wanted) + 1
    return np.asarray((np.diff(reached, axis=0, prepend=np.zeros_like(reached[:1])) * best).sum(0) / len(RECALLS))
