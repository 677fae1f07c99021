"""torchvision's detectors at fixed sizes, up to the suppression that TRT Studio adds to every detector."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch
from torch.nn import functional
from torchvision.models import detection
from torchvision.models.detection.image_list import ImageList

from trtstudio.core.errors import UserError
from trtstudio.core.findings import Change, Head
from trtstudio.readers.pytorch.child.recorder import untraced
from trtstudio.readers.pytorch.child.regions import Proposals, RegionFeatures, decoded
from trtstudio.readers.pytorch.loader import LoadedModel, ModelFacts
from trtstudio.runtime.spec import Detector, ImagePreprocessing, TensorSpec

DETECTORS = (detection.FasterRCNN, detection.RetinaNet, detection.FCOS, detection.ssd.SSD)
BOXES_ONLY = Change("The model also has a head for masks or points. Only its boxes are converted.", warning=True)
_INPUT, _OUTPUT = "image", "detections"
_THRESHOLD = 0.5  # the models' own, down to 0.001, serve to measure their precision
_CLASSES_A_REGION = 4  # a fifth cannot score over 0.2
_WHAT_SIZE = (
    "torchvision scales each picture until its shorter side is {}, or its longer side is {}, and an engine takes one "
    "size. Give the size that your pictures then have. Those of another shape are padded."
)


class OneStageBoxes(torch.nn.Module):
    """N x (4 + classes) x anchors: a box's edges as fractions of the picture, and each class's score."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self._coder, self._is_ssd = model.box_coder, isinstance(model, detection.ssd.SSD)

    def forward(self, found: dict[str, Any], anchors: Any, limits: Any) -> Any:
        logits, offsets = found["cls_logits"], found["bbox_regression"]
        if "bbox_ctrness" in found:
            scores = (logits.sigmoid() * found["bbox_ctrness"].sigmoid()).sqrt()
            boxes = self._coder.decode(offsets, anchors)
        else:
            scores = functional.pad(logits.softmax(2)[..., 1:], (1, 0)) if self._is_ssd else logits.sigmoid()
            boxes = decoded(self._coder, offsets, anchors)
        return torch.cat([(boxes / limits).clamp(0, 1), scores], 2).transpose(1, 2)


class RegionBoxes(torch.nn.Module):
    """N x rows x 6: a box's edges as fractions of the picture, its score and its class. Each class has its own box."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self._coder = model.roi_heads.box_coder

    def forward(self, logits: Any, offsets: Any, regions: Any, is_real: Any, limits: Any) -> Any:
        count, classes = int(regions.shape[1]), int(logits.shape[1])
        kept = min(classes - 1, _CLASSES_A_REGION)
        scores, best = logits.view(-1, count, classes).softmax(2)[..., 1:].topk(kept)
        offsets = offsets.view(-1, count, classes, 4).gather(2, (best + 1)[..., None].expand(-1, -1, -1, 4))
        boxes = (decoded(self._coder, offsets, regions[:, :, None]) / limits).clamp(0, 1)
        has_area = ((boxes[..., 2:] - boxes[..., :2]) * limits[:2]).amin(3) >= 0.01
        scores = scores * is_real[..., None] * has_area.to(scores.dtype)
        return torch.cat([boxes, scores[..., None], (best + 1)[..., None].to(scores.dtype)], 3).flatten(1, 2)


class FixedDetector(torch.nn.Module):
    """Takes pictures that are sized and normalised already."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.is_two_stage = isinstance(model, detection.FasterRCNN)
        # They are put into the model, so that they are drawn among its layers.
        if self.is_two_stage:
            model.rpn.proposals = Proposals(model.rpn)
            model.roi_heads.box_roi_pool = RegionFeatures(model.roi_heads.box_roi_pool)
        model.boxes = RegionBoxes(model) if self.is_two_stage else OneStageBoxes(model)

    def forward(self, image: Any) -> Any:
        model, (height, width) = self.model, map(int, image.shape[2:])
        step = model.transform.size_divisible
        if height % step or width % step:
            image = functional.pad(image, (0, -width % step, 0, -height % step))
        maps = model.backbone(image)
        maps = {"0": maps} if torch.is_tensor(maps) else maps
        features, size = list(maps.values()), (height, width)
        with untraced():
            blank, *grids = (image.new_empty(1, 0, *it.shape[2:]) for it in (image, *features))
            generator = (model.rpn if self.is_two_stage else model).anchor_generator
            (anchors,) = generator.forward(ImageList(blank, [size]), grids)
            limits = image.new_tensor([width, height] * 2)
        if not self.is_two_stage:
            return model.boxes(model.head(features), anchors, limits)
        heads = model.roi_heads
        regions, is_real = model.rpn.proposals(*model.rpn.head(features), anchors, size)
        logits, offsets = heads.box_predictor(heads.box_head(heads.box_roi_pool(maps, regions, size)))
        return model.boxes(logits, offsets, regions, is_real, limits)


def class_count(model: Any) -> int:
    """With the background, which is class 0."""
    if isinstance(model, detection.FasterRCNN):
        return int(model.roi_heads.box_predictor.cls_score.out_features)
    head = model.head.classification_head
    return int(head.num_columns if isinstance(model, detection.ssd.SSD) else head.num_classes)


def as_detector(model: Any, facts: ModelFacts) -> LoadedModel:
    """`facts` has its description, labels and changes."""
    steps, classes, changes = model.transform, class_count(model), facts.changes
    if isinstance(model, detection.FasterRCNN):
        heads = model.roi_heads
        own = heads.score_thresh, heads.nms_thresh, heads.detections_per_img
        changes += (BOXES_ONLY,) * (heads.has_mask() or heads.has_keypoint())
        if heads.box_roi_pool.sampling_ratio < 1:
            raise UserError(
                "This detector samples each region at as many points as it is large, which an engine cannot. "
                "Give its MultiScaleRoIAlign a sampling_ratio, such as 2."
            )
    else:
        own = model.score_thresh, model.nms_thresh, model.detections_per_img
    module, short, channels = FixedDetector(model), steps.min_size[-1], len(steps.image_mean)
    width, height = steps.fixed_size or (min(short * 4 // 3, steps.max_size), short)
    mean, deviation = (tuple(map(float, it)) for it in (steps.image_mean, steps.image_std))
    image = ImagePreprocessing(_INPUT, height, width, channels, True, 1 / 255, mean, deviation, resize="opencv")
    padded = replace(image, fit="letterbox", in_corner=True, fill=tuple(255 * it for it in mean))
    layout, shape = "ranked" if module.is_two_stage else "columns", (1, channels, height, width)
    labels = ("background",) * (len(facts.labels) == classes - 1) + facts.labels
    facts = ModelFacts(
        facts.description,
        (TensorSpec(_INPUT, "float32", (None, *shape[1:]) if steps.fixed_size else (None, channels, None, None)),),
        (_OUTPUT,),
        likely_shapes=(shape,),
        size_question=_WHAT_SIZE.format(short, steps.max_size),
        changes=changes,
        image=image if steps.fixed_size else padded,
        labels=labels if len(labels) == classes else (),
        task="detect",
        detector=Detector(
            classes, max(own[0], _THRESHOLD), own[1], clipped=True, max_boxes=own[2], ranked=module.is_two_stage
        ),
        heads=(Head("boxes", _OUTPUT, "ultralytics", classes, layout=layout, numbers={"unit": (1, 1), "corners": ()}),),
    )
    return LoadedModel(module, facts, model)
