import contextlib
import functools
import time
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

from tests import models
from tests.pipeline.converting import answers, convert
from tests.tune.graphs import huge_sums, pictures
from trtstudio.build.engine import BuildError
from trtstudio.core import summary
from trtstudio.core.options import Machine
from trtstudio.export.folder import read_export
from trtstudio.measure.timing import time_in_turns
from trtstudio.pipeline import engines
from trtstudio.rewrite.layouts import LAYOUTS
from trtstudio.rewrite.speed import SPEED_REWRITES
from trtstudio.runtime import building
from trtstudio.runtime.model import Model
from trtstudio.runtime.spec import ExportSpec, Segment, SizeRange, TensorSpec, TextPreprocessing
from trtstudio.sidecar import Sidecar
from trtstudio.tune import faster, race, recipe, tuner, variants
from trtstudio.tune.race import verdict


def ranged():
    """Its five channels and its 1 x 1 convolution give each layout something to change."""

    def make(add, weight, x):
        x = add("relu", "Relu", add("first", "Conv", x, weight(16, 5, 3, 3), weight(16), pads=[1] * 4))
        return {"y": add("last", "Conv", x, weight(4, 16, 1, 1), weight(4))}

    return models.graph_of([TensorSpec("x", "float32", (None, 5, 16, 16))], make)


def doubling(site):
    site.finish_with(0, "Mul", site.like(site.node.input[0], 2))
    return True


@pytest.fixture
def card(monkeypatch):
    """The CPU stands in for a GPU, on which `speed(graph, choices)` says how fast an engine is. The builder is real."""
    card, speeds = SimpleNamespace(name="Card", speed=lambda graph, choices: 1.0), {}

    def open_model(folder, export_spec, _, cpu=False):
        model = Model(folder, cpu=True, export_spec=export_spec)
        model.gpu = None if cpu else card
        return model

    def build(graph, *others, real=tuner.build_engine, **more):
        speeds[graph.parent] = card.speed(onnx.load(graph).graph, more["choices"])
        return real(graph, *others, **more)

    def turns(old, new):
        return [speeds[new.func.__self__.folder] / speeds[old.func.__self__.folder]] * 9

    child = SimpleNamespace(
        start=lambda: SimpleNamespace(kill=None), call=lambda function, *given: function(*given), close=lambda: None
    )
    for module in (tuner, race, engines):
        monkeypatch.setattr(module, "open_model", open_model)
    monkeypatch.setattr(tuner, "build_engine", build)
    monkeypatch.setattr(race, "time_in_turns", turns)
    monkeypatch.setattr(faster, "Sidecar", lambda _: contextlib.nullcontext(child))
    monkeypatch.setattr("trtstudio.pipeline.convert.find_gpu", lambda _: card)
    return card


def searched(folder, minutes=10, **options):
    convert(
        ranged(), folder, precision="fp32", batch=SizeRange(1, 2, 4), timing=False, search_minutes=minutes, **options
    )
    return read_export(folder / "out")


def outcomes(export):
    return {trial.title: trial.outcome for trial in export.manifest.results.search.trials}


def test_what_is_faster_is_kept_and_is_built_again_elsewhere(tmp_path, card, monkeypatch):
    def speed(graph, choices):
        kinds = {node.op_type for node in graph.node}
        level = {5: 0.5, 4: 1.5}.get(choices.level, 1.5 if choices.level else 1)
        return (
            level
            * (1 + bool(choices.fixed_shapes))
            * (1.2 if "Pad" in kinds else 1)
            * (1.02 if "MatMul" in kinds else 1)
        )

    card.speed = speed
    export = searched(tmp_path)
    results, (segment,) = export.manifest.results, export.manifest.export_spec.segments
    assert list(outcomes(export).values()) == ["kept", "kept", "no_faster", "slower", "kept", "no_faster"]
    assert (results.verdict, results.engine.rewrites, segment.choices.level) == ("verified", ("padded_channels",), 4)
    assert "from 3.60 times as fast at batch 1 to 3.60 at batch 4" in summary.speed_notes(results)[0]
    assert "Builder level 5: slower" in (export.folder / "report.html").read_text()
    assert "Pad" not in {node.op_type for node in onnx.load(export.folder / "fp32/model.onnx").graph.node}

    seen = []

    def add_profiles(builder, network, config, *others, real=building._add_profiles):
        real(builder, network, config, *others)
        seen.append((config.builder_optimization_level, config.num_optimization_profiles))

    monkeypatch.setattr(building, "_add_profiles", add_profiles)
    for fp32 in (False, True):
        with engines.rebuilt(export, export.manifest.export_spec, Machine(), fp32):
            pass
    assert seen == [(4, 4), (3, 3)]


