"""What Ultralytics and YOLOv5 write into the files that they export."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import onnx

_MAX_LETTERS = 1 << 20


class YoloMetadata(NamedTuple):
    task: str  # YOLOv5 names none
    labels: tuple[str, ...]
    size: tuple[int, ...]  # the height and width that it was exported for
    points: tuple[int, ...]  # how many, and the values of each
    point_names: tuple[str, ...]
    is_detr: bool
    settings: Mapping[str, Any]  # of the export


def read_metadata(model: onnx.ModelProto) -> YoloMetadata | None:
    """Each value is written as Python would print it. One that makes no sense is left out."""
    written = {entry.key: entry.value for entry in model.metadata_props}
    if not {"stride", "names"} <= written.keys():
        return None
    names, shape = _items(written["names"]), _items(written.get("kpt_shape", ""))
    # Each class names its points, and a table has one set of columns.
    named = {tuple(map(str, own)) for own in _items(written.get("kpt_names", "")) if isinstance(own, list)}
    size, settings = _items(written.get("imgsz", "")), _literal(written.get("args", ""))
    return YoloMetadata(
        written.get("task", ""),
        tuple(map(str, names)),
        size if len(size) == 2 and all(isinstance(side, int) and side > 0 for side in size) else (),
        shape if len(shape) == 2 and isinstance(shape[0], int) and shape[1] in (2, 3) else (),
        named.pop() if len(named) == 1 else (),
        "rtdetr" in (written.get("head") or written.get("description", "")).lower().replace("-", ""),
        settings if isinstance(settings, dict) else {},
    )


def exported_shapes(model: onnx.ModelProto, batch: Any) -> dict[str, tuple[Any, ...]]:
    """For a file whose picture size is left open: the shape that its metadata gives to its input."""
    metadata, inputs = read_metadata(model), model.graph.input
    sizes = [size.dim_value for size in inputs[0].type.tensor_type.shape.dim] if len(inputs) == 1 else []
    if not (metadata and metadata.size and len(sizes) == 4 and sizes[1] and not any(sizes[2:])):
        return {}
    return {inputs[0].name: (sizes[0] or batch, sizes[1], *metadata.size)}


def _literal(text: str) -> object:
    with contextlib.suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return ast.literal_eval(text[:_MAX_LETTERS])
    return None


def _items(text: str) -> tuple[Any, ...]:
    """A list's, or those of a dictionary by index."""
    value = _literal(text)
    if isinstance(value, dict):
        return tuple(value.get(index, value.get(str(index), index)) for index in range(len(value)))
    return tuple(value) if isinstance(value, (list, tuple)) else ()
