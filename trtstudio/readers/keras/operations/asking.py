"""Asks the TensorFlow process about one function, and remembers its answers."""

from __future__ import annotations

import functools
import pickle

from trtstudio.readers.tensorflow.calls import LibraryCall, Translation
from trtstudio.sidecar import tensorflow_sidecar


@functools.cache
def meanings(path: str) -> tuple[str, ...]:
    """The path in TensorFlow 2 and, where it differs, in 1. A function that does more than compute has none."""
    return tensorflow_sidecar().call(_meanings, path)


def translate(call: LibraryCall) -> Translation:
    return _remembered(pickle.dumps(call))


@functools.lru_cache(1024)
def _remembered(call: bytes) -> Translation:
    """A model is traced many times over."""
    return tensorflow_sidecar().call(_translate, pickle.loads(call))


def _meanings(path: str) -> tuple[str, ...]:
    from trtstudio.readers.tensorflow.convert import single_call

    return single_call.meanings(path)


def _translate(call: LibraryCall) -> Translation:
    from trtstudio.readers.tensorflow.convert import single_call

    return single_call.translate(call)
