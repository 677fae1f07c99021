"""The settings that an exporter of transformers models leaves beside an ONNX file."""

from __future__ import annotations

import contextlib
import json
from pathlib import Path
from typing import Any

from trtstudio.core import limits
from trtstudio.core.hub_folders import folder_name
from trtstudio.readers.hub_config import TOKENIZER

CONFIG, PROCESSOR = "config.json", "preprocessor_config.json"
POOLING = "1_Pooling/config.json"
_OTHERS = ("tokenizer_config.json", "modules.json", "sentence_bert_config.json", "config_sentence_transformers.json")


class ExportedFolder:
    def __init__(self, model: Path) -> None:
        is_below = model.parent.name == "onnx" and not model.with_name(CONFIG).exists()
        self.path = model.parent.parent if is_below else model.parent
        self.title = folder_name(self.path.absolute())

    def files(self) -> list[Path]:
        return [
            file for name in (CONFIG, PROCESSOR, TOKENIZER, POOLING, *_OTHERS) if (file := self.path / name).is_file()
        ]

    def settings(self, name: str) -> dict[str, Any]:
        """Empty where the file is missing, or is of another kind."""
        return found if isinstance(found := self._json(name), dict) else {}

    def steps(self) -> set[str]:
        """The kinds of a sentence-transformers model's steps."""
        steps = found if isinstance(found := self._json("modules.json"), list) else []
        return {str(step.get("type")).rpartition(".")[2] for step in steps if isinstance(step, dict)}

    def labels(self, classes: int) -> tuple[str, ...]:
        """Empty where the configuration has another number of classes, and so is another model's."""
        config = self.settings(CONFIG)
        names = config.get("id2label") or {"0": "LABEL_0", "1": "LABEL_1"}  # which transformers does not write
        if not ("model_type" in config and isinstance(names, dict) and len(names) == classes):
            return ()
        return tuple(str(names.get(str(number), number)) for number in range(classes))

    def _json(self, name: str) -> object:
        with contextlib.suppress(OSError, ValueError, RecursionError):
            if (file := self.path / name).stat().st_size <= limits.TEXT_BYTES:
                return json.loads(file.read_bytes())
        return None
