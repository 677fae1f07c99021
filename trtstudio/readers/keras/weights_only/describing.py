"""Gets a description for a file of weights alone, or asks for what it takes."""

from __future__ import annotations

import contextlib
import json
import re
from dataclasses import dataclass, replace
from pathlib import Path

from trtstudio.core.errors import OpenQuestion, UserError
from trtstudio.core.findings import Change, Question
from trtstudio.core.options import Options
from trtstudio.core.presets import PRESETS
from trtstudio.readers.inputs import shape_question
from trtstudio.readers.keras.files import Saved, with_description
from trtstudio.readers.keras.questions import OWN, QUESTIONS, TENSORFLOW
from trtstudio.readers.keras.recipe import INPUT, Built, Script, ScriptResult
from trtstudio.readers.keras.weights import numbered, saved_by_name
from trtstudio.readers.keras.weights_only.applications import Match, identify
from trtstudio.readers.keras.weights_only.blueprint import Answers, Blueprint, Planner, Unsettled
from trtstudio.readers.keras.weights_only.listing import ListedLayer, listing, saved_shapes, tally
from trtstudio.sidecar import TENSORFLOW_ON_CPU, Sidecar, tensorflow_sidecar


@dataclass(frozen=True)
class Described:
    saved: Saved
    options: Options  # without the answers that went into the description
    questions: tuple[Question, ...]
    changes: tuple[Change, ...]


def describe(saved: Saved, options: Options) -> Described:
    if options.custom_code:
        return _by_script(saved, options, options.custom_code)
    layers = listing(saved.contents)
    match = identify([weight for layer in layers for weight in layer.weights])
    if match is None:
        raise _ask_for_code(saved, "they are not those of one of Keras's applications")
    try:
        return _as_application(saved, options, layers, match)
    except Unsettled as layer:
        clause = f"they seem to be those of a {match.application.name}, but do not show what '{layer}' is"
        raise _ask_for_code(saved, clause) from None


def _ask_for_code(saved: Saved, clause: str) -> OpenQuestion:
    text = (
        f"{saved.store.path.name} holds only weights: the model's architecture is missing, no JSON file beside it "
        f"fits, and {clause}. Choose its author's Python file that builds the model, which is then run as a program "
        "with your rights. Or ask the author to save the whole model with model.save('model.h5')."
    )
    return OpenQuestion(Question("custom_code", "", text, "--custom-code FILE.py"))


def _major(saved: Saved) -> int:
    """The Keras that lays a file out in this way."""
    contents = saved.contents
    return (
        2
        if saved_by_name(contents) or any(re.search("_layer_checkpoint|tf_op_lambda", it) for it in contents.attributes)
        else 3
    )


def _given_shape(options: Options) -> tuple[int | None, ...]:
    """Of one sample, with None for a range."""
    shape = next((it.shape for it in options.inputs if it.name in (None, INPUT, "model_input")), ())
    return tuple(size if isinstance(size, int) else None for size in shape[1:])


def _without(options: Options, used: set[str]) -> Options:
    return replace(options, values={key: value for key, value in options.values.items() if key not in used})


def _as_application(saved: Saved, options: Options, layers: list[ListedLayer], match: Match) -> Described:
    application, answers, given = match.application, Answers(options.values), _given_shape(options)
    blueprint = Planner(saved, layers, match, answers).plan()
    if given and (len(given) != 3 or given[2] != match.channels):
        example = f"1x{application.size}x{application.size}x{match.channels}"
        raise UserError(
            f"The weights are for a {application.name}, which takes pictures such as {example}. Correct --input."
        )
    shape = given or (application.size, application.size, match.channels)
    built = tensorflow_sidecar().call(_build_application, _major(saved), blueprint, shape, not given)
    if not _same_shapes(saved, layers, built):
        raise _ask_for_code(saved, f"they are like those of Keras's {application.name}, but not the same")
    if not _same_names(layers, built):
        text = f"The weights have the shapes of Keras's {application.title}, but other names. Is the model that one?"
        if answers.get("application", text, {application.name: "yes", OWN: "no: it is the author's own"}) == OWN:
            raise _ask_for_code(saved, "the model is its author's own")
    changes = [Change(f"The file holds only weights. They are read as Keras's {application.title}.")]
    classes = blueprint.settings.get("classes") or (blueprint.head and blueprint.head[-1].settings.get("units"))
    if not given and classes == 1000:
        changes.append(
            Change(f"It takes pictures of {built.shape[0]} x {built.shape[1]}, unless you give a size (--input).")
        )
    elif not given:
        why = "A file of weights does not hold the size of the pictures that its model was trained on."
        answers.open.append(
            shape_question(INPUT, (1, None, None, match.channels), (1, *filter(None, built.shape)), why)
        )
    if not options.preset and match.channels == 3:
        changes.append(_proposed_scaling(match, blueprint))
    described = with_description(saved, built.description, as_stamped=False)
    return Described(described, _without(options, answers.used), tuple(answers.open), tuple(changes))


def _proposed_scaling(match: Match, blueprint: Blueprint) -> Change:
    inside = blueprint.settings.get("include_preprocessing", match.application.may_scale)
    preset = "0-255" if blueprint.scaling or (inside and not blueprint.unscaled) else match.application.preset
    name = PRESETS[preset].name
    return Change(
        f"If training scaled its pictures as Keras does for {blueprint.name}, choose '{name}' (--preset {preset})."
    )


