"""Model files that would run code, made with no PyTorch, and a hub on loopback."""

import contextlib
import http.server
import json
import threading
import zipfile

from tests import models


def script_file(folder, name="model.pt"):
    """Laid out as TorchScript, which is never opened without consent."""
    with zipfile.ZipFile(folder / name, "w") as archive:
        for entry in ("data.pkl", "constants.pkl"):
            archive.writestr(f"model/{entry}", b"\x80\x02N.")
    return folder / name


@contextlib.contextmanager
def hub_with_a_classifier(folder, monkeypatch):
    """It has lab/shapes. Gives the paths that were asked for, and an event that holds the file back while cleared."""
    model, asked, flowing = models.classifier().SerializeToString(), [], threading.Event()
    flowing.set()

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append(self.path)
            listing = json.dumps([{"type": "file", "path": "shapes.onnx", "size": len(model), "oid": "0"}]).encode()
            is_known = "/lab/shapes/" in f"{self.path.partition('?')[0]}/"
            about = listing if "/tree/" in self.path else b'{"id": "lab/shapes"}'
            body = b'{"error": "Not found"}' if not is_known else model if "/resolve/" in self.path else about
            self.send_response(200 if is_known else 404)
            headers = {"X-Repo-Commit": "a" * 40, "ETag": "b" * 40, "Content-Length": len(body)}
            for key, value in (headers | {"X-Error-Code": "RepoNotFound"}).items():
                self.send_header(key, value)
            self.end_headers()
            return body

        def do_GET(self):
            if (body := self.do_HEAD()) is model:
                flowing.wait(60)
            with contextlib.suppress(OSError):
                self.wfile.write(body)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.daemon_threads = False
        settings = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "NO_PROXY": "127.0.0.1"}
        for name, value in (settings | {"HF_HOME": folder / "hf", "HF_HUB_CACHE": folder / "hf" / "hub"}).items():
            monkeypatch.setenv(name, str(value))
        (thread := threading.Thread(target=server.serve_forever, args=(0.01,))).start()
        try:
            yield asked, flowing
        finally:
            flowing.set()
            server.shutdown()
            thread.join()
