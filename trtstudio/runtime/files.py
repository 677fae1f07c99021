"""The user's input files, and .npz files whose arrays may have any name."""

from __future__ import annotations

import re
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .batches import conform
from .data_kinds import IMAGE_SUFFIXES, kind_by_name
from .errors import EngineTakesUint8, UnsettledOption, UserError
from .images import Placement, as_uint8, each_scaled, fit_image, read_pixels
from .spec import Array, Arrays, ExportSpec, ImagePreprocessing, TensorSpec
from .wording import count

ARRAY_SUFFIXES = (".npy", ".npz")
_NUMBERED = re.compile(r"(arr|in|input)_?(\d{1,9})")


@dataclass(frozen=True)
class Sample:
    file: Path
    inputs: Arrays
    placement: Placement | None = None  # for an image
    size: tuple[int, int] | None = None  # its width and height


def takes_any_file(export_spec: ExportSpec) -> bool:
    return [spec.dtype for spec in export_spec.inputs] == ["string"]


def is_image(file: Path) -> bool:
    return file.suffix.lower() in IMAGE_SUFFIXES


def load_sample(file: Path, export_spec: ExportSpec) -> Sample:
    with file.open("rb") as stream:
        start = stream.read(6)
    placement = size = None
    any_file = takes_any_file(export_spec)
    if file.suffix.lower() in ARRAY_SUFFIXES or (not any_file and start.startswith((b"\x93NUMPY", b"PK\3\4"))):
        inputs = _by_input(load_arrays(file), export_spec, file)
    elif any_file:
        spec = export_spec.inputs[0]
        inputs = {spec.name: np.array(file.read_bytes(), object).reshape([1] * len(spec.shape or ()))}
    elif export_spec.image and len(export_spec.inputs) == 1:
        array, placement, size = _image_input(file, export_spec.image, export_spec.inputs[0])
        inputs = {export_spec.image.input: array[None] if len(export_spec.inputs[0].shape or ()) == 4 else array}
    elif is_image(file):
        raise takes_no_images(file.name, export_spec)
    else:
        raise UserError(f"{file.name} is not an array. Give a .npy or .npz file, as saved by NumPy.")
    try:
        inputs = conform(inputs, export_spec)
    except UserError as error:
        raise UserError(f"{file.name}: {error}") from error
    if (image := export_spec.image) and image.per_picture and not placement and are_pixels(inputs[image.input]):
        inputs[image.input] = each_scaled(inputs[image.input], image)
    return Sample(file, inputs, placement, size)


def are_pixels(array: Array) -> bool:
    """As against values that are scaled already."""
    return bool(array.max() > 1) and np.array_equal(array, array.round())


def takes_no_images(name: str, export_spec: ExportSpec) -> UserError:
    if image := export_spec.image:
        return needs_fixed_values(name, image.input, export_spec)
    what = "a video" if kind_by_name(name) == "video" else "a picture"
    if any(len(spec.shape or ()) >= 3 and {1, 3} & set(spec.opt_shape[1:]) for spec in export_spec.inputs):
        return UserError(
            f"{name} is {what}, and this export does not know how its model wants pixels scaled. "
            "Convert the model with a picture preset (--preset), or give a .npy or .npz array."
        )
    shapes = (spec.opt_shape[export_spec.batched :] or (1,) for spec in export_spec.inputs)
    sizes = " and ".join(" x ".join(map(str, shape)) for shape in shapes)
    return UserError(
        f"{name} is {what}, and this model takes no pictures: a sample is {sizes} values. "
        "Give it the table, sound or NumPy arrays that it was made for."
    )


def needs_fixed_values(name: str, filled: str, export_spec: ExportSpec) -> UnsettledOption:
    """Its choices are the inputs that are left."""
    others = tuple(spec.name for spec in export_spec.inputs if spec.name != filled)
    flags = " ".join(f"--set {other}=VALUE" for other in others)
    text = f"{name} fills only '{filled}', and the model also takes '{others[0]}'. Give a fixed value, with {flags}."
    return UnsettledOption(text, "values", others)


def too_deep(name: str, white: float) -> EngineTakesUint8:
    return EngineTakesUint8(
        f"{name} has more than 8 bits a pixel, and this engine takes only 8. "
        f"Convert the model with --white-level {white:.10g}, which keeps the full depth.",
        white,
    )


def _image_input(file: Path, image: ImagePreprocessing, spec: TensorSpec) -> tuple[Array, Placement, tuple[int, int]]:
    pixels, white = read_pixels(file, image.white, image.channels)
    if pixels.dtype != np.uint8 and image.in_engine and spec.dtype == "uint8":
        raise too_deep(file.name, white)
    array, placement = fit_image(pixels, image)
    return as_uint8(array) if spec.dtype == "uint8" else array, placement, (pixels.shape[1], pixels.shape[0])


def _by_input(arrays: Arrays, export_spec: ExportSpec, file: Path) -> Arrays:
    names = [spec.name for spec in export_spec.inputs]
    if len(arrays) == len(names) == 1:
        return {names[0]: next(iter(arrays.values()))}
    keys = _keys_by_name(names, list(arrays))
    missing = [name for name in names if name not in keys]
    numbered = _in_number_order([key for key in arrays if key not in keys.values()])
    # Where one numbered key is also an input's name, the numbers could mean either.
    if missing and (len(numbered) != len(missing) or any(map(_NUMBERED.fullmatch, keys.values()))):
        held = f" named {', '.join(arrays)}" if any(arrays) else ""
        raise UserError(
            f"{file.name} holds {count(len(arrays), 'array')}{held}, and the model takes {len(names)}: "
            f"{', '.join(names)}. Save one array for each in a .npz file, under those names, or as in_0, in_1 and so "
            "on in that order."
        )
    return {name: arrays[key] for name, key in (keys | dict(zip(missing, numbered, strict=False))).items()}


def _keys_by_name(names: list[str], keys: list[str]) -> dict[str, str]:
    """Capitals and TensorFlow's ":0" may differ, where that leaves one key for one input."""
    found = {name: name for name in names if name in keys}
    for plain in (lambda text: text.removesuffix(":0"), lambda text: text.removesuffix(":0").casefold()):
        open_names = [name for name in names if name not in found]
        for name in open_names:
            alike = [key for key in keys if key not in found.values() and plain(key) == plain(name)]
            if len(alike) == 1 and [plain(other) for other in open_names].count(plain(name)) == 1:
                found[name] = alike[0]
    return found


def _in_number_order(keys: list[str]) -> list[str]:
    """Empty unless the keys are one unbroken series."""
    matches = [match for key in keys if (match := _NUMBERED.fullmatch(key))]
    numbered = {int(match[2]): match[0] for match in matches}
    is_series = len({match[1] for match in matches}) == 1 and max(numbered) - min(numbered) + 1 == len(numbered)
    return [numbered[number] for number in sorted(numbered)] if is_series and len(numbered) == len(keys) else []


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
