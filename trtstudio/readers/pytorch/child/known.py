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

from trtstudio.core.errors import OpenQuestion
from trtstudio.core.findings import Change, choice_question
from trtstudio.readers.pytorch.architectures import Architecture, Recognised, recognise
from trtstudio.readers.pytorch.checkpoint import StateDict, TrainingCheckpoint, read_checkpoint
from trtstudio.readers.pytorch.child import zoo
from trtstudio.readers.pytorch.child.detectors import BOXES_ONLY, FixedDetector, class_count
from trtstudio.readers.pytorch.child.heads import replace_head
from trtstudio.readers.pytorch.child.loading import named_outputs
from trtstudio.readers.pytorch.child.notes import noted_image, noted_size, published_image
from trtstudio.readers.pytorch.child.weights import load_weights, misfits, shapes_of
from trtstudio.readers.pytorch.child.wrapping import wrapped
from trtstudio.readers.pytorch.loader import LoadedModel, ModelFacts
from trtstudio.readers.pytorch.questions import chosen, code_question
from trtstudio.runtime.spec import ImagePreprocessing, TensorSpec

_INPUT, _SUBJECT = "image", "architecture"
_NAME_SETTINGS = ("arch", "architecture", "model", "model_name", "backbone")
_TRIAL_SIDE = 128  # for a model that takes any size


class _Fitted(NamedTuple):
    architecture: Architecture
    settings: dict[str, int]
    outline: Any
    has_own_head: bool

    @property
    def name(self) -> str:
        return self.architecture.name

    def other_modules(self, state: StateDict) -> set[str]:
        """Those that only it or the saved model has, apart from the head. They may have no weights."""
        own = {name for name, _ in self.outline.named_modules(remove_duplicate=False) if name}
        differing = own ^ state.modules if state.modules else ()
        return {name for name in differing if name.partition(".")[0] not in self.architecture.heads}


def load_known(path: Path, place: str, answers: Mapping[str, str]) -> LoadedModel:
    found = read_checkpoint(path)
    recognised = recognise(found.states[place])
    assert recognised
    state = recognised.state
    fitted = [it for architecture in recognised.architectures if (it := _fitted(architecture, state))]
    if not fitted:
        title = _title(recognised.architectures[0].name)
        raise OpenQuestion(code_question(f"{path.name} holds weights alone. They are like {title}, with other layers."))
    named = [it for it in fitted if it.name == answers.get(_SUBJECT)]
    fitted, published = _published(named or fitted, path) or (named or _narrowed(fitted, state, found), None)
    modules = _distinct(fitted, state, path, answers)
    choices = {name: _title(name) for name in modules}
    if not (named or published) and (others := fitted[0].other_modules(state)):
        text = (
            f"The weights in {path.name} fit {_title(fitted[0].name)}, but their model differed from it in layers that "
            f"have no weights, such as {min(others)!a}. If you changed it, give the Python file that defines it "
            "(--custom-code). If not, choose it."
        )
        raise OpenQuestion(choice_question(_SUBJECT, text, choices))
    text = f"The weights in {path.name} fit several architectures, which compute differently. Which was trained?"
    name = chosen(_SUBJECT, text, choices, answers)
    one = next(it for it in fitted if it.name == name)
    facts = _facts(one, modules[name], found, published)
    return wrapped(modules[name], replace(facts, changes=(*facts.changes, *_left_out(recognised, found.states[place]))))


def _left_out(recognised: Recognised, whole: StateDict) -> list[Change]:
    changes = [BOXES_ONLY] if any(re.search(r"roi_heads\.(mask|keypoint)_", key) for key in whole.tensors) else []
    if recognised.prefix:
        inside = f"They were saved as '{recognised.prefix[:-1]}' of another module, whose own steps are left out."
        changes.append(Change(f"{inside} If it had any, give its Python file.", warning=True))
    return changes


def _title(name: str) -> str:
    start = ", trained from its published weights" * name.endswith(zoo.PRETRAINED)
    return f"{zoo.short_name(name)} of {name.partition('/')[0]}{start}"


def _fitted(architecture: Architecture, state: StateDict) -> _Fitted | None:
    saved, settings, is_detector = state.shapes, {}, zoo.is_detector(architecture.name)
    if is_detector and architecture.name.endswith(zoo.PRETRAINED) and "backbone.body.bn1.num_batches_tracked" in saved:
        return None  # its normalisations were not frozen
    try:
        outline = zoo.outline(architecture.name)
        if rows := saved.get(key := f"{zoo.classifiers(outline)[0]}.weight"):
            settings["num_classes"] = rows[0] // (
                shapes_of(outline)[key][0] // class_count(outline) if is_detector else 1
            )
        settings |= _picture_size(outline, saved)
        outline = zoo.outline(architecture.name, **settings)
    except (RuntimeError, TypeError, ValueError, AssertionError):  # this release lacks it, or it takes no such size
        return None
    if not is_detector:  # whose scaling is for three channels
        _give_stem(outline, architecture.stem, saved)
    if not misfits(shapes_of(outline), saved):
        return _Fitted(architecture, settings, outline, False)
    return (
        None
        if is_detector or not replace_head(outline, state, None)
        else _Fitted(architecture, settings, outline, True)
    )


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


