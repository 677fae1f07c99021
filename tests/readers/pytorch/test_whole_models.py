"""Pickled models, TorchScript and .pt2 files, as people save them."""

import zipfile

import numpy as np
import pytest

from tests.readers.pytorch import kit
from trtstudio.core.errors import UserError
from trtstudio.measure.original import FrameworkRunner

pytestmark = pytest.mark.pytorch
MODEL = "model = trained(Net()); answer(model, (3, 1, 28, 28)); model.train(); file = folder / 'model.pt'"


def as_if_from_a_gpu(file, old, new):
    with zipfile.ZipFile(file) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    changed = {name: data.replace(old, new) for name, data in members.items() if name.endswith(("data.pkl", ".json"))}
    assert any(data != members[name] for name, data in changed.items())
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in (members | changed).items():
            archive.writestr(name, data)


@pytest.mark.parametrize(
    "saving",
    [
        "torch.save(model, file)",
        "torch.save(nn.DataParallel(model), file, _use_new_zipfile_serialization=False)",
        "import pickle; file.write_bytes(pickle.dumps(model))",
        "torch.save({'model': Net(), 'state_dict': model.state_dict(), 'loss': nn.NLLLoss(), 'epoch': 3}, file)",
    ],
)
def test_a_pickled_model_asks_for_consent_and_for_its_class(tmp_path, saving):
    kit.make(tmp_path, kit.NET, MODEL, saving)
    file, code = tmp_path / "model.pt", tmp_path / "train.py"
    code.write_text(f"from torch import nn\nimport torch.nn.functional as F\n{kit.NET}\nraise SystemExit")
    assert kit.asked(file).kind == kit.asked(file, custom_code=code).kind == "trust_code"
    question = kit.asked(file, trust_code=True)
    assert question.kind == "custom_code" and "__main__.Net" in question.text
    assert kit.asked(file, trust_code=True, custom_code=code).proposal == "1x1x28x28"
    kit.gives_the_answer(file, "3x1x28x28", trust_code=True, custom_code=code)


def test_the_wrong_file_for_a_class_is_named(tmp_path):
    kit.make(tmp_path, kit.NET, MODEL, "torch.save(model, file)")
    (tmp_path / "other.py").write_text("import absent_package")
    with pytest.raises(UserError, match=r"other\.py does not define Net.*imports absent_package"):
        kit.lower(tmp_path / "model.pt", trust_code=True, custom_code=tmp_path / "other.py")


def test_a_model_from_a_gpu_and_an_earlier_pytorch_in_half_precision(tmp_path):
    kit.make(
        tmp_path,
        """
        model = nn.Sequential(nn.Conv2d(3, 2, 1), nn.GELU(), nn.Upsample(scale_factor=2)).bfloat16().float()
        answer(model, (1, 3, 4, 4))
        del model[1].approximate, model[2].recompute_scale_factor
        torch.save(model.bfloat16(), folder / "model.pt")
        """,
    )
    as_if_from_a_gpu(tmp_path / "model.pt", b"X\3\0\0\0cpu", b"X\6\0\0\0cuda:0")
    kit.gives_the_answer(tmp_path / "model.pt", "1x3x4x4", trust_code=True)


@pytest.mark.parametrize("how", ["script(model)", "trace(model, torch.rand(2, 1, 28, 28), check_trace=False)"])
def test_torchscript_saved_in_training_mode(tmp_path, how):
    restore = "weights = {key: value.clone() for key, value in model.state_dict().items()}"
    saving = f"{restore}; made = torch.jit.{how}; made.load_state_dict(weights); made.save(file)"
    kit.make(tmp_path, kit.NET.replace("self.fc.in_features", "144"), MODEL, saving)
    file = tmp_path / "model.pt"
    assert kit.asked(file).kind == "trust_code"
    if how.startswith("script"):
        assert kit.asked(file, trust_code=True).proposal == "1x1x28x28"
    kit.gives_the_answer(file, *["3x1x28x28"] * how.startswith("script"), trust_code=True, batch=3)
    nodes = {node.name: node.op for node in kit.scan(file, "1x1x28x28", trust_code=True).graph.nodes}
    assert nodes.items() >= {"features.0": "Conv2d", "features.1": "BatchNorm2d", "fc": "Linear"}.items()


