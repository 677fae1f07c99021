"""An ONNX file that was exported from transformers, with its library's settings beside it."""

import json

import numpy as np
import onnx
import pytest
import tokenizers
from PIL import Image

from tests.readers.huggingface.kit import PHOTOS, lines_file, outputs_of, table_of
from tests.readers.huggingface.saving import processor_pixels
from trtstudio.core import jobs
from trtstudio.core.errors import UserError
from trtstudio.core.options import InputShape, Options
from trtstudio.ir.builder import GraphBuilder, empty_model
from trtstudio.pipeline.dispatch import perform
from trtstudio.readers.onnx.hub_files import ExportedFolder
from trtstudio.readers.onnx.hub_pictures import stated_image
from trtstudio.runtime.images import fit_image

WORDS = ["[UNK]", "good", "bad", "film", "very"]
TEXTS, IDS = ["very good film", "bad"], [[4, 1, 3], [2]]
TABLE, MIXING = (np.random.default_rng(0).normal(size=shape).astype(np.float32) for shape in ((5, 4), (4, 3)))
STATES = [TABLE[ids] @ MIXING for ids in IDS]
NAMES = {"model_type": "bert", "id2label": {"0": "no", "1": "maybe", "2": "yes"}, "max_position_embeddings": 48}
SCALING = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4], "resample": 3}


