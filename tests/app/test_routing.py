"""Whatever is dropped goes to its right place, or is refused at once."""

import shutil

import numpy as np
import pytest
from PIL import Image

from tests import models
from tests.app.hosting import App
from trtstudio.app import guidance
from trtstudio.core import summary
from trtstudio.core.jobs import TryOut
from trtstudio.core.options import Options
from trtstudio.pipeline.try_out import try_out
from trtstudio.runtime.data_options import DataFacts
from trtstudio.runtime.spec import TensorSpec

FP32 = {"precision": "fp32", "timing": False}


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos" / "2024").mkdir(parents=True)
    models.images(tmp_path / "photos" / "2024" / "May", 3)
    return tmp_path / "photos"


@pytest.fixture
def file(tmp_path):
    return models.saved(models.classifier(), tmp_path)


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    """An app whose model was converted on 200 pictures, with one of the chosen ones cut off."""
    folder = tmp_path_factory.mktemp("converted")
    pictures = models.images(folder / "pictures", 200)
    for picture in sorted(pictures.iterdir())[:4]:
        picture.write_bytes(picture.read_bytes()[:150])
    app = App(folder)
    model = app.session.open_model((models.saved(models.classifier(), folder),))
    app.change(model, preset="0-1", **FP32)
    app.session.open_paths([pictures])
    app.session.conversions.convert(model)  # before the drop has been sorted
    app.settle()
    return app, model, pictures


def said(app):
    return "\n".join(notice.text for notice in app.notices)


def test_cut_off_pictures_are_left_out_and_named_and_the_count_is_of_all(converted):
    _, model, pictures = converted
    assert model.options.samples == (pictures,) and model.run.inputs[0] == pictures
    assert guidance.samples_text(model) == summary.samples_text(model.export.manifest.results)
    assert guidance.samples_text(model) == "128 of your 200 pictures"
    named = [cause.split()[0] for cause in model.export.left_out]
    assert named and set(named) <= {"00.png", "01.png", "02.png", "03.png"}
    assert not any(named[0].encode() in file.read_bytes() for file in model.export.folder.glob("*.*"))


def test_after_the_conversion_data_goes_to_run_and_leaves_the_results_alone(converted, photos, tmp_path):
    app, model, pictures = converted
    export, wanted = model.export, model.run.wanted
    app.open(photos)
    assert photos in model.run.inputs and model.run.wanted > wanted
    app.open(*model.files, one := models.images(tmp_path / "more", 1) / "00.png")
    assert one in model.run.inputs
    assert (model.export, model.stale, model.awaits_export) == (export, False, True)
    app.session.add_samples(model, [photos])
    app.settle()
    assert model.stale and guidance.samples_text(model) == "128 of your 203 pictures"
    app.session.undo(model)
    assert model.options.samples == (pictures,) and not model.stale


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", b"x,y\n1,2\n", "this model takes pictures"),
        ("a.wav", b"RIFF", "this model takes pictures"),
        ("cut.jpg", b"\xff\xd8\xff\xe0", "cut.jpg"),
        ("cut.mp4", b"\0\0\0\x18ftypmp42", "cut.mp4"),
        ("a.zip", b"PK\5\6" + bytes(18), "Unpack it"),
        ("README.txt", b"Dear colleague,\nhello.\n", "README.txt has 2 lines, and model has 5 classes"),
    ],
)
def test_what_the_model_cannot_take_is_refused_and_changes_nothing(converted, tmp_path, name, content, cause):
    app, model, _ = converted
    before = (model.export, model.options, model.run.inputs, list(app.session.models))
    (tmp_path / name).write_bytes(content)
    assert app.open(tmp_path / name) is model
    assert app.notices[-1].failed and cause in app.notices[-1].text
    assert (model.export, model.options, model.run.inputs, app.session.models) == before and model.phase == "done"


def test_an_export_dropped_with_data_opens_once_and_has_it_to_run(app, converted, photos):
    folder = converted[1].export.folder
    model = app.open(photos, folder)
    assert (model.phase, model.run.inputs, model.options.samples) == ("done", (photos,), ())
    assert app.open(folder / "manifest.json") is model and app.session.models == [model]


