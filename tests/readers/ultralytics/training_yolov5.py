"""As training.py, with the code of the earlier repository, which the package `yolov5` holds.

python training_yolov5.py FOLDER NAME...
"""

import sys
from pathlib import Path

import cv2
import numpy as np
import onnx
import torch
import training
from training import BACKBONE, NECK, SIDE, STEPS, drawing
from ultralytics.utils import ops

try:
    import pkg_resources  # noqa: F401
except ImportError:  # the package compares versions with it, and setuptools no longer has it
    import packaging.version

    sys.modules["pkg_resources"] = packaging.version
    packaging.version.parse_version = packaging.version.parse

from yolov5.models import yolo
from yolov5.utils import augmentations, general, loss
from yolov5.utils.segment import loss as mask_loss

ANCHORS = [[14, 14, 18, 24, 24, 18], [26, 26, 22, 34, 34, 22], [40, 40, 34, 50, 50, 34]]
WEIGHTS = {"box": 0.1, "obj": 1, "cls": 0.3, "cls_pw": 1, "obj_pw": 1, "fl_gamma": 0, "anchor_t": 4}
BLOCKS = [[-1, 1, "Focus", [8, 3]], *BACKBONE[1:3], [-1, 1, "C3", [24]], *BACKBONE[4:], [-1, 1, "SPPF", [32, 3]]]


def trained(name):
    has_masks = name == "v5segment"
    head = ["Segment", ["nc", "anchors", 8, 16]] if has_masks else ["Detect", ["nc", "anchors"]]
    layers = {"backbone": BLOCKS, "head": [*NECK, [[9, 4, 6], 1, *head]], "depth_multiple": 1, "width_multiple": 1}
    torch.manual_seed(0)
    model = (yolo.SegmentationModel if has_masks else yolo.DetectionModel)({"nc": 4, "anchors": ANCHORS, **layers})
    model.hyp, model.names = WEIGHTS, dict(enumerate(drawing.SHAPES))
    if name == "v5classify":
        model = yolo.ClassificationModel(model=model, nc=4, cutoff=6)
        model.names, judge = dict(enumerate(drawing.SHAPES)), None
    else:
        judge = mask_loss.ComputeLoss(model, overlap=True) if has_masks else loss.ComputeLoss(model)

    def loss_of(number):
        images, masks, rows = training.training_batch(number)
        if not judge:
            return torch.nn.functional.cross_entropy(model(images), rows[: len(images), 1].long())
        return judge(model(images), rows[:, :6], *[masks.float()] * has_masks)[0]

    training.fit(model, loss_of, 2 * STEPS if judge else 5)
    return model.half()


def answers_for(model, picture):
    """As the repository's detect.py and predict.py go about it, which only map back to the picture less exactly."""
    pixels = cv2.imread(str(picture))
    if isinstance(model, yolo.ClassificationModel):
        return {"probs": model(augmentations.classify_transforms(SIDE)(pixels)[None]).softmax(1)[0]}
    fitted = augmentations.letterbox(pixels, SIDE, auto=False)[0]
    given = model(torch.tensor(fitted[..., ::-1].copy()).permute(2, 0, 1)[None] / 255)
    (rows,) = general.non_max_suppression(given[0], max_det=1000, nm=given[0].shape[2] - 9)
    rows[:, :4] = ops.scale_boxes((SIDE, SIDE), rows[:, :4], pixels.shape)
    if rows.shape[1] == 6:
        return {"boxes": rows}
    masks = ops.process_mask_native(given[1][0], rows[:, 6:], rows[:, :4], pixels.shape[:2])
    return {"boxes": rows[(shown := masks.flatten(1).any(1) > 0), :6], "masks": masks[shown]}


def main(folder, names):
    training.main(folder, [])
    for name in (name for name in names if not (folder / f"{name}.onnx").exists()):
        if not (file := folder / f"{name}.pt").exists():
            torch.save({"model": trained(name), "ema": None, "opt": {"imgsz": SIDE}}, file)
        model = torch.load(file, weights_only=False)["model"]
        model.float().eval().requires_grad_(False)
        pictures = enumerate(sorted((folder / "pictures").iterdir()))
        answers = {f"{at}/{part}": it.numpy() for at, own in pictures for part, it in answers_for(model, own).items()}
        np.savez_compressed(file.with_suffix(".npz"), **answers)
        model.model[-1].export = True
        names = {"input_names": ["images"], "output_names": ["output0", "output1"][: 1 + (name == "v5segment")]}
        graph = file.with_suffix(".onnx")
        torch.onnx.export(model, torch.zeros(1, 3, SIDE, SIDE), graph, dynamo=False, **names)
        onnx.helper.set_model_props(written := onnx.load(graph), {"stride": "32", "names": str(model.names)})
        onnx.save(written, graph)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
