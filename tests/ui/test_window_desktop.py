"""Many models, the history, and the habits of a desktop program."""

import shutil

import pytest

pytest.importorskip("pytestqt")

from PySide6.QtCore import Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QAbstractButton, QAbstractScrollArea, QComboBox, QHeaderView, QLabel, QLineEdit, QWidget

from tests.ui.driving import pause
from trtstudio.ui.theme import theme
from trtstudio.ui.widgets import IconButton


@pytest.mark.slow
def test_a_folder_queues_and_one_failure_does_not_stop_the_rest(user, classifier, tmp_path):
    folder = tmp_path / "models"
    folder.mkdir()
    for name in ("a", "c"):
        shutil.copy(classifier, folder / f"{name}.onnx")
    (folder / "b.h5").write_bytes(b"\x89HDF\r\n\x1a\n" + bytes(300))
    user.drop(folder)
    user.wait(lambda: user.session.models)
    pause(10)
    user.click("Convert all")
    user.settle()
    assert {model.name: model.phase for model in user.session.models} == {"a": "done", "b": "failed", "c": "done"}
    user.click("Export all")
    user.settle()
    assert sorted(path.name for path in user.exports.iterdir()) == ["a-tensorrt", "c-tensorrt"]
    user.pick_row(user.find("Open models"), 1)
    assert "b.h5" in user.reads(user.workspace.side)

    user.open(user.exports / "c-tensorrt")
    assert "Left to do" in user.reads()
    user.click("Verify and time it here")
    user.settle()
    assert "It could not be tested here" in user.reads()
    user.click("Back to the results")
    assert user.model.phase == "done"
    user.menu("Close all models")
    assert (user.session.models, user.window.page) == ([], "start")


@pytest.mark.slow
def test_history_survives_a_restart_and_runs_are_repeated_compared_and_deleted(new_user, classifier):
    before = new_user(size=(700, 500))
    before.open(classifier)
    before.click("More options")
    before.choose("Precision", "FP32")
    before.convert()
    before.menu("Dark")
    before.press("Ctrl+L")
    height = before.window.height()
    assert before.window.close()

    user = new_user(size=None)
    assert theme.dark
    assert user.window.height() == height
    user.find("Open classifier")
    user.press("Ctrl+H")
    user.pick_row(user.window.history.table, 0)
    user.click("Open")
    user.settle()
    assert (user.model.phase, user.model.options.precision) == ("done", "fp32")
    assert not user.workspace.monitor_shown
    user.press("Ctrl+L")
    assert user.workspace.monitor.visibleRegion().boundingRect().height() > 100
    assert "Building the engine" in user.workspace.monitor.log.text.toPlainText()
    assert "RAM, peak" in user.reads()

    user.click("History")
    user.click("Repeat")
    user.settle()
    user.click("History")
    table = user.window.history.table
    user.pick_row(table, 0)
    user.pick_row(table, 1, Qt.KeyboardModifier.ControlModifier)
    engines = next(row for row in user.find("Comparison").rows if row.cells[0] == "Engine")
    assert [cell[:4] for cell in engines.cells[1:3]] == ["FP32", "FP32"]
    with user.answering("Delete"):
        user.click("Delete…")
    assert "Nothing here yet" in user.reads()
    assert (list(user.session.history.folder.iterdir()), user.session.models) == ([], [])


def test_closing_during_a_conversion_asks_first(user, classifier):
    user.open(classifier)
    user.press("Ctrl+Return")
    worker = user.worker()
    worker.suspend()  # a hung worker
    with user.answering("Keep going"):
        assert not user.window.close()
    assert user.model.phase == "converting"
    with user.answering("Quit"):
        assert user.window.close()
    assert not worker.is_running()
    assert [run.status for run in user.session.history.runs()] == ["cancelled"]


def test_every_page_fits_a_small_screen_with_names_and_the_keyboard_alone(user, detector):
    def audit():
        needed = user.window.minimumSizeHint()
        assert needed.width() <= 1366 and needed.height() <= 700
        for widget in user.window.findChildren(QWidget):
            part = isinstance(widget, QHeaderView) or widget.objectName().startswith("qt_")
            if not widget.isVisible() or part or isinstance(widget.parent(), QLineEdit):
                continue
            if isinstance(widget, QLabel):
                assert widget.textFormat() == Qt.TextFormat.PlainText, widget.text()
            if isinstance(widget, QComboBox | QLineEdit | QAbstractScrollArea | IconButton):
                assert widget.accessibleName(), widget
            if isinstance(widget, QAbstractButton):
                assert widget.text() or widget.accessibleName(), widget
                assert widget.focusPolicy() & Qt.FocusPolicy.TabFocus, widget

    audit()
    user.open(detector)
    user.click("More options")
    audit()
    user.workspace.side.main.setFocus()
    for _ in ("Convert", "Export"):
        QTest.keyClick(user.window.focusWidget(), Qt.Key.Key_Space)
        user.settle()
    assert user.model.exported_to
    for keys in ("Ctrl+2", "Ctrl+3", "Ctrl+H", "Ctrl+D"):
        user.press(keys)
        audit()
    assert user.window.page == "doctor"
