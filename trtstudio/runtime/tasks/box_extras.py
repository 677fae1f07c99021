"""Compares what a detector gives beside its boxes. Each side has the paired rows of each image."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ..outcome import Agreement, OutputError
from ..spec import Array, Detector
from .numbers import compare_numbers, finite, largest

MAX_MASKS = 16  # of one image
SAME_PIXELS = 0.98  # of those that either side gives to an object
UNDECIDED = 0.1  # a sum this near 0 may fall on either side of it


def compare_angles(want: Sequence[Array], got: Sequence[Array], tolerance: float) -> OutputError:
    ours, theirs = (np.concatenate(rows)[:, -1] for rows in (want, got))
    return compare_numbers("angles", [ours], [theirs], math.pi / 2, tolerance)


def compare_points(want: Sequence[Array], got: Sequence[Array], detector: Detector, tolerance: float) -> OutputError:
    ours, theirs = (np.concatenate(rows)[:, detector.scores.stop :].clip(0, 1) for rows in (want, got))
    return compare_numbers("points", [ours], [theirs], 1.0, tolerance)


def compare_masks(
    want: Sequence[Array],
    got: Sequence[Array],
    wanted_prototypes: Sequence[Array],
    given_prototypes: Sequence[Array],
    detector: Detector,
    tolerance: float,
) -> OutputError:
    """By the weighted sums within the reference's boxes, and by the pixels that they choose."""
    sums: tuple[list[Array], list[Array]] = [], []
    for rows, twins, *prototypes in zip(want, got, wanted_prototypes, given_prototypes, strict=True):
        cells = np.array(prototypes[0].shape[:0:-1])
        for at in np.argsort(-finite(rows[:, detector.scores]).max(1))[:MAX_MASKS]:
            centre, half = finite(rows[at, :2]) * cells, np.abs(finite(rows[at, 2:4])) * cells / 2
            (left, top), (right, bottom) = np.clip([centre - half, centre + half], 0, cells - 1).astype(int)
            for side, row, own in zip(sums, (rows[at], twins[at]), prototypes, strict=True):
                inside = own[:, top : bottom + 1, left : right + 1]
                side.append(row[detector.scores.stop :] @ inside.reshape(len(own), -1))
    ours, theirs = map(np.concatenate, sums)
    either, differs = (ours > 0) | (theirs > 0), (ours > 0) != (theirs > 0)
    count, changed = max(int(either.sum()), 1), int((differs & (np.abs(ours) > UNDECIDED)).sum())
    text = f"the masks share {1 - differs.sum() / count:.1%} of their pixels" if either.any() else ""
    agreement = Agreement(changed <= (1 - SAME_PIXELS) * count, text)
    return compare_numbers("masks", [ours], [theirs], max(largest([ours]), 1.0), tolerance, agreement)
