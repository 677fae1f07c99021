"""From a dropped file to an export: questions, options, bad input, cancelling and faults."""

import json
import signal
from pathlib import Path

import pytest

pytest.importorskip("pytestqt")

from PySide6.QtWidgets import QApplication

from tests import models
from trtstudio.app.examples import examples
from trtstudio.app.guidance import retry_title
from trtstudio.core.events import STAGE_TITLES
from trtstudio.core.options import Options
from trtstudio.runtime.spec import SizeRange, TensorSpec
from trtstudio.ui.main import report_fault


def test_an_example_takes_three_clicks_and_a_second_export_replaces_nothing(user):
    example = next(each for each in examples() if each.files[0].suffix == ".cfg")
    user.click(example.title)
    user.convert()  # while the check still runs
    assert user.model.export.manifest.results.reference.sample_kind == "pictures"
    user.click("Export")
    user.settle()
    first = user.model.exported_to
    assert {"model.engine", "report.html", "run.py"} <= {path.name for path in first.iterdir()}
    assert "Show the export" in user.reads()

    user.press("Ctrl+E")
    user.settle()
    assert sorted(user.exports.iterdir()) == [first, first.with_name(f"{first.name}-2")]


@pytest.mark.slow
@pytest.mark.parametrize("example", examples(), ids=lambda example: example.key)
def test_every_example_exports_in_three_clicks_and_shows_both_answers(user, example):
    user.click(example.title)
    user.convert()
    user.click("Export")
    user.click("See both answers side by side")
    user.settle()
    assert (user.model.exported_to / "report.html").exists()
    assert f"Same on {len(example.samples)} of {len(example.samples)}" in user.reads()
    assert all(
        label in user.reads() for label in (example.options.names.read_text().split() if example.options.names else ())
    )


def test_an_open_size_is_one_small_form(user, tmp_path):
    def make(add, weight, x):
        return {"y": add("conv", "Conv", x, weight(4, 3, 3, 3))}

    path = models.saved(models.graph_of([TensorSpec("<i>x</i>", "float32", (1, 3, None, None))], make), tmp_path)
    with user.answering(path):
        user.click("Open a model…")
    user.settle()
    assert "One question" in user.reads()
    assert "<i>x</i>" in user.reads()

    def answer(text):
        user.type(user.workspace.side.form.fields[0][1], text)
        user.settle()

    answer("big")
    assert "'big' is not a size" in user.reads()
    answer("1x5x20x20")
    assert "cannot be 1x5x20x20" in user.reads()
    answer("1x3x20x24")
    assert "Ready to convert" in user.reads()
    assert user.model.inspection.inputs[0].shape == (1, 3, 20, 24)


def test_options_reach_the_engine(user, classifier):
    user.open(classifier)
    user.click("More options")
    user.type("Size of image", "8:2x16x16x3")
    assert "'8:2' is not a size" in user.reads()
    user.type("Size of image", "1:2:4x16x16x3")
    user.choose("Pixel scaling", "Pixels from 0 to 1")
    user.choose("Precision", "FP16")
    user.click("Time the engine and the original")
    user.convert()
    manifest = user.model.export.manifest
    assert manifest.export_spec.inputs == (TensorSpec("image", "uint8", (SizeRange(1, 2, 4), 16, 16, 3)),)
    assert (manifest.results.engine.precision, manifest.options.timing) == ("fp16", False)

    user.choose("Precision", "FP32")
    assert "from before you changed" in user.reads()
    user.find("Convert again")
    user.press("Ctrl+Z")
    user.find("Export")


@pytest.mark.slow
def test_weights_for_fewer_classes_are_offered_and_detector_choices_apply(user, detector):
    detector.write_text(detector.read_text().replace("classes=2", "classes=80").replace("filters=21", "filters=255"))
    user.open(detector.with_suffix(".weights"))
    assert "weights are for 2 classes" in user.reads()
    user.click("Go on with 2 classes")
    user.settle()
    assert "stretched to 32 × 32" in user.reads()
    user.click("More options")
    user.choose("Other shapes", "Pad the edges")
    user.type("Minimum score", "40")
    size = user.find(f"Size of {user.model.inspection.image.input}")
    assert size.text() == "1x3x32x32"
    user.type(size, "1x3x64x32")
    user.settle()
    assert "letterboxed to 32 × 64" in user.reads()
    user.convert()
    export_spec = user.model.export.manifest.export_spec
    assert (export_spec.image.fit, export_spec.task.detector.classes, export_spec.task.detector.score_threshold) == (
        "letterbox",
        2,
        0.4,
    )


