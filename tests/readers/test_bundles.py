"""A folder that a framework has saved is one model, whichever of its files are given."""

import json
import tarfile
import zipfile

import pytest

from tests import models
from trtstudio.app.records import model_name
from trtstudio.core import formats
from trtstudio.core.errors import UserError
from trtstudio.pipeline.sort_drop import sort_drop
from trtstudio.readers import format_of, group_files

SAFETENSORS = b'\x10\0\0\0\0\0\0\0{"a":{}}'
INDEX, DATA, META = b"\0\0\x06\x08\x01\x1a\x02\x08\x01" + bytes(60), bytes(64), b"\x0a\x02\x0a\x00\x12\x02\x0a\x00" * 4
PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)


def write(folder, files):
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith((".pt", ".bin")):
            with zipfile.ZipFile(path, "w") as archive:
                archive.writestr("archive/data.pkl", b"")
        else:
            path.write_bytes(content)
    return folder


def names(groups):
    return sorted([path.name for path in group] for group in groups)


@pytest.fixture
def hub(tmp_path):
    files = {
        "config.json": b'{"model_type": "bert"}',
        "model.safetensors": SAFETENSORS,
        "pytorch_model.bin": b"",
        "vocab.txt": b"[PAD]\na\nb\n",
        "tokenizer.json": b'{"model": {}}',
        "README.md": b"A model.\n",
        "flax_model.msgpack": b"\x82\x01\x02" * 9,
        "onnx/model.onnx": models.classifier().SerializeToString(),
        "model.onnx": models.classifier().SerializeToString(),
    }
    return write(tmp_path / "bert", files)


def test_a_hub_folder_or_any_or_all_of_its_files_is_one_model(hub):
    own = ("config.json", "model.safetensors", "pytorch_model.bin", "vocab.txt", "tokenizer.json")
    for given in ([hub], [hub.parent], sorted(hub.iterdir()), *([hub / name] for name in own)):
        drop = sort_drop(given)
        assert (drop.models, drop.names, drop.unusable, drop.damaged) == (((hub,),), None, (), ()), given
        assert format_of(given) == (formats.FORMATS["huggingface"], {hub: formats.HUB_FOLDER})


@pytest.mark.parametrize("inside", ["", "onnx/"])
def test_a_hub_folder_of_onnx_copies_is_its_plain_one(tmp_path, inside):
    model = models.classifier().SerializeToString()
    files = {"config.json": b'{"model_type": "bert"}', "vocab.txt": b"a\nb\n", "tokenizer.json": b'{"model": {}}'}
    folder = write(tmp_path / "mini", files | {f"{inside}model.onnx": model, f"{inside}model_int8.onnx": model})
    plain, copy, sides = (
        folder / f"{inside}model.onnx",
        folder / f"{inside}model_int8.onnx",
        [*map(folder.joinpath, files)],
    )
    for given, meant in (([folder], plain), ([tmp_path], plain), (sides, plain), ([*sides, copy], copy)):
        drop = sort_drop(given)
        assert (drop.models, drop.names, drop.unusable) == (((meant,),), None, ()), given
        assert format_of(given)[1] == {meant: formats.ONNX}
    assert model_name((plain,)) == "mini"


def test_an_adapter_is_named_for_what_it_is(tmp_path):
    files = {"adapter_config.json": b'{"peft_type": "LORA"}', "adapter_model.safetensors": SAFETENSORS}
    folder = write(tmp_path / "lora", files)
    for given in (folder, *folder.iterdir()):
        with pytest.raises(UserError, match="is only an adapter"):
            format_of([given])


def test_a_notebook_is_offered_as_code_and_a_tar_of_tensors_is_a_model(tmp_path):
    with tarfile.open(old := tmp_path / "resnet.pth", "w") as archive:
        archive.addfile(tarfile.TarInfo("sys_info"))
    for printed in ("1", '{"class_name": "Sequential"}'):
        (notebook := tmp_path / "train.ipynb").write_text(json.dumps({"cells": [{"outputs": printed}], "nbformat": 4}))
        drop = sort_drop([old, notebook])
        assert (drop.models, drop.code, drop.unusable) == (((old,),), notebook, ())


def test_another_model_in_it_counts_where_it_is_chosen_itself(hub):
    assert sort_drop([hub / "model.onnx"]).models == ((hub / "model.onnx",),)
    assert sort_drop([hub / "onnx"]).models == ((hub / "onnx" / "model.onnx",),)


def test_data_in_it_stays_data(hub):
    (table := hub / "reviews.csv").write_text("text\nfine\n")
    drop = sort_drop(sorted(hub.iterdir()))
    assert (drop.models, drop.data) == (((hub,),), (table,))


def test_the_files_that_were_read_give_the_folder_back(hub, tmp_path):
    write(hub, {"1_Pooling/config.json": b"{}", "helper.py": b"import torch\n"})
    read = [hub / name for name in ("config.json", "helper.py", "1_Pooling/config.json", "model.safetensors")]
    assert list(format_of(read)[1]) == [hub]
    step = write(hub / "checkpoint-5", {"config.json": b'{"model_type": "bert"}', "model.safetensors": SAFETENSORS})
    assert list(format_of([step / "config.json", step / "model.safetensors", hub / "vocab.txt"])[1]) == [step]