def test_data_before_any_model_is_kept_for_the_first_that_opens(app, photos, file, tmp_path):
    assert app.open(photos) is None and app.session.router.kept.counts == {"images": 3}
    (tmp_path / "cut.onnx").write_bytes(file.read_bytes()[:999])
    assert app.open(tmp_path / "cut.onnx").phase == "failed"
    model = app.open(file)
    assert model.asks_about_data and model.questions[0].kind == "preset" and not model.options.samples
    app.answer(model, "0-1")
    assert (model.phase, model.options.samples, model.run.inputs) == ("ready", (photos,), (photos,))
    assert guidance.samples_text(model) == "Your 3 pictures" and not app.session.router.kept.data
    app.session.intake.remove_samples(model)
    assert (model.options.samples, model.run.inputs) == ((), ())


def test_a_folder_of_models_and_data_lists_the_damaged_model_with_its_cause(app, photos, file, tmp_path):
    shutil.copy(file, photos / "sound.onnx")
    (photos / "a-cut.onnx").write_bytes(file.read_bytes()[:999])
    model = app.open(photos)
    _, damaged = app.session.models
    assert (model.name, damaged.name) == ("sound", "a-cut") and "a-cut.onnx is cut off" in damaged.failure.message
    app.session.intake.give_up(model)
    assert (model.phase, model.arrivals, model.options.samples) == ("ready", [], ())
    (tmp_path / "names.txt").write_text("\n".join("abcde"))
    assert app.open(tmp_path / "names.txt").inspection.task.labels == tuple("abcde")


def test_data_dropped_during_a_conversion_waits_for_it_and_may_be_declined(app, photos, file, tmp_path):
    model = app.open(file)
    app.change(model, **FP32)
    app.session.conversions.convert(model)
    np.save(tmp_path / "x.npy", np.ones((2, 16, 16, 3)))
    app.open(tmp_path / "x.npy")
    assert (model.phase, model.stale, model.run.inputs) == ("done", False, (tmp_path / "x.npy",))
    app.session.conversions.convert(model)
    app.open(photos)
    assert model.export and "needs converting again" in model.questions[0].text
    app.session.intake.give_up(model)
    assert model.awaits_export and not model.stale and photos not in model.run.inputs


def test_a_table_is_asked_for_its_columns_and_the_export_remembers_them(app, tmp_path, photos):
    def make(add, weight, x):
        return {"y": add("dense", "MatMul", x, weight(2, 8))}

    model = app.open(models.saved(models.graph_of([TensorSpec("x", "float32", (None, 2))], make), tmp_path))
    app.open(photos)
    assert "this model takes no pictures: a sample is 2 values" in said(app) and not model.run.inputs
    rows = np.random.default_rng(0).random((300, 3))
    np.savetxt(table := tmp_path / "t.csv", rows, delimiter=",", header="age,mass,height", comments="")
    app.open(table)
    (question,) = model.questions
    assert (question.kind, question.subject, list(question.choices)) == ("data", "columns", ["age", "mass", "height"])
    app.answer(model, "height,age")
    assert (model.phase, model.options.samples) == ("ready", (table,))
    app.change(model, timing=False)
    app.convert(model)
    assert summary.samples_text(model.export.manifest.results) == "128 of your 300 rows"
    assert model.export.manifest.export_spec.data == DataFacts(columns=("height", "age"))
    app.session.conversions.try_out(model)
    app.settle()
    assert {trial.comparison.outcome for trial in model.trials} == {"passed"}


def test_an_input_that_the_pictures_do_not_fill_is_asked_for_and_fixed(app, tmp_path, photos):
    def make(add, weight, image, gain):
        return {"y": add("scale", "Mul", add("conv", "Conv", image, weight(8, 3, 3, 3)), gain)}

    inputs = [TensorSpec("image", "float32", (1, 3, 16, 16)), TensorSpec("gain", "float32", (1, 1))]
    model = app.session.open_model((models.saved(models.graph_of(inputs, make), tmp_path),), Options(preset="0-1"))
    app.open(photos)
    assert model.asks_about_data and (model.questions[0].kind, model.questions[0].subject) == ("values", "gain")
    app.answer(model, "2")
    assert (model.options.samples, [spec.name for spec in model.inspection.inputs]) == ((photos,), ["image"])


@pytest.mark.parametrize("name", ["dim.png", "dim.tif"])
def test_a_12_bit_sample_is_not_shown_black(converted, tmp_path, name):
    Image.fromarray(np.random.default_rng(0).integers(0, 4096, (16, 16), np.uint16)).save(tmp_path / name)
    (trial,) = try_out(TryOut(converted[1].export.folder, (tmp_path / name,), white_level=65535))
    assert trial.image.shape == (16, 16, 3) and trial.image.mean() > 100
