import numpy as np
import pytest
from PIL import Image

from tests.readers.huggingface.kit import PHOTOS, converted, outputs_of, table_of
from tests.readers.huggingface.saving import (
    TINY,
    model_outputs,
    pipeline_answers,
    probed_and_wanted,
    save_model,
    save_timm,
    timm_answers,
)
from trtstudio.core.errors import OpenQuestion, UserError
from trtstudio.runtime.images import fit_image

pytestmark = pytest.mark.pytorch
slow = pytest.mark.slow
VIT = TINY | {"image_size": 32, "patch_size": 8}
SQUARE = {"height": 32, "width": 32}


@pytest.mark.parametrize(
    ("processor", "settings", "fit"),
    [
        ("ViTImageProcessor", {}, "stretch"),
        ("ViTImageProcessor", {"size": {"height": 64, "width": 96}, "do_rescale": False}, "stretch"),
        ("ConvNextImageProcessor", {"size": {"shortest_edge": 224}, "crop_pct": 0.875}, "crop"),
        ("ConvNextImageProcessor", {"size": {"shortest_edge": 384}}, "stretch"),
        ("CLIPImageProcessor", {}, "crop"),
        ("LevitImageProcessor", {}, "crop"),
        ("PoolFormerImageProcessor", {}, "crop"),
        ("MobileViTImageProcessor", {"size": {"shortest_edge": 288}}, "crop"),  # blue first
        ("EfficientNetImageProcessor", {"resample": 3, "rescale_offset": True}, "stretch"),  # normalises twice
        ("SegformerImageProcessor", {}, "stretch"),
    ],
)
def test_a_photo_is_prepared_as_each_processor_does(processor, settings, fit):
    probed, wanted = probed_and_wanted(processor, settings, PHOTOS[0])
    assert (probed.image.fit, probed.crop, probed.changes) == (fit, None, ())
    got = fit_image(np.asarray(Image.open(PHOTOS[0])), probed.image)[0]
    assert np.abs(got - wanted).mean() < np.ptp(wanted) / 255 / 3


def test_a_processor_that_cannot_be_followed_is_not_passed_off_as_one_that_can():
    assert probed_and_wanted("ViTImageProcessor", {"resample": 0}, PHOTOS[0])[0].changes[0].warning
    assert probed_and_wanted("ViTImageProcessor", {"do_resize": False}, PHOTOS[0])[0] is None


@pytest.mark.parametrize(
    ("architecture", "processor", "settings"),
    [
        ("DeiTForImageClassificationWithTeacher", ("DeiTImageProcessor", {"size": 41, "crop_size": 32}), VIT),
        pytest.param(
            "SwinForImageClassification",
            ("ViTImageProcessor", {"size": SQUARE}),
            {"image_size": 32, "embed_dim": 8, "depths": [2, 1], "num_heads": [1, 2], "window_size": 4},
            marks=slow,
        ),
        pytest.param(
            "ConvNextV2ForImageClassification",
            ("ConvNextImageProcessor", {"size": {"shortest_edge": 64}}),
            {"hidden_sizes": [4, 8, 8, 8], "depths": [1, 1, 1, 1]},
            marks=slow,
        ),
    ],
)
def test_a_classifier_gives_its_pipelines_answers(tmp_path, architecture, processor, settings):
    source = save_model(tmp_path / "m", architecture, processor, id2label={0: "wall", 1: "rose", 2: "cat"}, **settings)
    wanted = [own[0] for own in pipeline_answers("image-classification", source, list(map(str, PHOTOS)))]
    rows = table_of(converted(source, tmp_path), *PHOTOS)
    assert [row["label"] for row in rows] == [own["label"] for own in wanted]
    assert [float(row["score"]) for row in rows] == pytest.approx([own["score"] for own in wanted], abs=0.01)


@slow
def test_a_segmenter_gives_its_logits_and_named_masks(tmp_path):
    sizes = {"hidden_sizes": [8] * 4, "depths": [1] * 4, "num_attention_heads": [1] * 4, "decoder_hidden_size": 8}
    processor, names = ("SegformerImageProcessor", {"size": 64}), {0: "sky", 1: "roof", 2: "tree"}
    source = save_model(tmp_path / "m", "SegformerForSemanticSegmentation", processor, id2label=names, **sizes)
    export, wanted = (
        converted(source, tmp_path),
        model_outputs(source, "AutoModelForSemanticSegmentation", PHOTOS, "logits"),
    )
    assert np.abs(outputs_of(export, *PHOTOS) - wanted).max() < 0.02 * np.ptp(wanted)
    assert list(table_of(export, PHOTOS[0])[0]) == ["file", "pixels_sky", "pixels_roof", "pixels_tree"]
    assert export.manifest.export_spec.task.kind == "segment"


