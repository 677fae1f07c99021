import itertools
from dataclasses import replace

import numpy as np
import pytest

from trtstudio.core import summary
from trtstudio.core.results import Candidate, Reference, Results, Timing
from trtstudio.ir.lowered import InputHint
from trtstudio.measure.compare import ReferenceOutputs
from trtstudio.measure.layers import fused_sources
from trtstudio.measure.samples import synthetic_samples
from trtstudio.measure.timing import time_call
from trtstudio.runtime.spec import Detector, ExportSpec, SizeRange, TaskSpec, TensorSpec
from trtstudio.runtime.tasks.detect import boxes_agree


def compare(want, got, tolerance=2e-2):
    wanted, given = ([{"y": np.asarray(run)} for run in side] for side in (want, got))
    return ReferenceOutputs(tuple(wanted)).compare(given, tolerance, "CPU", False)


def test_error_is_the_largest_difference_over_the_largest_reference_value():
    comparison = compare([[1.0, -10.0], [2.0, 3.0]], [[1.1, -10.0], [2.0, 3.0]])
    assert (comparison.outcome, comparison.error) == ("passed", pytest.approx(0.01))
    assert sum(comparison.outputs[0].histogram) == 4
    assert compare([[1.0, -10.0]], [[1.3, -10.0]]).outcome == "failed"


@pytest.mark.parametrize("got", [[[1.0, np.nan]], [[1.0, np.inf]], [[1.0, 2.0, 3.0]]])
def test_nan_or_another_shape_fails(got):
    assert compare([[1.0, 2.0]], got).outcome == "failed"


@pytest.mark.parametrize(
    "runs",
    [
        [[0.3, 0.7], [0.3, 0.7]],
        [[0.0, 0.0]],
        [[1.0, 0.0], [0.0, 1.0]],
        [[np.nan, np.nan], [np.nan, np.inf]],
        [[4], [4]],
    ],
)
def test_agreement_that_could_not_have_failed_is_inconclusive(runs):
    assert compare(runs, runs).outcome == "inconclusive"


def candidates(*rows):
    """Each row is a cell, then a box and two class scores."""
    table = np.float32(rows)[None]
    return {"cells": table[..., 0].astype(np.int32), "best": table[..., 5:].max(-1), "candidates": table[..., 1:]}


def test_boxes_are_paired_by_cell_whatever_their_order():
    left, right = [3, 0.2, 0.2, 0.1, 0.1, 0.801, 0.1], [9, 0.7, 0.7, 0.2, 0.2, 0.1, 0.8]
    faint = [5, 0.5, 0.5, 0.1, 0.1, 0.01, 0.0]
    reference_outputs = ReferenceOutputs((candidates(left, right, faint),), TaskSpec("detect", detector=Detector(2)))
    swapped = reference_outputs.compare([candidates([*right[:6], 0.802], left, faint)], 2e-2, "CPU", False)
    assert (swapped.outcome, swapped.outputs[0].remark) == ("passed", "same box for 2 of 2 detections")
    assert (
        reference_outputs.compare([candidates(left, [8, *right[1:5], 0.1, 0.1], faint)], 2e-2, "CPU", False).outcome
        == "failed"
    )


def export_spec(dtype, shape):
    return ExportSpec((TensorSpec("x", dtype, shape),), (), (), batched=True)


def test_made_up_inputs_move_to_a_range_that_does_not_saturate():
    def sharp(sample):
        return {"y": 1 / (1 + np.exp(-np.float64(sample["x"]).sum(1, keepdims=True).clip(-50, 50) * 5))}

    samples = synthetic_samples(export_spec("float32", (1, 40)), {}, sharp)
    assert np.ptp([sharp(sample)["y"] for sample in samples.batches]) > 0.1


def test_made_up_sequences_are_padded_at_either_end_and_reach_the_ends_of_a_range():
    hints = {"x": InputHint(1, 49, whole_numbers=True, padding=0)}
    batches = synthetic_samples(export_spec("float32", (1, SizeRange(5, 12, 20))), hints, dict).batches
    rows = [batch["x"][0] for batch in batches]
    assert {len(row) for row in rows} == {5, 12, 20}
    assert any(row[0] == 0 for row in rows) and any(row[-1] == 0 for row in rows)
    assert all((row == row.round()).all() and row.max() <= 49 for row in rows)


def timed(durations):
    """Time a call whose durations are known, on a clock that only it moves."""
    now = [0.0]

    def call():
        now[0] += next(durations)

    return time_call(call, lambda: now[0])


def test_timing_leaves_out_the_warm_up_and_waits_until_steady():
    pace = timed(itertools.chain([3.0], np.linspace(0.02, 0.01, 40), itertools.repeat(0.01)))
    assert pace.steady and pace.median_ms == pytest.approx(10)


def test_a_timing_that_never_settles_says_so():
    assert not timed(0.001 * 1.02**step for step in itertools.count()).steady


def test_a_fused_layer_leads_to_all_of_its_nodes():
    sources = {"a/Conv": ("conv[0]", "norm"), "b[1]": ("relu",)}
    assert fused_sources("[ONNX Layer: a/Conv]\x1f[ONNX Layer: b[1]]", sources) == ("conv[0]", "norm", "relu")
    assert fused_sources("[ONNX Layer: a/Conv]__gemm_from_conv1x1", sources) == ("conv[0]", "norm")


def test_a_speed_up_names_both_devices_and_owns_up_to_no_gain():
    engine = Timing("TensorRT", "NVIDIA RTX 4070", "fp16", 1, True, 2.0, 2.5, 100, True)
    original = replace(engine, library="=TensorFlow", device="CPU (Some Chip, 8 threads)", median_ms=6.8)
    reference = Reference("TensorFlow", True, 20, "pictures")
    results = Results("verified", reference, (Candidate("fp16", timing=engine),), 0, original)
    assert summary.headline(results) == (
        "The engine gives the same answers on your 20 pictures. "
        "It is 3.4 times faster on the NVIDIA RTX 4070 than =TensorFlow FP16 on the CPU."
    )
    assert "not worth it" in summary.headline(replace(results, original=replace(original, median_ms=1.0)))
    assert summary.timings_csv(results).splitlines()[1].startswith("'=TensorFlow FP16,")


def test_a_tie_in_the_suppression_may_go_either_way_but_a_clear_change_may_not():
    one, other = [1, 0.50, 0.5, 0.2, 0.2], [2, 0.55, 0.5, 0.2, 0.2]  # they overlap by 0.6
    want = candidates([*one, 0.801, 0], [*other, 0.8, 0])
    for score, holds in ((0.802, True), (0.815, False)):
        got = candidates([*other, score, 0], [*one, 0.8, 0])
        assert boxes_agree([want], [got], Detector(2)).holds == holds


def test_boxes_too_thin_to_have_an_area_match_themselves():
    run = candidates([1, 0.5, 0.5, 1e-12, 0.2, 0.9, 0], [2, 0.2, 0.2, 0, 0, 0.8, 0])
    assert boxes_agree([run], [run], Detector(2)).text == "same box for 2 of 2 detections"


def test_one_large_batch_of_identical_answers_is_inconclusive():
    rows = np.tile(np.float32([0.2, 0.3, 0.5]), (32, 1))
    assert ReferenceOutputs(({"y": rows},)).compare([{"y": rows}], 2e-2, "CPU", False).outcome == "inconclusive"
