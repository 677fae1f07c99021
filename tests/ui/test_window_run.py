"""From dropped data to a table, through the real window and the real jobs."""

import contextlib
import csv
import json
import shutil
import socket
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

pytest.importorskip("pytestqt")

import openpyxl
import tifffile
from PIL import Image
from PySide6.QtCore import QPointF, Qt
from PySide6.QtTest import QTest

from tests import models
from tests.runtime.videos import scenes, write_video
from tests.ui.driving import pause
from tests.ui.exports import converted
from trtstudio.runtime.spec import TensorSpec
from trtstudio.ui import dialogs


@pytest.fixture
def revealed(monkeypatch):
    """What was handed to the desktop to open."""
    monkeypatch.setattr(dialogs, "reveal", (paths := []).append)
    return paths


@pytest.fixture(scope="module")
def segmenter_export(tmp_path_factory):
    """Class 1 is wherever a grey picture is brighter than half."""

    def make(add, weight, x):
        scores = add("scores", "Conv", x, np.float32([-9, 9]).reshape(2, 1, 1, 1), np.float32([4.5, -4.5]))
        return {"mask": add("softmax", "Softmax", scores, axis=1)}

    folder = tmp_path_factory.mktemp("segmenter")
    model = models.saved(models.graph_of([TensorSpec("image", "float32", (1, 1, 128, 128))], make), folder)
    return converted(model, folder / "cells", "--preset", "0-1", "--task", "segment")


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def shown_rows(user):
    table = user.find("Table of results").rows
    return [dict(zip(table.columns, table.cells(at), strict=True)) for at in range(table.rowCount())]


def test_photos_and_a_video_become_an_excel_table_and_drawings(user, detector_export, tmp_path, revealed):
    (trip := tmp_path / "trip").mkdir()
    models.images(trip / "=day 1", 3, (60, 40))
    write_video(trip / "clip.mp4", scenes(20))
    (trip / "<i>cut.png").write_bytes((trip / "=day 1" / "00.png").read_bytes()[:60])
    before = sorted(trip.rglob("*"))
    user.window.resize(1100, 640)
    user.open(detector_export)
    user.open(trip)
    assert "4 pictures and 1 video" in user.reads()
    assert ("runs on the CPU" in user.reads()) == (not user.model.run.found.gpus)
    user.choose("Frames to use", "Every 5th")
    user.run()
    folder, browser = user.model.run.folder, user.workspace.run.browser
    assert folder.parent == user.exports and sorted(trip.rglob("*")) == before
    assert [browser.gallery.card(at).title for at in range(4)] == [*(f"=day 1/0{n}.png" for n in range(3)), "clip.mp4"]
    assert len(list(filter(None, browser.gallery.thumbnails.values()))) == 4
    user.tab("Skipped (1)")
    assert "<i>cut.png cannot be read" in user.reads()

    user.tab("Table")
    assert [row["score"] for row in shown_rows(user)] == [row["score"] for row in rows_of(folder / "results.csv")]
    written = (folder / "run.json").stat().st_mtime_ns
    user.find("Minimum score").setValue(20)
    user.click("<b>circle</b>", user.run_panel)
    user.choose("Order", "Highest")
    user.settle()
    wanted = [row for row in rows_of(folder / "candidates.csv") if row["class"] == "1" and float(row["score"]) > 0.2]
    scores = sorted((float(row["score"]) for row in wanted), reverse=True)
    assert [float(row["score"]) for row in shown_rows(user)] == scores and scores[-1] < 0.25
    assert user.find("<b>circle</b>", within=user.run_panel).total == len(wanted)
    assert "Saves only <b>circle</b>, with scores over 20%" in user.reads()
    assert (folder / "run.json").stat().st_mtime_ns == written  # there was no second run

    user.click("Open the table")
    user.settle()
    header, *cells = openpyxl.load_workbook(revealed[0]).worksheets[0].values
    assert sorted((row[header.index("score")] for row in cells if row[header.index("score")]), reverse=True) == scores
    with user.answering(tmp_path / "boxes.json"):
        user.click("Save the table as…")
    user.settle()
    assert len(json.loads((tmp_path / "boxes.json").read_text())["annotations"]) == len(wanted)
    user.click("Draw on pictures and video")
    user.settle()
    assert len([path for path in (folder / "drawn").rglob("*") if path.is_file()]) == 4
    assert user.window.width() == 1100


