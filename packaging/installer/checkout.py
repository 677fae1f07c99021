"""Installs all that this checkout needs into .venv, from the lock file, and opens the window."""

from __future__ import annotations

import argparse
import os

from environment import LOCK, ROOT, Environment, install_system_packages, require_suitable_system, run_to_the_end, step
from terms import NOTICE


def main() -> None:
    parser = argparse.ArgumentParser(prog="packaging/setup-checkout.sh", description=__doc__)
    parser.add_argument("--no-launch", action="store_true", help="install, and do not open the window")
    parser.add_argument("--no-system-packages", action="store_true", help="never call the system's package manager")
    options = parser.parse_args()
    require_suitable_system(window=True)
    print(f"{NOTICE} Its text is LICENSE.txt in the tensorrt-rtx package.\n", flush=True)
    if not options.no_system_packages:
        install_system_packages(window=True)
    environment = Environment(ROOT / ".venv")
    environment.create()
    step("Installing the locked packages, about 3.5 GB")
    environment.install("--requirement", LOCK, "--editable", ".")
    program = environment.program("trtstudio")
    step(f"Ready. Start it with {program}, and run the tests with {environment.program('pytest')}")
    if options.no_launch:
        return
    if obstacle := environment.window_obstacle():
        print(obstacle)
    else:
        os.execv(program, [str(program)])


if __name__ == "__main__":
    run_to_the_end(main)
