"""What the names in a Lambda stand for."""

from __future__ import annotations

import math
import re
import shlex
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from trtstudio.readers.keras.context import Context
from trtstudio.readers.keras.failures import Unreadable
from trtstudio.readers.keras.operations.table import exists, find
from trtstudio.readers.keras.tensors.tensor import Tensor

# The names that everyone imports these libraries under. The last of them in a path decides.
_LIBRARIES = {
    **dict.fromkeys(("tf", "tensorflow", "ktf", "nn", "math_ops", "array_ops", "nn_ops", "imagenet_utils"), "tf"),
    **dict.fromkeys(("K", "k", "KB", "kb", "backend", "activations", "keras", "tf_keras"), "K"),
    **dict.fromkeys(("np", "numpy", "math"), "np"),
    "ops": "ops",
}
_PASSAGES = {"compat", "v1", "v2", "python", "src", "linalg", "dtypes", "core", "__operators__", "applications"}
_NOT_IN_A_PATH = {"tf", "tensorflow", "ktf", "python", "array_ops"}
_CONSTANTS = {"pi": math.pi, "e": math.e, "inf": math.inf, "newaxis": None}
_PYTHON_NAMES = {
    "True": True,
    "False": False,
    "None": None,
    "Ellipsis": ...,
    "int": "int32",
    "float": "float32",
    "bool": "bool",
}
_PIXEL_SCALINGS = {
    "caffe": r"vgg1[69]|resnet(50)?",
    "tf": r"inception\w*|xception|mobilenet(_v2)?|resnet_v2|nasnet",
    "torch": "densenet",
}


def global_value(path: str, context: Context) -> Any:
    if path in context.values:
        context.used.add(path)
        return context.values[path]
    root, *rest = path.split(".")
    if not rest and path in _PYTHON_NAMES:
        return _PYTHON_NAMES[path]
    if not rest and exists("builtins", path):
        return find("builtins", path, context)
    if root not in _LIBRARIES or not rest:
        advice = f"If '{path}' is a number or a list, give its value (--set {shlex.quote(f'{path}=VALUE')})."
        raise Unreadable(
            f"It uses the name '{path}' from its author's program, which the file does not hold.", advice=advice
        )
    *middle, name = rest
    if name in _CONSTANTS:
        return _CONSTANTS[name]
    if re.fullmatch(r"(u?int|b?float|complex)\d+|bool", name):
        return name
    if middle[-1:] == ["ResizeMethod"]:
        return name.lower().removesuffix("_neighbor")
    if name == "preprocess_input" and middle:
        for mode, applications in _PIXEL_SCALINGS.items():
            if re.fullmatch(applications, middle[-1]):
                return partial(find("tf", name, context), mode=mode)
    library = _library(root, middle)
    if (library, name) == ("K", "hard_sigmoid") and "activations" not in path:  # Keras 3 kept the back end's as it was
        context = replace(context, dialect=replace(context.dialect, version_text="2.15"))
    if library in ("tf", "image") and (api := {"v1", "v2"}.intersection(middle)):  # tf.compat settles the meaning
        context = replace(context, api=api.pop())
    return find(library, name if library else "", context, path, _own_path(library, root, middle, name))


def _own_path(library: str, root: str, middle: list[str], name: str) -> str:
    """Where the library itself has the function."""
    if library in ("K", "ops"):
        return f"{library}.{name}"
    if _LIBRARIES[root] != "tf":
        return f"ops.{name}" if "ops" in (root, *middle) else ""
    inner = [part.replace("nn_ops", "nn").replace("math_ops", "math") for part in (root, *middle)]
    return ".".join(["tf", *(part for part in inner if part not in _NOT_IN_A_PATH), name])


def _library(root: str, middle: list[str]) -> str:
    """Empty for a part of a library that we have nothing of."""
    library = _LIBRARIES[root]
    for part in middle:
        if part in ("nn", "math", "numpy", "activations") and library == "ops":
            continue
        if part == "image":
            library = "image" if library == "tf" else library
        elif part in _LIBRARIES:
            library = "tf" if part == "math" else _LIBRARIES[part]
        elif part not in _PASSAGES:
            return ""
    return library


def attribute(owner: Any, name: str, context: Context) -> Any:
    shaped = isinstance(owner, Tensor | np.ndarray)
    match name:
        case "shape" | "_keras_shape" if shaped:
            return list(owner.shape)
        case "get_shape" if shaped:
            return lambda: list(owner.shape)
        case "dtype" if shaped:
            return str(owner.dtype)
        case "ndim" if shaped:
            return len(owner.shape)
        case "T" if shaped:
            return find("tf", "transpose", context)(owner)
        case "astype" | "reshape" | "sum" | "mean" | "max" | "min" if shaped:
            return partial(find("np", name.replace("astype", "cast"), context), owner)
        case "as_list" if isinstance(owner, list):
            return lambda: owner
        case "rank" | "ndims" if isinstance(owner, list):
            return len(owner)
        case "value" if not shaped:  # of one of TensorFlow 1's sizes
            return owner
    raise Unreadable(f"It uses '.{name}' of a value, which is not supported.")
