"""Trained models, from their folders to their own libraries' answers."""

import pytest

from tests.readers.huggingface.kit import (
    PHOTOS,
    assert_same_boxes,
    assert_same_classes,
    converted,
    lines_file,
    table_of,
    trained,
)
from tests.readers.huggingface.saving import pipeline_answers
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


@pytest.mark.gpu
@pytest.mark.parametrize("name", TASKS)
def test_the_engine_is_verified_in_fp16_with_those_answers(tmp_path, name):
    folder = trained(name)
    export = perform(jobs.Convert((folder,), tmp_path / "export", Options(timing=False)))
    results = export.manifest.results
    assert (results.verdict, len(export.manifest.export_spec.segments)) == ("verified", 1)
    assert results.reference.name.startswith("PyTorch")
    assert_as_the_pipeline(export, name, folder, cpu=False)
    assert results.engine.precision == "fp16"
