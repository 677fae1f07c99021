"""Files are known by their content, and one that is no model is named for what it is."""

import gzip
import io
import os
import pickle
import random
import tarfile
import zipfile

import h5py
import numpy as np
import pytest

from tests import models
from tests.readers.darknet.kit import detector
from trtstudio.core import formats, limits
from trtstudio.core.errors import UserError
from trtstudio.core.resources import RESOURCES
from trtstudio.readers import group_files, open_model
from trtstudio.readers.identify import identify, kind_of


def zipped(*names):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, "{}")
    return buffer.getvalue()


def tarred():
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo("model.pb"))
    return buffer.getvalue()


def hdf5(**options):
    with h5py.File(buffer := io.BytesIO(), "w", **options) as file:
        file["weights"] = np.ones(5000)
    return buffer.getvalue()


GRAPH = (RESOURCES / "examples" / "segmenter" / "cells.pb").read_bytes()
ONNX = models.classifier().SerializeToString()
MODELS = {
    "frozen graph": (GRAPH, formats.GRAPHDEF),
    "text graph": (b'node {\n  name: "x"\n  op: "Placeholder"\n}\n', formats.GRAPHDEF_TEXT),
    "onnx": (ONNX, formats.ONNX),
    "h5": (hdf5(), formats.H5),
    "newest h5": (hdf5(libver="latest"), formats.H5),
    "h5 with a user block": (hdf5(userblock_size=512), formats.H5),
    "keras": (zipped("config.json", "model.weights.h5"), formats.KERAS_ARCHIVE),
    "keras json": (b'\xef\xbb\xbf{"class_name": "Sequential"}', formats.KERAS_JSON),
    "keras json, quoted twice": (rb'"{\"class_name\": \"Sequential\"}"', formats.KERAS_JSON),
    "checkpoint list": (b'model_checkpoint_path: "model.ckpt-9"\n', formats.CHECKPOINT),
    "pytorch": (zipped("archive/data.pkl", "archive/version"), formats.TORCH_ZIP),
    "pt2": (zipped("m/archive_format", "m/models/model.json", "m/data/sample_inputs/model.pt"), formats.PT2),
    "old pytorch": (pickle.dumps(0x1950A86A20F9469CFC6C, 2), formats.TORCH_LEGACY),
    "old pytorch, new protocol": (pickle.dumps(0x1950A86A20F9469CFC6C, 4), formats.TORCH_LEGACY),
    "pickled module": (b"\x80\x02ctorch.nn.modules.linear\nLinear\n)\x81.", formats.PICKLE),
    "tflite": (b"\x1c\0\0\0TFL3" + bytes(40), formats.TFLITE),
    "safetensors": (b'\x10\0\0\0\0\0\0\0{"a":{}}', formats.SAFETENSORS),
}
IMPOSTORS = {
    "empty": (b"", "is empty"),
    "blank": (b" \r\n", "is empty"),
    "cut-off graph": (GRAPH[: len(GRAPH) // 2], "is cut off"),
    "cut-off onnx": (ONNX[:2000], "is cut off"),
    "cut-off h5": (hdf5()[:9000], "is cut off"),
    "cut-off newest h5": (hdf5(libver="latest")[:9000], "is cut off"),
    "cut-off keras": (zipped("config.json", "model.weights.h5")[:-30], "is cut off"),
    "zeros": (bytes(10000), "only zeros"),
    "lfs": (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
    "lfs with a byte-order mark": (b"\xef\xbb\xbfversion https://git-lfs.github.com/spec/v1\r\n", "Git LFS pointer"),
    "page that shows a cfg": (b"\n\n<!DOCTYPE html><pre>\n[net]\nwidth=416\n</pre>", "web page"),
    "error page": (b'<?xml version="1.0"?><Error>AccessDenied</Error>', "web page"),
    "fragment of a page": (b'<meta charset="utf-8"><title>Sign in</title>', "web page"),
    "bare 404": (b"404: Not Found", "error message"),
    "zip": (zipped("model.pb"), "is an archive"),
    "gzip": (gzip.compress(GRAPH), "is an archive"),
    "tar": (tarred(), "is an archive"),
    "pickle": (pickle.dumps({"a": 1}), "pickle with no PyTorch model"),
    "a hub's config alone": (b'{"model_type": "bert"}', "weights are not beside it"),
    "python": (b"import torch\n", "was not run"),
    "engine": (b"vtrt\0\0\0\0" + bytes(40), "engine already"),
    "npz": (zipped("x.npy"), "NumPy arrays"),
    "picture": (b"\xff\xd8\xff\xe0\0\x10JFIF\0", "is a picture"),
    "utf-16": ("Dear colleague,\n".encode("utf-16"), "plain text"),
    "darknet data": (b"classes = 2\nnames = data/obj.names\n", ".data file"),
    "caffe": (b'name: "x"\nlayer {\n}\n', "Caffe"),
    "prose": (b"Dear colleague,\nhere is the model.\n", "plain text"),
    "noise": (random.Random(1).randbytes(5000), "not a kind of model file"),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_is_known_under_any_name(tmp_path, name):
    content, kind = MODELS[name]
    for file in (tmp_path / "modèle 1.WEIGHTS", tmp_path / "a.cfg", tmp_path / "download"):
        file.write_bytes(content)
        assert identify(file) is kind


@pytest.mark.parametrize("name", IMPOSTORS)
@pytest.mark.parametrize("suffix", ["pb", "h5", "weights", "cfg"])
def test_an_impostor_is_named(tmp_path, name, suffix):
    content, says = IMPOSTORS[name]
    (file := tmp_path / f"model.{suffix}").write_bytes(content)
    with pytest.raises(UserError) as refusal:
        open_model([file])
    assert str(refusal.value).startswith(f"model.{suffix} ") and says in str(refusal.value)


def test_an_impostor_in_place_of_the_weights_is_named(tmp_path):
    cfg, weights = detector(tmp_path)
    weights.write_text("Quota exceeded. Try again later.\n")
    for given in ([cfg, weights], [cfg]):
        with pytest.raises(UserError, match=r"net\.weights is plain text"):
            open_model(given)


def test_folders_and_things_that_are_no_files(tmp_path):
    (tmp_path / "bare").mkdir()
    os.mkfifo(tmp_path / "pipe")
    for path, says in [
        (tmp_path / "bare", "no model in it"),
        (tmp_path / "pipe", "pipe"),
        (tmp_path / "gone.pb", "does not exist"),
    ]:
        with pytest.raises(UserError, match=says):
            identify(path)


def test_checkpoint_data_that_starts_with_zero_biases_is_not_darknets(tmp_path):
    (data := tmp_path / "model.ckpt.data-00000-of-00001").write_bytes(bytes(64) + np.ones(99, "f4").tobytes())
    assert identify(data) is formats.CHECKPOINT


def test_a_file_past_the_limit_is_not_read(tmp_path):
    with (tmp_path / "huge.h5").open("wb") as file:
        file.truncate(limits.FILE_BYTES + 1)
    with pytest.raises(UserError, match="too large"):
        open_model([tmp_path / "huge.h5"])


def test_damaged_starts_never_raise_anything_else(tmp_path):
    rng, file, kinds = random.Random(0), tmp_path / "model", set()
    for content, _ in [*MODELS.values(), *IMPOSTORS.values()] * 15:
        damaged = bytearray(content[: rng.choice([20, 70, 10**6])] or b"x")
        for _ in range(rng.randrange(4)):
            damaged[rng.randrange(-min(len(damaged), 80), min(len(damaged), 40))] = rng.randrange(256)
        file.write_bytes(damaged)
        kinds.add(kind_of(file))
    assert {None, formats.H5, formats.ONNX, formats.GRAPHDEF} <= kinds


def test_a_heap_of_files_is_sorted_into_models(tmp_path):
    small, large = detector(tmp_path, 2, stem="small"), detector(tmp_path, 9, stem="large")
    large[1] = large[1].rename(tmp_path / "large_best.weights")
    files = {
        "small.names": b"a\nb\n",
        "g.pb": GRAPH,
        "k.json": MODELS["keras json"][0],
        "w.h5": hdf5(),
        "x.zip": zipped("a"),
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    groups = group_files([*large, *(tmp_path / name for name in files), *small])
    assert sorted(sorted(path.name for path in group) for group in groups) == [
        ["g.pb"],
        ["k.json", "w.h5"],
        ["large.cfg", "large_best.weights"],
        ["small.cfg", "small.names", "small.weights"],
        ["x.zip"],
    ]
    assert len(group_files([tmp_path])) == 4
    with pytest.raises(UserError, match="holds 4 models"):
        open_model([tmp_path])
    with pytest.raises(UserError, match="belong to different models"):
        open_model([*small, tmp_path / "g.pb"])