def _published(fitted: list[_Fitted], path: Path) -> tuple[list[_Fitted], Any] | None:
    """Where it is one of torchvision's own files, whose addresses end in the start of their hash."""
    if records := [(it, weights) for it in fitted for weights in zoo.published_weights(it.name)]:
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        for one, weights in records[::-1]:  # the pretrained form has the longer name
            if (mark := re.search(r"-([0-9a-f]{8,})\.pth$", weights.url)) and digest.startswith(mark[1]):
                return [one], weights
    return None


def _narrowed(fitted: list[_Fitted], state: StateDict, found: TrainingCheckpoint) -> list[_Fitted]:
    """By all that the file shows."""
    names = {str(found.settings.get(key)).partition(".")[0] for key in _NAME_SETTINGS}
    for shows in (
        lambda it: not it.other_modules(state),
        lambda it: zoo.short_name(it.name) in names,
        lambda it: not it.has_own_head,
    ):
        fitted = list(filter(shows, fitted)) or fitted
    return fitted


def _built(one: _Fitted, state: StateDict, path: Path, answers: Mapping[str, str]) -> Any:
    module = zoo.build(one.name, **one.settings)
    _give_stem(module, one.architecture.stem, state.shapes)
    if one.has_own_head:
        replace_head(module, state, answers)
    load_weights(module, state, path)
    return module.eval()


@torch.no_grad()
def _distinct(fitted: list[_Fitted], state: StateDict, path: Path, answers: Mapping[str, str]) -> dict[str, Any]:
    """The loaded models, without those that give the answers of an earlier one."""
    modules, seen = {}, list[Any]()
    for one in fitted:
        module = _built(one, state, path, answers)
        if len(fitted) > 1:
            # Those that are made for other sizes are told apart by this too.
            is_detector = zoo.is_detector(one.name)
            shape = (1, _channels(one), *[_TRIAL_SIDE] * 2) if is_detector else _usual_shape(one)
            picture = torch.randn(shape, generator=torch.Generator().manual_seed(0))
            tried = FixedDetector(_built(one, state, path, answers)).eval() if is_detector else module
            answer = next(iter(named_outputs(tried(picture)).values()))
            if any(it.shape == answer.shape and (it - answer).abs().max() <= 1e-5 * it.abs().max() for it in seen):
                continue
            seen.append(answer)
        modules[one.name] = module
    return modules


def _usual_side(outline: Any, name: str) -> int:
    if size := getattr(outline, "pretrained_cfg", {}).get("input_size"):
        return int(size[-1])
    crops = (getattr(it.transforms(), "crop_size", None) for it in zoo.published_weights(name))
    return int(getattr(outline, "image_size", (next(crops, None) or [224])[0]))


def _channels(one: _Fitted) -> int:
    return int(one.outline.get_submodule(one.architecture.stem).in_channels)


def _usual_shape(one: _Fitted) -> tuple[int, ...]:
    side = one.settings.get("img_size") or _usual_side(one.outline, one.name)
    frames = (16,) * (one.outline.get_submodule(one.architecture.stem).weight.ndim - 4)
    return 1, _channels(one), *frames, side, side


def _facts(one: _Fitted, module: Any, found: TrainingCheckpoint, published: Any) -> ModelFacts:
    title, labels = _title(one.name), tuple(published.meta["categories"]) if published else found.labels
    description = f"{published}, as torchvision publishes it" if published else f"Weights of {title}"
    text = f"The weights are those of {title}."
    if zoo.is_detector(one.name):
        unseen = "They do not show its anchors or scaling, so the usual are taken. For others, give its Python file."
        return ModelFacts(description, (), labels=labels, changes=() if published else (Change(f"{text} {unseen}"),))
    heads, (_, channels, *usual) = one.architecture.heads, _usual_shape(one)
    rows = [shape[0] for key, shape in shapes_of(module).items() if key.partition(".")[0] in heads and len(shape) > 1]
    classes, is_segmenter = rows[-1] if rows else 0, zoo.is_segmenter(one.name)
    facts = ModelFacts(
        description,
        (TensorSpec(_INPUT, "float32", (None, channels, *[None] * len(usual))),),
        likely_shapes=((1, channels, *((512, 512) if is_segmenter else usual)),),
        labels=labels if len(labels) == classes or (classes, len(labels)) == (1, 2) else (),
        task="segment" if is_segmenter else "classify" if classes > 1 else None if classes else "embed",
    )
    if len(usual) > 2:  # a video's size is asked for
        return facts
    if published:
        image = published_image(published, _INPUT)
        return replace(facts, usual_shapes={_INPUT: (1, 3, image.height, image.width)}, image=image)
    noted = noted_size(found.settings, channels)
    height, width = noted or usual
    plain = ImagePreprocessing(_INPUT, height, width, channels, True, 1 / 255)
    facts = replace(facts, image=noted_image(found.settings, module, plain))
    if is_segmenter and not noted:
        return facts
    is_known = noted or one.settings.keys() - {"num_classes"} or (facts.image and facts.image.short_side)
    if not is_known:
        text += f" They do not say what size of picture they were trained on. Its usual one is {height} x {width}."
    if one.has_own_head:
        text += " Its head is rebuilt from them, with no softmax or sigmoid after it."
    change = Change(text, warning=not is_known)
    return replace(facts, usual_shapes={_INPUT: (1, channels, height, width)}, changes=(change,))
