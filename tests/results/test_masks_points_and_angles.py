"""What a detector gives beside its boxes reaches every kind of result."""

import functools
import json
import subprocess
import sys

import numpy as np
import openpyxl
import pytest
from PIL import Image
from pycocotools import mask as coco_masks

from tests.results.running import converted, printed, rows, run, write_video
from tests.yolo_models import ANGLE, POINT_NAMES, POINTS, square_finder, squares
from trtstudio.core import jobs
from trtstudio.pipeline.dispatch import perform
from trtstudio.runtime.box_columns import detection_in
from trtstudio.runtime.colours import box_colour

TASKS = ("segment", "pose", "obb")
# Twice the input's scale, and half as high as it is wide, so the letterbox has margins.
SIZE, CORNERS, SIDE = (128, 64), [(32, 0), (96, 32)], 32


@pytest.fixture(scope="module")
def export_for(tmp_path_factory):
    return functools.cache(lambda task: converted(tmp_path_factory.mktemp(task), square_finder(task), batch=2))


@pytest.fixture
def photo(tmp_path):
    squares(SIZE, *CORNERS, side=SIDE).save(tmp_path / "a.png")
    return tmp_path / "a.png"


def assert_found(task, found, corners, side):
    """Each of the squares, in any order."""
    found, scale = sorted(found, key=lambda it: (round(it.box[0]), it.box[1])), side / 16
    assert len(found) == len(corners)
    for it, (left, top) in zip(found, sorted(corners), strict=True):
        x, y = left + side / 2, top + side / 2
        if task == "obb":
            assert tuple(vars(it.rotated).values()) == pytest.approx((x, y, side, side / 2, ANGLE), abs=0.02)
            continue
        assert it.box == pytest.approx((left, top, left + side, top + side), abs=0.02)
        if task == "pose":
            wanted = [(x + across * scale, y + down * scale, score) for across, down, score in POINTS]
            assert np.array(it.points) == pytest.approx(np.array(wanted), abs=0.02)
            assert len(it.seen_limbs) == 1  # the ankle is not in sight
        else:
            whole = np.zeros((top + side + 2, left + side + 2), bool)
            whole[it.mask.window] = it.mask.pixels
            wanted = np.asarray(squares(whole.shape[::-1], (left, top), side=side))
            assert (whole != (wanted == (255, 0, 0)).all(2)).sum() <= 0.06 * side**2  # its corners are rounded


@pytest.mark.parametrize("task", TASKS)
def test_they_reach_the_table_the_drawings_and_what_is_saved(export_for, task, photo, tmp_path):
    Image.new("RGB", (40, 90)).save(empty := tmp_path / "b.png")
    run(export_for(task), [photo, empty], folder := tmp_path / "results", draw=True)
    *table, nothing = rows(folder / "results.csv")
    assert set(nothing.values()) == {"b.png", ""}
    assert_found(task, found := list(map(detection_in, table)), CORNERS, SIDE)
    drawn, plain = (np.asarray(Image.open(file)) for file in (folder / "drawn/a.png", photo))
    perform(jobs.SaveResults(folder, tmp_path / "a.xlsx"))
    head, first, *_ = openpyxl.load_workbook(tmp_path / "a.xlsx")["Results"].values
    content = json.loads(perform(jobs.SaveResults(folder, tmp_path / "a.json")).read_text())
    cells, entry, it = dict(zip(head, first, strict=True)), content["annotations"][0], found[0]
    assert len(content["annotations"]) == 2 and cells["label"] == "=square"
    if task == "segment":
        numbers = np.asarray(Image.open(folder / "masks/a.png"))
        assert numbers.shape == SIZE[::-1] and not np.asarray(Image.open(folder / "masks/b.png")).any()
        assert [(numbers == at).sum() for at in (1, 2)] == [int(row["area"]) for row in table]
        assert cells["area"] == it.mask.area and "mask" not in cells
        assert (coco_masks.decode(coco_masks.frPyObjects(entry["segmentation"], *SIZE[::-1])) == (numbers == 1)).all()
        assert (drawn[56, 120] != plain[56, 120]).any() and (drawn[40, 104] == plain[40, 104]).all()
    elif task == "pose":
        assert [cells[f"{POINT_NAMES[0]}_{part}"] for part in ("x", "y", "score")] == list(it.points[0])
        assert entry["keypoints"][2::3] == [2, 2, 1] and content["categories"][1]["skeleton"] == [[1, 2], [2, 3]]
        assert tuple(drawn[52, 122]) == box_colour(1) and tuple(drawn[36, 104]) == box_colour(0)
    else:
        corners = [cells[f"{axis}{number}"] for number in range(1, 5) for axis in "xy"]
        assert corners == pytest.approx(np.ravel(it.rotated.corners), abs=0.02) == entry["segmentation"][0]
        assert cells["angle"] == ANGLE and (drawn[54:57, 107:110] == box_colour(1)).all(2).any()


