"""Whether a picture is cut into tiles or resized. The window shows this choice too, so it imports nothing heavy."""

from __future__ import annotations

from typing import Literal, NamedTuple

from .data_options import Tiling
from .spec import ExportSpec, ImagePreprocessing, TaskKind

FAR = 2  # times the model's input, on one side
VIDEO_FRAME = 2048 * 1080  # pixels; frames are often saved without loss, and a detector has seen them resized
BEYOND_CAMERAS = 210_000_000


class PictureFacts(NamedTuple):
    width: int
    height: int
    kind: Literal["photo", "lossless", "slide"]  # such as JPEG, HEIC or a video frame; TIFF or PNG; any pyramid


def is_far_larger(picture: PictureFacts, image: ImagePreprocessing) -> bool:
    return picture.width > FAR * image.width or picture.height > FAR * image.height


def is_tiled(picture: PictureFacts, image: ImagePreprocessing, task: TaskKind, tiles: Tiling = "auto") -> bool:
    pixels = picture.width * picture.height
    if tiles != "auto":
        return tiles == "on"
    if picture.kind == "slide" or pixels > BEYOND_CAMERAS or (image.depth and task == "segment"):
        return True
    least = 0 if task == "segment" and not image.sees_whole else VIDEO_FRAME
    suits_task = task in ("detect", "segment") and pixels > least
    return picture.kind == "lossless" and suits_task and is_far_larger(picture, image)


def tiling_task(export_spec: ExportSpec) -> TaskKind:
    """A segmenter that also measures or classifies the whole picture would lose those answers in tiles."""
    task = export_spec.task
    masks = {output.name for output in task.class_outputs if output.spatial}
    sums_up = any(spec.name not in masks and len(spec.shape or ()) < 3 for spec in export_spec.outputs)
    return "raw" if task.kind == "segment" and sums_up else task.kind
