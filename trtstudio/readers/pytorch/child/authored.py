"""A bare state dict with the author's Python file: finds what in that file builds a model that the weights fit."""

from __future__ import annotations

import inspect
import math
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch

from trtstudio.core.errors import UserError
from trtstudio.core.findings import Change
from trtstudio.core.graph import shape_text, shortened
from trtstudio.readers.pytorch.architectures import WeightShapes
from trtstudio.readers.pytorch.checkpoint import StateDict, TrainingCheckpoint, read_checkpoint
from trtstudio.readers.pytorch.child.definitions import Definitions
from trtstudio.readers.pytorch.child.loading import inputs_of, words_of
from trtstudio.readers.pytorch.child.notes import with_notes
from trtstudio.readers.pytorch.child.reading import Code, agreed_arguments, scaling_hints
from trtstudio.readers.pytorch.child.settings import holds_settings, offered_settings, told_apart
from trtstudio.readers.pytorch.child.statements import may_build, may_train
from trtstudio.readers.pytorch.child.weights import fit, load_weights, misfits, shapes_of
from trtstudio.readers.pytorch.child.wrapping import wrapped
from trtstudio.readers.pytorch.loader import LoadedModel, ModelFacts
from trtstudio.readers.pytorch.questions import chosen

_ONLY_FOR_TRAINING = re.compile(r"(?i)drop|^lr$|learning_rate|weight_decay|pretrained")
_A_COUNT = re.compile(r"(?i)layers|depth|blocks")
_WHICH_SETTINGS = "The weights fit several sets of settings in the Python file. With which was the model trained?"
_MOST_BUILDS = 300


class _Attempt(NamedTuple):
    call: str  # as the user would write it
    module: Any
    fault: str = ""  # why it is not the model
    distance: int = 0
    defaults: str = ""  # that were kept, and that the weights cannot confirm


def load_authored(path: Path, place: str, code: Path, answers: Mapping[str, str]) -> LoadedModel:
    found = read_checkpoint(path)
    state, attempts = found.states[place], dict[str, _Attempt]()
    rows = [shape[0] for shape in state.shapes.values() if len(shape) > 1]
    with Definitions(code, rows[-1], found) as definitions:
        named = dict(definitions.values())
        # A model that the file builds has its author's own arguments, and so has one from a function.
        for is_kind in (lambda it: isinstance(it, torch.nn.Module), inspect.isfunction, inspect.isclass):
            if all(it.fault or _depth(it.module, state) for it in attempts.values()):
                tried = {
                    name: _attempt(name, it, state, found, definitions.code, answers)
                    for name, it in named.items()
                    if is_kind(it)
                }
                attempts |= {name: attempt for name, attempt in tried.items() if attempt}
    # A part of the model fits too, once its name is taken off the keys.
    depths = {name: _depth(it.module, state) for name, it in reversed(attempts.items()) if not it.fault}
    whole = [name for name, depth in depths.items() if depth == min(depths.values())]
    fitting = {f"{type(attempts[name].module)} {attempts[name].module}": name for name in whole}
    if not fitting:
        closest = min(attempts.values(), key=lambda attempt: attempt.distance, default=None)
        fault = f" The closest is {closest.call}: {closest.fault}." if closest else ""
        raise UserError(f"Nothing in {code.name} builds a model that fits {path.name}.{fault} {definitions.advice()}")
    text = f"The weights fit several models in {code.name}. Which was trained?"
    call, module, *_, defaults = attempts[
        chosen("model", text, {name: attempts[name].call for name in sorted(fitting.values())}, answers)
    ]
    fitted = fit(module, state)
    assert fitted
    load_weights(module, fitted, path)
    kept = f" They cannot confirm its defaults {defaults}. If training had others, add a line that builds it."
    change = Change(
        f"The weights are put into {call} of {code.name}.{kept if defaults else ''}", warning=bool(defaults)
    )
    description = f"Weights of {type(module).__name__} in {code.name}"
    changes = (change, *scaling_hints(definitions.code))
    facts = ModelFacts(description, inputs_of(module), changes=changes, labels=found.labels)
    return wrapped(module, with_notes(facts, found.settings, module))


