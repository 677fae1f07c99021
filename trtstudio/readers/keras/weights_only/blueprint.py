"""What stands before and after an application in a file of weights: read where the file shows it, and else asked."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from trtstudio.core.findings import Question, choice_question
from trtstudio.readers.base import answer_to
from trtstudio.readers.keras import hdf5
from trtstudio.readers.keras.files import Saved
from trtstudio.readers.keras.weights import saved_by_name
from trtstudio.readers.keras.weights_only.applications import Match, is_convolution
from trtstudio.readers.keras.weights_only.listing import ListedLayer, by_owner

_POOLS = {
    "GlobalAveragePooling2D": r"(?i).*(global_?av\w*|avg_pool|gap)(_\d+)?",
    "GlobalMaxPooling2D": r"(?i)(.*global_?max\w*|max_pool)",
    "Flatten": r"(?i)flatten\w*",
}
_IDLE = r"(?i)input\w*|\w*_input|.*drop\w*|random_\w+|gaussian_noise\w*"
_SCALING = (
    r"rescaling\w*|tf\.math\.(truediv|subtract)\w*|tf_op_layer_(real|true)?(div|sub)\w*|true_divide\w*|subtract\w*"
)
_OF_A_BASE = (  # the layers that an application ends with, by name or by class
    r"(?i).*(bn|norm\w*|relu|re_lu|act|activation|gelu|add|out|concat\w*|mixed|multiply|identity|stochastic_depth"
    r"|layer_scale|pointwise_conv|block5_pool|pad|padding2d)(_?\d+)*|tf[._].*"
)
_BASE_CLASSES = r"\w*conv2d|(max|average)_pooling2d|cropping2d|reshape|dense|custom_scale_layer|sequential|rescaling"
_STOCK = {r"predictions|Logits|probs|\w+_head_dense": "softmax", "fc[12]": "relu"}
_SCALINGS = {"none": None, "0-1": (1 / 255, 0.0), "signed": (1 / 127.5, -1.0)}
_ACTIVATIONS = ("relu", "softmax", "sigmoid", "linear", "tanh", "swish", "elu", "selu", "gelu")


class Unsettled(Exception):
    """The model has a layer that only its author's code can explain. The message is that layer's name."""


class HeadLayer(NamedTuple):
    kind: str
    settings: dict[str, Any]
    takes: int = 0  # the width of a Dense's input


@dataclass
class Blueprint:
    name: str  # in keras.applications
    settings: dict[str, Any]
    nested: bool
    frozen: bool = False  # which changes the order of a nested model's weights
    scaling: tuple[float, float] | None = None  # her own, before the application
    imagenet_rescaling: bool = False
    unscaled: bool = False  # an EfficientNet of the efficientnet package, which lacks the layers that scale its pixels
    head: list[HeadLayer] = field(default_factory=list)


class Answers:
    """Until a question has its answer, the model is drawn with the first."""

    def __init__(self, values: Mapping[str, str]) -> None:
        self._values = values
        self.open: list[Question] = []
        self.used: set[str] = set()

    def get(self, subject: str, text: str, choices: dict[str, str], usual: str = "") -> str:
        """With a `usual` answer nothing is asked, and the user may overrule it."""
        question = choice_question(subject, text, choices)
        if answer := answer_to(question, self._values):
            self.used.add(subject)
        elif not usual:
            self.open.append(question)
        return answer or usual or next(iter(choices))


def _is(pattern: str, layer: ListedLayer) -> bool:
    return bool(re.fullmatch(pattern, layer.key))


def _pool_of(layer: ListedLayer) -> str | None:
    return next((kind for kind, pattern in _POOLS.items() if _is(pattern, layer) and not layer.weights), None)


def _convolutions(layer: ListedLayer) -> int:
    return sum(map(is_convolution, by_owner(layer.weights)))


class Planner:
    def __init__(self, saved: Saved, layers: Sequence[ListedLayer], match: Match, answers: Answers) -> None:
        self._saved, self._match, self._answers = saved, match, answers
        self._ordered, self._application = saved_by_name(saved.contents), match.application
        self._base = next((layer for layer in layers if _convolutions(layer) >= match.convolutions), None)
        self._layers = [layer for layer in layers if layer.weights or not _is(_IDLE, layer)]
        self._own = self._base.inside if self._base else self._layers  # empty where the file hides them

    def plan(self) -> Blueprint:
        front, head = self._split()
        settings: dict[str, Any] = {**self._application.settings, "include_top": False}
        blueprint = Blueprint(self._application.name, settings, self._base is not None, self._is_frozen())
        self._scale(blueprint, front)
        if classes := self._match.top_classes or self._convnext_classes(head):
            if self._base and head:
                raise Unsettled(head[0].key)
            settings |= {"include_top": True, "classes": classes}
            settings["classifier_activation"] = self._activation("predictions", "predictions", last=True)
        else:
            blueprint.head = list(self._head(head))
            inner = [it for it in self._own if _pool_of(it)] if self._base else []
            unpooled = blueprint.head and blueprint.head[0].kind not in _POOLS
            if unpooled or (self._base and self._pooled(inner)):
                settings["pooling"] = self._pooling(inner)
        return blueprint

    def _split(self) -> tuple[list[ListedLayer], list[ListedLayer]]:
        """The layers before the application's convolutions, and those after the application."""
        layers = self._layers
        if not self._ordered:
            return self._split_by_class()
        if self._base:
            return layers[: layers.index(self._base)], layers[layers.index(self._base) + 1 :]
        places = [place for place, layer in enumerate(layers) if _convolutions(layer)]
        front = [layer for layer in layers[: places[0]] if not _is(r".*pad\w*", layer)]
        if self._match.top_classes:
            return front, []
        rest = layers[places[-1] + 1 :]
        end = next((place for place, layer in enumerate(rest) if _pool_of(layer)), len(rest))
        if other := next((layer for layer in rest[:end] if not _is(_OF_A_BASE, layer)), None):
            raise Unsettled(other.key)
        return front, rest[end:]

    def _split_by_class(self) -> tuple[list[ListedLayer], list[ListedLayer]]:
        """Without their order, only a pooling and dense layers are sure."""
        layers = [layer for layer in self._layers if layer is not self._base]
        pools, dense = [it for it in layers if _pool_of(it)], [it for it in layers if it.stem == "dense"]
        front = [
            it for it in layers if _is(_SCALING, it) or it.stem == "normalization" or (not it.weights and it.inside)
        ]
        others = [layer for layer in layers if layer not in (*pools, *dense, *front)]
        if not self._base:
            others = [it for it in others if not _is(_OF_A_BASE, it) and not re.fullmatch(_BASE_CLASSES, it.stem)]
            dense = dense[2 * (self._match.convolutions - 4) :] if "ConvNeXt" in self._application.name else dense
            pools = sorted(pools, key=lambda it: "av" not in it.key)[-1:] if dense or self._pooled(pools) else []
        if others or len(pools) > 1:
            raise Unsettled((others or pools)[0].key)
        return front, [] if self._match.top_classes and not self._base else [*pools, *dense]

    def _pooled(self, pools: Sequence[ListedLayer]) -> bool:
        """Whether there are more than those of the squeeze-and-excitation blocks."""
        averages = sum("av" in pool.key for pool in pools)
        return len(pools) > averages or averages > sum(layer.stem == "multiply" for layer in self._own)

    def _pooling(self, pools: Sequence[ListedLayer]) -> str:
        if pools:
            return "max" if any("max" in pool.key for pool in pools) else "avg"
        text = f"The file does not say how {self._application.name} pools its last features. Which did the author give?"
        return self._answers.get("pooling", text, {"avg": "pooling='avg'", "max": "pooling='max'"})

    def _convnext_classes(self, head: Sequence[ListedLayer]) -> int:
        """Its top has its last normalisation after the pooling, so that is not a head like any other."""
        if self._base or not head or "ConvNeXt" not in self._application.name:
            return 0
        classes = head[-1].weights[0].shape[-1] if head[-1].weights else 0
        if head[-1].name.endswith("_head_dense") or (not head[-1].name and classes == 1000):
            return classes
        if not self._ordered:
            raise Unsettled(head[0].key)
        return 0

    def _head(self, layers: Sequence[ListedLayer]) -> Iterator[HeadLayer]:
        for layer in layers:
            shapes, name = [weight.shape for weight in layer.weights], layer.name or layer.key
            if pool := _pool_of(layer):
                yield HeadLayer(pool, {"name": name})
            elif [len(shape) for shape in shapes] in ([2], [2, 1]):
                thousand = not layer.name and layers[-1].weights[0].shape[-1] == 1000  # ImageNet's
                known = ("predictions" if layer is layers[-1] else "fc1") if thousand else name
                activation = self._activation(name, known, layer is layers[-1])
                settings = {"name": name, "units": shapes[0][1], "use_bias": len(shapes) == 2, "activation": activation}
                yield HeadLayer("Dense", settings, shapes[0][0])
            elif len(shapes) == 4 and "moving_" in layer.weights[-1].name:
                yield HeadLayer("BatchNormalization", {"name": name})
            elif not shapes and layer.stem in ("activation", "softmax"):
                activation = self._activation(name, name, layer is layers[-1])
                yield HeadLayer("Activation", {"name": name, "activation": activation})
            else:
                raise Unsettled(name)

    def _activation(self, name: str, known_as: str, last: bool) -> str:
        usual = next((activation for names, activation in _STOCK.items() if re.fullmatch(names, known_as)), "")
        text = f"A file of weights does not hold the activation of '{name}'. Which did the author give?"
        choices = {it: "none" if it == "linear" else it for it in _ACTIVATIONS[last:] + _ACTIVATIONS[:last]}
        return self._answers.get(f"activation:{name}", text, choices, usual)

    def _scale(self, blueprint: Blueprint, front: Sequence[ListedLayer]) -> None:
        name = self._application.name
        if self._application.may_scale:
            own = [
                it for it in (self._own if self._base else front) if _is(rf"{_SCALING}|(\w*prestem_)?normaliz\w+", it)
            ]
            front = [layer for layer in front if layer not in own]
            if name.startswith("EfficientNetB") and self._ordered and not self._has_normalisation():
                blueprint.unscaled = True
            elif name.startswith("EfficientNetB"):
                blueprint.imagenet_rescaling = len(own) > 2 if self._own else self._began_from_imagenet()
            elif self._own:
                blueprint.settings["include_preprocessing"] = bool(own)
            else:
                text = f"The file does not say whether {name} scales its own pixels. What did the author give it?"
                choices = {"inside": "nothing, or include_preprocessing=True", "outside": "include_preprocessing=False"}
                blueprint.settings["include_preprocessing"] = (
                    self._answers.get("preprocessing", text, choices) == "inside"
                )
        front = [it for layer in front for it in layer.inside or [layer] if not _is(_IDLE, it)]
        if other := next(
            (it for it in front if it.weights or not _is(rf"{_SCALING}|sequential\w*|.*augment.*", it)), None
        ):
            raise Unsettled(other.key)
        if front:
            text = (
                f"The file does not hold what '{front[0].name or front[0].key}' does to the pixels. What does it give?"
            )
            choices = {"none": "them as they are, as augmentation does", "0-1": "0 to 1", "signed": "-1 to 1"}
            blueprint.scaling = _SCALINGS[self._answers.get("rescaling", text, choices)]

    def _has_normalisation(self) -> bool:
        return any(re.search(r"(^|/)variance", it.name) for layer in self._layers for it in layer.weights)

    def _began_from_imagenet(self) -> bool:
        """From Keras 2.9, EfficientNet has one more Rescaling if it began from those weights. They set its variance."""
        assert self._base
        variance = next(
            (it for it in self._base.weights if re.search(r"(^|/)normalization\w*/variance", it.name)), None
        )
        if variance is None or self._saved.dialect.version < (2, 9):
            return False
        with self._saved.store.open() as file:
            return not np.all(hdf5.read(file, variance) == 1)

    def _is_frozen(self) -> bool:
        """Only then do a nested model's statistics begin before its last kernel, with its first kernel first."""
        weights = self._base.weights if self._base and self._ordered else ()
        kernels = [place for place, weight in enumerate(weights) if len(weight.shape) == 4]
        first = bool(kernels) and weights[kernels[0]].shape[2] == self._match.channels
        return first and any("moving_" in weight.name for weight in weights[: kernels[-1]])
