"""Finds a Keras model's description and its weights, in one file or in two."""

from __future__ import annotations

import contextlib
import json
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from trtstudio.core import limits
from trtstudio.core.errors import UserError
from trtstudio.core.formats import H5, KERAS_ARCHIVE, KERAS_JSON, FileKind
from trtstudio.readers.base import require_weights_within_limit
from trtstudio.readers.grouping import companion
from trtstudio.readers.identify import beside
from trtstudio.readers.keras.architecture import Layer, read_architecture
from trtstudio.readers.keras.dialect import Dialect
from trtstudio.readers.keras.hdf5 import Contents, Store, archive_member, text
from trtstudio.readers.keras.recipe import Script
from trtstudio.readers.keras.weights import attach_weights, holds_weights, saved_by_name

# For files that state no version: the last version to write such a description, tried in this order.
_MARKS = (
    ("1.2", r'"(nb_filter|border_mode|inner_activation|W_regularizer|input_dtype)"'),
    ("3.15", r'\A(?=.*"DTypePolicy").*("build_input_shape"|mask": \[?(null, )*\{"class_name": "__keras_tensor__")'),
    ("3.16", r'"DTypePolicy"'),
    ("3.3", r'"(batch_shape|__keras_tensor__)"'),
)
_INITIALISER = re.compile(r'_initializer": \{"class_name": "\w+", "config": \{([^{}]*)\}')


@dataclass(frozen=True)
class Saved:
    files: tuple[Path, ...]
    description: dict[str, Any]  # the JSON, as Keras wrote it; empty for weights alone
    store: Store
    contents: Contents
    dialect: Dialect
    backend_guessed: bool
    described_later: bool = False  # the file holds weights alone, and Keras has written the description for us
    builder: tuple[Script, str] | None = None  # the author's file, and the model in it, that it was written from

    def model(self, treat: Mapping[str, str]) -> Layer:
        """The layers, each with its weights."""
        model = read_architecture(self.description, self.dialect, treat)
        if model.kind:
            attach_weights(model, self.contents, self.store.path.name)
        weights = {weight for layer in model.walk() for weight in layer.weights}
        require_weights_within_limit("The model", 4 * sum(math.prod(weight.shape) for weight in weights))
        return model


def find(files: Mapping[Path, FileKind], fits: Callable[[Saved], bool]) -> Saved:
    """`fits` tells whether a companion found beside the file has weights of the right shapes."""
    descriptions = [path for path, kind in files.items() if kind is KERAS_JSON]
    descriptions = [path for path in descriptions if path.name != "metadata.json"] or descriptions
    stores = [Store(path, kind is KERAS_ARCHIVE) for path, kind in files.items() if kind is not KERAS_JSON]
    if len(descriptions) > 1 or len(stores) > 2 - len(descriptions):
        raise _several_models(files)
    if not stores:
        return _with_weights_beside(descriptions[0], fits)
    if descriptions:
        return _pair(descriptions[0], _read_text(descriptions[0]), stores[0], stores[0].contents())
    opened = [(store, store.contents()) for store in stores]
    whole = [(store.path, found) for store, contents in opened if (found := _own_description(store, contents))]
    if len(opened) == 2:  # a whole model, and later weights for it
        if len(whole) != 1:
            raise _several_models(files)
        return _pair(*whole[0], *next(item for item in opened if item[0].path != whole[0][0]))
    return _pair(*whole[0], *opened[0]) if whole else _with_description_beside(*opened[0], fits)


def _several_models(files: Mapping[Path, FileKind]) -> UserError:
    return UserError(f"{', '.join(path.name for path in files)} belong to more than one model. Open one at a time.")


def _own_description(store: Store, contents: Contents) -> str:
    if store.archived:
        return text(archive_member(store.path, "config.json", limits.TEXT_BYTES))
    return text(contents.attributes[""].get("model_config", ""))


