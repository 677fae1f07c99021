import json
import subprocess
import sys

import numpy as np
import pytest

from tests.readers.huggingface.kit import assert_same_classes, converted, lines_file, outputs_of, table_of
from tests.readers.huggingface.saving import pipeline_answers, save_model
from trtstudio.core import jobs
from trtstudio.core.errors import UserError
from trtstudio.core.options import InputShape, Options
from trtstudio.pipeline.dispatch import perform
from trtstudio.runtime.reference import read_reference
from trtstudio.runtime.spec import SizeRange

pytestmark = pytest.mark.pytorch
slow = pytest.mark.slow
TEXTS = ["Good.", "What a waste, and so long!", "zzz", "The quick brown fox jumps over the lazy dog, twice?"]
NAMES = {0: "bad", 1: "fair", 2: "good"}
MODERN = {"num_hidden_layers": 2, "local_attention": 16, "cls_token_id": 2, "sep_token_id": 3}
BART = {f"{side}_{name}": 2 for side in ("encoder", "decoder") for name in ("layers", "attention_heads", "ffn_dim")}
BART |= {"eos_token_id": 3, "init_std": 0.4}


def test_a_classifier_runs_evaluates_and_travels_with_its_tokenizer(tmp_path):
    source = save_model(tmp_path / "moods-v1.2", "BertForSequenceClassification", id2label=NAMES)
    texts = [*TEXTS, "far too long " * 20]
    wanted = [own for (own,) in pipeline_answers("text-classification", source, texts, truncation=True, max_length=64)]
    export = converted(source, tmp_path)
    assert export.manifest.name == "moods-v1.2" and export.manifest.export_spec.inputs[0].shape[0].max > 1
    rows = table_of(export, lines_file(tmp_path, texts))
    assert_same_classes(rows, wanted)
    assert [row["tokens_cut"] for row in rows] == ["", "", "", "", "138"]
    masks = [run["attention_mask"] for run in read_reference(export.folder)[0]]
    assert {mask.shape[1] for mask in masks} == {32, 64} and {mask.all() for mask in masks} == {True, False}

    truths = [own["label"] for own in wanted[:3]] + [min(set(NAMES.values()) - {wanted[3]["label"]})]
    table = tmp_path / "labelled.csv"
    table.write_text("id,review,mood\n" + "".join(f'{n},"{TEXTS[n]}",{truths[n]}\n' for n in range(4)))
    evaluation = perform(jobs.Evaluate(export.folder, table, cpu=True)).evaluation
    assert evaluation.original.library.startswith("PyTorch")
    assert (evaluation.accuracy.original.headline, evaluation.accuracy.engine.headline) == (0.75, 0.75)

    copy = perform(jobs.CopyExport(export.folder, tmp_path / "copy"))
    ran = subprocess.run([sys.executable, copy / "run.py", table, "--cpu"], capture_output=True, text=True, check=True)
    assert f"{wanted[0]['label']} ({wanted[0]['score']:.2f})" in ran.stdout


@pytest.mark.gpu
@pytest.mark.parametrize("family", ["Bert", "ModernBert"])
def test_padding_spoils_nothing_in_fp16(tmp_path, family):
    settings = MODERN if family == "ModernBert" else {}
    source = save_model(tmp_path / "m", f"{family}ForSequenceClassification", id2label=NAMES, **settings)
    export = perform(jobs.Convert((source,), tmp_path / "export", Options(precision="fp16", timing=False)))
    assert export.manifest.results.verdict == "verified"
    wanted = [own for (own,) in pipeline_answers("text-classification", source, TEXTS)]
    assert_same_classes(table_of(export, lines_file(tmp_path, TEXTS), cpu=False), wanted, 0.02)


@slow
def test_her_own_texts_are_the_samples_and_the_labelled_data(tmp_path):
    source, table = save_model(tmp_path / "m", "BertForSequenceClassification", id2label=NAMES), tmp_path / "t.csv"
    table.write_text("text,label\n" + "".join(f'"{text} {"x" * n}",{n % 3}\n' for n, text in enumerate(TEXTS * 8)))
    options = Options(labelled_data=table, timing=False)
    results = perform(jobs.Convert((source,), tmp_path / "a", options)).manifest.results
    assert results.reference.sample_kind == "rows" and results.budget
    assert "passed" in [own.comparison.outcome for own in results.candidates if own.precision == "fp16"]
    assert converted(source, tmp_path, samples=(lines_file(tmp_path, TEXTS),)).manifest.results.reference.samples == 4
    compared = perform(jobs.TryOut(tmp_path / "export", (tmp_path / "texts.txt",)))
    assert [own.comparison.outcome for own in compared] == ["passed"] * 4


