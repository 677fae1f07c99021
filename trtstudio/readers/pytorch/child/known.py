"""A bare state dict of an architecture in torchvision or timm, with the user's own channels, classes and head."""

from __future__ import annotations

import hashlib
import math
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torchvision

from trtstudio.core.errors import OpenQuestion
from trtstudio.core.findings import Change
from trtstudio.readers.pytorch.architectures import Architecture, recognise
from trtstudio.readers.pytorch.checkpoint import StateDict, TrainingCheckpoint, read_checkpoint
from trtstudio.readers.pytorch.child import zoo
from trtstudio.readers.pytorch.child.heads import replace_head
from trtstudio.readers.pytorch.child.loading import named_outputs
from trtstudio.readers.pytorch.child.weights import load_weights, misfits, shapes_of
from trtstudio.readers.pytorch.loader import LoadedModel, ModelFacts
from trtstudio.readers.pytorch.questions import chosen, code_question
from trtstudio.runtime.spec import ImagePreprocessing, TensorSpec

_INPUT = "image"
_NAME_SETTINGS = ("arch", "architecture", "model", "model_name", "backbone")
_SIZE_SETTINGS = ("img_size", "image_size", "input_size", "imgsz")


class _Fitted(NamedTuple):
    architecture: Architecture
    settings: dict[str, int]
    outline: Any
    has_own_head: bool

    @property
    def name(self) -> str:
        return self.architecture.name


class _FirstOutput(torch.nn.Module):
    def __init__(self, segmenter: Any) -> None:
        super().__init__()
        self.segmenter = segmenter

    def forward(self, image: Any) -> Any:
        return self.segmenter(image)["out"]


def load_known(path: Path, place: str, answers: Mapping[str, str]) -> LoadedModel:
    found = read_checkpoint(path)
    recognised = recognise(found.states[place])
    assert recognised
    state = recognised.state
    fitted = [it for architecture in recognised.architectures if (it := _fitted(architecture, state))]
    if not fitted:
        title = _title(recognised.architectures[0].name)
        raise OpenQuestion(code_question(f"{path.name} holds weights alone. They are like {title}, with other layers."))
    fitted, published = _narrowed(fitted, state, found, path)
    if named := [it for it in fitted if it.name == answers.get("architecture")]:
        fitted = named
    modules = _distinct(fitted, state, path, answers)
    text = f"The weights in {path.name} fit several architectures, which compute differently. Which was trained?"
    name = chosen("architecture", text, {name: _title(name) for name in modules}, answers)
    one, module = next(it for it in fitted if it.name == name), modules[name]
    facts = _facts(one, state, found, published)
    if recognised.prefix:
        inside = f"They were saved as '{recognised.prefix[:-1]}' of another module, whose own steps are left out."
        facts = replace(facts, changes=(*facts.changes, Change(f"{inside} For those, give its Python file.")))
    return LoadedModel(_FirstOutput(module) if zoo.is_segmenter(name) else module, facts, module)


def _title(name: str) -> str:
    library, _, model = name.partition("/")
    start = ", trained from its published weights" * model.endswith(zoo.FROM_PUBLISHED)
    return f"{model.removesuffix(zoo.FROM_PUBLISHED)} of {library}{start}"


def _fitted(architecture: Architecture, state: StateDict) -> _Fitted | None:
    saved, settings = state.shapes, {}
    try:
        outline = zoo.outline(architecture.name)
        if classes := saved.get(f"{zoo.classifiers(outline)[0]}.weight"):
            settings["num_classes"] = classes[0]
        settings |= _picture_size(outline, saved)
        outline = zoo.outline(architecture.name, **settings)
    except (RuntimeError, TypeError, ValueError, AssertionError):  # this release lacks it, or it takes no such size
        return None
    _give_stem(outline, architecture.stem, saved)
    if not misfits(shapes_of(outline), saved):
        return _Fitted(architecture, settings, outline, False)
    return _Fitted(architecture, settings, outline, True) if replace_head(outline, state, None) else None


