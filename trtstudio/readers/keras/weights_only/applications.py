"""Keras's applications, and which of them some weights are for."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from trtstudio.readers.keras.hdf5 import Weight
from trtstudio.readers.keras.weights import numbered
from trtstudio.readers.keras.weights_only.listing import by_owner

_TOP_CONVOLUTIONS = {"MobileNet": 1, "MobileNetV3Small": 2, "MobileNetV3Large": 2}
_PRESETS = {"caffe": r"VGG\d+|ResNet\d+", "torch": r"DenseNet\d+", "signed": ".*"}  # as preprocess_input


@dataclass(frozen=True)
class Application:
    name: str  # in keras.applications
    size: int = 224
    settings: dict[str, float] = field(default_factory=dict)

    @property
    def title(self) -> str:
        settings = ", ".join(f"{key}={value}" for key, value in self.settings.items())
        return f"{self.name}({settings})" if settings else self.name

    @property
    def may_scale(self) -> bool:
        """Whether it has layers that scale its own pixels, unless they were left out."""
        return self.name.startswith(("EfficientNet", "MobileNetV3", "ConvNeXt"))

    @property
    def preset(self) -> str:
        """The scaling that it was published with, where it does not do that itself."""
        if re.match("ConvNeXt|EfficientNet(V2)?B", self.name):
            return "torch"
        return next(preset for preset, names in _PRESETS.items() if re.fullmatch(names, self.name))


# By the number of convolutions and of the numbers in them, with no top and for colour. No two are alike.
APPLICATIONS = {
    (40, 3_662_976): Application("ConvNeXtBase"),
    (40, 7_558_848): Application("ConvNeXtLarge"),
    (40, 2_231_136): Application("ConvNeXtSmall"),
    (22, 1_885_536): Application("ConvNeXtTiny"),
    (40, 12_830_976): Application("ConvNeXtXLarge"),
    (120, 6_870_208): Application("DenseNet121"),
    (168, 12_326_080): Application("DenseNet169"),
    (200, 17_863_872): Application("DenseNet201"),
    (81, 3_965_532): Application("EfficientNetB0"),
    (115, 6_451_136): Application("EfficientNetB1", 240),
    (115, 7_633_426): Application("EfficientNetB2", 260),
    (130, 10_608_936): Application("EfficientNetB3", 300),
    (160, 17_423_416): Application("EfficientNetB4", 380),
    (194, 28_168_048): Application("EfficientNetB5", 456),
    (224, 40_511_272): Application("EfficientNetB6", 528),
    (273, 63_476_240): Application("EfficientNetB7", 600),
    (91, 5_798_096): Application("EfficientNetV2B0"),
    (111, 6_788_980): Application("EfficientNetV2B1", 240),
    (116, 8_604_798): Application("EfficientNetV2B2", 260),
    (136, 12_712_190): Application("EfficientNetV2B3", 300),
    (339, 116_721_696): Application("EfficientNetV2L", 480),
    (245, 52_566_324): Application("EfficientNetV2M", 480),
    (170, 20_023_616): Application("EfficientNetV2S", 384),
    (244, 54_245_920): Application("InceptionResNetV2", 299),
    (94, 21_751_136): Application("InceptionV3", 299),
    (27, 207_600): Application("MobileNet", settings={"alpha": 0.25}),
    (27, 807_648): Application("MobileNet", settings={"alpha": 0.5}),
    (27, 1_800_144): Application("MobileNet", settings={"alpha": 0.75}),
    (27, 3_185_088): Application("MobileNet", settings={"alpha": 1.0}),
    (52, 382_048): Application("MobileNetV2", settings={"alpha": 0.35}),
    (52, 669_136): Application("MobileNetV2", settings={"alpha": 0.5}),
    (52, 1_328_784): Application("MobileNetV2", settings={"alpha": 0.75}),
    (52, 2_189_760): Application("MobileNetV2", settings={"alpha": 1.0}),
    (52, 3_677_536): Application("MobileNetV2", settings={"alpha": 1.3}),
    (52, 4_267_840): Application("MobileNetV2", settings={"alpha": 1.4}),
    (62, 1_770_560): Application("MobileNetV3Large", settings={"alpha": 0.75}),
    (62, 2_947_552): Application("MobileNetV3Large", settings={"alpha": 1.0}),
    (46, 1_388_808): Application("MobileNetV3Large", settings={"minimalistic": True}),
    (52, 563_800): Application("MobileNetV3Small", settings={"alpha": 0.75}),
    (52, 914_896): Application("MobileNetV3Small", settings={"alpha": 1.0}),
    (34, 416_776): Application("MobileNetV3Small", settings={"minimalistic": True}),
    (268, 84_523_482): Application("NASNetLarge", 331),
    (196, 4_196_240): Application("NASNetMobile"),
    (104, 42_447_488): Application("ResNet101"),
    (104, 42_431_232): Application("ResNet101V2"),
    (155, 58_068_096): Application("ResNet152"),
    (155, 58_044_160): Application("ResNet152V2"),
    (53, 23_481_472): Application("ResNet50"),
    (53, 23_473_920): Application("ResNet50V2"),
    (13, 14_714_688): Application("VGG16"),
    (16, 20_024_384): Application("VGG19"),
    (40, 20_752_424): Application("Xception", 299),
}


@dataclass(frozen=True)
class Match:
    application: Application
    channels: int
    convolutions: int  # of the base
    top_classes: int  # of MobileNet's own top, which is made of convolutions; otherwise 0


def is_convolution(weights: Sequence[Weight]) -> bool:
    return any(len(weight.shape) == 4 for weight in weights)


def identify(weights: Sequence[Weight]) -> Match | None:
    convolutions = [own for own in by_owner(weights) if is_convolution(own)]
    if convolutions and not convolutions[0][0].name:  # the plain ones last, since a top is among those
        convolutions.sort(key=lambda own: _place(own[0]))
    spatial = {it.shape for own in convolutions for it in own if len(it.shape) == 4 and it.shape[0] > 1}
    # Any of them may be the first: a file need not keep their order, and a grouped one has fewer channels still.
    for first, top in itertools.product(sorted(spatial, key=lambda shape: (shape[2], shape)), (0, 1, 2)):
        base = convolutions[: len(convolutions) - top]
        numbers = sum(math.prod(it.shape) for own in base for it in own) + math.prod(first) // first[2] * (3 - first[2])
        application = APPLICATIONS.get((len(base), numbers))
        if application and top in (0, _TOP_CONVOLUTIONS.get(application.name)):
            return Match(application, first[2], len(base), convolutions[-1][0].shape[-1] if top else 0)
    return None


def _place(weight: Weight) -> tuple[bool, int]:
    kind, number = numbered(re.split(r"[/\\]", weight.path)[-3:][0])
    return kind == "conv2d", number
