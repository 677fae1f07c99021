import json
from pathlib import Path

import pytest

from trtstudio.core.options import Machine
from trtstudio.store.settings import RECENT_MODELS, Settings, SettingsFile


@pytest.fixture
def path(tmp_path):
    return tmp_path / "new folder" / "settings.json"


def test_two_copies_keep_each_others_changes(path):
    one, other = SettingsFile(path), SettingsFile(path)
    one.update(theme="dark")
    other.update(machine=Machine(gpu=1, memory_limit_mb=512))
    one.remember((Path("a.h5"),))
    other.remember((Path("b.cfg"), Path("b.weights")))
    assert SettingsFile(path).current == Settings(
        theme="dark",
        machine=Machine(gpu=1, memory_limit_mb=512),
        recent=((Path("b.cfg"), Path("b.weights")), (Path("a.h5"),)),
    )


def test_a_model_opened_again_moves_to_the_front(path):
    settings = SettingsFile(path)
    for number in (*range(20), 15):
        settings.remember((Path(f"{number}.h5"),))
    names = [files[0].stem for files in settings.current.recent]
    assert names == ["15", "19", "18", "17", "16", "14", "13", "12"][:RECENT_MODELS]


@pytest.mark.parametrize("content", [b"", b'{"theme": "da', b"[1]", b"\xff\xfe\x00"])
def test_a_damaged_file_gives_the_defaults(path, content):
    path.parent.mkdir()
    path.write_bytes(content)
    assert SettingsFile(path).current == Settings()


def test_what_a_later_release_wrote_is_kept(path):
    path.parent.mkdir()
    path.write_text(json.dumps({"version": 7, "theme": "sepia", "target": "turing", "language": "cy"}))
    settings = SettingsFile(path)
    assert (settings.current.theme, settings.current.target) == ("system", "turing")
    settings.update(target="this")
    assert json.loads(path.read_text()) == {"version": 7, "theme": "sepia", "target": "this", "language": "cy"}


def test_a_failed_write_leaves_the_earlier_file_whole(path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    settings = SettingsFile(path)
    settings.update(theme="dark")
    monkeypatch.setattr("os.fsync", full_disk)
    settings.update(theme="light")
    assert settings.current.theme == "light"
    assert SettingsFile(path).current.theme == "dark"
    assert list(path.parent.iterdir()) == [path]