@slow
@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("Roberta", {"max_position_embeddings": 65}),
        ("XLMRoberta", {"max_position_embeddings": 65}),
        ("DistilBert", {"hidden_dim": 16}),
        ("Albert", {"embedding_size": 8}),
        ("Electra", {"embedding_size": 8}),
        ("MPNet", {"max_position_embeddings": 66, "pad_token_id": 1}),
        ("DebertaV2", {"relative_attention": True, "pos_att_type": ["p2c", "c2p"], "position_buckets": 16}),
        ("ModernBert", MODERN),
        ("Bart", BART),
        ("MBart", BART),
        ("T5", {"d_kv": 8, "d_ff": 16, "num_decoder_layers": 1, "eos_token_id": 3, "decoder_start_token_id": 0}),
        ("Esm", {"position_embedding_type": "rotary", "token_dropout": True, "mask_token_id": 4}),
        ("ConvBert", {"embedding_size": 16, "num_hidden_layers": 3}),
        ("Bert", {"stored": "float16"}),
        ("Bert", {"stored": "bfloat16"}),
        ("GPT2", {"pad_token_id": None}),
        ("Llama", {}),
    ],
)
def test_each_family_gives_its_pipelines_answers(tmp_path, family, settings):
    source = save_model(tmp_path / "m", f"{family}ForSequenceClassification", id2label=NAMES, **settings)
    wanted = [own for (own,) in pipeline_answers("text-classification", source, TEXTS)]
    export = converted(source, tmp_path)
    assert export.manifest.export_spec.text.limit == 64 and export.manifest.export_spec.inputs[0].shape[0].max > 1
    assert_same_classes(table_of(export, lines_file(tmp_path, TEXTS)), wanted)


@pytest.mark.parametrize(
    ("family", "cpu"),
    [
        ("BigBird", True),
        pytest.param("BigBirdPegasus", True, marks=slow),
        pytest.param("BigBird", False, marks=pytest.mark.gpu),
    ],
)
def test_a_long_text_gets_the_librarys_sparse_attention(tmp_path, family, cpu):
    settings = (BART if "Pegasus" in family else {"num_hidden_layers": 2}) | {"block_size": 4, "num_random_blocks": 2}
    source = save_model(tmp_path / "m", f"{family}ForSequenceClassification", id2label=NAMES, **settings)
    # Sparse from 37 tokens on. The longest come first, since the library keeps to full attention after a short one.
    texts = [("thequickbrownfoxjumpsoverthelazydog" * 2)[-length:] for length in (62, 47, 38, 35, 34, 9)]
    wanted = [own for (own,) in pipeline_answers("text-classification", source, texts)]
    rows = table_of(converted(source, tmp_path), lines_file(tmp_path, texts), cpu=cpu)
    assert_same_classes(rows, wanted, 1e-4 if cpu else 5e-3)


@pytest.mark.parametrize("cpu", [True, pytest.param(False, marks=pytest.mark.gpu)])
def test_a_model_that_padding_would_mislead_gets_each_text_at_its_own_length(tmp_path, cpu):
    source = save_model(tmp_path / "m", "NystromformerForSequenceClassification", id2label=NAMES)
    wanted = [own for (own,) in pipeline_answers("text-classification", source, TEXTS)]
    rows = table_of(converted(source, tmp_path), lines_file(tmp_path, TEXTS), cpu=cpu)
    assert_same_classes(rows, wanted, 1e-4 if cpu else 5e-3)


@slow
def test_a_model_that_attends_in_windows_gets_a_whole_number_of_them(tmp_path):
    settings = {"attention_window": 8, "max_position_embeddings": 70, "sep_token_id": 3}
    source = save_model(tmp_path / "m", "LongformerForSequenceClassification", id2label=NAMES, **settings)
    wanted = [own for (own,) in pipeline_answers("text-classification", source, TEXTS)]
    export = perform(jobs.Convert((source,), tmp_path / "export", Options(precision="fp32", timing=False)))
    assert export.manifest.export_spec.inputs[0].shape[1] == 64
    assert_same_classes(table_of(export, lines_file(tmp_path, TEXTS)), wanted)


