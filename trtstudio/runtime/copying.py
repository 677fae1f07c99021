"""Moves large arrays between the user's memory and pinned memory, which takes longer than their way to the GPU."""

from __future__ import annotations

import ctypes
import functools
import itertools
import queue
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .cores import usable_cores
from .spec import Array

LARGE_BYTES = 1 << 20
PIECE_BYTES = 1 << 20  # less is not worth waking a thread for
HEAD_START = 1 << 19  # what the caller copies while the others wake
MAX_THREADS = 6
MAX_LENT = 5  # of one output: three batches in flight, and two that the user holds

_pieces: queue.SimpleQueue[tuple[Array, Array, threading.Lock]] = queue.SimpleQueue()


def _copy_pieces() -> None:
    while True:
        target, source, done = _pieces.get()
        try:
            target[...] = source
        finally:
            del target, source
            done.release()


@functools.cache
def _start_threads() -> int:
    """Bare threads and locks, since a pool's futures take as long as the copy of a megabyte."""
    count = min(usable_cores(), MAX_THREADS)
    for _ in range(count - 1):
        threading.Thread(target=_copy_pieces, name="copier", daemon=True).start()
    return count


def copy_in_pieces(target: Array, source: Array) -> Iterator[slice]:
    """Several threads share the copy of a flat array. Gives each piece's place once it is there."""
    count = max(min(_start_threads(), target.nbytes // PIECE_BYTES), 1)
    ahead = min(HEAD_START // target.itemsize, len(target))
    ends = [ahead + (len(target) - ahead) * number // count for number in range(1, count + 1)]
    others = [(slice(start, stop), threading.Lock()) for start, stop in itertools.pairwise(ends)]
    for piece, done in others:
        done.acquire()
        _pieces.put((target[piece], source[piece], done))
    target[: ends[0]] = source[: ends[0]]
    yield slice(ends[0])
    for piece, done in others:
        done.acquire()
        yield piece


class OutputLender:
    """Hands out pinned memory as the user's own array, and uses it again once no view of that array is left."""

    def __init__(self, allocate: Callable[[int], Array]) -> None:
        self._allocate = allocate
        self._lent: dict[str, list[tuple[Array, Callable[[], object]]]] = {}

    def lend(self, name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array | None:
        """None where the user keeps so many that further ones should be ordinary memory."""
        size, lent = int(np.prod(shape)) * dtype.itemsize, self._lent.setdefault(name, [])
        place = next((n for n, (memory, loan) in enumerate(lent) if memory.nbytes >= size and loan() is None), None)
        if place is None and len(lent) == MAX_LENT:
            return None
        memory = self._allocate(size) if place is None else lent.pop(place)[0]
        loan = (ctypes.c_uint8 * size).from_buffer(memory)
        lent.append((memory, weakref.ref(loan)))
        return np.frombuffer(loan, dtype).reshape(shape)
