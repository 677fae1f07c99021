"""Installs TRT Studio for this user: a private environment, a menu entry, file associations and an uninstaller."""

from __future__ import annotations

import argparse
import os
import shutil
import tempfile
from pathlib import Path

import linux
import terms
import windows
from environment import (
    LOCK,
    WINDOWS,
    Environment,
    Failed,
    install_system_packages,
    require_suitable_system,
    run_to_the_end,
    step,
)
from uninstall import Record, remove_path


def main() -> None:
    options = _options()
    prefix, window = options.prefix.expanduser().resolve(), not options.server
    require_suitable_system(window)
    record = Record.read(prefix)
    if record is None and prefix.exists() and any(prefix.iterdir()):
        raise Failed(f"{prefix} holds other files. Give an empty or new folder with --prefix.")
    if not options.no_system_packages:
        install_system_packages(window)
    record = record or Record(prefix)
    # An earlier install keeps working until the new one is whole. An environment cannot be moved, so each has a name.
    prefix.mkdir(parents=True, exist_ok=True)
    environment = Environment(Path(tempfile.mkdtemp(prefix="environment-", dir=prefix)))
    is_first = not record.paths
    record.add(environment.folder)
    try:
        environment.folder.chmod(0o755)
        environment.create()
        agreement = terms.agree(environment, options.accept_nvidia_terms)
        version = _install_packages(environment, window, options.classic)
    except BaseException:
        if is_first:
            record.remove_all()
        remove_path(environment.folder)
        raise
    step("Adding the menu entry and the uninstaller" if window else "Adding the command and the uninstaller")
    record.remove_all_but(environment.folder)
    record.add(prefix / "NVIDIA-terms.txt").write_text(agreement, "utf-8")
    shutil.copyfile(Path(__file__).with_name("uninstall.py"), record.add(prefix / "uninstall.py"))
    closing = (
        windows.integrate(record, environment, version, window)
        if WINDOWS
        else linux.integrate(record, environment, window)
    )
    step(f"TRT Studio {version} is installed. {closing}")


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="install.cmd" if WINDOWS else "install.sh", description=__doc__)
    default = Path(os.environ["LOCALAPPDATA"], "Programs", "TRT Studio") if WINDOWS else Path("~/.local/opt/trtstudio")
    parser.add_argument("--prefix", type=Path, default=default, help="the folder to install into (%(default)s)")
    parser.add_argument("--server", action="store_true", help="the commands alone, with no Qt or TensorFlow")
    parser.add_argument("--classic", action="store_true", help="add classic TensorRT, for data-centre cards")
    parser.add_argument("--accept-nvidia-terms", action="store_true", help="print NVIDIA's terms and do not ask")
    parser.add_argument("--no-system-packages", action="store_true", help="never call the system's package manager")
    return parser.parse_args()


def _install_packages(environment: Environment, window: bool, classic: bool) -> str:
    """Gives the version that was installed."""
    step(f"Installing TRT Studio and its packages, about {'3.5 GB' if window else '600 MB'}")
    if window:
        environment.install("--constraint", LOCK, ".")
    else:
        environment.install("--constraint", LOCK, "--requirement", "packaging/server-requirements.txt")
        environment.install("--no-deps", ".")
    if classic:
        environment.install("--constraint", LOCK, "tensorrt")
    return environment.answer("import importlib.metadata as m, trtstudio.cli.commands; print(m.version('trtstudio'))")


if __name__ == "__main__":
    run_to_the_end(main)