def _attempt(
    name: str, maker: Any, state: StateDict, checkpoint: TrainingCheckpoint, code: Code, answers: Mapping[str, str]
) -> _Attempt | None:
    """None where it is no model, and builds none."""
    if isinstance(maker, torch.nn.Module):
        return _judged(f"'{name}'", _model_in(maker), state)
    if not (
        issubclass(maker, torch.nn.Module) if inspect.isclass(maker) else may_build(maker) and not may_train(maker)
    ):
        return None
    given = {**agreed_arguments(code, name, maker), **checkpoint.settings}
    search, settings = _searched(maker, state, given, lambda it: offered_settings(it, checkpoint, code), answers)
    call = f"{name}({shortened(', '.join(f'{key}={value!r}' for key, value in search.shown().items()), 200)})"
    if search.built is None:
        needs = f"it needs arguments, so add a line that builds it ({search.failure})"
        return _Attempt(f"{name}()", None, needs, len(state.tensors)) if inspect.isclass(maker) else None
    if not search.distance and (unseen := next(search.unseen(search.guessed), "")):
        fault = (
            f"the weights do not show its argument '{unseen}', so add a line that builds it, as in model = {name}(...)"
        )
        return _Attempt(name, None, fault)
    if search.distance:
        return _judged(call, search.built, state)
    kept = search.kept_defaults()
    defaults = ", ".join(
        [*(f"{name}={kept[name]}" for name in search.unseen(kept)), *[f"in {settings}"] * bool(settings)]
    )
    return _judged(call, _model_in(maker(**search.arguments)), state)._replace(defaults=defaults)


def _searched(
    maker: Any, state: StateDict, given: Mapping[str, Any], offers: Callable[[str], Any], answers: Mapping[str, str]
) -> tuple[_ArgumentSearch, str]:
    """The best fit. Where the model takes its settings in one object, that object's name comes with it."""
    misfitting: list[_ArgumentSearch] = []
    for argument in (it.name for it in inspect.signature(maker).parameters.values() if holds_settings(it)):
        for group in () if argument in given else offers(argument):
            searches = {name: _ArgumentSearch(maker, state, {**given, argument: it}) for name, it in group.items()}
            if fitting := {name: group[name] for name, search in searches.items() if not search.distance}:
                name = chosen("settings", _WHICH_SETTINGS, told_apart(fitting), answers)
                return searches[name], name
            misfitting += searches.values()
    return min([_ArgumentSearch(maker, state, given), *misfitting], key=lambda search: search.distance), ""


def _depth(module: Any, whole: StateDict) -> int:
    built = shapes_of(module)
    return next(len(prefix) for prefix, state in whole.unwrappings() if not misfits(built, state.shapes))


def _model_in(made: Any) -> Any:
    """A function may give more than the model, such as its input size."""
    made = made[0] if isinstance(made, tuple) else made
    return made.module if isinstance(made, torch.nn.DataParallel) else made


def _judged(call: str, module: Any, whole: StateDict) -> _Attempt:
    built = shapes_of(module)
    saved = _closest(built, whole)
    if not (wrong := misfits(built, saved)):
        return _Attempt(call, module)
    here, there = (shape_text(side[wrong[0]]) if wrong[0] in side else "missing" for side in (built, saved))
    return _Attempt(call, None, f"'{wrong[0]}' is {here} in it, and {there} in the weights", len(wrong))


def _closest(built: WeightShapes, whole: StateDict) -> WeightShapes:
    return min((state.shapes for _, state in whole.unwrappings()), key=lambda saved: len(misfits(built, saved)))


