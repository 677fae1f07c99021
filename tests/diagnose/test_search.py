import os

import pytest

from tests.diagnose.graphs import between_layers, detector, diagnosed, parsed
from trtstudio.build.engine import ParserError
from trtstudio.build.targets import BuildSettings
from trtstudio.core.errors import MachineError
from trtstudio.core.findings import Inspection, Problem
from trtstudio.core.graph import SourceGraph, SourceNode
from trtstudio.diagnose import causes, search
from trtstudio.diagnose import trials as trials_module
from trtstudio.diagnose.diagnosis import diagnose
from trtstudio.diagnose.split import split
from trtstudio.diagnose.trials import Refusal, TrialBuilder
from trtstudio.ir.builder import tensor_spec, value_info
from trtstudio.ir.lowered import Lowered
from trtstudio.runtime.spec import TensorSpec

CONSTANTS = "int64[2] last = {2, 3}, int64[4] size = {1, 16, 32, 32}, int64[1] every = {16384}, int64 three = {3}"


def marked(diagnosis):
    return {name: fault.found_by for name, fault in diagnosis.faults.items()}


def chain(steps):
    """Each step makes {1} from {0}."""
    names = ["a", *(f"n{index}" for index in range(len(steps) - 1)), "b"]
    return " ".join(step.format(*names[index : index + 2]) for index, step in enumerate(steps))


PLAIN = "{1} = Tanh ({0})"
UNUSUAL = "{1} = Sin ({0})"
FOR_THE_PARSER = "{1} = LpPool <kernel_shape = [1, 1], p = 3> ({0})"
STOPS_THE_PARSER = '{1} = ScatterND <reduction = "mul"> ({0}, place, one)'
FOR_THE_BUILDER = "{1}_flat = Flatten ({0}) {1}_top, {1}_at = TopK ({1}_flat, every) {1} = Reshape ({1}_top, size)"
FOR_A_RULE = "{1}_set = Unique ({0}) {1}_most = ReduceMax ({1}_set) {1} = Add ({0}, {1}_most)"


def model_of(middle, **more):
    return between_layers(
        middle, constants=f"{CONSTANTS}, int64[1, 4] place = {{0, 0, 0, 0}}, float[1] one = {{1}}", **more
    )


def looped(steps, around="b"):
    body = chain(steps).replace("(a", "(s").replace("b =", "t =")
    return f"""{around} = Loop (three, "", a) <body = turn (int64 i, bool c, float[] s) => (bool d, float[] t) {{
        d = Identity (c) {body} }}>"""


def test_a_clean_model_is_all_supported_after_one_trial(tmp_path, trials):
    _, diagnosis = diagnosed(model_of(chain([UNUSUAL])), tmp_path)
    inspection = diagnosis.inspection
    assert (inspection.problems, inspection.proposed_cut, inspection.tensorrt_share) == ((), None, 1)
    assert set(inspection.support.values()) == {"supported"}
    assert trials == [(["a", "b", "y"], True)]


def test_faults_of_every_kind_are_found_in_one_pass(tmp_path):
    steps = [STOPS_THE_PARSER, PLAIN, STOPS_THE_PARSER, FOR_THE_BUILDER, FOR_A_RULE, *[PLAIN] * 60, FOR_THE_PARSER]
    _, diagnosis = diagnosed(model_of(chain(steps)), tmp_path)
    assert marked(diagnosis) == {"n0": "parser", "n2": "parser", "n3_top": "build", "n4_set": "rule", "b": "parser"}
    assert [problem.node for problem in diagnosis.inspection.problems] == ["n0", "n2", "n3_top", "n4_set", "b"]
    unsupported = {name for name, support in diagnosis.inspection.support.items() if support == "unsupported"}
    assert unsupported == diagnosis.faults.keys()


def test_without_a_trial_build_nothing_is_built(tmp_path, trials):
    _, diagnosis = diagnosed(model_of(chain([FOR_THE_PARSER, FOR_THE_BUILDER])), tmp_path, build=False)
    assert marked(diagnosis) == {"n0": "parser"}
    assert not any(build for _, build in trials)


def test_faults_inside_a_loop_are_marked_there_and_the_loop_is_not(tmp_path):
    steps = [STOPS_THE_PARSER, PLAIN, STOPS_THE_PARSER, FOR_THE_BUILDER, FOR_THE_PARSER]
    _, diagnosis = diagnosed(model_of(looped(steps)), tmp_path)
    assert marked(diagnosis) == {"n0": "parser", "n2": "parser", "n3_top": "build", "t": "parser"}
    on_cpu = diagnosis.inspection.segments[1]
    assert on_cpu.runs_on == "onnxruntime" and {"b", "n1", "t"} <= set(on_cpu.nodes)


