"""What a DETR's configuration says, where an exporter of transformers models left it beside the ONNX file."""

from __future__ import annotations

import contextlib
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from trtstudio.core import limits
from trtstudio.core.findings import Change
from trtstudio.core.options import Options
from trtstudio.core.presets import PRESETS, image_layout
from trtstudio.ir.lowered import Lowered
from trtstudio.rewrite.heads import detr


def with_hub_settings(lowered: Lowered, path: Path, options: Options) -> Lowered:
    if options.raw or options.task not in (None, "detect") or not (found := detr.find_outputs(lowered)):
        return lowered
    folder = path.parent.parent if path.parent.name == "onnx" else path.parent
    config, processor = _settings(folder / "config.json"), _settings(folder / "preprocessor_config.json")
    if config.get("model_type") not in detr.MODEL_TYPES or not isinstance(names := config.get("id2label"), dict):
        return lowered
    (head,), detector = detr.heads_of(config)
    if head.classes + head.softmax != found.columns:  # another model's
        return lowered
    detr.adopt(lowered, found, head.softmax, detector)
    lowered.labels = tuple(str(names.get(str(number), number)) for number in range(head.classes))
    if processor and not options.preset and (image := image_layout(lowered.inputs)):
        usual = PRESETS["torch" if processor.get("do_normalize", True) else "0-1"]
        own = processor if processor.get("do_normalize", True) else {}
        with contextlib.suppress(TypeError, ValueError):
            lowered.image = replace(
                image,
                scale=float(processor.get("rescale_factor", usual.scale)) if processor.get("do_rescale", True) else 1,
                mean=tuple(map(float, own.get("image_mean", usual.mean))),
                deviation=tuple(map(float, own.get("image_std", usual.deviation))),
                fit=options.fit or "stretch",
            )
    lowered.changes.append(Change("Took the classes and the scaling of pixels from the configuration beside the file."))
    return lowered


def _settings(file: Path) -> dict[str, Any]:
    with contextlib.suppress(OSError, ValueError, RecursionError):
        if file.stat().st_size <= limits.TEXT_BYTES and isinstance(found := json.loads(file.read_bytes()), dict):
            return found
    return {}
