"""How the commonest image processors of transformers read their settings, for a file that comes without PyTorch."""

from __future__ import annotations

import contextlib
import re
from dataclasses import replace
from typing import Any

from trtstudio.readers.onnx.hub_files import CONFIG, PROCESSOR, ExportedFolder
from trtstudio.runtime.spec import ImagePreprocessing, Resize

PIXELS = "pixel_values"
_STRETCH, _CROP = ("vit", "segformer", "siglip", "beit"), ("clip", "bit", "mobilenetv1", "mobilenetv2")
_FILTERS: dict[int, Resize] = {2: "bilinear", 3: "bicubic"}  # by Pillow's numbers
_WARPED_FROM = 384  # pixels, from which ConvNeXt's stretches and does not crop


def stated_image(folder: ExportedFolder) -> ImagePreprocessing | None:
    """None for any other processor, and for settings that leave something out."""
    settings = folder.settings(PROCESSOR)
    named = settings.get("image_processor_type") or settings.get("feature_extractor_type")
    kind = re.sub(
        "imageprocessor.*|featureextractor", "", str(named or folder.settings(CONFIG).get("model_type")).lower()
    )
    with contextlib.suppress(KeyError, TypeError, ValueError, ZeroDivisionError):
        image = _sized(kind, settings)
        if image and settings.get("do_resize", True) and min(image.height, image.width) > 0:
            resample = settings.get("resample", 2) if kind == "vit" else settings["resample"]
            return _scaled(replace(image, resize=_FILTERS[resample]), settings)
    return None


def _sized(kind: str, settings: dict[str, Any]) -> ImagePreprocessing | None:
    size = settings["size"]
    if kind in _STRETCH and not settings.get("do_center_crop"):
        return ImagePreprocessing(PIXELS, *_sides(size), 3, True)
    short = int(size["shortest_edge"] if isinstance(size, dict) else size)
    if kind == "convnext":
        image = ImagePreprocessing(PIXELS, short, short, 3, True)
        before = int(short / settings.get("crop_pct", 0.875))
        return image if short >= _WARPED_FROM else replace(image, fit="crop", short_side=before)
    if kind in _CROP and settings.get("do_center_crop", True) and max(sides := _sides(settings["crop_size"])) <= short:
        return ImagePreprocessing(PIXELS, *sides, 3, True, fit="crop", short_side=short)
    return None


def _sides(size: Any) -> tuple[int, int]:
    return (int(size["height"]), int(size["width"])) if isinstance(size, dict) else (int(size), int(size))


def _scaled(image: ImagePreprocessing, settings: dict[str, Any]) -> ImagePreprocessing:
    if settings.get("do_rescale", True):
        image = replace(image, scale=float(settings.get("rescale_factor", 1 / 255)))
    if not settings.get("do_normalize", True):
        return image
    mean, deviation = (tuple(map(float, settings[key])) for key in ("image_mean", "image_std"))
    if not (len(mean) == len(deviation) == 3 and min(deviation) > 0):
        raise ValueError("no scaling of colours")
    return replace(image, mean=mean, deviation=deviation)
