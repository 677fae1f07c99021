"""Holds an export's answers to those that Ultralytics recorded."""

import numpy as np
from PIL import Image

from trtstudio.runtime.model import Model
from trtstudio.runtime.tasks.resampling import classes_of, mask_frame, score_layers

SAME_OBJECT = 1  # pixel
TIE = 5e-4  # a GPU's rounding decides between two boxes whose scores are this close


def is_tied(prediction, found):
    scores = prediction.outputs["candidates"][0, :, 4 + found.class_id]
    return np.count_nonzero(np.abs(scores - found.score) < TIE) > 1


def pixels_inside(box, shape):
    inside, (left, top, right, bottom) = np.zeros(shape, bool), np.ceil(box).astype(int)
    inside[top:bottom, left:right] = True
    return inside


def gaps(export, pictures, recorded, cpu=True):
    """How many objects there are, how many only one side has, and the largest differences between the others."""
    theirs, found = np.load(recorded), {"objects": 0, "alone": 0}

    def note(name, ours, wanted, unit=1):
        found[name] = max(found.get(name, 0), float(np.abs(np.subtract(ours, wanted)).max() / unit))

    with Model(export, cpu=cpu) as model:
        predictions, spec = list(model.predict([pictures])), model.export_spec
    for number, prediction in enumerate(predictions):
        own = {key.partition("/")[2]: theirs[key] for key in theirs if key.startswith(f"{number}/")}
        pixel = prediction.placement.width / spec.image.width
        if "probs" in own:
            (given,) = prediction.outputs.values()
            are_logits = spec.task.class_outputs[0].form == "logits"
            note("score", np.exp(given) / np.exp(given).sum() if are_logits else given, own["probs"])
            continue
        if "semantic_mask" in own:
            (layer,) = score_layers(prediction.outputs, spec.task.class_outputs).values()
            note("mask", (classes_of(*layer, mask_frame(prediction, spec.image)) == own["semantic_mask"]).mean(), 1)
            continue
        if "depth" in own:
            given = Image.fromarray(*(it[0, 0] for it in prediction.outputs.values()))
            note("depth", np.median(np.abs(given.resize(prediction.size, Image.Resampling.BILINEAR) - own["depth"])), 0)
            continue
        if "boxes" in own:  # they keep a box that lies wholly in the margin, with no area
            own = {part: it[(own["boxes"][:, :2] < own["boxes"][:, 2:4]).all(1)] for part, it in own.items()}
        rows = own.get("obb", own.get("boxes"))
        unmatched = set(range(len(rows)))
        for it in prediction.detections:  # scores that nearly tie may come in either order
            box = tuple(vars(it.rotated).values())[:4] if it.rotated else it.box
            apart = (
                np.abs(rows[:, :4] - box).max(1) / pixel + np.abs(rows[:, -2:] - (it.score, it.class_id)).sum(1) * 10
            )
            found["objects"] += 1
            within = SAME_OBJECT if cpu or not is_tied(prediction, it) else SAME_OBJECT / 4
            if not unmatched or apart[at := min(unmatched, key=apart.__getitem__)] > within:
                found["alone"] += 1
                continue
            unmatched.remove(at)
            row = rows[at]
            note("box", box, row[:4], pixel)
            note("score", it.score, row[-2])
            if "obb" in own:
                note("angle", it.rotated.angle, np.degrees(row[4]))
            if "keypoints" in own:
                note("point", np.array(it.points)[:, :2], own["keypoints"][at, :, :2], pixel)
                note("score", np.array(it.points)[:, 2], own["keypoints"][at, :, 2])
            if "masks" in own:
                ours, wanted = np.zeros(prediction.size[::-1], bool), own["masks"][at] > 0
                ours[it.mask.window] = it.mask.pixels
                if not cpu:  # a mask ends at its box, so a hair's difference there adds or drops a whole row
                    alike = pixels_inside(box, ours.shape) == pixels_inside(row[:4], ours.shape)
                    ours, wanted = ours[alike], wanted[alike]
                note("mask", (ours & wanted).sum() / (ours | wanted).sum(), 1)
        found["alone"] += len(unmatched)
    return found
