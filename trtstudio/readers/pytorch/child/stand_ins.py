"""What takes the place of downloads, and of the libraries that only training needs, while a model is built."""

from __future__ import annotations

import argparse
import collections
import contextlib
import importlib.machinery
import inspect
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any
from unittest import mock

import torch
import torchvision

from trtstudio.core.errors import UserError

_LIGHTNING = ("lightning", "pytorch_lightning")
_ONLY_FOR_TRAINING = (*_LIGHTNING, "torchmetrics", "easydict")


def _nothing_saved(*_: Any, **__: Any) -> Any:
    """The weights come later, from the file that the user gave, and with none of its code run."""
    return collections.defaultdict(_nothing_saved)


def _from_hub(repository: str, name: str, *_: Any, **settings: Any) -> Any:
    if not repository.startswith("pytorch/vision"):
        raise PermissionError(f"TRT Studio does not fetch the code of {repository}")
    settings = {key: it for key, it in settings.items() if key not in ("trust_repo", "force_reload", "verbose")}
    return torchvision.models.get_model(name, **settings)


def _parsing(noted: Mapping[str, Any]) -> Any:
    """With the values that training noted, over the code's own. Nothing is required, and no real argument is read."""
    parse = argparse.ArgumentParser.parse_known_args

    def parsed(parser: argparse.ArgumentParser, args: Any = None, namespace: Any = None) -> Any:
        for part in (*parser._actions, *parser._mutually_exclusive_groups):
            part.required = False  # type: ignore[attr-defined]
        found, _ = parse(parser, [] if args is None or args == sys.argv[1:] else args, namespace)
        vars(found).update((name, noted[name]) for name in vars(found).keys() & noted.keys() - {"device"})
        return found, []

    return parsed


_IDLE = {
    "torchvision.models._api.WeightsEnum.get_state_dict": _nothing_saved,
    "timm.models._builder.load_pretrained": _nothing_saved,
    "torch.hub.load_state_dict_from_url": _nothing_saved,
    "torch.utils.model_zoo.load_url": _nothing_saved,
    "torch.load": _nothing_saved,
    "torch.nn.Module.load_state_dict": _nothing_saved,
    "torch.hub.load": _from_hub,
    "torch.compile": lambda model=None, **_: model or (lambda function: function),
    "torch.nn.Module.to": lambda module, *_, **__: module,
}


@contextlib.contextmanager
def without_weights(noted: Mapping[str, Any]) -> Iterator[None]:
    parsing = {"argparse.ArgumentParser.parse_known_args": _parsing(noted)}
    with contextlib.ExitStack() as patches:
        for target, stand_in in (_IDLE | parsing).items():
            patches.enter_context(mock.patch(target, stand_in))
        yield


class Missing:
    """A name that could not be imported. Using it says why."""

    def __init__(self, message: str) -> None:
        self._message = message

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self

    def __call__(self, *_: Any, **__: Any) -> Any:
        raise UserError(self._message)


class HyperParameters(dict[str, Any]):
    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        if type(self[name]) is dict:
            self[name] = HyperParameters(self[name])
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value


class LightningModule(torch.nn.Module):
    """As much of Lightning's as `__init__` and `forward` use."""

    def save_hyperparameters(self, *given: Any, **_: Any) -> None:
        taken = inspect.getargvalues(sys._getframe(1))
        self.hparams = HyperParameters({name: taken.locals[name] for name in taken.args[1:]})
        for more in (taken.locals.get(taken.keywords or ""), *given):
            self.hparams |= (
                vars(more) if isinstance(more, argparse.Namespace) else more if isinstance(more, dict) else {}
            )

    @property
    def device(self) -> Any:
        return next(self.parameters()).device


class TrainingAid(torch.nn.Module):
    """A metric or a callback. It has no weights, and cannot be run."""

    def __init__(self, *_: Any, **__: Any) -> None:
        super().__init__()

    def clone(self, *_: Any, **__: Any) -> TrainingAid:
        return self


class TrainingLibrary(types.ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if name.islower():
            return TrainingLibrary(f"{self.__name__}.{name}")
        own = {"LightningModule": LightningModule, "AttributeDict": HyperParameters, "EasyDict": HyperParameters}
        return own.get(name, TrainingAid)

    def __call__(self, function: Any = None, *_: Any, **__: Any) -> Any:
        """As `seed_everything`, or a decorator such as `rank_zero_only`."""
        return function


class TrainingLibraryFinder:
    """Goes last on `sys.meta_path`, so that a library that is installed is used itself."""

    def find_spec(self, name: str, *_: Any) -> Any:
        is_known = name.partition(".")[0] in _ONLY_FOR_TRAINING
        return importlib.machinery.ModuleSpec(name, self, is_package=True) if is_known else None  # type: ignore[arg-type]

    def create_module(self, spec: Any) -> TrainingLibrary:
        return TrainingLibrary(spec.name)

    def exec_module(self, _: Any) -> None:
        pass