def test_a_faster_variant_with_other_answers_or_no_engine_is_not_kept(tmp_path, card, monkeypatch):
    def speed(graph, choices):
        if choices.level:
            raise BuildError(False, [])
        return len(graph.node)

    card.speed = speed
    for name, layout in LAYOUTS.items():
        monkeypatch.setitem(recipe.REWRITES, name, layout._replace(at=doubling))
    export = searched(tmp_path)
    assert list(outcomes(export).values()) == ["no_faster", "different", "different", "refused", "refused", "refused"]
    assert (
        export.manifest.results.engine.is_plain_fp32
        and "None was faster" in summary.speed_notes(export.manifest.results)[0]
    )


def test_a_winner_is_held_to_the_original_and_not_only_to_the_engine_before_it(tmp_path, card, monkeypatch):
    monkeypatch.setattr(race.Race, "_agree", lambda *_: True)
    card.speed = lambda graph, _: len(graph.node)
    monkeypatch.setattr(variants, "LEVELS", ())
    monkeypatch.setitem(recipe.REWRITES, "padded_channels", LAYOUTS["padded_channels"]._replace(at=doubling))
    assert outcomes(searched(tmp_path))["With channels padded to a multiple of eight"] == "different"


def test_a_search_with_no_time_says_what_it_left(tmp_path, card):
    export = searched(tmp_path, minutes=1e-9)
    assert set(outcomes(export).values()) == {"out_of_time"}
    assert summary.speed_notes(export.manifest.results)[0].endswith("A longer search would try 4 more.")


def test_work_that_runs_past_the_time_is_ended():
    with Sidecar("TensorRT") as child:
        process = child.start()
        with pytest.raises(TimeoutError):
            faster.call_by(time.monotonic() + 0.1, child, time.sleep, 600)
        assert process.returncode is not None


def test_with_no_gpu_the_model_converts_and_the_result_says_why_nothing_was_searched(tmp_path):
    results = searched(tmp_path).manifest.results
    assert results.search is None and faster.NEEDS_GPU in results.remarks


def raising(site):
    doubling(site)
    raise KeyError(site.node.name)


def not_for_the_cpu(site):
    site.finish_with(0, "Cast", to=onnx.TensorProto.FLOAT)
    site.node.output[0] = site.editor.fresh("exact")
    narrow = site.add("Relu", site.add("Cast", site.node.output[0], to=onnx.TensorProto.BFLOAT16))
    site.graph.node[-3].input[0] = narrow
    return True


@pytest.mark.parametrize(
    ("precision", "spoiler"), [("fp32", doubling), ("fp16", doubling), ("fp16", raising), ("fp32", not_for_the_cpu)]
)
def test_a_candidate_that_a_default_rewrite_spoils_is_built_without_it(tmp_path, monkeypatch, precision, spoiler):
    monkeypatch.setitem(recipe.REWRITES, "patches", SPEED_REWRITES["patches"]._replace(at=spoiler))
    export = convert(huge_sums(gain=1), tmp_path, precision=precision, samples=pictures(tmp_path))
    engine = export.manifest.results.engine
    assert (engine.precision, engine.rewrites, export.manifest.results.verdict != "mismatch") == (precision, (), True)
    assert "Mul" not in {node.op_type for node in onnx.load(export.folder / "model.onnx").graph.node}


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_each_candidate_gets_the_default_rewrites(tmp_path, precision):
    model = models.graph_of(
        [TensorSpec("x", "float32", (1, 3, 16, 16))],
        lambda add, weight, x: {"y": add("patches", "Conv", x, weight(8, 3, 4, 4), strides=[4, 4])},
    )
    export = convert(model, tmp_path, precision=precision)
    assert (export.manifest.results.verdict, export.manifest.results.engine.rewrites) == ("checked", ("patches",))
    assert "Conv" not in {node.op_type for node in onnx.load(export.folder / "model.onnx").graph.node}


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_layout_gives_the_same_answers(name):
    model, x = ranged(), np.random.default_rng(0).standard_normal((2, 5, 16, 16), np.float32)
    assert LAYOUTS[name].apply(model)
    np.testing.assert_allclose(answers(model, x=x), answers(ranged(), x=x), atol=1e-5)


