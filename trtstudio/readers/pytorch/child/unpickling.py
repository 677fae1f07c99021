"""A whole pickled model. Loading one runs whatever it names, so this comes only after the user's consent."""

from __future__ import annotations

import contextlib
import inspect
import io
import pickle
import types
from pathlib import Path
from typing import Any

import torch

from trtstudio.core.errors import OpenQuestion, UserError
from trtstudio.readers.pytorch.checkpoint import read_checkpoint
from trtstudio.readers.pytorch.child.definitions import Definitions
from trtstudio.readers.pytorch.child.loading import inputs_of, words_of
from trtstudio.readers.pytorch.child.notes import with_notes
from trtstudio.readers.pytorch.child.weights import fit, load_weights
from trtstudio.readers.pytorch.child.wrapping import wrapped
from trtstudio.readers.pytorch.loader import LoadedModel, ModelFacts
from trtstudio.readers.pytorch.questions import code_question


def load_pickled(path: Path, keys: tuple[Any, ...], code: Path | None) -> LoadedModel:
    with Definitions(code) if code else contextlib.nullcontext() as definitions:
        try:
            module = _unpickle(path, definitions)
        except UserError:
            raise
        except Exception as error:
            raise UserError(
                f"PyTorch cannot open {path.name}. Save the model's weights with torch.save(model.state_dict(), FILE), "
                f"and give those. It says: {words_of(error)}."
            ) from error
    for key in keys:
        module = module[key]
    while isinstance(module, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel) or hasattr(
        module, "_orig_mod"
    ):
        module = next(module.children())
    for inner in module.modules():
        _bring_up_to_date(inner)
    found = read_checkpoint(path)
    # Some scripts save a new model, for its layers, beside the trained weights.
    if len(found.models) == len(found.states) == 1 and (state := fit(module, *found.states.values())):
        load_weights(module, state, path)
    size = getattr(module, "pretrained_cfg", {}).get("input_size")
    numbers: dict[str, int] = getattr(module, "class_to_idx", {})
    labels = found.labels or tuple(sorted(numbers, key=numbers.__getitem__))
    description = f"{type(module).__name__}, a pickled PyTorch model"
    facts = ModelFacts(description, inputs_of(module), likely_shapes=((1, *size),) if size else (), labels=labels)
    return wrapped(module, with_notes(facts, found.settings, module))


def _unpickle(path: Path, definitions: Definitions | None) -> Any:
    class ModelUnpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if name == "_load_from_bytes":  # a plain pickle's storage; its `torch.load` may be idle here
                return lambda data: torch.serialization.load(io.BytesIO(data), "cpu", weights_only=False)
            try:
                return super().find_class(module, name)
            except (ImportError, AttributeError):
                if definitions:
                    return definitions.find(module, name)
                raise OpenQuestion(
                    code_question(f"{path.name} needs {module}.{name}, which it does not hold.")
                ) from None

    with path.open("rb") as file:
        if not file.peek(2).startswith(b"PK"):
            first = ModelUnpickler(file, encoding="latin1").load()
            if first != torch.serialization.MAGIC_NUMBER:  # a plain pickle
                return first
        file.seek(0)
        reader = types.SimpleNamespace(__name__="pickle", Unpickler=ModelUnpickler, load=pickle.load)
        return torch.serialization.load(file, "cpu", reader, weights_only=False, encoding="latin1")


def _bring_up_to_date(module: Any) -> None:
    """Move it off the GPU, and give a layer from an earlier PyTorch the settings that its class has gained."""
    own = vars(module)
    own |= {name: torch.device("cpu") for name, value in own.items() if isinstance(value, torch.device)}
    if isinstance(module, torch.nn.DataParallel):
        module.device_ids = []
    if type(module).__module__.startswith("torch.nn."):
        for name, setting in inspect.signature(type(module).__init__).parameters.items():
            if setting.default is not setting.empty and name not in ("device", "dtype") and not hasattr(module, name):
                own[name] = setting.default