def test_a_fault_that_only_a_build_finds_is_found_in_a_branch_in_a_loop(tmp_path):
    branch = """{1} = If (flag) <
        then_branch = yes () => (float[] r) {{ %s }}, else_branch = no () => (float[] e) {{ e = Neg ({0}) }}>"""
    steps = [branch % FOR_THE_BUILDER.replace("{1}", "r")]
    _, diagnosis = diagnosed(model_of(looped(steps), inputs=", bool flag"), tmp_path)
    assert marked(diagnosis) == {"r_top": "build"}


def test_a_fault_after_a_size_that_depends_on_the_data_is_found_and_its_neighbours_are_not_blamed(tmp_path):
    middle = """at = NonZero (a) rows = Transpose (at) kept = GatherND (a, rows) bits = BitwiseNot (at)
        f = Cast <to = 1> (bits) both = Add (f, kept) most = ReduceMax <keepdims = 0> (both) b = Add (a, most)"""
    assert marked(diagnosed(model_of(middle), tmp_path)[1]) == {"at": "rule", "bits": "parser"}


def test_equal_nodes_are_built_alone_only_once(tmp_path, trials):
    _, diagnosis = diagnosed(model_of(chain([FOR_THE_BUILDER, UNUSUAL] * 6)), tmp_path)
    assert len(diagnosis.faults) == 6
    assert [names for names, build in trials if build and len(names) == 1] == [["n0_top"], ["n1"]]
    assert len(trials) == len({(tuple(names), build) for names, build in trials})


def test_nodes_that_differ_in_a_setting_do_not_share_an_answer(tmp_path):
    few = "{1}_top, {1}_at = TopK ({1}_flat, few) {1}_most = ReduceMax ({1}_top) {1} = Add ({0}, {1}_most)"
    steps = ["{1}_flat = Flatten ({0}) " + few, FOR_THE_BUILDER]
    assert marked(diagnosed(model_of(chain(steps), few=[5]), tmp_path)[1]) == {"b_top": "build"}


def refusing(monkeypatch, fails):
    """Stands in for faults of TensorRT's that come and go with its releases."""
    real = TrialBuilder.run

    def run(self, model, inputs, build):
        return fails({node.name for node in model.graph.node}, build) or real(self, model, inputs, build)

    monkeypatch.setattr(TrialBuilder, "run", run)


def test_nodes_that_fail_only_together_are_found_by_bisecting(tmp_path, monkeypatch):
    vague = Refusal(False, (ParserError("Internal Error"),))
    refusing(monkeypatch, lambda names, build: build and {"n3", "n70"} <= names and vague)
    _, diagnosis = diagnosed(model_of(chain([UNUSUAL, *[PLAIN] * 80])), tmp_path)
    assert marked(diagnosis) == {"n70": "build"}


def test_a_fault_of_company_that_repeats_is_marked_everywhere_in_one_round(tmp_path, monkeypatch, trials):
    vague, pairs = (
        Refusal(False, (ParserError("MyelinCheckException"),)),
        [{f"n{n}", f"n{n + 1}"} for n in (9, 60, 110)],
    )
    refusing(monkeypatch, lambda names, build: build and any(pair <= names for pair in pairs) and vague)
    _, diagnosis = diagnosed(model_of(chain([UNUSUAL, *[PLAIN] * 120])), tmp_path)
    assert list(diagnosis.faults) == ["n10", "n61", "n111"]
    assert "fault of its own" in diagnosis.inspection.problems[0].reason
    assert sum(build for _, build in trials) < 20


def test_a_size_that_only_follows_from_an_earlier_fault_is_not_a_second_one(tmp_path):
    middle = """at = NonZero (a) count = Size (at) steps = Range (three, count, three) f = Cast <to = 1> (steps)
        most = ReduceMax (f) b = Add (a, most)"""
    assert marked(diagnosed(model_of(middle), tmp_path)[1]) == {"at": "rule"}


def test_a_node_that_fails_only_at_the_edge_of_a_window_is_not_blamed(tmp_path, monkeypatch):
    inside = f"n{search.WINDOW + 5}"
    named = Refusal(True, (ParserError("Internal Error", inside),))
    refusing(monkeypatch, lambda names, build: inside in names and len(names) > 1 and "n9" not in names and named)
    _, diagnosis = diagnosed(model_of(chain([FOR_THE_PARSER, *[PLAIN] * 80])), tmp_path)
    assert marked(diagnosis) == {"n0": "parser"}


