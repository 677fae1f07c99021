"""How the Accuracy step stands, in the user's words."""

from __future__ import annotations

from trtstudio.app import label_choices, run_status
from trtstudio.app.accuracy_state import AccuracyStep
from trtstudio.app.guidance import FAILURE_TITLES, Status, Tone
from trtstudio.core import accuracy_text
from trtstudio.core.accuracy import DifferenceVerdict
from trtstudio.core.evaluation import Evaluation

WITHOUT_GPU = ". The CPU can imitate the engine's rounding, which gives an estimate, and is slower."
LABELS_BY_TASK = {
    "classify": "A folder for each class, or a table with a label for each file or row.",
    "detect": "A folder of pictures with their boxes, as YOLO, COCO or Pascal VOC labels.",
    "segment": "A folder of pictures, with a mask for each.",
    "regress": "A table with the true values, for each file or row.",
}
NO_LABELS_FIT = (
    "Accuracy needs a model that gives a class, boxes, a mask or measurements. If yours does, say so under "
    "'It gives' and convert it again."
)
_VERDICTS: dict[DifferenceVerdict, tuple[Tone, str]] = {
    "same": ("good", "As accurate as the original"),
    "better": ("good", "No accuracy is lost"),
    "worse": ("warning", "Less accurate than the original"),
    "too_few": ("accent", "Too few samples to tell"),
}


def verdict(evaluation: Evaluation) -> Status:
    accuracy = evaluation.accuracy
    difference = accuracy.differences.get(accuracy.original.main)
    tone, title = _VERDICTS[difference.verdict] if difference else ("bad", "They cannot be compared")
    return Status(tone, "info" if tone == "accent" else tone, title, accuracy_text.difference_text(evaluation))


def status(step: AccuracyStep) -> Status:
    """Before there is a result."""
    match step.phase:
        case "ready" if step.looking:
            return Status("accent", "clock", "Counting your files…")
        case "ready":
            found = f"{run_status.found_text(step.found)}. " if step.found and step.found.counts else ""
            return Status(
                "good",
                "good",
                "Ready to measure",
                f"{found}Your model and the engine will both be tested on this data.",
            )
        case "waiting":
            return Status("accent", "clock", "Waiting its turn", "It starts when the work before it has finished.")
        case "measuring" | "stopping":
            return Status("accent", "bolt", "Measuring accuracy", "First the engine, and then the original.")
        case "asking":
            return Status("accent", "question", "One question", "The accuracy depends on the answer.")
        case "failed" if step.failure:
            title = FAILURE_TITLES.get(step.failure.kind, "It could not be measured")
            if step.lacks_labels:
                return Status("warning", "question", "Where are the labels?", _without_folders(step))
            return Status("bad", "bad", title, _without_folders(step))
    return Status("accent", "drop", "Add labelled data", "See how often the original and the engine are right on it.")


def _without_folders(step: AccuracyStep) -> str:
    assert step.failure
    message = step.failure.message
    for path in filter(None, (step.labels, step.data)):
        message = message.replace(str(path), path.name)
    return label_choices.in_the_window(message)
