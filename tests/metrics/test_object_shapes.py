"""Masks and points are scored as pycocotools scores them."""

import contextlib
import io
import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageDraw
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tests.labels.data_sets import box_answers, coco_content, export, found, put, random_scenes
from trtstudio.core.errors import UserError
from trtstudio.metrics import scorer_for
from trtstudio.runtime.masks import packed
from trtstudio.runtime.spec import Detection, Detector, RotatedBox, TaskSpec

NAMES = ("ant", "bee")


def figures_of(root, scenes, detections, answers=None, **extras):
    spec = export(TaskSpec("detect", NAMES, detector=Detector(2, **extras)))
    scorer = scorer_for(found(root, spec, **answers or {}), spec)
    scores = scorer.step(box_answers(scorer.data, scenes, detections))
    figures = scorer.figures(scores)
    assert scorer.headline(scores) == pytest.approx(figures.headline)
    assert scorer.differences(scores, scores)[figures.main].value == 0
    return figures


def filled(outline, size):
    image = Image.new("1", size)
    ImageDraw.Draw(image).polygon(np.ravel(outline).tolist(), 1)
    return np.asarray(image)


def by_pycocotools(content, results, kind):
    truth = COCO()
    truth.dataset = content | {"info": {}}
    with contextlib.redirect_stdout(io.StringIO()):
        truth.createIndex()
        evaluation = COCOeval(truth, truth.loadRes(results), kind)
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return evaluation.stats[:2]


@pytest.mark.parametrize("kind", ["segm", "keypoints"])
def test_masks_and_points_get_the_figures_of_pycocotools(tmp_path, kind):
    random = np.random.default_rng(0)
    scenes = random_scenes(random, 16, 2, crowds=0.1, most=6)
    content, results, detections = coco_content(scenes, list(enumerate(NAMES))), [], {}
    sizes = {image["id"]: (image["width"], image["height"]) for image in content["images"]}
    for own in content["annotations"]:
        (left, top, width, height), size = own["bbox"], sizes[own["image_id"]]
        outline = np.array([(0, 0), (1, 0.3), (0.7, 1), (0.1, 0.8)]) * (width, height) + (left, top)
        points = random.random((17, 2)) * (width, height) + (left, top)
        seen = random.integers(3, size=17) * (own["id"] % 7 > 0)
        runs = coco_masks.encode(np.asfortranarray(filled(outline, size), np.uint8))
        runs["counts"] = runs["counts"].decode()
        own |= {"segmentation": runs if own["id"] % 2 else [outline.ravel().tolist()]}
        own |= {"keypoints": np.column_stack([points, seen]).ravel().tolist(), "num_keypoints": int((seen > 0).sum())}
        for _ in range(random.integers(3 if seen.any() else 2)):
            it = Detection(own["category_id"], "", random.random(), (left, top, left + width, top + height))
            spread = random.uniform(0, 0.15) * min(width, height)
            if kind == "segm":
                pixels = filled(outline + random.normal(0, spread, (4, 2)), size)
                it.mask = packed(pixels, 0, 0)
                answer = {"segmentation": coco_masks.encode(np.asfortranarray(pixels, np.uint8))}
            else:
                given = np.column_stack([points + random.normal(0, spread, (17, 2)), np.ones(17)])
                it.points, answer = tuple(map(tuple, given)), {"keypoints": given.ravel().tolist()}
            if it.mask or it.points:
                results.append({"image_id": own["image_id"], "category_id": it.class_id, "score": it.score} | answer)
                detections.setdefault(own["image_id"], []).append(it)
    for name, *_ in scenes:
        put(tmp_path / name)
    put(tmp_path / ("instances_x.json" if kind == "segm" else "person_keypoints_x.json"), json.dumps(content))
    put(tmp_path / ("person_keypoints_x.json" if kind == "segm" else "instances_x.json"), json.dumps(content))
    extras, name = ({"mask_coefficients": 4}, "mask_map") if kind == "segm" else ({"points": 17}, "pose_map")
    figures = figures_of(tmp_path, scenes, [tuple(detections.get(key, ())) for key in sizes], **extras)
    wanted = by_pycocotools(content, results, kind)
    assert figures.main == name and 0.1 < wanted[0] < 0.9
    assert (figures.values[name], figures.values[f"{name}50"]) == pytest.approx(wanted, abs=1e-9)


