"""Settles what a model's outputs mean, and what its classes are called."""

from __future__ import annotations

from dataclasses import replace

from trtstudio.core.errors import UserError
from trtstudio.core.findings import Change
from trtstudio.core.options import Options
from trtstudio.diagnose.task import class_count, propose_task
from trtstudio.ir.lowered import Lowered
from trtstudio.readers.names import read_names
from trtstudio.rewrite.heads.base import with_thresholds
from trtstudio.runtime.spec import TaskSpec


def choose_task(lowered: Lowered, options: Options) -> TaskSpec:
    """The user's choice, or else what the files and the graph suggest."""
    labels = read_names(options.names, None) if options.names else lowered.labels
    detector = lowered.detector if lowered.image and not options.raw else None
    unnamed = 0  # the Object Detection API numbers its classes from 1
    if lowered.detector and not (lowered.image or options.raw or options.task):
        text = "This is a detector. Say how it wants pictures (--preset), and its boxes are decoded."
        lowered.changes.append(Change(text, warning=True))
    if detector and options.task in (None, "detect", "segment" if detector.mask_coefficients else None):
        task = TaskSpec("detect", labels, detector=with_thresholds(detector, options))
        classes, unnamed = detector.classes or None, detector.classes - lowered.heads[0].classes
    elif options.task == "detect":
        raise UserError(
            "Boxes are decoded only from a whole detector of a known kind that takes pictures, and this is none. "
            "Choose another task (--task)."
        )
    else:
        named = tuple(filter(None, labels))
        task = propose_task(
            lowered.model, named, options.task or ("raw" if lowered.detector else lowered.declared_task)
        )
        own = [output for output in task.class_outputs if output.spatial == (task.kind == "segment")]
        if task.kind in ("classify", "segment") and not own:
            needs = "a score or a class for each pixel" if task.kind == "segment" else "a score for each class"
            raise UserError(f"No output of this model gives {needs}. Choose another task (--task).")
        classes = class_count(lowered.model, own[0]) if own else None
        task = replace(task, labels=labels)
    return replace(task, labels=_checked_names(options, task, classes, unnamed)) if options.names else task


def _checked_names(options: Options, task: TaskSpec, classes: int | None, unnamed: int) -> tuple[str, ...]:
    assert options.names
    names = read_names(options.names, classes and classes - unnamed)
    if unnamed and len(names) + unnamed == classes:
        names = ("background", *names)
    if task.kind not in ("classify", "detect", "segment"):
        raise UserError(
            f"{options.names.name} lists {len(names):,} names, and no output is known to have those classes. "
            "Choose the task (--task), or leave the names out."
        )
    if classes == 2 and len(names) == 1 and task.kind != "detect":
        return ("background" if task.kind == "segment" else f"not {names[0]}", *names)
    if classes not in (None, len(names)):
        raise UserError(
            f"{options.names.name} lists {len(names):,} names, and the model has {classes:,} classes. "
            "Give a file with one name a line for each class, in the model's order."
        )
    return names