def test_bad_input_is_a_sentence_and_makes_way_for_the_next_try(user, detector, tmp_path):
    (tmp_path / "page.h5").write_text("<!DOCTYPE html><html><body>Sign in</body></html>")
    user.open(tmp_path / "page.h5")
    assert "This cannot be opened" in user.reads()
    assert "web page" in user.reads()

    (tmp_path / "elsewhere").mkdir()
    weights = detector.with_suffix(".weights").rename(tmp_path / "elsewhere" / "final.weights")
    user.open(detector)
    assert user.model.phase == "failed"
    assert "weights" in user.model.failure.message
    assert user.model.failure.message in user.reads()
    assert len(user.session.models) == 1
    assert not user.exports.exists()
    assert user.session.history.runs() == []

    user.open(weights)
    assert [model.files for model in user.session.models] == [(detector, weights)]
    assert "Ready to convert" in user.reads()


def test_cancel_and_a_crash_leave_the_window_ready_to_try_again(user, classifier):
    user.open(classifier)
    user.click("Convert")
    worker = user.worker()
    user.click("Cancel")
    user.settle()
    assert not worker.is_running()
    assert "Ready to convert" in user.reads()

    user.click("Convert")
    user.worker().send_signal(signal.SIGSEGV)
    user.settle()
    assert "The work stopped suddenly" in user.reads()
    assert STAGE_TITLES[user.model.failure.stage] in user.reads(user.workspace.side)
    user.click("Show the full log")
    assert user.workspace.monitor.log.view.currentText() == "Full log"

    user.click("Ask the doctor about this computer")
    user.settle()
    user.click("Copy the report")
    assert all(finding.topic in QApplication.clipboard().text() for finding in user.session.health.findings)
    user.choose("Build engines for", "Turing")
    user.type("GPU memory limit", "2000")
    user.click("Model")
    user.convert(retry_title(user.model.failure))
    options = user.model.export.manifest.options
    assert (options.target, options.machine.memory_limit_mb) == ("turing", 2000)
    runs = user.session.history.runs()
    assert [run.status for run in runs] == ["done", "failed", "cancelled"]
    assert [run.export.exists() for run in runs] == [True, False, False]


def test_a_mismatch_is_exported_only_on_insisting(user, tmp_path):
    user.open(models.saved(models.overflowing(), tmp_path))
    user.convert()
    # No small model is wrong at every precision, so the verdict is changed on disk.
    manifest = user.model.export.folder / "manifest.json"
    record = json.loads(manifest.read_text())
    record["results"]["verdict"] = "mismatch"
    manifest.write_text(json.dumps(record))
    user.press("Ctrl+W")
    user.click("History")
    user.pick_row(user.window.history.table, 0)
    user.click("Open")
    user.settle()
    assert "Do not rely on this engine" in user.reads()
    with user.answering("Cancel"):
        user.click("Export anyway…")
    assert not user.session.queue.pending
    with user.answering("Export anyway"):
        user.click("Export anyway…")
    user.settle()
    assert (user.model.exported_to / "model.engine").exists()


def test_an_export_that_cannot_be_written_keeps_the_result(user, classifier, tmp_path):
    user.open(classifier)
    user.convert()
    user.exports.write_text("a file stands where the folder should be")
    user.click("Export")
    user.settle()
    assert "exports" in user.reads(user.window.toast)
    assert (user.model.phase, user.model.exported_to) == ("done", None)

    (tmp_path / "else where").mkdir()
    with user.answering(tmp_path / "else where"):
        user.click("Export to another folder…")
    user.settle()
    assert user.model.exported_to == tmp_path / "else where" / "classifier-tensorrt"
    with user.answering(tmp_path / "else where"):
        user.menu("Export for a Triton server…")
    user.settle()
    assert list((tmp_path / "else where" / "classifier-triton").rglob("config.pbtxt"))


def test_cancel_brings_the_earlier_result_back_and_a_double_click_cancels_nothing(user, classifier):
    user.open(classifier)
    user.double_click("Convert")
    user.settle()
    earlier = user.model.export
    assert user.model.phase == "done"
    user.press("Ctrl+Return")
    user.worker()
    user.click("Cancel")
    user.settle()
    assert user.model.export is earlier
    user.find("Export")


@pytest.mark.slow
def test_running_out_of_memory_offers_a_smaller_batch(user, classifier):
    user.open(classifier)
    user.session.change(user.model, Options(batch=4))  # as an earlier conversion may have had it
    user.settle()
    assert "Batch size: 4" in user.reads()
    user.click("Convert")
    user.worker().kill()  # as Linux does when memory runs out
    user.settle()
    assert "There was not enough memory" in user.reads()
    user.convert("Try again with a batch of 2")
    assert user.model.export.manifest.export_spec.inputs[0].shape[0] == 2


def test_a_fault_of_the_windows_own_is_a_sentence_with_a_log(user, monkeypatch):
    opened = []
    monkeypatch.setattr("PySide6.QtGui.QDesktopServices.openUrl", opened.append)
    report_fault(user.window, KeyError, KeyError("the cause"), None)
    assert "the cause" not in user.reads()
    user.click("Show the log")
    assert "KeyError: 'the cause'" in Path(opened[0].toLocalFile()).read_text()
