"""Why TensorRT refuses a node and what to do about it, in words for someone who does not program."""

from __future__ import annotations

import re
from dataclasses import dataclass

_SPLIT = "Convert runs this step on the CPU and the rest in TensorRT, with nothing for you to do."
_END = f"{_SPLIT} For a single engine, choose “End here” on a node before it."
_START = f"{_SPLIT} For a single engine, choose “Start here” on a node after it."
_SEND = f"{_SPLIT} If that is too slow, save the failed part and send it to whoever made the model."


@dataclass(frozen=True)
class Cause:
    reason: str
    advice: str = _SEND
    classic_takes: bool = False


@dataclass(frozen=True)
class Fault:
    """Why one ONNX node is in the way."""

    cause: Cause
    detail: str = ""  # the library's own words
    found_by: str = "rule"  # or "parser", or "build"
    blocking: bool = False


SUPPRESSION = Cause(
    "It drops overlapping boxes, so the number of results changes from picture to picture, and an engine's sizes "
    "must be known when it is built.",
    _END,
    classic_takes=True,
)
_SELECTS = "It keeps only some values, so the number of results depends on the data"
SELECTION = Cause(f"{_SELECTS}, and an engine's sizes must be known when it is built.", _END)
NON_ZERO = Cause(SELECTION.reason, _END, classic_takes=True)
COMPUTED_SIZE = Cause(
    "The size of its result is computed from the data, and an engine's sizes must be known when it is built.",
    f"{_SPLIT} If the size comes from an input that is really a setting, give that input a fixed value.",
)
OPEN_LOOP = Cause(
    "This loop collects a result on each turn, but how many turns it takes depends on the data.",
    f"{_SPLIT} If an input sets the number of turns, give that input a fixed value.",
)
TEXT = Cause("It works on text or on a file's bytes, and TensorRT computes only with numbers.", _START)
LIST = Cause("It works on a list or a table of tensors, which TensorRT cannot hold.")
SIGNAL = Cause("It belongs to a Fourier transform, which TensorRT does not have.", _START)
CLASSICAL = Cause(
    "It is a step of classical machine learning, such as a decision tree, and TensorRT runs only neural networks."
)
QUANTISED = Cause(
    "It was quantised for a CPU, in a form that TensorRT does not take.",
    "Convert the model as it was before it was quantised, and choose INT8 here if you need it. Otherwise this step "
    "runs on the CPU.",
)
NOBODY = Cause(
    "Neither TensorRT nor the CPU has this operation: it needs code that is not in the file.",
    "Choose “End here” on a node before it or “Start here” on a node after it, or ask whoever made the model for a "
    "file with standard operations only.",
)
CRASH = Cause("TensorRT crashes or never finishes when it is given this step.")
MISSING = Cause("TensorRT does not have this operation.")
_BY_PARSER = Cause("TensorRT has this operation, but not with these settings.")
_BY_BUILDER = Cause("TensorRT reads this step, but has no way to run it with these sizes and types.")


def missing_type(name: str) -> Cause:
    return Cause(f"It computes with {name} numbers, which TensorRT does not have.")


# What TensorRT's words mean, first match first.
_MEANINGS = {
    r"K exceeds the maximum": Cause("It picks more of the largest values than the 3,840 that TensorRT allows.", _END),
    r"out of memory|insufficient (workspace|memory)": Cause(
        "TensorRT ran out of memory on this step.",
        "Give a smaller input or batch size, or raise the memory limit. Otherwise this step runs on the CPU.",
    ),
    r"volume .*exceed|exceeds? .*(2\^31|2147483647)": Cause(
        "Its result holds more numbers than TensorRT allows in one tensor.", "Give a smaller input or batch size."
    ),
    r"outputs for MaxPool": Cause("It also reports where each maximum was, which TensorRT's pooling cannot."),
    r"antialias|transformationMode|crop_and_resize": Cause("It resizes or crops in a way that TensorRT does not have."),
    r"must be an? (initializer|constant|weight)|is_weights\(\)|build.time constant": Cause(
        "One of its settings is computed while the model runs, and TensorRT needs it fixed beforehand.",
        f"{_SPLIT} If the setting comes from an input, give that input a fixed value.",
    ),
    r"optimization profile|shape tensor|data.dependent": COMPUTED_SIZE,
    r"IRecurrenceLayer|recurrence": Cause(
        "Something in this loop changes its size from turn to turn, and TensorRT needs it to stay the same."
    ),
    r"IIfConditionalOutputLayer": Cause(
        "Its two branches give results of different sizes, which TensorRT cannot take."
    ),
    r"plugin|^false$": MISSING,
    r"must have type|unsupported (data )?type|does not support \w+ types?|invalid type": Cause(
        "TensorRT has this operation, but not for this type of number."
    ),
}
# Operators that classic TensorRT has as plugins or layers of its own, and TensorRT-RTX lacks.
_CLASSIC_ONLY = {
    "RoiAlign",
    "DeformConv",
    "ScatterElements",
    "InstanceNormalization",
    "QuantizeLinear",
    "DequantizeLinear",
}
_NOISE = re.compile(r"\w+\.cpp:\d+: (While parsing|---|ERROR)|Node name:|\[\d+\] |.*catchCudaError")


def explain(op_type: str, words: str, by_parser: bool) -> Fault:
    """The fault behind TensorRT's own words about a node."""
    detail = "\n".join(dict.fromkeys(line for line in words.splitlines() if not _NOISE.match(line)))
    cause = next(
        (cause for pattern, cause in _MEANINGS.items() if re.search(pattern, detail, re.IGNORECASE)),
        _BY_PARSER if by_parser else _BY_BUILDER,
    )
    if op_type in _CLASSIC_ONLY and cause in (MISSING, _BY_BUILDER):
        cause = Cause(cause.reason, cause.advice, classic_takes=True)
    if detail == "false":
        detail = f"The parser's check of {op_type} fails with: false"
    return Fault(cause, detail, "parser" if by_parser else "build")
