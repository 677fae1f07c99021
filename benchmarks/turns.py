"""Fair GPU timings: cases get ready side by side, each in a process of its own, and then take turns on the GPU."""

import contextlib
import functools
import multiprocessing
import statistics
import time
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any

from trtstudio.runtime.runners.tensorrt import EngineRunner
from trtstudio.runtime.spec import Arrays

BATCHES = (1, 32)
ROUNDS, ROUND_SECONDS, STREAM_LENGTH = 5, 0.03, 30
Route = Callable[[], object]
Case = Callable[[contextlib.ExitStack], dict[Any, Route]]


@dataclass
class Turns:
    everyone: Any
    lock: Any

    def time(self, case: Case) -> dict[Any, float]:
        """Median milliseconds. Each round takes every route of every case, so that a drift touches all alike."""
        with contextlib.ExitStack() as stack:
            try:
                routes = case(stack)
                for route in 2 * list(routes.values()):
                    route()
            except Exception:  # it must not hold the others up
                traceback.print_exc()
                routes = {}
            times: dict[Any, list[float]] = {name: [] for name in routes}
            for _ in range(ROUNDS):
                self.everyone.wait()
                with self.lock:
                    for name, route in routes.items():
                        times[name] += _seconds(route)
            self.everyone.wait()  # freeing this case's memory would disturb the one that is being timed
        return {name: 1000 * statistics.median(values) for name, values in times.items()}


def _seconds(route: Route) -> list[float]:
    route()
    times, end = [], time.perf_counter() + ROUND_SECONDS
    while (started := time.perf_counter()) < end:
        route()
        times.append(time.perf_counter() - started)
    return times


def time_cases(cases: Sequence[functools.partial[dict[Any, Route]]]) -> dict[Any, float]:
    """A case gives its routes, under keys that no other case has."""
    spawn = multiprocessing.get_context("spawn")
    with spawn.Manager() as manager, ProcessPoolExecutor(len(cases), spawn) as pool:
        turns = Turns(manager.Barrier(len(cases), timeout=900), manager.Lock())
        return {key: ms for own in pool.map(turns.time, cases) for key, ms in own.items()}


def without_copies(runner: EngineRunner, inputs: Arrays) -> Route:
    slot = runner.private_slot(inputs)
    slot.start(inputs)
    slot.finish()
    launch, wait = slot.record_without_copies(), slot.stream.wait
    return lambda: (launch(), wait())


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
