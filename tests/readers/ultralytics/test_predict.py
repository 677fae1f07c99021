"""An export answers as Ultralytics' own `predict` does, on pictures that are not square.

TRTSTUDIO_YOLO_MODELS may name a folder in which the trained models are kept from one run to the next. The test on the
GPU takes the ONNX files and answers that are there, and needs no PyTorch.
"""

import os
import subprocess
from pathlib import Path

import onnx
import pytest

from tests.readers.ultralytics.answers import gaps
from trtstudio.core import jobs
from trtstudio.core.errors import OpenQuestion
from trtstudio.core.options import Options
from trtstudio.pipeline.dispatch import perform

KEPT = os.environ.get("TRTSTUDIO_YOLO_MODELS")
TASKS = ("detect", "segment", "pose", "obb", "classify")
BOXES = TASKS[:4]
# In the input's pixels, degrees and shares. OpenCV resizes in fixed point, so the pixels differ by up to 1 in 255.
LIMITS = {"box": 0.05, "point": 0.05, "angle": 0.05, "score": 0.005, "mask": 0.02, "depth": 0.02}
FP16_LIMITS = {"box": 0.5, "point": 0.5, "angle": 1, "score": 0.02, "mask": 0.1, "depth": 0.05}
PARTS = {"segment": "mask", "pose": "point", "obb": "angle", "semantic": "mask", "depth": "depth"}
QUICK = ("segment.onnx", "pose.pt", "classify.pt")
OTHERS = [
    *(f"{task}26{form}" for task in BOXES for form in (".pt", ".onnx", "-ends.onnx")),
    *(f"{task}-nms.onnx" for task in BOXES),
    *(f"{task}-dynamic.onnx" for task in ("segment", "pose", "classify", "detect26", "rtdetr")),
    *(f"{task}-wide.onnx" for task in TASKS[1:]),
    *(name + end for name in ("rtdetr", "semantic", "depth") for end in (".pt", ".onnx")),
]
YOLOV5 = [f"v5{task}{end}" for task in ("detect", "segment", "classify") for end in (".pt", ".onnx")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return Path(KEPT) if KEPT else tmp_path_factory.mktemp("trained")


def trained(folder, file, others=()):
    """With `others`, which then need no process of their own."""
    python, is_v5 = os.environ["TRTSTUDIO_PYTORCH"], file.startswith("v5")
    is_new = not (folder / file).with_suffix(".onnx").exists()
    for package in ["ultralytics"] * (is_new or file.endswith(".pt")) + ["yolov5"] * (is_new and is_v5):
        probe = f"import importlib.util as u, sys; sys.exit(not u.find_spec('{package}'))"
        if subprocess.run([python, "-c", probe]).returncode:
            pytest.skip(f"PyTorch's Python has no {package}")
    if is_new:
        script = Path(__file__).with_name("training_yolov5.py" if is_v5 else "training.py")
        names = [Path(name).stem for name in (file, *others)]
        quiet = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_CONFIG_DIR": str(folder)}
        done = subprocess.run(
            [python, script, folder, *names], env=os.environ | quiet | {"OMP_NUM_THREADS": "1"}, capture_output=True
        )
        assert done.returncode == 0, done.stderr.decode()
    return folder / file


def converted(file, destination, precision="fp32", **options):
    options = Options(precision=precision, timing=False, trust_code=file.suffix == ".pt", **options)
    export = perform(jobs.Convert((file,), destination / "export", options))
    assert [segment.runs_on for segment in export.manifest.export_spec.segments] == ["tensorrt"]
    return export


def assert_alike(export, file, limits=LIMITS, cpu=True):
    found = gaps(export.folder, file.parent / "pictures", file.with_suffix(".npz"), cpu)
    print(file.name, export.manifest.results.verdict, found)
    assert (objects := found.pop("objects")) >= (5 if export.manifest.export_spec.task.detector else 0)
    assert found.pop("alone") <= (0 if cpu else 0.15 * objects)  # FP16 moves some scores across the threshold
    assert found.keys() >= {part for task, part in PARTS.items() if task in file.name}
    assert found and {name: gap for name, gap in found.items() if not gap <= limits[name]} == {}


@pytest.mark.pytorch
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name in QUICK else pytest.mark.slow)
        for name in (*(task + end for task in TASKS for end in (".onnx", ".pt")), *OTHERS, *YOLOV5)
    ],
)
def test_boxes_masks_and_points_are_those_of_predict(folder, name, tmp_path):
    file = trained(folder, name, QUICK if name in QUICK else ())
    export = converted(file, tmp_path)
    assert export.manifest.results.verdict == "checked"
    assert export.manifest.export_spec.task.labels[:1] == (() if "depth" in name else ("circle",))
    assert_alike(export, file)


@pytest.mark.slow
@pytest.mark.pytorch
@pytest.mark.parametrize("name", ["detect", "segment", "pose", "obb-nms", "pose26-ends", "rtdetr", "v5segment"])
def test_a_file_with_no_metadata_gives_the_same(folder, name, tmp_path):
    model = onnx.load(file := trained(folder, f"{name}.onnx"))
    del model.metadata_props[:]
    onnx.save(model, tmp_path / "bare.onnx")
    assert_alike(converted(tmp_path / "bare.onnx", tmp_path), file)


@pytest.mark.pytorch
def test_a_checkpoint_is_not_loaded_without_consent(folder):
    with pytest.raises(OpenQuestion, match="--trust-code"):
        perform(jobs.Check((trained(folder, "classify.pt"),), Options()))


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("name", [*TASKS, "obb-nms", "segment26-ends", "rtdetr", "semantic", "v5segment"])
def test_the_engine_gives_them_too(folder, name, precision, tmp_path):
    if not (file := folder / f"{name}.onnx").exists():
        pytest.skip("TRTSTUDIO_YOLO_MODELS names no folder with this model")
    export = converted(file, tmp_path, precision, samples=(folder / "pictures",))
    assert export.manifest.results.verdict == "verified"
    assert_alike(export, file, FP16_LIMITS, cpu=False)
