"""Fair GPU timings: cases get ready side by side and are timed one at a time, each alternating between its routes."""

import contextlib
import itertools
import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from trtstudio.runtime.runners.tensorrt import EngineRunner
from trtstudio.runtime.spec import Arrays

BATCHES = (1, 32)
ROUNDS, ROUND_SECONDS, STREAM_LENGTH = 5, 0.04, 20
Route = Callable[[], object]
Measure = Callable[..., list[list[str]]]


@dataclass
class Turns:
    everyone: Any
    lock: Any
    waits: int = 0

    def time(self, routes: dict[Any, Route]) -> dict[Any, float]:
        """Median milliseconds. Each round takes every route in turn, so that a drift touches all alike."""
        for route in 2 * list(routes.values()):
            route()
        self.wait()
        times: dict[Any, list[float]] = {name: [] for name in routes}
        with self.lock:
            for _, (name, route) in itertools.product(range(ROUNDS), routes.items()):
                route()
                end = time.perf_counter() + ROUND_SECONDS
                while (started := time.perf_counter()) < end:
                    route()
                    times[name].append(time.perf_counter() - started)
        self.wait()  # freeing this case's memory would disturb the one that is being timed
        return {name: 1000 * statistics.median(values) for name, values in times.items()}

    def wait(self) -> None:
        self.waits += 1
        self.everyone.wait()


def without_copies(runner: EngineRunner, inputs: Arrays) -> Route:
    slot = runner.private_slot(inputs)
    slot.start(inputs)
    slot.finish()
    launch, wait = slot.record_without_copies(), slot.stream.wait
    return lambda: (launch(), wait())


def _run_case(measure: Measure, turns: Turns, case: tuple[Any, ...]) -> None:
    try:
        with contextlib.ExitStack() as stack:
            rows = "".join(f"| {' | '.join(row)} |\n" for row in measure(turns, stack, *case))
            print(rows, end="", flush=True)  # in one write, as the cases all end at once
    finally:
        while turns.waits < 2:  # a case that fails must not hold the others up
            turns.wait()


def print_table(columns: str, measure: Measure, cases: Sequence[tuple[Any, ...]]) -> None:
    """`measure(turns, stack, *case)` runs in a process of its own, times once, and gives its rows' cells."""
    print(f"| {columns} |", flush=True)
    spawn = multiprocessing.get_context("spawn")
    turns = Turns(spawn.Barrier(len(cases), timeout=600), spawn.Lock())
    workers = [spawn.Process(target=_run_case, args=(measure, turns, case)) for case in cases]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    sys.exit(any(worker.exitcode for worker in workers))
