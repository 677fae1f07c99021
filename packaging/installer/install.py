"""Installs TRT Studio for this user: a private environment, a menu entry, file associations and an uninstaller."""

from __future__ import annotations

import argparse
import json
import os
import shutil
import sys
import tempfile
import tomllib
from pathlib import Path

import linux
import mac
import terms
import windows
from environment import (
    LOCK,
    ROOT,
    WINDOWS,
    Environment,
    Failed,
    builds,
    install_system_packages,
    require_suitable_system,
    run_to_the_end,
    step,
)
from uninstall import Record, remove_path

_TENSORFLOW = ("tensorflow", "tf-keras", "tf2onnx")
_COMPONENTS_FOLDER = (
    "import json, trtstudio.store.files as files; print(json.dumps(str(files.components_folder().absolute())))"
)


def main() -> None:
    options = _options()
    prefix, window = options.prefix.expanduser().resolve(), not options.server
    require_suitable_system(window)
    hardware = builds.survey()
    chosen = builds.choose(hardware, login_node=options.server and bool(shutil.which("sbatch")))
    if not chosen.packages and (options.server or options.classic):
        raise Failed(chosen.warning)
    if options.classic and not hardware.jetpack:
        chosen = chosen._replace(packages=(*chosen.packages, builds.classic_for(hardware, chosen.cuda)), classic="")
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
        agreement = terms.agree(environment, options.accept_nvidia_terms) if chosen.packages else ""
        version = _install_packages(environment, window, chosen)
        record.components = json.loads(environment.answer(_COMPONENTS_FOLDER))
    except BaseException:
        if is_first:
            record.remove_all()
        remove_path(environment.folder)
        raise
    step("Adding the menu entry and the uninstaller" if window else "Adding the command and the uninstaller")
    record.remove_all_but(environment.folder)
    if agreement:
        record.add(prefix / "NVIDIA-terms.txt").write_text(agreement, "utf-8")
    shutil.copyfile(Path(__file__).with_name("uninstall.py"), record.add(prefix / "uninstall.py"))
    if WINDOWS:
        closing = windows.integrate(record, environment, version, window)
    elif sys.platform == "darwin":
        closing = mac.integrate(record, environment)
    else:
        closing = linux.integrate(record, environment, window)
    step(f"TRT Studio {version} is installed. {closing} {chosen.warning}".strip())


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="install.cmd" if WINDOWS else "install.sh", description=__doc__)
    default = Path(os.environ["LOCALAPPDATA"], "Programs", "TRT Studio") if WINDOWS else Path("~/.local/opt/trtstudio")
    parser.add_argument("--prefix", type=Path, default=default, help="the folder to install into (%(default)s)")
    parser.add_argument("--server", action="store_true", help="the commands alone, with no Qt or TensorFlow")
    parser.add_argument("--classic", action="store_true", help="add classic TensorRT, whatever the card")
    parser.add_argument("--accept-nvidia-terms", action="store_true", help="print NVIDIA's terms and do not ask")
    parser.add_argument("--no-system-packages", action="store_true", help="never call the system's package manager")
    return parser.parse_args()


def requirements(window: bool, has_tensorrt: bool) -> list[str]:
    """All but NVIDIA's builds. A window that converts nothing itself needs no TensorFlow."""
    if not window:
        return builds.without_builds((ROOT / "packaging" / "server-requirements.txt").read_text("utf-8").splitlines())
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    return [line for line in builds.without_builds(listed) if has_tensorrt or not line.startswith(_TENSORFLOW)]


def _install_packages(environment: Environment, window: bool, chosen: builds.Builds) -> str:
    """Gives the version that was installed."""
    step(f"Installing TRT Studio and its packages, up to {'3.5 GB' if window else '1.5 GB'}")
    environment.install("--constraint", LOCK, *requirements(window, bool(chosen.packages)))
    environment.install("--no-deps", ".")
    if chosen.packages:
        step(f"Installing the builds that suit this computer: {', '.join(chosen.packages)}")
        environment.install(*chosen.packages)
    if chosen.classic:
        step(f"Installing classic TensorRT, which suits its GPU better ({chosen.classic}, some gigabytes)")
        try:
            environment.install(chosen.classic, quiet=True)  # offline, NVIDIA's downloader prints tracebacks
        except Failed:
            print("That did not work, so TensorRT-RTX stands in where it can. Doctor offers to try again.", flush=True)
    return environment.answer("import importlib.metadata as m, trtstudio.cli.commands; print(m.version('trtstudio'))")


if __name__ == "__main__":
    run_to_the_end(main)
