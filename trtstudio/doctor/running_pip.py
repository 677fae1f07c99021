"""Runs pip, and says in plain words why it failed."""

from __future__ import annotations

import importlib.util
import logging
import os
import re
import subprocess
import sys
from collections.abc import Callable, Mapping

from trtstudio.core.errors import UserError
from trtstudio.doctor.wording import REINSTALL

log = logging.getLogger(__name__)
_FULL_DISK = re.compile(r"No space left|Disk quota exceeded|not enough space on the disk")
_NO_NETWORK = re.compile(
    r"(?i)connection ?(broken|error)|max retries|timed out|ProxyError|SSLError|incomplete.download"
)
_POLL_SECONDS = 1


class DiskFull(UserError):
    pass


def run_pip(
    *arguments: str,
    afterwards: str,
    variables: Mapping[str, str] | None = None,
    poll: Callable[[], None] = lambda: None,
) -> None:
    """`afterwards` says how things stand if it fails. `poll` is called each second while it runs."""
    if not importlib.util.find_spec("pip"):
        raise UserError(f"TRT Studio's Python has lost pip, which installs packages. Nothing was changed. {REINSTALL}")
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "pip", "--disable-pip-version-check", "--no-input", *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env={**os.environ, **(variables or {})},
        text=True,
        errors="replace",
    ) as process:
        while True:
            try:
                printed = process.communicate(timeout=_POLL_SECONDS)[0]
                break
            except subprocess.TimeoutExpired:
                poll()
    log.info("%s", printed)
    if not process.returncode:
        return
    if _FULL_DISK.search(printed):
        raise DiskFull(f"The disk is full. {afterwards} Free some space, and try again.")
    if _NO_NETWORK.search(printed):
        raise UserError(
            f"The packages could not be downloaded. {afterwards} Check the internet connection, and try again."
        )
    errors = re.findall(r"(?im)^\s*\w*error: (.+)", printed) or ["pip gave no reason"]
    raise UserError(
        f"The packages could not be installed ({errors[-1].strip()[:300]}). {afterwards} "
        "Try again later, or show this to whoever looks after the computer."
    )
