"""Calls functions in a child process, for libraries that abort, hang or keep GPU memory until they exit."""

from __future__ import annotations

import atexit
import contextlib
import errno
import functools
import importlib.util
import os
import pickle
import queue
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any, ParamSpec, TypeVar

from trtstudio.core import events
from trtstudio.core.errors import MachineError, UserError

P = ParamSpec("P")
T = TypeVar("T")
_pickled = functools.partial(pickle.dumps, protocol=pickle.HIGHEST_PROTOCOL)
# Without oneDNN, which TensorFlow turns on only for some processors, Keras's channels-first layers do not run.
TENSORFLOW_ON_CPU = {"CUDA_VISIBLE_DEVICES": "-1", "TF_ENABLE_ONEDNN_OPTS": "1"}


class SidecarDied(UserError):
    """The child ended without an answer."""


class SidecarBug(Exception):
    """An unexpected exception in the child; the message is its traceback."""


def command(module: str, function: str, python: str = sys.executable) -> list[str]:
    """-P keeps a model's folder, which may hold anyone's code, off the import path.

    Our package is found by its file, so that another environment's Python sees none of the libraries beside it.
    """
    package = str(Path(__file__).resolve().with_name("__init__.py"))
    start = (
        f"import sys, importlib.util as u; s = u.spec_from_file_location('trtstudio', {package!r}); "
        "sys.modules[s.name] = m = u.module_from_spec(s); s.loader.exec_module(m); "
        f"from {module} import {function}; {function}()"
    )
    # The children of Windows's pythonw would each open a console. Those of python share its hidden one.
    return [python.replace("pythonw.exe", "python.exe"), "-P", "-c", start]


def spawn(
    module: str, environment: Mapping[str, str], *preload: str, python: str = sys.executable, **popen: Any
) -> subprocess.Popen[bytes]:
    """Start a module's `serve` with pipes to it. It imports `preload` while it waits for its first request."""
    if python != sys.executable:
        environment = {"PYTHONPATH": "", "PYTHONHOME": "", **environment}
    return subprocess.Popen(
        [*command(module, "serve", python), *preload],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={**os.environ, "TF_CPP_MIN_LOG_LEVEL": "2", "PYTHONIOENCODING": "utf-8", **environment},
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),  # which keeps the terminal's Ctrl+C from it too
        **popen,
    )


def send(pipe: IO[bytes] | None, message: bytes) -> None:
    assert pipe
    try:
        pipe.write(message)
        pipe.flush()
    except OSError as error:
        if error.errno == errno.EINVAL:  # Windows's word for it
            raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE)) from error
        raise


def attach_to_parent(
    read: Callable[[IO[bytes]], bytes], on_close: Callable[[], None] = lambda: None
) -> tuple[Callable[[], bytes], Callable[[bytes], None]]:
    """In a child: take over the pipes, so that stray prints go to the log, and exit when the parent closes them."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    lock = threading.Lock()

    def watch() -> None:
        try:
            while True:
                inbox.put(read(requests))
        except (EOFError, StopIteration, pickle.UnpicklingError):
            on_close()
        finally:
            os._exit(0)

    def reply(message: bytes) -> None:
        with lock:
            send(replies, message)

    threading.Thread(target=watch, daemon=True).start()
    for module in sys.argv[1:]:
        with contextlib.suppress(Exception):  # it fails again when it is needed, and is reported then
            importlib.import_module(module)
    return inbox.get, reply


class Sidecar(contextlib.AbstractContextManager["Sidecar"]):
    """A child that starts by the first call and keeps its state between calls. After a crash it starts afresh."""

    def __init__(self, title: str, environment: Mapping[str, str] | None = None, python: str = sys.executable) -> None:
        self._title, self._python = title, python
        self._environment = environment or {}
        self._process: subprocess.Popen[bytes] | None = None

    def start(self, *preload: str) -> subprocess.Popen[bytes]:
        self._process = self._process or spawn(__name__, self._environment, *preload, python=self._python)
        return self._process

    def call(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run a module-level function there. Its events and its UserError come back as they are."""
        process = self.start()
        assert process.stdout
        try:
            # Pickled twice, so that the child's watching thread never has to import anything.
            send(process.stdin, _pickled(_pickled((function, args, kwargs))))
            kind, value = pickle.load(process.stdout)
            while kind == "event":
                events.emit(value)
                kind, value = pickle.load(process.stdout)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            self.close()
            raise SidecarDied(
                f"{self._title} stopped without an answer (exit status {process.returncode}). "
                "It may have run out of memory: close other programs, or try a smaller input size."
            ) from None
        if kind == "error":
            raise value
        result: T = value
        return result

    def close(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            process.communicate()

    def __exit__(self, *_: object) -> None:
        self.close()


def has_tensorflow() -> bool:
    return importlib.util.find_spec("tensorflow") is not None


@functools.cache
def tensorflow_sidecar() -> Sidecar:
    """The one TensorFlow process of this job, with the GPU hidden."""
    if not has_tensorflow():
        raise MachineError(
            "This model needs TensorFlow, which is not installed here. Convert it on a computer with the full "
            "install of TRT Studio, and bring the export folder back."
        )
    sidecar = Sidecar("TensorFlow", TENSORFLOW_ON_CPU)
    atexit.register(sidecar.close)
    return sidecar


def serve() -> None:
    receive, reply = attach_to_parent(pickle.load)
    with events.listening(lambda event: reply(_pickled(("event", event)))):
        while True:
            try:
                function, args, kwargs = pickle.loads(receive())
                reply(_pickled(("result", function(*args, **kwargs))))
            except (UserError, MemoryError) as error:
                reply(_pickled(("error", error)))
            except Exception:
                reply(_pickled(("error", SidecarBug(traceback.format_exc()))))
