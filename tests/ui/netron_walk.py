"""Walks the Netron tab with a real web view. test_netron.py runs it in a process of its own, which Chromium needs."""

import http.server
import os
import signal
import sys
import threading
from pathlib import Path

from PySide6.QtCore import QCoreApplication, QPoint, Qt, QUrl
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication

from tests.ui.driving import LEFT, User, pause
from trtstudio.ui.theme import theme

NO_WEB_VIEW = 77


class Outsider(http.server.HTTPServer):
    """Stands for every other address, and notes who connects."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler)
        self.address, self.callers = f"http://127.0.0.1:{self.server_port}/", []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def verify_request(self, request, caller):
        self.callers.append(caller)
        return False


def walk(user):
    def ask(script):
        answers = []
        tab.browser.page().runJavaScript(script, 0, answers.append)
        for _ in range(100):  # a page that is being replaced never answers
            if not answers:
                pause(20)
        return answers[0] if answers else None

    def wait_for(text):
        user.wait(lambda: text in (ask("document.querySelector('#origin')?.textContent") or ""), 60)

    user.click("Shape detector")
    user.settle()
    assert not [name for name in sys.modules if "WebEngine" in name or "netron" in name]
    user.tab("Netron")
    tab = user.workspace.netron
    user.wait(lambda: tab.state != "starting")
    if tab.state == "no browser":
        return NO_WEB_VIEW
    wait_for("convolutional")
    user.wait(lambda: ask("document.body.className") == "default", 30)
    assert not ask("document.getElementById('message-text').innerText")

    weights = "[...document.querySelectorAll('.node tspan')].find(each => each.textContent.startsWith('weights'))"
    x, y = ask(f"(({{x, y}}) => `${{x}} ${{y}}`)({weights}.getBoundingClientRect())").split()
    QTest.mouseClick(tab.browser.focusProxy(), LEFT, pos=QPoint(int(float(x)) + 8, int(float(y)) + 5))
    user.wait(lambda: "0." in (ask("document.querySelector('#sidebar')?.textContent") or ""), 30)

    outsider = Outsider()
    ask(f"fetch('{outsider.address}'); new Image().src = '{outsider.address}'; location = '{outsider.address}'")
    pause(300)
    wait_for("convolutional")
    # A page without the server's policy, which leaves the gate alone to stop it.
    tab.browser.setHtml(f"<img src='{outsider.address}' onerror='document.title = `refused`'>", tab.browser.url())
    user.wait(lambda: tab.browser.title() == "refused", 30)
    tab.browser.load(QUrl(outsider.address))
    pause(300)
    assert not outsider.callers

    theme.apply("dark")
    wait_for("convolutional")
    assert ask("getComputedStyle(document.documentElement).colorScheme") == "dark"

    os.kill(tab.browser.page().renderProcessPid(), signal.SIGKILL)
    user.wait(lambda: "Netron stopped" in user.reads(), 30)
    user.click("Try again")
    wait_for("convolutional")

    user.convert()
    user.tab("Netron")
    user.choose("File to show", "As built")
    wait_for("LeakyRelu")
    with user.answering(user.folder / "netron.svg"):
        ask("void window.__view__.export('graph.svg')")
        user.wait((user.folder / "netron.svg").exists, 30)
    return 0


if __name__ == "__main__":
    QCoreApplication.setAttribute(Qt.ApplicationAttribute.AA_ShareOpenGLContexts)
    app = QApplication([])
    walker = User(Path(sys.argv[1]))
    try:
        status = walk(walker)
    finally:
        walker.leave()
    assert "netron" not in [thread.name for thread in threading.enumerate()]
    sys.exit(status)
