"""A state dict with the Python file that defines its model."""

import json
import socket

import pytest

from tests.readers.pytorch import kit
from trtstudio.core.author_code import with_imports
from trtstudio.core.errors import UserError
from trtstudio.readers.pytorch.checkpoint import read_checkpoint

pytestmark = pytest.mark.pytorch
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
    (folder / "net.py").write_text(kit.HEAD + source)
    return folder / "net.pth", folder / "net.py"


def test_a_training_script_gives_its_model_and_trains_nothing(tmp_path):
    file, code = weights(tmp_path, kit.NET, "Net(3, 6)")
    assert kit.asked(file).kind == "custom_code"
    (tmp_path / "parts").mkdir()
    side_effect = "\nopen(__file__ + '.ran', 'w')"
    (tmp_path / "parts" / "net.py").write_text(kit.HEAD + kit.NET + side_effect)
    (tmp_path / "helpers.py").write_text(side_effect)
    code.write_text(kit.HEAD + TRAINING)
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
    code.write_text(kit.HEAD + kit.NET.replace("width, 5, 2", "width, 3, 2"))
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
        code.write_text(kit.HEAD + kit.NET.replace("super().__init__()", calling))
        with pytest.raises(UserError, match="does not let a model's code use the network"):
            kit.lower(file, custom_code=code)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_notebook_that_changes_its_model_in_a_loop_and_names_a_gpu(tmp_path):
    source = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.steps = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 8), nn.ReLU())
    def forward(self, x):
        with torch.autocast("cuda"):
            return self.steps(x.to("cuda:0")) + torch.ones(1, device="cuda")
"""
    changes = """
def smooth(model):
    model.steps[1] = nn.GELU()
model = Net()
smooth(model)
for name, layer in model.steps.named_children():
    if isinstance(layer, nn.ReLU):
        setattr(model.steps, name, nn.Tanh())
"""
    on_cpu = source.replace('"cuda:0"', '"cpu"').replace('device="cuda"', 'device="cpu"')
    file, _ = weights(tmp_path, on_cpu + changes, "model", "(1, 4)")
    texts = [f"!pip install x\n%matplotlib inline\n{kit.HEAD}", "%%bash\nls -l |", source, changes]
    cells = [{"cell_type": "code", "source": text.splitlines(True)} for text in texts]
    (notebook := tmp_path / "Train (1).ipynb").write_text(json.dumps({"cells": cells}))
    kit.gives_the_answer(file, "1x4", custom_code=notebook)


def test_a_lightning_module_needs_no_lightning(tmp_path):
    file, code = weights(
        tmp_path,
        kit.NET,
        "nn.Sequential(Net(3), nn.Softmax(1))",
        saved="{'state_dict': nn.ModuleDict({'net': model[0]}).state_dict(), 'hyper_parameters': {'classes': 3}}",
    )
    lightning = """
import lightning.pytorch as pl, torchmetrics
from pytorch_lightning.callbacks import EarlyStopping
class Lit(pl.LightningModule):
    def __init__(self, classes, lr=0.1):
        super().__init__()
        self.save_hyperparameters()
        self.net, self.accuracy = Net(self.hparams.classes), torchmetrics.classification.Accuracy("binary")
    def forward(self, x):
        return self.net(x.to(self.device)).softmax(1)
    def training_step(self, batch, _):
        self.log("loss", 1)
pl.Trainer(callbacks=[EarlyStopping()]).fit(Lit(3))
"""
    code.write_text(kit.HEAD + kit.NET + lightning)
    kit.gives_the_answer(file, "1x1x28x28", custom_code=code)


def test_no_function_of_her_script_changes_her_files(tmp_path):
    file, code = weights(tmp_path, kit.NET, "Net()")
    (kept := tmp_path / "results.csv").write_text("hers")
    functions = f"""
import os, pathlib
def clean():
    os.remove({str(kept)!r})
def restart():
    pathlib.Path({str(kept)!r}).write_text("")
    return Net()
"""
    code.write_text(kit.HEAD + kit.NET + functions)
    kit.gives_the_answer(file, "1x1x28x28", custom_code=code)
    assert kept.read_text() == "hers"


def test_an_lstm_that_is_handed_its_state_starts_from_zeros(tmp_path):
    source = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(3, 4, 2, batch_first=True)
    def forward(self, x, hidden):
        return self.lstm(x, hidden)
"""
    answering = "answer(type('Given', (nn.Module,), {'forward': lambda _, x: model(x, zeros)[0]})(), (2, 5, 3))"
    saving = "torch.save(model.state_dict(), folder / 'net.pth')"
    kit.make(tmp_path, source, "model, zeros = Net(), (torch.zeros(2, 2, 4),) * 2", answering, saving)
    (code := tmp_path / "net.py").write_text(kit.HEAD + source)
    kit.gives_the_answer(tmp_path / "net.pth", "2x5x3", custom_code=code)


