"""Says what a file holds, by its content. It reads only the start of a file, and loads no format's library."""

from __future__ import annotations

import codecs
import contextlib
import io
import json
import os
import re
import struct
import zipfile
from pathlib import Path

from trtstudio.core import limits
from trtstudio.core.errors import UserError
from trtstudio.core.formats import FORMATS, NAMES, Container, FileKind
from trtstudio.readers import protobuf_sniffing, unsupported_files
from trtstudio.runtime.data_kinds import DATA_SUFFIXES

_HEAD_BYTES = 1 << 18
_HDF5 = b"\x89HDF\r\n\x1a\n"
_HDF5_OFFSETS = (0, 512, 1024, 2048, 4096)  # the signature may follow a user block
_CONTROL = re.compile(rb"[\0-\x08\x0e-\x19\x1c-\x1f]")
_MISSING = "does not exist. Check its name, and that its drive is connected."
_ADAPTER_CONFIG = "adapter_config.json"  # PEFT's
LIST_SUFFIXES = (".names", ".labels", ".list", ".txt")
# Not worth opening in a search: a model often lies among thousands of training images.
_MEDIA_SUFFIXES = (*DATA_SUFFIXES, ".xml")


def identify(path: Path) -> FileKind:
    """Raises UserError, naming what the file is instead, for anything that no reader takes."""
    if isinstance(found := examine(path), str):
        raise UserError(f"{path if found == _MISSING else path.name or path} {found}")
    return found


def examine(path: Path) -> FileKind | str:
    """Its kind, or the rest of a sentence that says what it is instead."""
    try:
        return _folder(path) if path.is_dir() else _file(path)
    except FileNotFoundError:
        return _MISSING
    except OSError as error:
        return f"cannot be read ({error.strerror}). Check its permissions, or copy it to a folder of your own."


def kind_of(path: Path) -> FileKind | None:
    return None if isinstance(found := examine(path), str) else found


def read_text(path: Path, errors: str = "strict") -> str:
    """A text file, with plain line ends."""
    data = path.read_bytes()
    return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), errors).read()


def files_in(folder: Path) -> list[Path]:
    """The entries that could belong to a model, in order of name."""
    with contextlib.suppress(OSError):
        names = (name for name in os.listdir(folder) if not name.lower().endswith(_MEDIA_SUFFIXES))  # noqa: PTH208
        return [folder / name for name in sorted(names) if not name.startswith(".")]
    return []


def beside(path: Path, kind: FileKind) -> list[Path]:
    """The other files of one kind in a file's folder."""
    return [other for other in files_in(path.parent) if other != path and kind_of(other) is kind]


def _matching(container: Container, content: bytes) -> FileKind | None:
    kinds = (kind for entry in FORMATS.values() for kind in entry.kinds if container in kind.signatures)
    return next((kind for kind in kinds if re.search(kind.signatures[container], content)), None)


def _folder(path: Path) -> FileKind | str:
    kind = _matching("folder", os.fsencode("\n".join(entry.name for entry in files_in(path) if not entry.is_dir())))
    if kind and ("config" not in kind.signatures or has_config(path / "config.json", kind.signatures["config"])):
        return kind
    if (path / _ADAPTER_CONFIG).is_file():
        return unsupported_files.ADAPTER
    return f"is a folder with no model in it. {unsupported_files.TAKEN}"


def has_config(path: Path, signature: bytes) -> bool:
    """The key may come after thousands of class names."""
    return path.is_file() and path.stat().st_size <= limits.TEXT_BYTES and bool(re.search(signature, path.read_bytes()))


