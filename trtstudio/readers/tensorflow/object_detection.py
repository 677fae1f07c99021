"""Recognises the graphs of TensorFlow's Object Detection API, and where their own suppression begins."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from trtstudio.core.findings import Head
from trtstudio.core.options import Options
from trtstudio.readers.tensorflow.detector_input import find_preprocessing, takes_whole_picture, values_behind
from trtstudio.readers.tensorflow.graph import WEIGHTED, Graph, Node, Port, ancestors, descendants, root, small_constant
from trtstudio.runtime.spec import Detector, ImagePreprocessing

LITE_OP = "TFLite_Detection_PostProcess"
BOXES, SCORES, ANCHORS = "box_encodings", "class_scores", "anchors"
_LISTS = ("detection_boxes", "detection_scores", "detection_classes")
_UNDECODED = ("detection_masks", "detection_keypoints")
_SCOPES = ("BatchMultiClassNonMaxSuppression", "CombinedNonMaxSuppression")


@dataclass(frozen=True)
class ApiDetector:
    """Where `head.classes` is 0, the count is the last size of `scores`, which only the lowering knows."""

    head: Head
    detector: Detector
    scores: Port
    outputs: dict[str, Port]
    start: Port | None = None  # the network's own input, which `image` describes
    image: ImagePreprocessing | None = None

    def with_classes(self, classes: int) -> tuple[Head, Detector]:
        """The API numbers its classes from 1, and the Lite operator from 0."""
        if self.head.classes:
            return self.head, self.detector
        return replace(self.head, classes=classes), replace(self.detector, classes=classes + 1)


def find_detector(graph: Graph, outputs: Mapping[str, Port], options: Options) -> ApiDetector | None:
    if options.raw or options.outputs or options.task not in (None, "detect"):
        return None
    if lite := [node for node in graph.values() if node.op == LITE_OP and len(node.inputs) == 3]:
        return _before_lite_operator(graph, lite[0])
    if not outputs.keys() >= set(_LISTS) or (outputs.keys() & set(_UNDECODED) and options.task is None):
        return None
    used = ancestors(graph, [outputs[_LISTS[0]].node])
    layers = [node.name for node in graph.values() if node.name in used and node.op in WEIGHTED]
    proposing, learned = ancestors(graph, layers), descendants(graph, layers)
    inside = {name for name in used - proposing if any(scope in name for scope in _SCOPES)}
    if not (steps := [node for node in graph.values() if node.name in inside and "NonMaxSuppression" in node.op]):
        return None
    nms = steps[0]
    behind = [values_behind(graph, port) for port in nms.inputs[:2]]
    entries = [
        {
            it
            for it in (port, *(it for name in own & inside for it in graph[name].inputs))
            if it.node in (own & learned) - inside
        }
        for port, own in zip(nms.inputs, behind, strict=False)
    ]
    if any(len(own) != 1 for own in entries):
        return None
    (boxes,), (scores,) = entries
    detector = _settings(graph, nms, [graph[name] for name in inside])
    is_soft = nms.op.endswith("V5") and _number(graph, nms.inputs[5]) != 0
    is_one_stage = not any("NonMaxSuppression" in graph[name].op for name in proposing)
    found = find_preprocessing(graph, scores)
    if is_one_stage and not is_soft and (found or takes_whole_picture(graph, scores)):
        ends, numbers = _encodings(graph, values_behind(graph, boxes) - proposing) or ({BOXES: boxes}, {})
        if any(graph[name].op == "Minimum" for name in behind[0] & inside):  # it clips before it suppresses
            numbers["window"] = (0, 1)
        roles = {"scores": SCORES} | ({"anchors": ANCHORS} if ANCHORS in ends else {})
        head = Head(graph[boxes.node].source, BOXES, "ssd", 0, others=roles, numbers=numbers)
        return ApiDetector(head, detector, scores, ends | {SCORES: scores}, *(found or ()))
    if not detector.max_boxes:
        return None
    roles, numbers = dict(zip(("scores", "classes"), _LISTS[1:], strict=True)), {"rows": (detector.max_boxes,)}
    head = Head(graph[outputs[_LISTS[0]].node].source, _LISTS[0], "listed", 0, others=roles, numbers=numbers)
    return ApiDetector(head, replace(detector, suppresses=False, ranked=True), scores, dict(outputs))


def _encodings(graph: Graph, decoding: set[str]) -> tuple[dict[str, Port], dict[str, tuple[float, ...]]] | None:
    """What the API's usual box coder reads: the offsets, the anchors, and what each offset is divided by."""
    nodes = [graph[name] for name in decoding]
    anchors = [node for node in nodes if node.op == "Tile" and node.name.endswith("Postprocessor/Tile")]
    split = [node for node in nodes if node.op == "Unpack" and node.name.endswith("Decode/unstack")]
    if len(anchors) != 1 or len(split) != 1 or sum(node.op == "Exp" for node in nodes) != 2:
        return None
    divisors = {node.inputs[0]: _number(graph, node.inputs[1]) for node in nodes if node.op == "RealDiv"}
    scales = tuple(divisors.get(Port(split[0].name, slot)) or 1.0 for slot in range(4))
    flat = graph[root(graph, split[0].inputs[0], frozenset({"Transpose"})).node]
    return (
        ({BOXES: flat.inputs[0], ANCHORS: Port(anchors[0].name)}, {"scales": scales}) if flat.op == "Reshape" else None
    )


