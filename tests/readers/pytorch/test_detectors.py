"""torchvision's detectors give torchvision's boxes."""

from dataclasses import replace

import numpy as np
import pytest

from tests.readers.pytorch import kit
from trtstudio.measure.bare_graph import BareGraphRunner
from trtstudio.measure.original import FrameworkRunner
from trtstudio.rewrite.decode import decode_reference
from trtstudio.runtime.detections import final_boxes

pytestmark = pytest.mark.pytorch


def finds_the_same(folder, *shapes, **others):
    kept, lowered = np.load(folder / "answer.npz"), kit.lower(folder / "model.pth", *shapes, batch=2, **others)
    image, pictures = lowered.image, kept["pictures"]
    inputs = {"image": ((pictures - np.c_[list(image.mean)][..., None]) / np.c_[list(image.deviation)][..., None])}
    inputs["image"] = inputs["image"].astype(np.float32)
    detector = replace(lowered.detector, score_threshold=float(kept["found"][..., 4].min()) - 1e-3)
    with FrameworkRunner(lowered.original) as original:
        for runner in (BareGraphRunner(lowered.model.SerializeToString()), original):
            outputs = decode_reference(runner.run(inputs), lowered.heads, image, detector)
            for got, want in zip(final_boxes(outputs, detector), kept["found"], strict=True):
                got = got * [image.width, image.height, image.width, image.height, 100, 1]
                assert np.abs(got[:, None] - want * [1, 1, 1, 1, 100, 1]).max(2).min(0).max() < 0.25
                assert np.abs(got[:20, 4] - 100 * want[:, 4]).max() < 0.05
    assert detector.score_threshold > 0.01  # or the scores would agree by all being 0
    assert lowered.batched and lowered.declared_task == "detect"
    return lowered


def test_a_pickled_mask_rcnn_gives_its_boxes_at_fixed_sizes(tmp_path):
    kit.make(tmp_path, kit.SMALL_RCNN, "size = 100, 150", kit.FINDING, "torch.save(model, file)")
    question = kit.asked(tmp_path / "model.pth", trust_code=True)
    assert question.proposal == "1x3x100x133" and "shorter side is 100" in question.text
    lowered = finds_the_same(tmp_path, "2x3x100x150", trust_code=True)
    assert {"NonMaxSuppression", "NonZero", "RoiAlign"}.isdisjoint(node.op_type for node in lowered.model.graph.node)
    found = kit.scan(tmp_path / "model.pth", "2x3x100x150", trust_code=True)
    assert "Only its boxes" in found.changes[0].text
    assert {"rpn.proposals", "roi_heads.box_roi_pool", "boxes"} <= {node.name for node in found.graph.nodes}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "size", "asks"),
    [
        ("ssdlite320_mobilenet_v3_large", (320, 320), False),
        ("ssd300_vgg16", (300, 300), False),
        ("retinanet_resnet50_fpn_v2", (128, 150), False),
        ("fcos_resnet50_fpn", (128, 150), False),
        ("maskrcnn_resnet50_fpn", (128, 150), False),
        ("fasterrcnn_mobilenet_v3_large_320_fpn", (128, 150), True),
    ],
)
def test_bare_weights_are_recognised_with_her_classes(tmp_path, name, size, asks):
    model = f"model = d.{name}(weights_backbone=None, num_classes=3); size = {size}"
    saving = "torch.save({'model': model.state_dict(), 'classes': ['cell', 'dust']}, file)"
    kit.make(tmp_path, "from torchvision.models import detection as d", model, kit.FINDING, saving)
    if asks:
        assert f"torchvision/{name}" in kit.asked(tmp_path / "model.pth").choices
    shapes = [f"2x3x{size[0]}x{size[1]}"] * (size[0] != size[1])
    lowered = finds_the_same(tmp_path, *shapes, values={"architecture": f"torchvision/{name}"} if asks else {})
    assert lowered.labels == ("background", "cell", "dust")
