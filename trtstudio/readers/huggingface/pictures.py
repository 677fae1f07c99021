"""Models that take pictures."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from trtstudio.core.errors import UserError
from trtstudio.core.findings import Change
from trtstudio.readers.huggingface.detection import load_detector
from trtstudio.readers.huggingface.pretrained import Adapter, Pretrained, scores_of
from trtstudio.readers.huggingface.probing import INPUT, Probed, Transform, colour_scaling, probe
from trtstudio.readers.pytorch.loader import LoadedModel, ModelFacts
from trtstudio.runtime.spec import TensorSpec

_NO_PROCESSOR = "The folder has no preprocessor_config.json, so it does not say how pixels were scaled in training."
NO_MATCH = "TRT Studio cannot fit pictures to this model just as its library does, so choose how (--preset, --fit)."
_STRETCHED = "Its library gives each picture a size of its own. Here each is stretched to {} x {} pixels."


def classifier(found: Pretrained) -> LoadedModel:
    name, task, to_scores = scores_of(found.model.config)
    facts = ModelFacts(found.description, (), (name,), labels=found.labels, task=task)
    return _adapted(found, lambda model, pixels: to_scores(model(pixel_values=pixels).logits), facts)


def segmenter(found: Pretrained) -> LoadedModel:
    facts = ModelFacts(found.description, (), ("logits",), labels=found.labels, task="segment")
    return _adapted(found, lambda model, pixels: model(pixel_values=pixels).logits, facts)


def depth_estimator(found: Pretrained) -> LoadedModel:
    facts = ModelFacts(found.description, (), ("depth",), task="raw")
    return _adapted(found, lambda model, pixels: model(pixel_values=pixels).predicted_depth, facts)


def detector(found: Pretrained) -> LoadedModel:
    if not (processor := _processor(found)):
        raise UserError(
            f"{found.folder.title} has no preprocessor_config.json, which says how its pictures are sized and scaled. "
            "Copy that into its folder, from the model that it was trained from."
        )
    loaded = load_detector(found.model, processor, found.description)
    return replace(loaded, facts=replace(loaded.facts, changes=(*found.changes, *loaded.facts.changes)))


def embedder(found: Pretrained) -> LoadedModel:
    def embed(model: Any, pixels: Any) -> Any:
        result = (
            model.get_image_features(pixels) if hasattr(model, "get_image_features") else model(pixel_values=pixels)
        )
        if isinstance(result, torch.Tensor):
            return result
        if found.has_pooler and (pooled := getattr(result, "pooler_output", None)) is not None:
            return pooled.flatten(1)
        states = result.last_hidden_state
        return states[:, 0] if states.dim() == 3 else states.mean((2, 3))

    if getattr(found.model.config, "mask_ratio", 0):  # a masked autoencoder would hide and shuffle its patches
        raise UserError(
            f"{found.folder.title} hides parts of each picture at random, as it did in training. "
            "Choose a model that was fine-tuned from it."
        )
    if hasattr(found.model, "get_image_features"):
        found = replace(found, changes=(*found.changes, Change("Only the model's half for pictures is converted.")))
    elif found.model.config.model_type == "vision-encoder-decoder":
        found = replace(found, model=found.model.encoder)
    return _adapted(found, embed, ModelFacts(found.description, (), ("embedding",), task="embed"))


def with_pictures(
    model: Any, call: Callable[[Any, Any], Any], facts: ModelFacts, probed: Probed | None, usual: tuple[int, ...]
) -> LoadedModel:
    """`usual` is channels, height and width or, where the files do not say, channels alone."""
    if probed:
        usual = (probed.image.channels, probed.image.height, probed.image.width)
        facts = replace(facts, image=probed.image, changes=(*facts.changes, *probed.changes))
    is_fixed = bool(probed and probed.crop)
    spec = TensorSpec(INPUT, "float32", (None, *usual) if is_fixed else (None, usual[0], None, None))
    facts = replace(facts, inputs=(spec,), usual_shapes={INPUT: (1, *usual)} if usual[1:] else {})

    def cropped(own: Any, pixels: Any) -> Any:
        if probed and probed.crop:
            (height, width), half = probed.crop, round if probed.image.rounds_margin else int
            top, left = half((usual[1] - height) / 2), half((usual[2] - width) / 2)
            pixels = pixels[:, :, top : top + height, left : left + width]
        return call(own, pixels)

    return LoadedModel(Adapter(model, cropped), facts, named_after=model)


def _transform(processor: Any) -> Transform:
    return lambda picture: np.asarray(processor(images=picture, return_tensors="pt")[INPUT][0], np.float32)


def _processor(found: Pretrained) -> Any:
    is_timm = found.model.config.model_type == "timm_wrapper"  # which keeps it in its config.json
    home = found.folder.path if is_timm else found.folder.processor_home
    return home and found.companion("AutoImageProcessor", home)


def _adapted(found: Pretrained, call: Callable[[Any, Any], Any], facts: ModelFacts) -> LoadedModel:
    config = getattr(found.model.config, "vision_config", found.model.config)
    channels, size, probed, changes = getattr(config, "num_channels", 3), getattr(config, "image_size", ()), None, []
    size = (size, size) if isinstance(size, int) else tuple(size or ())
    if processor := _processor(found):
        transform = _transform(processor)
        if channels == 1:
            transform = functools.partial(lambda own, picture: own(picture.convert("L")), transform)
        is_timm = config.model_type == "timm_wrapper"
        probed = probe(transform, rounds_margin=is_timm) if channels in (1, 3) else None
        if probed and probed.crop and facts.task == "segment":  # its mask would cover only the middle
            image = replace(probed.image, height=probed.crop[0], width=probed.crop[1])
            probed = Probed(image, None, (Change(_STRETCHED.format(*probed.crop[::-1]), warning=True),))
        if not probed and channels == 3 and getattr(processor, "keep_aspect_ratio", False):
            image = replace(colour_scaling(transform), resize="bicubic" if processor.resample == 3 else "bilinear")
            probed = Probed(image, None, (Change(_STRETCHED.format(image.width, image.height), warning=True),))
        if not probed:
            changes.append(Change(NO_MATCH, warning=True))
    else:
        changes.append(Change(_NO_PROCESSOR, warning=True))
    facts = replace(facts, changes=(*found.changes, *changes))
    return with_pictures(found.model, call, facts, probed, (channels, *size))
