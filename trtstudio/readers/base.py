"""What every reader offers."""

from __future__ import annotations

from enum import Enum, auto
from typing import Protocol

from trtstudio.core.findings import Inspection
from trtstudio.core.options import Options
from trtstudio.ir.lowered import Lowered


class Kind(Enum):
    """What a file holds, judged by its content."""

    DARKNET_CFG = auto()
    DARKNET_WEIGHTS = auto()
    NAMES = auto()
    H5 = auto()
    KERAS_ARCHIVE = auto()
    KERAS_JSON = auto()
    GRAPHDEF = auto()
    GRAPHDEF_TEXT = auto()
    SAVED_MODEL = auto()  # the folder, or its saved_model.pb
    ONNX = auto()


class SourceModel(Protocol):
    """Made by a reader package's `open_model(files: Mapping[Path, Kind])`, which also finds missing companions."""

    def scan(self, options: Options) -> Inspection:
        """The graph, its interface, open questions and blocking problems: quickly, with no TensorFlow."""

    def lower(self, options: Options) -> Lowered:
        """Called only once the scan has no open question about a size and no blocking problem."""
