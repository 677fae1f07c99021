"""Reads what a PyTorch file holds with none of its code run: every class and function that it names is a dummy."""

from __future__ import annotations

import functools
import io
import json
import math
import pickle
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

from trtstudio.core import limits
from trtstudio.readers.base import damaged

# PyTorch's types, with the name of each in a pickle and in a safetensors file, and its size.
_TYPES = (
    *(("float64", "Double", "F64", 8), ("float32", "Float", "F32", 4), ("float16", "Half", "F16", 2)),
    *(("bfloat16", "BFloat16", "BF16", 2), ("int64", "Long", "I64", 8), ("int32", "Int", "I32", 4)),
    *(("int16", "Short", "I16", 2), ("int8", "Char", "I8", 1), ("uint8", "Byte", "U8", 1), ("bool", "Bool", "BOOL", 1)),
    ("complex64", "ComplexFloat", "C64", 8),
)
_TYPE_NAMED = {name: (dtype, size) for dtype, own, short, size in _TYPES for name in (f"{own}Storage", short)}
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_GARBLED = (pickle.UnpicklingError, zipfile.BadZipFile, struct.error, EOFError, LookupError, ValueError, TypeError)


class Dummy(dict[Any, Any]):
    """Stands for any object. It keeps the arguments, state and items that the pickle gives it."""

    origin = ""  # such as "collections.OrderedDict"
    args: tuple[Any, ...] = ()
    state: Any = None
    __hash__ = object.__hash__  # type: ignore[assignment]

    def __new__(cls, *args: Any, **_: Any) -> Dummy:
        made = super().__new__(cls)
        made.args = args
        return made

    def __init__(self, *args: Any, **_: Any) -> None:
        if self.origin == "collections.OrderedDict" and args:  # as Python 2 wrote it
            self.update(args[0])

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __call__(self, *args: Any) -> Dummy:
        return Dummy(*args)

    def extend(self, _: Any) -> None:
        pass

    append = add = extend


class Storage(NamedTuple):
    dtype: str
    read: Callable[[], bytes]
    offset: int = 0


@dataclass(frozen=True)
class StoredTensor:
    storage: Storage
    shape: tuple[int, ...]
    offset: int = 0
    strides: tuple[int, ...] | None = None
    mask: StoredTensor | None = None  # by which pruning multiplies it


class PickleContents(NamedTuple):
    root: Any
    names: frozenset[str]  # of all that loading it in earnest would import


class _DummyUnpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], names: set[str], read: Callable[[str], bytes]) -> None:
        super().__init__(file, encoding="latin1")
        self._names, self._read = names, read
        self.item_sizes: dict[str, int] = {}
        self.numbered: dict[int, Any] = {}

    def find_class(self, module: str, name: str) -> type[Dummy]:
        self._names.add(origin := f"{module}.{name}")
        return type("Dummy", (Dummy,), {"origin": origin})

    def persistent_load(self, about: Any) -> Any:
        if isinstance(about, str | int):
            return self.numbered[int(about)]
        if about[0] == "module":
            return about[1]
        _, kind, key, _, _, *view = about
        dtype, self.item_sizes[key] = _TYPE_NAMED.get(kind.origin.rpartition(".")[2], ("", 1))
        return Storage(dtype, functools.partial(self._read, key), view[0][1] if view and view[0] else 0)


def look_into(path: Path) -> PickleContents:
    """A file of torch.save, of pickle.dump, or of safetensors."""
    names: set[str] = set()
    try:
        with path.open("rb") as file:
            head = file.read(262)
            file.seek(0)
            if head.startswith(b"PK\3\4"):
                root = _zipped(path, names)
            elif head.startswith(b"ustar", 257):
                root = _tarred(path, file, names)
            elif head.startswith(b"\0\0\0\0{", 4):
                root = _safetensors(path, file)
            else:
                root = _unzipped(file, names, functools.partial(_span, path))
    except (*_GARBLED, tarfile.TarError, zlib.error, AttributeError, MemoryError, OverflowError, RuntimeError):
        raise damaged(path.name, "it is cut off or garbled") from None
    return PickleContents(root, frozenset(names))


def _span(path: Path, start: int, length: int) -> bytes:
    with path.open("rb") as file:
        file.seek(start)
        return file.read(length)


def traced_inputs(path: Path) -> list[StoredTensor]:
    """The examples on which a TorchScript file's `forward` was traced, where it kept them."""

    def bare(value: Any) -> Any:
        return bare(value.args[0]) if isinstance(value, Dummy) and value.origin.startswith("torch.jit.") else value

    try:
        return list(filter(None, map(stored_tensor, bare(bare(_zipped(path, set(), "traced_inputs.pkl"))["forward"]))))
    except _GARBLED:
        return []


