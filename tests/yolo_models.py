"""Models in Ultralytics' layouts whose answers are known: each finds the red squares on a grid of 16 pixels."""

import numpy as np
import onnx
from PIL import Image

from tests import models
from trtstudio.runtime.spec import TensorSpec

SIDE, SQUARE, STRIDES = 64, 16, (8, 16, 32)
POINTS = ((-4, -6, 0.9), (5, 2, 0.8), (0, 7, 0.1))  # from a square's centre, with their scores
POINT_NAMES = ["left_hip", "left_knee", "left_ankle"]
ANGLE = 30


def square_finder(task, layout="columns", names=("images", "output0"), with_metadata=True):
    """A mask is the square without its magenta quarter. A rotated box is half as high as it is wide."""
    copies = 3 if layout == "objectness" else 1
    grids = [(np.indices((SIDE // step,) * 2).reshape(2, -1)[::-1] + 0.5) * step for step in STRIDES]
    centres = np.hstack([np.tile(grid, copies) for grid in grids])
    ones = np.ones((1, centres.shape[1]))
    extras = {
        "detect": [],
        "segment": [ones, 0 * ones],
        "pose": [np.vstack([centres + np.vstack([x, y]), score * ones]) for x, y, score in POINTS],
        "obb": [np.radians(ANGLE) * ones],
    }[task]

    def make(add, _, image):
        def mixed(name, weights, bias, step):
            kernel = np.float32(weights).reshape(-1, 3, 1, 1) * np.ones((step, step), np.float32) / step**2
            return add(name, "Conv", image, kernel, np.float32(bias), strides=[step, step])

        levels = []
        for step in STRIDES:
            logits = mixed(f"conv{step}", [[0, 0, 0], [30, -30, 0]], [-9, -28 if step == SQUARE else -99], step)
            levels += [add(f"flat{step}", "Reshape", logits, np.int64([0, 2, -1]))] * copies
        scores = add("scores", "Sigmoid", add("levels", "Concat", *levels, axis=2))
        zeros = add("zeros", "Mul", add("first", "ReduceMax", scores, np.int64([1])), np.float32(0))
        fixed = [centres, SQUARE * ones, SQUARE / (1 + (task == "obb")) * ones, *[ones] * (copies > 1)]
        parts = [add("boxes", "Add", zeros, np.float32(np.vstack(fixed))), scores]
        parts += [add("extras", "Add", zeros, np.float32(np.vstack(extras)))] if extras else []
        rows = add("rows", "Concat", *parts, axis=1)
        outputs = {names[1]: add("turn", "Transpose", rows, perm=[0, 2, 1]) if copies > 1 else rows}
        return outputs | ({"output1": mixed("proto", [[8, 0, -8], [1, 1, 1]], [-4, 0], 4)} if task == "segment" else {})

    model = models.graph_of([TensorSpec(names[0], "float32", (None, 3, SIDE, SIDE))], make)
    written = {"stride": 32, "names": {0: "other", 1: "=square"}} | ({} if copies > 1 else {"task": task})
    written |= {"kpt_shape": [3, 3], "kpt_names": {0: POINT_NAMES, 1: POINT_NAMES}} if task == "pose" else {}
    onnx.helper.set_model_props(model, {key: str(value) for key, value in written.items()} if with_metadata else {})
    return model


def squares(size, *corners, side=SQUARE):
    image = Image.new("RGB", size)
    for left, top in corners:
        image.paste("red", (left, top, left + side, top + side))
        image.paste("magenta", (left, top, left + side // 2, top + side // 2))
    return image
