"""An Ultralytics checkpoint as a source model. With the metadata of their own export, it is read as one."""

from __future__ import annotations

from pathlib import Path

from trtstudio.core.options import Options
from trtstudio.readers.base import Scan
from trtstudio.readers.frameworks import component_question, pytorch_python, pytorch_sidecar
from trtstudio.readers.pytorch.scan import PyTorchScan
from trtstudio.readers.ultralytics.loader import UltralyticsLoader, is_installed

_NEEDED = (
    "This model needs Ultralytics' own library, which runs in PyTorch. It is under the AGPL-3.0 licence, so it is "
    "added only when you ask. An ONNX file that was exported from the model needs neither."
)


def scan(path: Path, names: frozenset[str], options: Options) -> Scan:
    """`names` are those that the pickle calls. The user has agreed that it may run them."""
    if not (pytorch_python() and pytorch_sidecar().call(is_installed)):
        raise component_question("ultralytics", _NEEDED)
    is_yolov5 = any(name.removeprefix("yolov5.").startswith("models.yolo.") for name in names)
    return PyTorchScan(UltralyticsLoader(path, is_yolov5), [path], options)