def test_a_program_with_a_free_batch_from_a_gpu_in_training_mode(tmp_path):
    saving = "torch.export.save(torch.export.export(model, (torch.rand(2, 1, 28, 28),), dynamic_shapes=free), file)"
    free = "free = ({0: torch.export.Dim.DYNAMIC},); file = folder / 'model.pt2'"
    kit.make(tmp_path, kit.NET.replace("-1, self.fc.in_features", "x.size(0), -1"), MODEL, free, saving)
    as_if_from_a_gpu(file := tmp_path / "model.pt2", b'"cpu", "index": null', b'"cuda", "index": 0')
    assert kit.asked(file).kind == "trust_code"
    lowered = kit.gives_the_answer(file, trust_code=True, batch=3)
    kit.both(kit.lower(file, "1:2:4x1x28x28", trust_code=True))
    found = kit.scan(file, trust_code=True)
    assert [node.name for node in found.graph.nodes] == [
        "x",
        "features.0",
        "features.1",
        "features.2",
        "max_pool2d",
        "view",
        "fc",
    ]
    assert "training mode" in found.changes[0].text
    with FrameworkRunner(lowered.original) as runner:
        seen = runner.trace({"x": np.ones((1, 1, 28, 28), np.float32)}, ["features.1", "features.2"])
    assert seen["features.1"].min() < 0 and np.array_equal(seen["features.1"].clip(0), seen["features.2"])


def test_a_program_in_half_precision_with_keywords_and_a_dict(tmp_path):
    kit.make(
        tmp_path,
        """
        class Pair(nn.Module):
            def __init__(self):
                super().__init__()
                self.lstm = nn.LSTM(3, 4, batch_first=True)
            def forward(self, steps, offset, gain):
                return {"last": self.lstm(steps)[0][:, -1] * gain + offset}

        model = Pair().half().float()
        answer(type("Fixed", (nn.Module,), {"forward": lambda _, *x: model(*x, 2)["last"]})(), (1, 5, 3), (1, 4))
        others = {"offset": torch.rand(1, 4).half(), "gain": 2}
        program = torch.export.export(model.half().eval(), (torch.rand(1, 5, 3).half(),), others)
        torch.export.save(program, folder / "model.pt2")
        """,
    )
    lowered = kit.gives_the_answer(tmp_path / "model.pt2", trust_code=True)
    assert [value.name for value in lowered.model.graph.output] == ["last"]
    assert "LSTM" in [node.op_type for node in lowered.model.graph.node]


@pytest.mark.parametrize("how", ["trace(model, x)", "freeze(torch.jit.trace(model, x))"])
def test_a_transformer_that_was_saved_with_its_fused_operators(tmp_path, how):
    source = """
class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, activation="gelu", norm_first=True)
        self.rest = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 4, 16, batch_first=True), 1)
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)
    def forward(self, x):
        x = self.rest(self.first(x, src_key_padding_mask=x[..., 0] > 0.8))
        return self.attention(x, x, x)[0]
"""
    saving = f"""
model, x = trained(Encoder()), torch.rand(2, 5, 8)
answer(model, (2, 5, 8))
torch.backends.mha.set_fastpath_enabled(True)
with torch.no_grad():
    (made := torch.jit.{how}).save(folder / "model.pt")
torch.backends.mha.set_fastpath_enabled(False)
assert all(op in str(made.inlined_graph) for op in ("_transformer_encoder_layer_fwd", "_native_multi_head"))
"""
    kit.make(tmp_path, source, saving)
    kit.gives_the_answer(tmp_path / "model.pt", "2x5x8", trust_code=True)


def test_a_frozen_lstm_gets_a_proposal_of_its_own_width(tmp_path):
    freezing = "torch.jit.freeze(torch.jit.trace(nn.LSTM(7, 4, batch_first=True).eval(), torch.rand(1, 3, 7)))"
    kit.make(tmp_path, f"{freezing}.save(folder / 'model.pt')")
    assert kit.asked(tmp_path / "model.pt", trust_code=True).proposal == "1x128x7"


def test_a_program_of_core_operators(tmp_path):
    source = (
        "model = trained(nn.Sequential(nn.Conv2d(1, 2, 3), nn.InstanceNorm2d(2), nn.BatchNorm2d(2), nn.MaxPool2d(2)))"
    )
    saving = "torch.export.save(torch.export.export(model, (torch.rand(1, 1, 8, 8),)).run_decompositions(), file)"
    kit.make(tmp_path, source, "answer(model, (1, 1, 8, 8)); file = folder / 'model.pt2'", saving)
    kit.gives_the_answer(tmp_path / "model.pt2", trust_code=True)


@pytest.mark.parametrize(
    "saving",
    [
        "torch.save(model.state_dict(), file)",
        "torch.jit.trace(model, torch.rand(1, 4)).save(file)",
        "torch.save({'weight': torch.ones(2, 2).to(torch.float8_e4m3fn)}, file)",
    ],
)
def test_a_quantised_model_says_what_to_give_instead(tmp_path, saving):
    model = "model = torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(4, 4)))"
    kit.make(tmp_path, model, "file = folder / 'model.pt'", saving)
    with pytest.raises(UserError, match="was quantised in PyTorch"):
        kit.lower(tmp_path / "model.pt", trust_code=True)
