"""What the files say of the pictures that a model takes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from trtstudio.core.presets import PRESETS
from trtstudio.readers.pytorch.loader import ModelFacts
from trtstudio.runtime.spec import ImagePreprocessing

_SIZES = ("val_crop_size", "img_size", "image_size", "input_size", "imgsz", "im_size", "crop_size")


def _numbers(value: Any) -> tuple[Any, ...]:
    items = tuple(value) if isinstance(value, list | tuple) else (value,)
    return items if all(type(item) in (int, float) for item in items) else ()


def noted_size(notes: Mapping[str, Any], channels: int) -> tuple[int, int] | None:
    """A height and a width. Two different numbers count only after the channels, which show PyTorch's order."""
    for sizes in (_numbers(notes.get(key)) for key in _SIZES):
        is_plain = len(set(sizes)) == 1 or (len(sizes) == 3 and sizes[0] == channels)
        if is_plain and all(isinstance(size, int) for size in sizes) and min(sizes[-2:]) >= 16:
            return sizes[-2:][0], sizes[-1]
    return None


def noted_image(notes: Mapping[str, Any], module: Any, plain: ImagePreprocessing) -> ImagePreprocessing | None:
    """From the arguments that the training scripts of timm and torchvision save, or from a mean and a deviation."""
    mean, deviation, resize = _numbers(notes.get("mean")), _numbers(notes.get("std")), notes.get("interpolation")
    short_side = 0
    if {"crop_pct", "aa", "train_interpolation"} <= notes.keys() and (own := getattr(module, "pretrained_cfg", None)):
        own = _timms_settings(notes, own)
        if own.get("crop_mode", "center") != "center":
            return None
        mean, deviation, resize = mean or own["mean"], deviation or own["std"], resize or own["interpolation"]
        short_side = int(min(plain.height, plain.width) / (notes["crop_pct"] or own["crop_pct"]))
    elif isinstance(notes.get("val_resize_size"), int) and "val_crop_size" in notes:
        mean, deviation, short_side = PRESETS["torch"].mean, PRESETS["torch"].deviation, notes["val_resize_size"]
    fits = all(len(it) in (1, plain.channels) for it in (mean, deviation))
    if not (fits and min(deviation) > 0 and max(*mean, *deviation) <= 1):
        return None
    image = replace(plain, mean=mean, deviation=deviation, resize="bicubic" if resize == "bicubic" else "bilinear")
    return replace(image, fit="crop", short_side=short_side, rounds_margin=True) if short_side else image


def with_notes(facts: ModelFacts, notes: Mapping[str, Any], module: Any) -> ModelFacts:
    """For a model whose input is still open. The scaling counts only if that turns out to be a colour picture."""
    size = noted_size(notes, 3)
    plain = ImagePreprocessing(facts.inputs[0].name, *size or (224, 224), 3, True, 1 / 255)
    likely = tuple((1, channels, *size) for channels in (3, 1)) if size else ()
    return replace(facts, likely_shapes=(*likely, *facts.likely_shapes), image=noted_image(notes, module, plain))


def _timms_settings(notes: Mapping[str, Any], default: dict[str, Any]) -> dict[str, Any]:
    """The tag after a model's name chooses among its published weights, which differ in their scaling."""
    from timm.models import get_pretrained_cfg

    try:
        return dict(get_pretrained_cfg(str(notes.get("model"))).to_dict())
    except (RuntimeError, AttributeError):
        return default


def published_image(weights: Any, name: str) -> ImagePreprocessing:
    """As torchvision's record of its published weights has it."""
    steps = weights.transforms()
    crop, resize = getattr(steps, "crop_size", None), steps.resize_size[0]
    side, mean, deviation = crop[0] if crop else resize, tuple(steps.mean), tuple(steps.std)
    image = ImagePreprocessing(name, side, side, 3, True, 1 / 255, mean, deviation, resize=steps.interpolation.value)
    return replace(image, fit="crop", short_side=resize, rounds_margin=True) if crop else image
