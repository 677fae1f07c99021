"""Finds the files that go with a cfg or a weights file."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Sequence
from pathlib import Path, PureWindowsPath

from trtstudio.core.errors import UserError
from trtstudio.readers import impostors
from trtstudio.readers.base import Kind
from trtstudio.readers.darknet.cfg import Fault, read_cfg, read_text
from trtstudio.readers.darknet.mismatch import fitting_classes
from trtstudio.readers.darknet.network import INPUT, Network, declared_shape
from trtstudio.readers.darknet.plan import Map
from trtstudio.readers.darknet.weights import WeightsFile
from trtstudio.readers.identify import beside, files_in, identify, kind_of

_CHECKPOINT_SUFFIX = re.compile(r"_(best|last|final|ema|\d+)$")  # Darknet saves yolov4_best.weights for yolov4.cfg


def likeliest_cfgs(weights: Path, cfgs: Sequence[Path]) -> list[Path]:
    return _likeliest([(cfg, weights) for cfg in cfgs], 0)


def find_cfg(weights: Path) -> Path:
    return _only(weights, Kind.DARKNET_CFG, ".cfg", "only numbers", lambda cfgs: likeliest_cfgs(weights, cfgs))


def find_weights(cfg: Path) -> Path:
    def likeliest(files: Sequence[Path]) -> list[Path]:
        return _likeliest([(cfg, weights) for weights in files], 1)

    return _only(cfg, Kind.DARKNET_WEIGHTS, ".weights", "only the layers", likeliest)


def refuse_text_in_place_of(suffix: str, path: Path) -> None:
    """A failed download leaves a file of the right name. `identify` itself refuses the kinds that it can name."""
    if path.suffix.lower() == suffix and identify(path) is Kind.NAMES:
        raise UserError(f"{path.name} {impostors.NOT_ITS_KIND.format(suffix)}")


def _only(given: Path, kind: Kind, suffix: str, holds: str, likeliest: Callable[[Sequence[Path]], list[Path]]) -> Path:
    others = beside(given, kind)
    if not any(_stem(other) == _stem(given) for other in others):
        for namesake in files_in(given.parent):
            if namesake.name.lower() == _stem(given) + suffix:
                refuse_text_in_place_of(suffix, namesake)
    chosen = likeliest(others) or (others if len(others) == 1 else [])
    if len(chosen) > 1:
        listed = ", ".join(path.name for path in chosen[:6]) + (", ..." if len(chosen) > 6 else "")
        raise UserError(
            f"{len(chosen)} {suffix} files beside {given.name} could go with it ({listed}). "
            f"Give the one that you mean together with {given.name}."
        )
    if not chosen:
        found = f"none of the {len(others)} beside it fits" if others else "there is none beside it"
        raise UserError(
            f"{given.name} holds {holds} of a Darknet model. It needs its {suffix} file, and {found}. "
            "Give both files together, or put them in one folder."
        )
    return chosen[0]


def _stem(path: Path) -> str:
    return path.stem.lower()


def _likeliest(pairs: Sequence[tuple[Path, Path]], side: int) -> list[Path]:
    """One side of the (cfg, weights) pairs that pass the strictest test that any passes."""
    tests: list[Callable[[Path, Path], bool]] = [
        lambda cfg, weights: _stem(cfg) == _stem(weights),
        lambda cfg, weights: _stem(cfg) == _CHECKPOINT_SUFFIX.sub("", _stem(weights)),
        lambda cfg, weights: _fits(cfg, weights, lambda network, file: file.holds(network.stored)),
        lambda cfg, weights: _fits(cfg, weights, fitting_classes),
    ]
    return next(filter(None, ([pair[side] for pair in pairs if test(*pair)] for test in tests)), [])


def _fits(cfg: Path, weights: Path, test: Callable[[Network, WeightsFile], object]) -> bool:
    try:
        sections = read_cfg(cfg)
        shape = Map(*(size or 0 for size in declared_shape(sections[0])))
    except (UserError, Fault):
        return False
    return all(shape) and bool(test(Network(sections, {INPUT: shape}, Trees(cfg, ())), WeightsFile.open(weights)))


class Trees:
    """Reads the hierarchy files that a cfg names, from among the given files or in the cfg's own folder."""

    def __init__(self, cfg: Path, given: Sequence[Path]) -> None:
        self._places = (*given, *files_in(cfg.parent))
        self.used: dict[Path, list[int]] = {}

    def __call__(self, written: str) -> list[int]:
        name = PureWindowsPath(written).name
        path = next((path for path in self._places if path.name == name and kind_of(path) is Kind.NAMES), None)
        if path is None:
            raise Fault(f"The hierarchy file {name} was not found.", "Give it too, or put it beside the cfg.")
        if path not in self.used:
            parents = [line.split()[-1] for line in read_text(path).splitlines() if line.strip()]
            self.used[path] = [len(list(run)) for _, run in itertools.groupby(parents)]
        return self.used[path]