def test_a_node_that_crashes_tensorrt_is_marked_and_the_diagnosis_lives(tmp_path, monkeypatch, trial_process):
    real = TrialBuilder._run

    def crash_first(self, model, inputs, build):
        if build and any(node.op_type == "Sin" for node in model.graph.node):
            with monkeypatch.context() as patch:
                patch.setattr(trial_process, "call", lambda *_, call=trial_process.call: call(os._exit, 139))
                return real(self, model, inputs, build)
        return real(self, model, inputs, build)

    monkeypatch.setattr(TrialBuilder, "_run", crash_first)
    (problem,) = diagnosed(model_of(chain([UNUSUAL])), tmp_path)[1].inspection.problems
    assert (problem.node, problem.reason) == ("b", causes.CRASH.reason)


def test_a_trial_that_takes_too_long_is_given_up(monkeypatch):
    monkeypatch.setitem(trials_module.PATIENCE_SECONDS, "rtx", 1e-4)
    monkeypatch.setattr(trials_module, "SECONDS_A_NODE", 0)
    assert TrialBuilder(BuildSettings())._run(model_of(chain([PLAIN] * 200)), (), build=True).crashed


def test_no_node_is_blamed_where_nothing_at_all_builds(tmp_path, monkeypatch):
    monkeypatch.setattr(TrialBuilder, "_run", lambda *_, **__: Refusal(False, (ParserError("libnvrtc is missing"),)))
    with pytest.raises(MachineError, match=r"cannot build any engine.*libnvrtc is missing.*doctor"):
        diagnosed(model_of(chain([UNUSUAL])), tmp_path)


def test_an_operator_that_nothing_has_is_blocking(tmp_path):
    (problem,) = diagnosed(model_of("b = lab.Secret (a)", domains=["lab"]), tmp_path)[1].inspection.problems
    assert (problem.node, problem.op, problem.blocking) == ("b", "Secret", True)
    assert "Convert runs" not in problem.advice and "lab" in problem.detail


def test_suppression_in_a_loop_is_marked_and_classic_tensorrt_is_mentioned(tmp_path):
    inspection = diagnosed(detector(), tmp_path)[1].inspection
    (problem,) = inspection.problems
    assert (problem.node, problem.classic_takes) == ("suppress", True)
    assert [segment.runs_on for segment in inspection.segments] == ["tensorrt", "onnxruntime"]
    assert sorted(name for segment in inspection.segments for name in segment.nodes) == sorted(inspection.support)


def test_nodes_are_supported_repaired_unsupported_or_not_needed(tmp_path):
    middle = "wide = Cast <to = 11> (a) n = Neg (wide) m = Cast <to = 1> (n) spare = Exp (a) " + FOR_THE_PARSER
    support = diagnosed(model_of(middle.format("m", "b")), tmp_path)[1].inspection.support
    assert [support[name] for name in ("a", "n", "b", "spare")] == ["supported", "repaired", "unsupported", "unneeded"]


def test_layers_of_unknown_size_count_against_the_headline_and_are_warned_of(tmp_path):
    model = parsed(
        """g (float[8, 64] x) => (float[?, 512] y) <int64[1] one = {1}, float zero = {0}> {
            a = MatMul (x, small)
            total = ReduceSum <keepdims = 0> (a, one)
            keep = Greater (total, zero)
            rows = Compress <axis = 0> (a, keep)
            y = MatMul (rows, large)
        }""",
        small=(64, 512),
        large=(512, 512),
    )
    inspection = diagnosed(model, tmp_path)[1].inspection
    assert inspection.tensorrt_share < 0.1
    assert [(change.nodes, change.warning) for change in inspection.changes] == [(("y",), True)]


def test_a_part_for_tensorflow_is_a_link_of_its_own_and_is_handed_its_constants():
    middle = """b = trtstudio.TensorFlowGraph <graph_def = "graph", feeds = ["a:0", "k:0"], fetches = ["b:0"]> (a, k)"""
    model = between_layers(middle, domains=["trtstudio"], k=(3,))
    model.graph.value_info.append(value_info(TensorSpec("b", "float32", (1, 16, 32, 32))))
    told = Problem("b", "Mfcc", "The reader's reason.", "The reader's advice.")
    lowered = Lowered(model, (tensor_spec(model.graph.input[0]),), True, problems=[told])
    drawn = SourceGraph("tensorflow", tuple(SourceNode(node.name, node.op_type) for node in model.graph.node))
    diagnosis = diagnose(model, lowered, Inspection((), drawn), BuildSettings())
    assert diagnosis.inspection.problems == (told,)
    parts = split(model, lowered.inputs, diagnosis)
    assert [(part.runs_on, part.outputs) for part in parts] == [
        ("onnxruntime", ("k",)),
        ("tensorrt", ("a",)),
        ("tensorflow", ("b",)),
        ("tensorrt", ("y",)),
    ]
    assert (parts[2].graph_def, parts[2].feeds, parts[2].fetches) == (b"graph", ("a:0", "k:0"), ("b:0",))
