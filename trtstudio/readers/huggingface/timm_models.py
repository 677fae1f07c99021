"""A folder that timm saved."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import timm
import timm.data

from trtstudio.core.errors import UserError
from trtstudio.core.findings import Change
from trtstudio.core.options import Options
from trtstudio.readers.huggingface.folder import HubFolder
from trtstudio.readers.huggingface.pictures import NO_MATCH, with_pictures
from trtstudio.readers.huggingface.probing import probe
from trtstudio.readers.pytorch.loader import LoadedModel, ModelFacts

_SYNSET = re.compile(r"n\d{8}")


def load(folder: HubFolder, options: Options) -> LoadedModel:
    name = str(folder.config["architecture"])
    if not timm.is_model(name):
        raise UserError(
            f"{folder.title} is a '{name}', which timm {timm.__version__} does not know. Export it to ONNX."
        )
    # Where the counts of classes in its settings differ, timm would draw a new last layer at random.
    classes = folder.config.get("num_classes", (folder.config.get("pretrained_cfg") or {}).get("num_classes"))
    try:
        model = timm.create_model(f"local-dir:{folder.path}", pretrained=True, exportable=True, num_classes=classes)
    except RuntimeError as error:
        if "state_dict" not in str(error):
            raise
        raise UserError(
            f"The weights of {folder.title} do not fit the {name} that its config.json describes, so its answers "
            "would be random. Give the config.json that was saved with these weights."
        ) from error
    settings = timm.data.resolve_model_data_config(model)
    channels = settings["input_size"][0]
    own = timm.data.create_transform(**settings)
    mode = "L" if channels == 1 else "RGB"
    can_probe = channels in (1, 3) and len(settings["mean"]) in (1, channels)
    probed = probe(lambda picture: np.asarray(own(picture.convert(mode))), rounds_margin=True) if can_probe else None
    description, changes = f"{name} of timm", () if probed else (Change(NO_MATCH, warning=True),)
    if options.task == "embed" or not model.num_classes:
        facts, call = ModelFacts(description, (), ("embedding",), changes=changes, task="embed"), _embed
    else:
        facts = ModelFacts(description, (), ("logits",), changes=changes, labels=_labels(model), task="classify")
        call = _classify
    return with_pictures(model, call, facts, probed, tuple(settings["input_size"]))


def _classify(model: Any, pixels: Any) -> Any:
    return model(pixels)


def _embed(model: Any, pixels: Any) -> Any:
    return model.forward_head(model.forward_features(pixels), pre_logits=True)


def _labels(model: Any) -> tuple[str, ...]:
    """Its own or, as in timm, ImageNet's where it has as many classes as one of ImageNet's sets."""
    names, described = (model.pretrained_cfg.get(key) for key in ("label_names", "label_descriptions"))
    if isinstance(names, dict):
        names = [names.get(str(index), index) for index in range(model.num_classes)]
    if names:
        described = described if isinstance(described, dict) else {}
        return tuple(str(described.get(name, name) if _SYNSET.fullmatch(str(name)) else name) for name in names)
    if subset := timm.data.infer_imagenet_subset(model):
        return tuple(map(timm.data.ImageNetInfo(subset).index_to_description, range(model.num_classes)))
    return ()
