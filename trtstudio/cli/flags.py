"""The flags that stand for the fields of Options and Machine, declared once for every command that takes them."""

import functools
import inspect
import math
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from trtstudio.core.anchors import parse_anchors
from trtstudio.core.errors import UserError
from trtstudio.core.options import (
    Backend,
    ChannelOrder,
    CudaLibrary,
    InputShape,
    Machine,
    Options,
    Overflow,
    Precision,
    Target,
    parse_size,
)
from trtstudio.core.preprocessing import parse_numbers
from trtstudio.core.presets import AUTO, PRESETS
from trtstudio.runtime.spec import Fit, TaskKind

_MODEL, _IMAGES, _BUILD, _MACHINE = "The model", "Pictures", "The engine", "This computer"


def _flag(panel: str, name: str, text: str, metavar: str | None = None, **more: Any) -> Any:
    return typer.Option(name, help=text, metavar=metavar, rich_help_panel=panel, **more)


def _pairs(flag: str, texts: list[str] | None) -> dict[str, str]:
    pairs = [text.rpartition("=") for text in texts or ()]
    if not all(name and value for name, _, value in pairs):
        raise typer.BadParameter("Write it as NAME=VALUE.", param_hint=flag)
    return {name: value for name, _, value in pairs}


def machine_flags(
    gpu: Annotated[int, _flag(_MACHINE, "--gpu", "Which GPU, from 0.", "N", min=0)] = 0,
    backend: Annotated[Backend, _flag(_MACHINE, "--backend", "TensorRT-RTX or classic TensorRT.")] = "auto",
    cuda: Annotated[CudaLibrary, _flag(_MACHINE, "--cuda", "The library for GPU memory.")] = "auto",
    memory_limit: Annotated[
        int | None, _flag(_MACHINE, "--memory-limit", "Most GPU memory for weights, context and buffers.", "MB", min=1)
    ] = None,
) -> Machine:
    return Machine(gpu, backend, cuda, memory_limit)


