"""DETR and its kin, with pictures sized and boxes chosen as in transformers' object-detection pipeline."""

from __future__ import annotations

import inspect
from dataclasses import replace
from typing import Any

import torch

from trtstudio.core.findings import Change
from trtstudio.readers.huggingface.canvas import FILL, OnCanvas
from trtstudio.readers.pytorch.loader import LoadedModel, ModelFacts
from trtstudio.rewrite.heads.detr import OUTPUTS, heads_of
from trtstudio.runtime.spec import ImagePreprocessing, TensorSpec

_ONE_SHAPE = (
    "This model sizes each picture by its own shape, which one engine cannot follow for it. Every picture is stretched "
    "to the input's size, so give the size that your pictures have once their shorter side is {}."
)


class _Whole(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixel_values: Any) -> tuple[Any, Any]:
        found = self.model(pixel_values)
        return found.logits, found.pred_boxes


def load_detector(model: Any, processor: Any, description: str) -> LoadedModel:
    config = model.eval().float().config
    image, padded = _preprocessing(processor), bool(processor.do_pad and getattr(processor, "pad_size", None))
    heads, detector = heads_of(config.to_dict())
    module: Any = _Whole(model)
    shape, changes = (1, 3, image.height, image.width), []
    if image.fit == "letterbox":
        takes_mask = "pixel_mask" in inspect.signature(model.forward).parameters
        canvas = OnCanvas(model, image, padded, takes_mask) if padded or takes_mask else None
        if canvas and (padded or canvas.keeps_answers()):
            module, detector = canvas, replace(detector, of_picture=not padded)
        else:
            side = image.short_side or min(image.height, image.width)
            image, shape = replace(image, fit="stretch", short_side=0), (1, 3, side, side * 4 // 3 // 16 * 16)
            changes.append(Change(_ONE_SHAPE.format(side), warning=True))
    facts = ModelFacts(
        description,
        (TensorSpec(image.input, "float32", (None, 3, None, None)),),
        OUTPUTS,
        usual_shapes={} if changes else {image.input: shape},
        likely_shapes=(shape,),
        changes=tuple(changes),
        image=image,
        labels=tuple(config.id2label.get(number, str(number)) for number in range(detector.classes)),
        task="detect",
        detector=detector,
        heads=heads,
    )
    return LoadedModel(module, facts, named_after=model)


def _preprocessing(processor: Any) -> ImagePreprocessing:
    size, padding = processor.size, processor.do_pad and getattr(processor, "pad_size", None)
    mean, deviation = (processor.image_mean, processor.image_std) if processor.do_normalize else ([0], [1])
    image = ImagePreprocessing(
        "pixel_values",
        size.get("height") or size.get("max_height") or size.get("longest_edge") or size["shortest_edge"],
        size.get("width") or size.get("max_width") or size.get("longest_edge") or size["shortest_edge"],
        3,
        channels_first=True,
        scale=processor.rescale_factor if processor.do_rescale else 1.0,
        mean=tuple(map(float, mean)),
        deviation=tuple(map(float, deviation)),
        resize="bicubic" if processor.resample == 3 else "bilinear",
    )
    if size.get("height"):
        return image
    image = replace(image, fit="letterbox", in_corner=True, fill=FILL, short_side=size.get("shortest_edge") or 0)
    return replace(image, height=padding["height"], width=padding["width"]) if padding else image
