"""Run by PyTorch's Python: trains tiny Ultralytics models on the example shapes, and records their own answers.

    python training.py FOLDER NAME...

For each name of MODELS it writes NAME.pt, NAME.onnx and NAME.npz. For NAME-FORM, with a form of EXPORTS, it writes the
last two. `pictures/` holds what the answers are for. What is there already stays.
"""

import functools
import shutil
import sys
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image, ImageDraw
from ultralytics import YOLO
from ultralytics.cfg import get_cfg
from ultralytics.nn import tasks

sys.path.insert(0, str(Path(__file__).parents[3] / "resources/examples"))
import drawing

SIDE, STEPS, BATCH = 96, 150, 8
SHORT = {"classify": 5, "depth": 20, "semantic": 60}  # steps
SIZES = ((301, 187), (150, 233), (90, 61), (640, 427))
BACKBONE = [[-1, 1, "Conv", [width, 3, step]] for width, step in ((8, 2), (16, 2), (24, 2), (24, 1), (32, 2), (32, 2))]
NECK = [[4, 1, "nn.Upsample", [None, 2, "nearest"]], [[-1, 3], 1, "Concat", [1]], [-1, 1, "Conv", [24, 3, 1]]]
END_TO_END = {"end2end": True, "reg_max": 1}
MODELS = {
    "detect": (tasks.DetectionModel, "Detect", [], {}),
    "segment": (tasks.SegmentationModel, "Segment", [8, 16], {}),
    "pose": (tasks.PoseModel, "Pose", ["kpt_shape"], {"kpt_shape": [3, 3]}),
    "obb": (tasks.OBBModel, "OBB", [1], {}),
    "classify": (tasks.ClassificationModel, "Classify", [], {}),
    "detect26": (tasks.DetectionModel, "Detect", [], END_TO_END),
    "segment26": (tasks.SegmentationModel, "Segment26", [8, 16], END_TO_END),
    "pose26": (tasks.PoseModel, "Pose26", ["kpt_shape"], {"kpt_shape": [3, 3], **END_TO_END}),
    "obb26": (tasks.OBBModel, "OBB26", [1], END_TO_END),
    "rtdetr": (tasks.RTDETRDetectionModel, "RTDETRDecoder", [32, 20, 2, 2, 1, 32], {}),
    "semantic": (tasks.SemanticSegmentationModel, "SemanticSegment", [], {}),
    "depth": (tasks.DepthModel, "Depth", [], {}),
}
# The settings of the export, and those with which `predict` answers alike.
EXPORTS = {
    "": ({}, {}),
    "nms": ({"nms": True, "conf": 0.3, "iou": 0.5}, {"conf": 0.3, "iou": 0.5}),
    "ends": ({"nms": False}, {"nms": False}),
    "dynamic": ({"dynamic": True}, {}),
    "wide": ({"imgsz": (64, 128), "batch": 2, "opset": 12}, {"imgsz": (64, 128)}),
}


def scene(random):
    """The picture, and each shape's kind and outline."""
    image, kinds = drawing._backdrop(random, random.random(), 0.15, 0.9), random.integers(4, size=4)
    placed = zip(kinds, drawing._apart(random, 4, (22, 44)), strict=False)
    return image, [(kind, drawing._draw_shape(random, image, kind, *place) / drawing.SIDE) for kind, place in placed]