def one_label(folder, values, **picture):
    put(folder / "a.jpg", size=picture.pop("size", (200, 100)), **picture)
    put(folder / "a.txt", " ".join(map(str, [0, *np.ravel(values)])))
    return [("a.jpg", (200, 100), [])]


def test_a_box_at_the_wrong_angle_is_wrong_though_its_upright_box_is_right(tmp_path):
    box = RotatedBox(100, 50, 90, 12, 35)
    scenes = one_label(tmp_path, np.divide(box.corners, (200, 100)))
    for given, wanted in ((box, 1), (replace(box, width=12, height=90, angle=125), 1), (replace(box, angle=-35), 0)):
        figures = figures_of(tmp_path, scenes, [(Detection(0, "", 0.9, given.bounds, rotated=given),)], rotated=True)
        assert (figures.values["rotated_map"], figures.values["map"]) == pytest.approx((wanted, 1))


@pytest.mark.parametrize("third", [[], [2]])
def test_points_in_yolo_files_need_no_data_yaml(tmp_path, third):
    scenes = one_label(tmp_path, [0.5, 0.5, 0.5, 0.5, 0.3, 0.3, *third, 0.7, 0.7, *third])
    for points, wanted in ((((60, 30), (140, 70)), 1), (((140, 70), (60, 30)), 0)):
        figures = figures_of(tmp_path, scenes, [(Detection(0, "", 0.9, (50, 25, 150, 75), points),)], points=2)
        assert (figures.values["pose_map"], figures.values["map"]) == pytest.approx((wanted, 1))
    put(tmp_path / "data.yaml", "names: [ant, bee]\nkpt_shape: [2, 3]")
    with pytest.raises(UserError, match="the model's 5 points"):
        figures_of(tmp_path, scenes, [()], points=5)


@pytest.mark.parametrize("form", ["outline", "runs"])
def test_a_mask_is_turned_with_its_photo(tmp_path, form):
    upright, stored = [(10, 10), (190, 10), (10, 90)], [(10, 190), (10, 10), (90, 190)]
    scenes = one_label(tmp_path, np.divide(stored, (100, 200)), size=(100, 200), orientation=6)
    if form == "runs":
        (tmp_path / "a.txt").unlink()
        content = coco_content([("a.jpg", (100, 200), [(0, 10, 10, 90, 190, False)])], list(enumerate(NAMES)))
        runs = coco_masks.encode(np.asfortranarray(filled(stored, (100, 200)), np.uint8))
        content["annotations"][0]["segmentation"] = runs | {"counts": runs["counts"].decode()}
        put(tmp_path / "x.json", json.dumps(content))
    it = Detection(0, "", 0.9, (10, 10, 190, 90), mask=packed(filled(upright, (200, 100)), 0, 0))
    figures = figures_of(tmp_path, scenes, [(it,)], {"label_rotation": "stored"}, mask_coefficients=4)
    assert figures.values["mask_map"] >= 0.9
    if form == "runs":
        content["annotations"][0]["segmentation"]["counts"] = "5"
        put(tmp_path / "x.json", json.dumps(content))
        with pytest.raises(UserError, match="run lengths of a labelled mask are damaged"):
            figures_of(tmp_path, scenes, [(it,)], mask_coefficients=4)


def test_labels_of_boxes_alone_score_the_boxes(tmp_path):
    scenes = one_label(tmp_path, [0.5, 0.5, 0.5, 0.5])
    it = Detection(0, "", 0.9, (50, 25, 150, 75), mask=packed(np.ones((2, 2), bool), 60, 30))
    figures = figures_of(tmp_path, scenes, [(it,)], mask_coefficients=4)
    assert (figures.main, figures.headline) == ("map", pytest.approx(1)) and "mask_map" not in figures.values