def _read_text(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(limits.TEXT_BYTES + 1)


def _parse(path: Path, source: str | bytes) -> dict[str, Any]:
    if len(source) > limits.TEXT_BYTES:
        raise UserError(f"The description in {path.name} is larger than the limit of {limits.TEXT_BYTES:,} bytes.")
    try:
        parsed = json.loads(source)
        if isinstance(parsed, str):  # json.dump(model.to_json(), file) quotes it once more
            parsed = json.loads(parsed)
        return dict(parsed)
    except (ValueError, TypeError, RecursionError):
        raise UserError(
            f"The description of the model in {path.name} is damaged or cut off. Download or copy it again."
        ) from None


def _pair(path: Path, source: str | bytes, store: Store, contents: Contents) -> Saved:
    description = _parse(path, source)
    if "nb_layers" in contents.attributes[""]:
        raise UserError(
            f"{store.path.name} is from Keras 0.x, whose files are not read. Ask its author for one from a later Keras."
        )
    if not holds_weights(contents):
        raise UserError(
            f"{store.path.name} is an H5 file, but holds no Keras model or weights; it may be a data set. "
            "Open the file that model.save() wrote."
        )
    stamps = {**contents.attributes.get("model_weights", {}), **contents.attributes[""]}
    version = description.get("keras_version") or _metadata(store).get("keras_version") or stamps.get("keras_version")
    # The weights' back end counts, not the description's: it is their kernels that may be flipped.
    backend = text(stamps.get("backend") or "")
    written = json.dumps(description)
    if not re.match(r"[1-3]\.\d", version := text(version or "")):
        version = next((version for version, mark in _MARKS if re.search(mark, written)), "2.15")
    guessed = not backend and saved_by_name(contents) and Dialect(version).standalone
    if guessed:  # only TensorFlow ends a variable's name with ":0"
        backend = "theano" if {name.endswith(":0") for name in contents.datasets} == {False} else "tensorflow"
    files = tuple(dict.fromkeys((store.path, path)))
    typed = {'"dtype"' in settings for settings in _INITIALISER.findall(written)}
    dialect = Dialect(version[:20], backend, typed.pop() if len(typed) == 1 else None, '"ragged":' in written)
    return Saved(files, description, store, contents, dialect, guessed)


def _metadata(store: Store) -> dict[str, Any]:
    """An archive says which Keras wrote it, and so does an unpacked one."""
    if store.archived:
        return _parse(store.path, archive_member(store.path, "metadata.json", limits.TEXT_BYTES))
    beside = store.path.with_name("metadata.json")
    return _parse(beside, _read_text(beside)) if store.path.name == "model.weights.h5" and beside.is_file() else {}


def _fitting(
    kind: FileKind, path: Path, pair: Callable[[Path], Saved], fits: Callable[[Saved], bool]
) -> dict[Path, Saved]:
    fitting = {}
    for other in beside(path, kind):
        with contextlib.suppress(UserError):
            if fits(saved := pair(other)):
                fitting[other] = saved
    return fitting


def _stem(path: Path) -> list[str]:
    """The name without the words that only say which half of a model the file is."""
    return re.findall(r"\d+|[^\W\d_]+", re.sub(r"weights?|architecture|config|model", " ", path.stem.lower()))


def _with_weights_beside(path: Path, fits: Callable[[Saved], bool]) -> Saved:
    source = _read_text(path)
    _parse(path, source)
    if fitting := _fitting(H5, path, lambda other: _pair(path, source, Store(other), Store(other).contents()), fits):
        named = [other for other in fitting if _stem(other) == _stem(path)]
        # Any other weights may be a later checkpoint, unless they are named for another description.
        taken = [_stem(other) for other in (path, *beside(path, KERAS_JSON))]
        rivals = [other for other in fitting if _stem(other) not in taken]
        return fitting[companion(path, "holds no weights. It needs its H5 file", named, rivals, [*fitting])]
    raise UserError(
        f"{path.name} describes a Keras model but holds no weights, and no H5 file beside it fits. "
        "Open it together with its weights file."
    )


def _with_description_beside(store: Store, contents: Contents, fits: Callable[[Saved], bool]) -> Saved:
    path = store.path
    alone = _pair(path, "{}", store, contents)
    if fitting := _fitting(KERAS_JSON, path, lambda other: _pair(other, _read_text(other), store, contents), fits):
        named = [other for other in fitting if _stem(other) == _stem(path)]
        return fitting[
            companion(path, "holds no description of its model. It needs its JSON file", named, (), [*fitting])
        ]
    if saved_by_name(contents) and "keras_version" not in contents.attributes[""]:  # Keras 2 always states it
        theano = {name.endswith(":0") for name in contents.datasets} == {False}
        return replace(alone, dialect=Dialect("1.2", "theano" if theano else "tensorflow"), backend_guessed=True)
    return alone


def with_description(alone: Saved, source: str, as_stamped: bool) -> Saved:
    """With `as_stamped`, the layers mean what they did when the weights were saved, and not what they do today."""
    saved = _pair(alone.store.path, source, alone.store, alone.contents)
    version = alone.dialect if as_stamped and saved_by_name(alone.contents) else saved.dialect
    return replace(saved, dialect=replace(version, backend=alone.dialect.backend), described_later=True)