@functools.cache
def training_batch(number):
    random = np.random.default_rng(number)
    pixels, masks, rows = [], [], []
    for place in range(BATCH):
        image, shapes = scene(random)
        mask = Image.new("L", (SIDE // 4, SIDE // 4))
        for index, (kind, outline) in enumerate(shapes, 1):
            ImageDraw.Draw(mask).polygon((outline * SIDE / 4 - 0.5).ravel().tolist(), index)
            low, high = outline.min(0), outline.max(0)
            centre, sides, degrees = cv2.minAreaRect(outline.astype(np.float32))
            points = [*outline.mean(0), 2, *outline[outline[:, 1].argmin()], 2, *outline[outline[:, 0].argmin()], 2]
            rows.append([place, kind, *(low + high) / 2, *high - low, *centre, *sides, np.radians(degrees), *points])
        pixels.append(drawing.pixels(image, SIDE))
        masks.append(np.asarray(mask))
    images = torch.tensor(np.array(pixels)).permute(0, 3, 1, 2) / 255
    return images, torch.tensor(np.array(masks)), torch.tensor(rows, dtype=torch.float32)


def loss_of(model, task, number):
    images, masks, rows = training_batch(number)
    if task == "classify":
        first = torch.searchsorted(rows[:, 0].contiguous(), torch.arange(BATCH))
        return model.loss({"img": images, "cls": rows[first, 1].long()})[0]
    if task == "semantic":
        counts = torch.searchsorted(rows[:, 0].contiguous(), torch.arange(BATCH))[:, None, None]
        classes = rows[:, 1].long()[counts + masks.long() - 1] * (masks > 0)
        return torch.nn.functional.cross_entropy(model(images)[0], classes[:, ::2, ::2])
    if task == "depth":
        return (model(images)["depth"][:, 0] - 1 - (masks > 0).float()).square().mean()
    batch = {"img": images, "batch_idx": rows[:, 0], "cls": rows[:, 1:2], "masks": masks}
    batch |= {"sem_masks": masks * 0, "keypoints": rows[:, 11:].reshape(-1, 3, 3)}
    return model.loss(batch | {"bboxes": rows[:, 6:11] if task == "obb" else rows[:, 2:6]})[0].sum()


def fit(model, loss, steps):
    model.train()
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 0.2
    optimizer = torch.optim.Adam(model.parameters(), foreach=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=max(steps, 20), pct_start=0.15)
    for step in range(steps):
        optimizer.zero_grad()
        loss(step % 40).backward()
        optimizer.step()
        schedule.step()


def train(name, file):
    kind, head, arguments, settings = MODELS[name]
    task = name.removesuffix("26")
    last = [[-1, 1, head, ["nc"]]] if task == "classify" else [*NECK, [[8, 4, 5], 1, head, ["nc", *arguments]]]
    if task == "depth":
        last[-1][3] = [16]
    torch.manual_seed(0)
    model = kind({"nc": 4, "reg_max": 4, "backbone": BACKBONE, "head": last, **settings}, verbose=False)
    model.args, model.nc, model.names = get_cfg(), 4, dict(enumerate(drawing.SHAPES))
    fit(model, functools.partial(loss_of, model, task), SHORT.get(task, STEPS))
    model.criterion, model.args = None, {"imgsz": SIDE, "task": task.replace("rtdetr", "detect")}
    torch.save({"model": model.half(), "train_args": model.args}, file)


def record(model, folder, file, **settings):
    """Ultralytics' answers for each picture, under NUMBER/PART."""
    answers = {}
    for number, picture in enumerate(sorted((folder / "pictures").iterdir())):
        (result,) = YOLO(model).predict(picture, **{"rect": False, "retina_masks": True, "verbose": False} | settings)
        for part in ("boxes", "masks", "keypoints", "obb", "probs", "semantic_mask", "depth"):
            if (found := getattr(result, part)) is not None:
                answers[f"{number}/{part}"] = found.data.numpy()
    np.savez_compressed(file, **answers)


def main(folder, names):
    (folder / "pictures").mkdir(parents=True, exist_ok=True)
    for number, size in enumerate(SIZES):
        side = max(size)
        picture = scene(np.random.default_rng(1000 + number))[0].resize((side, side)).crop((0, 0, *size))
        picture.save(folder / f"pictures/{number}.png")
    for name in (name for name in names if not (folder / f"{name}.onnx").exists()):
        model, _, form = name.partition("-")
        if not (file := folder / f"{model}.pt").exists():
            train(model, file)
        exporting, predicting = EXPORTS[form]
        record(file, folder, folder / f"{name}.npz", **predicting)
        own = shutil.copyfile(file, folder / f"{name}.pt") if form else file  # the export is named after it
        YOLO(own).export(format="onnx", **exporting)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
