"""Darknet's grids as other frameworks keep them: bare convolutions, with no word of their anchors.

`Head.layout` is "last" for N x H x W x (anchors x values), with or without an axis for the anchors, or "first".
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import onnx

from trtstudio.core.errors import OpenQuestion, UserError
from trtstudio.core.findings import Change, Head, Question, choice_question
from trtstudio.core.options import Options
from trtstudio.core.presets import image_layout
from trtstudio.ir.lowered import Lowered
from trtstudio.ir.provenance import sources_of
from trtstudio.ir.shapes import Shapes
from trtstudio.rewrite.heads import darknet
from trtstudio.rewrite.heads.base import Cells, DecodeBuilder, HeadKind
from trtstudio.runtime.spec import Array, Arrays, Detector, ImagePreprocessing, has_ranges


class _Version(NamedTuple):
    words: str
    anchors: str
    scales: tuple[float, ...] = (1,)  # of each grid's offsets, from the finest; the last goes for the rest
    skips_first: bool = False  # the finer grid has anchors 1, 2 and 3, as the published cfg does
    squares: bool = False  # sizes are a squared sigmoid, not an exponential


_V3 = "10,13, 16,30, 33,23, 30,61, 62,45, 59,119, 116,90, 156,198, 373,326"
_V4 = "12,16, 19,36, 40,28, 36,75, 76,55, 72,146, 142,110, 192,243, 459,401"
_TINY = "10,14, 23,27, 37,58, 81,82, 135,169, 344,319"
_FULL_SIZE = {
    "v3": _Version("YOLOv3", _V3),
    "v4": _Version("YOLOv4", _V4, (1.2, 1.1, 1.05)),
    "v5": _Version("YOLOv5, YOLOv7 or Scaled-YOLOv4", _V3, (2,), squares=True),
}
_TWO_GRIDS = {
    "v3": _Version("tiny YOLOv3 with the masks 0,1,2 and 3,4,5, as in YOLOv3-TF2", _TINY),
    "v3-123": _Version("tiny YOLOv3 with the masks 1,2,3 and 3,4,5, as in keras-yolo3", _TINY, skips_first=True),
    "v4": _Version("tiny YOLOv4 with the masks 1,2,3 and 3,4,5, as published", _TINY, (1.05,), skips_first=True),
    "v4-012": _Version("tiny YOLOv4 with the masks 0,1,2 and 3,4,5", _TINY, (1.05,)),
}
_STRIDES = (4, 8, 16, 32, 64, 128)
_REARRANGE = ("Identity", "Transpose", "Reshape", "Pad")


class _YoloGrid(NamedTuple):
    stride: int
    output: str
    layout: str
    shape: tuple[int, ...]  # after the batch

    @property
    def channels(self) -> int:
        return self.shape[0] if self.layout == "first" else int(np.prod(self.shape[2:]))


def recognise(lowered: Lowered, options: Options) -> None:
    answer = options.values.get("yolo")
    if answer == "none" or options.task not in (None, "detect"):
        return
    image = lowered.image or image_layout(lowered.inputs)
    grids = _grids(lowered, image) if image else []
    each = len(options.anchors) // 2 // max(len(grids), 1) or 3
    is_yolo = bool(grids) and any(grids[0].channels % n == 0 and grids[0].channels // n > 5 for n in (3, each))
    is_free = has_ranges(lowered.inputs, from_axis=1)
    if not (image and is_yolo) or is_free:
        if not (options.anchors or answer):
            return
        raise UserError(
            "Boxes are decoded at one picture size, so give the input one (--input 1x416x416x3)."
            if is_yolo
            else "Anchors are for a YOLO that ends in its bare grids, and this model does not. Leave them out, or end "
            "the model at the last convolution of each grid (--output NAME)."
        )
    version = _version(lowered, grids, options)
    anchors = _anchors(options.anchors, grids, version, image)
    classes = grids[0].channels // anchors.shape[1] - 5
    made = {name: node for node in lowered.model.graph.node for name in node.output}
    lowered.heads = tuple(
        Head(
            next(iter(sources_of(made[grid.output])), grid.output),
            grid.output,
            "keras_yolo",
            classes,
            tuple((width, height) for width, height in own.tolist()),
            version.scales[min(place, len(version.scales) - 1)],
            version.squares,
            layout=grid.layout,
            numbers={"shape": grid.shape},
        )
        for place, (grid, own) in enumerate(zip(grids, anchors, strict=True))
    )
    lowered.detector = Detector(classes)
    nodes = tuple(head.node for head in lowered.heads)
    lowered.changes.append(Change(f"Decoded its grids as {version.words}.", nodes))
    if not (lowered.image or options.preset) and _starts_with_convolution(lowered.model.graph, image.input):
        _scale_as_darknet(lowered, image, options)


def _grids(lowered: Lowered, image: ImagePreprocessing) -> list[_YoloGrid]:
    """From the finest, if every output is a convolution's own result, each at another stride."""
    graph = lowered.model.graph
    made = {name: node for node in graph.node for name in node.output}
    if len(lowered.inputs) > 1 or len(graph.output) < 2 or not all(_is_bare(made, it.name) for it in graph.output):
        return []
    shapes, grids = Shapes(lowered.model, {spec.name: spec.opt_shape for spec in lowered.inputs}), []
    for value in graph.output:
        shape = tuple(size or 0 for size in (shapes[value.name].shape or ())[1:])
        forms: dict[str, tuple[int, ...]] = {"first": shape[1:]} if image.channels_first and len(shape) == 3 else {}
        forms |= {"last": shape[:2]} if len(shape) in (3, 4) else {}
        found = [
            _YoloGrid(stride, value.name, layout, shape)
            for layout, sizes in forms.items()
            for stride in _STRIDES
            if sizes == (image.height / stride, image.width / stride)
        ]
        grids += found[:1]
    is_pyramid = len({grid.stride for grid in grids}) == len(graph.output)
    return sorted(grids) if is_pyramid and len({grid.channels for grid in grids}) == 1 else []


