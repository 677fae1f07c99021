"""Labels as people have them: one module a kind, and KINDS, which lists them."""

from __future__ import annotations

import collections
import math
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from trtstudio.core.errors import UserError
from trtstudio.core.label_answers import ALL_SPLITS, LABELS_PATH, LabelAnswers
from trtstudio.labels import arrays, coco, folders, masks, table, voc, yolo
from trtstudio.labels.base import LabelKind, LabelledData, LabelSearch, LabelSource, choose_split
from trtstudio.labels.classes import ClassMatcher
from trtstudio.labels.places import data_files, homes_of, side_files
from trtstudio.labels.questions import ask, listed
from trtstudio.labels.words import first_split
from trtstudio.runtime.data_kinds import kind_by_name
from trtstudio.runtime.data_options import DataOptions
from trtstudio.runtime.prediction import InputFile
from trtstudio.runtime.spec import ExportSpec
from trtstudio.runtime.tasks.rows.base import MAX_COLUMNS

__all__ = ["KINDS", "LabelledData", "find_labels"]


class _Kind(NamedTuple):
    module: LabelKind
    tasks: tuple[str, ...]
    title: str


KINDS = {
    "folders": _Kind(folders, ("classify",), "a folder for each class"),
    "table": _Kind(table, ("classify", "regress"), "a CSV or Excel table"),
    "arrays": _Kind(arrays, ("classify", "regress"), "an .npz file with x and y"),
    "yolo": _Kind(yolo, ("detect",), "YOLO text files"),
    "coco": _Kind(coco, ("detect",), "a COCO JSON file"),
    "voc": _Kind(voc, ("detect",), "Pascal VOC XML files"),
    "masks": _Kind(masks, ("segment",), "a folder of masks"),
}


def find_labels(
    data: Path,
    labels: Path | None,
    export_spec: ExportSpec,
    answers: LabelAnswers = LabelAnswers(),  # noqa: B008
    options: DataOptions = DataOptions(),  # noqa: B008
) -> LabelledData:
    """Without `labels`, they are looked for in and beside `data`. What the files leave open is an OpenQuestion."""
    search = _search(data, labels, export_spec, answers, options.or_else(export_spec.data))
    if labels is None and data.is_file() and kind_by_name(data.name) == "tables" and table.names_files(data, search):
        search = _search(data.parent, data, export_spec, answers, search.options)
    search, sources = _of_one_split(search)
    name, source = _only_source(search, sources, data)
    reading = source.read()
    files = [file for file in search.files if file.name in reading.truths]
    if not files:
        raise UserError(f"No sample in {data} has a label in {source.path} that the model knows. Check the labels.")
    left = (file.name for file in search.files if file.name not in reading.truths)
    return LabelledData(
        name,
        source.path,
        export_spec.task.kind,
        files,
        reading.truths,
        replace(search.options, columns=reading.columns or search.options.columns),
        tuple(search.outputs),
        reading.names or search.classes.class_names,
        search.split or reading.split,
        tuple(name for name in left if name not in reading.not_samples),
        tuple(reading.missing),
        search.classes.remarks,
        reading.cutter,
    )


def _search(
    data: Path, labels: Path | None, export_spec: ExportSpec, answers: LabelAnswers, options: DataOptions
) -> LabelSearch:
    outputs, count = _outputs(export_spec, answers)
    if labels and not labels.exists():
        raise UserError(f"{labels} does not exist. Check its name.")
    root, files, given = data_files(data, labels and Path(os.path.abspath(labels)), export_spec)  # noqa: PTH100
    homes = homes_of(root)
    sides = side_files(homes, given, not data.is_file(), export_spec.task.kind == "segment")
    # With several outputs, the names belong to those that have as many classes.
    names = export_spec.task.labels
    names = names if len(names) == count or len(export_spec.task.class_outputs) < 2 else ()
    classes = ClassMatcher(names[: count or None], count, answers)
    return LabelSearch(root, homes, files, files, "", sides, given, export_spec, options, answers, classes, outputs)


