"""DETR and its kin give the boxes of transformers' own pipeline."""

import pytest
from PIL import Image

from tests.readers.huggingface.kit import PHOTOS, assert_same_boxes, converted, table_of
from tests.readers.huggingface.saving import pipeline_answers, save_model
from trtstudio.core import jobs
from trtstudio.core.options import InputShape, Options
from trtstudio.pipeline.dispatch import perform
from trtstudio.runtime.model import Model

pytestmark = pytest.mark.pytorch
slow = pytest.mark.slow
BACKBONE = {
    "model_type": "resnet",
    "embedding_size": 8,
    "hidden_sizes": [8] * 4,
    "depths": [1] * 4,
    "layer_type": "basic",
}
SMALL = {
    **{f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in (("layers", 1), ("ffn_dim", 16))},
    "d_model": 64,
    "num_queries": 6,
    "num_labels": 2,
    "init_std": 0.1,
    "backbone_config": BACKBONE | {"out_features": ["stage2", "stage3", "stage4"]},
}
BY_SHAPE = {"size": {"shortest_edge": 100, "longest_edge": 165}}
REAL_TIME = {
    "encoder_in_channels": [8] * 3,
    "encoder_hidden_dim": 64,
    "decoder_in_channels": [64] * 3,
    "initializer_range": 0.1,
}
KINDS = {
    "Detr": ("Detr", BY_SHAPE, {}),
    "TableTransformer": ("Detr", BY_SHAPE, {}),
    "ConditionalDetr": ("ConditionalDetr", BY_SHAPE, {}),
    "DeformableDetr": ("DeformableDetr", BY_SHAPE, {"decoder_layers": 2}),
    "RTDetr": ("RTDetr", {"size": {"height": 96, "width": 96}}, REAL_TIME),
}


def sized_photos(folder, *sizes):
    """At sizes that no processor changes: random weights make much of the one level by which two resizers differ."""
    for width, height in sizes or ((165, 100), (100, 131), (100, 100)):
        Image.open(PHOTOS[1]).resize((width, height)).save(file := folder / f"{width}x{height}.png")
        yield file


def assert_as_the_pipeline(export, folder, photos, threshold, within):
    answers = pipeline_answers("object-detection", folder, list(map(str, photos)), threshold=threshold)
    assert_same_boxes(table_of(export, *photos), photos, answers, within)


def tiny(folder, kind):
    processor, sizes, settings = KINDS[kind]
    return save_model(
        folder / "model", f"{kind}ForObjectDetection", (f"{processor}ImageProcessor", sizes), **SMALL | settings
    )


@pytest.mark.parametrize("kind", [pytest.param(kind, marks=[slow] * (kind != "Detr")) for kind in KINDS])
def test_pictures_of_any_shape_in_one_engine(tmp_path, kind):
    folder = tiny(tmp_path, kind)
    photos = [*sized_photos(tmp_path, *[(96, 96)] * (kind == "RTDetr"))]
    assert_as_the_pipeline(converted(folder, tmp_path, score_threshold=1e-3), folder, photos, 1e-3, 1e-3)


@slow
def test_a_model_that_cannot_ignore_a_margin_is_asked_for_one_size(tmp_path):
    settings = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
    settings |= {"image_size": [64, 96], "num_detection_tokens": 5, "initializer_range": 0.1}
    folder = save_model(tmp_path / "model", "YolosForObjectDetection", ("YolosImageProcessor", BY_SHAPE), **settings)
    assert [question.kind for question in perform(jobs.Check((folder,), Options())).questions] == ["inputs"]
    export = converted(folder, tmp_path, inputs=(InputShape(None, (1, 3, 96, 144)),), score_threshold=1e-3)
    assert_as_the_pipeline(export, folder, [*sized_photos(tmp_path, (144, 96))], 1e-3, 1e-3)


@pytest.mark.gpu
def test_the_margin_spoils_nothing_in_fp16(tmp_path):
    options = Options(precision="fp16", timing=False, score_threshold=1e-3, accept_mismatch=True)
    export = perform(jobs.Convert((tiny(tmp_path, "Detr"),), tmp_path / "export", options))
    photos, scores = [*sized_photos(tmp_path)], []
    for cpu in (True, False):
        with Model(export.folder, cpu=cpu) as model:
            scores.append([own.score for found in model.predict(photos) for own in found.detections])
    assert scores[1] == pytest.approx(scores[0], abs=0.02) and scores[0]