@pytest.mark.slow
def test_a_video_is_scrubbed_and_one_frame_is_compared_with_the_original(user, detector_export, tmp_path):
    frames = list(scenes(20))
    user.open(detector_export)
    user.open(write_video(tmp_path / "clip.mp4", frames))
    user.run()
    viewer = user.workspace.run.browser.viewer
    QTest.keyClick(user.find("Place in the file"), Qt.Key.Key_PageUp)
    user.settle()
    assert "Frame 10  ·  0:00.40" in user.reads()
    shown = viewer.picture.whole.rendering
    assert np.argmin([np.abs(shown.rgb - frame.astype(int)).mean() for frame in frames]) == 10
    own = [row for row in rows_of(user.model.run.folder / "results.csv") if row["frame"] == "10"]
    scores = sorted((float(row["score"]) for row in own), reverse=True)
    assert shown.boxes[: len(own), 5] == pytest.approx(scores)

    user.click("Compare with the original")
    user.settle()
    assert "The same answer" in user.reads()
    compared = sorted((each.score for each in user.model.run.comparison.original.detections), reverse=True)
    assert compared == pytest.approx(scores, abs=0.02)


def test_a_large_12_bit_tiff_asks_its_white_and_becomes_a_mask_to_zoom_into(user, segmenter_export, tmp_path):
    rows, columns = np.mgrid[:1500, :2600]
    bright = (rows // 7 + columns // 11) % 3 == 0
    tifffile.imwrite(tmp_path / "scan.tif", np.where(bright, 3500, 600).astype(np.uint16), tile=(256, 256))
    user.open(segmenter_export)
    user.open(tmp_path / "scan.tif")
    assert "up to 2,600 × 1,500, and the model takes 128 × 128" in user.reads()
    assert user.find("Cut it into tiles, at full detail").isChecked()
    user.start_run()
    user.settle()
    assert "One question" in user.reads() and "--" not in user.reads()
    user.type("Your answer", "0")
    assert "Write a number above 0" in user.reads()
    user.type("Your answer", "4095")
    user.settle()
    assert np.array_equal(tifffile.imread(user.model.run.folder / "masks" / "scan.tif"), bright)
    assert [path.name for path in user.exports.iterdir()] == [user.model.run.folder.name]
    assert user.find("The answer").accessibleDescription() == f"Class 1: {bright.mean():.1%}"

    picture = user.find("The picture")
    assert picture.whole.rendering.rgb.max() > 240
    picture.zoom(12, QPointF(500, 200))
    user.settle()
    detail = picture.detail.rendering
    left, top, width, height = detail.region
    assert left > 0 and np.array_equal(detail.mask, bright[top : top + height, left : left + width])
    assert np.array_equal(detail.rgb[..., 0] > 128, detail.mask)


def test_a_run_is_paused_and_taken_up_after_the_app_was_closed_and_new_files_join_it(
    new_user, segmenter_export, tmp_path
):
    (many := tmp_path / "many").mkdir()
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (128, 128), np.uint8)).save(first := tmp_path / "one.png")
    for number in range(2500):
        (many / f"{number:04}.png").hardlink_to(first)
    user = new_user()
    user.open(segmenter_export)
    user.open(many)
    user.start_run()
    run = user.model.run
    user.wait(lambda: run.progress and run.progress.samples)
    assert "of 2,500 files" in user.reads()
    user.click("Pause")
    user.settle()
    assert "Paused" in user.reads() and 0 < run.record.files_done <= user.workspace.run.browser.gallery.count < 2500
    user.window.close()

    user = new_user()
    user.click(f"Open {run.folder.name}")
    user.settle()
    user.click("Go on")
    user.settle()
    assert [row["file"] for row in rows_of(run.folder / "results.csv")] == sorted(path.name for path in many.iterdir())

    shutil.copy(first, many / "0000-late.png")
    user.click("Look for new files")
    user.settle()
    user.click("Run the new file")
    user.settle()
    gallery = user.workspace.run.browser.gallery
    assert (gallery.count, gallery.card(0).title) == (2501, "0000-late.png")
    user.click("Start")
    assert "UNFINISHED" not in user.reads()


