"""Finds, by running the model, the types of its inputs and sizes that it takes."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch

from trtstudio.core.graph import SourceNode
from trtstudio.readers.pytorch.child.loading import examples, tensors_in
from trtstudio.readers.pytorch.child.recorder import Recorder
from trtstudio.readers.pytorch.loader import LoadedModel
from trtstudio.runtime.spec import TensorSpec

_SIDES = (224, 256, 32, 28, 64, 128, 96, 48, 299, 227, 512, 384, 112, 150, 100, 200, 160, 16, 8)
_LENGTHS = (128, 256, 100, 64, 32, 16, 512, 1024, 1000, 16000)
_SECONDS = 30
_RUNS = math.inf


def try_inputs(
    model: LoadedModel, inputs: Sequence[TensorSpec]
) -> tuple[tuple[TensorSpec, ...], bool, list[SourceNode]]:
    """The inputs with all filled in, whether the model runs on them, and the layers that it got through."""
    guesses = [list(_guesses(model, spec)) for spec in inputs]
    best = tuple(own[0] for own in guesses)
    score, layers = _progress(model, best)
    deadline = time.monotonic() + _SECONDS
    for trial in _trials(guesses, lambda: best):  # noqa: B023
        if score == _RUNS or time.monotonic() > deadline:
            break
        if (reached := _progress(model, trial))[0] > score:
            best, (score, layers) = trial, reached
    return best, score == _RUNS, layers


def _trials(
    guesses: list[list[TensorSpec]], best: Callable[[], tuple[TensorSpec, ...]]
) -> Iterator[tuple[TensorSpec, ...]]:
    """All inputs in step, as for pairs of pictures. Then each alone, from the furthest run. Then all mixtures."""
    if len(guesses) > 1:
        yield from itertools.islice(zip(*guesses, strict=False), len(_SIDES))
    for place, own in enumerate(guesses):
        for guess in own:
            yield (*best()[:place], guess, *best()[place + 1 :])
    if len(guesses) > 1:
        yield from itertools.product(*guesses)


@torch.no_grad()
def _progress(model: LoadedModel, inputs: Sequence[TensorSpec]) -> tuple[float, list[SourceNode]]:
    recorder = Recorder(model)
    try:
        results = [tensor for _, tensor in tensors_in(recorder.run(examples(model, inputs)))]
    except Exception:  # the model's own code may raise anything
        return len(recorder.layers), recorder.layers
    # After `view(-1, 320)`, a wrong size can still run, and give many rows for one sample.
    rows = {*inputs[0].opt_shape[:2]}
    is_sound = not results or results[0].ndim < 2 or not rows.isdisjoint(results[0].shape[:2])
    return _RUNS if is_sound else len(recorder.layers), recorder.layers


def _guesses(model: LoadedModel, spec: TensorSpec) -> Iterator[TensorSpec]:
    known = spec.shape
    if known is not None and None not in known:
        shapes = [known]
    else:
        rows = known[0] if known and known[0] else 1
        shapes = [(rows, *shape[1:]) for shape in dict.fromkeys((*model.facts.likely_shapes, *_shapes(model)))]
    if known is not None and None in known:
        shapes = [
            tuple(own or size for own, size in zip(known, it, strict=True)) for it in shapes if len(it) == len(known)
        ]
        shapes.append(tuple(size or _SIDES[0] for size in known))
    for shape in dict.fromkeys(shapes):
        others = ("int64", "bool") if len(shape) < 3 else ("int64", "uint8", "bool") if shape == known else ()
        for dtype in [spec.dtype] if spec.dtype else ("float32", *others):
            yield replace(spec, dtype=dtype, shape=shape)


def _frozen_weights(module: Any) -> list[tuple[str, Any]]:
    """Frozen TorchScript has them as constants. Each is named after the operator that reads it."""
    if not isinstance(module, torch.jit.ScriptModule):
        return []
    found = []
    for node in module.inlined_graph.nodes():
        kind = "_ih_" if node.kind() in ("aten::lstm", "aten::gru", "aten::rnn_tanh") else node.kind()
        for value in (it.toIValue() for it in node.inputs()):
            found += [(f"weight{kind}", it) for _, it in tensors_in(value) if kind != "_ih_" or it.ndim == 2]
    return found


def _shapes(model: LoadedModel) -> Iterator[tuple[int, ...]]:
    """What each weight would take if it came first, and then what few models take."""
    named = list(model.module.named_parameters()) or _frozen_weights(model.module)
    weights = [(key, tuple(it.shape)) for key, it in named if it.ndim > 1 and "weight" in key]
    forms = list(dict.fromkeys((len(shape), shape[1], "emb" in key.lower(), "_ih_" in key) for key, shape in weights))
    # The first weight of each rank is the likeliest to read an input.
    firsts = list({form[0]: form for form in forms[::-1]}.values())[::-1]
    for rank, width, is_table, is_recurrent in dict.fromkeys([*forms[:1], *firsts, *forms[:8]]):
        if rank > 3:
            yield from ((1, width, *[side] * (rank - 2)) for side in (_SIDES if rank == 4 else (32, 64, 16, 96, 128)))
        elif rank == 3:
            yield from ((1, width, length) for length in _LENGTHS)
        elif is_table:
            yield from ((1, length) for length in _LENGTHS[:6])
        else:
            pictures = [
                (1, depth, side, side) for depth in (1, 3) if depth * (side := math.isqrt(width // depth)) ** 2 == width
            ]
            yield from [] if is_recurrent else [*(it for it in pictures if it[2] >= 28), (1, width)]
            yield from ((1, length, width) for length in _LENGTHS[:6])
    yield from ((1, 3, 224, 224), (1, 1, 224, 224), (1, 224, 224, 3), *((1, length) for length in (*_LENGTHS, 1)), (1,))
    for rank, width, *_ in forms[:1]:
        yield from ((1, width, *[size] * (rank - 2)) for size in range(4, 321 if rank > 3 else 5001) if 2 < rank < 5)
