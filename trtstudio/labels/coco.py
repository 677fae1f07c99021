"""COCO's JSON: one file with the pictures, their boxes and the classes."""

from __future__ import annotations

import collections
import functools
import json
import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from trtstudio.core.errors import UserError
from trtstudio.labels.base import LabelReading, LabelSearch, LabelSource, unusable
from trtstudio.labels.boxes import WrittenBox, WrittenBoxes, box_reading, detector_of, pictures
from trtstudio.labels.classes import whole_number
from trtstudio.labels.object_shapes import LabelShape
from trtstudio.labels.pairing import FileIndex, folder_of, is_other_split, stem_of
from trtstudio.labels.reading import read_bytes
from trtstudio.labels.words import last_split
from trtstudio.runtime.spec import Detector

MAX_BYTES = 2_000_000_000
_FARTHEST = 1e7  # pixels
_PEOPLE = "person_keypoints_"
_OTHER_TASKS = re.compile(r"captions_|panoptic_|stuff_|image_info_")


def find(search: LabelSearch) -> list[LabelSource]:
    stems = {stem_of(file.location) for file in search.everything}
    found, index, detector = [], None, detector_of(search)
    has_people = any(stem_of(location).startswith(_PEOPLE) for location in search.sides_ending(".json"))
    rival = "instances_" if detector.points and has_people else _PEOPLE
    for location in [str(search.given)] if search.is_explicit else search.sides_ending(".json"):
        is_other = (
            stem_of(location) in stems or _OTHER_TASKS.match(stem_of(location)) or stem_of(location).startswith(rival)
        )
        if not location.lower().endswith(".json") or (is_other and not search.is_explicit):
            continue
        if is_other_split(search, location):
            continue
        try:
            content = search.once(_load, location, search.is_explicit, bool(detector.extras and not detector.points))
        except UserError as error:
            found.append(unusable(Path(location), error))
            continue
        if content is not None:
            # An index among its pictures is about them, and not about their namesakes in other folders.
            beside = [file for file in pictures(search.files) if folder_of(file.location) == folder_of(location)]
            index = index or FileIndex(search, pictures(search.files))
            own = FileIndex(search, beside) if beside else index
            split = "" if search.is_explicit else last_split([stem_of(location)])
            if any(own.candidates(_file_name(image), split) for image in content["images"]):
                found.append(
                    LabelSource(Path(location), functools.partial(_read, search, location, content, own, split))
                )
    return found


def _load(location: str, is_explicit: bool, with_outlines: bool) -> Any:
    """None for other JSON."""
    data = read_bytes(location, MAX_BYTES)
    try:
        content = json.loads(data, object_hook=None if with_outlines else _without_outline)
    except (ValueError, RecursionError):
        if is_explicit or b'"annotations"' in data:
            raise UserError(f"{location} is cut off, or is not JSON. Export the labels again.") from None
        return None
    is_coco = isinstance(content, dict) and all(isinstance(content.get(it), list) for it in ("images", "annotations"))
    return content if is_coco else None


def _without_outline(entry: dict[str, Any]) -> dict[str, Any]:
    if entry.get("bbox"):  # the outlines take most of the memory
        entry.pop("segmentation", None)
    return entry


def _file_name(image: Any) -> str:
    return str(image.get("file_name") or image.get("coco_url") or "") if isinstance(image, dict) else ""


def _read(search: LabelSearch, location: str, content: Any, index: FileIndex, split: str) -> LabelReading:
    written: dict[str, WrittenBoxes] = {}
    by_id, missing = {}, []
    elsewhere = FileIndex(search, search.everything) if search.split else None
    try:
        names = _class_names(content)
        for image in content["images"]:
            if file := index.find(name := _file_name(image), Path(location).name, split):
                if file.name in written or str(image["id"]) in by_id:
                    raise UserError(f"{location} lists {file.name} or its id twice. Export the labels again.")
                size = float(image.get("width") or 0), float(image.get("height") or 0)
                by_id[str(image["id"])] = written[file.name] = WrittenBoxes(size if min(size) > 0 else None)
            elif not (elsewhere and elsewhere.candidates(name)):
                missing.append(name)
        for entry in content["annotations"]:
            if (own := by_id.get(str(entry["image_id"]))) is not None:
                label = names[str(entry["category_id"])] if names else str(entry["category_id"])
                area = float(entry.get("area") or math.nan)
                is_crowd, shape = bool(int(entry.get("iscrowd") or 0)), _shape(entry, detector_of(search), location)
                own.boxes.append(WrittenBox(label, _corners(entry), is_crowd, area, shape))
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        what = f"lacks {error}" if isinstance(error, KeyError) else "has a value of the wrong kind"
        raise UserError(f"{location} is not in COCO's format: an entry {what}. Export the labels again.") from None
    numbers = {name: number for key, name in names.items() if (number := whole_number(key)) is not None}
    return box_reading(search, written, missing, numbers if len(numbers) == len(names) else None)


def _class_names(content: Any) -> dict[str, str]:
    """By id. Roboflow adds a class that only heads the others."""
    categories = content.get("categories") or []
    used = {str(entry["category_id"]) for entry in content["annotations"]}
    heads = {own.get("supercategory") for own in categories if str(own["id"]) in used}
    kept = [own for own in categories if str(own["id"]) in used or own["id"] != 0 or own.get("name") not in heads]
    names = {str(own["id"]): str(own.get("name", own["id"])) for own in kept}
    counts = collections.Counter(names.values())
    return {key: f"{name} ({key})" if counts[name] > 1 else name for key, name in names.items()}


def _shape(entry: Any, detector: Detector, location: str) -> LabelShape:
    outline, points = entry.get("segmentation") or (), entry.get("keypoints")
    if detector.points and points:
        if len(points) != 3 * detector.points:
            raise UserError(f"{location} does not have the model's {detector.points} points. Check that it is for it.")
        return LabelShape(points=np.array(points, float).reshape(-1, 3))
    if detector.points or not detector.extras:
        return LabelShape()
    if isinstance(outline, dict):
        (height, width), counts = map(int, outline["size"]), outline["counts"]
        if not isinstance(counts, str) and (sum(counts := list(map(int, counts))) != height * width or min(counts) < 0):
            raise ValueError
        return LabelShape(runs={"size": [height, width], "counts": counts})
    polygons = tuple(np.array(own, float).reshape(-1, 2) for own in outline if len(own) >= 6)
    if not all((np.abs(own) < _FARTHEST).all() for own in polygons):
        raise ValueError
    return LabelShape(polygons)


def _corners(entry: Any) -> tuple[float, float, float, float]:
    if not entry.get("bbox") and isinstance(entry.get("segmentation"), list):
        points = [float(value) for polygon in entry["segmentation"] for value in polygon]
        return min(points[::2]), min(points[1::2]), max(points[::2]), max(points[1::2])
    left, top, width, height = map(float, entry["bbox"])
    return left, top, left + width, top + height
