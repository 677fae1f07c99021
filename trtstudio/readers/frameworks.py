"""The frameworks that run a model as it was before conversion. Each gets a child process of its own."""

from __future__ import annotations

import atexit
import functools
import importlib.util
import sys
from collections.abc import Callable, Mapping
from typing import NamedTuple

from trtstudio.core.errors import MachineError, OpenQuestion
from trtstudio.core.findings import Question
from trtstudio.ir.lowered import FrameworkName
from trtstudio.sidecar import TENSORFLOW_ON_CPU, Sidecar, tensorflow_sidecar

_NO_GPU = {"CUDA_VISIBLE_DEVICES": "-1"}
# Libraries that would fetch weights or code, or report their use, are told that there is no network.
_OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false"}


class Framework(NamedTuple):
    title: str
    python: Callable[[], str | None]  # that has it; None where it is not installed
    on_cpu: Mapping[str, str]  # its environment as the reference
    on_gpu: Mapping[str, str]  # and while it is timed

    def child(self, gpu: bool = False) -> Sidecar:
        if not (python := self.python()):
            raise MachineError(self.missing)
        return Sidecar(self.title, self.on_gpu if gpu else self.on_cpu, python)

    @property
    def missing(self) -> str:
        return f"{self.title} is not installed here."


def pytorch_python() -> str | None:
    from trtstudio.store.environments import component_python  # which PyTorch's own environment cannot import

    return component_python("pytorch")


def _ours_with(module: str) -> Callable[[], str | None]:
    return lambda: sys.executable if importlib.util.find_spec(module) else None


FRAMEWORKS: dict[FrameworkName, Framework] = {
    "tensorflow": Framework(
        "TensorFlow", _ours_with("tensorflow"), TENSORFLOW_ON_CPU, {"TF_FORCE_GPU_ALLOW_GROWTH": "true"}
    ),
    "pytorch": Framework("PyTorch", pytorch_python, _OFFLINE | _NO_GPU, _OFFLINE),
    "litert": Framework("LiteRT", _ours_with("ai_edge_litert"), _NO_GPU, _NO_GPU),
}


@functools.cache
def framework_sidecar(name: FrameworkName) -> Sidecar:
    """The one process that this job has for a framework, with the GPU hidden."""
    if name == "tensorflow":
        return tensorflow_sidecar()
    sidecar = FRAMEWORKS[name].child()
    atexit.register(sidecar.close)
    return sidecar


def component_question(component: str, text: str) -> OpenQuestion:
    return OpenQuestion(Question("component", component, text, f"trtstudio add {component}"))


def pytorch_sidecar() -> Sidecar:
    """Asks for PyTorch where it is missing."""
    if not pytorch_python():
        raise component_question(
            "pytorch", "This model needs PyTorch, which is added once, in a folder of its own. It takes about 6 GB."
        )
    return framework_sidecar("pytorch")
