"""Shows a run in a terminal: its answers on standard output, and how far it has come on standard error."""

from __future__ import annotations

import datetime
import shutil
import sys
import time
from collections.abc import Callable

from trtstudio.core.events import Event, Log, Printed, Progress, Queued, RunProgress, StageStarted
from trtstudio.runtime.text import printable

LOGGED_SECONDS = 10  # between two lines of progress, where standard error is a file


def progress_text(event: RunProgress | Progress) -> str:
    if isinstance(event, Progress):
        return printable(event.text if event.fraction is None else f"{event.fraction:.0%}  {event.text}".rstrip())
    parts = (
        [] if event.fraction is None else [f"{event.fraction:.0%}", f"{event.files_done:,} of {event.files:,} files"]
    )
    parts += [f"{event.samples:,} samples", f"{event.per_second:,.{int(event.per_second < 100)}f} a second"]
    parts += [f"{event.skipped:,} skipped"] if event.skipped else []
    parts += [f"{datetime.timedelta(seconds=round(event.seconds_left))} left"] if event.seconds_left else []
    return ", ".join(parts)


class RunDisplay:
    """`show` gets the stages and the messages."""

    def __init__(self, show: Callable[[Event], None], as_list: bool) -> None:
        self._show, self._as_list = show, as_list
        self._has_answers = False
        self._width, self._logged = 0, time.monotonic()

    def __call__(self, event: Event) -> None:
        if isinstance(event, RunProgress | Progress):
            self._show_progress(progress_text(event))
        elif isinstance(event, Printed):
            self._clear()
            if self._as_list:
                print(", " if self._has_answers else "[", ", ".join(event.answers), sep="", end="", flush=True)
            else:
                print(*event.answers, sep="\n", flush=True)
            self._has_answers = True
        elif isinstance(event, StageStarted | Queued) or (isinstance(event, Log) and event.plain):
            self._clear()
            self._show(event)

    def close(self) -> None:
        """What was printed stays a whole list, however the run ended."""
        self._clear()
        if self._as_list and self._has_answers:
            print("]")

    def _show_progress(self, text: str) -> None:
        if not sys.stderr.isatty():
            if text and time.monotonic() - self._logged > LOGGED_SECONDS:
                self._logged = time.monotonic()
                print(f"  {text}", file=sys.stderr)
        elif not (self._as_list and self._has_answers and sys.stdout.isatty()):  # the list's line is still open
            line = f"  {text}"[: shutil.get_terminal_size().columns - 1]
            print(f"\r{line:{self._width}}", end="", file=sys.stderr, flush=True)
            self._width = len(line)

    def _clear(self) -> None:
        if self._width:
            print(f"\r{'':{self._width}}\r", end="", file=sys.stderr, flush=True)
        self._width = 0