@slow
@pytest.mark.parametrize(("architecture", "task"), [("Dinov2Model", None), ("ViTForImageClassification", "embed")])
def test_an_embedding_never_goes_through_a_random_pooler(tmp_path, architecture, task):
    source = save_model(tmp_path / "m", architecture, ("ViTImageProcessor", {"size": SQUARE}), **VIT)
    wanted = model_outputs(source, "AutoModel", PHOTOS, "last_hidden_state")[:, 0]
    assert np.allclose(outputs_of(converted(source, tmp_path, task=task), *PHOTOS), wanted, atol=0.05)


@slow
def test_a_model_of_pictures_and_text_gives_its_half_for_pictures(tmp_path):
    processor = ("CLIPImageProcessor", {"size": {"shortest_edge": 32}, "crop_size": SQUARE})
    source = save_model(tmp_path / "m", "CLIPModel", processor, vision_config=VIT, text_config=TINY, projection_dim=8)
    export, wanted = (
        converted(source, tmp_path),
        model_outputs(source, "CLIPVisionModelWithProjection", PHOTOS, "image_embeds", projection_dim=8),
    )
    assert np.allclose(outputs_of(export, *PHOTOS), wanted, atol=0.02 * np.ptp(wanted))


@slow
def test_a_model_that_writes_captions_gives_its_encoder(tmp_path):
    parts = {"encoder": VIT | {"model_type": "vit"}, "decoder": TINY | {"model_type": "bert", "vocab_size": 9}}
    source = save_model(tmp_path / "m", "VisionEncoderDecoderModel", ("ViTImageProcessor", {"size": SQUARE}), **parts)
    with pytest.raises(UserError, match="--task embed"):
        converted(source, tmp_path)
    assert outputs_of(converted(source, tmp_path, task="embed"), PHOTOS[0])[0].shape == (16,)


@slow
def test_a_depth_model_that_keeps_each_pictures_shape_says_that_it_is_stretched(tmp_path):
    backbone = TINY | {"model_type": "dinov2", "num_hidden_layers": 4, "image_size": 56, "reshape_hidden_states": False}
    settings = {"backbone_config": backbone | {"out_indices": [1, 2, 3, 4]}, "reassemble_hidden_size": 16}
    settings |= {"neck_hidden_sizes": [8] * 4, "fusion_hidden_size": 8, "depth_estimation_type": "metric"}
    processor = ("DPTImageProcessor", {"size": 56, "keep_aspect_ratio": True, "ensure_multiple_of": 14})
    source = save_model(tmp_path / "m", "DepthAnythingForDepthEstimation", processor, initializer_range=0.1, **settings)
    Image.open(PHOTOS[0]).crop((0, 0, 400, 400)).save(square := tmp_path / "square.png")
    export, wanted = (
        converted(source, tmp_path),
        model_outputs(source, "AutoModelForDepthEstimation", [square], "predicted_depth"),
    )
    assert np.abs(outputs_of(export, square) - wanted).max() < 0.03 * np.ptp(wanted)
    assert any("stretched to 56 x 56" in change.text for change in export.inspection.changes)


@slow
def test_with_no_processor_the_scaling_is_asked_for(tmp_path):
    source = save_model(tmp_path / "m", "ViTForImageClassification", **VIT)
    with pytest.raises(OpenQuestion, match="--preset"):
        converted(source, tmp_path, samples=tuple(PHOTOS))
    assert converted(source, tmp_path, preset="0-1").manifest.export_spec.image.height == 32


@slow
@pytest.mark.parametrize(
    ("mode", "share", "within"), [("center", 0.9, 2e-3), ("squash", 0.85, 2e-3), ("border", 1.0, 0.02)]
)
def test_each_of_timms_crops_is_followed(tmp_path, mode, share, within):
    names = ["wall", "rose", "cat"]
    source = save_timm(tmp_path / "m", "test_vit", config={"label_names": names}, crop_mode=mode, crop_pct=share)
    export, wanted = converted(source, tmp_path), timm_answers(source, PHOTOS)
    assert any(change.warning for change in export.inspection.changes) == (mode == "border")  # only nearly followed
    rows = table_of(export, *PHOTOS)
    assert [row["label"] for row in rows] == [names[index] for index, _ in wanted]
    assert [float(row["score"]) for row in rows] == pytest.approx([score for _, score in wanted], abs=within)


@slow
def test_a_timm_model_with_no_classes_gives_embeddings(tmp_path):
    export = converted(save_timm(tmp_path / "m", "test_convnext", classes=0), tmp_path)
    assert export.manifest.export_spec.task.kind == "embed" and outputs_of(export, PHOTOS[0])[0].shape == (64,)
