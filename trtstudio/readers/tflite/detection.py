"""Detectors whose files say how to decode them: in the Object Detection API's operator, or MediaPipe's metadata."""

from __future__ import annotations

from collections.abc import Mapping

from flatbuffers import flexbuffers

from trtstudio.core.findings import Head
from trtstudio.readers.tflite.file import LiteTensor, Operator
from trtstudio.readers.tflite.metadata import BoxCoding
from trtstudio.runtime.spec import Detector

POST_PROCESS = "TFLite_Detection_PostProcess"
_MEDIAPIPE_IOU = 0.3


def detector_of(operator: Operator, boxes: str, scores: str) -> tuple[Head, Detector]:
    settings, (encodings, chances, anchors) = flexbuffers.Loads(operator.custom_options), operator.inputs
    classes = int(settings["num_classes"])
    if not (encodings and chances and anchors and anchors.data is not None):
        raise ValueError("its anchors are not in the file")
    if anchors.shape != (encodings.shape[1], 4) or not 0 < classes <= chances.shape[2]:
        raise ValueError("its anchors or classes are not those of its inputs")
    numbers = {
        "anchors": tuple(anchors.real().ravel().tolist()),
        "scales": tuple(float(settings[f"{axis}_scale"]) for axis in "yxhw"),
    }
    is_fast = not settings.get("use_regular_nms")
    detector = Detector(
        classes,
        # Most files keep every score, and leave the threshold to the program that shows the boxes.
        max(Detector(classes).score_threshold, float(settings["nms_score_threshold"])),
        round(float(settings["nms_iou_threshold"]), 6),
        across_classes=is_fast,
        best_class_only=is_fast,
        max_boxes=int(settings["max_detections"]),
    )
    return Head(operator.name, boxes, "ssd", classes, others={"scores": scores}, numbers=numbers), detector


def described_detector(
    coding: BoxCoding, outputs: Mapping[str, LiteTensor], nodes: Mapping[str, str]
) -> tuple[Head, Detector] | None:
    """With four classes the two outputs look alike, and the one with the names comes last in `outputs`."""
    rows = len(coding.anchors) // 4
    boxes = next((name for name, it in outputs.items() if it.shape[1:] == (rows, 4)), None)
    scores = next(
        (name for name, it in outputs.items() if it.shape[1:] == (rows, coding.classes) and name != boxes), None
    )
    if not (boxes and scores):
        return None
    numbers = {"anchors": coding.anchors, "scales": coding.scales} | ({"logits": (1,)} if coding.has_logits else {})
    head = Head(nodes[boxes], boxes, "ssd", coding.classes, others={"scores": scores}, numbers=numbers)
    return head, Detector(coding.classes, iou_threshold=_MEDIAPIPE_IOU, across_classes=True, best_class_only=True)
