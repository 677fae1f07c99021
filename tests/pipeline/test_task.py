import json

import numpy as np
import pytest

from tests import models
from trtstudio.core import jobs
from trtstudio.core.errors import UserError
from trtstudio.core.options import Options
from trtstudio.core.resources import RESOURCES
from trtstudio.pipeline.dispatch import perform
from trtstudio.runtime.outcome import GPU_TOLERANCE
from trtstudio.runtime.spec import TensorSpec

DETECTOR = RESOURCES / "examples/detector/shapes-yolo.cfg"


def converted(model, folder, **options):
    return perform(jobs.Convert((models.saved(model, folder),), folder / "out", Options(**options))).manifest


def names_file(folder, *names):
    (folder / "names.txt").write_text("\n".join(names))
    return folder / "names.txt"


def test_the_task_and_its_names_reach_the_manifest_and_the_answers(tmp_path):
    file, names = models.saved(models.classifier(), tmp_path), names_file(tmp_path, *"abcd", "é")
    assert models.command("convert", file, "-o", tmp_path / "out", "--names", names, "--preset", "0-1").returncode == 0
    task = json.loads((tmp_path / "out/manifest.json").read_text())["export_spec"]["task"]
    assert (task["kind"], task["labels"]) == ("classify", [*"abcd", "é"])
    answer = models.command("run", tmp_path / "out", models.images(tmp_path / "photos", 1), "--cpu").stdout
    assert any(f"top class of classes: {name} (" in answer for name in task["labels"])


@pytest.mark.parametrize(
    ("task", "names", "says"),
    [
        ("detect", (), "only from a whole detector of a known kind"),
        ("segment", (), "No output of this model gives a score or a class for each pixel"),
        (None, "ab", "lists 2 names, and the model has 5 classes"),
        ("regress", "abcde", "no output is known to have those classes"),
    ],
)
def test_a_task_or_names_that_do_not_fit_are_refused(tmp_path, task, names, says):
    with pytest.raises(UserError, match=says):
        converted(models.classifier(), tmp_path, task=task, names=names_file(tmp_path, *names) if names else None)


def test_a_detector_is_decoded_unless_the_task_says_otherwise(tmp_path):
    found = perform(jobs.Check((DETECTOR,), Options(names=names_file(tmp_path, *"wxyz"))))
    assert (found.task.kind, found.task.labels) == ("detect", tuple("wxyz"))
    raw = perform(jobs.Check((DETECTOR,), Options(task="raw")))
    assert raw.image.in_engine and "boxes" not in [spec.name for spec in raw.outputs]


@pytest.mark.parametrize("preset", [None, "0-255"])
def test_inputs_are_found_on_which_a_faint_map_lights_up(tmp_path, preset):
    def make(add, _, x):
        bright = add("conv", "Conv", x, np.full((1, 3, 3, 3), 1 / 27, np.float32), np.float32([-205]))
        return {"y": add("sigmoid", "Sigmoid", bright)}

    converted(models.graph_of([TensorSpec("x", "float32", (1, 3, 64, 64))], make), tmp_path, preset=preset)
    stored = np.load(tmp_path / "out/reference.npz")
    assert 0 < np.mean([stored[name] > 0.5 for name in stored if name.startswith("out/")]) < 1


def test_float64_samples_reach_the_reference_unrounded(tmp_path):
    def make(add, _, seconds):
        return {"y": add("scale", "MatMul", add("since", "Sub", seconds, np.array(1.7e9)), np.eye(4))}

    np.save(tmp_path / "times.npy", 1.7e9 + np.random.default_rng(0).uniform(0, 500, (8, 4)))
    with pytest.raises(UserError, match="does not match"):
        converted(
            models.graph_of([TensorSpec("seconds", "float64", (None, 4))], make),
            tmp_path,
            samples=(tmp_path / "times.npy",),
        )


def test_fp16_that_is_checked_on_the_cpu_leaves_room_for_the_gpus_larger_error(tmp_path):
    def make(add, weight, x):
        lifted = add("lift", "Add", add("first", "MatMul", x, weight(64, 64)), np.float32(40))
        return {"y": add("lower", "Sub", lifted, np.float32(40))}

    model = models.graph_of([TensorSpec("x", "float32", (None, 64))], make)
    results = converted(model, tmp_path, precision="fp16").results
    plain = results.candidates[0].comparison
    assert GPU_TOLERANCE / 3 < plain.error < GPU_TOLERANCE and plain.outcome == "failed"
    assert (results.verdict, results.engine.precision) == ("checked", "mixed")
