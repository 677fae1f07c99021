import shutil
import sys
import zipfile

import numpy as np
import pytest

from tests import models
from tests.readers.darknet.kit import detector
from trtstudio.core.drops import NamesFile, SortedDrop
from trtstudio.core.errors import UserError
from trtstudio.pipeline.sort_drop import sort_drop
from trtstudio.readers import open_model

ONNX = models.classifier().SerializeToString()


def written(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def zipped(path, *names):
    with zipfile.ZipFile(path, "w") as archive:
        for name in names:
            archive.writestr(name, "x")
    return path


def test_a_folder_of_data_is_found_at_any_depth_whatever_lies_beside_it(tmp_path):
    files = {"a/b/c/d/e/1.JPG": b"", "a/2.heic": b"", "a/2.txt": b"0 1 1", "b/v.mp4": b"", "manifest.json": b"{}"}
    written(tmp_path, files | {"setup.cfg": b"[metadata]\n", "a/.hidden.png": b""})
    assert sort_drop([tmp_path]) == SortedDrop(data=(tmp_path,), counts={"images": 2, "video": 1})


@pytest.mark.parametrize(
    ("name", "kind"),
    [("a.MOV", "video"), ("a.xlsx", "tables"), ("a.csv", "tables"), ("a.flac", "sound"), ("a.svs", "stacks")],
)
def test_a_file_of_data_is_known_by_its_name(tmp_path, name, kind):
    path = written(tmp_path, {name: b"a,b\n"}) / name
    assert sort_drop([path]) == SortedDrop(data=(path,), counts={kind: 1})


def test_data_and_models_with_no_ending_are_known_by_their_content(tmp_path):
    picture = next(models.images(tmp_path / "scans", 1).iterdir()).rename(tmp_path / "scans" / "IM0001")
    np.save(tmp_path / "a.npy", np.ones(3))
    array = (tmp_path / "a.npy").rename(tmp_path / "a.dat")
    model = written(tmp_path, {"download": ONNX}) / "download"
    found = sort_drop([picture, array, model, picture.parent])
    assert (found.models, found.data, found.unusable) == (((model,),), (picture, array, picture.parent), ())


def test_damaged_models_in_a_folder_are_listed_beside_the_sound_ones(tmp_path):
    cfg, weights = detector(tmp_path)
    weights.write_bytes(b"")
    written(tmp_path, {"good.onnx": ONNX, "old/cut.onnx": ONNX[:999], "page.h5": b"<html>", "note.pb": b"Try later."})
    found = sort_drop([tmp_path])
    assert found.models == ((tmp_path / "good.onnx",),)
    assert {path.name for path in found.damaged} == {weights.name, "cut.onnx", "page.h5", "note.pb"}
    assert sort_drop([cfg, weights]) == SortedDrop(damaged=(weights,))
    with pytest.raises(UserError, match=r"cut\.onnx is cut off"):
        open_model([tmp_path / "old"])


def test_a_folder_gives_its_models_its_exports_and_its_data_but_no_chart_of_the_training(tmp_path):
    export = {"out/manifest.json": b"{}", "out/graph.json": b"{}", "out/model.onnx": ONNX, "out/reference.npz": b""}
    written(tmp_path, export | {"net.onnx": ONNX, "chart.png": b"", "net.caffemodel": b"\0\1"})
    without_data = SortedDrop(models=((tmp_path / "net.onnx",),), exports=(tmp_path / "out",))
    assert sort_drop([tmp_path]) == without_data
    models.images(tmp_path / "photos", 3)
    found = sort_drop([tmp_path])
    assert (found.models, found.with_data, found.counts) == (without_data.models, (tmp_path,), {"images": 4})
    for name in ("", "manifest.json", "model.engine"):
        assert sort_drop([tmp_path / "out" / name]) == SortedDrop(exports=(tmp_path / "out",))


def test_a_text_file_is_a_list_of_names_unless_a_model_takes_it_as_its_own(tmp_path):
    names = written(tmp_path, {"net.names": b"a\r\n\r\nb\r\n", "m.onnx": ONNX}) / "net.names"
    assert sort_drop([names, tmp_path / "m.onnx"]).names == NamesFile(names, 2, 3)
    files = (*detector(tmp_path), names)
    assert sort_drop(files) == SortedDrop(models=(files,))


def test_what_has_no_place_is_refused_with_its_cause(tmp_path):
    written(
        tmp_path,
        {"scans/1.dcm": b"\0" * 128 + b"DICM", "run/weights/best.caffemodel": b"\0\1" * 20, "a.pdf": b"%PDF-1"},
    )
    (tmp_path / "empty").mkdir()
    causes = {
        zipped(tmp_path / "notes.docx", "[Content_Types].xml"): "notes.docx is neither a model nor data",
        zipped(tmp_path / "photos.zip", "a.jpg"): "photos.zip is an archive. Unpack it",
        tmp_path / "a.pdf": "a.pdf is neither a model nor data",
        tmp_path / "empty": "The folder empty is empty",
        tmp_path / "scans": "1.dcm is a DICOM image",
        written(tmp_path / "maps", {"a.mrc": np.int32([64, 64, 8, 2, 0, 0]).tobytes()}): "a.mrc is neither",
        tmp_path / "run": "best.caffemodel is a Caffe file",
        tmp_path / "gone.jpg": "gone.jpg does not exist",
    }
    found = sort_drop(list(causes))
    assert found == SortedDrop(unusable=found.unusable) and [each.path for each in found.unusable] == list(causes)
    assert all(causes[each.path] in each.cause for each in found.unusable)


def test_the_labels_of_a_large_folder_are_not_opened(tmp_path, monkeypatch):
    written(tmp_path, {f"{number}.{end}": b"{}" for number in range(300) for end in ("jpg", "json")})
    shutil.copy(models.saved(models.classifier(), tmp_path), tmp_path / "other")
    identify = sys.modules["trtstudio.readers.identify"]
    opened, read = set(), identify._file
    monkeypatch.setattr(identify, "_file", lambda path: opened.add(path.name) or read(path))
    assert len(sort_drop([tmp_path]).models) == 2 and opened == {"model.onnx", "other"}
