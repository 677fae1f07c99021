"""A model's folder, read without PyTorch: its settings, and whether its files are whole."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trtstudio.core import limits
from trtstudio.core.errors import UserError
from trtstudio.core.hub_folders import folder_name
from trtstudio.readers.base import damaged, require_weights_within_limit
from trtstudio.readers.huggingface.files import (
    CONFIG,
    PROCESSOR,
    VOCABULARY,
    needed_files,
    settings_files,
    weight_files,
)

_TRAINING_STEP = re.compile(r"checkpoint-\d+")
_LFS = b"version https://git-lfs"


@dataclass(frozen=True)
class HubFolder:
    path: Path

    @property
    def title(self) -> str:
        return folder_name(self.path)

    @property
    def config(self) -> dict[str, Any]:
        return dict(self.settings(CONFIG))

    @property
    def is_timm(self) -> bool:
        return "architecture" in self.config and "model_type" not in self.config

    @property
    def weights(self) -> list[str]:
        return weight_files(_names(self.path))

    @property
    def tokenizer_home(self) -> Path | None:
        return self._home_of(VOCABULARY)

    @property
    def processor_home(self) -> Path | None:
        return self._home_of(PROCESSOR)

    def settings(self, name: str | Path) -> Any:
        """Empty where there is no such file."""
        if not (file := self.path / name).is_file():
            return {}
        try:
            found = json.loads(file.read_bytes()) if file.stat().st_size <= limits.TEXT_BYTES else None
        except (ValueError, RecursionError) as error:
            raise damaged(f"{file.name} of {self.title}", "it is not valid JSON") from error
        if not isinstance(found, list if file.name == "modules.json" else dict):
            raise damaged(f"{file.name} of {self.title}", "it holds no settings")
        return found

    def files(self) -> list[Path]:
        """All that is read, each seen to be there. The configuration comes first."""
        found = [self.path / name for name in needed_files(_names(self.path), with_code=True)]
        if self.path.parent in (self.tokenizer_home, self.processor_home):
            above = [name for name in _names(self.path.parent) if "/" not in name and not (self.path / name).exists()]
            found += [self.path.parent / name for name in settings_files(above)]
        if not any(self._names_code(file) for file in found if self._is_there(file)):
            found = [file for file in found if file.suffix != ".py"]
        self._require_whole_weights()
        return found

    def _is_there(self, file: Path) -> bool:
        if not file.is_file():
            raise UserError(
                f"{file.name} of {self.title} is a link that leads nowhere, as when a folder is copied out of Hugging "
                "Face's cache. Copy the files themselves, or download the model again."
            )
        with file.open("rb") as stream:
            if stream.read(len(_LFS)) == _LFS:
                raise UserError(
                    f"{file.name} of {self.title} is only a pointer of Git LFS, not the file itself. "
                    "Run git lfs pull in that folder, or download the model by its name."
                )
        return True

    def names_code(self, files: list[Path]) -> bool:
        return any(map(self._names_code, files))

    def _names_code(self, file: Path) -> bool:
        return file.name.endswith(CONFIG) and bool(self.settings(file).get("auto_map"))

    def _require_whole_weights(self) -> None:
        if not (weights := self.weights):
            raise UserError(f"{self.title} has no model.safetensors or pytorch_model.bin. Put its weights there.")
        if "-of-" in weights[0]:
            if not weights[-1].endswith(".json"):
                raise UserError(
                    f"{self.title} has its weights in parts, and lacks their index.json. Download it again."
                )
            parts = self.settings(weights[-1]).get("weight_map")
            if not isinstance(parts, dict):
                raise damaged(f"{weights[-1]} of {self.title}", "it lists no weights")
            if lost := sorted(set(map(str, parts.values())) - set(weights)):
                raise UserError(f"{self.title} lacks {lost[0]}, a part of its weights. Download the model again.")
        require_weights_within_limit(self.title, sum((self.path / name).stat().st_size for name in weights))

    def _home_of(self, kind: re.Pattern[str]) -> Path | None:
        """A Trainer may save the tokenizer or the processor only above its checkpoints."""
        homes = [self.path, *[self.path.parent] * bool(_TRAINING_STEP.fullmatch(self.path.name))]
        return next((home for home in homes if any(map(kind.fullmatch, _names(home)))), None)


def _names(folder: Path) -> list[str]:
    """With those in the folders of a sentence-transformers model's steps."""
    return [*os.listdir(folder), *(file.relative_to(folder).as_posix() for file in folder.glob("[0-9]*_*/*.*"))]  # noqa: PTH208
