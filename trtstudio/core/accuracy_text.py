"""An evaluation in words, so that the window, the report and the command line say the same."""

from __future__ import annotations

import math
from typing import NamedTuple

from trtstudio.core.accuracy import LOWER_IS_BETTER, FigureDifference
from trtstudio.core.evaluation import Evaluation
from trtstudio.core.results import PRECISION_TITLES
from trtstudio.runtime.wording import count

FIGURE_TITLES = {
    "top1": "top-1 accuracy",
    "top5": "top-5 accuracy",
    "precision": "precision",
    "recall": "recall",
    "f1": "F1",
    "map": "mAP 50:95",
    "map50": "mAP 50",
    "map75": "mAP 75",
    **{f"{kind}_map": f"{kind} mAP 50:95" for kind in ("mask", "pose", "rotated")},
    **{f"{kind}_map50": f"{kind} mAP 50" for kind in ("mask", "pose", "rotated")},
    "ap": "AP 50:95",
    "ap50": "AP 50",
    **{f"map_{size}": f"mAP, {size} objects" for size in ("small", "medium", "large")},
    "miou": "mean IoU",
    "iou": "IoU",
    "dice": "Dice",
    "pixel_accuracy": "pixel accuracy",
    "mae": "mean absolute error",
    "rmse": "root mean squared error",
    "r2": "R²",
}
_NOT_SHARES = ("mae", "rmse", "r2")


class FigureRow(NamedTuple):
    title: str
    original: str
    engine: str
    difference: str
    interval: str


FIGURE_HEADS = FigureRow("", "Original", "Engine", "Difference", "95% interval")


def figure_title(name: str) -> str:
    """At the start of a line."""
    title = FIGURE_TITLES[name]
    return title if title.startswith("mAP") else title[0].upper() + title[1:]


def figure_text(name: str, value: float | None) -> str:
    if value is None:
        return "–"
    if name in LOWER_IS_BETTER:
        return f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"
    return f"{value:.4f}" if name == "r2" else f"{value:.2%}"


def change_text(name: str, change: float, sign: str = "+") -> str:
    """Of a share, in points. A change is never rounded to nothing."""
    change *= 1 if name in _NOT_SHARES else 100
    if abs(change) <= (0 if name in LOWER_IS_BETTER else 1e-9):
        return "0"
    first = -math.floor(math.log10(abs(change)))  # the place of its first digit
    return f"{change:{sign},.{max(first + 2, 0) if name in _NOT_SHARES else max(first, 2)}f}"


def _unit(name: str) -> str:
    return "" if name in _NOT_SHARES else " points"


def _interval(name: str, difference: FigureDifference) -> str:
    return f"{change_text(name, difference.low)} to {change_text(name, difference.high)}"


def figure_rows(evaluation: Evaluation) -> list[FigureRow]:
    accuracy, rows = evaluation.accuracy, []
    for name, before in accuracy.original.values.items():
        after, difference = accuracy.engine.values[name], accuracy.differences.get(name)
        if (before is None and after is None) or (name == "top5" and 0 < len(accuracy.names) <= 5):
            continue
        change = "–" if before is None or after is None else change_text(name, after - before) + _unit(name)
        sides = figure_text(name, before), figure_text(name, after)
        rows.append(FigureRow(figure_title(name), *sides, change, _interval(name, difference) if difference else ""))
    return rows


def engine_title(evaluation: Evaluation) -> str:
    precision = "mixed FP16 and FP32" if evaluation.precision == "mixed" else PRECISION_TITLES[evaluation.precision]
    return f"{precision} engine"


def samples_text(evaluation: Evaluation) -> str:
    return count(evaluation.accuracy.original.count, f"labelled {evaluation.noun}")


def headline(evaluation: Evaluation) -> str:
    """The one sentence that comes first."""
    accuracy = evaluation.accuracy
    name = accuracy.original.main
    before, after = (figure_text(name, side.headline) for side in (accuracy.original, accuracy.engine))
    return (
        f"On {samples_text(evaluation)}, {FIGURE_TITLES[name]} is {before} for the original and "
        f"{'an estimated ' * evaluation.is_estimate}{after} for the {engine_title(evaluation)}."
    )


def difference_text(evaluation: Evaluation) -> str:
    """What the engine lost, and how sure that is."""
    name = evaluation.accuracy.original.main
    if not (difference := evaluation.accuracy.differences.get(name)):
        return "The two cannot be compared, since one of them gave answers that are not numbers."
    size, is_rise = change_text(name, abs(difference.value), "") + _unit(name), difference.value > 0
    if change_text(name, difference.value) == "0":
        change = "The engine scores the same"
    elif name in LOWER_IS_BETTER:
        change = f"The engine's error is {size} {'higher' if is_rise else 'lower'}"
    else:
        change = f"The engine {'gained' if is_rise else 'lost'} {size}"
    margin = "1% of the original's error" if name in LOWER_IS_BETTER else "one point"
    meaning = {
        "worse": "That is more than chance would explain.",
        "better": "That is more than chance would explain.",
        "same": f"So any real difference is under {margin}.",
        "too_few": f"There are too few {evaluation.noun}s to tell whether they differ by more than {margin}.",
    }[difference.verdict]
    return f"{change} (95% interval of the difference: {_interval(name, difference)}{_unit(name)}). {meaning}"


