"""A PyTorch file as a source model. What it holds is decided here, with none of its code run."""

from __future__ import annotations

import importlib
import zipfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from trtstudio.core.errors import OpenQuestion, UserError
from trtstudio.core.findings import Question
from trtstudio.core.formats import PT2, TORCH_ZIP, FileKind
from trtstudio.core.options import Options
from trtstudio.readers.base import Scan, Scanner, require_weights_within_limit
from trtstudio.readers.pytorch import kinds
from trtstudio.readers.pytorch.architectures import recognise
from trtstudio.readers.pytorch.checkpoint import TrainingCheckpoint, read_checkpoint
from trtstudio.readers.pytorch.loader import Loader
from trtstudio.readers.pytorch.pickles import weight_bytes
from trtstudio.readers.pytorch.questions import chosen, code_question, quantised, trust_question
from trtstudio.readers.pytorch.scan import PyTorchScan

_ULTRALYTICS = ("ultralytics.", "models.yolo.", "yolov5.models.yolo.")
_WHOLE = "a whole pickled model"


def open_model(files: Mapping[Path, FileKind]) -> Scanner:
    if len(files) > 1:
        raise UserError(f"{' and '.join(path.name for path in files)} are separate models. Convert them one at a time.")
    return partial(_scan, *next(iter(files.items())))


def _scan(path: Path, kind: FileKind, options: Options) -> Scan:
    code = options.custom_code
    if code and not code.is_file():
        raise UserError(f"{code} does not exist. Give the Python file that defines the model.")
    loader: Loader
    if kind is PT2:
        _require(options, trust_question(path, "an exported PyTorch program"))
        loader = kinds.ProgramFile(path.absolute())
    elif kind is TORCH_ZIP and _is_torchscript(path):
        _require(options, trust_question(path, "a TorchScript program"))
        loader = kinds.ScriptFile(path.absolute())
    else:
        found = read_checkpoint(path)
        if found.models and any(name.startswith(_ULTRALYTICS) for name in found.names):
            _require(options, trust_question(path, f"{_WHOLE} of Ultralytics", found.names))
            scan: Scan = importlib.import_module("trtstudio.readers.ultralytics.model").scan(path, found.names, options)
            return scan
        if any(name.endswith("_rebuild_qtensor") for name in found.names):
            raise quantised(path.name)
        loader = _pickled(path, found, options) if found.models or not found.states else _weights(path, found, options)
    return PyTorchScan(loader, (path, *filter(None, [code])), options)


def _is_torchscript(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith("/constants.pkl") for name in archive.namelist())


def _require(options: Options, consent: Question, *others: Question) -> None:
    if not options.trust_code:
        raise OpenQuestion(consent, *others)


def _place(path: Path, places: list[str], options: Options) -> str:
    text = f"{path.name} holds several sets of weights. Which is the model to convert?"
    choices = {
        place: "the average kept in training" if "ema" in place.lower() else f"those under '{place}'"
        for place in places
    }
    return chosen("weights", text, choices, options.values)


def _pickled(path: Path, found: TrainingCheckpoint, options: Options) -> Loader:
    if not found.models and "torch._utils._rebuild_tensor_v3" in found.names:  # as types of under 16 bits are saved
        raise quantised(path.name)
    if not found.models:
        raise UserError(
            f"{path.name} holds no model and no named weights. If it is data, give it once a model is open. "
            "Otherwise save the model with torch.save(model.state_dict(), FILE)."
        )
    own = sorted(name for name in found.names if name.startswith("__main__."))
    needs = (
        [code_question(f"It also needs {own[0]}, which it does not hold.")] if own and not options.custom_code else []
    )
    _require(options, trust_question(path, _WHOLE, found.names), *needs)
    keys = found.models[_place(path, list(found.models), options)]
    return kinds.PickledModel(path.absolute(), keys, _absolute(options.custom_code))


def _weights(path: Path, found: TrainingCheckpoint, options: Options) -> Loader:
    place = _place(path, list(found.states), options)
    require_weights_within_limit(path.name, weight_bytes(found.states[place].tensors))
    answers = {key: value for key, value in options.values.items() if key in kinds.CHOICES}
    if code := _absolute(options.custom_code):
        return kinds.WeightsWithCode(path.absolute(), place, code, answers)
    if not recognise(found.states[place]):
        raise OpenQuestion(
            code_question(f"{path.name} holds weights alone, of no architecture in torchvision or timm.")
        )
    return kinds.KnownWeights(path.absolute(), place, answers)


def _absolute(path: Path | None) -> Path | None:
    return path and path.absolute()
