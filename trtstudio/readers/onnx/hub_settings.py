"""What the files that an exporter of transformers models leaves beside an ONNX file say of it."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from pathlib import Path

import onnx

from trtstudio.core.findings import Change
from trtstudio.core.options import Options
from trtstudio.core.presets import PRESETS, image_layout
from trtstudio.ir.lowered import Lowered
from trtstudio.readers.onnx.hub_files import CONFIG, PROCESSOR, ExportedFolder
from trtstudio.readers.onnx.hub_outputs import add_scores, outputs_of
from trtstudio.readers.onnx.hub_pictures import PIXELS, stated_image
from trtstudio.readers.onnx.hub_texts import add_text, takes_text, text_shapes
from trtstudio.rewrite.heads import detr
from trtstudio.runtime.spec import ImagePreprocessing, Size, SizeRange

_TAKEN = Change("Took the classes and the scaling of pixels from the configuration beside the file.")


def hub_files(graph: onnx.GraphProto, path: Path) -> list[Path]:
    """Such an exporter gives the inputs their library's names."""
    folder = ExportedFolder(path)
    return folder.files() if takes_text(graph, folder) or PIXELS in (value.name for value in graph.input) else []


def hub_shapes(graph: onnx.GraphProto, path: Path, options: Options) -> dict[str, tuple[Size, ...]]:
    """Those that the file leaves open, and its settings settle."""
    folder = ExportedFolder(path)
    if takes_text(graph, folder):
        return text_shapes(graph, folder, options.first_size)
    if not (image := _image(graph, folder)):
        return {}
    usual = options.first_size, 3, image.height, image.width
    sizes = graph.input[0].type.tensor_type.shape.dim
    return {PIXELS: tuple(own.dim_value or size for own, size in zip(sizes, usual, strict=True))}


def with_hub_settings(lowered: Lowered, path: Path, options: Options) -> Lowered:
    folder = ExportedFolder(path)
    if takes_text(lowered.model.graph, folder):
        # Who fixes the length has arrays of her own, and expects the file's own outputs for them.
        is_fixed = options.inputs and not any(isinstance(it.shape[-1], SizeRange) for it in options.inputs if it.shape)
        add_text(lowered, folder, replace(options, task=options.task or "raw") if is_fixed else options)
    elif options.raw:
        return lowered
    elif found := detr.find_outputs(lowered):
        if options.task in (None, "detect"):
            _add_detector(lowered, found, folder, options)
    elif image := _image(lowered.model.graph, folder):
        _add_pictures(lowered, image, folder, options)
    return lowered


def _image(graph: onnx.GraphProto, folder: ExportedFolder) -> ImagePreprocessing | None:
    ranks = {value.name: len(value.type.tensor_type.shape.dim) for value in graph.input}
    return stated_image(folder) if ranks == {PIXELS: 4} else None


def _add_pictures(lowered: Lowered, image: ImagePreprocessing, folder: ExportedFolder, options: Options) -> None:
    if options.preset or options.inputs or lowered.inputs[0].opt_shape[1:] != (3, image.height, image.width):
        return
    lowered.image = image
    lowered.changes.append(_TAKEN)
    if options.outputs or not (logits := outputs_of(lowered).get("logits")):
        return
    if len(logits.opt_shape) == 2:
        add_scores(lowered, logits, folder)
    elif len(logits.opt_shape) == 4 and (labels := folder.labels(logits.opt_shape[1])):
        lowered.labels, lowered.declared_task = labels, "segment"


def _add_detector(lowered: Lowered, found: detr.Queries, folder: ExportedFolder, options: Options) -> None:
    config, processor = folder.settings(CONFIG), folder.settings(PROCESSOR)
    if config.get("model_type") not in detr.MODEL_TYPES or not isinstance(names := config.get("id2label"), dict):
        return
    (head,), detector = detr.heads_of(config)
    if head.classes + head.softmax != found.columns:  # another model's
        return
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
    lowered.changes.append(_TAKEN)
