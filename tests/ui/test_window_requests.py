"""What the window asks before there is a graph, and a model by its name."""

import tempfile
from pathlib import Path

import pytest

pytest.importorskip("pytestqt")

from PySide6.QtCore import QUrl

from tests.untrusted import hub_with_a_classifier, script_file
from tests.wheels import only_from, stand_ins

NAME = "A model's name or address on Hugging Face"


@pytest.fixture(autouse=True)
def _no_pytorch(tmp_path, monkeypatch):
    monkeypatch.delenv("TRTSTUDIO_PYTORCH", raising=False)
    monkeypatch.setenv("TRTSTUDIO_HOME", str(tmp_path / "home"))


def test_consent_is_asked_with_the_safe_answer_first_and_again_for_a_changed_file(user, tmp_path):
    (code := tmp_path / "net.py").write_text("import torch")
    user.open(script_file(tmp_path), code)
    assert "It can run code of its own" in user.reads() and user.model.options.custom_code is None
    assert user.window.focusWidget().text() == "Close it, and run nothing"
    user.click("I trust it: run its code")
    user.settle()
    assert "It needs PyTorch" in user.reads() and " GB" in user.reads() and user.find("Add PyTorch")
    script_file(tmp_path)
    user.press("F5")
    user.settle()
    user.click("Close it, and run nothing")
    assert not user.session.models
    assert not list(Path(tempfile.gettempdir()).glob("trtstudio-log-*"))


@pytest.mark.slow
def test_one_click_adds_pytorch_for_every_model_that_waits(user, tmp_path, monkeypatch):
    stand_ins(tmp_path / "index", "pytorch")
    for name, value in only_from(tmp_path / "index").items():
        monkeypatch.setenv(name, value)
    for name in ("first.pt", "second.pt"):
        user.open(script_file(tmp_path, name))
        user.click("I trust it: run its code")
        user.settle()
    assert [model.lacks_component for model in user.session.models] == ["pytorch"] * 2
    user.click("Add PyTorch")
    user.wait(lambda: "Adding PyTorch" in user.reads())
    user.settle()
    assert [(model.last_phase, model.request) for model in user.session.models] == [("checking", None)] * 2


def test_a_model_is_fetched_by_name_only_when_asked_and_can_be_cancelled(user, tmp_path, monkeypatch):
    with hub_with_a_classifier(tmp_path, monkeypatch) as (asked, flowing):
        user.drop(QUrl("https://huggingface.co/lab/shapes"))
        user.settle()
        assert user.find(NAME).text() == "https://huggingface.co/lab/shapes" and not asked
        flowing.clear()
        user.click("Download")
        user.wait(lambda: any("/resolve/" in path for path in asked))
        assert user.find("Progress of the download")
        user.click("Cancel")
        user.settle()
        assert not user.session.models and not user.session.downloads.complaint
        flowing.set()
        user.type(NAME, "lab/shaeps")
        user.settle()
        assert "no public model called lab/shaeps" in user.reads()
        user.type(NAME, "hf:lab/shapes")
        user.settle()
    assert (user.model.name, user.model.phase) == ("shapes", "ready")
