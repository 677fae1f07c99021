"""Which TensorRT builds, and for which GPUs. The builders' differences all stand here."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from trtstudio.core.errors import MachineError
from trtstudio.core.options import Options, Target
from trtstudio.runtime import flavours
from trtstudio.runtime.flavours import Flavour, TensorRT


@dataclass(frozen=True)
class BuildSettings:
    flavour: Flavour = "rtx"
    target: Target = "rtx"
    workspace_bytes: int | None = None


def settings_for(options: Options) -> BuildSettings:
    limit = options.machine.memory_limit_mb
    flavour: Flavour = "rtx" if options.machine.backend == "auto" else options.machine.backend
    if flavour not in flavours.installed():
        raise MachineError(f"{flavours.TITLES[flavour]} is not installed.")
    return BuildSettings(flavour, options.target, limit and limit << 20)


def apply_target(trt: TensorRT, config: Any, settings: BuildSettings) -> None:
    if settings.workspace_bytes:
        config.set_memory_pool_limit(trt.api.MemoryPoolType.WORKSPACE, settings.workspace_bytes)
    if trt.flavour == "rtx" and settings.target != "rtx":
        capabilities = trt.api.ComputeCapability
        config.num_compute_capabilities = 1
        config.set_compute_capability(capabilities.SM75 if settings.target == "turing" else capabilities.CURRENT, 0)
