"""Makes a private Python environment and fills it. Like all of the installer, it needs only the standard library."""

from __future__ import annotations

import importlib.util
import os
import platform
import runpy
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import NoReturn

ROOT = Path(__file__).resolve().parents[2]
LOCK = "requirements.lock"  # commands run in ROOT: uv cuts the path of a constraints file at its first space
WINDOWS = sys.platform == "win32"
_QT_GLIBC = (2, 34)
_OLDEST_MACOS = 14  # ONNX Runtime and PyAV have no wheels for earlier ones, and the former none for Intel
builds = SimpleNamespace(**runpy.run_path(str(ROOT / "trtstudio" / "core" / "builds.py")))


class Failed(Exception):
    """The cause, then the next step."""


def run_to_the_end(main: Callable[[], None]) -> NoReturn:
    if WINDOWS:  # or a name outside the code page would end this program, and pip, when their output goes to a file
        os.environ["PYTHONIOENCODING"] = "utf-8"
        for stream in (sys.stdout, sys.stderr):
            stream.reconfigure(encoding="utf-8")
    try:
        main()
    except Failed as failure:
        sys.exit(f"\n{failure}")
    except OSError as error:
        sys.exit(f"\n{error}. Free some disk space, or choose a folder that you may write to, and try again.")
    except KeyboardInterrupt:
        sys.exit("\nStopped.")
    sys.exit(0)


def step(text: str) -> None:
    print(f"==> {text}", flush=True)


def succeeds(*command: object, quiet: bool = False) -> bool:
    try:
        return subprocess.run([str(word) for word in command], capture_output=quiet, cwd=ROOT).returncode == 0
    except FileNotFoundError:
        return False


def require_suitable_system(window: bool) -> None:
    if obstacle := runpy.run_path(str(ROOT / "trtstudio" / "core" / "visual_cpp.py"))["runtime_obstacle"]():
        raise Failed(obstacle)
    if (macos := platform.mac_ver()[0]) and (platform.machine() != "arm64" or int(macos.split(".")[0]) < _OLDEST_MACOS):
        raise Failed(
            f"On a Mac, TRT Studio needs Apple silicon and macOS {_OLDEST_MACOS} or later, and this Python runs as "
            f"{platform.machine()} on macOS {macos}. If the Mac has both, install Python from python.org and try "
            "again. Otherwise use another computer."
        )
    library, version = platform.libc_ver()
    if window and library == "glibc" and tuple(map(int, version.split(".")[:2])) < _QT_GLIBC:
        raise Failed(
            f"The window needs glibc 2.34 (Ubuntu 22.04, Debian 12, RHEL 9 or later), and this system has {version}. "
            "Upgrade it, or install the commands alone: packaging/install.sh --server"
        )


def install_system_packages(window: bool) -> None:
    """Those of Python's own venv module and Qt's libraries that are missing. Without them the install still goes on."""
    if sys.platform != "linux":
        return
    if not importlib.util.find_spec("ensurepip") and shutil.which("apt-get"):
        _as_root(["apt-get", "install", "-y", f"python3.{sys.version_info.minor}-venv"])
    qt = runpy.run_path(str(ROOT / "trtstudio" / "core" / "qt_libraries.py"))
    if window and (absent := qt["missing"](qt["EVERYTHING"])):
        if command := qt["install_command"](absent):
            _as_root(command)
        else:
            print(f"The window may need these system libraries, which are missing: {', '.join(absent)}.")


def _as_root(command: list[str]) -> None:
    step(f"Installing system packages: {shlex.join(command)}")
    root = [*([] if os.geteuid() == 0 else ["sudo"]), "env", "DEBIAN_FRONTEND=noninteractive"]
    if command[0] == "apt-get":
        succeeds(*root, "apt-get", "update", "-qq")
        command = [*command, "-qq", "--no-install-recommends"]
    if not succeeds(*root, *command):
        print(f"That did not work. Ask an administrator to run: {shlex.join(command)}", flush=True)


class Environment:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.programs = folder / ("Scripts" if WINDOWS else "bin")
        self.python = self.program("python")

    def program(self, name: str) -> Path:
        return self.programs / (f"{name}.exe" if WINDOWS else name)

    def create(self) -> None:
        """One that is there and works is kept."""
        step(f"Making a private Python environment in {self.folder}")
        if succeeds(self.python, "-c", "", quiet=True):
            made = self._pip("--version", quiet=True) or succeeds(self.python, "-m", "ensurepip")
        else:
            made = succeeds(sys.executable, "-m", "venv", "--clear", self.folder)
        if not made:
            raise Failed("Python could not make an environment. On Debian and Ubuntu, install python3-venv first.")
        self._pip("install", "--quiet", "--constraint", LOCK, "uv")

    def install(self, *arguments: object, quiet: bool = False) -> None:
        """uv is many times faster. pip is the one that a proxy or a private mirror is set up for."""
        mirror = "PIP_INDEX_URL" in os.environ or self._pip("config", "get", "global.index-url", quiet=True)
        os.environ.setdefault("UV_COMPILE_BYTECODE", "1")  # as pip does; otherwise the first start is slow
        uv = (self.program("uv"), "pip", "install", "--python", self.python)
        if (mirror or not succeeds(*uv, *arguments, quiet=quiet)) and not self._pip("install", *arguments, quiet=quiet):
            raise Failed(
                "The packages could not be installed; the lines above say why. Check the internet connection and "
                "that 6 GB of disk is free, and try again."
            )

    def _pip(self, *arguments: object, quiet: bool = False) -> bool:
        return succeeds(self.python, "-m", "pip", "--disable-pip-version-check", *arguments, quiet=quiet)

    def answer(self, code: str) -> str:
        done = subprocess.run([self.python, "-P", "-c", code], capture_output=True, encoding="utf-8", errors="replace")
        if done.returncode:
            raise Failed(f"The install does not work: {done.stderr.strip()[-500:]}\nRun this again.")
        return done.stdout.strip()

    def window_obstacle(self) -> str:
        return self.answer("from trtstudio.core.qt_libraries import window_obstacle; print(window_obstacle())")
