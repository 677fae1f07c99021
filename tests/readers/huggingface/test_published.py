"""Trained models, from their folders to their own libraries' answers."""

import shutil

import huggingface_hub
import numpy as np
import pytest

from tests.readers.huggingface.kit import (
    PHOTOS,
    assert_same_boxes,
    assert_same_classes,
    converted,
    lines_file,
    outputs_of,
    table_of,
    trained,
)
from tests.readers.huggingface.saving import model_outputs, pipeline_answers, save_model
from trtstudio.core import jobs
from trtstudio.core.options import Options
from trtstudio.pipeline.dispatch import perform

pytestmark = pytest.mark.pytorch
slow = pytest.mark.slow
REVIEWS = [
    "A moving film, beautifully acted.",
    "I wanted to like it, but the plot goes nowhere.",
    "It's a film.",
    "Não é mau; the café scene was fine 🙂",
    "The first hour drags, and the jokes are old. " * 6 + "Yet the ending is a small wonder.",
]
TASKS = {
    "timm/resnet18.a1_in1k": "image-classification",
    "microsoft/resnet-50": "image-classification",
    "google/vit-base-patch16-224": "image-classification",
    "facebook/detr-resnet-50": "object-detection",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": "text-classification",
}


def assert_as_the_pipeline(export, name, folder, cpu=True):
    task, within = TASKS[name], 0.01 if cpu else 0.03
    inputs = [lines_file(export.folder.parent, REVIEWS)] if task == "text-classification" else PHOTOS
    answers = pipeline_answers(task, folder, REVIEWS if task == "text-classification" else list(map(str, PHOTOS)))
    rows = table_of(export, *inputs, cpu=cpu)
    if task == "object-detection":
        assert_same_boxes(rows, PHOTOS, answers, within, 1 if cpu else 3)
    else:
        assert_same_classes(rows, [own[0] for own in answers], within)


@pytest.mark.parametrize("name", [pytest.param(name, marks=[slow] * ("timm" not in name)) for name in TASKS])
def test_a_folder_gives_one_engine_with_the_answers_of_its_librarys_pipeline(tmp_path, name):
    folder = trained(name)
    export = converted(folder, tmp_path)
    assert export.manifest.name == name.partition("/")[2]
    assert_as_the_pipeline(export, name, folder)


@slow
def test_sentence_embeddings_from_the_weights_and_from_their_onnx_export(tmp_path):
    folder, texts = trained("sentence-transformers/all-MiniLM-L6-v2"), lines_file(tmp_path, REVIEWS)
    means = np.array([np.mean(own[0], 0) for own in pipeline_answers("feature-extraction", folder, REVIEWS)])
    scaled = means / np.linalg.norm(means, axis=1, keepdims=True)
    assert np.allclose(outputs_of(converted(folder, tmp_path), texts), scaled, atol=1e-5)
    options = Options(precision="fp32", timing=False)
    export = perform(jobs.Convert((trained("Xenova/all-MiniLM-L6-v2"),), tmp_path / "onnx", options))
    assert np.allclose(outputs_of(export, texts), means, atol=1e-4)


@slow
def test_a_reranker_scores_each_pair(tmp_path):
    folder, query = trained("cross-encoder/ms-marco-MiniLM-L6-v2"), "Is the film well acted?"
    (table := tmp_path / "t.tsv").write_text(
        "query\tpassage\n" + "".join(f"{query}\t{it}\n" for it in REVIEWS), "utf-8"
    )
    pairs = [{"text": query, "text_pair": text} for text in REVIEWS]
    wanted = [own["score"] for own in pipeline_answers("text-classification", folder, pairs, function_to_apply="none")]
    rows = table_of(converted(folder, tmp_path), table)
    assert [float(row["value"]) for row in rows] == pytest.approx(wanted, abs=1e-3)


@slow
def test_names_are_found_word_by_word(tmp_path):
    folder, text = trained("dslim/bert-base-NER"), "Marie Curie left Warsaw for the Sorbonne in Paris."
    (tokens,) = pipeline_answers("token-classification", folder, [text], ignore_labels=[])
    wanted = [own | {"label": own["entity"]} for own in tokens if not own["word"].startswith("##")]
    rows = table_of(converted(folder, tmp_path), lines_file(tmp_path, [text]))
    assert_same_classes(rows, wanted)
    assert (rows[3]["word"], rows[3]["label"]) == ("Warsaw", "B-LOC")


@slow
@pytest.mark.parametrize(
    ("name", "family", "tokens", "files"),
    [
        ("FacebookAI/roberta-base", "Roberta", 50265, ("vocab.json", "merges.txt")),
        ("FacebookAI/xlm-roberta-base", "XLMRoberta", 250002, ("sentencepiece.bpe.model",)),
    ],
)
def test_a_tokenizer_in_its_older_files_cuts_texts_as_the_library_does(tmp_path, name, family, tokens, files):
    settings = {"vocab_size": tokens, "pad_token_id": 1, "max_position_embeddings": 66}
    source = save_model(tmp_path / "m", f"{family}ForSequenceClassification", **settings)
    for file in source.glob("tokenizer*"):
        file.unlink()
    try:
        for file in files:
            shutil.copy(huggingface_hub.hf_hub_download(name, file), source / file)
    except OSError as error:
        pytest.skip(str(error))
    texts = [*REVIEWS, "今天天气很好。 ＡＢＣ  two  spaces <mask>"]
    wanted = pipeline_answers("text-classification", source, texts, truncation=True, max_length=64)
    assert_same_classes(table_of(converted(source, tmp_path), lines_file(tmp_path, texts)), [own for (own,) in wanted])


@slow
def test_dinov2_gives_its_librarys_embeddings(tmp_path):
    folder = trained("facebook/dinov2-small")
    got, wanted = (
        outputs_of(converted(folder, tmp_path), *PHOTOS),
        model_outputs(folder, "AutoModel", PHOTOS, "pooler_output"),
    )
    assert np.linalg.norm(got - wanted) < 0.02 * np.linalg.norm(wanted)


@pytest.mark.gpu
@pytest.mark.parametrize("name", TASKS)
def test_the_engine_is_verified_in_fp16_with_those_answers(tmp_path, name):
    folder = trained(name)
    export = perform(jobs.Convert((folder,), tmp_path / "export", Options(timing=False)))
    results = export.manifest.results
    assert (results.verdict, len(export.manifest.export_spec.segments)) == ("verified", 1)
    assert results.reference.name.startswith("PyTorch")
    assert_as_the_pipeline(export, name, folder, cpu=False)
    assert results.engine.precision in (("fp16", "mixed") if "detr" in name else ("fp16",))
