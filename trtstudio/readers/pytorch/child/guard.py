"""Keeps a model's code from the network, and an author's script from changing files. It stops mishaps, not attacks."""

from __future__ import annotations

import os
import sys
from typing import Any

AUTHORS = "__by_the_author__"  # a global of each module whose code is guarded
_CHANGES = {
    *(f"os.{name}" for name in ("remove", "rename", "rmdir", "mkdir", "truncate", "link", "symlink", "chmod")),
    *("os.system", "os.posix_spawn", "subprocess.Popen", "shutil.rmtree"),
}


def audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "socket.getaddrinfo" or (event == "socket.connect" and isinstance(arguments[1], tuple)):
        raise PermissionError("TRT Studio does not let a model's code use the network")
    writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR) and arguments[0] != os.devnull
    if (writes or event in _CHANGES) and _is_the_authors_doing():
        raise PermissionError("TRT Studio does not let a model's code change files or start programs")


def _is_the_authors_doing() -> bool:
    """A library may keep a cache while it is imported."""
    frame: Any = sys._getframe()
    while frame and frame.f_globals.get("__name__") != "importlib._bootstrap":
        if AUTHORS in frame.f_globals:
            return True
        frame = frame.f_back
    return False