def _picture_size(outline: Any, saved: Mapping[str, tuple[int, ...]]) -> dict[str, int]:
    """A vision transformer has a position for each patch."""
    built = shapes_of(outline)
    for key, setting in (("pos_embed", "img_size"), ("encoder.pos_embedding", "image_size")):
        if len(built.get(key, ())) == 3 and built[key] != saved[key]:
            return {setting: _usual_side(outline, "") * math.isqrt(saved[key][1]) // math.isqrt(built[key][1])}
    return {}


def _give_stem(module: Any, path: str, saved: Mapping[str, tuple[int, ...]]) -> None:
    stem, shape = module.get_submodule(path), saved[f"{path}.weight"]
    stem.weight, stem.in_channels = torch.nn.Parameter(stem.weight.new_empty(shape)), shape[1]
    stem.bias = torch.nn.Parameter(stem.weight.new_empty(shape[0])) if f"{path}.bias" in saved else None


def _narrowed(
    fitted: list[_Fitted], state: StateDict, found: TrainingCheckpoint, path: Path
) -> tuple[list[_Fitted], Any]:
    """By all that the file shows. Also gives torchvision's record of the weights, where it is their published file."""
    records = [(it, weights) for it in fitted if it.name.startswith("torchvision") for weights in _published(it.name)]
    if records:
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        for one, weights in records[::-1]:  # with transform_input, where there is that choice
            if (mark := re.search(r"-([0-9a-f]{8,})\.pth$", weights.url)) and digest.startswith(mark[1]):
                return [one], weights

    def has_the_modules(one: _Fitted) -> bool:
        own = {name for name, _ in one.outline.named_modules(remove_duplicate=False) if name}
        return all(name.partition(".")[0] in one.architecture.heads for name in own ^ state.modules)

    names = {str(found.settings.get(key)).partition(".")[0] for key in _NAME_SETTINGS}
    for shows in (lambda it: not it.has_own_head, has_the_modules, lambda it: _short(it.name) in names):
        fitted = list(filter(shows, fitted)) or fitted
    return fitted, None


def _short(name: str) -> str:
    return name.partition("/")[2].removesuffix(zoo.FROM_PUBLISHED)


def _published(name: str) -> list[Any]:
    return list(torchvision.models.get_model_weights(_short(name)))


@torch.no_grad()
def _distinct(fitted: list[_Fitted], state: StateDict, path: Path, answers: Mapping[str, str]) -> dict[str, Any]:
    """The loaded models, without those that give the answers of an earlier one."""
    modules, seen = {}, list[Any]()
    for one in fitted:
        module = zoo.build(one.name, **one.settings).eval()
        _give_stem(module, one.architecture.stem, state.shapes)
        if one.has_own_head:
            replace_head(module, state, answers)
        load_weights(module, state, path)
        if len(fitted) > 1:
            # Those that are made for other sizes are told apart by this too.
            size = (1, state.shapes[f"{one.architecture.stem}.weight"][1], *[_side(one)] * 2)
            picture = torch.randn(size, generator=torch.Generator().manual_seed(0))
            answer = next(iter(named_outputs(module.eval()(picture)).values()))
            if any(it.shape == answer.shape and (it - answer).abs().max() <= 1e-5 * it.abs().max() for it in seen):
                continue
            seen.append(answer)
        modules[one.name] = module
    return modules


def _usual_side(outline: Any, name: str) -> int:
    if size := getattr(outline, "pretrained_cfg", {}).get("input_size"):
        return int(size[-1])
    crop = getattr(_published(name)[0].transforms(), "crop_size", None) if name else None
    return int(getattr(outline, "image_size", crop[0] if crop else 224))


def _side(one: _Fitted) -> int:
    return one.settings.get("img_size") or _usual_side(one.outline, one.name)


def _facts(one: _Fitted, state: StateDict, found: TrainingCheckpoint, published: Any) -> ModelFacts:
    title, channels, side = _title(one.name), state.shapes[f"{one.architecture.stem}.weight"][1], _side(one)
    rows = [
        shape[0]
        for key, shape in shapes_of(one.outline).items()
        if key.partition(".")[0] in one.architecture.heads and len(shape) > 1
    ]
    classes, is_segmenter = rows[-1] if rows else 0, zoo.is_segmenter(one.name)
    facts = ModelFacts(
        f"Weights of {title}",
        (TensorSpec(_INPUT, "float32", (None, channels, None, None)),),
        likely_shapes=((1, channels, 512, 512),),
        labels=found.labels if len(found.labels) == classes else (),
        task="segment" if is_segmenter else "classify" if classes > 1 else None if classes else "embed",
    )
    if published:
        return _with_published(facts, published)
    noted = [size for key in _SIZE_SETTINGS if isinstance(size := found.settings.get(key), int) and size > 0]
    if is_segmenter and not noted:
        return facts
    text = f"The weights are those of {title}."
    if not noted:
        text += f" They do not say what size of picture they were trained on. Its usual one is {side} x {side}."
    if one.has_own_head:
        text += " Its head is rebuilt from them, with no softmax or sigmoid after it."
    side = noted[0] if noted else side
    return replace(facts, usual_shapes={_INPUT: (1, channels, side, side)}, changes=(Change(text, warning=not noted),))


def _with_published(facts: ModelFacts, weights: Any) -> ModelFacts:
    steps = weights.transforms()
    crop, resize = getattr(steps, "crop_size", None), steps.resize_size[0]
    side = crop[0] if crop else resize
    image = ImagePreprocessing(
        _INPUT, side, side, 3, True, 1 / 255, tuple(steps.mean), tuple(steps.std), resize=steps.interpolation.value
    )
    return replace(
        facts,
        description=f"{weights}, as torchvision publishes it",
        usual_shapes={_INPUT: (1, 3, side, side)},
        image=replace(image, fit="crop", short_side=resize, rounds_margin=True) if crop else image,
        labels=tuple(weights.meta["categories"]),
    )
