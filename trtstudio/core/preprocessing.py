"""Chooses how images are preprocessed, from the model's files and the user's options."""

import math
import re
from dataclasses import replace

from trtstudio.core.errors import UserError
from trtstudio.core.graph import shape_text
from trtstudio.core.options import Options
from trtstudio.core.presets import OWN_UNITS, PRESETS, Preset, image_layout
from trtstudio.runtime.spec import ImagePreprocessing, TensorSpec

_DECIMAL_COMMA = re.compile(r"(?<![.\d])0,(?!100$)\d{2,}(?![.\d])|\d,\d+[;\s]+\d+,\d")


def choose_image(
    inputs: tuple[TensorSpec, ...], settled: ImagePreprocessing | None, options: Options
) -> ImagePreprocessing | None:
    """What the files settle, else the user's preset, else plain pixels for a uint8 input. Nothing is guessed."""
    require_sound_scaling(options)
    return with_white_level(_from_preset(inputs, settled, options), options.white_level)


def with_white_level(image: ImagePreprocessing | None, white_level: float | None) -> ImagePreprocessing | None:
    if white_level is None:
        return image
    if not 0 < white_level < math.inf:
        raise UserError(f"{white_level:g} is no white level. Give --white-level a number above 0, such as 4095.")
    if image is None:
        raise UserError(
            "--white-level applies only to a model that is given pictures. "
            "Leave it out, or convert the model with a picture preset (--preset)."
        )
    return replace(image, white_level=white_level)


def _from_preset(
    inputs: tuple[TensorSpec, ...], settled: ImagePreprocessing | None, options: Options
) -> ImagePreprocessing | None:
    if settled:
        if options.preset and not _scales_alike(settled, _from_preset(inputs, None, options)):
            raise UserError("This model's own files say how it wants pictures, so leave the picture preset out.")
        return replace(settled, in_engine=not (options.raw or settled.per_picture))
    layout = image_layout(inputs)
    if layout:
        layout = replace(layout, fit=options.fit or "stretch")
    source = next((spec for spec in inputs if layout and spec.name == layout.input), None)
    takes_bytes = source is not None and source.dtype == "uint8"
    if options.preset is None:
        is_plain = layout and len(inputs) == 1 and layout.channels in (1, 3) and not layout.depth
        return layout if takes_bytes and is_plain else None
    if options.preset not in PRESETS:
        raise UserError(f"There is no picture preset '{options.preset}'. Choose one of: {', '.join(PRESETS)}.")
    if layout is None or source is None:
        shapes = ", ".join(f"{spec.name} of {shape_text(spec.shape)}" for spec in inputs)
        raise UserError(
            f"A picture preset needs just one input with the shape of a picture or a volume, and the model takes "
            f"{shapes}. Leave it out."
        )
    preset = chosen_preset(options, layout.channels)
    if takes_bytes and (preset.scale != 1 or any(preset.mean) or set(preset.deviation) != {1} or preset.per_picture):
        raise UserError("This model takes pixels as they are, from 0 to 255. Leave the picture preset out.")
    in_engine = not (options.raw or preset.per_picture) and source.dtype == "float32" and len(source.opt_shape) == 4
    return replace(
        layout,
        scale=preset.scale,
        mean=preset.mean,
        deviation=preset.deviation,
        bgr=preset.bgr,
        per_picture=preset.per_picture,
        in_engine=in_engine,
    )


def _scales_alike(one: ImagePreprocessing, other: ImagePreprocessing | None) -> bool:
    names = "scale", "mean", "deviation", "bgr", "per_picture"
    return all(getattr(one, name) == getattr(other, name, None) for name in names)


