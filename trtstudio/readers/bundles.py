"""Folders in which a framework saves one model among many side files, and which file or folder stands for it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from trtstudio.core.formats import HUB_FOLDER, SAVED_MODEL
from trtstudio.core.hub_folders import snapshot_of
from trtstudio.readers.identify import has_config, kind_of
from trtstudio.runtime.data_kinds import kind_by_name

_HUB_FILE = re.compile(
    r"(.*config|tokenizer.*|vocab|special_tokens_map|added_tokens|modules|config_sentence_transformers|.*\.index|trainer_state)\.json"
    r"|(vocab|merges)\.txt|(tokenizer|spiece|spm|sentencepiece.*)\.model|(configuration|modeling)_.*\.py"
    r"|(model|pytorch_model)([-.][\w.-]+)?\.(safetensors|bin)|training_args\.bin|README\.md|\.gitattributes"
)
_TRAINING_STEP = re.compile(r"checkpoint-\d+")
_PIPELINE_STEP = re.compile(r"\d+_\w+")  # of sentence-transformers, such as 1_Pooling
_DETECTOR_FILE = re.compile(r"pipeline\.config|checkpoint|saved_model|model\.ckpt\..*")
_RUN_SETTINGS = ("args.yaml", "opt.yaml")  # Ultralytics', and YOLOv5's
_CHECKPOINT_PART = re.compile(r"(.*?)(\.meta|\.index|\.data-\d+-of-\d+|(?<!\Acheckpoint))")


def stand_ins(paths: Sequence[Path]) -> list[Path]:
    """The paths, with each bundle's files replaced by what opens it. Another model in it counts if chosen alone."""
    found, paths = (
        {},
        [_exported_for(path, paths) or _frozen_for(path, paths) or _trained_for(path) or path for path in paths],
    )
    for path in paths:
        if _HUB_FILE.fullmatch(path.name) and path.exists() and kind_of(path.parent) is HUB_FOLDER:
            found[path.parent] = path.parent
        elif model := run_weights(folder := path.parent if path.name in _RUN_SETTINGS else path) or snapshot_of(path):
            found[folder] = model
    # A Trainer may keep the tokenizer only above its steps.
    above = {step.parent: step for step in found if _TRAINING_STEP.fullmatch(step.name)}
    whole = {path.parent for path in paths if path.name == "config.json"}
    found |= {folder: step for folder, step in above.items() if folder not in whole}

    def stand_in(path: Path) -> Path:
        if path in found:
            return found[path]
        home = (
            path.parent.parent if _PIPELINE_STEP.fullmatch(path.parent.name) and path.parent.parent in found else None
        )
        if (model := found.get(home or path.parent)) and not (model.is_dir() and kind_by_name(path.name)):
            return model  # a run's pictures and table are its own; those in a hub folder are the user's data
        return _saved_model_of(path, paths) or path

    return list(dict.fromkeys(map(stand_in, paths)))


def exported_model(folder: Path) -> Path | None:
    """Of a hub folder that has ONNX in the place of its own weights: the plain one among its quantised copies."""
    found = next(filter(Path.is_file, (folder / "model.onnx", folder / "onnx" / "model.onnx")), None)
    is_of_a_hub = found and has_config(folder / "config.json", HUB_FOLDER.signatures["config"])
    return found if is_of_a_hub and kind_of(folder) is not HUB_FOLDER else None


def _exported_for(path: Path, given: Sequence[Path]) -> Path | None:
    """Such a folder's side files go with the copy that is given along, if just one is."""
    is_part = _HUB_FILE.fullmatch(path.name) or path.name == "onnx"
    folder = path.parent if is_part and exported_model(path.parent) else None
    if not (plain := exported_model(folder or snapshot_of(path) or path)):
        return None
    chosen = [it for it in given if it.suffix == ".onnx" and it.parent == plain.parent]
    return chosen[0] if folder and len(chosen) == 1 else plain


def frozen_detector(folder: Path) -> Path | None:
    """The Object Detection API exports one model in three forms. The frozen graph needs nothing else."""
    frozen = folder / "frozen_inference_graph.pb"
    return frozen if frozen.is_file() and (folder / "pipeline.config").is_file() else None


def _frozen_for(path: Path, given: Sequence[Path]) -> Path | None:
    """Another of the forms counts if it is chosen without the frozen graph."""
    frozen = frozen_detector(path.parent) if _DETECTOR_FILE.fullmatch(path.name) else None
    return frozen if frozen in given or path.name == "pipeline.config" else None


def _trained_for(path: Path) -> Path | None:
    """Training writes its graph as text too, with no weights in it. The list of steps stands for those."""
    return path.with_name("checkpoint") if is_training_graph(path) else None


def is_training_graph(path: Path) -> bool:
    return path.name == "graph.pbtxt" and path.with_name("checkpoint").is_file() and any(path.parent.glob("*.index"))


def run_weights(folder: Path) -> Path | None:
    """Of an Ultralytics training run: its best epoch, or else its last."""
    if not any((folder / name).is_file() for name in _RUN_SETTINGS):
        return None
    return next(filter(Path.is_file, (folder / "weights" / name for name in ("best.pt", "last.pt"))), None)


def _saved_model_of(path: Path, given: Sequence[Path]) -> Path | None:
    """Its variables are a checkpoint, but no model of their own."""
    variables = path.parent if path.name.startswith("variables.") else path
    if variables.name != "variables" or kind_of(variables.parent) is not SAVED_MODEL:
        return None
    return next((it for it in given if it.parent == variables.parent and it.stem == "saved_model"), variables.parent)


def checkpoints(files: Sequence[Path]) -> list[tuple[Path, ...]]:
    """One folder's checkpoint files, by model. Of several steps, the file `checkpoint` names the one that counts."""
    steps: dict[str, list[Path]] = {}
    for file in sorted(files, key=lambda file: file.suffix != ".meta"):
        if part := _CHECKPOINT_PART.fullmatch(file.name):
            steps.setdefault(part[1], []).append(file)
    others: list[tuple[Path, ...]] = [(file,) for file in files if not _CHECKPOINT_PART.fullmatch(file.name)]
    graphs = [step for step in steps.values() if [file.suffix for file in step] == [".meta"]]
    if len(graphs) == 1 and len(steps) > 1:  # a graph that was saved once, for every step
        shared = graphs[0]
        steps = {name: it if it[0].suffix == ".meta" else shared + it for name, it in steps.items() if it != shared}
    return others if others and len(steps) != 1 else list(map(tuple, steps.values()))
