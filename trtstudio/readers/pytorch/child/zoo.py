"""Builds an architecture of torchvision or timm by name, with no published weights."""

from __future__ import annotations

from typing import Any

import torch
import torchvision

from trtstudio.readers.pytorch.child.weights import shapes_of

# torchvision turns this on with its published weights, so a model that started from those has it too.
FROM_PUBLISHED = "+transform_input"


def is_segmenter(name: str) -> bool:
    return name.removeprefix("torchvision/") in torchvision.models.list_models(torchvision.models.segmentation)


def build(name: str, **settings: int) -> Any:
    library, _, model = name.partition("/")
    if library == "timm":
        import timm

        return timm.create_model(model, **settings)
    own: dict[str, Any] = {"weights_backbone": None} if is_segmenter(name) else {}
    if model.startswith(("googlenet", "inception")):
        own = {"aux_logits": False, "init_weights": False, "transform_input": model.endswith(FROM_PUBLISHED)}
    return torchvision.models.get_model(model.removesuffix(FROM_PUBLISHED), **own, **settings)


def outline(name: str, **settings: int) -> Any:
    """The model with no memory for its weights, where its code allows that."""
    try:
        with torch.device("meta"):
            return build(name, **settings)
    except (RuntimeError, NotImplementedError):
        return build(name, **settings)


def classifiers(module: Any) -> tuple[str, ...]:
    """The paths of the layers that have a row for each class."""
    if named := getattr(module, "pretrained_cfg", {}).get("classifier"):
        return (named,) if isinstance(named, str) else tuple(named)
    last = [key for key, shape in shapes_of(module).items() if key.endswith(".weight") and len(shape) > 1][-1]
    return (last.removesuffix(".weight"),)
