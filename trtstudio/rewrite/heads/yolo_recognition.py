"""Recognises a model of Ultralytics or YOLOv5 in any reader's graph, with or without its metadata."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from trtstudio.core.errors import OpenQuestion, UserError
from trtstudio.core.findings import Change, Head, Question
from trtstudio.core.options import Options
from trtstudio.core.preprocessing import choose_image
from trtstudio.core.presets import AUTO, image_layout
from trtstudio.ir.builder import tensor_spec
from trtstudio.ir.graph import needed_nodes
from trtstudio.ir.lowered import FOREIGN_DOMAIN, Lowered
from trtstudio.ir.provenance import all_nodes, sources_of
from trtstudio.ir.shapes import Shapes
from trtstudio.rewrite.heads import yolo_outputs
from trtstudio.rewrite.heads.yolo_metadata import YoloMetadata, read_metadata
from trtstudio.rewrite.prune import prune
from trtstudio.runtime.runners.onnxruntime import OnnxRunner
from trtstudio.runtime.skeleton import PERSON
from trtstudio.runtime.spec import PROTOTYPES, Array, Detector, ImagePreprocessing

GREY = 114
_BOX_TASKS = ("detect", "segment", "pose", "obb")
_MOST_RANKED = 1000
_IMAGENET: dict[str, Any] = {"mean": (0.485, 0.456, 0.406), "deviation": (0.229, 0.224, 0.225)}
_SCALING = Question(
    "preset",
    "",
    "This model's outputs are laid out as a YOLO's, but the file does not say how it wants its pixels. "
    "Ultralytics and YOLOv5 take them from 0 to 1.",
    "--preset 0-1 or another preset, or --raw to keep the outputs as they are",
    "0-1",
)
_NOTHING = YoloMetadata("", (), (), (), (), False, {})


def recognise(lowered: Lowered, options: Options) -> None:
    image, model = image_layout(lowered.inputs), lowered.model
    if not image or len(lowered.inputs) > 1 or len(lowered.inputs[0].opt_shape) != 4 or lowered.image:
        return
    if lowered.inputs[0].dtype != "float32" or any(node.domain == FOREIGN_DOMAIN for node in all_nodes(model.graph)):
        return
    image = replace(image, scale=1 / 255, fit=options.fit or "letterbox", resize="opencv", fill=(GREY,))
    metadata, shapes = read_metadata(model), [tensor_spec(value).shape or () for value in model.graph.output]
    if metadata and (metadata.task == "classify" or [len(shape) for shape in shapes] == [2]):
        lowered.image = _for_classifying(image, metadata, options)
        if shapes[0][1:] == (len(metadata.labels),):
            lowered.labels, lowered.declared_task = metadata.labels, "classify"
        return
    is_named = image.input == "images" and model.graph.output[0].name in ("output0", "output")
    if metadata and metadata.task in ("semantic", "depth"):
        is_depth = metadata.task == "depth"
        image = replace(image, sees_whole=True, fit=options.fit or ("stretch" if is_depth else "letterbox"))
        if not (is_depth or options.outputs):
            lowered.labels, lowered.declared_task = _with_background(metadata.labels), "segment"
    elif any(len(shape) == 3 for shape in shapes):
        _Reading(lowered, image, metadata or _NOTHING, bool(metadata) or is_named).find_head()
    if not (lowered.detector or metadata):
        return
    if not lowered.detector and metadata and metadata.task in _BOX_TASKS and not options.outputs:
        text = "This is a detector of Ultralytics, but its outputs have no form that is known, so they are not decoded."
        lowered.changes.append(Change(text, warning=True))
    if lowered.heads and lowered.heads[0].numbers.get("stretched"):
        image = replace(image, fit=options.fit or "stretch")
    if options.preset == AUTO:
        return
    if options.preset and (chosen := choose_image(lowered.inputs, None, options)):
        image = replace(chosen, fit=image.fit, resize=image.resize, fill=image.fill, sees_whole=image.sees_whole)
    elif not (metadata or is_named):
        raise OpenQuestion(_SCALING)
    lowered.image = image
    if metadata and lowered.detector and len(metadata.labels) == lowered.detector.classes:
        lowered.labels = metadata.labels


def _with_background(labels: tuple[str, ...]) -> tuple[str, ...]:
    return ("background", *labels) if len(labels) == 1 else labels


def _for_classifying(image: ImagePreprocessing, metadata: YoloMetadata, options: Options) -> ImagePreprocessing:
    if not metadata.task:  # YOLOv5's
        return replace(image, fit=options.fit or "crop", **_IMAGENET)
    image = replace(image, resize="bilinear", fit=options.fit or ("crop" if image.height == image.width else "stretch"))
    if {"mean", "std"} <= metadata.settings.keys():
        image = replace(image, mean=tuple(metadata.settings["mean"]), deviation=tuple(metadata.settings["std"]))
    return replace(image, short_side=image.height, rounds_margin=True) if image.fit == "crop" else image


class _Reading:
    """With `is_known`, the file is Ultralytics', so that even a plain list of boxes is taken for theirs."""

    def __init__(self, lowered: Lowered, image: ImagePreprocessing, metadata: YoloMetadata, is_known: bool) -> None:
        self._lowered, self._image, self._metadata, self._is_known = lowered, image, metadata, is_known
        self._model, self._graph = lowered.model, lowered.model.graph
        (spec,) = lowered.inputs
        self._grey = {spec.name: np.full(spec.opt_shape, GREY / 255, np.float32)}
        self._operators = {node.op_type for node in self._graph.node}
        self._settings: dict[str, Any] = {}

    def find_head(self) -> None:
        suppresses_itself = self._metadata.settings.get("nms") or self._operators & {"NonMaxSuppression", "Trilu"}
        if suppresses_itself and self._is_known and not self._lowered.original:
            self._cut_off_suppression()
        outputs = [spec for spec in map(tensor_spec, self._graph.output) if spec.dtype == "float32"]
        shapes = {spec.name: spec.opt_shape for spec in outputs}
        grids = {name: grid for name, shape in shapes.items() if (grid := yolo_outputs.grid_of(shape, self._image))}
        maps = [name for name, shape in shapes.items() if self._is_prototypes(shape)]
        masks = shapes[maps[0]][1] if len(maps) == 1 else 0
        lists = [name for name, shape in shapes.items() if len(shape) == 3 and 0 < shape[1] <= _MOST_RANKED]
        if len(grids) == 1:
            ((name, grid),) = grids.items()
            found = self._of_cells(self._answer(name), grid, masks)
        elif self._is_known and len(lists) == 1 == len(shapes) - bool(masks) and "TopK" in self._operators:
            found = self._of_list(self._answer(name := lists[0]), masks)
        else:
            return
        if found:
            maker = next(node for node in self._graph.node if name in node.output)
            node, others = (*sources_of(maker), name)[0], {PROTOTYPES: maps[0]} if masks else {}
            self._lowered.heads = (replace(found[0], node=node, output=name, others=others),)
            self._lowered.detector = replace(found[1], **self._settings)

    def _is_prototypes(self, shape: tuple[int, ...]) -> bool:
        return len(shape) == 4 and shape[2:] in [(self._image.height // n, self._image.width // n) for n in (2, 4, 8)]

    def _answer(self, output: str) -> Array:
        try:
            with OnnxRunner(self._model.SerializeToString()) as runner:
                answer: Array = runner.run(self._grey)[output][0]
        except UserError:  # the diagnosis will say why
            return np.full((1, 1), np.nan)
        return answer

    def _of_cells(self, rows: Array, grid: yolo_outputs.CellGrid, masks: int) -> tuple[Head, Detector] | None:
        rows, first = (rows.T, 4) if grid.layout == "columns" else (rows, 5)
        is_said = self._metadata is not _NOTHING
        if len(rows) < 2 or not (is_said or yolo_outputs.is_point(rows, 0, grid)):
            return None
        rotated = self._metadata.task == "obb" if self._metadata.task else {"Sin", "Cos"} <= self._operators
        points = self._metadata.points or (() if masks or rotated else yolo_outputs.points_in(rows, grid, first + 1))
        detector = self._detector(rotated, points, masks)
        classes = rows.shape[1] - first - detector.extras
        if classes < 1 or not yolo_outputs.are_scores(rows[:, 4 : first + classes]):
            return None
        may_be_corners = not rotated and (bool(self._settings) or not is_said)
        head = self._head(grid.layout, classes, rows, may_be_corners and yolo_outputs.are_corners(rows))
        own: dict[str, Any] = {"iou_threshold": 0.45, "max_boxes": 1000} if grid.layout == "objectness" else {}
        return head, replace(detector, classes=classes, **own)

    def _of_list(self, rows: Array, masks: int) -> tuple[Head, Detector] | None:
        metadata, width = self._metadata, rows.shape[1]
        is_detr = metadata.is_detr or "GridSample" in self._operators
        if width >= 6 and yolo_outputs.is_ranking(rows):
            extras = width - 6 - masks
            rotated = metadata.task == "obb" if metadata.task else extras == 1
            points = metadata.points or (() if rotated else _listed_points(rows[:, width - extras :]))
            detector = self._detector(rotated, points, masks)
            layout, classes = "ranked", len(metadata.labels) or self._ranked_classes(len(rows))
            if detector.extras != width - 6 or not classes:
                return None
        elif is_detr and width > 4 and yolo_outputs.are_scores(rows[:, 4:]):
            layout, classes, detector = "queries", width - 4, self._detector(False, (), 0)
        else:
            return None
        head = self._head(layout, classes, rows, corners=not (is_detr or detector.rotated))
        head = replace(head, numbers=head.numbers | {"stretched": (1,)}) if is_detr else head
        return head, replace(detector, classes=classes, suppresses=False, ranked=True, clipped=not is_detr)

    def _detector(self, rotated: bool, points: tuple[int, ...], masks: int) -> Detector:
        count, values = points or (0, 3)
        is_person = count == len(PERSON) and self._metadata.labels == ("person",)
        return Detector(
            0,
            iou_threshold=0.7,
            best_class_only=True,
            clipped=True,
            max_boxes=300,
            rotated=rotated,
            aspect=self._image.width / self._image.height,
            points=count,
            point_values=values,
            point_names=self._metadata.point_names or (PERSON if is_person else ()),
            mask_coefficients=masks,
        )

    def _head(self, layout: str, classes: int, rows: Array, corners: bool) -> Head:
        unit = (1, 1) if yolo_outputs.are_fractions(rows) else (self._image.width, self._image.height)
        numbers: dict[str, tuple[float, ...]] = {"unit": unit} | ({"corners": (1,)} if corners else {})
        return Head("", "", "ultralytics", classes, layout=layout, numbers=numbers)

    def _shapes(self) -> Shapes:
        return Shapes(self._model, {name: array.shape for name, array in self._grey.items()})

    def _ranked_classes(self, rows: int) -> int:
        """The list is chosen among each class of as many boxes, or else from each box's best class."""
        shapes = self._shapes()
        for op_type, boxes in (("ArgMax", 1), ("TopK", rows)):
            for node in (node for node in reversed(self._graph.node) if node.op_type == op_type):
                return ((shapes[node.input[0]].shape or (0,))[-1] or 0) // boxes
        return 0

    def _cut_off_suppression(self) -> None:
        """TensorRT refuses theirs, so ours takes its place, with the same settings."""
        graph, shapes = self._graph, self._shapes()
        joined = [(node.output[0], shapes[node.output[0]]) for node in graph.node if node.op_type == "Concat"]
        cells = [(name, tuple(size or 0 for size in kind.shape or ())) for name, kind in joined if kind.sized]
        cells = [(name, shape) for name, shape in cells if yolo_outputs.grid_of(shape, self._image)]
        listed = graph.output[0]
        if not cells or yolo_outputs.grid_of(tensor_spec(listed).opt_shape, self._image):
            return
        name, shape = cells[-1]
        kept = {node.name for node in needed_nodes(graph.node, [name, *(value.name for value in graph.output[1:])])}
        dropped = [node for node in graph.node if node.name not in kept]
        self._settings = _suppression_settings(dropped, shapes) | _given(self._metadata)
        self._settings["max_boxes"] = (shapes[listed.name].shape or (0, 0))[1] or 300
        batch = graph.input[0].type.tensor_type.shape.dim[0]
        listed.CopyFrom(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
        listed.type.tensor_type.shape.dim[0].CopyFrom(batch)
        prune(self._model)
        lowered, unneeded = self._lowered, set(sources_of(*dropped)) - set(sources_of(*graph.node))
        lowered.unneeded, lowered.batched = lowered.unneeded | unneeded, True
        text = "The model's own suppression is replaced by one that TensorRT takes, with the same thresholds."
        lowered.changes.append(Change(text, tuple(sorted(unneeded))))


def _listed_points(extras: Array) -> tuple[int, ...]:
    """Pixels are told from scores by their size."""
    width = extras.shape[1]
    if width and width % 3 == 0 and yolo_outputs.are_scores(extras[:, 2::3]):
        return width // 3, 3
    return (width // 2, 2) if width else ()


def _given(metadata: YoloMetadata) -> dict[str, Any]:
    names = {"conf": "score_threshold", "iou": "iou_threshold", "agnostic_nms": "across_classes"}
    given = {ours: metadata.settings.get(theirs) for theirs, ours in names.items()}
    return {name: value for name, value in given.items() if isinstance(value, (float, bool))}


def _suppression_settings(nodes: list[onnx.NodeProto], shapes: Shapes) -> dict[str, Any]:
    """The scores are compared with a number first, and the overlaps later."""

    def numbers(op_types: tuple[str, ...], place: int) -> list[float]:
        given = (node.input[place] for node in nodes if node.op_type in op_types and len(node.input) > place)
        values = (shapes.values.get(name) for name in given)
        return [round(own.item(), 6) for own in values if own is not None and own.size == 1 and own.dtype.kind == "f"]

    compared = numbers(("Greater", "GreaterOrEqual"), 1)
    overlaps = numbers(("NonMaxSuppression",), 3) or compared[1:]
    settings: dict[str, Any] = {"score_threshold": compared[0]} if compared else {}
    return settings | ({"iou_threshold": overlaps[0]} if overlaps else {})
