import contextlib
import http.client
import os
import re
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import psutil
import pytest

from tests.places import ROOT
from tests.ui.driving import pause
from tests.ui.netron_walk import NO_WEB_VIEW
from trtstudio.ui.netron.server import NetronServer, netron_folder

ABORTS = "import os, resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); os.abort()"


def fetch(address):
    parts = urlsplit(address)
    with contextlib.closing(http.client.HTTPConnection(parts.netloc, timeout=30)) as connection:
        connection.request("GET", parts.path)
        response = connection.getresponse()
        return response.status, response.read(), response.headers


def model_address(page):
    return page + re.search(r'name="file" content="([^"]*)"', fetch(page)[1].decode())[1]


@pytest.fixture
def server(new_user):
    made = NetronServer(netron_folder())
    yield made
    made.stop()


def test_only_the_models_files_are_served_and_only_on_loopback(server, detector):
    (detector.parent / "private.txt").write_text("private")
    earlier = server.offer([detector], dark=False)
    page = server.offer([detector, detector.with_suffix(".weights")], dark=False)
    assert server.socket.getsockname()[0] == "127.0.0.1"
    assert fetch(model_address(page))[1] == detector.read_bytes()
    for address in (f"{page}data/private.txt", f"{page}../data/shapes.cfg", f"{page}server.py", server.origin, earlier):
        assert fetch(address)[0] == 404


def test_the_page_reports_nothing_asks_nothing_and_does_not_expire(server, classifier):
    _, page, headers = fetch(server.offer([classifier], dark=False))
    assert b'name="version"' not in page and b'name="date"' not in page
    assert headers["Set-Cookie"].startswith("consent=")
    assert headers["Content-Security-Policy"].startswith("default-src 'self'")


def test_files_under_any_names_reach_netron(server, tmp_path):
    cfg, weights = tmp_path / '"><b> #1 ü?.cfg', tmp_path / "final.backup"
    cfg.write_text("[net]")
    weights.write_text("numbers")
    page = server.offer([cfg, weights], dark=False)
    assert b"<b> #1" not in fetch(page)[1]
    assert fetch(model_address(page))[1] == b"[net]"
    assert fetch(model_address(page).replace(".cfg", ".weights"))[1] == b"numbers"
    cfg.unlink()
    assert fetch(model_address(page))[0] == 404


def test_an_idle_connection_does_not_hold_up_closing(new_user, classifier):
    server = NetronServer(netron_folder())
    with socket.create_connection(server.server_address, timeout=30) as idle:
        fetch(server.offer([classifier], dark=False))
        server.stop()
        assert idle.recv(1) == b""


@pytest.mark.parametrize("trial", [ABORTS, "import PySide6.NoSuchWebEngine"], ids=["aborts", "is absent"])
def test_where_the_web_view_fails_the_users_browser_is_offered(user, classifier, monkeypatch, trial):
    opened = []
    monkeypatch.setattr("trtstudio.ui.netron_tab.TRIAL", (sys.executable, "-c", trial))
    monkeypatch.setattr("PySide6.QtGui.QDesktopServices.openUrl", opened.append)
    user.open(classifier)
    user.tab("Netron")
    user.wait(lambda: "cannot be shown inside this window" in user.reads())
    user.click("Open in my browser")
    assert fetch(model_address(opened[0].toString()))[1] == classifier.read_bytes()
    assert "PySide6.QtWebEngineCore" not in sys.modules
    user.tab("Graph")
    assert user.workspace.graph.view.isVisible() and user.find("Convert").isEnabled()


def test_without_netron_the_tab_says_so_and_closing_ends_a_trial_that_hangs(user, classifier, monkeypatch):
    from trtstudio.ui.netron_tab import NetronTab

    tab = NetronTab(user.window)
    tab.show()
    with monkeypatch.context() as absent:
        absent.setitem(sys.modules, "netron", None)
        tab.show_files([classifier], None)
        assert "Netron is not installed" in user.reads(tab)
    monkeypatch.setattr("trtstudio.ui.netron_tab.TRIAL", (sys.executable, "-c", "import time; time.sleep(600)"))
    tab.show_files([classifier], None)
    pause(50)
    assert "Starting Netron" in user.reads(tab)
    tab.shutdown()


@pytest.mark.slow
def test_netron_shows_weights_reaches_nothing_else_and_leaves_no_process(tmp_path):
    command = [sys.executable, "-m", "tests.ui.netron_walk", tmp_path]
    with subprocess.Popen(command, cwd=ROOT, start_new_session=True, stderr=subprocess.PIPE, text=True) as walk:
        complaints = walk.communicate()[1]
    if walk.returncode == NO_WEB_VIEW:
        pytest.skip("QtWebEngine does not start on this computer")
    assert walk.returncode == 0 and "Traceback" not in complaints, complaints
    assert not psutil.wait_procs(list(in_session(walk.pid)), 10)[1]


def in_session(leader):
    for process in psutil.process_iter():
        with contextlib.suppress(OSError, psutil.Error):
            if os.getsid(process.pid) == leader and process.status() != psutil.STATUS_ZOMBIE:
                yield process
