"""The PyTorch modules around a checkpoint. Only the PyTorch process imports this.

A YOLOv5 checkpoint names classes of its own repository. Ultralytics' library has the same blocks, but no such head.
"""

from __future__ import annotations

import importlib
import pathlib
import pickle
import types
from typing import Any

import torch

from trtstudio.core.errors import UserError


class GridForgetter(torch.nn.Module):
    """Forgets the grid of the last picture size, which a head keeps."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Any) -> Any:
        self.network.model[-1].shape = None
        return self.network(images)


class _LayerList(torch.nn.Module):
    """Each layer's `f` is the layer, or the layers, that it reads; -1 is the last."""

    def forward(self, images: Any) -> Any:
        results: list[Any] = []
        for layer in self.model:
            known = results or [images]
            results.append(layer(known[layer.f] if isinstance(layer.f, int) else [known[at] for at in layer.f]))
        return results[-1]


class _AnchorHead(torch.nn.Module):
    """Darknet's `new_coords`, with `scale_x_y` at 2. Its anchors are in cells."""

    def forward(self, maps: list[Any]) -> Any:
        rows = []
        for features, convolution, anchors, stride in zip(maps, self.m, self.anchors, self.stride, strict=True):
            down, across = map(int, features.shape[2:])
            values = convolution(features).reshape(-1, self.na, self.no, down * across).transpose(2, 3)
            known, extras = values[..., : 5 + self.nc].sigmoid(), values[..., 5 + self.nc :]
            cells = torch.cartesian_prod(torch.arange(down), torch.arange(across)).flip(1)
            centres = (2 * known[..., :2] - 0.5 + cells) * stride
            sizes = 4 * known[..., 2:4] * known[..., 2:4] * anchors[:, None] * stride
            parts = [centres, sizes, known[..., 4:], *([extras] if self.no > 5 + self.nc else [])]
            rows.append(torch.cat(parts, 3).flatten(1, 2))
        return (torch.cat(rows, 1), self.proto(maps[0])) if hasattr(self, "proto") else torch.cat(rows, 1)


class _LogitsHead(torch.nn.Module):
    def forward(self, features: Any) -> Any:
        return self.linear(self.conv(features).mean((2, 3)))


_OURS = {"Detect": _AnchorHead, "Segment": _AnchorHead, "Classify": _LogitsHead}
_OURS |= dict.fromkeys(("Model", "DetectionModel", "SegmentationModel", "ClassificationModel"), _LayerList)


class _YoloV5Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("pathlib") and name.endswith("Path"):  # it may come from another system
            return pathlib.PurePosixPath
        if not module.removeprefix("yolov5.").startswith("models."):
            return super().find_class(module, name)
        if "." in name:  # a head keeps its parent's method, which ours does not call
            return None
        if found := _OURS.get(name) or getattr(importlib.import_module("ultralytics.nn.modules"), name, None):
            return found
        raise UserError(
            f"This model has a block, {name}, that is not one of YOLOv5's. Export it to ONNX with the export.py of the "
            "repository that trained it, and give that file."
        )


def load_yolov5(path: pathlib.Path) -> tuple[Any, dict[str, Any]]:
    reader = types.ModuleType("yolov5_pickle")
    vars(reader).update(Unpickler=_YoloV5Unpickler, load=pickle.load)
    saved = torch.load(path, "cpu", reader, weights_only=False)
    saved = saved if isinstance(saved, dict) else {"model": saved}
    network = (saved.get("ema") or saved["model"]).float().eval()
    head = network.model[-1]
    if isinstance(head, _AnchorHead) and not set(dict(head.named_children())) <= {"m", "proto"}:
        raise UserError("This model's head is not YOLOv5's. Export it to ONNX where it was trained, and give that.")
    for module in network.modules():
        if isinstance(module, torch.nn.Upsample):
            module.recompute_scale_factor = None  # older PyTorch saved none
    usual = 224 if isinstance(head, _LogitsHead) else 640
    side = -(-int((saved.get("opt") or {}).get("imgsz") or usual) // (stride := int(max(network.stride)))) * stride
    return network, {"stride": stride, "names": getattr(network, "names", []), "imgsz": [side, side]}
