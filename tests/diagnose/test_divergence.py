import copy
from dataclasses import dataclass

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from tests.diagnose.graphs import answers, noise, parsed, read, saved
from tests.diagnose.splitting import BAD, SAME, convert, graph
from trtstudio.core import jobs
from trtstudio.core.errors import UserError
from trtstudio.core.options import Options
from trtstudio.measure.divergence import UNBOUNDED, find_divergence
from trtstudio.pipeline import reference, rewrite
from trtstudio.pipeline.dispatch import perform
from trtstudio.rewrite.simplify import simplify


def network():
    return parsed(
        """g (float[1, 6, 7, 4] x) => (float[] y) {
            planes = Transpose <perm = [0, 3, 1, 2]> (x)
            conv = Conv (planes, w)
            norm = BatchNormalization (conv, gain, gain, gain, spread)
            last = Transpose <perm = [0, 2, 3, 1]> (norm)
            side = Exp (last)
            muted = Mul (side, zero)
            squash = Tanh (last)
            shift = Add (squash, muted)
            flat = Flatten (shift)
            dense = MatMul (flat, v)
            y = Sigmoid (dense)
        }""",
        w=(3, 4, 3, 3),
        gain=(3,),
        spread=np.float32([1, 2, 3]),
        zero=np.float32(0),
        v=(60, 5),
    )


def spoiled(model, **operators):
    for node in model.graph.node:
        node.op_type = operators.get(node.name, node.op_type)
    return model


def parting(folder, spoil, original=None):
    scanned, lowered = read(network(), folder)
    baseline = saved(lowered.model, folder, "baseline.onnx")
    simplify(lowered.model)
    rewritten = saved(spoil(lowered.model), folder, "rewritten.onnx")
    return find_divergence(original, baseline, rewritten, noise(lowered.inputs), scanned.graph, 3e-4)


def test_a_sound_rewrite_parts_nowhere_though_layers_were_fused_and_turned(tmp_path):
    first, errors = parting(tmp_path, spoiled)
    assert first is None and max(errors.values()) < 1e-5
    assert {"norm", "squash", "dense", "y"} <= errors.keys() and "conv" not in errors


@pytest.mark.parametrize(("node", "op"), [("squash", "Softsign"), ("shift", "Mul"), ("y", "Tanh")])
def test_the_first_node_to_differ_is_named_not_those_after_it(tmp_path, node, op):
    first, errors = parting(tmp_path, lambda model: spoiled(model, **{node: op}))
    assert first == node and errors["y"] > 3e-4 > errors["norm"]


def test_a_difference_that_dies_out_is_not_the_cause(tmp_path):
    first, errors = parting(tmp_path, lambda model: spoiled(model, side="Sin", y="Tanh"))
    assert first == "y" and errors["side"] > 0.1


def test_wrong_fused_weights_are_marked_on_the_last_of_the_fused_layers(tmp_path):
    def doubled(model):
        weight = next(weight for weight in model.graph.initializer if len(weight.dims) == 4 and weight.dims[0] == 3)
        weight.CopyFrom(numpy_helper.from_array(2 * numpy_helper.to_array(weight), weight.name))
        return model

    assert parting(tmp_path, doubled)[0] == "norm"


def test_numbers_that_stop_being_finite_have_a_finite_error(tmp_path):
    first, errors = parting(tmp_path, lambda model: spoiled(model, squash="Log"))
    assert (first, errors["squash"]) == ("squash", UNBOUNDED)


@dataclass
class OtherFramework:
    """Computes `model` in its own layout, and fetches any node."""

    model: onnx.ModelProto | None
    title = "Another framework"

    framework = "tensorflow"

    def open(self):
        if self.model is None:
            raise UserError("It cannot be opened.")
        return self

    def trace(self, inputs, nodes):
        model = copy.deepcopy(self.model)
        del model.graph.output[:]
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in nodes)
        return dict(zip(nodes, answers(model, inputs), strict=True))

    def call(self, function, *arguments):
        return function(*arguments)


def test_a_misreading_shows_against_the_framework_and_without_one_the_baseline_stands_in(tmp_path, monkeypatch):
    monkeypatch.setattr("trtstudio.measure.original.framework_sidecar", lambda _: OtherFramework(None))
    assert parting(tmp_path, spoiled, OtherFramework(spoiled(network(), squash="Softsign")))[0] == "squash"
    assert parting(tmp_path, lambda model: spoiled(model, y="Tanh"), OtherFramework(None))[0] == "y"


def test_a_split_that_differs_is_refused_and_its_draft_marks_the_node(tmp_path, monkeypatch):
    def faulty(model):
        changes = simplify(model)
        spoiled(model, squash="Softsign")
        return changes

    for module in (rewrite, reference):
        monkeypatch.setattr(module, "simplify", faulty)
    model = graph(f"a = {SAME} (x, w) b = {BAD} (a) squash = Tanh (b) y = Conv (squash, v)")
    with pytest.raises(UserError, match="squash"):
        convert(model, tmp_path)
    draft = perform(jobs.Convert((tmp_path / "model.onnx",), tmp_path / "out", Options(raw=True), draft=True))
    assert (draft.manifest.results.verdict, draft.manifest.results.diverges_at) == ("mismatch", "squash")
