import json
import shutil

import pytest

from tests.readers.huggingface.kit import converted
from tests.readers.huggingface.saving import resave_as_pickle, save_model, save_timm
from trtstudio.core.errors import OpenQuestion, UserError
from trtstudio.core.options import Options
from trtstudio.export.folder import read_export
from trtstudio.pipeline.source import source_of
from trtstudio.readers import open_model

pytorch, slow = pytest.mark.pytorch, pytest.mark.slow
OWN_CODE = """
import pathlib
import transformers
pathlib.Path({planted!r}).touch()
class OwnForSequenceClassification(transformers.BertForSequenceClassification):
    pass
"""


def scanned(folder, **options):
    return open_model([folder]).scan(Options(**options))


def edit(folder, **settings):
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))


@pytest.fixture
def unloaded(tmp_path, monkeypatch):
    """A folder on a computer that has no PyTorch."""
    monkeypatch.delenv("TRTSTUDIO_PYTORCH", raising=False)
    (tmp_path / "config.json").write_text('{"model_type": "bert", "architectures": ["BertModel"]}')
    (tmp_path / "model.safetensors").write_bytes(b"\2\0\0\0\0\0\0\0{}")
    return tmp_path


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("saved"), "BertForSequenceClassification")


@pytest.fixture
def bert(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "bert")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({}, "trtstudio add pytorch"),
        ({"architectures": ["GPT2LMHeadModel"]}, "a word at a time.*--task embed"),
        ({"architectures": ["WhisperForConditionalGeneration"]}, "a word at a time"),
        ({"architectures": ["BertForQuestionAnswering"]}, "is a BertForQuestionAnswering"),
        ({"quantization_config": {"bits": 4}}, "quantised for another library"),
        ({"auto_map": {"AutoModel": "own.Own"}}, "--trust-code"),
    ],
)
def test_what_the_config_rules_out_is_said_before_pytorch_is_asked_for(unloaded, settings, words):
    edit(unloaded, **settings)
    with pytest.raises(UserError, match=words):
        scanned(unloaded)


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("model.safetensors", "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "git lfs pull"),
        ("tokenizer_config.json", '{"cut": ', "tokenizer_config.json of .* is damaged"),
        ("config.json", '{"model_type": "bert", ', "config.json of .* is damaged"),
    ],
)
def test_a_file_that_is_not_whole_is_named(unloaded, name, content, words):
    (unloaded / name).write_text(content)
    with pytest.raises(UserError, match=words):
        scanned(unloaded)


def test_a_lost_shard_and_a_broken_link_are_named(unloaded):
    (unloaded / "model.safetensors").rename(unloaded / "model-00001-of-00002.safetensors")
    with pytest.raises(UserError, match="lacks their index"):
        scanned(unloaded)
    shards = {f"weight{n}": f"model-0000{n}-of-00002.safetensors" for n in (1, 2)}
    (unloaded / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    with pytest.raises(UserError, match="lacks model-00002-of-00002"):
        scanned(unloaded)
    (unloaded / shards["weight2"]).symlink_to("../blobs/gone")
    with pytest.raises(UserError, match="leads nowhere"):
        scanned(unloaded)


@pytorch
@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"num_hidden_layers": 2}, "lacks 16 weights.*would be random"),
        ({"id2label": dict(enumerate("abc"))}, "'classifier.bias' .* has another size"),
        ({"model_type": "newfangled"}, "does not know"),
    ],
)
def test_weights_that_do_not_fit_are_never_made_up(bert, settings, words):
    edit(bert, **settings)
    with pytest.raises(UserError, match=words):
        scanned(bert)


@pytorch
def test_a_timm_folder_whose_weights_do_not_fit_is_refused(tmp_path):
    edit(folder := save_timm(tmp_path, "test_vit"), num_classes=5)
    with pytest.raises(UserError, match="do not fit"):
        scanned(folder)


@pytorch
def test_a_missing_tokenizer_and_cut_off_weights_are_named(bert):
    (bert / "tokenizer.json").unlink()
    with pytest.raises(UserError, match="has no tokenizer"):
        scanned(bert)
    (bert / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\n" + "\n".join(map(str, range(200))))
    with pytest.raises(UserError, match="do not belong together"):
        scanned(bert)
    (bert / "model.safetensors").write_bytes((bert / "model.safetensors").read_bytes()[:-99])
    with pytest.raises(UserError, match="cut off"):
        scanned(bert)


@pytorch
def test_pickled_weights_are_read_as_weights_alone(bert, tmp_path):
    resave_as_pickle(shutil.copytree(bert, tmp_path / "plain"))
    assert scanned(tmp_path / "plain").outputs[0].shape == (1, 2)
    resave_as_pickle(bert, planted=tmp_path / "planted")
    with pytest.raises(UserError, match="could run code"):
        scanned(bert)
    assert not (tmp_path / "planted").exists()


@pytorch
@slow
def test_an_authors_code_runs_only_with_consent(bert, tmp_path):
    (bert / "modeling_own.py").write_text(OWN_CODE.format(planted=str(tmp_path / "planted")))
    edit(bert, auto_map={"AutoModelForSequenceClassification": "modeling_own.OwnForSequenceClassification"})
    with pytest.raises(OpenQuestion, match="--trust-code"):
        scanned(bert)
    assert not (tmp_path / "planted").exists()
    export = converted(bert, tmp_path, trust_code=True)
    assert (tmp_path / "planted").exists() and export.inspection.graph.description.startswith("OwnFor")
    assert source_of(read_export(export.folder)).original is None


@pytorch
@slow
def test_a_trainers_checkpoint_in_shards_finds_its_tokenizer_above(tmp_path):
    step = save_model(tmp_path / "run/checkpoint-40", "BertForSequenceClassification", saving={"max_shard_size": "8KB"})
    for file in step.glob("tokenizer*"):
        file.rename(step.parent / file.name)
    (step / "optimizer.pt").write_bytes(b"not read")
    export = converted(step, tmp_path)
    names = [file.name for file in export.manifest.sources]
    assert {"tokenizer.json", "model.safetensors.index.json"} <= set(names) and "optimizer.pt" not in names
    assert export.manifest.name == "checkpoint-40" and source_of(read_export(export.folder)).original
