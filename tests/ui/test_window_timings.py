"""The views that only a timed result fills. Its figures are written into a real export, since CI has no GPU."""

import csv
import sys
from dataclasses import replace

import pytest

pytest.importorskip("pytestqt")

from PySide6.QtCore import QPoint, Qt
from PySide6.QtTest import QTest

from tests import models
from trtstudio.core.results import Candidate, LayerTime, SearchTrial, SpeedSearch, Timing
from trtstudio.doctor.driver import Card, Driver
from trtstudio.doctor.gpus import card_findings
from trtstudio.export.folder import write_results
from trtstudio.ui.doctor_page import gpu_names


def timing(library, device, milliseconds, batch=1, precision="fp16"):
    return Timing(library, device, precision, batch, True, milliseconds, 1.5 * milliseconds, 100, True, 2**24)


def timed(results):
    passed = replace(results.engine.comparison, on_gpu=True, device="Card")
    return replace(
        results,
        verdict="verified",
        original=timing("=Original", "CPU (a, b)", 8.0, 1, "fp32"),
        candidates=(
            Candidate("fp16", 9, replace(passed, outcome="failed"), timing("TensorRT", "Card", 1.0)),
            Candidate("mixed", 9, passed, timing("TensorRT", "Card", 2.0, 1, "mixed"), fp32_nodes=("conv2",)),
        ),
        chosen=1,
        segment_times=tuple(timing(f"Segment {n}", "Card", ms) for n, ms in enumerate((1.0, 0.5, 0.5), 1)),
        sweep=tuple(timing("Sweep", "Card", 1.0 + batch, batch) for batch in (1, 2, 4)),
        layer_times=(
            LayerTime("a", ("conv1",), 0.9),
            LayerTime("a, second half", ("conv1",), 0.05),
            LayerTime("b", ("gated", "conv2"), 10.0),
            LayerTime("c", (), 0.1),
        ),
    )


def test_a_timed_split_shows_its_speed_parts_batches_and_layers(user, tmp_path):
    user.open(models.saved(models.needing_a_split(), tmp_path))
    user.convert()
    export = user.model.export
    write_results(replace(export, manifest=replace(export.manifest, results=timed(export.manifest.results))))
    user.open(export.folder)
    assert "4.0 times faster on the Card than =Original FP32 on the CPU" in user.reads()
    bars = user.find("Timing chart").accessibleDescription().split("; ")
    assert bars == [
        "=Original FP32 · CPU: 8 ms",
        "TensorRT FP16 · Card · different answers: 1 ms · 8.0×",
        "TensorRT FP16 with some FP32 · Card: 2 ms · 4.0×",
    ]
    for link, colouring in (("Show the times on the graph", "time"), ("Show the layers kept in FP32", "precision")):
        user.click(link)
        user.settle()
        assert user.workspace.graph.view.scene.marks.colouring == colouring

    user.tab("Results")
    assert user.find("Timings").rows[2].cells[:7] == (
        "TensorRT FP16 with some FP32",
        "GPU",
        "2 ms",
        "3 ms",
        "500",
        "4.0×",
        "16 MB",
    )
    parts = [(row.cells[1], row.cells[4]) for row in user.find("Segments").rows]
    assert parts[:2] == [("TensorRT, on the GPU", "1 ms (50%)"), ("ONNX Runtime, on the CPU", "0.5 ms (25%)")]
    (curve,) = user.find("Samples a second, by batch size").plot_item.listDataItems()
    assert curve.getData()[1] == pytest.approx([500, 2000 / 3, 800])
    with user.answering(tmp_path / "timings"):
        user.click("Save as CSV…")
    assert [row[0] for row in csv.reader((tmp_path / "timings.csv").read_text().splitlines())][1] == "'=Original FP32"

    layers = user.find("Time of each layer")
    assert (layers.rows[0].cells[0], layers.rows[0].cells[1].text) == ("gated + conv2", "2 layers")
    header = layers.horizontalHeader()
    QTest.mouseClick(header.viewport(), Qt.MouseButton.LeftButton, pos=QPoint(header.sectionPosition(2) + 20, 10))
    assert [row.cells[2].text for row in layers.rows] == ["100.0 µs", "950.0 µs", "10,000.0 µs"]
    user.pick_row(layers, 1)
    QTest.keyClick(layers, Qt.Key.Key_Return)
    user.settle()
    assert user.workspace.graph.selected_node == "conv1"


def reopen(user, **changes):
    export = user.model.export
    results = replace(timed(export.manifest.results), **changes)
    write_results(replace(export, manifest=replace(export.manifest, results=results)))
    user.menu("Close this model")
    user.open(export.folder)


def test_the_search_is_one_tick_and_the_bars_are_gpu_against_gpu(user, classifier, monkeypatch):
    user.open(classifier)
    user.click("More options")
    user.choose("Precision", "FP32")
    user.click("Take longer, run faster")
    assert user.model.options.search_minutes == 5 and user.model.phase == "ready"
    user.type("For up to", "12")
    user.convert()
    assert user.model.export.manifest.options.search_minutes == 12

    on_cpu, peer = timing("PyTorch", "CPU (a)", 80.0, 1, "fp32"), timing("PyTorch", "Card", 1.0)
    search = SpeedSearch("Card", 40, 720, ("batch 1",), (SearchTrial("Builder level 5", "kept", (1.25,)),))
    others = (on_cpu, replace(peer, median_ms=3.0))
    reopen(user, original=replace(peer, method="a CUDA graph"), other_originals=others, search=search)
    assert "2.0 times slower than PyTorch FP16 with a CUDA graph on this GPU" in user.reads()
    assert [bar.partition(":")[0] for bar in user.find("Timing chart").accessibleDescription().split("; ")] == [
        "PyTorch FP32 · CPU",
        "PyTorch FP16 with a CUDA graph · Card",
        "TensorRT FP16 with some FP32 · Card",
    ]
    user.tab("Results")
    user.click("What the search tried")
    assert len(user.find("Timings").rows) == 5 and "Builder level 5: kept (1.25 times" in user.reads()

    reopen(user, other_originals=(), lacks_gpu_peer=True)
    monkeypatch.setenv("TRTSTUDIO_ONNXRUNTIME_GPU", sys.executable)
    monkeypatch.setattr(user.session.conversions, "measure", (measured := []).append)
    user.click("Time the original on the GPU too")
    user.wait(lambda: "Adding ONNX Runtime for the GPU" in user.reads())
    user.settle()
    assert measured == [user.model]


def test_gpus_are_offered_by_the_names_that_the_doctor_found():
    cards = (Card(0, "NVIDIA T4, 16 GB", (7, 5)), Card(1, "GTX 980", (5, 2)))
    assert gpu_names(card_findings(Driver(installed=True, cards=cards), chosen=5)) == {
        0: "0: NVIDIA T4, 16 GB",
        1: "1: GTX 980",
    }
