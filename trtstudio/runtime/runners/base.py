"""What everything that runs a model offers."""

from __future__ import annotations

import importlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..cuda import Gpu
from ..errors import MachineError
from ..flavours import Flavour
from ..spec import Array, Arrays

if TYPE_CHECKING:
    from typing import Self


class Runner(ABC):
    title: str  # the library, such as "ONNX Runtime 1.30"
    gpu: Gpu | None = None

    @property
    def gpu_bytes(self) -> int:
        return 0

    @property
    def cpu_stood_in(self) -> bool:
        """For an engine, at a size where that was wrong."""
        return False

    @property
    def device(self) -> str:
        return self.gpu.name if self.gpu else "CPU"

    @abstractmethod
    def run(self, inputs: Arrays) -> Arrays:
        """A stateful model goes on from where its last batch left off, until `reset`."""

    def stream(self, batches: Iterable[Arrays]) -> Iterator[Arrays]:
        return map(self.run, batches)

    def run_from_start(self, batches: Iterable[Arrays]) -> list[Arrays]:
        """From the state and the seed at which every runner of a model starts, so that their outputs compare."""
        self.reset(seed=0)
        return [self.run(batch) for batch in batches]

    def fetch(self, name: str, outputs: Arrays) -> Array:
        """An output of the batch that `run` or `stream` gave last, even one that is only downloaded on demand."""
        return outputs[name]

    def reset(self, seed: int | None = None) -> None:  # noqa: B027
        """Forget the state of earlier runs. With a seed, a random model's next runs are repeatable."""

    def close(self) -> None:  # noqa: B027
        """Free its memory."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@dataclass(frozen=True)
class RunnerSettings:
    gpu: Gpu | None
    flavour: Flavour
    memory_limit: int | None
    builds_here: bool = False  # with classic TensorRT, in place of the export's own engines
    dla: bool = False


def import_library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise MachineError(f"Part of this model runs in {name}. Install it with: pip install {name}") from error
