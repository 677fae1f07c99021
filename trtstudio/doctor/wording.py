"""Phrases that the doctor's findings share."""

from __future__ import annotations

import shlex
import subprocess
import sys

REINSTALL = "Run TRT Studio's installer again."


def gigabytes(size: int) -> str:
    return f"{size / 2**30:,.1f} GB"


def pip(*arguments: str, python: str = sys.executable) -> str:
    """A command for this very Python, since the app's private environment is not on the user's path."""
    words = [python, "-m", "pip", *arguments]
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)