class _ArgumentSearch:
    """Starts from the checkpoint's notes and the defaults, and changes one argument at a time for a better fit."""

    def __init__(self, maker: Any, state: StateDict, noted: Mapping[str, Any]) -> None:
        self._maker, self._state, self._builds, self.failure = maker, state, 0, ""
        taken = [
            it
            for it in inspect.signature(maker).parameters.values()
            if it.kind not in (it.VAR_POSITIONAL, it.VAR_KEYWORD)
        ]
        self._defaults = {it.name: it.default for it in taken if it.default is not it.empty}
        self.arguments = {it.name: noted[it.name] for it in taken if it.name in noted}
        needed = [it.name for it in taken if it.name not in {**self._defaults, **self.arguments}]
        self.guessed = [name for name in needed if not _ONLY_FOR_TRAINING.search(name)]
        for place, name in enumerate(needed):  # sizes that can be told apart, and divided among heads
            self.arguments[name] = (2 if _A_COUNT.search(name) else 48 * (place + 1)) * (name in self.guessed)
        self.built, self.distance = self._build(self.arguments)
        while self.built is not None and self.distance and (better := next(self._improvements(), None)):
            self.arguments, self.built, self.distance = better

    def shown(self) -> dict[str, Any]:
        return {name: value for name, value in self.arguments.items() if not _ONLY_FOR_TRAINING.search(name)}

    def kept_defaults(self) -> dict[str, int]:
        defaults = {name: it for name, it in self._defaults.items() if name not in self.arguments}
        return {
            name: it for name, it in defaults.items() if isinstance(it, int) and not _ONLY_FOR_TRAINING.search(name)
        }

    def unseen(self, names: Iterable[str]) -> Iterator[str]:
        """Those arguments that another value would fit as well, such as a number of heads."""
        for name in names:
            value = (self._defaults | self.arguments)[name]
            others = {not value} if isinstance(value, bool) else {value * 2, value // 2, 1} - {value, 0}
            if any(self._build(self.arguments | {name: other})[1] == 0 for other in others):
                yield name

    def _build(self, arguments: dict[str, Any]) -> tuple[Any, float]:
        """The model with no memory for its weights, and how many of their sizes are wrong."""
        self._builds += 1
        for device in ("meta", "cpu") if self._builds == 1 else (self._device,):
            self._device: str = device
            try:
                with torch.device(device):
                    module = _model_in(self._maker(**arguments))
                built = shapes_of(module)
            except (Exception, SystemExit) as error:  # the author's code may raise anything
                self.failure = words_of(error)
                continue
            saved = _closest(built, self._state)
            pairs = [(built.get(key), saved.get(key)) for key in misfits(built, saved)]
            return module, sum(sum(map(operator.ne, a, b)) or 1 if a and b else 3 for a, b in pairs)
        return None, math.inf

    def _improvements(self) -> Iterator[tuple[dict[str, Any], Any, float]]:
        built = shapes_of(self.built)
        saved = _closest(built, self._state)
        wrong = misfits(built, saved)
        sizes = dict.fromkeys(
            pair
            for key in wrong
            for pair in zip(built.get(key, ()), saved.get(key, ()), strict=False)
            if pair[0] != pair[1] and pair[0]
        )
        lacks_keys = any(key not in built or key not in saved for key in wrong)
        numbers = {
            name: it
            for name, it in (self._defaults | self.arguments).items()
            if isinstance(it, int) and not _ONLY_FOR_TRAINING.search(name)
        }
        moves = [
            (name, want)
            for have, want in sizes
            for name, it in numbers.items()
            if it == have and not isinstance(it, bool)
        ]
        for name, value in numbers.items():
            if isinstance(value, bool):
                moves.append((name, not value))
            else:
                moves += [(name, value * want // have) for have, want in sizes if value * want % have == 0]
                moves += [(name, count) for count in range(1, 25) if lacks_keys and _A_COUNT.search(name)]
        for name, value in dict.fromkeys(moves):
            if self._builds < _MOST_BUILDS:
                arguments = self.arguments | {name: value}
                module, distance = self._build(arguments)
                if distance < self.distance:
                    yield arguments, module, distance