def _file(path: Path) -> FileKind | str:
    size = path.stat().st_size
    if not path.is_file():
        return "is a device or a pipe, not a file. Save the model as a file first."
    if size == 0:
        return unsupported_files.EMPTY
    if size > limits.FILE_BYTES:
        return _too_large(size, limits.FILE_BYTES)
    if path.stem == "adapter_model" and path.with_name(_ADAPTER_CONFIG).is_file():
        return unsupported_files.ADAPTER
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if _CONTROL.search(head) and (kind := _matching("name", os.fsencode(path.name))):
        return kind
    for offset in _HDF5_OFFSETS:
        if head.startswith(_HDF5, offset) and (kind := _matching("hdf5", head)):
            return unsupported_files.CUT_OFF if size < _hdf5_length(head[offset:]) else kind
    if head.startswith((b"PK\3\4", b"PK\5\6")):
        return _zip(path)
    if kind := _matching("binary", head):
        return kind
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        head = head.decode(json.detect_encoding(head), "replace").encode()
    for signature, text in unsupported_files.BY_SIGNATURE:
        if signature.match(head):
            return text
    return _binary(path, head) if _CONTROL.search(head) else _text(path, head.removeprefix(b"\xef\xbb\xbf"), size)


def _too_large(size: int, limit: int) -> str:
    sizes = f"{size / 1e6:,.0f} MB, and the limit for its kind is {limit / 1e6:,.0f} MB"
    return f"is too large: {sizes}. {unsupported_files.TAKEN}"


def _hdf5_length(superblock: bytes) -> int:
    """The length that the file claims for itself, which its superblock keeps after two other addresses."""
    if len(superblock) < 64:
        return 64 + len(superblock)
    version = superblock[8]
    width, first = (superblock[13], 24 + 4 * version) if version < 2 else (superblock[9], 12)
    return int.from_bytes(superblock[first + 2 * width : first + 3 * width], "little")


def _zip(path: Path) -> FileKind | str:
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        return f"is an archive that {unsupported_files.CUT_OFF}"
    if kind := _matching("zip", "\n".join(names).encode()):
        return kind
    if not {"[Content_Types].xml", "mimetype"}.isdisjoint(names):
        return unsupported_files.DOCUMENT
    holds_arrays = names and all(name.endswith(".npy") for name in names)
    return unsupported_files.ARRAYS if holds_arrays else unsupported_files.ARCHIVE


def _text(path: Path, head: bytes, size: int) -> FileKind | str:
    kind = _matching("text", head)
    if kind and any(kind in entry.whole for entry in FORMATS.values()):  # it may hold weights
        return kind
    if size > limits.TEXT_BYTES:
        return _too_large(size, limits.TEXT_BYTES)
    if not head.strip():
        return unsupported_files.EMPTY
    if kind is None and path.suffix.lower() in LIST_SUFFIXES:  # a class may be called "<unk>", or anything else
        return NAMES
    return kind or next((text for pattern, text in unsupported_files.BY_TEXT if pattern.search(head)), NAMES)


def _binary(path: Path, head: bytes) -> FileKind | str:
    name = os.fsencode(path.name.lower())
    by_name = next((text for pattern, text in unsupported_files.BY_NAME if pattern.search(name)), None)
    # Any file of bare numbers may start with zeros, so those count as a version only where the name says nothing else.
    is_numbers = _has_version_header(head, name.endswith(b".weights")) and (any(head[:12]) or not by_name)
    if is_numbers and (kind := _matching("numbers", head)):
        return kind
    message, cut_off = protobuf_sniffing.sniff(path)
    if message and (kind := _matching("protobuf", message.encode())):
        return unsupported_files.CUT_OFF if cut_off else kind
    return by_name or (unsupported_files.CUT_OFF if len(head) < 16 else unsupported_files.UNKNOWN)


def _has_version_header(head: bytes, named_so: bool) -> bool:
    """Three small version numbers. Darknet's oldest files have three training rates there, like any floats."""
    if len(head) < 16:
        return False
    if all(0 <= number < 2000 for number in struct.unpack_from("<3i", head)):
        return True
    return named_so and all(0 <= rate <= 1 for rate in struct.unpack_from("<3f", head))
