"""Keras 1's names for layers and settings, as Keras 2 has them."""

from __future__ import annotations

import re
from typing import Any

_SETTINGS = {
    "nb_filter": "filters",
    "filter_length": "kernel_size",
    "subsample": "strides",
    "subsample_length": "strides",
    "stride": "strides",
    "pool_length": "pool_size",
    "atrous_rate": "dilation_rate",
    "border_mode": "padding",
    "bias": "use_bias",
    "inner_activation": "recurrent_activation",
    "length": "size",
    "input_dtype": "dtype",
}
_KERNEL_SIZES = (("nb_row", "nb_col"), ("kernel_dim1", "kernel_dim2", "kernel_dim3"))
_FORMATS = {"th": "channels_first", "tf": "channels_last"}
_SIDES = (("top_pad", "bottom_pad"), ("left_pad", "right_pad"))


def modern_kind(kind: str) -> str:
    renamed = {"Deconvolution2D": "Conv2DTranspose", "TimeDistributedDense": "Dense"}.get(kind, kind)
    return re.sub(r"^(?:Atrous)?(Separable)?Convolution(?=\dD$)", r"\1Conv", renamed)


def modern_settings(kind: str, old: dict[str, Any]) -> dict[str, Any]:
    config = {
        _SETTINGS.get(key, key): value for key, value in old.items() if key != "dtype" or "input_dtype" not in old
    }
    if "output_dim" in config and kind != "Embedding":
        config["units"] = config.pop("output_dim")
    if "dim_ordering" in config:
        config["data_format"] = _FORMATS[config.pop("dim_ordering")]
    for keys in _KERNEL_SIZES:
        if keys[0] in config:
            config["kernel_size"] = [config.pop(key) for key in keys]
    if kind in ("LSTM", "GRU", "ConvLSTM2D"):
        config["gates_apart"] = config.get("consume_less") != "gpu" or kind == "ConvLSTM2D"
    if kind.startswith("ZeroPadding"):
        config["padding"] = _padding(kind, config["padding"])
    return config


def _padding(kind: str, padding: Any) -> Any:
    if isinstance(padding, dict):
        pairs = [[padding.get(side, 0) for side in sides] for sides in _SIDES]
        return pairs[1] if kind == "ZeroPadding1D" else pairs
    return [padding[:2], padding[2:]] if kind == "ZeroPadding2D" and len(padding) == 4 else padding
