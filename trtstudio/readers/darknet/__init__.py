"""Darknet's cfg and weights files, read as AlexeyAB's Darknet reads them."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from trtstudio.core.errors import UserError
from trtstudio.readers.base import Kind, SourceModel
from trtstudio.readers.darknet.companions import find_cfg, find_weights, refuse_text_in_place_of
from trtstudio.readers.darknet.model import DarknetModel


def open_model(files: Mapping[Path, Kind]) -> SourceModel:
    cfgs, weights, texts = (
        [path for path in files if files[path] is kind] for kind in (Kind.DARKNET_CFG, Kind.DARKNET_WEIGHTS, Kind.NAMES)
    )
    for paths, title in ((cfgs, "cfg"), (weights, "weights")):
        if len(paths) > 1:
            raise UserError(f"{paths[0].name} and {paths[1].name} are both Darknet {title} files. Give only one.")
        for text in [] if paths else texts:
            refuse_text_in_place_of(f".{title}", text)
    cfg = cfgs[0] if cfgs else find_cfg(weights[0])
    return DarknetModel(cfg, weights[0] if weights else find_weights(cfg), texts)
