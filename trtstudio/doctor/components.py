"""Adds what few need, and puts the builds that suit this computer in the place of others."""

from __future__ import annotations

import logging
import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from trtstudio.core import builds
from trtstudio.core.builds import Builds, Hardware
from trtstudio.core.errors import UserError
from trtstudio.core.events import Progress, StageStarted, emit, tell
from trtstudio.core.results import COMPONENTS
from trtstudio.doctor.apart import add_apart
from trtstudio.doctor.libraries import installed_packages
from trtstudio.doctor.recipes import APART
from trtstudio.doctor.running_pip import run_pip
from trtstudio.runtime import flavours

# The builds of one TensorRT share a folder, so the old one must go before the new one comes.
_TENSORRT = re.compile(r"(tensorrt(?:-rtx)?)(-cu\d+)?(-libs|-bindings)?")


def _suiting(hardware: Hardware) -> Builds:
    chosen = builds.choose(hardware)
    if not chosen.packages:
        raise UserError(chosen.warning)
    return chosen


def _classic(hardware: Hardware) -> Sequence[str]:
    chosen = _suiting(hardware)
    return chosen.packages if hardware.jetpack else (builds.classic_for(hardware, chosen.cuda), *chosen.packages[1:])


_REQUIREMENTS: dict[str, Callable[[Hardware], Sequence[str]]] = {
    "tensorrt": lambda hardware: _suiting(hardware).packages,
    "classic": _classic,
    "tensorflow": lambda _: ("tensorflow>=2.22", "tf-keras>=2.22", "tf2onnx>=1.17"),
}


def add(component: str) -> str:
    """Gives what to tell the user."""
    if component not in COMPONENTS:
        raise UserError(f"There is no component '{component}'. Choose one of: {', '.join(COMPONENTS)}.")
    hardware = builds.survey()
    if component in APART:
        return add_apart(component, hardware)
    emit(StageStarted("add", COMPONENTS[component]))
    if component == "tensorrt" and flavours.installed() and not (hardware.driver or hardware.jetpack):
        return "TensorRT is installed already, and no GPU shows here to choose another build for."
    changed = _install(_REQUIREMENTS[component](hardware))
    if component == "tensorrt" and (classic := builds.choose(hardware).classic):
        try:
            changed |= _install([classic])
        except UserError as error:
            tell(f"Classic TensorRT would suit this GPU better. {error}", logging.WARNING)
    return f"{COMPONENTS[component]} is installed{'' if changed else ' already'}."


def is_met(requirement: str, packages: Mapping[str, str]) -> bool:
    """False too for a TensorRT that is mixed with another build of itself."""
    name, pin = _name(requirement), requirement.partition("==")[2].removesuffix(".*")
    parts = [part for part in _same_tensorrt(name, packages) if "-cu" in part]
    return name in packages and all(
        part.startswith(name) and (not pin or f"{packages[part]}.".startswith(f"{pin}.")) for part in (name, *parts)
    )


def _name(requirement: str) -> str:
    return re.split("[=>]", requirement)[0]


def _same_tensorrt(name: str, packages: Mapping[str, str]) -> list[str]:
    own = _TENSORRT.fullmatch(name)
    return [part[0] for part in map(_TENSORRT.fullmatch, packages) if own and part and part[1] == own[1]]


def _in_the_way(name: str, packages: Mapping[str, str]) -> list[str]:
    """Of two NVRTCs or nvJPEGs, the one for CUDA 13 would be loaded, whatever the driver."""
    for_cuda_13 = name.removesuffix("-cu12")
    return _same_tensorrt(name, packages) or ([for_cuda_13] if for_cuda_13 != name and for_cuda_13 in packages else [])


def _install(requirements: Sequence[str]) -> bool:
    """False if there was nothing to do. All is downloaded before anything is changed."""
    packages = installed_packages()
    wanted = [requirement for requirement in requirements if not is_met(requirement, packages)]
    if not wanted:
        return False
    if any(map(builds.is_chosen_here, wanted)):
        tell("These packages are NVIDIA's, and come under its licence terms.")
    with tempfile.TemporaryDirectory() as wheels:
        emit(Progress(None, f"Downloading {', '.join(map(_name, wanted))}"))
        run_pip("wheel", "--wheel-dir", wheels, *wanted, afterwards="Nothing was changed.")
        emit(Progress(None, "Installing"))
        again = "Close other windows of TRT Studio, and check that you may write to its folder."
        if old := [part for requirement in wanted for part in _in_the_way(_name(requirement), packages)]:
            run_pip("uninstall", "--yes", *old, afterwards=again)
        run_pip("install", "--no-index", "--find-links", Path(wheels).as_uri(), *wanted, afterwards=again)
    return True