@slow
@pytest.mark.parametrize(
    ("problem", "count", "columns"),
    [
        ("multi_label_classification", 3, ["score_LABEL_0", "score_LABEL_1", "score_LABEL_2"]),
        ("regression", 1, ["value"]),
        (None, 1, ["score"]),
    ],
)
def test_scores_are_made_as_the_problem_asks(tmp_path, problem, count, columns):
    source = save_model(tmp_path / "m", "BertForSequenceClassification", problem_type=problem, num_labels=count)
    wanted = pipeline_answers("text-classification", source, TEXTS, top_k=None)
    wanted = [[own["score"] for own in sorted(row, key=lambda own: own["label"])] for row in wanted]
    rows = table_of(converted(source, tmp_path), lines_file(tmp_path, TEXTS))
    assert np.allclose([[float(row[name]) for name in columns] for row in rows], wanted, atol=1e-4)


@slow
def test_a_model_of_entailment_takes_pairs_at_a_chosen_length(tmp_path):
    source = save_model(tmp_path / "m", "BertForSequenceClassification", id2label={0: "entailment", 1: "neutral"})
    with pytest.raises(UserError, match="at most 64 tokens"):
        converted(source, tmp_path, inputs=(InputShape("input_ids", (1, 65)),))
    export = converted(source, tmp_path, inputs=(InputShape("input_ids", (1, SizeRange(8, 16, 48))),))
    assert {spec.shape[1].max for spec in export.manifest.export_spec.inputs} == {48}
    (tmp_path / "t.csv").write_text("premise,hypothesis\nit rains,the road is wet\n")
    wanted = pipeline_answers("text-classification", source, [{"text": "it rains", "text_pair": "the road is wet"}])
    assert_same_classes(table_of(export, tmp_path / "t.csv"), wanted)


@slow
def test_a_word_classifier_gives_a_row_for_each_word(tmp_path):
    source = save_model(tmp_path / "m", "BertForTokenClassification", id2label=NAMES)
    (tokens,) = pipeline_answers("token-classification", source, TEXTS[1:2])
    wanted = [own | {"label": own["entity"]} for own in tokens if not own["word"].startswith("##")]
    rows = table_of(converted(source, tmp_path), lines_file(tmp_path, TEXTS[1:2]))
    assert_same_classes(rows, wanted)
    assert list(rows[0]) == ["file", "row", "character", "word", "class", "label", "score"]
    assert [row["word"] for row in rows] == ["What", "a", "waste", ",", "and", "so", "long", "!"]


@pytest.mark.parametrize(
    ("architecture", "modes", "pooled"),
    [
        ("BertModel", ["cls_token", "max_tokens"], lambda states: np.hstack([states[0], states.max(0)])),
        pytest.param("BertModel", ["lasttoken"], lambda states: states[-1], marks=slow),
        pytest.param("BertForMaskedLM", [], lambda states: states.mean(0), marks=slow),
        pytest.param("GPT2LMHeadModel", [], lambda states: states.mean(0), marks=slow),
    ],
)
def test_embeddings_are_pooled_as_the_folder_says(tmp_path, architecture, modes, pooled):
    source = save_model(tmp_path / "m", architecture)
    wanted = np.array([pooled(np.array(own[0])) for own in pipeline_answers("feature-extraction", source, TEXTS)])
    if modes:
        steps = {"": "Transformer", "1_Pooling": "Pooling", "2_Normalize": "Normalize"}
        steps = [{"path": path, "type": f"sentence_transformers.models.{name}"} for path, name in steps.items()]
        (source / "modules.json").write_text(json.dumps(steps))
        (source / "1_Pooling").mkdir()
        (source / "1_Pooling/config.json").write_text(json.dumps({f"pooling_mode_{mode}": True for mode in modes}))
        wanted /= np.linalg.norm(wanted, axis=1, keepdims=True)
    export = converted(source, tmp_path, task="embed" if "GPT" in architecture else None)
    assert export.manifest.export_spec.task.kind == "embed"
    assert np.allclose(outputs_of(export, lines_file(tmp_path, TEXTS)), wanted, atol=1e-4)
