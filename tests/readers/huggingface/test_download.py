"""The real client, in a process that can reach nothing but a hub on loopback."""

import contextlib
import functools
import hashlib
import http.server
import json
import shutil
import threading
import urllib.parse

import pytest

from trtstudio.core import events
from trtstudio.core.errors import UserError
from trtstudio.readers.huggingface.download import download
from trtstudio.sidecar import Sidecar

COMMIT = "a" * 40
OTHER_FORMS = ("pytorch_model.bin", "tf_model.h5", "onnx/model.onnx", "README.md", "train.py", "training_args.bin")
WANTED = ("config.json", "model.safetensors", "vocab.txt", "modules.json", "1_Pooling/config.json")
EXPORTED = ("config.json", "tokenizer.json", "onnx/model.onnx", "onnx/model.onnx_data")
MODELS = {
    "lab/bert": dict.fromkeys((*WANTED, *OTHER_FORMS), b"{}") | {"model.safetensors": bytes(11_000_000)},
    "lab/yolo": {"README.md": b"#", "n.pt": b"n", "s.pt": b"s"},
    "lab/exported": dict.fromkeys((*EXPORTED, "onnx/model_q4.onnx", "onnx/model_q4.onnx_data"), b"{}"),
    "lab/huge": {"config.json": b"{}", "model.safetensors": b"0"},
    "lab/notes": {"README.md": b"#"},
    "lab/gated": {"config.json": b"{}", "model.safetensors": b"0"},
}
ONLY_THIS_HUB = """
import sys

def refuse_others(event, given):
    address = given[:2] if event == "socket.getaddrinfo" else given[1] if event == "socket.connect" else own
    if tuple(address) != own:
        raise SystemExit(f"a request for {address}")

sys.addaudithook(refuse_others)
"""


class Hub(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def do_HEAD(self):
        self.server.requests.append((self.path, self.headers["User-Agent"]))
        parts = urllib.parse.unquote(self.path.partition("?")[0]).removeprefix("/api/models").split("/")
        name, action, file = "/".join(parts[1:3]), "".join(parts[3:4]), "/".join(parts[5:])
        if name not in MODELS:
            return self.answer(401, b"", "RepoNotFound")
        if not action:
            return self.answer(200, json.dumps({"id": name}).encode())
        if action == "tree":
            listed = [{"type": "file", "path": path, "size": len(it), "oid": "0"} for path, it in MODELS[name].items()]
            listed[-1]["size"] += 10**11 * (name == "lab/huge")
            return self.answer(200, json.dumps(listed).encode())
        return self.answer(401, b"", "GatedRepo") if name == "lab/gated" else self.answer(200, MODELS[name][file])

    def answer(self, status, body, error=""):
        self.send_response(status)
        headers = {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha1(body).hexdigest(), "Content-Length": len(body)}
        for key, value in (headers | {"X-Error-Code": error}).items():
            self.send_header(key, value)
        self.end_headers()
        return body

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def served(home):
    """The client reads its address once, when it is imported, so it gets a process of its own."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        server.requests, server.cache = [], home / "hub"
        settings = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "no_proxy": "*", "NO_PROXY": "*"}
        settings |= {"HF_HOME": str(home), "HF_HUB_CACHE": str(server.cache), "HF_HUB_OFFLINE": "0"}
        settings |= {"HF_HUB_DISABLE_XET": "1", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1", "HF_HUB_DISABLE_TELEMETRY": "0"}
        with Sidecar("The client", settings) as server.client:
            server.client.call(exec, ONLY_THIS_HUB, {"own": server.server_address})
            server.download = functools.partial(server.client.call, download)
            yield server
        server.shutdown()


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with served(tmp_path_factory.mktemp("client")) as server:
        yield server


@pytest.fixture
def hub(running):
    shutil.rmtree(running.cache, ignore_errors=True)
    running.requests.clear()
    return running


def files_under(folder):
    return {file.relative_to(folder).as_posix() for file in folder.rglob("*.*")}


@pytest.mark.parametrize(
    "name", [" lab/bert\n", "https://huggingface.co/lab/bert?library=x", "hf.co/lab/bert/blob/main/config.json"]
)
def test_only_what_is_needed_is_fetched_with_progress_and_no_telemetry(hub, name):
    with events.listening((sent := []).append):
        folder = hub.download(name)
    assert folder == hub.cache / "models--lab--bert" / "snapshots" / COMMIT and files_under(folder) == set(WANTED)
    fractions = [event.fraction for event in sent[1:]]
    assert fractions == sorted(fractions) and fractions[0] < 1 == fractions[-1]
    assert all("lab/bert" in path and "torch" not in agent and "agent" not in agent for path, agent in hub.requests)


def test_one_file_is_fetched_by_its_address(hub):
    assert hub.download("https://huggingface.co/lab/yolo/resolve/main/s.pt?download=true").read_bytes() == b"s"


def test_an_onnx_export_comes_with_its_weights_and_settings(hub):
    file = hub.download("lab/exported")
    assert file.name == "model.onnx" and files_under(file.parents[1]) == set(EXPORTED)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("lab/absent", "no public model called lab/absent"),
        ("lab/gated", "accept its terms"),
        ("lab/yolo", "holds the models n.pt, s.pt"),
        ("hf.co/lab/yolo/blob/main/x.pt", "has no file x.pt"),
        ("lab/notes", "holds no model"),
        ("lab/huge", "Choose a smaller model"),
        ("my best model", "is not the name of a model"),
        ("C:/models/bert", "is not the name of a model"),
        ("https://huggingface.co/datasets/lab/bert", "not a model's page"),
    ],
)
def test_a_name_that_gives_no_model_gets_a_sentence(hub, name, words):
    with pytest.raises(UserError, match=words):
        hub.download(name)
    assert not list(hub.cache.rglob("*.safetensors"))


def test_a_full_disk_is_seen_before_the_weights_are_fetched(tmp_path):
    with served(tmp_path) as hub:
        hub.client.call(exec, "import shutil, types; shutil.disk_usage = lambda _: types.SimpleNamespace(free=9)", {})
        with pytest.raises(UserError, match="Make room"):
            hub.download("lab/bert")
    assert not list(tmp_path.rglob("*.safetensors"))


def test_with_no_network_an_earlier_copy_is_used(tmp_path):
    names = ("lab/bert", "lab/exported", "hf.co/lab/yolo/blob/main/s.pt")
    with served(tmp_path) as hub:
        copies = list(map(hub.download, names))
        hub.shutdown()
        hub.server_close()
        assert list(map(hub.download, names)) == copies
        with pytest.raises(UserError, match="cannot be reached"):
            hub.download("lab/notes")
