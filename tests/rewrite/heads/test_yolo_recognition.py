import onnx
import pytest

from tests import models
from tests.yolo_models import square_finder
from trtstudio.core.errors import OpenQuestion
from trtstudio.core.options import Options
from trtstudio.readers.onnx.model import OnnxScan
from trtstudio.rewrite.heads import recognise_heads


def recognised(model, folder, **options):
    lowered = OnnxScan(models.saved(model, folder), Options(**options)).lower()
    recognise_heads(lowered, Options(**options))
    return lowered


@pytest.mark.parametrize("with_metadata", [True, False])
@pytest.mark.parametrize(
    ("task", "layout", "extras"),
    [
        ("detect", "columns", (0, 0)),
        ("segment", "columns", (2, 0)),
        ("pose", "columns", (0, 3)),
        ("detect", "objectness", (0, 0)),
        ("segment", "objectness", (2, 0)),
    ],
)
def test_classes_are_told_from_masks_and_points(tmp_path, task, layout, extras, with_metadata):
    lowered = recognised(square_finder(task, layout, with_metadata=with_metadata), tmp_path)
    detector, image = lowered.detector, lowered.image
    assert (lowered.heads[0].layout, detector.classes) == (layout, 2)
    assert (detector.mask_coefficients, detector.points) == extras
    assert detector.iou_threshold == (0.7 if layout == "columns" else 0.45)
    assert (image.fit, image.fill, image.scale) == ("letterbox", (114,), 1 / 255)
    assert lowered.labels == (("other", "=square") if with_metadata else ())


def test_a_strangers_yolo_is_asked_how_it_wants_its_pixels(tmp_path):
    model = square_finder("detect", names=("input", "rows_out"), with_metadata=False)
    with pytest.raises(OpenQuestion, match="--preset 0-1"):
        recognised(model, tmp_path)
    lowered = recognised(model, tmp_path, preset="0-255")
    assert lowered.detector and (lowered.image.fit, lowered.image.scale) == ("letterbox", 1)
    assert not recognised(model, tmp_path, raw=True).detector


@pytest.mark.parametrize("names", ["__import__('os').abort()", "{0: 'one'}", "[" * 9999, "7"])
def test_names_that_make_no_sense_are_left_out(tmp_path, names):
    model = square_finder("detect")
    onnx.helper.set_model_props(model, {"stride": "32", "task": "detect", "names": names, "imgsz": "wide"})
    lowered = recognised(model, tmp_path)
    assert (lowered.detector.classes, lowered.labels) == (2, ())