def test_a_class_count_that_comes_from_her_data_is_taken_from_the_weights(tmp_path):
    file, code = weights(tmp_path, kit.NET, "nn.Sequential(Net(8), nn.GELU(), nn.Linear(8, 3))")
    script = """
from torchvision import datasets, transforms
MEAN = [0.25]
data = datasets.ImageFolder("photos", transforms.Compose([transforms.Normalize(MEAN, std=(0.5,))]))
class_names = data.classes
model = nn.Sequential(Net(8), nn.GELU(), nn.Linear(8, len(class_names)))
"""
    code.write_text(kit.HEAD + kit.NET + script)
    lowered = kit.gives_the_answer(file, "1x1x28x28", custom_code=code)
    assert "--mean 0.25 --deviation 0.5" in kit.scan(file, "1x1x28x28", custom_code=code).changes[1].text
    assert lowered.image is None


def test_the_arguments_of_her_own_call_go_before_defaults_which_are_named_where_no_shape_confirms_them(tmp_path):
    source = """
class Scaled(nn.Module):
    def __init__(self, features, gain=2, bias=True):
        super().__init__()
        self.conv, self.gain = nn.Conv2d(features, 4, 1, bias=bias), gain
    def forward(self, x):
        return self.conv(x).mean((2, 3)) * self.gain
"""
    notes = "'names': list('abc'), 'mean': [0.1, 0.2, 0.3], 'std': [0.5] * 3, 'img_size': 20"
    file, code = weights(
        tmp_path, source, "Scaled(3, 5)", "(1, 3, 20, 20)", f"{{'model': model.state_dict(), {notes}}}"
    )
    assert kit.asked(file, custom_code=code).proposal == "1x3x20x20"
    (change,) = kit.scan(file, "1x3x20x20", custom_code=code).changes
    assert change.warning and "defaults gain=2." in change.text
    code.write_text(f"{kit.HEAD}{source}\nGAIN = 5\ndef train(x):\n    Scaled(x.shape[1], GAIN)(x).backward()")
    lowered = kit.gives_the_answer(file, "1x3x20x20", custom_code=code, fit="crop")
    assert (lowered.labels, lowered.image.mean, lowered.image.fit) == ((), (0.1, 0.2, 0.3), "crop")


# No weight's shape shows the number of heads, so only the right settings give the right answer.
ATTEND = """
class Attend(nn.Module):
    def __init__(self, cfg):
        super().__init__()
        width, heads = (cfg[name] if isinstance(cfg, dict) else getattr(cfg, name) for name in ("width", "heads"))
        self.own = nn.MultiheadAttention(width, heads, batch_first=True)
    def forward(self, x):
        return self.own(x * 5, x * 5, x)[0]
"""
PARSING = """
import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--width", type=int, default=8)
parser.add_argument("--heads", type=int, default=1)
model = Attend(parser.parse_args())
"""
NOTED = "{'model': model.state_dict(), 'args': __import__('argparse').Namespace(width=8, heads=4)}"
SETTINGS = {
    "in the checkpoint": ("cfg = dict(width=8, heads=2)", NOTED),
    "deep in the checkpoint": (
        "",
        "{'net': model.state_dict(), 'hparams': {'cfg': {'width': 8, 'heads': 4}, 'lr': 1}}",
    ),
    "from a function": (
        "import argparse\ndef get_args():\n    parser = argparse.ArgumentParser(); parser.add_argument('data')\n"
        "    parser.add_argument('--heads', type=int, default='1'); parser.set_defaults(width=8)\n"
        "    return parser.parse_args(['--heads', '4'])",
    ),
    "computed": ("import numpy as np, easydict\ncfg = easydict.EasyDict(width=8)\ncfg.heads = round(np.sqrt(16))",),
    "edited since": ("cfg = dict(width=8, heads=2)\nmodel = Attend(cfg)", NOTED),
    "edited since, in a class": ("class CFG:\n    width, heads = 8, 2\ndef build():\n    return Attend(CFG)", NOTED),
    "edited since, further in": (
        "import types\nconfig = types.SimpleNamespace(net=dict(width=8, heads=2))\nmodel = Attend(config.net)",
        "{'model': model.state_dict(), 'config': {'net': {'width': 8, 'heads': 4}}}",
    ),
    "edited since, under the name that the script saves": (
        "import types\nrecipe = types.SimpleNamespace(width=8, heads=2)\nmodel = Attend(recipe)\n"
        "torch.save({'model': model.state_dict(), 'args': vars(recipe)}, 'last.pt')",
        NOTED,
    ),
    "another part's": (
        "own_cfg = dict(width=8, heads=4)\nmodel = Attend(own_cfg)",
        "{'model': model.state_dict(), 'config': {'heads': 2}}",
    ),
    "given on the command line": (PARSING, NOTED),
    "a dataclass": (
        "import dataclasses\n@dataclasses.dataclass\nclass NetConfig:\n    width: int = 8\n    heads: int = 4",
    ),
    "a class": ("import absent_augments as A\nclass CFG:\n    flips = A.Flip()\n    width = 8\n    heads = 4",),
    "an object": ("class Config:\n    width, heads = 8, 2\nown_args = dict(width=8, heads=4)",),
    "yaml": ("import yaml\nwith open('configs/net.yaml') as file:\n    cfg = yaml.safe_load(file)",),
    "json": ("import json\nparams = json.load(open('./configs/params.json'))",),
}


