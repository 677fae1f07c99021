import shlex

import pytest

from trtstudio.app import dropped
from trtstudio.app.guidance import without_flags

NAME_WITH_QUOTES = """it's "act"(x)=NAME"""


@pytest.mark.parametrize(
    ("names", "model", "samples"),
    [
        (["a.JPG", "notes.txt"], False, True),
        (["a.png", "net.H5"], True, False),
        (["reference.npz", "manifest.json"], True, False),
        (["weights_without_a_suffix"], False, False),
        ([], False, False),
    ],
)
def test_a_folder_is_judged_by_what_it_holds(tmp_path, names, model, samples):
    for name in names:
        (tmp_path / name).touch()
    assert (dropped.looks_like_model(tmp_path), dropped.looks_like_samples(tmp_path)) == (model, samples)


def test_an_exports_engine_or_manifest_stands_for_its_folder(tmp_path):
    assert dropped.export_folder(tmp_path / "model.engine") is None
    (tmp_path / "manifest.json").touch()
    found = [dropped.export_folder(tmp_path / name) for name in ("", "model.engine", "manifest.json", "model.onnx")]
    assert found == [tmp_path, tmp_path, tmp_path, None]


def test_flags_leave_a_message_and_other_brackets_stay():
    assert without_flags("Cut it (--input NAME=SHAPE), at 'a' (Conv).") == "Cut it, at 'a' (Conv)."
    assert without_flags("Treat it (--treat 'act(x)=NAME'), or not.") == "Treat it, or not."
    assert without_flags(f"Treat it (--treat {shlex.quote(NAME_WITH_QUOTES)}), or not.") == "Treat it, or not."
