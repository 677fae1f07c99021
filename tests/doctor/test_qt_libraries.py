import os
import re
import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.models import command
from trtstudio.core import qt_libraries
from trtstudio.core.qt_libraries import EVERYTHING, Packages, install_command, window_obstacle

pytestmark = pytest.mark.skipif(not find_spec("PySide6"), reason="no Qt")


def test_no_screen_is_a_sentence_and_not_an_abort():
    done = command(QT_QPA_PLATFORM="", DISPLAY="", WAYLAND_DISPLAY="")
    assert done.returncode == 1 and done.stderr.startswith("There is no screen")


def test_a_missing_library_is_named_with_its_package(monkeypatch):
    absent = {"libnot-there.so.0": Packages("libnot-there0", "not-there")}
    monkeypatch.setattr(qt_libraries, "X11", absent)
    monkeypatch.setattr(qt_libraries, "EVERYTHING", absent)
    monkeypatch.setattr(shutil, "which", lambda name: name == "apt-get")
    monkeypatch.setenv("QT_QPA_PLATFORM", "offscreen")
    assert window_obstacle() == ""
    monkeypatch.setenv("QT_QPA_PLATFORM", "xcb")
    assert window_obstacle().endswith("libnot-there.so.0. Install them with: sudo apt-get install -y libnot-there0")


@pytest.mark.skipif(not shutil.which("Xvfb"), reason="no Xvfb")
def test_a_screen_that_has_gone(monkeypatch):
    with subprocess.Popen(["Xvfb", "-displayfd", "1"], stdout=subprocess.PIPE, text=True) as server:
        monkeypatch.setenv("DISPLAY", f"unix/:{server.stdout.readline().strip()}")
        monkeypatch.setenv("QT_QPA_PLATFORM", "xcb")
        while_it_runs = window_obstacle()
        server.terminate()
    assert while_it_runs == "" and "does not answer" in window_obstacle()


@pytest.mark.parametrize(
    ("manager", "ending"),
    [
        ("apt-get", ["satisfy", "-y", "libasound2t64 | libasound2"]),
        ("dnf", ["install", "-y", "libasound.so.2()(64bit)"]),
        ("pacman", ["-S", "--needed", "--noconfirm", "alsa-lib"]),
    ],
)
def test_each_package_manager(monkeypatch, manager, ending):
    monkeypatch.setattr(shutil, "which", lambda name: name == manager)
    assert install_command({"libasound.so.2": EVERYTHING["libasound.so.2"]}) == [manager, *ending]


@pytest.mark.skipif(not shutil.which("readelf"), reason="no readelf")
def test_the_table_has_all_that_the_installed_qt_links():
    qt = Path(find_spec("PySide6").origin).parent / "Qt"
    files = [qt / "lib" / f"libQt6{name}.so.6" for name in ("Gui", "Widgets", "XcbQpa", "Network", "WebEngineCore")]
    listing = subprocess.check_output(["readelf", "-d", *files], text=True, env=os.environ | {"LC_ALL": "C"})
    linked = set(re.findall(r"Shared library: \[(.+)\]", listing))
    # These are in every system, or come with a library of the table.
    given = r"ld-|lib(Qt6|c\.|m\.|z\.|gcc|stdc|resolv|xcb\.|gthread|freetype|expat|brotli|nspr|nssutil|smime)"
    assert len(linked) > 30 and not {name for name in linked if not re.match(given, name)} - set(EVERYTHING)
