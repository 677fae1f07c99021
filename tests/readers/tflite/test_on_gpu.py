"""Lite files become engines that give LiteRT's answers. No TensorFlow is needed."""

import numpy as np
import pytest

from tests.readers.tflite.kit import classifier, detector, interpreted, suppressing
from trtstudio.core import jobs
from trtstudio.core.options import Options
from trtstudio.pipeline.dispatch import perform
from trtstudio.runtime.model import Model

pytestmark = pytest.mark.gpu
PIXELS = np.random.default_rng(0).integers(0, 256, (1, 8, 8, 3), np.uint8)


def verified(folder, made, **options):
    lite, *outputs = made
    path = lite.save(folder / "m.tflite", *outputs)
    export = perform(jobs.Convert((path,), folder / "out", Options(timing=False, **options)))
    results = export.manifest.results
    assert (results.verdict, results.reference.name[:6]) == ("verified", "LiteRT")
    return path, export.folder


@pytest.mark.parametrize(
    ("made", "x", "within"),
    [
        (detector, np.float32(PIXELS[:, :6, :6] / 255), 0.01),
        (lambda: classifier("int8"), PIXELS.view(np.int8), 1),
        (lambda: classifier("uint8"), PIXELS, 1),
    ],
    ids=["float", "int8", "uint8"],
)
def test_the_files_own_numbers(tmp_path, made, x, within):
    path, folder = verified(tmp_path, made(), raw=True, precision="fp32")
    with Model(folder) as model:
        got = model.run({model.export_spec.inputs[0].name: x})
    for own, wanted in zip(got.values(), interpreted(path, x), strict=True):
        np.testing.assert_allclose(own.astype(float), wanted, atol=within)


def test_a_quantised_model_at_the_precision_that_is_chosen_for_it(tmp_path):
    verified(tmp_path, classifier(), preset="0-1")


def test_a_detector_suppresses_in_the_engine(tmp_path):
    verified(tmp_path, suppressing(), preset="0-1")
