"""Masks in the window's Run view."""

import pytest

pytest.importorskip("pytestqt")

from PySide6.QtGui import QColor

from tests.results.running import converted
from tests.yolo_models import square_finder, squares


def test_a_mask_is_painted_and_its_run_lengths_are_not_listed(user, tmp_path):
    squares((64, 64), (16, 16)).save(photo := tmp_path / "a.png")
    user.open(converted(tmp_path, square_finder("segment"), batch=1))
    user.open(photo)
    user.run()
    if "All results" not in user.reads():
        user.open_card(0)
    shown = user.find("The picture").grab().toImage()
    side = min(shown.width(), shown.height())

    def colour_at(x, y):
        return shown.pixelColor(
            round((shown.width() + (x / 32 - 1) * side) / 2), round((shown.height() + (y / 32 - 1) * side) / 2)
        )

    assert colour_at(20, 21) == QColor("magenta")
    assert colour_at(27, 27).red() > 240 and colour_at(27, 27).green() > 30

    user.click("Compare with the original")
    user.settle()
    assert "the masks share 100.0% of their pixels" in user.reads()
    user.click("All results")
    user.open_card(0)
    assert "The same answer" not in user.reads()
    user.click("All results")
    user.tab("Table")
    table = user.find("Table of results")
    assert [name for at, name in enumerate(table.rows.columns) if table.isColumnHidden(at)] == ["mask"]