def _number(graph: Graph, port: Port) -> float | None:
    value = small_constant(graph, port)
    return round(float(value), 6) if value is not None and not value.ndim else None


def _settings(graph: Graph, nms: Node, inside: list[Node]) -> Detector:
    def constants(op: str, slot: int, scope: str = "") -> list[float]:
        own = (node for node in inside if node.op == op and scope in node.name)
        return [number for node in own if (number := _number(graph, node.inputs[slot])) is not None]

    given = [_number(graph, port) for port in nms.inputs[3:]]
    most = given.pop(0) if nms.op.startswith("Combined") else max(constants("Minimum", 0), default=None)
    iou, least, *_ = (*given, None, None)
    # Most graphs let every box through, and leave the threshold to whoever reads them.
    score = max(Detector.score_threshold, least or 0, *constants("Greater", 1, "FilterGreaterThan"))
    as_one = "ClassAgnostic" in nms.name
    return Detector(
        0,
        score,
        nms.get("iou_threshold") if iou is None else iou,
        across_classes=as_one,
        best_class_only=as_one,
        clipped=True,
        max_boxes=int(most) if most else None,
    )


def _before_lite_operator(graph: Graph, node: Node) -> ApiDetector | None:
    """As export_tflite_ssd_graph writes it. Only TensorFlow Lite has this operator."""
    encodings, scores, stored = node.inputs
    constant = graph[root(graph, stored).node]
    scales = tuple(node.get(f"{side}_scale") for side in "yxhw")
    if constant.op != "Const" or not (classes := node.get("num_classes")) or not all(scales):
        return None
    anchors = np.frombuffer(constant.attributes["value"].tensor.tensor_content, np.float32)
    numbers = {"anchors": tuple(anchors.tolist()), "scales": scales}
    as_one = not node.get("use_regular_nms")
    detector = Detector(
        classes,
        max(Detector.score_threshold, node.get("nms_score_threshold", 0)),
        node.get("nms_iou_threshold", Detector.iou_threshold),
        across_classes=as_one,
        best_class_only=as_one,
        max_boxes=node.get("max_detections"),
    )
    head = Head(graph[encodings.node].source, BOXES, "ssd", classes, others={"scores": SCORES}, numbers=numbers)
    return ApiDetector(head, detector, scores, {BOXES: encodings, SCORES: scores})
