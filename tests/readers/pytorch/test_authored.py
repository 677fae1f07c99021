"""A state dict with the Python file that defines its model."""

import socket

import pytest

from tests.readers.pytorch import kit
from trtstudio.core.errors import UserError

pytestmark = pytest.mark.pytorch
HEAD = "import torch, torch.nn.functional as F\nfrom torch import nn\n"
TRAINING = """
import argparse, pathlib, absent_plotting
from parts.net import Net
import helpers

parser = argparse.ArgumentParser()
parser.add_argument("--data", required=True)
parser.add_argument("--width", type=int, default=6)
args = parser.parse_args()

def train(model):
    pathlib.Path(__file__).with_name("trained").touch()
    model(torch.rand(2, 1, 28, 28)).sum().backward()

model = Net(3, args.width).to("cuda")
log = open(pathlib.Path(__file__).with_name("log"), "w")
history = train(model)
for epoch in range(3):
    train(model)
if __name__ == "__main__":
    train(model)
"""


def weights(folder, source, model, shape="(1, 1, 28, 28)", saved="model.state_dict()"):
    kit.make(
        folder, source, f"model = trained({model}); answer(model, {shape}); torch.save({saved}, folder / 'net.pth')"
    )
    (folder / "net.py").write_text(HEAD + source)
    return folder / "net.pth", folder / "net.py"


def test_a_training_script_gives_its_model_and_trains_nothing(tmp_path):
    file, code = weights(tmp_path, kit.NET, "Net(3, 6)")
    assert kit.asked(file).kind == "custom_code"
    (tmp_path / "parts").mkdir()
    side_effect = "\nopen(__file__ + '.ran', 'w')"
    (tmp_path / "parts" / "net.py").write_text(HEAD + kit.NET + side_effect)
    (tmp_path / "helpers.py").write_text(side_effect)
    code.write_text(HEAD + TRAINING)
    before = set(tmp_path.rglob("*"))
    kit.gives_the_answer(file, "1x1x28x28", custom_code=code)
    assert set(tmp_path.rglob("*")) == before


def test_arguments_are_found_from_the_weights_shapes(tmp_path):
    source = """
class Tagger(nn.Module):
    def __init__(self, features, hidden, num_layers, classes, dropout, bidirectional=False):
        super().__init__()
        self.rnn = nn.GRU(features, hidden, num_layers, batch_first=True, dropout=dropout, bidirectional=bidirectional)
        self.fc = nn.Linear(hidden * (1 + bidirectional), classes)
    def forward(self, x):
        return self.fc(self.rnn(x)[0])
"""
    file, code = weights(tmp_path, source, "Tagger(5, 7, 3, 2, 0.5, True)", "(1, 4, 5)")
    kit.gives_the_answer(file, "1x4x5", custom_code=code)
    assert "features=5, hidden=7, num_layers=3" in kit.scan(file, "1x4x5", custom_code=code).changes[0].text


def test_an_argument_that_no_shape_shows_is_never_guessed_but_taken_from_the_checkpoint(tmp_path):
    source = """
class Attend(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.attention = nn.MultiheadAttention(width, heads, batch_first=True)
    def forward(self, x):
        return self.attention(x, x, x)[0]
"""
    file, code = weights(tmp_path, source, "Attend(96, 4)", "(1, 3, 96)")
    with pytest.raises(UserError, match="add a line that builds it"):
        kit.lower(file, "1x3x96", custom_code=code)
    lightning = "{'state_dict': nn.ModuleDict({'net': model}).state_dict(), 'hyper_parameters': {'heads': 4, 'lr': 1}}"
    weights(tmp_path, source, "Attend(96, 4)", "(1, 3, 96)", lightning)
    kit.gives_the_answer(file, "1x3x96", custom_code=code)


def test_two_models_that_fit_are_asked_about_and_a_misfit_is_named(tmp_path):
    source = kit.NET + "\nclass Negated(Net):\n    def forward(self, x):\n        return -super().forward(x)\n"
    file, code = weights(tmp_path, source, "Negated()")
    assert list(kit.asked(file, custom_code=code).choices) == ["Negated", "Net"]
    kit.gives_the_answer(file, "1x1x28x28", custom_code=code, values={"model": "Negated"})
    code.write_text(HEAD + kit.NET.replace("width, 5, 2", "width, 3, 2"))
    with pytest.raises(UserError, match=r"'features\.0\.weight' is 4x1x3x3 in it, and 4x1x5x5 in the weights"):
        kit.lower(file, custom_code=code)
    code.write_text("print 'Python 2'")
    with pytest.raises(UserError, match="is not Python 3 code"):
        kit.lower(file, custom_code=code)


def test_published_weights_are_not_fetched_and_the_code_reaches_no_server(tmp_path):
    source = """
import torchvision
def build(weights="DEFAULT"):
    features = torchvision.models.squeezenet1_1(weights=weights).features[:4]
    return nn.Sequential(features, nn.Flatten())
"""
    file, code = weights(tmp_path, source, "build(None)", "(1, 3, 16, 16)")
    kit.gives_the_answer(file, "1x3x16x16", custom_code=code)
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        calling = f"import socket; socket.socket().connect({server.getsockname()}); super().__init__()"
        code.write_text(HEAD + kit.NET.replace("super().__init__()", calling))
        with pytest.raises(UserError, match="does not let a model's code use the network"):
            kit.lower(file, custom_code=code)
        with pytest.raises(BlockingIOError):
            server.accept()