def _zipped(path: Path, names: set[str], member: str = "data.pkl") -> Any:
    archive = zipfile.ZipFile(path)  # open for as long as a tensor may be read
    main = min((name for name in archive.namelist() if name.rpartition("/")[2] == member), key=len)
    with archive.open(main) as file:
        return _DummyUnpickler(file, names, lambda key: archive.read(f"{main.removesuffix('.pkl')}/{key}")).load()


def _unzipped(file: IO[bytes], names: set[str], span: Callable[[int, int], bytes]) -> Any:
    """A plain pickle, or torch.save's format before 1.6: three pickles of preamble, the object, then its storages."""
    places: dict[str, tuple[int, int]] = {}
    reader = functools.partial(_DummyUnpickler, file, names, lambda key: span(*places[key]))
    if (first := reader().load()) != _LEGACY_MAGIC:
        return first
    reader().load(), reader().load()
    root = (main := reader()).load()
    for key in reader().load():
        length = struct.unpack("<q", file.read(8))[0] * main.item_sizes[key]
        places[key] = file.tell(), length
        file.seek(length - 1, io.SEEK_CUR)
        if not file.read(1):
            raise EOFError
    return root


def _tarred(path: Path, file: IO[bytes], names: set[str]) -> Any:
    """torch.save's first format, which torchvision's early files have: storages, tensors, and then the object."""
    with tarfile.open(fileobj=file, mode="r:") as archive:
        starts = {member.name: member.offset_data for member in archive}
    found: dict[int, Any] = {}

    def read() -> Any:
        reader = _DummyUnpickler(file, names, lambda _: b"")
        reader.numbered = found
        return reader.load()

    def numbers(count: int) -> tuple[int, ...]:
        return struct.unpack(f"<{count}q", file.read(8 * count))

    file.seek(starts["storages"])
    for _ in range(read()):
        key, _, kind = read()
        dtype, size = _TYPE_NAMED[kind.origin.rpartition(".")[2]]
        length = numbers(1)[0] * size
        found[key] = Storage(dtype, functools.partial(_span, path, file.tell(), length))
        file.seek(length, io.SEEK_CUR)
    for key, whole, offset, _ in read():
        found[key] = found[whole]._replace(offset=offset)
    file.seek(starts["tensors"])
    for _ in range(read()):
        key, storage, _ = read()
        (rank,) = struct.unpack("<i4x", file.read(8))
        shape, strides, (offset,) = numbers(rank), numbers(rank), numbers(1)
        found[key] = StoredTensor(found[storage], shape, found[storage].offset + offset, strides)
    file.seek(starts["pickle"])
    return read()


def _safetensors(path: Path, file: IO[bytes]) -> dict[str, Any]:
    (length,) = struct.unpack("<Q", file.read(8))
    found = {}
    for key, about in json.loads(file.read(min(length, limits.TEXT_BYTES))).items():
        if key != "__metadata__":
            (start, end), (dtype, _) = about["data_offsets"], _TYPE_NAMED.get(about["dtype"], ("", 1))
            if 8 + length + end > path.stat().st_size:
                raise EOFError
            read = functools.partial(_span, path, 8 + length + start, end - start)
            found[key] = StoredTensor(Storage(dtype, read), tuple(map(int, about["shape"])))
    return found


def stored_tensor(value: Any) -> StoredTensor | None:
    if not isinstance(value, Dummy):
        return value if isinstance(value, StoredTensor) else None
    maker = value.origin.rpartition(".")[2]
    try:
        if maker.startswith(("_rebuild_parameter", "Parameter")):
            return stored_tensor(value.args[0] if value.args else value.state[0])
        if maker not in ("_rebuild_tensor", "_rebuild_tensor_v2"):
            return None
        storage, offset, shape, strides = value.args[:4]
        if isinstance(storage, Dummy):  # in a plain pickle, each storage is a file within the file
            data = storage.args[0]
            data = data.args[0].encode("latin1") if isinstance(data, Dummy) else data
            storage = _unzipped(io.BytesIO(data), set(), lambda start, length: data[start : start + length])
        return StoredTensor(storage, tuple(map(int, shape)), storage.offset + offset, tuple(strides))
    except (*_GARBLED, AttributeError):
        return None


def weight_bytes(tensors: dict[str, StoredTensor]) -> int:
    """As 32-bit numbers."""
    return 4 * sum(math.prod(tensor.shape) for tensor in tensors.values())
