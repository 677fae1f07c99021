"""A loader for each kind of PyTorch file. Each imports PyTorch only when it runs."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trtstudio.readers.pytorch.loader import LoadedModel

CHOICES = ("architecture", "head_activation", "model", "settings")  # the keys of Options.values that loaders ask about


@dataclass(frozen=True)
class ProgramFile:
    path: Path

    def load(self) -> LoadedModel:
        from trtstudio.readers.pytorch.child.program import load_program

        return load_program(self.path)


@dataclass(frozen=True)
class ScriptFile:
    path: Path

    def load(self) -> LoadedModel:
        from trtstudio.readers.pytorch.child.torchscript import load_script

        return load_script(self.path)


@dataclass(frozen=True)
class PickledModel:
    path: Path
    keys: tuple[Any, ...]  # that lead to the model
    code: Path | None

    def load(self) -> LoadedModel:
        from trtstudio.readers.pytorch.child.unpickling import load_pickled

        return load_pickled(self.path, self.keys, self.code)


@dataclass(frozen=True)
class KnownWeights:
    path: Path
    place: str
    answers: dict[str, str]

    def load(self) -> LoadedModel:
        from trtstudio.readers.pytorch.child.known import load_known

        return load_known(self.path, self.place, self.answers)


@dataclass(frozen=True)
class WeightsWithCode:
    path: Path
    place: str
    code: Path
    answers: dict[str, str]

    def load(self) -> LoadedModel:
        from trtstudio.readers.pytorch.child.authored import load_authored

        return load_authored(self.path, self.place, self.code, self.answers)
