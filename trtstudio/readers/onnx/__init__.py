"""Reads ONNX files."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from trtstudio.core.errors import UserError
from trtstudio.readers.base import Kind, SourceModel
from trtstudio.readers.onnx.source import OnnxModel


def open_model(files: Mapping[Path, Kind]) -> SourceModel:
    paths = [path for path, kind in files.items() if kind is Kind.ONNX]
    if len(paths) != 1:
        names = " and ".join(path.name for path in paths)
        raise UserError(f"{names} are separate models. Convert them one at a time.")
    return OnnxModel(paths[0])