def _is_bare(made: Mapping[str, onnx.NodeProto], tensor: str) -> bool:
    while node := made.get(tensor):
        adds_bias = node.op_type == "Add" and not _is_bare(made, node.input[1])
        if node.op_type not in _REARRANGE and not adds_bias:
            return node.op_type == "Conv"
        tensor = node.input[0]
    return False


def _version(lowered: Lowered, grids: Sequence[_YoloGrid], options: Options) -> _Version:
    """The user's answer or, for a model with its channels last, the version whose own anchors she gave."""
    versions = _TWO_GRIDS if len(grids) == 2 else _FULL_SIZE
    choices = {name: version.words for name, version in versions.items()} | {"none": "no YOLO: plain numbers"}
    text = "Its outputs are a YOLO's grids. The file does not say which version's formula makes boxes of them."
    question = choice_question("yolo", text, choices)
    if (answer := options.values.get("yolo")) and answer not in versions:
        raise UserError(f"'{answer}' is not an answer for 'yolo'. Give {question.flag}.")
    if not answer and len(grids) == 3 and grids[0].layout == "last":
        answer = next((name for name, it in versions.items() if options.anchors == _numbers(it.anchors)), None)
    questions = [] if answer else [question]
    if not options.anchors:
        has_mish = any(node.op_type in ("Mish", "Softplus") for node in lowered.model.graph.node)
        usual = versions[answer or ("v4" if has_mish else "v3")].anchors
        text = (
            "The file does not hold the YOLO's anchor boxes. Give those that it was trained with, which are often in a "
            "file such as yolo_anchors.txt. The ones proposed are the standard ones."
        )
        questions.append(Question("anchors", "", text, f"--anchors {usual.replace(' ', '')}", usual))
    if questions:
        raise OpenQuestion(*questions)
    return versions[answer or ""]


def _numbers(text: str) -> tuple[float, ...]:
    return tuple(map(float, text.split(",")))


def _anchors(given: Sequence[float], grids: Sequence[_YoloGrid], version: _Version, image: ImagePreprocessing) -> Array:
    """Grids x anchors x 2, in pixels. They may be given as fractions of the input, or in each grid's own cells."""
    each, odd = divmod(len(given), 2 * len(grids))
    if odd or grids[0].channels % each or grids[0].channels // each < 6:
        raise UserError(
            f"{len(given) // 2} anchors do not fit {len(grids)} grids of {grids[0].channels} channels. "
            f"Give the ones that the model was trained with: usually 3 for each grid, so {3 * len(grids)}."
        )
    anchors = np.reshape(given, (len(grids), each, 2))
    if anchors.max() < 2:
        anchors = anchors * (image.width, image.height)
    elif anchors.max() < grids[-1].stride and (anchors % 1).any():
        return np.asarray(anchors * np.reshape([grid.stride for grid in grids], (-1, 1, 1)))
    anchors = anchors[np.argsort(anchors.prod(2).sum(1))]  # some repositories list the coarsest grid's first
    if version.skips_first:
        anchors[0] = anchors.reshape(-1, 2)[1 : each + 1].copy()
    return anchors


def _starts_with_convolution(graph: onnx.GraphProto, tensor: str) -> bool:
    """A model that scales its own pixels starts otherwise."""
    for node in graph.node:
        if tensor in node.input and node.op_type != "Shape":
            if node.op_type not in _REARRANGE:
                return node.op_type == "Conv"
            tensor = node.output[0]
    return False


def _scale_as_darknet(lowered: Lowered, image: ImagePreprocessing, options: Options) -> None:
    fit = options.fit or "letterbox"
    lowered.image = replace(image, scale=1 / 255, fit=fit, resize="bicubic" if fit == "letterbox" else "opencv")
    fitted = {"letterbox": "letterboxed", "stretch": "stretched", "crop": "cropped"}[fit]
    text = f"Pictures are {fitted}, with pixels from 0 to 1, as is usual for a YOLO. --fit and --preset change that."
    lowered.changes.append(Change(text))


def _as_darknet(head: Head) -> tuple[int, int, int]:
    first, second, *rest = map(int, head.numbers["shape"])
    return (first, second, rest[0]) if head.layout == "first" else (int(np.prod(rest)), first, second)


def decode(graph: DecodeBuilder, heads: Sequence[Head], image: ImagePreprocessing, detector: Detector) -> Cells:
    turned = []
    for head in heads:
        channels, height, width = sizes = _as_darknet(head)
        tensor = graph.op("Sigmoid", head.output) if head.new_coords else head.output
        if head.layout == "last":
            tensor = graph.op("Transpose", graph.reshape(tensor, height, width, channels), perm=[0, 3, 1, 2])
        graph.declare(tensor, sizes)
        turned.append(replace(head, output=tensor))
    return darknet.decode(graph, turned, image, detector)


def reference(outputs: Arrays, heads: Sequence[Head], image: ImagePreprocessing, detector: Detector) -> Array:
    turned = {}
    for head in heads:
        raw = 0.5 + 0.5 * np.tanh(outputs[head.output] / 2) if head.new_coords else outputs[head.output]
        turned[head.output] = np.moveaxis(raw.reshape(*raw.shape[:3], -1), 3, 1) if head.layout == "last" else raw
    return darknet.reference(turned, heads, image, detector)


KIND = HeadKind(decode, reference, recognise)
