from tests.wheels import held, only_from, stand_ins
from trtstudio.core.results import Finding


def test_one_click_installs_what_is_missing_and_checks_again(new_user, monkeypatch):
    user, checks = new_user(), []
    user.session.health.findings = (Finding("TensorFlow", "note", "It is not installed.", "Install it.", "tensorflow"),)
    monkeypatch.setattr(user.session.health, "examine", lambda: checks.append(user.session.health.is_adding))
    user.press("Ctrl+D")
    user.click("Install TensorFlow")
    user.wait(lambda: "Installing…" in user.reads())
    assert user.session.working
    user.settle()
    assert "TensorFlow is installed already." in user.reads() and checks == [False]


def test_an_offered_component_shows_its_progress_and_can_be_cancelled(new_user, tmp_path, monkeypatch):
    stand_ins(tmp_path / "index", "pytorch", torch=held(gate := tmp_path / "gate"))
    places = {"TRTSTUDIO_COMPONENTS": str(tmp_path / "added"), "TRTSTUDIO_PYTORCH": ""}
    for name, value in (only_from(tmp_path / "index") | places).items():
        monkeypatch.setenv(name, value)
    user = new_user()
    user.session.health.findings = (Finding("PyTorch", "ok", "Not added.", component="pytorch"),)
    user.press("Ctrl+D")
    assert "This computer is ready" in user.reads()
    user.click("Add PyTorch")
    user.wait(lambda: gate.exists() and "Checking that it loads" in user.reads())
    bar = user.find("Progress of this stage")
    assert 0 < bar.value() < bar.maximum()
    user.click("Cancel")
    user.settle()
    assert "Nothing was changed" in user.reads() and user.find("Add PyTorch")
    assert [path.name for path in (tmp_path / "added").iterdir()] == [".lock"]
