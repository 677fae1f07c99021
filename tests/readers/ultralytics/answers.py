"""Holds an export's detections to those that Ultralytics recorded."""

import numpy as np

from trtstudio.runtime.model import Model


def gaps(export, pictures, recorded, cpu=True):
    """How many objects there are, and the largest differences: in pixels, degrees, and shares of a mask."""
    theirs, found = np.load(recorded), {"objects": 0}

    def note(name, ours, wanted):
        found[name] = max(found.get(name, 0), float(np.abs(np.subtract(ours, wanted)).max()))

    with Model(export, cpu=cpu) as model:
        predictions = list(model.predict([pictures]))
    for number, prediction in enumerate(predictions):
        own = {key.partition("/")[2]: theirs[key] for key in theirs if key.startswith(f"{number}/")}
        if "probs" in own:
            note("score", *prediction.outputs.values(), own["probs"])
            continue
        rows = own.get("obb", own.get("boxes"))
        assert [it.class_id for it in prediction.detections] == rows[:, -1].tolist(), f"picture {number}"
        for at, (it, row) in enumerate(zip(prediction.detections, rows, strict=True)):
            found["objects"] += 1
            note("score", it.score, row[-2])
            if "obb" in own:
                note("box", (it.rotated.x, it.rotated.y, it.rotated.width, it.rotated.height), row[:4])
                note("angle", it.rotated.angle, np.degrees(row[4]))
            else:
                note("box", it.box, row[:4])
            if "keypoints" in own:
                note("point", np.array(it.points)[:, :2], own["keypoints"][at, :, :2])
                note("score", np.array(it.points)[:, 2], own["keypoints"][at, :, 2])
            if "masks" in own:
                ours, wanted = np.zeros(prediction.size[::-1], bool), own["masks"][at] > 0
                ours[it.mask.window] = it.mask.pixels
                note("mask", (ours & wanted).sum() / (ours | wanted).sum(), 1)
    return found