def _outputs(export_spec: ExportSpec, answers: LabelAnswers) -> tuple[dict[str, int], int]:
    """Those that labels are about, each with its values for a sample, and the number of classes."""
    task, shapes = export_spec.task, {spec.name: spec.shape for spec in export_spec.outputs}
    if export_spec.text and export_spec.text.by_word:
        raise UserError(
            "This model gives a class for each word, and accuracy is measured on one class for each text. "
            "Use Run, which gives a row for each word."
        )
    if task.kind == "detect" and task.detector:
        return {}, task.detector.classes
    heads = [output for output in task.class_outputs if output.spatial == (task.kind == "segment")]
    names = list(shapes) if task.kind == "regress" else [output.name for output in heads]
    if task.kind not in ("classify", "segment", "regress") or not names:
        raise UserError(
            "This export gives no classes, boxes, masks or measurements that labels could be held against. "
            "If the model does, convert it again with --task classify, segment or regress."
        )
    if answers.label_output and answers.label_output not in names:
        raise ask("label_output", f"The model has no such output as '{answers.label_output}'. Which is meant?", names)
    if task.kind == "regress":
        sizes = {name: (shapes[name] or ())[export_spec.batched :] for name in names}
        widths = {name: math.prod(it if isinstance(it, int) else 0 for it in own) for name, own in sizes.items()}
        widths = {name: width for name, width in widths.items() if answers.label_output in (None, name)}
        if not all(0 < width <= MAX_COLUMNS for width in widths.values()):
            raise UserError(
                f"A table's columns can be held against at most {MAX_COLUMNS:,} values of a fixed size, and this model "
                "gives others. If it has a smaller output too, name that with --label-output."
            )
        return widths, 0
    rivals = [head.name for head in heads if head.form == heads[0].form]
    if len(rivals) > 1 and not answers.label_output:
        raise ask("label_output", f"The model has the outputs {listed(rivals)}. Which are the labels about?", rivals)
    head = heads[names.index(answers.label_output or names[0])]
    shape = shapes[head.name]
    size = 0 if head.form == "indices" or shape is None else 1 if head.axis is None else shape[head.axis]
    return {head.name: 1}, (2 if size == 1 else size if isinstance(size, int) else 0) or len(task.labels)


def _sources(search: LabelSearch) -> Iterator[tuple[str, LabelSource]]:
    for name, kind in KINDS.items():
        if search.export_spec.task.kind in kind.tasks and search.answers.label_format in (None, name):
            yield from ((name, source) for source in kind.module.find(search))


def _of_one_split(search: LabelSearch) -> tuple[LabelSearch, list[tuple[str, LabelSource]]]:
    """A lone folder called train may be a class, so it takes two to make a split."""
    groups: dict[str, list[InputFile]] = collections.defaultdict(list)
    for file in search.files:
        groups[first_split(file.name)].append(file)
    splits: list[str] = [split for split in ("train", "val", "test") if split in groups]
    if len(splits) > 1 and search.answers.split != ALL_SPLITS:
        parts = {split: replace(search, files=groups[split], split=split) for split in splits}
        found = {split: sources for split, part in parts.items() if (sources := list(_sources(part)))}
        if any(not source.is_weak for sources in found.values() for _, source in sources):
            found = {split: own for split, own in found.items() if any(not source.is_weak for _, source in own)}
        if found:
            split = choose_split(found, search.answers.split, search.classes.remarks)
            return parts[split], found[split]
    return search, list(_sources(search))


def _only_source(search: LabelSearch, sources: list[tuple[str, LabelSource]], data: Path) -> tuple[str, LabelSource]:
    sources = [own for own in sources if not own[1].is_weak] or sources
    sources = [own for own in sources if own[1].path == search.given] or sources
    if not sources:
        titles = " or ".join(kind.title for kind in KINDS.values() if search.export_spec.task.kind in kind.tasks)
        if search.given:
            raise UserError(f"{search.given} holds no labels for the files in {data}. Give {titles}, with their names.")
        raise UserError(f"No labels were found in or beside {data}. Name them with --labels: {titles}.")
    if len(sources) == 1:
        return sources[0]
    text = "There is more than one set of labels. Which is to be used?"
    if len({source.path for _, source in sources}) < len(sources):
        raise ask("label_format", text, {name: KINDS[name].title for name, _ in sources})
    raise ask(LABELS_PATH, text, {str(source.path): KINDS[name].title for name, source in sources})
