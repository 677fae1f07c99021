import json

import pytest

from tests.models import command
from trtstudio.build.targets import RTX_CAPABILITIES
from trtstudio.runtime import flavours
from trtstudio.runtime.cuda import open_gpu

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def report():
    done = command("doctor", "--json", "--backend", "rtx")
    print(done.stdout)
    return done.returncode, {finding["topic"]: finding for finding in json.loads(done.stdout)}


def is_refused():
    """From 1.7 on, TensorRT-RTX loads engines only on the cards that NVIDIA lists for it."""
    release = tuple(map(int, flavours.load("rtx").api.__version__.split(".")[:2]))
    return release >= (1, 7) and open_gpu().capability not in RTX_CAPABILITIES


def test_the_driver_and_the_card_are_named(report):
    _, findings = report
    assert findings["NVIDIA driver"]["status"] == "ok" and "runs CUDA up to 1" in findings["NVIDIA driver"]["text"]
    assert open_gpu().name in findings["GPU 0"]["text"] and "GB free" in findings["GPU 0"]["text"]


def test_the_tiny_engine_runs(report):
    if is_refused():
        pytest.skip("this TensorRT-RTX refuses this card")
    status, findings = report
    assert "gave the right answer" in findings["Test engine on GPU 0"]["text"]
    assert status == 0


def test_a_refused_card_is_explained(report):
    if not is_refused():
        pytest.skip("needs TensorRT-RTX 1.7 or later, and a data-centre card")
    status, findings = report
    gpu, trial = open_gpu(), findings["Test engine on GPU 0"]
    assert (status, trial["status"]) == (1, "problem")
    assert f"refuses the {gpu.name}" in trial["text"] and "this card has {}.{}".format(*gpu.capability) in trial["text"]
    assert "classic TensorRT" in trial["remedy"]


def test_hidden_cards_are_explained():
    findings = json.loads(command("doctor", "--json", CUDA_VISIBLE_DEVICES="").stdout)
    assert "CUDA_VISIBLE_DEVICES" in next(item["text"] for item in findings if item["topic"] == "NVIDIA driver")
