"""From a module to ONNX: its drawing, its inputs and outputs, its cuts, and what cannot be exported."""

import numpy as np
import pytest

from tests.readers.pytorch import kit
from tests.readers.pytorch.kit import saved
from trtstudio.core.errors import UserError
from trtstudio.ir.provenance import all_nodes, sources_of
from trtstudio.measure.original import FrameworkRunner
from trtstudio.readers.pytorch import scan as scanning
from trtstudio.runtime.spec import SizeRange

pytestmark = pytest.mark.pytorch


@pytest.fixture(scope="module")
def block(tmp_path_factory):
    return saved(
        tmp_path_factory.mktemp("block"),
        "self.stem, self.act = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)), nn.ReLU(inplace=True);"
        "self.mix, self.fc = nn.Conv2d(4, 4, 1), nn.Linear(4, 5)",
        "x = self.act(self.stem(x)); y = self.mix(x); y += x; return self.fc(self.act(y).mean((2, 3)))",
    )


def test_the_graph_is_the_models_own_and_every_node_leads_back_to_it(block):
    file, code = block
    nodes = {node.name: node for node in kit.scan(file, "2x3x8x8", **code).graph.nodes}
    assert {name: (node.op, set(node.inputs)) for name, node in nodes.items()} == {
        "x": ("Input", set()),
        "stem.0": ("Conv2d", {"x"}),
        "stem.1": ("BatchNorm2d", {"stem.0"}),
        "act": ("ReLU", {"stem.1"}),
        "mix": ("Conv2d", {"act"}),
        "add": ("add", {"mix", "act"}),
        "act#2": ("ReLU", {"add"}),
        "mean": ("mean", {"act#2"}),
        "fc": ("Linear", {"mean"}),
    }
    conv = nodes["stem.0"]
    assert (conv.scope, conv.shapes, conv.parameters) == (("stem",), ((2, 4, 6, 6),), 112)
    assert (conv.attributes["kernel_size"], nodes["stem.1"].role) == ("(3, 3)", "normalisation")
    lowered = kit.lower(file, "2x3x8x8", **code)
    assert {sources_of(node) for node in all_nodes(lowered.model.graph)} == {(name,) for name in nodes.keys() - {"x"}}


def test_one_export_serves_every_batch(block):
    file, code = block
    kit.scan(file, "1x3x9x9", **code)
    exports = scanning._export.cache_info().misses
    for batch in ("3", "1:2:8"):
        lowered = kit.lower(file, f"{batch}x3x9x9", **code)
        assert lowered.batched and len(kit.both(lowered)["output"]) == lowered.inputs[0].opt_shape[0]
    assert scanning._export.cache_info().misses == exports


def test_a_cut_graph_is_still_held_to_pytorch_and_a_trace_gives_results_before_they_are_overwritten(block):
    file, code = block
    assert kit.both(kit.lower(file, "1x3x8x8", outputs=("stem.1", "add"), **code))["stem.1"].min() < 0
    lowered = kit.lower(file, "1x3x8x8", "act=1x4x6x6", **code)
    assert [spec.name for spec in lowered.inputs] == ["act"] and kit.both(lowered)["output"].shape == (1, 5)
    with FrameworkRunner(kit.lower(file, "1x3x8x8", **code).original) as runner:
        seen = runner.trace({"x": np.ones((1, 3, 8, 8), np.float32)}, ["mix", "act", "add", "absent"])
    assert list(seen) == ["mix", "act", "add"] and np.allclose(seen["mix"] + seen["act"], seen["add"])


def test_a_size_that_does_not_run_is_named(block):
    with pytest.raises(UserError, match="does not run on x=1x8x8x3"):
        kit.lower(block[0], "1x8x8x3", **block[1])


@pytest.mark.parametrize(
    ("result", "names"),
    [
        ("y, [None, x, y]", ["output_0", "output_1_1", "output_1_2"]),
        ("{'fc': y, 'x': x + 1, 'extra': {'mean': y.mean(1)}, 'name': 'a'}", ["fc", "x_out", "extra_mean"]),
        ("dataclasses.make_dataclass('Result', ['mu', 'sigma'])(y, y.exp())", ["mu", "sigma"]),
        ("collections.namedtuple('Result', 'mu sigma')(y, y.exp())", ["mu", "sigma"]),
    ],
)
def test_outputs_are_named_after_their_keys(tmp_path, result, names):
    file, code = saved(tmp_path, "self.fc = nn.Linear(4, 2)", f"y = self.fc(x); return {result}")
    assert list(kit.both(kit.lower(file, "2x4", **code))) == names


def test_several_inputs_get_proposals_that_run_and_their_types(tmp_path):
    file, code = saved(
        tmp_path,
        "self.conv, self.words, self.table = nn.Conv2d(1, 2, 3), nn.Embedding(9, 6), nn.Linear(7, 3)",
        "return torch.cat([self.conv(scan).mean((2, 3)), self.words(ids).sum(1), self.table(row)], 1)",
        "scan, ids, row, unused, scale=None",
    )
    found = kit.scan(file, **code)
    proposals = [f"{question.subject}={question.proposal}" for question in found.questions]
    assert proposals[0] == "scan=1x1x224x224" and proposals[2] == "row=1x7"
    assert "words" in [node.name for node in found.graph.nodes]
    lowered = kit.lower(file, *proposals, **code)
    assert [(spec.name, spec.dtype) for spec in lowered.inputs] == [
        ("scan", "float32"),
        ("ids", "int64"),
        ("row", "float32"),
    ]
    assert lowered.hints["ids"].high == 8 and kit.both(lowered)["output"].shape == (1, 11)


