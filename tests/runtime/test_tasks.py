import numpy as np
import pytest

from trtstudio.measure.compare import ReferenceOutputs
from trtstudio.runtime.outcome import CPU_TOLERANCE, GPU_TOLERANCE, INT8_TOLERANCE
from trtstudio.runtime.spec import ClassOutput, TaskSpec
from trtstudio.runtime.tasks import task_for

every_precision = pytest.mark.parametrize("tolerance", [CPU_TOLERANCE, GPU_TOLERANCE, INT8_TOLERANCE])


def task(kind, *form, labels=()):
    return TaskSpec(kind, labels, (ClassOutput("y", *form),) if form else ())


def compare(spec, want, got, tolerance=GPU_TOLERANCE):
    return ReferenceOutputs(({"y": np.asarray(want)},), spec).compare([{"y": np.asarray(got)}], tolerance, "CPU", False)


@every_precision
@pytest.mark.parametrize("kind", ["classify", "raw"])
def test_logits_with_another_top_class_fail_however_small_the_error(kind, tolerance):
    logits = np.random.default_rng(0).normal(1e5, 1, (20, 5))
    comparison = compare(task(kind, "logits", 1), logits, np.roll(logits, 1, 1), tolerance)
    assert comparison.error < tolerance
    assert (comparison.outcome, comparison.outputs[0].remark) == ("failed", "same top class on 0 of 20")


def test_one_clear_change_of_class_fails_and_a_tie_does_not():
    want = np.tile([0.9, 0.1], (100, 1))
    for first, outcome in (([0.55, 0.45], "failed"), ([0.502, 0.498], "passed")):
        want[0] = first
        got = np.vstack([want[0, ::-1], want[1:]])
        assert compare(task("classify", "probabilities", 1), want, got, INT8_TOLERANCE).outcome == outcome


def test_ties_are_no_excuse_for_most_answers_changing():
    want = np.vstack([np.tile([0.502, 0.498], (19, 1)), [0.9, 0.1]])
    got = np.vstack([want[:19, ::-1], want[19:]])
    assert compare(task("classify", "probabilities", 1), want, got).outcome == "failed"


def test_each_class_of_a_sigmoid_is_its_own_answer():
    want, got = [[0.95, 0.56, 0.1], [0.1, 0.2, 0.9]], [[0.95, 0.44, 0.1], [0.1, 0.2, 0.9]]
    assert compare(task("classify", "independent", 1), want, got, INT8_TOLERANCE).outcome == "failed"


@every_precision
@pytest.mark.parametrize("spec", [task("classify", "indices"), task("raw"), task("regress")])
def test_one_class_index_that_differs_fails(spec, tolerance):
    want = np.arange(5000) % 7
    assert compare(spec, want, want, tolerance).outcome == "passed"
    assert compare(spec, want, np.where(np.arange(5000) == 9, 0, want), tolerance).outcome == "failed"


def scene():
    mask = np.zeros((2, 200, 200), np.int64)
    mask[0, :100], mask[1, 50:], mask[1, 10:14, 10:14], mask[0, 150:154, 150:154] = 1, 1, 2, 1
    return mask


@every_precision
@pytest.mark.parametrize("lost", [np.s_[1, 10:14, 10:14], np.s_[0, 150:154, 150:154], np.s_[0, :28]])
@pytest.mark.parametrize("form", ["indices", "logits"])
def test_a_mask_that_loses_a_class_or_an_object_fails(form, lost, tolerance):
    want, got = scene(), scene()
    got[lost] = 0
    if form == "logits":  # a vast common part hides the change from the numbers
        want, got = (np.eye(3)[mask] + 1e5 for mask in (want, got))
    spec = task("segment", form, 3 if form == "logits" else None, True)
    assert compare(spec, want, want, tolerance).outcome == "passed"
    assert compare(spec, want, got, tolerance).outcome == "failed"


def test_an_edge_that_rounding_moves_is_the_same_mask():
    got = scene()
    got[0, 100, 20:60] = 1
    assert compare(task("segment", "indices", None, True), scene(), got).outcome == "passed"
    assert compare(task("segment", "indices", None, True), scene(), got, CPU_TOLERANCE).outcome == "failed"


def test_a_blank_mask_fails_where_the_background_dwarfs_the_object():
    want = np.where(scene() == 2, 1.0, -200.0)[..., None]
    comparison = compare(task("raw", "logits", 3, True), want, np.minimum(want, -1))
    assert comparison.error < GPU_TOLERANCE and comparison.outcome == "failed"


@every_precision
@pytest.mark.parametrize("kind", ["regress", "embed", "raw"])
@pytest.mark.parametrize("sizes", [(1e4, 1), (1e4, 1e4, 1, 1e4), (1e4, *[1] * 127)])
def test_a_wrong_small_column_fails_beside_a_large_one(kind, sizes, tolerance):
    want = np.random.default_rng(0).uniform(0.1, 1, (20, len(sizes))) * sizes
    assert compare(task(kind), want, want * (1 + tolerance / 2), tolerance).outcome == "passed"
    assert (
        compare(task(kind), want, want + 1.4 * (np.arange(len(sizes)) == sizes.index(1)), tolerance).outcome == "failed"
    )


def test_a_feature_that_is_all_but_switched_off_may_carry_the_others_rounding():
    want = np.random.default_rng(0).normal(size=(20, 64)).clip(0)
    want[:, 3] *= 1e-4
    assert compare(task("embed"), want, want + 1e-3).outcome == "passed"


def test_nan_that_the_original_gives_too_is_no_mismatch():
    want = np.random.default_rng(0).normal(size=(20, 4))
    want[3, 1], want[:, 2] = np.nan, -np.inf
    for spec in (task("regress"), task("embed"), task("classify", "logits", 1)):
        assert compare(spec, want, want).outcome == "passed"
        assert compare(spec, want, np.where(np.isnan(want), -9, want)).outcome != "passed"
        assert compare(spec, want, want + 1).outcome == "failed"


@pytest.mark.parametrize("spec", [task("segment", "independent", 1, True), task("raw")])
def test_outputs_next_to_zero_are_neither_a_proof_nor_a_mismatch(spec):
    want = np.random.default_rng(0).uniform(0, 2e-7, (20, 1, 8, 8))
    assert compare(spec, want, np.round(want / 6e-8) * 6e-8, CPU_TOLERANCE).outcome == "inconclusive"


@pytest.mark.parametrize("kind", ["regress", "raw", "embed"])
def test_an_answer_that_ignores_the_input_fails_however_little_the_original_moves(kind):
    want = 300 + np.random.default_rng(0).uniform(-0.1, 0.1, (20, 2))
    assert compare(task(kind), want, want + 0.01).outcome == "passed"
    assert compare(task(kind), want, want.astype(np.float16).astype(float)).outcome == "failed"


def test_a_measurement_in_a_tiny_unit_is_still_compared():
    want = np.random.default_rng(0).uniform(0, 2e-9, (20, 2))
    assert [compare(task("regress"), want, want * k).outcome for k in (1, 2)] == ["passed", "failed"]


def test_answers_are_described_with_their_labels():
    classify = task_for(task("classify", "probabilities", 1, labels=("cat", "dog")))
    assert classify.describe({"y": np.float32([[0.2, 0.8], [0.7, 0.3]])}) == ["top class of y: dog (0.80), cat (0.70)"]
    segment = task_for(task("segment", "indices", None, True))
    assert segment.describe({"y": np.int64([[[0, 2], [0, 0]]])}) == ["classes of y: 0 on 75.0%, 2 on 25.0%"]
