"""Finds the graph and the weights of one step, from any file of a checkpoint."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from trtstudio.core import limits
from trtstudio.core.errors import UserError
from trtstudio.core.findings import Change
from trtstudio.core.formats import CHECKPOINT
from trtstudio.readers.identify import files_in, kind_of, read_text
from trtstudio.readers.tensorflow.order import natural

_PART = re.compile(r"(.*?)(\.meta|\.index|\.data-\d+-of-\d+|-\d{5}-of-\d{5})?")
_SHARD = re.compile(r".*-(\d+)-of-(\d+)")
_LATEST = re.compile(r'model_checkpoint_path: *"(.*)"')
_STEP = re.compile(r"[-_]?\d+(?=(\.ckpt)?$)")
_GRAPHS = ("graph.pbtxt", "graph.pb")
_NO_GRAPH = "Load it with the code that trained it, and save a Keras file or a SavedModel."


class CheckpointParts(NamedTuple):
    graph: Path
    weights: tuple[Path, ...]
    stem: Path  # as TensorFlow opens the weights
    changes: tuple[Change, ...]


def find_parts(given: Iterable[Path]) -> CheckpointParts:
    paths = list(given)
    states = [path for path in paths if _is_state(path)]
    graphs = [path for path in paths if path.suffix == ".meta"]
    weighty = [path for path in paths if path not in (*states, *graphs)]
    chosen = {path.with_name(_stem(path)) for path in weighty or graphs}
    folder = (weighty or paths)[0].parent
    steps = _steps(folder)
    if len({(stem.parent, _STEP.sub("", stem.name)) for stem in chosen}) > 1 and not states:
        names = " and ".join(natural(stem.name for stem in chosen)[:4])
        raise UserError(f"{names} are separate checkpoints. Give the files of one at a time.")
    if not steps:
        raise UserError(
            f"{paths[0].name} is only a part of a checkpoint. Its weights, in files that end in .index and "
            ".data-00000-of-00001, are not beside it. Put them in the same folder."
        )
    offered = [stem.name for stem in chosen if stem.name in steps]
    if graphs and not offered:  # a graph that was saved once, for every step
        offered = [name for name in steps if _STEP.sub("", name) == _STEP.sub("", graphs[0].stem)]
        if not offered and len(steps) > 1:
            raise UserError(f"None of the weights beside {graphs[0].name} has its name. Give the .index file with it.")
    step, changes = _latest(folder, natural(offered or steps))
    weights = _weights(folder, step, steps[step])
    graph = graphs[0] if len(graphs) == 1 else _graph(folder, step, weights[0])
    if graph.stem != step:
        changes.append(Change(f"Used the graph in {graph.name} with the weights of {step}."))
    name = step if weights[0].suffix == ".index" else re.sub(r"-00000(?=-of-\d{5}$)", "-?????", weights[0].name)
    return CheckpointParts(graph, weights, folder / name, tuple(changes))


def _is_state(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(21) == b"model_checkpoint_path"


def _stem(path: Path) -> str:
    return (_PART.fullmatch(path.name) or [path.name] * 2)[1]


def _steps(folder: Path) -> dict[str, list[Path]]:
    """The files of weights, by their stem."""
    steps: dict[str, list[Path]] = {}
    for path in sorted(files_in(folder)):
        is_part = _stem(path) != path.name
        could_be_old = "ckpt" in path.name or (folder / f"{path.name}.meta").exists()
        if path.suffix != ".meta" and path.is_file() and (is_part or (could_be_old and kind_of(path) is CHECKPOINT)):
            steps.setdefault(_stem(path), []).append(path)
    return steps


def _latest(folder: Path, names: list[str]) -> tuple[str, list[Change]]:
    """Only the name counts of the path in the file `checkpoint`, which is that of the computer that trained it."""
    if len(names) == 1:
        return names[0], []
    state, named = folder / "checkpoint", ""
    if state.is_file() and state.stat().st_size < limits.TEXT_BYTES and _is_state(state):
        written = _LATEST.match(read_text(state))
        named = _stem(Path(re.split(r"[/\\]", written[1])[-1] or "_")) if written else ""
    if named not in names and len({_STEP.sub("", name) for name in names}) > 1:
        raise UserError(f"{folder} holds the checkpoints {', '.join(names[:5])}. Choose the .index file of one.")
    step, why = (named, "which the file 'checkpoint' names") if named in names else (names[-1], "the highest step")
    return step, [Change(f"Of {len(names)} checkpoints, used {step}, {why}. For another, choose its .index file.")]


def _weights(folder: Path, step: str, found: list[Path]) -> tuple[Path, ...]:
    """The index comes first."""
    shards = [match for path in found if (match := _SHARD.fullmatch(path.name))]
    count = min(int(shards[0][2]), 1000) if shards else 1
    if any(path.suffix == ".index" or ".data-" in path.name for path in found):
        names = [f"{step}.index", *(f"{step}.data-{number:05}-of-{count:05}" for number in range(count))]
    else:
        names = [f"{step}-{number:05}-of-{count:05}" for number in range(count)] if shards else [step]
    if missing := [name for name in names if not (folder / name).is_file()]:
        raise UserError(f"The checkpoint {step} lacks {' and '.join(missing[:3])}. Put its files in one folder.")
    return tuple(folder / name for name in names)


def _graph(folder: Path, step: str, index: Path) -> Path:
    metas = [path.name for path in files_in(folder) if path.suffix == ".meta"]
    kin = [name for name in natural(metas) if _STEP.sub("", name.removesuffix(".meta")) == _STEP.sub("", step)]
    with index.open("rb") as file:
        is_of_objects = b"_CHECKPOINTABLE_OBJECT_GRAPH" in file.read(1 << 20)
    others = () if is_of_objects else (*kin[::-1], *metas[: len(metas) == 1], *_GRAPHS)
    for name in (f"{step}.meta", *others):
        if (folder / name).is_file():
            return folder / name
    if is_of_objects:
        raise UserError(f"{step} is a TensorFlow 2 checkpoint, which holds weights but no network. {_NO_GRAPH}")
    raise UserError(
        f"The checkpoint {step} has weights but no network: {step}.meta is not beside it. Put that file there, if "
        f"there is one. Otherwise: {_NO_GRAPH[0].lower()}{_NO_GRAPH[1:]}"
    )
