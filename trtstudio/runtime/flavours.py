"""Loads TensorRT-RTX or classic TensorRT, and keeps what it logs."""

from __future__ import annotations

import contextlib
import functools
import importlib
import importlib.util
import logging
from collections.abc import Iterator
from typing import Any, Literal, TypeAlias

from .errors import MachineError

Flavour: TypeAlias = Literal["rtx", "classic"]
MODULES: dict[Flavour, str] = {"rtx": "tensorrt_rtx", "classic": "tensorrt"}
TITLES: dict[Flavour, str] = {"rtx": "TensorRT-RTX", "classic": "TensorRT"}

log = logging.getLogger("trtstudio.tensorrt")


class TensorRT:
    """One flavour's module (`api`) with its logger, of which TensorRT allows one a process."""

    def __init__(self, flavour: Flavour, api: Any) -> None:
        self.flavour = flavour
        self.api = api
        self.title = f"{TITLES[flavour]} {api.__version__}"
        self._collectors: list[list[str]] = []
        collectors = self._collectors
        severity = api.ILogger.Severity
        levels = {severity.WARNING: logging.WARNING, severity.INFO: logging.INFO}

        class Logger(api.ILogger):
            def log(self, level: Any, message: str) -> None:
                if level in levels:
                    log.log(levels[level], "%s", message)
                elif level != severity.VERBOSE:
                    # Whoever collects errors words them for the user, so they are not errors of the log.
                    log.log(logging.DEBUG if collectors else logging.ERROR, "%s", message)
                    for collector in collectors:
                        collector.append(message)

        self.logger = Logger()

    @contextlib.contextmanager
    def errors(self) -> Iterator[list[str]]:
        """Collect the errors that TensorRT logs meanwhile: it reports failure only as a null result."""
        self._collectors.append([])
        try:
            yield self._collectors[-1]
        finally:
            self._collectors.pop()


def installed() -> list[Flavour]:
    return [flavour for flavour, module in MODULES.items() if importlib.util.find_spec(module)]


@functools.cache
def load(flavour: Flavour) -> TensorRT:
    package = MODULES[flavour].replace("_", "-")
    try:
        return TensorRT(flavour, importlib.import_module(MODULES[flavour]))
    except (ImportError, OSError) as error:
        raise MachineError(
            f"{TITLES[flavour]} cannot be loaded ({error}). Install it with: pip install {package}"
        ) from error
