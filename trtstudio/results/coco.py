"""A detector's results as COCO JSON. A category's id is the class index."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from trtstudio.core.errors import UserError
from trtstudio.results.reading import ResultsReader
from trtstudio.runtime.box_columns import detection_in, point_names
from trtstudio.runtime.masks import runs_by_column
from trtstudio.runtime.skeleton import limbs_between


def write_coco(reader: ResultsReader, file: Path) -> None:
    record, task = reader.record, reader.record.task
    if task.detector is None:
        raise UserError("COCO JSON holds a detector's boxes, and these results have none. Save them as .csv or .xlsx.")
    names = [*task.labels, *map(str, range(len(task.labels), task.detector.classes))]
    skeleton = [(one + 1, other + 1) for one, other in limbs_between(point_names(task.detector))]
    points = {"keypoints": point_names(task.detector), "skeleton": skeleton} if task.detector.points else {}
    least = record.options.score_threshold if reader.filter.score_threshold is None else reader.filter.score_threshold
    info = {"description": record.export_name, "export_hash": record.export_hash, "score_threshold": least}
    with file.open("w", encoding="ascii") as stream:
        stream.write(f'{{"info": {json.dumps(info | {"date_created": record.started})}, "licenses": []')
        _write_list(stream, "categories", ({"id": index, "name": name} | points for index, name in enumerate(names)))
        _write_list(stream, "images", (image for image, _ in _images(reader)))
        _write_list(stream, "annotations", _annotations(reader))
        stream.write("}\n")


def _write_list(stream: IO[str], key: str, items: Iterable[dict[str, Any]]) -> None:
    stream.write(f',\n"{key}": [')
    stream.writelines("," * bool(number) + "\n" + json.dumps(item) for number, item in enumerate(items))
    stream.write("]")


def _images(reader: ResultsReader) -> Iterator[tuple[dict[str, Any], list[list[str]]]]:
    numbers = itertools.count(1)
    for file in reader.files():
        image = {"file_name": file.entry.name, "width": file.entry.width, "height": file.entry.height}
        for place, rows in reader.samples(file):
            yield {"id": next(numbers), **image, **{key: json.loads(cell) for key, cell in place.items() if cell}}, rows


def _annotations(reader: ResultsReader) -> Iterator[dict[str, Any]]:
    boxes = ((image, row[reader.first_answer :]) for image, rows in _images(reader) for row in rows if row[-1])
    for number, (image, cells) in enumerate(boxes, 1):
        found = detection_in(dict(zip(reader.record.answer_columns, cells, strict=True)))
        left, top, right, bottom = found.box
        width, height = round(right - left, 2), round(bottom - top, 2)
        own = {"bbox": [left, top, width, height], "area": round(width * height, 2), "score": found.score, "iscrowd": 0}
        if box := found.rotated:
            outline = [round(value, 2) for corner in box.corners for value in corner]
            own |= {"segmentation": [outline], "area": round(box.width * box.height, 2)}
        if found.points:
            seen = {at for at, _, _ in found.seen_points}
            points = [value for at, point in enumerate(found.points) for value in (*point[:2], 1 + (at in seen))]
            own |= {"keypoints": points, "num_keypoints": len(found.points)}
        if found.mask:
            own |= {
                "segmentation": runs_by_column(found.mask, image["width"], image["height"]),
                "area": found.mask.area,
            }
        yield {"id": number, "image_id": image["id"], "category_id": found.class_id, **own}