def sides_text(evaluation: Evaluation) -> str:
    """What ran, and where."""
    original, engine = evaluation.original, evaluation.engine
    what = f"your model as TRT Studio read it, run in {original.library}" if evaluation.is_baseline else ""
    ran = f"The engine ran on the {engine.device}."
    if evaluation.is_estimate:
        ran = "The engine itself did not run: the CPU ran the converted model, and rounded as the engine would."
    return f"The original is {what or f'the model in {original.library}'}. {ran}"


def notes(evaluation: Evaluation) -> list[str]:
    """All else that is worth a sentence."""
    accuracy = evaluation.accuracy
    total = count(accuracy.original.count, evaluation.noun)
    found = [
        f"They disagree on {accuracy.disagree.count:,} of {total}; both are wrong on {accuracy.both_wrong.count:,}."
    ]
    if best := accuracy.engine.best_f1:
        found.append(
            f"The engine's F1 is best, at {best.f1:.1%}, with a score threshold of {best.threshold:.3g}: it then finds "
            f"{best.recall:.1%} of the objects, and {best.precision:.1%} of its boxes are right."
        )
    if _is_poor(evaluation):
        found.append(
            "The original itself scores poorly. If you expected more, check that the labels mean what the model's "
            "answers do, and that the data is scaled as it was in training."
        )
    return [*found, *filter(None, [_left_out(evaluation)])]


def _is_poor(evaluation: Evaluation) -> bool:
    figures = evaluation.accuracy.original
    guess = max(own.count for own in figures.classes) / figures.count if figures.task == "classify" else 0
    floors = {"top1": guess + (1 - guess) / 4 if guess < 1 else 0.5, "map50": 0.2, "miou": 0.5, "r2": 0.0}
    return any((value := figures.values.get(name)) is not None and value < floor for name, floor in floors.items())


def _left_out(evaluation: Evaluation) -> str:
    parts = (
        (evaluation.skipped, "file", "that could not be used"),
        (evaluation.unlabelled, "sample", "with no label"),
        (evaluation.missing, "label", "with no file"),
    )
    said = [f"{count(number, noun)} {why}" for number, noun, why in parts if number]
    return f"Left out of both sides: {', '.join(said)}." if said else ""


def methods_text(evaluation: Evaluation) -> str:
    """A paragraph for a paper."""
    accuracy, versions, original, engine = (
        evaluation.accuracy,
        evaluation.versions,
        evaluation.original,
        evaluation.engine,
    )
    figures, name = accuracy.original, accuracy.original.main
    builder = next((f"{key} {version}" for key, version in versions.items() if "TensorRT" in key), "TensorRT")
    article = "a" if evaluation.precision == "mixed" else "an"
    side = "The original model, as an FP32 ONNX graph," if evaluation.is_baseline else "The original model"
    ran = f"The engine was run on the {engine.device}."
    if evaluation.is_estimate:
        ran = (
            f"The engine was not run on a GPU; its figures are an estimate, from its graph in {engine.library} on the "
            "same CPU, with each layer's inputs and outputs rounded as in the engine."
        )
    labelled = sum(own.count for own in figures.classes)
    classes = f"{(number := sum(own.count > 0 for own in figures.classes)):,} class{'es' * (number != 1)}"
    holding = {"detect": f"{count(labelled, 'object')} of {classes}", "regress": count(number, "target")}
    split = f" from the '{evaluation.split}' split" if evaluation.split else ""
    library = "faster-coco-eval" if figures.task == "detect" else "scikit-learn"
    how = {
        "detect": f", by the COCO protocol, on boxes with a score over {evaluation.score_floor} and at most "
        f"{figures.max_boxes} of a class in a picture",
        "segment": ", over the pixels of all pictures at their own size, with the background as a class",
        "regress": ", and averaged over the targets" * (number > 1),
    }.get(figures.task, "")
    before, after = (figure_text(name, own.headline) for own in (figures, accuracy.engine))
    estimated = "an estimated " * evaluation.is_estimate
    result = f"{figure_title(name)} was {before} for the original and {estimated}{after} for the engine"
    if difference := accuracy.differences.get(name):
        units = "file" if difference.units < figures.count else evaluation.noun
        method = f"paired bootstrap over {count(difference.units, units)}, widened to allow for rare differences"
        result += (
            f", a difference of {change_text(name, difference.value)}{_unit(name).replace(' ', ' percentage ')} "
            f"(95% confidence interval {_interval(name, difference)}; "
            f"{method if difference.method == 'bootstrap' else _TANGO})"
        )
    sentences = (
        f"The model '{evaluation.model}' was converted to {article} {engine_title(evaluation)} with {builder}, using "
        f"TRT Studio {versions['TRT Studio']}.",
        f"The original and the engine were evaluated on the same {samples_text(evaluation)}{split} "
        f"({holding.get(figures.task, classes)}).",
        _left_out(evaluation),
        f"{side} was run in {original.library} on a {original.device}.",
        ran,
        f"Metrics were computed with {library} {versions[library]}{how}.",
        _SHAPE_METHODS.get(name, ""),
        f"{result}.",
    )
    return " ".join(filter(None, sentences))


_SHAPE_METHODS = {
    "mask_map": "TRT Studio computed the mask mAP by the same protocol, from the masks' IoU at the picture's own size.",
    "pose_map": "TRT Studio computed the pose mAP by the same protocol, from the object keypoint similarity (OKS).",
    "rotated_map": "TRT Studio computed the rotated mAP by the same protocol, from the rotated boxes' ProbIoU.",
}
_TANGO = "Tango's score interval for paired proportions"
