import numpy as np
import pytest
from PIL import Image

from tests import models
from trtstudio.app import records
from trtstudio.core import summary
from trtstudio.runtime.manifest import read_export_spec
from trtstudio.runtime.spec import TensorSpec


@pytest.fixture
def file(tmp_path):
    return models.saved(models.classifier(), tmp_path)


def test_a_chosen_task_and_names_reach_the_export(app, tmp_path):
    model = app.open(models.saved(models.overflowing(), tmp_path))
    assert model.phase == "ready" and model.inspection.task.kind != "classify" and not app.session.router.sorting
    (tmp_path / "names.txt").write_text("\n".join("abcdefgé"), "utf-8")
    app.change(model, task="classify", names=tmp_path / "names.txt")
    app.convert(model)
    assert (model.failure, model.phase, app.alerts) == (None, "done", [model])
    app.session.exports.write(model)
    assert app.session.exports.destination(model).name == "model-tensorrt-2"
    app.settle()
    assert model.exported_to == tmp_path / "exports/model-tensorrt"
    task = read_export_spec(model.exported_to).task
    assert (task.kind, task.labels) == ("classify", tuple("abcdefgé"))


def test_a_question_is_answered_and_the_answer_undone(app, tmp_path):
    def make(add, weight, x):
        return {"y": add("conv", "Conv", x, weight(8, 3, 3, 3))}

    model = app.open(models.saved(models.graph_of([TensorSpec("x", "float32", (1, 3, None, None))], make), tmp_path))
    assert (model.phase, model.questions[0].kind) == ("asking", "inputs")
    app.answer(model, "1x3x32x32")
    assert (model.phase, model.inspection.inputs[0].shape) == ("ready", (1, 3, 32, 32))
    app.session.undo(model)
    app.settle()
    assert (model.phase, model.options.inputs) == ("asking", ())


def test_cancel_brings_back_the_results_and_the_history_keeps_both_runs(app, file):
    session, model = app.session, app.open(file)
    app.convert(model)
    export = model.export
    session.conversions.convert(model)
    app.settle(until=lambda: model.activity.marks)
    assert model.phase == "converting" and session.working
    session.conversions.cancel(model)
    app.settle()
    assert model.export is export and "as it was before" in app.notices[-1].text

    cancelled, done = session.history.runs()
    assert (cancelled.status, done.status, done.message) == ("cancelled", "done", "")
    assert records.sentence(done) == summary.headline(export.manifest.results)
    session.close(model)
    session.open_run(done)
    app.settle()
    assert (session.current.phase, session.current.inspection.files) == ("done", (file,))
    session.delete_run(done)
    assert not session.models and session.history.runs() == [cancelled]


def test_a_failed_check_is_tried_again_and_a_conversion_can_follow_it(app, file):
    sound = file.read_bytes()
    file.write_bytes(sound[:200])
    model = app.open(file)
    assert model.phase == "failed" and file.name in model.failure.message
    file.write_bytes(sound)
    app.session.retry(model)
    app.session.conversions.convert(model)
    assert model.phase == "checking"
    app.settle()
    assert model.phase == "done"


def test_12_bit_samples_ask_for_their_white_level(app, tmp_path):
    def make(add, weight, x):
        return {"y": add("conv", "Conv", x, weight(8, 1, 3, 3))}

    sample = tmp_path / "cells.png"
    Image.fromarray(np.random.default_rng(0).integers(0, 4096, (16, 16), np.uint16)).save(sample)
    file = models.saved(models.graph_of([TensorSpec("x", "float32", (1, 1, 16, 16))], make), tmp_path)
    model = app.open(file, sample)
    assert model.questions[0].kind == "preset"
    app.answer(model, "0-1")
    assert (model.phase, model.questions[0].kind, model.questions[0].proposal) == ("asking", "white_level", "4095")
    app.answer(model, "4095")
    app.convert(model)
    assert model.export.manifest.export_spec.image.white_level == 4095
    app.session.conversions.try_out(model)
    app.settle()
    assert model.trial_failure is None
    assert [(trial.file, trial.comparison.outcome) for trial in model.trials] == [(sample, "passed")]