def chosen_preset(options: Options, channels: int) -> Preset:
    """With the user's channel order, numbers and inversion."""
    preset = PRESETS[options.preset or ""]
    taken = "grey" if channels == 1 else f"{channels} channels"
    if channels != 3 and (len(preset.mean) > 1 or preset.bgr):
        raise UserError(f"The preset '{options.preset}' is for colour, and the model takes {taken}. Choose another.")
    if options.channel_order and (options.channel_order == "bgr") != preset.bgr:
        if channels != 3:
            raise UserError(f"Blue first is for colour, and the model takes {taken}. Leave the channel order out.")
        preset = replace(preset, bgr=not preset.bgr, mean=preset.mean[::-1], deviation=preset.deviation[::-1])
    for name, numbers in (("mean", options.mean), ("deviation", options.deviation)):
        if len(numbers) not in (0, 1, channels):
            each = f", or {channels} with one for each channel" * (channels > 1)
            raise UserError(f"The {name} has {len(numbers)} numbers, and the model takes {taken}. Give one{each}.")
    preset = replace(preset, mean=options.mean or preset.mean, deviation=options.deviation or preset.deviation)
    if own := preset.per_picture:
        low, high = options.percentiles or own.percentiles or (0, 0)
        ends = (100 - high, 100 - low) if options.invert else (low, high)
        own = replace(own, percentiles=own.percentiles and ends, by_channel=own.by_channel and channels > 1)
        preset = replace(preset, per_picture=own)
    if not options.invert:
        return preset
    white = float(bool(own.percentiles)) if own else 255 * preset.scale
    return replace(preset, scale=-preset.scale, mean=tuple(mean - white for mean in preset.mean))


def parse_numbers(text: str) -> tuple[float, ...]:
    """Also as they are pasted from code, in brackets."""
    parts = re.split(r"[,;\s]+", text.strip("[]() \t")) if text.strip() else []
    try:
        numbers = tuple(map(float, filter(None, parts)))
    except ValueError:
        numbers = (math.nan,)
    if not all(map(math.isfinite, numbers)) or _DECIMAL_COMMA.search(text):
        raise UserError(f"'{text}' is no list of numbers. Write it with decimal points, as in 0.485, 0.456, 0.406.")
    return numbers


def require_sound_scaling(options: Options) -> None:
    """All that can be told without the model."""
    mean, deviation, ends = options.mean, options.deviation, options.percentiles
    if (mean or deviation) and options.preset not in OWN_UNITS:
        raise UserError(
            "Say which pixels your mean and deviation are for: --preset 0-1 if training first divided them by 255, "
            "or else --preset 0-255."
        )
    if ends and options.preset != "percentiles":
        raise UserError("--percentiles goes with --preset percentiles.")
    if (options.channel_order or options.invert) and options.preset is None:
        raise UserError("--channel-order and --invert go with a --preset, such as 0-255 for pixels as they are.")
    if ends and not (len(ends) == 2 and 0 <= ends[0] < 50 < ends[1] <= 100):
        raise UserError("Give a low and a high percentile, out of 100, as in 1, 99.8.")
    if any(own <= 0 for own in deviation):
        raise UserError("A deviation is above 0. Give the number that training divided by.")
    if not (mean or deviation):
        return
    if OWN_UNITS[options.preset or ""] == 1:
        if max(map(abs, (*mean, *deviation))) > 1:
            raise UserError(
                "A mean or a deviation above 1 is not that of pixels from 0 to 1. "
                "If your numbers are for pixels from 0 to 255, choose those (--preset 0-255)."
            )
    elif any(0 < max(map(abs, numbers), default=0) < 1 for numbers in (mean, deviation)):
        raise UserError(
            "A mean or a deviation under 1 is not that of pixels from 0 to 255. "
            "If training first divided the pixels by 255, choose pixels from 0 to 1 (--preset 0-1)."
        )
    elif max(mean, default=0) > 255:
        raise UserError(
            f"A mean of {max(mean):g} is not that of pixels from 0 to 255. For pictures of more than 8 bits, divide "
            "your mean and deviation by their white level, and choose pixels from 0 to 1 (--preset 0-1)."
        )