def saved(folder, model, inputs, output, files):
    for name, (kind, shape) in inputs.items():
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, kind, shape))
    model.graph.output.append(onnx.helper.make_tensor_value_info(output, onnx.TensorProto.FLOAT, None))
    for name, content in (files | {"onnx/model.onnx": model}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(model.SerializeToString() if content is model else json.dumps(content).encode())
    return folder / "onnx/model.onnx"


def text_model(folder, output, files, by_token=True, words=WORDS):
    graph = GraphBuilder((model := empty_model()).graph)
    states = graph.op("MatMul", graph.op("Gather", graph.constant(TABLE), "input_ids"), graph.constant(MIXING))
    mask = graph.op("Unsqueeze", graph.op("Cast", "attention_mask", to=1), graph.integers([2]))
    states = graph.op("Add", graph.op("Mul", states, mask), graph.op("Sub", graph.constant(1), mask))
    states = states if by_token else graph.op("Gather", states, graph.integers(0), axis=1)
    graph.node("Identity", [states], [output])
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({it: at for at, it in enumerate(words)}, "[UNK]"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.enable_padding(length=16)
    inputs = dict.fromkeys(("input_ids", "attention_mask"), (onnx.TensorProto.INT64, ["batch_size", "sequence_length"]))
    return saved(folder, model, inputs, output, {"tokenizer.json": json.loads(tokenizer.to_str())} | files)


def converted(file, **options):
    return perform(jobs.Convert((file,), file.with_name("export"), Options(precision="fp32", timing=False, **options)))


def test_states_are_pooled_as_the_folder_says(tmp_path):
    export = converted(text_model(tmp_path, "last_hidden_state", {"config.json": NAMES}))
    assert export.manifest.export_spec.text.limit == 48 and export.manifest.export_spec.inputs[0].shape[0].max > 1
    assert [spec.name for spec in export.manifest.export_spec.outputs] == ["embedding"]
    assert {"tokenizer.json", "config.json"} < {file.name for file in export.manifest.sources}
    assert np.allclose(outputs_of(export, lines_file(tmp_path, TEXTS)), [own.mean(0) for own in STATES], atol=1e-5)

    steps = [{"type": f"sentence_transformers.models.{name}"} for name in ("Transformer", "Pooling", "Normalize")]
    files = {"modules.json": steps, "1_Pooling/config.json": {"pooling_mode_cls_token": True}}
    export = converted(text_model(tmp_path / "first", "last_hidden_state", files))
    wanted = [own[0] / np.linalg.norm(own[0]) for own in STATES]
    assert np.allclose(outputs_of(export, tmp_path / "texts.txt"), wanted, atol=1e-5)


def test_a_fixed_length_keeps_the_files_own_outputs(tmp_path):
    file = text_model(tmp_path, "last_hidden_state", {})
    (output,) = perform(jobs.Check((file,), Options(inputs=(InputShape("input_ids", (1, 8)),)))).outputs
    assert (output.name, output.shape) == ("last_hidden_state", (1, 8, 3))


def test_several_classes_of_a_text_get_their_names_and_sigmoids(tmp_path):
    config = NAMES | {"problem_type": "multi_label_classification"}
    export = converted(text_model(tmp_path, "logits", {"config.json": config}, by_token=False))
    rows = table_of(export, lines_file(tmp_path, TEXTS))
    scores = [[float(row[f"score_{name}"]) for name in ("no", "maybe", "yes")] for row in rows]
    assert np.allclose(scores, [1 / (1 + np.exp(-own[0])) for own in STATES], atol=1e-5)


def test_each_word_gets_its_class(tmp_path):
    config = NAMES | {"architectures": ["BertForTokenClassification"]}
    rows = table_of(converted(text_model(tmp_path, "logits", {"config.json": config})), lines_file(tmp_path, TEXTS))
    labels = [NAMES["id2label"][str(index)] for index in np.vstack(STATES).argmax(1)]
    assert [(row["word"], row["label"]) for row in rows] == list(zip(" ".join(TEXTS).split(), labels, strict=True))


def test_another_models_tokenizer_and_a_damaged_one_are_named(tmp_path):
    file = text_model(tmp_path, "logits", {}, words=[*WORDS, "one", "more"])
    with pytest.raises(UserError, match="do not belong together"):
        converted(file)
    (tmp_path / "tokenizer.json").write_text('{"version": ')
    with pytest.raises(UserError, match="is damaged"):
        converted(file)


def test_a_picture_model_gets_its_size_scaling_and_names(tmp_path):
    graph = GraphBuilder((model := empty_model()).graph)
    colours = graph.op("ReduceMean", "pixel_values", graph.integers([2, 3]), keepdims=0)
    graph.node("MatMul", [colours, graph.constant(np.eye(3))], ["logits"])
    inputs = {"pixel_values": (onnx.TensorProto.FLOAT, ["batch_size", "num_channels", "height", "width"])}
    files = {"config.json": NAMES | {"model_type": "vit"}, "preprocessor_config.json": SCALING | {"size": 24}}
    export = converted(saved(tmp_path, model, inputs, "logits", files))
    Image.new("RGB", (50, 30), (51, 255, 0)).save(picture := tmp_path / "green.png")
    assert np.allclose(outputs_of(export, picture), [[-1, 0.5 / 0.3, -1.5]], atol=1e-4)
    assert table_of(export, picture)[0]["label"] == "maybe" and export.manifest.export_spec.image.height == 24


@pytest.mark.pytorch
@pytest.mark.parametrize(
    ("kind", "sizes"),
    [
        ("ViT", {"size": {"height": 64, "width": 96}, "do_rescale": False}),
        ("Segformer", {"size": 128}),
        ("Siglip", {"size": {"height": 64, "width": 64}}),
        ("Beit", {"size": 64, "do_center_crop": False}),
        ("ConvNext", {"size": 224, "crop_pct": 0.875}),
        ("ConvNext", {"size": {"shortest_edge": 384}}),
        ("CLIP", {"size": 224, "crop_size": 224}),
        ("Bit", {"size": {"shortest_edge": 256}, "crop_size": {"height": 224, "width": 224}}),
        ("MobileNetV1", {"size": {"shortest_edge": 256}, "crop_size": 224}),
        ("MobileNetV2", {"size": {"shortest_edge": 256}, "crop_size": 224, "resample": 2}),
    ],
)
def test_each_known_processors_settings_are_read_as_it_reads_them(tmp_path, kind, sizes):
    settings = SCALING | sizes | {"image_processor_type": f"{kind}ImageProcessor"}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    got = fit_image(np.asarray(Image.open(PHOTOS[0])), stated_image(ExportedFolder(tmp_path / "model.onnx")))[0]
    wanted = processor_pixels(tmp_path, PHOTOS[0])
    assert np.abs(got - wanted).mean() < np.ptp(wanted) / 255 / 3