def test_a_config_of_the_users_own_makes_no_hub_folder(tmp_path):
    write(tmp_path, {"config.json": b'{"learning_rate": 0.1}', "model.safetensors": SAFETENSORS})
    assert format_of([tmp_path])[1] == {tmp_path / "model.safetensors": formats.SAFETENSORS}


def test_the_hubs_cache_holds_each_model_once(tmp_path):
    cache = write(tmp_path / "models--a--b", {"blobs/1": b'{"model_type": "bert"}', "blobs/2": SAFETENSORS})
    (snapshot := cache / "snapshots" / "0a1b").mkdir(parents=True)
    (snapshot / "config.json").symlink_to("../../blobs/1")
    (snapshot / "model.safetensors").symlink_to("../../blobs/2")
    assert sort_drop([cache]).models == sort_drop([snapshot / "model.safetensors"]).models == ((snapshot,),)


def test_a_training_run_is_its_best_epoch_and_its_charts_are_no_data(tmp_path):
    charts = {f"chart{number}.png": PNG for number in range(5)}
    files = {
        "args.yaml": b"task: detect\n",
        "results.csv": b"epoch\n1\n",
        "weights/best.pt": b"",
        "weights/last.pt": b"",
    }
    run = write(tmp_path / "runs" / "detect" / "train", files | charts)
    for given in ([run], [tmp_path / "runs"], sorted(run.iterdir())):
        drop = sort_drop(given)
        assert (drop.models, drop.data, drop.with_data, drop.unusable) == (((run / "weights/best.pt",),), (), (), ())
    assert sort_drop([run / "weights/last.pt"]).models == ((run / "weights/last.pt",),)


def step(name, with_graph=True):
    return {f"{name}.index": INDEX, f"{name}.data-00000-of-00001": DATA} | (
        {f"{name}.meta": META} if with_graph else {}
    )


def test_a_checkpoints_files_are_one_model(tmp_path):
    write(tmp_path, step("m-9") | {"checkpoint": b'model_checkpoint_path: "m-9"\n'})
    for given in ([tmp_path], sorted(tmp_path.iterdir())):
        assert names(sort_drop(given).models) == [["m-9.meta", "m-9.data-00000-of-00001", "m-9.index"]]
    write(tmp_path, step("m-5"))
    assert names(group_files([tmp_path])) == [["checkpoint"]]
    (tmp_path / "checkpoint").unlink()
    assert [group[0] for group in names(group_files([tmp_path]))] == ["m-5.meta", "m-9.meta"]


def test_checkpoints_make_way_for_the_model_that_training_made(tmp_path):
    write(tmp_path, step("m") | step("logs/last", with_graph=False) | step("other/n"))
    models.saved(models.classifier(), tmp_path, "final.onnx")
    assert [group[0] for group in names(group_files([tmp_path]))] == ["final.onnx", "n.meta"]


def test_the_graph_that_training_writes_as_text_stands_for_its_checkpoint(tmp_path):
    files = {"checkpoint": b'model_checkpoint_path: "m-9"\n', "graph.pbtxt": b'node {\n  name: "x"\n}\n'}
    write(tmp_path, step("m-5") | step("m-9") | files)
    for given in ([tmp_path], sorted(tmp_path.iterdir()), [tmp_path / "graph.pbtxt"]):
        assert names(sort_drop(given).models) == [["checkpoint"]]


def test_the_three_forms_of_an_exported_detector_are_one_model(tmp_path):
    files = {"pipeline.config": b"model {\n}\n", "saved_model/saved_model.pb": b"\x08\x01\x12\x02\x0a\x00"}
    graph = b"\x0a\x10\x0a\x01x\x12\x0bPlaceholder"
    write(tmp_path, step("model.ckpt") | files | {"frozen_inference_graph.pb": graph})
    for given in ([tmp_path], sorted(tmp_path.iterdir()), [tmp_path / "pipeline.config"]):
        drop = sort_drop(given)
        assert (names(drop.models), drop.unusable) == ([["frozen_inference_graph.pb"]], ())
    assert names(sort_drop([tmp_path / "saved_model"]).models) == [["saved_model"]]


def test_a_saved_models_variables_are_no_second_model(tmp_path):
    write(tmp_path, step("variables/variables", with_graph=False) | {"saved_model.pb": b"\x08\x01\x12\x02\x0a\x00"})
    assert sort_drop(sorted(tmp_path.iterdir())).models == ((tmp_path / "saved_model.pb",),)
    assert sort_drop([tmp_path / "variables/variables.index"]).models == ((tmp_path,),)


def test_weights_come_with_their_python_file_anchors_and_names(tmp_path):
    files = {"w.pt": b"", "net.py": b"import torch\n", "yolo_anchors.txt": b"10,13,  16,30\n", "classes.txt": b"1\n2\n"}
    drop = sort_drop(sorted(write(tmp_path, files).iterdir()))
    assert (drop.models, drop.code, drop.anchors) == (((tmp_path / "w.pt",),), tmp_path / "net.py", (10, 13, 16, 30))
    assert (drop.names.path.name, drop.unusable) == ("classes.txt", ())
