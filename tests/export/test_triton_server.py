"""Our repositories in a real Triton: it judges the configs, batches, joins the ensemble and names the classes.

TRTSTUDIO_TRITON names a virtual environment of this same Python, with nvidia-pytriton 0.7.0, onnxruntime and NumPy 1.
"""

import contextlib
import json
import os
import re
import shutil
import socket
import subprocess
import sysconfig
import time
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import pytest

from tests import models
from tests.readers.darknet.kit import detector, noise
from trtstudio.core.jobs import Convert, CopyExport
from trtstudio.core.options import Options
from trtstudio.pipeline.convert import convert
from trtstudio.pipeline.copy_export import copy_export
from trtstudio.runtime.model import Model
from trtstudio.runtime.spec import SizeRange

pytestmark = pytest.mark.skipif("TRTSTUDIO_TRITON" not in os.environ, reason="no Triton")
NAMES = ["cat", "dog", "émeu", "red fox", "猫"]


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("triton")
    (folder / "names.txt").write_text("\n".join(NAMES), "utf-8")
    named = {"preset": "0-1", "names": folder / "names.txt", "batch": SizeRange(1, 4, 8)}
    for name, files, options in (
        ("classifier", [models.saved(models.classifier(), folder, "classifier.onnx")], named),
        ("split", [models.saved(models.needing_a_split(), folder, "split.onnx")], {}),
        ("net", detector(tmp_path_factory.mktemp("detector")), {"batch": 2}),
    ):
        convert(Convert(tuple(files), folder / name, Options(precision="fp32", timing=False, **options)))
        copy_export(CopyExport(folder / name, folder / "repository", triton=True))
    return folder


@pytest.fixture(scope="module")
def ask(exports):
    environment, version = Path(os.environ["TRTSTUDIO_TRITON"]), sysconfig.get_python_version()
    triton = environment / "lib" / f"python{version}" / "site-packages" / "pytriton" / "tritonserver"
    shutil.copy(
        triton / "python_backend_stubs" / version / "triton_python_backend_stub", triton / "backends" / "python"
    )
    for graph in exports.glob("repository/*/1/model.onnx"):
        shutil.copy(Path(__file__).with_name("triton_model.py"), graph.with_name("model.py"))
        config = graph.parent.with_name("config.pbtxt")
        config.write_text(re.sub(r'platform: "onnxruntime_onnx"', 'backend: "python"', config.read_text()))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [
        *(triton / "bin" / "tritonserver", "--model-repository", exports / "repository"),
        *("--backend-directory", triton / "backends", "--backend-config", "python,shm-default-byte-size=4194304"),
        *("--http-address=127.0.0.1", f"--http-port={port}", "--allow-grpc=false", "--allow-metrics=false"),
    ]
    variables = {
        "LD_LIBRARY_PATH": sysconfig.get_config_var("LIBDIR"),
        "PATH": f"{environment / 'bin'}:/usr/bin:/bin",  # by which Triton's Python finds its packages
        "CUDA_VISIBLE_DEVICES": "-1",
    }

    def ask(model, inputs, **more):
        tensors = [
            {
                "name": name,
                "shape": x.shape,
                "datatype": x.dtype.name.upper().replace("FLOAT", "FP"),
                "data": x.tolist(),
            }
            for name, x in inputs.items()
        ]
        connection = HTTPConnection("127.0.0.1", port)
        connection.request("POST", f"/v2/models/{model}/infer", json.dumps({"inputs": tensors, **more}))
        answer = json.load(connection.getresponse())
        assert "error" not in answer, answer
        return {output["name"]: np.reshape(output["data"], output["shape"]) for output in answer["outputs"]}

    def is_ready():
        try:
            with contextlib.closing(HTTPConnection("127.0.0.1", port)) as connection:
                connection.request("GET", "/v2/health/ready")
                return connection.getresponse().status == 200
        except ConnectionRefusedError:  # Triton logs that it has started before it listens
            return False

    log = exports / "log.txt"
    with log.open("w") as stream, subprocess.Popen(command, env=variables, stdout=stream, stderr=stream) as server:
        try:
            while not ("Started HTTPService" in log.read_text() and is_ready()):
                assert server.poll() is None, log.read_text()[-3000:]
                time.sleep(0.2)
            yield ask
        finally:
            server.terminate()


def pixels(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


@pytest.mark.parametrize(
    ("name", "inputs"),
    [
        ("classifier", {"image": pixels(3, 16, 16, 3)}),
        ("split", {"x": noise(1, 32, 96, 96)}),
        ("net", {"input": pixels(2, 16, 24, 3)}),
    ],
)
def test_it_answers_as_the_export_does(exports, ask, name, inputs):
    with Model(exports / name, cpu=True) as model:
        expected = model.chain.run(inputs)
    answers = ask(name, inputs)
    assert answers
    for output, array in answers.items():
        np.testing.assert_allclose(array, expected[output], rtol=1e-4, atol=1e-5)


def test_it_names_the_classes(ask):
    wanted = [{"name": "classes", "parameters": {"classification": len(NAMES)}}]
    (ranked,) = ask("classifier", {"image": pixels(1, 16, 16, 3)}, outputs=wanted)["classes"]
    assert sorted(line.split(":", 1)[1] for line in ranked) == [f"{number}:{name}" for number, name in enumerate(NAMES)]