def test_recurrent_layers_and_normalisation_stay_whole(tmp_path):
    file, code = saved(
        tmp_path,
        "self.lstm, self.gru = nn.LSTM(5, 4, batch_first=True, bidirectional=True), nn.GRU(8, 8, batch_first=True);"
        "self.encoder = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)",
        "return self.encoder(self.gru(self.lstm(x)[0])[0])[:, -1]",
    )
    assert kit.asked(file, **code).proposal == "1x128x5"
    lowered = kit.lower(file, "3x6x5", **code)
    operators = [node.op_type for node in lowered.model.graph.node]
    assert [operators.count(op) for op in ("LSTM", "GRU", "LayerNormalization", "Softmax")] == [1, 1, 2, 1]
    assert kit.both(lowered)["output"].shape == (3, 8)


def test_a_bare_squeeze_and_pythons_len_leave_the_batch_free(tmp_path):
    file, code = saved(
        tmp_path,
        "self.gru, self.fc = nn.GRU(4, 3, batch_first=True), nn.Linear(3, 1)",
        "return self.fc(self.gru(x, torch.zeros(1, len(x), 3))[1].squeeze().softmax(1)).squeeze()",
    )
    for batch, rows in (("1", 1), ("1:3:4", 3)):
        lowered = kit.lower(file, f"{batch}x5x4", **code)
        assert kit.both(lowered)["output"].shape == (rows,)
    assert lowered.batched


def test_a_packed_sequence_that_cannot_be_exported_is_marked(tmp_path):
    packing = "return self.gru(nn.utils.rnn.pack_padded_sequence(x, lengths, True, False))[1][0]"
    file, code = saved(tmp_path, "self.gru = nn.GRU(4, 3)", packing, "x, lengths")
    (problem,) = kit.scan(file, "x=1x5x4", "lengths=1", **code).problems
    assert problem.blocking and "packed sequence" in problem.reason


def test_code_that_fixes_the_batch_is_exported_at_the_size_that_is_asked_for(tmp_path):
    file, code = saved(
        tmp_path, "self.fc = nn.Linear(4, 2)", "return torch.stack([self.fc(x[n]) for n in range(len(x))])"
    )
    assert kit.both(kit.lower(file, "3x4", **code))["output"].shape == (3, 2)
    with pytest.raises(UserError, match="fixes the size of the batch"):
        kit.lower(file, f"{SizeRange(1, 2, 4)}x4", **code)


@pytest.mark.parametrize(
    "step", ["y = y if y.sum() > 0 else -y", "y = y * y.max().item()", "y = torch.from_numpy(y.detach().numpy() * 2)"]
)
def test_python_that_reads_values_is_refused_since_a_trace_would_freeze_them(tmp_path, step):
    file, code = saved(tmp_path, "self.fc = nn.Linear(4, 2)", f"y = self.fc(x); {step}; return y + 1")
    (problem,) = kit.scan(file, "1x4", **code).problems
    assert problem.blocking and "goes on by its value" in problem.reason
    assert list(kit.both(kit.lower(file, "1x4", outputs=("fc",), **code))) == ["fc"]


def test_checks_of_values_and_decisions_by_shape_are_no_obstacle(tmp_path):
    steps = "assert not x.isnan().any()\n        return self.fc(x.float() if x.shape[1] > 2 and int(x.size(1)) else -x)"
    file, code = saved(tmp_path, "self.fc = nn.Linear(4, 2)", steps)
    kit.both(kit.lower(file, "2x4", **code))


def test_dropout_that_is_left_on_is_asked_about(tmp_path):
    file, code = saved(tmp_path, "self.fc = nn.Linear(4, 2)", "return self.fc(F.dropout(x))")
    assert kit.asked(file, "1x4", **code).subject == "dropout"
    assert kit.lower(file, "1x4", values={"dropout": "off"}, **code).original is None


def test_an_operator_that_cannot_be_exported_is_marked_on_its_layer(tmp_path):
    file, code = saved(tmp_path, "self.fc = nn.Linear(4, 2)", "return torch.special.zeta(self.fc(x).abs() + 2, 1.0)")
    (problem,) = kit.scan(file, "1x4", **code).problems
    assert (problem.node, problem.reason) == ("special_zeta", "PyTorch cannot export its operator 'special_zeta'.")


def test_an_operator_that_only_dynamo_exports_is_read(tmp_path):
    file, code = saved(tmp_path, "self.fc = nn.Linear(5, 2)", "return self.fc(torch.fft.rfft(x).abs())")
    assert kit.scan(file, "3x8", **code).output_nodes == ("fc",)
    kit.both(kit.lower(file, "3x8", **code))


@pytest.mark.slow
def test_the_operator_that_neither_exporter_has_is_the_one_that_is_marked(tmp_path):
    file, code = saved(tmp_path, "self.fc = nn.Linear(4, 2)", "return torch.lgamma(self.fc(x).diff().abs() + 1)")
    assert [problem.node for problem in kit.scan(file, "1x4", **code).problems] == ["lgamma"]
