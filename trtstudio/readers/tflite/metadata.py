"""What a file's metadata says of its pictures, sound and classes. The lists of names lie in a zip at its end."""

from __future__ import annotations

import ast
import contextlib
import json
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from flatbuffers import Table, number_types

from trtstudio.core import limits
from trtstudio.readers.tflite.file import MALFORMED, LiteFile

_IMAGE, _AUDIO = 2, 4  # of ContentProperties
_NORMALIZATION = 1  # of ProcessUnitOptions
_LABELS = (2, 3)  # of AssociatedFileType: for an axis, and for values
_MOST_SETTINGS = 1 << 20  # bytes
_UNREADABLE = (*MALFORMED, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError)


@dataclass(frozen=True)
class TensorFacts:
    is_image: bool = False
    mean: tuple[float, ...] = ()
    deviation: tuple[float, ...] = ()
    sample_rate: int = 0
    labels: tuple[str, ...] = ()


@dataclass(frozen=True)
class BoxCoding:
    """How MediaPipe makes boxes of a detector's raw outputs. Both lists go y, x, height, width."""

    anchors: tuple[float, ...]
    scales: tuple[float, ...]
    classes: int
    has_logits: bool


class _Fields:
    """A table, whose fields go by their places in the metadata's schema."""

    def __init__(self, content: bytes, pointer: int) -> None:
        self._content = content
        self._table = Table(content, Table(content, 0).Indirect(pointer))

    def _offset(self, field: int) -> int:
        return int(self._table.Offset(4 + 2 * field))

    def _vector(self, field: int) -> tuple[int, int]:
        offset = self._offset(field)
        return (self._table.Vector(offset), self._table.VectorLen(offset)) if offset else (0, 0)

    def number(self, field: int, kind: type = number_types.Uint8Flags) -> int:
        return int(self._table.GetSlot(4 + 2 * field, 0, kind))

    def real(self, field: int) -> float:
        return float(self._table.GetSlot(4 + 2 * field, 0, number_types.Float32Flags))

    def data(self, field: int) -> bytes:
        start, length = self._vector(field)
        return self._content[start : start + length]

    def text(self, field: int) -> str:
        return self.data(field).decode()

    def floats(self, field: int) -> tuple[float, ...]:
        start, length = self._vector(field)
        return tuple(np.frombuffer(self._content, "<f4", length, start).tolist())

    def table(self, field: int) -> _Fields | None:
        return _Fields(self._content, self._table.Pos + offset) if (offset := self._offset(field)) else None

    def tables(self, field: int) -> Iterator[_Fields]:
        start, length = self._vector(field)
        return (_Fields(self._content, start + 4 * place) for place in range(length))


def read_metadata(file: LiteFile) -> dict[int, TensorFacts] | None:
    """By the index of an input or output of the first subgraph. None where the metadata is damaged."""
    if not (content := file.metadata.get("TFLITE_METADATA")):
        return {}
    graph, found = file.subgraphs[0], {}
    try:
        for described in list(_Fields(content, 0).tables(3))[:1]:
            for field, tensors in ((2, graph.inputs), (3, graph.outputs)):
                for tensor, fields in zip(tensors, described.tables(field), strict=False):
                    found[tensor.index] = _facts(fields, file)
    except _UNREADABLE:
        return None
    return found


def _facts(tensor: _Fields, file: LiteFile) -> TensorFacts:
    content = tensor.table(3)
    kind, properties = (content.number(0), content.table(1)) if content else (0, None)
    scaling = next((unit.table(1) for unit in tensor.tables(4) if unit.number(0) == _NORMALIZATION), None)
    mean, deviation = (scaling.floats(0), scaling.floats(1)) if scaling else ((), ())
    if not np.isfinite([*mean, *deviation]).all() or not all(deviation):
        raise ValueError("no scaling")
    rate = properties.number(0, number_types.Uint32Flags) if properties and kind == _AUDIO else 0
    lists = [item.text(0) for item in tensor.tables(6) if item.number(2) in _LABELS]
    return TensorFacts(kind == _IMAGE, mean, deviation, rate, _labels(file, lists[0]) if lists else ())


def _labels(file: LiteFile, name: str) -> tuple[str, ...]:
    with zipfile.ZipFile(file.path) as archive, archive.open(name) as member:
        return tuple(line.strip() for line in member.read(limits.TEXT_BYTES).decode("utf-8-sig").rstrip().split("\n"))


def box_coding(file: LiteFile) -> BoxCoding | None:
    """Of MediaPipe's object detectors. Its face and palm detectors have points too, and other rules."""
    with contextlib.suppress(*_UNREADABLE, StopIteration):
        described = next(_Fields(file.metadata["TFLITE_METADATA"], 0).tables(3))
        options = _Fields(next(it.data(1) for it in described.tables(9) if it.text(0) == "DETECTOR_METADATA"), 0)
        placing, decoding = options.table(1), options.table(2)
        fixed = placing.table(0) if placing else None
        if fixed and decoding and decoding.number(2, number_types.Int32Flags) == 4 and decoding.number(10):
            anchors = tuple(anchor.real(field) for anchor in fixed.tables(0) for field in (1, 0, 3, 2))
            scales, classes = tuple(map(decoding.real, (7, 6, 9, 8))), decoding.number(0, number_types.Int32Flags)
            return BoxCoding(anchors, scales, classes, bool(decoding.number(11))) if all(scales) else None
    return None


def export_settings(file: LiteFile) -> dict[str, str]:
    """Ultralytics adds its class names and task, as JSON or, in older files, as a Python literal."""
    with contextlib.suppress(*_UNREADABLE, SyntaxError, MemoryError), zipfile.ZipFile(file.path) as archive:
        for name in (name for name in archive.namelist() if "meta" in name.lower()):
            with archive.open(name) as member:
                text = member.read(_MOST_SETTINGS).decode()
            settings = json.loads(text) if name.endswith(".json") else ast.literal_eval(text)
            if isinstance(names := settings["names"], dict):
                settings["names"] = {int(number): label for number, label in names.items()}
            return {key: str(value) for key, value in settings.items()}
    return {}
