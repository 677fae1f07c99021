"""The doctor's whole examination, in the order of its report."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from trtstudio.build.targets import choose_flavour
from trtstudio.core import builds
from trtstudio.core.builds import Hardware
from trtstudio.core.events import Progress, StageStarted, emit
from trtstudio.core.options import Machine
from trtstudio.core.results import Finding
from trtstudio.doctor import computer
from trtstudio.doctor.apart import apart_findings
from trtstudio.doctor.components import is_met
from trtstudio.doctor.driver import Card, Driver, ask_driver
from trtstudio.doctor.gpus import OLDEST_CARD, card_findings, driver_finding
from trtstudio.doctor.libraries import installed_packages, library_findings, needed_cuda
from trtstudio.doctor.smoke_test import trial_finding, try_engine
from trtstudio.runtime import flavours
from trtstudio.runtime.flavours import Flavour
from trtstudio.sidecar import Sidecar, SidecarDied


def examine(machine: Machine) -> tuple[Finding, ...]:
    emit(StageStarted("doctor"))
    packages, installed = installed_packages(), flavours.installed()
    emit(Progress(None, "Asking the NVIDIA driver"))
    driver = _driver()
    chosen = next((card for card in driver.cards if card.index == machine.gpu), None)
    flavour = choose_flavour(machine.backend, installed, chosen.capability if chosen else None)
    hardware = builds.survey()
    cuda = needed_cuda(packages, _package(flavour), builds.choose(hardware).cuda)
    about_driver = driver_finding(driver, cuda, flavours.installed_build(flavour)[1] >= (11, 0))
    usable = [card for card in driver.cards if card.capability >= OLDEST_CARD and about_driver.status == "ok"]
    memory = computer.memory_finding()  # before the doctor's own children take some
    with ThreadPoolExecutor(1) as beside:  # TensorFlow takes longer to load than all the rest
        tensorflow = beside.submit(computer.tensorflow_finding, bool(usable))
        trials = list(_trial_findings(machine, installed, usable))
        emit(Progress(None, "Loading TensorFlow"))
    return (
        computer.system_finding(packages),
        about_driver,
        *card_findings(driver, machine.gpu),
        _tensorrt_finding(hardware, installed, flavour, bool(usable)),
        *([] if about_driver.component or not installed else build_findings(hardware, packages)),
        *library_findings(packages, driver.version),
        tensorflow.result(),
        *apart_findings(hardware, bool(usable)),
        memory,
        *computer.disk_findings(),
        computer.window_finding(),
        *trials,
    )


def _driver() -> Driver:
    try:
        with Sidecar("The NVIDIA driver") as child:
            return child.call(ask_driver)
    except SidecarDied:
        return Driver(installed=True, error="it crashed")


def _package(flavour: Flavour) -> str:
    return flavours.MODULES[flavour].replace("_", "-")


def _tensorrt_finding(hardware: Hardware, installed: Sequence[Flavour], flavour: Flavour, has_gpu: bool) -> Finding:
    title, suiting = flavours.TITLES[flavour], builds.choose(hardware)
    if not installed and not suiting.packages:
        return Finding("TensorRT", "note", "No engine can be built on this computer.", suiting.warning)
    if not installed:
        text = "No TensorRT is installed, so no engine can be built."
        return Finding("TensorRT", "problem", text, "Install it.", "tensorrt")
    if flavour not in installed:
        remedy = "Choose Automatic in the settings for this computer, or install it."
        component = "classic" if flavour == "classic" else "tensorrt"
        return Finding("TensorRT", "problem", f"{title} is chosen, and is not installed.", remedy, component)
    if flavour == "classic" and not has_gpu:
        remedy = f"Use TensorRT-RTX, which needs none (--backend rtx). Its package is {_package('rtx')}."
        return Finding("TensorRT", "problem", "Classic TensorRT builds only with a GPU, and none is usable.", remedy)
    titles = [f"{flavours.TITLES[item]} {_version(item)}".strip() for item in installed]
    return Finding("TensorRT", "ok", f"Installed: {' and '.join(titles)}. Engines are built with {title}.")


def _version(flavour: Flavour) -> str:
    cuda, release = flavours.installed_build(flavour)
    return f"{release[0]}.{release[1]} for CUDA {cuda}" if cuda else ""


def build_findings(hardware: Hardware, packages: Mapping[str, str]) -> Iterator[Finding]:
    """Where the installer would choose otherwise today, as after a change of card or driver."""
    suiting = builds.choose(hardware)
    if suiting.warning or not hardware.driver or (suiting.classic and is_met(suiting.classic, packages)):
        return
    if not is_met(best := suiting.packages[0], packages):
        gain = " It also has INT8." if best.endswith(builds.NEWEST_RTX) else ""
        text = f"Another build of TensorRT suits this computer's cards and driver better: {best}.{gain}"
        remedy = "Install it. Earlier exports then have their engines built again when they are run or verified."
        yield Finding("TensorRT's build", "note", text, remedy, "tensorrt")
    elif suiting.classic:
        text = f"Classic TensorRT suits this computer's cards and driver better than TensorRT-RTX: {suiting.classic}."
        yield Finding("TensorRT's build", "note", text, "Install it, and it is chosen where it suits.", "classic")


def _trial_findings(machine: Machine, installed: list[Flavour], cards: Sequence[Card]) -> Iterator[Finding]:
    """Every installed TensorRT on every card. With no card, the one that can build without."""
    pairs: list[tuple[Flavour, Card | None]] = [(flavour, card) for card in cards for flavour in installed]
    for flavour, card in pairs or [(flavour, None) for flavour in installed if flavour == "rtx"]:
        emit(Progress(None, f"Trying {flavours.TITLES[flavour]}" + (f" on GPU {card.index}" if card else "")))
        used = choose_flavour(machine.backend, installed, card.capability if card else None)
        in_use = flavour == used and (card is None or card.index == machine.gpu)
        yield trial_finding(try_engine(machine, flavour, card), card, in_use, "classic" in installed)
