"""Which TensorRT builds, and for which GPUs. The builders' differences all stand here."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from trtstudio.core.errors import MachineError, OutOfGpuMemory, UserError
from trtstudio.core.options import Backend, Machine, Options, Target
from trtstudio.runtime import flavours
from trtstudio.runtime.cuda import Gpu, open_gpu
from trtstudio.runtime.flavours import Flavour, TensorRT

TURING = (7, 5)
# The compute capabilities for which NVIDIA publishes TensorRT-RTX. It points other cards to classic TensorRT.
RTX_CAPABILITIES = (TURING, (8, 0), (8, 6), (8, 9), (12, 0), (12, 1))


@dataclass(frozen=True)
class BuildSettings:
    flavour: Flavour = "rtx"
    target: Target = "rtx"
    workspace_bytes: int | None = None
    card: str = ""  # the GPU of this computer

    @property
    def built_for(self) -> str:
        cards = {"rtx": "any RTX card from Ampere on", "turing": "Turing cards", "this": f"the {self.card}"}
        return f"{cards[self.target]}, by {flavours.load(self.flavour).title}"


def find_gpu(machine: Machine) -> Gpu | None:
    """None where there is no GPU. One that was asked for and is missing, or is full, is an error."""
    try:
        return open_gpu(machine.gpu, machine.cuda)
    except MachineError as error:
        if isinstance(error, OutOfGpuMemory) or machine.gpu or machine.cuda != "auto":
            raise
        return None


def choose_flavour(backend: Backend, installed: list[Flavour], capability: tuple[int, int] | None) -> Flavour:
    if backend != "auto":
        return backend
    suits_classic = capability is not None and capability not in RTX_CAPABILITIES
    return "classic" if "classic" in installed and (suits_classic or "rtx" not in installed) else "rtx"


def settings_for(options: Options) -> BuildSettings:
    machine, target = options.machine, options.target
    gpu = find_gpu(machine)
    portable = machine.backend == "auto" and target == "turing"
    flavour = choose_flavour(
        "rtx" if portable else machine.backend, flavours.installed(), gpu.capability if gpu else None
    )
    flavours.load(flavour)
    if flavour == "classic":
        if target == "turing":
            raise UserError("Classic TensorRT builds only for the GPU in this computer. For Turing, use TensorRT-RTX.")
        target = "this"
    elif target == "rtx" and gpu and gpu.capability == TURING:
        target = "turing"  # a default engine leaves Turing out
    if target == "this" and gpu is None:
        raise MachineError(
            "This computer has no usable NVIDIA GPU to build for. Use TensorRT-RTX with the target 'any RTX card' "
            "(--backend rtx --target rtx), which needs none."
        )
    return BuildSettings(flavour, target, machine.memory_limit, gpu.name if gpu else "")


def apply_target(trt: TensorRT, config: Any, settings: BuildSettings) -> None:
    if settings.workspace_bytes:
        config.set_memory_pool_limit(trt.api.MemoryPoolType.WORKSPACE, settings.workspace_bytes)
    if trt.flavour == "rtx" and settings.target != "rtx":
        capabilities = trt.api.ComputeCapability
        config.num_compute_capabilities = 1
        config.set_compute_capability(capabilities.SM75 if settings.target == "turing" else capabilities.CURRENT, 0)
