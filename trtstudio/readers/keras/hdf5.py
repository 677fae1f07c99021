"""Reads H5 files and .keras archives, within the limits and without following anything out of the file."""

from __future__ import annotations

import contextlib
import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from trtstudio.core import limits
from trtstudio.core.errors import UserError
from trtstudio.runtime.spec import Array

ARCHIVE_WEIGHTS = "model.weights.h5"
_DAMAGE = (
    OSError,
    RuntimeError,
    KeyError,
    ValueError,
    TypeError,
    EOFError,
    OverflowError,
    zipfile.BadZipFile,
    zlib.error,
)
_ATTRIBUTES = re.compile(r"name|model_config|keras_version|backend|nb_layers|(layer|weight)_names\d*")
_LARGEST_EXPANSION = 200  # trained weights hardly compress, and a description does so about thirtyfold
_ALWAYS_UNPACKED = 64_000_000


@dataclass(frozen=True)
class Weight:
    path: str  # of its dataset
    shape: tuple[int, ...]
    dtype: str
    name: str = ""  # as Keras called it, where the file says
    part: str = ""  # where it does not: the way from its layer to its owner, such as "layer/cell/"


@dataclass(frozen=True)
class Contents:
    """All of an H5 file but its numbers. Both are by path, with no leading slash; the root's is empty."""

    attributes: dict[str, dict[str, Any]]  # of every group
    datasets: dict[str, Weight]

    def names(self, group: str, attribute: str) -> list[str]:
        """A list of names, which Keras splits over numbered attributes when it is long."""
        attributes = self.attributes.get(group, {})
        keys = [attribute] if attribute in attributes else [f"{attribute}{part}" for part in range(len(attributes))]
        return [text(name) for key in keys if key in attributes for name in np.ravel(attributes[key])]


def text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        if path.stat().st_size > limits.FILE_BYTES:
            raise UserError(f"{path.name} is larger than the limit of {limits.FILE_BYTES:,} bytes for a model file.")
        yield
    except _DAMAGE as error:
        raise UserError(
            f"{path.name} is damaged or cut off, so it cannot be read ({error}). Download or copy it again."
        ) from None


def archive_member(path: Path, name: str, limit: int) -> bytes:
    with _reading(path), zipfile.ZipFile(path) as archive:
        member = archive.getinfo(name)
        if member.file_size > min(limit, max(_ALWAYS_UNPACKED, member.compress_size * _LARGEST_EXPANSION)):
            raise UserError(
                f"{name} in {path.name} would unpack to {member.file_size:,} bytes, far more than a model needs. "
                "Ask its author for a fresh copy."
            )
        with archive.open(member) as stream:
            return stream.read(member.file_size)


@dataclass(frozen=True)
class Store:
    """An H5 file, alone or inside a .keras archive."""

    path: Path
    archived: bool = False

    @contextlib.contextmanager
    def open(self) -> Iterator[h5py.File]:
        with _reading(self.path):
            if self.archived:
                file = h5py.File(io.BytesIO(archive_member(self.path, ARCHIVE_WEIGHTS, limits.FILE_BYTES)))
            else:
                file = h5py.File(self.path, locking=False)
            with file:
                yield file

    def contents(self) -> Contents:
        with self.open() as file:
            contents = Contents({"": _texts(file)}, {})
            for path, item in self._items(file):
                if isinstance(item, h5py.Group):
                    contents.attributes[path] = _texts(item)
                elif isinstance(item, h5py.Dataset) and item.shape is not None:
                    if item.is_virtual or item.external:
                        raise self._points_outside(path)
                    contents.datasets[path] = Weight(path, item.shape, item.dtype.name)
        return contents

    def _items(self, file: h5py.File) -> Iterator[tuple[str, Any]]:
        links: list[tuple[bytes, int]] = []

        def note(name: bytes, link: Any) -> bool | None:
            links.append((name, link.type))
            return len(links) > limits.NODES or name.count(b"/") > 4 * limits.NESTING or None

        if file.id.links.visit(note, info=True):
            raise UserError(f"{self.path.name} holds more than {limits.NODES:,} items, or nests them too deeply.")
        for name, kind in links:
            if kind != h5py.h5l.TYPE_HARD:
                raise self._points_outside(text(name))
        return ((name.decode(), file[name]) for name, _ in links)

    def _points_outside(self, path: str) -> UserError:
        return UserError(
            f"{self.path.name} points elsewhere for '{path}'. Keras never saves that, and it could read other files "
            "on this computer, so it is refused. Ask the author to save the model again with model.save()."
        )


def _texts(group: h5py.Group) -> dict[str, Any]:
    """The attributes that Keras writes, which are all text. HDF5 can crash on reading a damaged one of another type."""
    wanted = (name for name in group.attrs if _ATTRIBUTES.fullmatch(text(name)))
    types = {name: group.attrs.get_id(name).get_type() for name in wanted}
    return {name: group.attrs[name] if kind.get_class() == h5py.h5t.STRING else [] for name, kind in types.items()}


def read(file: h5py.File | None, weight: Weight) -> Array:
    """With no file, ones of the right shape that take no memory: enough to work out shapes."""
    if file is None:
        return np.broadcast_to(np.float32(1), weight.shape)
    stored = np.asarray(file[weight.path][()])
    if stored.dtype.kind == "V":  # bfloat16, which is the upper half of a float32
        return (stored.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    return stored.astype(np.float32, copy=False)
