import numpy as np
import pytest
from PySide6.QtWidgets import QApplication

from resources.examples import drawing
from trtstudio.app.examples import examples

EXAMPLE = next(example for example in examples() if example.key == "classifier")


@pytest.mark.slow
def test_one_click_takes_a_scaling_from_the_answers_or_the_accuracy_of_each(user, tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    for number in range(40):
        (folder := tmp_path / "shapes" / drawing.SHAPES[number % 4]).mkdir(parents=True, exist_ok=True)
        drawing.one_shape(random, number % 4).save(folder / f"{number}.png")
    user.open(*EXAMPLE.files, EXAMPLE.options.names, EXAMPLE.samples[0])
    user.click("I don't know: show me each")
    grid = QApplication.activeModalWidget()
    user.settle()
    assert "Likely\ncircle" in user.reads(user.find("Pixels from 0 to 1", within=grid))
    assert "circle" not in user.reads(user.find("Pixels as they are, 0 to 255", within=grid))

    monkeypatch.setattr("trtstudio.ui.dialogs.pick_folder", lambda *_: tmp_path / "shapes")
    user.click("Measure it on a labelled folder…", grid)
    user.settle()
    assert "100.0% on 40" in user.reads(user.find("Pixels from 0 to 1", within=grid))
    user.click("Pixels from -1 to 1, blue first", grid)
    user.settle()
    options = user.model.options
    assert (options.preset, options.channel_order, options.samples) == ("signed", "bgr", EXAMPLE.samples[:1])
    assert user.model.phase == "ready"


def test_her_own_numbers_are_checked_and_a_scaling_that_does_not_fit_is_shown_before_export(user, classifier):
    user.open(classifier, *EXAMPLE.samples)
    user.click("Type my own numbers")
    user.choose("Your numbers are for", "Pixels from 0 to 255")
    user.type("Mean", "0.485, 0.456, 0.406")
    assert "choose pixels from 0 to 1" in user.reads()
    user.find("Mean").setText("104, 117, 123")
    user.click("Continue")
    user.settle()
    assert user.model.inspection.image.mean == (104, 117, 123)
    user.convert()
    assert "The answers may be wrong" in user.reads()
