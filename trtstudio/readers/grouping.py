"""Which files belong together: sorts files and folders into models, and settles a file's companion."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from trtstudio.core.errors import UserError
from trtstudio.core.formats import CHECKPOINT, FORMATS, MODEL_SUFFIXES, NAMES, SHARED_SUFFIXES, FileKind, Format
from trtstudio.core.hub_folders import snapshot_of
from trtstudio.readers.bundles import (
    checkpoints,
    exported_model,
    frozen_detector,
    is_training_graph,
    run_weights,
    stand_ins,
)
from trtstudio.readers.identify import files_in, kind_of

_FOLDER_DEPTH = 3
_MAX_LISTED = 6
_MAX_ALIKE = 200  # More files of one ending in a folder are data or labels.
_OWN_SUFFIXES = frozenset(MODEL_SUFFIXES) - set(SHARED_SUFFIXES)


def group_files(paths: Sequence[Path]) -> tuple[tuple[Path, ...], ...]:
    """One group a model. A path that fits none is a group alone, so that opening it explains why."""
    kinds: dict[Path, FileKind | None] = {}
    for path in (paths := stand_ins(paths)):
        kinds |= _models_under(path) or {path: kind_of(path)}

    def of(kind: FileKind) -> list[Path]:
        return [path for path in kinds if kinds[path] is kind]

    pairs: dict[Path, tuple[Path, ...]] = {}
    descriptions: list[Path] = []
    for entry in FORMATS.values():
        if entry.halves:
            description, weights = entry.halves
            descriptions += of(description)
            # A weights file in a folder may be a whole model. Then it is left to the reader to look for a description.
            halves = (
                [path for path in of(kind) if path in paths or weights not in entry.whole] for kind in entry.halves
            )
            pairs |= _paired(entry, paths, *halves)
    for folder in {path.parent for path in of(CHECKPOINT)}:
        pairs |= {group[-1]: group for group in checkpoints([path for path in of(CHECKPOINT) if path.parent == folder])}
    alone = (path for path in kinds if path not in descriptions and kinds[path] not in (NAMES, CHECKPOINT))
    groups = {path: (path,) for path in alone} | pairs
    used = {path for group in groups.values() for path in group}
    # A folder often holds many stock cfgs beside the one that was trained. They count only if nothing else does.
    spare = [path for path in descriptions if path not in used]
    groups |= {path: (path,) for path in spare if path in paths or not groups}
    _attach_names(groups, of(NAMES), kinds)
    return tuple(groups[path] for path in kinds if path in groups)


def _models_under(path: Path) -> dict[Path, FileKind | None]:
    """Names files are left out: a reader looks for its own. Damaged files count only if nothing else does."""
    entries = list(entries_under(path)) if path.is_dir() and kind_of(path) is None else []
    found: dict[Path, FileKind | None] = {it: kind for it in entries if (kind := kind_of(it)) not in (None, NAMES)}
    # Training leaves checkpoints beside the model that it made, and those with no graph anywhere near it.
    if finished := [it for it in found if found[it] is not CHECKPOINT]:
        graphs = {it.parent for it in found if it.suffix == ".meta"}
        own = {folder for folder in graphs if not any(it.is_relative_to(folder) for it in finished)}
        found = {it: kind for it, kind in found.items() if kind is not CHECKPOINT or it.parent in own}
    return found or dict.fromkeys(filter(is_damaged, entries))


def entries_under(folder: Path, depth: int = _FOLDER_DEPTH) -> Iterator[Path]:
    """The files that are worth opening in a search for models, and the folders that are models themselves."""
    cached = snapshot_of(folder)
    if model := run_weights(folder) or frozen_detector(folder) or exported_model(cached or folder) or cached:
        yield model
        return
    entries = [entry for entry in files_in(folder) if not is_training_graph(entry)]
    if (folder / "snapshots").is_dir():  # Hugging Face's cache, whose snapshots are links to its blobs
        entries = [entry for entry in entries if entry.name != "blobs"]
    counts = collections.Counter(entry.suffix for entry in entries)
    for entry in entries:
        if entry.is_dir() and not kind_of(entry):
            yield from entries_under(entry, depth - 1) if depth > 1 else ()
        elif counts[entry.suffix] <= _MAX_ALIKE or entry.suffix.lower() in _OWN_SUFFIXES:
            yield entry


def is_damaged(path: Path) -> bool:
    """Its name says that it holds a model's weights, and its content does not."""
    return path.suffix.lower() in _OWN_SUFFIXES and kind_of(path) in (None, NAMES)


def _paired(
    entry: Format, given: Sequence[Path], networks: Sequence[Path], weights: Sequence[Path]
) -> dict[Path, tuple[Path, ...]]:
    """By name, or because the user gave just these two. That the sizes fit proves nothing."""
    if len(weights) == len(networks) == 1 and weights[0] in given and networks[0] in given:
        return {weights[0]: (networks[0], weights[0])}
    pairs: dict[Path, tuple[Path, ...]] = {}
    for path in weights:
        named = named_for(entry, path, networks)
        named = [other for other in named if other.parent == path.parent] or named
        if len(named) == 1:
            pairs[path] = (named[0], path)
    return pairs


def _attach_names(
    groups: dict[Path, tuple[Path, ...]], names: Sequence[Path], kinds: Mapping[Path, FileKind | None]
) -> None:
    is_one_network = len(names) == len({group[0] for group in groups.values()}) == 1
    for path in names:
        takers = [key for key in groups for it in FORMATS.values() if it.takes_names(path) and kinds[key] in it.kinds]
        named = [key for key in takers if path.stem.lower() in (file.stem.lower() for file in groups[key])]
        owners = named or (takers if is_one_network else [])
        for key in owners:
            groups[key] += (path,)
        if not owners:
            groups[path] = (path,)


def named_for(entry: Format, weights: Path, descriptions: Sequence[Path]) -> list[Path]:
    return [path for path in descriptions if path.stem.lower() in entry.stems_of(weights)]


def companion(given: Path, needs: str, named: Sequence[Path], rivals: Sequence[Path], others: Sequence[Path]) -> Path:
    """The one file that is named alike and has no rival. Models that differ may well have weights of one size."""
    if len(named) == 1 and not rivals:
        return named[0]
    if not (candidates := [*named, *rivals] or others):
        raise UserError(f"{given.name} {needs}, and there is none beside it. Give both files together.")
    raise UserError(
        f"{given.name} {needs}, and the names do not settle which that is (found: {listed(candidates)}). "
        f"Give both files together: {given.name}, and the one that you mean."
    )


def listed(paths: Sequence[Path]) -> str:
    return ", ".join(path.name for path in paths[:_MAX_LISTED]) + (", ..." if len(paths) > _MAX_LISTED else "")