@pytest.mark.parametrize("task", TASKS)
def test_tiles_and_frames_give_each_object_once(export_for, task, tmp_path):
    corners = [(0, 0), (48, 32), (64, 64), (96, 16), (176, 112)]
    squares((192, 128), *corners).save(large := tmp_path / "large.png")
    frames = [np.asarray(squares(SIZE, corner, side=SIDE)) for corner in CORNERS]
    run(export_for(task), large, folder := tmp_path / "tiled", {"tiles": "on"})
    assert_found(task, map(detection_in, rows(folder / "results.csv")), corners, 16)
    run(export_for(task), write_video(tmp_path / "clip.mp4", frames), filmed := tmp_path / "filmed", draw=True)
    table = rows(filmed / "results.csv")
    assert [row["frame"] for row in table] == ["0", "1"] and (filmed / "drawn/clip.mp4").stat().st_size
    assert_found(task, map(detection_in, table), CORNERS, SIDE)
    if task == "segment":
        assert np.unique(Image.open(folder / "masks/large.png")).tolist() == list(range(6))
        assert np.asarray(Image.open(filmed / "masks/clip.mp4/frame-000001.png")).sum() == int(table[1]["area"])


@pytest.mark.parametrize("task", TASKS)
def test_they_are_printed_tried_and_evaluated(export_for, task, photo, tmp_path):
    export, part = export_for(task), {"segment": "mask", "pose": "points", "obb": "rotated"}[task]
    (record,) = printed(export, [photo])
    assert [bool(it[part]) for it in record["detections"]] == [True, True]
    for job in (jobs.TryOut(export, (photo,)), jobs.CompareSample(export, photo, {})):
        (tried,) = perform(job)
        assert tried.comparison.outcome == "passed"
        for answer in (tried.original, tried.converted):
            assert_found(task, answer.detections, CORNERS, SIDE)
    lines = []
    for it, corner in zip(sorted(tried.original.detections, key=lambda it: it.box), CORNERS, strict=True):
        if task == "pose":
            points = np.column_stack([np.array(it.points)[:, :2] / SIZE, [2] * 3])
            values = [*np.add(corner, SIDE / 2) / SIZE, *np.divide(SIDE, SIZE), *points.ravel()]
        else:
            outline = np.array([(1, 0), (2, 0), (2, 2), (0, 2), (0, 1), (1, 1)]) * SIDE / 2 + corner
            values = np.ravel(np.divide(it.rotated.corners if it.rotated else outline, SIZE))
        lines.append(" ".join(map(str, [1, *values])))
    photo.with_suffix(".txt").write_text("\n".join(lines))
    figures = perform(jobs.Evaluate(export, tmp_path, cpu=True)).evaluation.accuracy.engine
    assert figures.main == {"segment": "mask_map", "pose": "pose_map", "obb": "rotated_map"}[task]
    assert figures.headline >= 0.9


def test_the_exports_own_script_gives_them(export_for, photo):
    done = subprocess.run(
        [sys.executable, export_for("obb") / "run.py", "--cpu", photo], capture_output=True, text=True
    )
    assert done.stdout.count("32 x 16 turned by 30.0 degrees") == 2, done.stderr


def test_a_stretched_picture_turns_its_boxes_back(tmp_path):
    squares((64, 64), (16, 16)).resize((128, 64), Image.Resampling.NEAREST).save(tmp_path / "a.png")
    (record,) = printed(converted(tmp_path, square_finder("obb"), fit="stretch", batch=1), [tmp_path / "a.png"])
    along = 16 * np.array([2 * np.cos(np.radians(ANGLE)), np.sin(np.radians(ANGLE))])
    box = record["detections"][0]["rotated"]
    assert (box["x"], box["y"], box["width"]) == pytest.approx((48, 24, np.hypot(*along)), abs=0.01)
    assert box["angle"] == pytest.approx(np.degrees(np.arctan2(*along[::-1])), abs=0.01)


@pytest.mark.gpu
@pytest.mark.parametrize("task", TASKS)
def test_the_engine_gives_them_on_the_gpu(task, photo, tmp_path):
    perform(jobs.RunExport(converted(tmp_path, square_finder(task)), (photo,), False, tmp_path / "results"))
    assert_found(task, map(detection_in, rows(tmp_path / "results/results.csv")), CORNERS, SIDE)
