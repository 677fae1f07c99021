"""The kinds of detection head, one file each."""

from trtstudio.core.options import Options
from trtstudio.ir.lowered import Lowered
from trtstudio.rewrite.heads import darknet, detr, keras_yolo, listed, ssd, ultralytics, yolov1
from trtstudio.rewrite.heads.base import HeadKind

# By `Head.kind`, in the order in which they try to recognise themselves.
HEAD_KINDS: dict[str, HeadKind] = {
    **dict.fromkeys(("yolo", "gaussian", "region"), darknet.KIND),
    "yolov1": yolov1.KIND,
    "detr": detr.KIND,
    "listed": listed.KIND,
    "ssd": ssd.KIND,
    "ultralytics": ultralytics.KIND,
    "keras_yolo": keras_yolo.KIND,
}


def recognise_heads(lowered: Lowered, options: Options) -> None:
    """Find the heads of a detector whose reader knows of none, unless the user wants its outputs as they are."""
    if options.raw or options.task not in (None, "detect", "segment", "classify"):
        return
    for kind in dict.fromkeys(HEAD_KINDS.values()):
        if kind.recognise and not lowered.detector:
            kind.recognise(lowered, options)
