"""The user's input files, and .npz files whose arrays may have any name."""

from __future__ import annotations

import zipfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from .batches import conform
from .errors import UserError
from .pictures import Placement, fit_picture, open_picture
from .spec import Arrays, Interface

ARRAY_SUFFIXES = (".npy", ".npz")


@dataclass(frozen=True)
class Sample:
    file: Path
    inputs: Arrays
    placement: Placement | None = None  # for a picture


def takes_any_file(interface: Interface) -> bool:
    return [spec.dtype for spec in interface.inputs] == ["string"]


def is_picture(file: Path) -> bool:
    return Image.registered_extensions().get(file.suffix.lower()) in (
        "JPEG",
        "PNG",
        "BMP",
        "TIFF",
        "WEBP",
        "PPM",
        "GIF",
    )


def list_inputs(paths: Iterable[Path], interface: Interface) -> list[Path]:
    """Files as they are given, and for a folder the usable files under it, in order of name."""
    files = []
    for path in paths:
        if not path.exists():
            raise UserError(f"{path} does not exist. Check its name.")
        found = [path]
        if path.is_dir():
            found = [
                file
                for file in sorted(path.rglob("*"))
                if file.is_file()
                and not any(part.startswith(".") for part in file.relative_to(path).parts)
                and (takes_any_file(interface) or is_picture(file) or file.suffix.lower() in ARRAY_SUFFIXES)
            ]
            if not found:
                raise UserError(f"{path} holds no pictures, .npy or .npz files. Choose a folder that does.")
        files += found
    return files


def load_sample(file: Path, interface: Interface) -> Sample:
    with file.open("rb") as stream:
        start = stream.read(6)
    placement = None
    any_file = takes_any_file(interface)
    if file.suffix.lower() in ARRAY_SUFFIXES or (not any_file and start.startswith((b"\x93NUMPY", b"PK\3\4"))):
        inputs = _by_input(load_arrays(file), interface, file)
    elif any_file:
        spec = interface.inputs[0]
        inputs = {spec.name: np.array(file.read_bytes(), object).reshape([1] * len(spec.shape or ()))}
    elif interface.picture and len(interface.inputs) == 1:
        array, placement = fit_picture(open_picture(file), interface.picture)
        inputs = {interface.picture.input: array[None] if len(interface.inputs[0].shape or ()) == 4 else array}
    elif is_picture(file):
        raise UserError(
            f"{file.name} is a picture, and this export does not know how its model wants pixels scaled. "
            "Convert the model with a picture preset (--preset), or give a .npy or .npz array."
        )
    else:
        raise UserError(f"{file.name} is not an array. Give a .npy or .npz file, as saved by NumPy.")
    try:
        return Sample(file, conform(inputs, interface), placement)
    except UserError as error:
        raise UserError(f"{file.name}: {error}") from error


def _by_input(arrays: Arrays, interface: Interface, file: Path) -> Arrays:
    names = [spec.name for spec in interface.inputs]
    by_name = {key.removesuffix(":0"): array for key, array in arrays.items()}
    named = {name: by_name[name.removesuffix(":0")] for name in names if name.removesuffix(":0") in by_name}
    rest = [array for key, array in arrays.items() if all(array is not other for other in named.values())]
    missing = [name for name in names if name not in named]
    if missing and len(rest) != len(missing):
        raise UserError(
            f"{file.name} holds {len(arrays)} array(s), and the model takes {len(names)}: {', '.join(names)}. "
            "Save one array for each in a .npz file, under those names or in that order."
        )
    return named | dict(zip(missing, rest, strict=False))


def load_arrays(file: Path) -> Arrays:
    try:
        loaded = np.load(file)
        if isinstance(loaded, np.ndarray):
            return {"": loaded}
        with loaded:
            return {name: np.asarray(loaded[name]) for name in loaded.files}
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise UserError(
            f"{file.name} cannot be read as NumPy arrays: it is cut off, of another kind, or holds Python objects. "
            "Save it again with numpy.save or numpy.savez."
        ) from error


def save_arrays(file: Path, arrays: Arrays) -> None:
    """numpy.savez, but for names such as "file", which clash with its own arguments."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(name + ".npy", "w", force_zip64=True) as member:
                np.save(member, np.array(array.tolist()) if array.dtype == object else array, allow_pickle=False)
