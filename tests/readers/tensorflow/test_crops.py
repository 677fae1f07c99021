import numpy as np
import pytest

from tests.readers.tensorflow.graphs import assert_close, given, numbers, result, run_lowered, saving, tf, told
from trtstudio.runtime.model import Model

BOXES = np.array(
    [[0, 0, 1, 1], [0.9, 0.8, 0.1, 0.3], [-0.3, 0.2, 0.6, 1.4], [0.4, 0.4, 0.4, 0.4], [1, 1, 0, 0], [2, 2, 3, 3]],
    np.float32,
)


@pytest.mark.parametrize(("method", "size"), [("bilinear", (1, 1)), ("bilinear", (5, 14)), ("nearest", (14, 1))])
def test_flipped_empty_and_outlying_boxes_of_any_picture(tmp_path, method, size):
    with saving(tmp_path) as saved:
        boxes, owners = given([6, 4], name="boxes"), given([6], tf.int32, "owners")
        result(tf.image.crop_and_resize(given([2, 8, 11, 3]), boxes, owners, size, method, extrapolation_value=-7))
    feed = {"x": numbers(2, 8, 11, 3), "boxes": BOXES, "owners": np.array([1, 0, 1, 1, 0, 0], np.int32)}
    assert_close(run_lowered(saved.lower(), feed)["y"], saved.answer(feed))


def proposing(folder, ends):
    """Boxes that a layer starts and that end on an edge, with one across the whole picture."""
    with saving(folder) as saved:
        x = given([1, 8, 15, 4])
        starts = tf.reshape(0.5 + tf.tanh(tf.nn.conv2d(x, numbers(1, 1, 4, 2), 1, "SAME")) / 3, [120, 2])
        boxes = tf.concat([tf.pad(starts, [[0, 0], [0, 2]], constant_values=ends), BOXES[:1]], 0)
        result(tf.image.crop_and_resize(x, boxes, [0] * 121, (14, 14), extrapolation_value=-99))
    return saved


@pytest.mark.parametrize("ends", [1.0, pytest.param(0.0, marks=pytest.mark.slow)])
def test_rounding_blanks_no_row_of_a_clipped_proposal(tmp_path, ends):
    saved, feed = proposing(tmp_path, ends), {"x": numbers(1, 8, 15, 4)}
    export, own = saved.convert(), saved.answer(feed)
    got = export.run(feed)["y"]
    assert (export.devices, export.results.verdict) == (["tensorrt"], "checked")
    assert told(export, "ends on the picture's edge")
    assert (own[:-1] == -99).any() and not (got[:-1] == -99).any()
    assert_close(got[own != -99], own[own != -99])
    assert_close(got[-1], own[-1])


@pytest.mark.gpu
def test_the_gpu_blanks_the_same_rows(tmp_path):
    export, feed = proposing(tmp_path, 1.0).convert(), {"x": numbers(1, 8, 15, 4)}
    with Model(export.folder) as model:
        assert np.array_equal(model.run(feed)["y"] == -99, export.run(feed)["y"] == -99)