def with_settings(folder, more, saved="model.state_dict()"):
    file, code = weights(folder, ATTEND, "Attend(dict(width=8, heads=4))", "(1, 5, 8)", saved)
    code.write_text(kit.HEAD + ATTEND + more)
    return file, code


@pytest.mark.parametrize("kind", SETTINGS)
def test_a_model_that_takes_one_object_gets_the_settings_that_it_was_trained_with(tmp_path, kind):
    (tmp_path / "configs").mkdir()
    for name in ("net.yaml", "params.json"):
        (tmp_path / "configs" / name).write_text(json.dumps({"width": 8, "heads": 4}))
    file, code = with_settings(tmp_path, *SETTINGS[kind])
    kit.gives_the_answer(file, "1x5x8", custom_code=code)
    assert [it.suffix for it in with_imports(code)[1:]] == [f".{kind}"] * (kind in ("yaml", "json"))


def test_settings_that_the_weights_cannot_tell_apart_are_asked_about(tmp_path):
    file, code = with_settings(
        tmp_path, "CFG_A, CFG_B, CFG_C = (dict(width=w, heads=h) for w, h in ((8, 2), (8, 4), (4, 4)))"
    )
    question = kit.asked(file, "1x5x8", custom_code=code)
    assert question.subject == "settings" and "CFG_B, with heads=4" in str(question) and "CFG_C" not in str(question)
    kit.gives_the_answer(file, "1x5x8", custom_code=code, values={"settings": "CFG_B"})


def test_a_file_of_settings_outside_the_project_is_not_taken_along(tmp_path):
    (code := tmp_path / "project" / "models" / "net.py").parent.mkdir(parents=True)
    (tmp_path / "private.yaml").touch()
    code.write_text(f"open('../../private.yaml'), open({str(tmp_path / 'private.yaml')!r})")
    assert with_imports(code) == [code]


def test_a_model_in_a_folder_that_the_script_adds_to_its_path(tmp_path):
    file, code = weights(tmp_path, kit.NET, "Net(3)")
    (tmp_path / "src").mkdir()
    code.rename(tmp_path / "src/networks.py")
    code.write_text(
        "import os, sys\nsys.path.append(os.path.join(os.path.dirname(__file__), 'src'))\n"
        "from networks import Net\nmodel = Net(3)"
    )
    kit.gives_the_answer(file, "1x1x28x28", custom_code=code)


def test_code_for_a_gpu_an_earlier_numpy_and_a_registry(tmp_path):
    file, code = weights(tmp_path, kit.NET, "Net(3)")
    source = kit.NET.replace("class Net", "@MODELS.register_module()\nclass Net").replace(
        "(1, width", "(np.int(1), width"
    )
    source = source.replace("features(x)", "features(x.type('torch.cuda.FloatTensor') + torch.cuda.FloatTensor([0]))")
    code.write_text(kit.HEAD + "import numpy as np\nfrom absent_toolbox import MODELS" + source)
    kit.gives_the_answer(file, "1x1x28x28", custom_code=code)


def test_a_package_that_only_forward_uses_is_named(tmp_path):
    file, code = weights(tmp_path, kit.NET, "Net(3)")
    code.write_text(kit.HEAD + "from absent_shapes import turn" + kit.NET.replace("features(x)", "features(turn(x))"))
    with pytest.raises(UserError, match=r"uses turn.*It imports absent_shapes.*pip install"):
        kit.lower(file, "1x1x28x28", custom_code=code)


def test_a_value_whose_line_was_not_run_is_named(tmp_path):
    file, code = weights(tmp_path, kit.NET, "Net(3)")
    source = kit.NET.replace("features(x)", "features(x - MEAN)")
    code.write_text(kit.HEAD + "import numpy as np\nMEAN = np.load('data.npy').mean()" + source)
    with pytest.raises(UserError, match="uses MEAN, and the line that sets it was not run"):
        kit.lower(file, "1x1x28x28", custom_code=code)


def test_settings_that_hold_one_group_many_times_over_are_read_once(tmp_path):
    nesting = (
        "{'net': model.state_dict(), 'cfg': __import__('functools').reduce("
        "lambda inner, _: dict.fromkeys(map(str, range(1000)), inner), range(3), {'heads': 4})}"
    )
    file, _ = with_settings(tmp_path, "", nesting)
    assert list(read_checkpoint(file).groups) == ["cfg", "cfg.0", "cfg.0.0", "cfg.0.0.0"]


def test_an_argument_that_is_only_named_like_settings_keeps_its_default(tmp_path):
    source = kit.NET.replace("width=4):", "width=4, conf_floor=0.25, *args):").replace(
        "2).view", "2).clamp(self.low).view"
    )
    source = source.replace("super().__init__()", "super().__init__(); self.low = conf_floor")
    file, code = weights(tmp_path, source, "Net(3)", saved="{'net': model.state_dict(), 'config': {'lr': 0.1}}")
    kit.gives_the_answer(file, "1x1x28x28", custom_code=code)