def _same_shapes(saved: Saved, layers: list[ListedLayer], built: Built) -> bool:
    """Layer by layer, where the file has their order."""
    if saved_by_name(saved.contents):
        return [tally(it.shape for it in layer.weights) for layer in layers if layer.weights] == [
            tally(shapes) for _, shapes in built.layers if shapes
        ]
    return saved_shapes(saved.contents) == tally(shape for _, shapes in built.layers for shape in shapes)


def _same_names(layers: list[ListedLayer], built: Built) -> bool:
    """A model of the same shapes may yet differ, as in where it strides. Its author will have named it otherwise."""
    inner = [it for layer in layers for it in layer.inside or [layer]]
    kernels = [(layer, it) for layer in inner for it in layer.weights if len(it.shape) == 4]
    names = [weight.name.rpartition("/")[0] or layer.name for layer, weight in kernels]
    ours = {numbered(name)[0].replace("/", "_") for name in re.findall(r'"name": "([^"]+)"', built.description)}
    known = [numbered(name)[0].replace("/", "_") in ours for name in names if name]
    return 2 * sum(known) >= len(known)


def _build_application(major: int, blueprint: Blueprint, shape: tuple[int | None, ...], may_resize: bool) -> Built:
    from trtstudio.readers.keras.weights_only import building

    return building.describe(major, blueprint, shape, may_resize)


def _by_script(saved: Saved, options: Options, code: Path) -> Described:
    if not code.is_file():
        raise UserError(f"{code} is not a file. Give the Python file that builds the model.")
    if saved_by_name(saved.contents) and saved.dialect.major == 1:
        raise UserError(
            f"{saved.store.path.name} is from Keras 1, whose programs mean something else in today's Keras. "
            "Ask its author for the whole model, or for what model.to_json() gives."
        )
    answers, layers = Answers(options.values), listing(saved.contents)
    values = dict(options.values)
    for key, text in options.values.items():
        with contextlib.suppress(ValueError):
            values[key] = json.loads(text)
    weights = [weight for layer in layers for weight in layer.weights]
    last = [layer for layer in layers if layer.stem == "dense" and not saved_by_name(saved.contents)] or layers
    classes = next((it.shape[-1] for layer in last[::-1] for it in layer.weights[::-1] if len(it.shape) > 1), None)
    defaults = _defaults_of_its_time(saved, answers) if any("recurrent_kernel" in it.name for it in weights) else {}
    script = Script(
        code.resolve(), _major(saved), saved_shapes(saved.contents), _given_shape(options), classes, values, defaults
    )
    result = _run(script)
    if not result.fitting and script.major == 3 and not result.wants_shape:  # the last Keras 2 writes such files too
        older = _run(second := replace(script, major=2))
        script, result = (second, older) if older.fitting else (script, result)
    if not result.fitting:
        raise _nothing_fits(saved, code, result)
    text = f"{code.name} builds several models that the weights fit. Which is it?"
    name = answers.get(
        "builder",
        text,
        {it: it for it in result.fitting},
        "" if len(result.fitting) > 1 else next(iter(result.fitting)),
    )
    described = replace(
        with_description(saved, result.fitting[name].description, as_stamped=True), builder=(script, name)
    )
    change = Change(f"{code.name} was run as a Python program. The weights are read into its {name}.", warning=True)
    return Described(described, _without(options, answers.used | result.arguments), tuple(answers.open), (change,))


def _defaults_of_its_time(saved: Saved, answers: Answers) -> dict[str, dict[str, object]]:
    """A program names no setting that it leaves at its default, and those of LSTM and GRU have changed."""
    dialect, question = saved.dialect, QUESTIONS[TENSORFLOW]
    if dialect.standalone and dialect.version >= (2, 3):
        return {"GRU": {"reset_after": False}}
    first = dialect.tensorflow == 1 or (
        not dialect.tensorflow and answers.get(TENSORFLOW, question.text, question.choices) == "1"
    )
    gate: dict[str, object] = {"recurrent_activation": "hard_sigmoid"}
    return {"LSTM": gate, "GRU": gate | {"reset_after": False}} if first else {}


def _run(script: Script) -> ScriptResult:
    tensorflow_sidecar()  # says so if TensorFlow is missing
    # The author's code may change anything in its process, so it does not share one.
    with Sidecar("TensorFlow", TENSORFLOW_ON_CPU) as sidecar:
        return sidecar.call(_describe_script, script)


def _describe_script(script: Script) -> ScriptResult:
    from trtstudio.readers.keras.weights_only.script import describe

    return describe(script)


def _nothing_fits(saved: Saved, code: Path, result: ScriptResult) -> UserError:
    if result.wants_shape:
        text = f"{code.name} needs the size of the model's input to build it, and a file of weights does not hold that."
        return OpenQuestion(Question("inputs", "", text, "--input SHAPE, with the batch first, as in 1x224x224x3"))
    causes = (
        f" Parts of it failed: {'; '.join(dict.fromkeys(result.errors[:2] + result.errors[-2:]))}."
        if result.errors
        else ""
    )
    return UserError(
        f"{code.name} builds no model that the weights in {saved.store.path.name} fit.{causes} "
        "Choose the file that builds this model, or give its function's arguments (--set NAME=VALUE, --input)."
    )
