"""What a file's metadata says of its pictures, sound and classes. The lists of names lie in a zip at its end."""

from __future__ import annotations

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
_UNREADABLE = (*MALFORMED, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError)


@dataclass(frozen=True)
class TensorFacts:
    is_image: bool = False
    mean: tuple[float, ...] = ()
    deviation: tuple[float, ...] = ()
    sample_rate: int = 0
    labels: tuple[str, ...] = ()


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

    def text(self, field: int) -> str:
        start, length = self._vector(field)
        return self._content[start : start + length].decode()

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
