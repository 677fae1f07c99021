"""Builds an architecture of torchvision or timm by name, with no published weights."""

from __future__ import annotations

import contextlib
import re
from typing import Any

import torch
import torchvision
from torchvision.models import detection, segmentation, video

from trtstudio.readers.pytorch.child.stand_ins import without_weights
from trtstudio.readers.pytorch.child.weights import shapes_of

# torchvision builds these otherwise when it loads its published weights, and a model that started from those stays so.
PRETRAINED = "+pretrained"
_DIFFER = ("googlenet", "inception_v3", "fasterrcnn_resnet50_fpn", "retinanet_resnet50_fpn")
_FULL_TAIL = "ssdlite320_mobilenet_v3_large+full_tail"  # as it is with a pretrained backbone


def torchvision_names() -> list[str]:
    """A Mask or Keypoint R-CNN is read as the Faster R-CNN that is in it."""
    listed = torchvision.models.list_models
    own = [*listed(torchvision.models), *listed(segmentation), *listed(video)]
    own += [*listed(detection, exclude=["maskrcnn*", "keypointrcnn*"]), _FULL_TAIL]
    return [f"torchvision/{name}" for name in (*own, *(name + PRETRAINED for name in _DIFFER))]


def short_name(name: str) -> str:
    return name.partition("/")[2].partition("+")[0]


def _is_in(package: Any, name: str) -> bool:
    return name.startswith("torchvision/") and short_name(name) in torchvision.models.list_models(package)


def is_segmenter(name: str) -> bool:
    return _is_in(segmentation, name)


def is_detector(name: str) -> bool:
    return _is_in(detection, name)


def published_weights(name: str) -> list[Any]:
    if not name.startswith("torchvision/"):
        return []
    kin = [short_name(name).replace("faster", kind) for kind in ("faster", "mask", "keypoint")]
    return [
        it for own in torchvision.models.list_models(include=kin) for it in torchvision.models.get_model_weights(own)
    ]


def build(name: str, **settings: int) -> Any:
    model, is_pretrained = short_name(name), name.endswith(PRETRAINED)
    if name.startswith("timm/"):
        import timm

        return timm.create_model(model, **settings)
    own: dict[str, Any] = {}
    if is_segmenter(name) or is_detector(name):
        own = {"weights_backbone": "DEFAULT" if "+" in name else None}
    elif model in _DIFFER:
        own = {"aux_logits": False, "init_weights": False, "transform_input": is_pretrained}
    with without_weights({}) if own.get("weights_backbone") else contextlib.nullcontext():
        built = torchvision.models.get_model(model, **own, **settings)
    if is_pretrained:
        detection._utils.overwrite_eps(built, 0.0)  # of frozen normalisations, which only the detectors have
    return built


def outline(name: str, **settings: int) -> Any:
    """The model with no memory for its weights, where its code allows that."""
    try:
        with torch.device("meta"):
            return build(name, **settings)
    except (RuntimeError, NotImplementedError):
        return build(name, **settings)


def classifiers(module: Any) -> tuple[str, ...]:
    """The paths of the layers that have a row for each class, or in a detector several."""
    if named := getattr(module, "pretrained_cfg", {}).get("classifier"):
        return (named,) if isinstance(named, str) else tuple(named)
    keys = [key for key, shape in shapes_of(module).items() if key.endswith(".weight") and len(shape) > 1]
    of_detector = [key for key in keys if re.search(r"(predictor|classification_head)\.(cls_|module_list)", key)]
    return ((of_detector or keys)[-1].removesuffix(".weight"),)
