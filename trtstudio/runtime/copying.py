"""Moves large arrays between the user's memory and pinned memory, which takes longer than their way to the GPU."""

from __future__ import annotations

import ctypes
import functools
import itertools
import os
import queue
import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from .cores import usable_cores
from .spec import Array

LARGE_BYTES = 1 << 20
PIECE_BYTES = 1 << 20  # less is not worth waking a thread for
HEAD_START = 1 << 19  # what the caller copies while the others wake
MAX_THREADS = 6
MAX_LENT = 5  # of one output: three batches in flight, and two that the user holds


class _Piece:
    def __init__(self, target: Array, source: Array, place: slice) -> None:
        self.place, self._arrays = place, [target[place], source[place]]
        self.error: Exception | None = None
        self.done = threading.Lock()
        self.done.acquire()

    def copy(self) -> None:
        try:
            self._arrays[0][...] = self._arrays[1]
        except Exception as error:
            self.error = error
        self._arrays.clear()  # an idle thread must not keep the user's array alive
        self.done.release()


def _copy_pieces(pieces: queue.SimpleQueue[_Piece]) -> None:
    while True:
        pieces.get().copy()


@functools.cache
def _copiers(process: int) -> tuple[queue.SimpleQueue[_Piece], int]:
    """Bare threads and locks, since a pool's futures take as long as the copy of a megabyte. A fork needs its own."""
    pieces: queue.SimpleQueue[_Piece] = queue.SimpleQueue()
    count = min(usable_cores(), MAX_THREADS)
    for _ in range(count - 1):
        threading.Thread(target=_copy_pieces, args=(pieces,), name="copier", daemon=True).start()
    return pieces, count


def copy_in_pieces(target: Array, source: Array, copied: Callable[[slice], object]) -> None:
    """Several threads share the copy of a flat array. `copied` hears each piece's place once it is there."""
    waiting, threads = _copiers(os.getpid())
    count = max(min(threads, target.nbytes // PIECE_BYTES), 1)
    ahead = min(HEAD_START // target.itemsize, len(target))
    ends = [ahead + (len(target) - ahead) * number // count for number in range(1, count + 1)]
    others = []
    try:
        for start, stop in itertools.pairwise(ends):
            waiting.put(piece := _Piece(target, source, slice(start, stop)))
            others.append(piece)
        target[: ends[0]] = source[: ends[0]]
        copied(slice(0, ends[0]))
        for piece in others:
            with piece.done:
                if piece.error:
                    raise piece.error
            copied(piece.place)
    except BaseException:
        for piece in others:  # the target may be freed next
            with piece.done:
                pass
        raise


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
        memory: Any = self._allocate(size) if place is None else lent.pop(place)[0]
        loan: Any = (ctypes.c_uint8 * size).from_buffer(memory)
        lent.append((memory, weakref.ref(loan)))
        flat: Array = np.frombuffer(loan, dtype)
        return flat.reshape(shape)