def test_a_text_model_gets_a_shape_for_each_length_that_it_is_padded_to():
    ids = TensorSpec("ids", "int32", (SizeRange(1, 1, 8), SizeRange(2, 32, 100)))
    segment = Segment("tensorrt", "model.onnx", ("ids",), ("y",), "model.engine", profile=(ids,))
    spec = ExportSpec((ids,), (), (segment,), batched=True, text=TextPreprocessing("tokenizer.json", "ids"))
    first = next(variants.changes(variants.Variant(recipe.GraphRecipe(), spec)))
    wanted = [(batch, length) for batch in (1, 8) for length in (32, 64, 100)]
    assert [own.shape for (own,) in first.fixed_shapes] == wanted
    sample = {"ids": np.arange(64, dtype=np.int32)[None]}
    assert [size.filled(sample, spec)["ids"].shape for size in variants.input_sizes(spec)] == wanted


@pytest.mark.parametrize(
    ("turns", "outcome"),
    [
        ([[1.1] * 8 + [0.7], [1.0] * 9], "kept"),
        ([[1.1] * 6 + [0.9] * 3], "no_faster"),
        ([[1.02] * 9], "no_faster"),
        ([[2.0] * 9, [0.9] * 9], "slower"),
    ],
)
def test_only_a_steady_gain_that_costs_nothing_elsewhere_wins(turns, outcome):
    assert verdict(turns) == outcome


def test_a_machine_that_speeds_up_favours_neither_side():
    clock = SimpleNamespace(now=0.0)

    def work(cost):
        clock.now += cost / (1 + clock.now)

    call = functools.partial(work, 0.004)
    assert verdict([time_in_turns(call, call, lambda: clock.now)]) == "no_faster"
    assert verdict([time_in_turns(call, functools.partial(work, 0.003), lambda: clock.now)]) == "kept"


@pytest.mark.gpu
def test_a_search_on_the_gpu_races_each_variant_and_leaves_a_verified_engine(tmp_path, monkeypatch):
    monkeypatch.setattr(variants, "LEVELS", (5,))
    convert(ranged(), tmp_path, precision="fp16", batch=SizeRange(1, 2, 4), search_minutes=0.4)
    export = read_export(tmp_path / "out")
    results = export.manifest.results
    print(*summary.speed_notes(results), *summary.search_lines(results), sep="\n")
    assert results.verdict == "verified"
    raced = [trial for trial in results.search.trials if trial.outcome != "out_of_time"]
    assert raced and all(len(trial.speed_ups) == 3 for trial in raced)
    x = np.random.default_rng(0).standard_normal((4, 5, 16, 16), np.float32)
    chosen = variants.Variant(recipe.GraphRecipe(), export.manifest.export_spec)
    for change in variants.changes(chosen):  # whichever won, an engine with every choice gives the right answers
        chosen = change.of(chosen)
    with engines.rebuilt(export, chosen.export_spec, Machine()) as model:
        assert model.engine.engine.num_optimization_profiles == 4
        for rows in (1, 2, 4):
            np.testing.assert_allclose(model.run({"x": x[:rows]})["y"], answers(ranged(), x=x[:rows]), atol=3e-2)
