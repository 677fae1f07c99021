"""Times a call: warm-up first, then blocks of runs until two in a row agree."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from trtstudio.core.results import EnginePrecision, Timing
from trtstudio.measure.devices import device_name
from trtstudio.runtime.batches import batch_size, engine_batches, narrowed, repeated
from trtstudio.runtime.runners.base import Runner
from trtstudio.runtime.spec import Arrays

if TYPE_CHECKING:  # a peer's environment lacks the libraries that read data
    from trtstudio.runtime.model import Model

BLOCK_SECONDS = 0.15
BLOCK_RUNS = 3
STEADY_WITHIN = 0.02
GIVE_UP_SECONDS = 4.0
TURNS, TURN_SECONDS = 9, 0.04


@dataclass(frozen=True)
class Latency:
    median_ms: float
    p95_ms: float
    runs: int
    steady: bool


def _block(call: Callable[[], object], clock: Callable[[], float], seconds: float = BLOCK_SECONDS) -> list[float]:
    times: list[float] = []
    end = clock() + seconds
    while (started := clock()) < end or len(times) < BLOCK_RUNS:
        call()
        times.append(clock() - started)
    return times


def time_call(call: Callable[[], object], clock: Callable[[], float] = time.perf_counter) -> Latency:
    """`call` returns only when its work is finished, so that the GPU's part is counted."""
    _block(call, clock)
    deadline = clock() + GIVE_UP_SECONDS
    last = _block(call, clock)
    while True:
        previous, last = last, _block(call, clock)
        steady = abs(statistics.median(last) / statistics.median(previous) - 1) <= STEADY_WITHIN
        if steady or clock() > deadline:
            median, p95 = 1000 * np.percentile(previous + last, [50, 95])
            return Latency(float(median), float(p95), len(previous + last), steady)


def time_in_turns(
    old: Callable[[], object], new: Callable[[], object], clock: Callable[[], float] = time.perf_counter
) -> list[float]:
    """How many times as fast `new` is in each turn. They take turns to go first, so that a drift favours neither."""

    def median(call: Callable[[], object]) -> float:
        return statistics.median(_block(call, clock, TURN_SECONDS))

    ratios = []
    for turn in range(TURNS + 1):
        before, after = (median(old), median(new)) if turn % 2 else (median(new), median(old))[::-1]
        ratios.append(before / after)
    return ratios[1:]  # the first is the warm-up


def time_runner(runner: Runner, sample: Arrays, batch: int, precision: EnginePrecision = "fp32") -> Timing:
    """From arrays on the host to arrays on the host. `precision` is that of its engines, if it has any."""
    latency = asdict(time_call(lambda: runner.run(sample)))
    runner.reset()
    precision, memory = (precision, runner.gpu_bytes) if runner.gpu else ("fp32", None)
    return Timing(runner.title, device_name(runner), precision, batch, copies=True, memory_bytes=memory, **latency)


def time_model(model: Model, sample: Arrays, precision: EnginePrecision) -> Timing:
    export_spec = model.export_spec
    timing = time_runner(model, narrowed(sample, export_spec), batch_size(sample, export_spec), precision)
    all_on_gpu = all(runner.gpu for runner in model.chain.runners)
    return timing if all_on_gpu else replace(timing, device=f"{timing.device} and the CPU")


def time_segments(model: Model, sample: Arrays, precision: EnginePrecision) -> tuple[Timing, ...]:
    if len(model.chain.runners) == 1:
        return ()
    values, batch = model.chain.run(narrowed(sample, model.export_spec)), batch_size(sample, model.export_spec)
    model.reset()
    return tuple(
        replace(time_runner(runner, values, batch, precision), segment=number)
        for number, runner in enumerate(model.chain.runners, 1)
    )


def sweep_batches(model: Model, sample: Arrays, precision: EnginePrecision) -> tuple[Timing, ...]:
    """A timing at each batch size at which the engine is run, if it has several."""
    sizes = engine_batches(model.export_spec)
    return tuple(time_model(model, repeated(sample, size), precision) for size in sizes if len(sizes) > 1)