def option_flags(
    inputs: Annotated[
        list[str] | None,
        _flag(
            _MODEL,
            "--input",
            "An input's whole shape, such as 1x224x224x3. A size may be a range, least:usual:most. "
            "A NAME inside the graph cuts there. Repeats.",
            "[NAME=]SHAPE",
        ),
    ] = None,
    outputs: Annotated[list[str] | None, _flag(_MODEL, "--output", "Cut the graph here. Repeats.", "NAME")] = None,
    batch: Annotated[
        str | None,
        _flag(_MODEL, "--batch", "A free batch size, or a range such as 1:8:32. Default: auto.", "N"),
    ] = None,
    values: Annotated[
        list[str] | None, _flag(_MODEL, "--set", "Fix an input to a value, or answer a choice.", "NAME=VALUE")
    ] = None,
    treat: Annotated[
        list[str] | None,
        _flag(_MODEL, "--treat", "Read an unknown Keras layer or activation as a standard one.", "OWN=STANDARD"),
    ] = None,
    custom_code: Annotated[
        Path | None,
        _flag(
            _MODEL, "--custom-code", "RUN this file or notebook, which defines the model or its own layers.", "FILE.py"
        ),
    ] = None,
    trust_code: Annotated[
        bool, _flag(_MODEL, "--trust-code", "RUN any code in the model's own files. Only if you trust their source.")
    ] = False,
    anchors: Annotated[
        str, _flag(_MODEL, "--anchors", "A YOLO's anchor boxes in pixels, or a text file of them.", "W,H,W,H...")
    ] = "",
    classes: Annotated[int | None, _flag(_MODEL, "--classes", "Replace a cfg's class count.", "N", min=1)] = None,
    task: Annotated[TaskKind | None, _flag(_MODEL, "--task", "What the outputs mean.")] = None,
    names: Annotated[Path | None, _flag(_MODEL, "--names", "The names of the classes, one a line.", "FILE")] = None,
    raw: Annotated[bool, _flag(_IMAGES, "--raw", "Keep the source's own inputs and outputs.")] = False,
    preset: Annotated[
        str | None,
        _flag(_IMAGES, "--preset", f"How pixels were scaled in training: {', '.join(PRESETS)}. auto finds it.", "NAME"),
    ] = None,
    mean: Annotated[
        str, _flag(_IMAGES, "--mean", "Your own mean, in the unit of --preset 0-1 or 0-255.", "X[,X,X]")
    ] = "",
    deviation: Annotated[str, _flag(_IMAGES, "--deviation", "Your own deviation, in that unit.", "X[,X,X]")] = "",
    percentiles: Annotated[
        str, _flag(_IMAGES, "--percentiles", "For --preset percentiles, in place of 1,99.8.", "LOW,HIGH")
    ] = "",
    channel_order: Annotated[
        ChannelOrder | None, _flag(_IMAGES, "--channel-order", "Red or blue first, in place of the preset's.")
    ] = None,
    invert: Annotated[bool, _flag(_IMAGES, "--invert", "Swap dark and light, as for ink on paper.")] = False,
    fit: Annotated[Fit | None, _flag(_IMAGES, "--fit", "How a picture is brought to the model's size.")] = None,
    white_level: Annotated[
        float | None, _flag(_IMAGES, "--white-level", "White in a 16-bit or float picture, such as 4095.", "X")
    ] = None,
    score_threshold: Annotated[
        float | None, _flag(_IMAGES, "--score-threshold", "Least score of a detection.", "X", min=0, max=1)
    ] = None,
    iou_threshold: Annotated[
        float | None, _flag(_IMAGES, "--overlap-threshold", "Overlap above which two boxes are one.", "X", min=0, max=1)
    ] = None,
    precision: Annotated[Precision, _flag(_BUILD, "--precision", "auto keeps the fastest that passes.")] = "auto",
    overflow: Annotated[Overflow, _flag(_BUILD, "--overflow", "What runs the layers that overflow FP16.")] = "auto",
    search_minutes: Annotated[
        float, _flag(_BUILD, "--search-minutes", "Take this much longer to find a faster engine.", "MINUTES", min=0)
    ] = 0,
    samples: Annotated[
        list[Path] | None, _flag(_BUILD, "--samples", "Your own inputs, or a folder of them. Repeats.", "PATH")
    ] = None,
    labelled_data: Annotated[
        Path | None, _flag(_BUILD, "--data", "Labelled data, on which each precision's accuracy is measured.", "PATH")
    ] = None,
    labels: Annotated[Path | None, _flag(_BUILD, "--labels", "Its labels, if they are not beside it.", "PATH")] = None,
    max_drop: Annotated[
        float, _flag(_BUILD, "--max-drop", "Most points of accuracy that an engine may lose.", "POINTS", min=0, max=100)
    ] = Options.max_drop,
    keep_samples: Annotated[bool, _flag(_BUILD, "--keep-samples", "Keep your samples in the export.")] = False,
    no_timing: Annotated[bool, _flag(_BUILD, "--no-timing", "Skip the timing.")] = False,
    accept_mismatch: Annotated[bool, _flag(_BUILD, "--accept-mismatch", "Export even if the answers differ.")] = False,
    target: Annotated[Target, _flag(_BUILD, "--target", "Any RTX card, this GPU alone, Turing, or a DLA.")] = "rtx",
    machine: Machine = Machine(),  # noqa: B008
) -> Options:
    if preset not in (None, AUTO, *PRESETS):
        raise typer.BadParameter(f"Choose one of: {', '.join((AUTO, *PRESETS))}.", param_hint="--preset")
    if math.isnan(max_drop):
        raise typer.BadParameter("Give a number of points, such as 0.5.", param_hint="--max-drop")
    if not math.isfinite(search_minutes):
        raise typer.BadParameter("Give a number of minutes, such as 5.", param_hint="--search-minutes")
    if labelled_data is None and (labels or max_drop != Options.max_drop):
        raise typer.BadParameter("It needs labelled data: add --data PATH.", param_hint="--labels or --max-drop")
    try:
        shapes = tuple(map(InputShape.parse, inputs or ()))
        batch_size = None if not batch or batch == "auto" else parse_size(batch)
        means, deviations, ends = map(parse_numbers, (mean, deviation, percentiles))
        anchor_sizes = parse_anchors(anchors) if anchors else ()
    except UserError as error:
        raise typer.BadParameter(str(error)) from error
    return Options(
        inputs=shapes,
        outputs=tuple(outputs or ()),
        batch=batch_size,
        values=_pairs("--set", values),
        treat=_pairs("--treat", treat),
        custom_code=custom_code,
        trust_code=trust_code,
        anchors=anchor_sizes,
        classes=classes,
        task=task,
        names=names,
        raw=raw,
        preset=preset,
        mean=means,
        deviation=deviations,
        percentiles=ends,
        channel_order=channel_order,
        invert=invert,
        fit=fit,
        white_level=white_level,
        score_threshold=score_threshold,
        iou_threshold=iou_threshold,
        precision=precision,
        overflow=overflow,
        search_minutes=search_minutes,
        samples=tuple(samples or ()),
        labelled_data=labelled_data,
        labels=labels,
        max_drop=max_drop,
        keep_samples=keep_samples,
        timing=not no_timing,
        accept_mismatch=accept_mismatch,
        target=target,
        machine=machine,
    )


def _expanding(
    name: str, make: Callable[..., Any], without: tuple[str, ...] = ()
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """A decorator that offers the flags of `make` in place of a command's parameter `name`."""
    flags = {key: flag for key, flag in inspect.signature(make).parameters.items() if key not in without}

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(command)
        def expanded(**given: Any) -> Any:
            made = make(**{flag: given.pop(flag) for flag in flags})
            return command(**given, **{name: made})

        own = [parameter for parameter in inspect.signature(command).parameters.values() if parameter.name != name]
        parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in (*own, *flags.values())]
        expanded.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        expanded.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return expanded

    return decorate


with_machine = _expanding("machine", machine_flags)
with_options = _expanding("options", with_machine(option_flags))
