"""The two steps of a Faster R-CNN that TensorRT has no layer for: choosing regions, and sampling their features.

Each is written out at fixed sizes while it is traced. Otherwise, and so as the reference, torchvision's own code runs.
"""

from __future__ import annotations

import itertools
import math
from typing import Any

import torch
from torch.nn import functional

ROUNDS = 32  # each settles one more link of a chain of overlapping regions
_NEVER = -1e4  # as a logit
_OUTSIDE = -4.0  # of a map that spans -1 to 1


def decoded(coder: Any, offsets: Any, anchors: Any) -> Any:
    """As torchvision's BoxCoder, with any axes before the last."""
    offsets, size = offsets / offsets.new_tensor(coder.weights), anchors[..., 2:] - anchors[..., :2]
    centre = anchors[..., :2] + size / 2 + offsets[..., :2] * size
    half = offsets[..., 2:].clamp(max=coder.bbox_xform_clip).exp() * (size / 2)
    return torch.cat([centre - half, centre + half], -1)


def _rows(rows: Any, places: Any) -> Any:
    return rows.gather(1, places[..., None].expand(-1, -1, 4))


def _survivors(boxes: Any, is_valid: Any, threshold: float) -> Any:
    """Greedy suppression of boxes that come best first: 1 for each that is kept."""
    count = int(boxes.shape[1])

    def pairs(column: Any) -> tuple[Any, Any]:
        wide = column.expand(-1, -1, count)  # see ir/nms.py for why it is not left to broadcast
        return wide, wide.transpose(1, 2)

    left, top, right, bottom = boxes.split(1, 2)
    across, down = (
        (torch.minimum(*pairs(high)) - torch.maximum(*pairs(low))).relu()
        for low, high in ((left, right), (top, bottom))
    )
    shared, places = across * down, torch.arange(count, dtype=boxes.dtype)
    union = torch.add(*pairs((right - left) * (bottom - top))) - shared
    beaten_by = ((shared > threshold * union) & (places < places[:, None])).to(boxes.dtype)
    kept = valid = is_valid.to(boxes.dtype)[..., None]
    for _ in range(ROUNDS):
        kept = (valid - beaten_by @ kept).relu()
    return kept[..., 0]


class Proposals(torch.nn.Module):
    """N x count x 4 regions in pixels, and N x count marks, which are 0 for those that only fill up."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.__dict__["_network"] = network  # not as a child, since it is the parent

    def forward(self, logits: list[Any], offsets: list[Any], anchors: Any, size: tuple[int, int]) -> tuple[Any, Any]:
        network = self._network
        counts = [math.prod(map(int, level.shape[1:])) for level in logits]
        logits = [level.permute(0, 2, 3, 1).reshape(-1, n) for level, n in zip(logits, counts, strict=True)]
        offsets = [level.permute(0, 2, 3, 1).reshape(-1, n, 4) for level, n in zip(offsets, counts, strict=True)]
        count = min(network.post_nms_top_n(), sum(min(n, network.pre_nms_top_n()) for n in counts))
        if not torch.jit.is_tracing():
            boxes = decoded(network.box_coder, torch.cat(offsets, 1), anchors)
            found, _ = network.filter_proposals(boxes, torch.cat(logits, 1), [size] * len(boxes), counts)
            marked = [functional.pad(functional.pad(it, (0, 1), value=1), (0, 0, 0, count - len(it))) for it in found]
            return torch.stack(marked)[..., :4], torch.stack(marked)[..., 4]
        limits, regions, scores = anchors.new_tensor(size[::-1] * 2), [], []
        for level, offset, own, length in zip(logits, offsets, anchors.split(counts), counts, strict=True):
            best, places = level.topk(min(length, network.pre_nms_top_n()))
            boxes = torch.minimum(decoded(network.box_coder, _rows(offset, places), own[places]).relu(), limits)
            has_area = (boxes[..., 2:] - boxes[..., :2]).amin(2) >= network.min_size
            # In pixels, an area would be too much for FP16.
            kept = _survivors(boxes / 256, has_area & (best.sigmoid() >= network.score_thresh), network.nms_thresh)
            regions.append(boxes)
            scores.append(torch.where(kept > 0, best, _NEVER))
        best, places = torch.cat(scores, 1).topk(count)
        is_real = (best > _NEVER).to(best.dtype)
        return _rows(torch.cat(regions, 1), places) * is_real[..., None], is_real


class RegionFeatures(torch.nn.Module):
    """MultiScaleRoIAlign. The maps are laid one under another, so that each region is sampled once."""

    def __init__(self, pool: Any) -> None:
        super().__init__()
        self.__dict__["_pool"] = pool  # not as a child, so that this is drawn as one layer

    def forward(self, maps: dict[str, Any], regions: Any, size: tuple[int, int]) -> Any:
        pool = self._pool
        if not torch.jit.is_tracing():
            return pool(maps, list(regions), [size] * len(regions))
        levels = [level for name, level in maps.items() if name in pool.featmap_names]
        heights, widths = ([int(level.shape[axis]) for level in levels] for axis in (2, 3))
        powers = [round(math.log2(size[0] / height)) for height in heights]
        tops = itertools.accumulate([0, *heights[:-1]])
        table = regions.new_tensor(list(zip([2.0**-power for power in powers], widths, heights, tops, strict=True)))
        sides = (regions[..., 2:] - regions[..., :2]) / pool.canonical_scale
        power = pool.canonical_level + (sides[..., 0] * sides[..., 1]).clamp(min=1e-4).log2() / 2 + 1e-6
        scale, width, height, top = table[(power.floor().clamp(powers[0], powers[-1]) - powers[0]).long()].split(1, 2)
        x1, y1, x2, y2 = (regions * scale).split(1, 2)
        (rows, columns), ratio = pool.output_size, pool.sampling_ratio
        x = _points(x1, x2, columns * ratio, width, 0, max(widths))[:, :, None].expand(-1, -1, rows * ratio, -1)
        y = _points(y1, y2, rows * ratio, height, top, sum(heights))[..., None].expand(-1, -1, -1, columns * ratio)
        laid = [functional.pad(it, (0, max(widths) - own)) for it, own in zip(levels, widths, strict=True)]
        sampled = functional.grid_sample(torch.cat(laid, 2), torch.stack([x, y], 4).flatten(1, 2), align_corners=False)
        channels, count = int(levels[0].shape[1]), int(regions.shape[1])
        pooled = functional.avg_pool2d(sampled, ratio).view(-1, channels, count, rows * columns)
        return pooled.transpose(1, 2).reshape(-1, channels, rows, columns)


def _points(start: Any, end: Any, count: int, length: Any, offset: Any, whole: int) -> Any:
    """Where RoIAlign samples along one axis of a map of `length`, which lies at `offset` in the `whole`."""
    points = start + (end - start).clamp(min=1) * ((torch.arange(count, dtype=start.dtype) + 0.5) / count)
    within = (torch.minimum(points, length - 1) + offset + 0.5) * (2 / whole) - 1
    return torch.where(points > length, _OUTSIDE, within)