@pytest.mark.slow
def test_a_tables_columns_are_asked_in_place_and_keep_their_order(user, tmp_path):
    def make(add, weight, x):
        return {"y": add("dense", "MatMul", x, np.float32([[1], [100]]))}

    model = models.saved(models.graph_of([TensorSpec("v", "float32", (1, 2))], make), tmp_path)
    (tmp_path / "plots.csv").write_text("plot,rain,sun,wind\nnorth,1.5,2,7\nsouth,3.5,4,9\n")
    user.open(converted(model, tmp_path / "yield"))
    user.open(tmp_path / "plots.csv")
    user.start_run()
    user.settle()
    assert "Which columns" in user.reads() and "--" not in user.reads()
    picks = user.find("Your answer")
    for place, state in [
        *((at, Qt.CheckState.Unchecked) for at in range(4)),
        *((at, Qt.CheckState.Checked) for at in (3, 1)),
    ]:
        picks.item(place).setCheckState(state)
    assert [picks.item(at).text() for at in (1, 3)] == ["2.  rain", "1.  wind"]
    user.click("Continue")
    user.settle()
    assert [(row["plot"], float(row["y"])) for row in shown_rows(user)] == [("north", 157), ("south", 359)]

    user.workspace.run.browser.table.opened.emit(1)
    user.click("Compare with the original")
    user.settle()
    assert user.model.run.comparison.original.outputs["y"].item() == 359


def test_a_models_other_input_gets_one_value_for_the_run(user, tmp_path):
    def make(add, weight, image, depth):
        mean = add("flatten", "Flatten", add("mean", "GlobalAveragePool", image))
        return {"y": add("sum", "Add", add("dense", "MatMul", mean, np.ones((3, 1), np.float32)), depth)}

    inputs = [TensorSpec("image", "float32", (1, 3, 32, 32)), TensorSpec("depth", "float32", (1, 1))]
    model = models.saved(models.graph_of(inputs, make), tmp_path)
    Image.new("RGB", (32, 32), "white").save(tmp_path / "white.png")
    user.open(converted(model, tmp_path / "fish", "--preset", "0-1"))
    user.open(tmp_path / "white.png")
    user.start_run()
    assert "Give 'depth' a value" in user.reads() and not user.model.run.job
    user.type("depth", "40")
    user.run()
    assert float(rows_of(user.model.run.folder / "results.csv")[0]["y"]) == pytest.approx(43, abs=0.01)


def test_a_stream_is_shown_live_and_its_password_is_kept_nowhere(user, detector_export, tmp_path, monkeypatch):
    def serve():
        with contextlib.suppress(OSError), server.accept()[0] as connection:
            connection.recv(4096)
            connection.sendall(b"HTTP/1.0 200 OK\r\n\r\n")
            for start in range(0, len(data), step := len(data) // 750):
                connection.sendall(data[start : start + step])
                time.sleep(0.04)

    monkeypatch.delenv("http_proxy", raising=False)
    data = write_video(tmp_path / "clip.ts", scenes(750), tune="zerolatency").read_bytes()
    user.open(detector_export)
    user.click("Run it on your data")
    user.click("Camera or stream…")
    user.type("Stream address", "my camera")
    assert "not the address of a stream" in user.reads()
    with socket.create_server(("127.0.0.1", 0)) as server:
        (thread := threading.Thread(target=serve)).start()
        user.type("Stream address", f"http://ann:secret@127.0.0.1:{server.getsockname()[1]}/cage")
        user.settle()
        user.start_run()
        user.wait(lambda: user.model.run.has_rows and user.workspace.run.live.picture.whole)
        assert user.find("The live picture").whole.rendering.size == (64, 48)
        said = user.reads()
        user.click("Stop")
        user.settle()
    thread.join()
    assert "Finished" in user.reads() and shown_rows(user)[0]["frame"].isdecimal()  # a busy computer drops some
    kept = b"".join(path.read_bytes() for path in (*user.exports.rglob("*.*"), tmp_path / "home" / "runs.json"))
    assert "secret" not in said + user.reads() and b"secret" not in kept


def test_results_of_the_command_line_open_with_no_model_and_say_when_a_picture_has_gone(
    user, detector_export, tmp_path
):
    photos = models.images(tmp_path / "photos", 2, (60, 40))
    assert models.command("run", detector_export, photos, "-o", tmp_path / "out", "--cpu").returncode == 0
    (photos / "01.png").unlink()
    user.open(tmp_path / "out")
    assert "Finished" in user.reads() and "Convert" not in user.reads()
    user.open_card(0)
    assert user.find("The picture").whole and "Compare with the original" not in user.reads()
    user.click("Next file")
    user.settle()
    assert "not there any more" in user.find("The picture").accessibleDescription()

    user.menu("Close this model")
    (tmp_path / "out" / "results.csv").write_text("file;score\n")
    user.open(tmp_path / "out")
    pause(50)
    assert "changed by another program" in user.reads()


def test_the_window_loads_no_decoder():
    code = (
        "import sys, trtstudio.ui.workspace; print(*{'av', 'tifffile', 'openslide', 'simplejpeg'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], env=models.environment(), text=True).strip() == ""
