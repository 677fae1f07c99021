"""Loads a checkpoint in the PyTorch process, as Ultralytics' own `predict` has it."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from trtstudio.core.errors import UserError
from trtstudio.readers.pytorch.loader import LoadedModel, ModelFacts
from trtstudio.runtime.spec import TensorSpec

INPUT = "images"


def is_installed() -> bool:
    importlib.invalidate_caches()
    return importlib.util.find_spec("ultralytics") is not None


@functools.cache
def _library() -> tuple[Any, tempfile.TemporaryDirectory[str]]:
    """With settings of its own, so that hers are neither read nor written, and with nothing sent or fetched."""
    folder = tempfile.TemporaryDirectory()
    quiet = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_VERBOSE": "false"}
    os.environ.update(quiet, YOLO_CONFIG_DIR=folder.name, MPLCONFIGDIR=folder.name)
    library = importlib.import_module("ultralytics")
    library.settings.update(sync=False, runs_dir=folder.name, weights_dir=folder.name)
    return library, folder


@dataclass(frozen=True)
class UltralyticsLoader:
    path: Path
    is_yolov5: bool = False  # of the earlier repository, whose code is in no package

    def load(self) -> LoadedModel:
        library, folder = _library()
        wrappers = importlib.import_module("trtstudio.readers.ultralytics.modules")  # it imports PyTorch
        try:
            if self.is_yolov5:
                network, metadata = wrappers.load_yolov5(self.path)
            else:
                network, metadata = self._as_predicted(library, Path(folder.name))
        except UserError:
            raise
        except Exception as error:
            cause = " ".join(str(error.__cause__ or error).split())[:200].rstrip(".")
            raise UserError(
                f"Ultralytics {library.__version__} cannot load {self.path.name} ({cause}). If it was trained with "
                "changed code or is damaged, export it to ONNX where it was trained, and give that file."
            ) from error
        channels = next(weight for weight in network.parameters() if weight.ndim == 4).shape[1]
        channels = 3 if self.is_yolov5 else channels
        facts = ModelFacts(
            f"Ultralytics model, {metadata['task']}" if metadata.get("task") else "YOLOv5 model",
            (TensorSpec(INPUT, "float32", (None, channels, None, None)),),
            ("output0", "output1") if hasattr(network.model[-1], "proto") else ("output0",),
            {INPUT: (1, channels, *metadata["imgsz"])},
            notes={key: str(value) for key, value in metadata.items()},
        )
        return LoadedModel(wrappers.GridForgetter(network), facts, named_after=network)

    def _as_predicted(self, library: Any, folder: Path) -> tuple[Any, dict[str, Any]]:
        """One prediction fuses its layers, and chooses the head and the size. Their loader reads meaning into names."""
        copy = shutil.copyfile(self.path, folder / "model.pt")
        model = library.YOLO(copy)
        copy.unlink()
        channels = getattr(model.model, "yaml", {}).get("channels", 3)
        model.predict(np.zeros((32, 32, channels), np.uint8), device="cpu", save=False, verbose=False, rect=False)
        predictor = model.predictor
        network = predictor.model.model
        head = network.model[-1]
        steps = getattr(getattr(predictor, "transforms", None), "transforms", ())
        scalings = [step for step in steps if hasattr(step, "mean") and hasattr(step, "std")]
        scaling = {name: np.asarray(getattr(it, name)).tolist() for it in scalings for name in ("mean", "std")}
        for module in network.modules():
            if hasattr(module, "export"):
                # In that format, a map of classes would come without the scores from which `predict` draws its edges.
                module.export, module.format = True, None if model.task == "semantic" else "onnx"
        return network, {
            "task": model.task,
            "head": type(head).__name__,
            "stride": 32,
            "names": model.names,
            "imgsz": list(predictor.imgsz),
            "kpt_shape": list(getattr(head, "kpt_shape", ())),
            "kpt_names": getattr(network, "kpt_names", None),
            "args": scaling,
        }
