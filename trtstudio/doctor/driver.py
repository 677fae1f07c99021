"""Asks the NVIDIA driver about itself and its cards. Nothing here takes GPU memory, so a full card is listed too."""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import psutil
import pynvml

_CAPABILITY_ATTRIBUTES = (75, 76)  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR
_NVIDIA, _DISPLAY_CLASS = "0x10de", "0x03"


@dataclass(frozen=True)
class Card:
    index: int  # CUDA's, which is the one that the user picks by
    name: str
    capability: tuple[int, int]
    bus: str = ""
    total_bytes: int | None = None
    free_bytes: int | None = None
    users: tuple[str, ...] = ()  # the programs that hold its memory, largest first


@dataclass(frozen=True)
class Driver:
    installed: bool = False
    version: str = ""
    cuda: tuple[int, int] = (0, 0)  # the newest CUDA that it runs
    error: str = ""  # CUDA's name for why it did not start
    cards: tuple[Card, ...] = ()
    has_hardware: bool = False  # an NVIDIA card is plugged in, whatever the driver says
    visible_devices: str | None = None


def ask_driver() -> Driver:
    """The driver's own library is called, since cuda-bindings and PyCUDA may be what is broken."""
    driver = Driver(has_hardware=_has_hardware(), visible_devices=os.environ.get("CUDA_VISIBLE_DEVICES"))
    try:
        cuda = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return driver
    version, count = ctypes.c_int(), ctypes.c_int()
    cuda.cuDriverGetVersion(ctypes.byref(version))
    driver = replace(driver, installed=True, cuda=(version.value // 1000, version.value % 1000 // 10))
    if status := cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)):
        name = ctypes.c_char_p()
        cuda.cuGetErrorName(status, ctypes.byref(name))
        known = "CUDA_ERROR_STUB_LIBRARY" if status == 34 else f"CUDA error {status}"  # a stub names no errors
        driver = replace(driver, error=name.value.decode() if name.value else known)
    driver = replace(driver, cards=tuple(_card(cuda, index) for index in range(count.value)))
    with contextlib.suppress(pynvml.NVMLError):  # Jetson and some containers have no NVML
        pynvml.nvmlInit()
        driver = replace(driver, version=pynvml.nvmlSystemGetDriverVersion())
        driver = replace(driver, cards=tuple(map(_with_memory, driver.cards)))
    return driver


def _has_hardware() -> bool:
    with contextlib.suppress(OSError):
        return any(
            (device / "vendor").read_text().startswith(_NVIDIA)
            and (device / "class").read_text().startswith(_DISPLAY_CLASS)
            for device in Path("/sys/bus/pci/devices").iterdir()
        )
    return False


def _card(cuda: ctypes.CDLL, index: int) -> Card:
    device, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    name, bus = ctypes.create_string_buffer(256), ctypes.create_string_buffer(32)
    cuda.cuDeviceGet(ctypes.byref(device), index)
    cuda.cuDeviceGetName(name, len(name), device)
    cuda.cuDeviceGetPCIBusId(bus, len(bus), device)
    for value, attribute in zip((major, minor), _CAPABILITY_ATTRIBUTES, strict=True):
        cuda.cuDeviceGetAttribute(ctypes.byref(value), attribute, device)
    return Card(index, name.value.decode(), (major.value, minor.value), bus.value.decode())


def _with_memory(card: Card) -> Card:
    with contextlib.suppress(pynvml.NVMLError):
        handle = pynvml.nvmlDeviceGetHandleByPciBusId(card.bus)
        memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
        card = replace(card, total_bytes=memory.total, free_bytes=memory.free)
        users = sorted(pynvml.nvmlDeviceGetComputeRunningProcesses(handle), key=lambda user: -(user.usedGpuMemory or 0))
        card = replace(card, users=tuple(_program(user.pid) for user in users))
    return card


def _program(pid: int) -> str:
    try:
        return f"{psutil.Process(pid).name()} (process {pid})"
    except psutil.Error:
        return f"process {pid}"
