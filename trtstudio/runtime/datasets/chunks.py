"""Cuts the files of a run into chunks."""

from __future__ import annotations

import functools
import importlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import cast

from ..data_kinds import DATASETS, IMAGE_SUFFIXES, kind_by_name
from ..errors import MachineError, UserError
from ..files import takes_any_file
from ..prediction import Answered, InputFile, Skipped
from ..predictor import Predictor
from . import arrays
from .base import Chunk, Dataset, Part, skipped
from .images import run_images

_KINDS = {suffix: name for name, suffixes in DATASETS.items() for suffix in suffixes}
MIN_FILES = 8  # in a chunk of images, so that small batches do not spend their time changing hands


def chunks_of(files: Iterable[InputFile], predictor: Predictor, started: Mapping[str, int] = {}) -> Iterator[Chunk]:
    """`started` has, by name, how many of a file's parts are done already."""
    is_stateful = bool(predictor.export_spec.states)
    size = 1 if is_stateful else max(predictor.batch_size, MIN_FILES)
    images: list[InputFile] = []
    for file in files:
        parts = _parts(file, predictor)
        if parts is None:
            images.append(file)
        if images and (parts is not None or len(images) == size):
            yield _images(images)
            images = []
        if parts is not None:
            parts = [functools.partial(_in_turn, parts)] if is_stateful or not parts else parts
            for number in range(started.get(file.name, 0), len(parts)):
                part = parts[number]
                yield Chunk((file,), part, number, len(parts), getattr(part, "gate", None))
    if images:
        yield _images(images)


def _images(files: Sequence[InputFile]) -> Chunk:
    return Chunk(tuple(files), functools.partial(run_images, files))


def _parts(file: InputFile, predictor: Predictor) -> Sequence[Part] | None:
    if file.problem:
        return _refusal(Skipped(file, UserError(file.problem), stray=file.in_folder))
    kind = _KINDS.get(os.path.splitext(file.location)[1].lower())  # noqa: PTH122, since a Path takes far longer
    any_file = takes_any_file(predictor.export_spec)
    if not (kind or file.in_folder or any_file) and file.location.lower().endswith(".txt"):
        kind = "tables"  # Excel's "Unicode Text"; in a folder it is more likely a note
    if predictor.export_spec.text and kind != "arrays":
        if kind_by_name(file.location, for_text=True) != "tables":
            advice = "Give it a CSV or Excel table with a column of text, or a .txt file with a text in each line."
            error = UserError(f"{file.path.name} is no table or text file, and this model takes text. {advice}")
            return _refusal(Skipped(file, error, stray=file.in_folder))
        kind = "texts"
    try:
        if (any_file and kind not in ("tables", "sound")) or (kind is None and _holds_arrays(file)):
            return arrays.parts(file, predictor)
        if kind is None:
            return None
        return cast(Dataset, importlib.import_module(f".{kind}", __package__)).parts(file, predictor)
    except MachineError:
        raise
    except (UserError, OSError) as error:
        # Such as a table of notes among photos.
        is_stray = file.in_folder and kind in ("tables", "sound") and predictor.takes_images
        return _refusal(skipped(file, error, is_stray))


def _holds_arrays(file: InputFile) -> bool:
    if file.in_folder or file.location.lower().endswith(IMAGE_SUFFIXES):
        return False
    with file.path.open("rb") as stream:
        return stream.read(6).startswith((b"\x93NUMPY", b"PK\3\4"))


def _refusal(outcome: Skipped) -> list[Part]:
    return [lambda _: [[outcome]]]


def _in_turn(parts: Sequence[Part], predictor: Predictor) -> Iterator[list[Answered]]:
    for part in parts:
        yield from part(predictor)
