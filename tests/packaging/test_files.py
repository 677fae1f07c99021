"""What can be checked without installing anything."""

import importlib
import platform
import plistlib
import re
import shutil
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path, PureWindowsPath

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from PIL import Image

from tests.places import ROOT
from trtstudio.scratch import STAGING_PREFIX
from trtstudio.store.environments import READY, VARIABLES

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
LEFT_OFF_A_SERVER = {"netron", "pyqtgraph", "pyside6", "tensorflow", "tf-keras", "tf2onnx"}


def requirements(file):
    return [Requirement(line) for line in (ROOT / file).read_text().splitlines() if not line.startswith("#")]


@pytest.fixture
def installer(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "packaging" / "installer")
    return importlib.import_module


def test_the_lock_is_current_and_names_no_host():
    pins = [(pin.name, next(iter(pin.specifier)).version) for pin in requirements("requirements.lock")]
    for wanted in map(Requirement, PROJECT["project"]["dependencies"] + PROJECT["dependency-groups"]["dev"]):
        versions = [version for name, version in pins if name == canonicalize_name(wanted.name)]
        assert versions and all(map(wanted.specifier.contains, versions)), f"run packaging/lock.sh for {wanted}"
    assert not re.search(r"://|@|^-", (ROOT / "requirements.lock").read_text(), re.MULTILINE)


def test_pip_takes_each_pin_on_this_python():
    """uv, which writes the lock, ignores a package's upper bound on Python. pip refuses the package."""
    pins = {(pin.name, next(iter(pin.specifier)).version) for pin in requirements("requirements.lock")}
    locked = [it for it in metadata.distributions() if (canonicalize_name(it.name), it.version) in pins]
    bounds = {it.name: SpecifierSet(it.metadata.get("Requires-Python", "")) for it in locked}
    assert "numpy" in bounds and not {name: it for name, it in bounds.items() if platform.python_version() not in it}


def test_the_server_gets_all_but_the_window_and_tensorflow():
    everything = map(Requirement, PROJECT["project"]["dependencies"])
    wanted = {item for item in everything if item.name not in LEFT_OFF_A_SERVER}
    assert set(requirements("packaging/server-requirements.txt")) == wanted


def test_the_plain_install_has_nothing_that_is_added_on_request():
    """The lock holds what the dependencies bring with them too."""
    names = {pin.name for pin in requirements("requirements.lock")}
    names |= {
        Requirement(line).name for extra in PROJECT["project"]["optional-dependencies"].values() for line in extra
    }
    unwanted = re.compile("torch|timm|transformers|ultralytics|onnxruntime-gpu|onnxscript|nvidia-(cudnn|cublas|nccl)")
    assert "onnxruntime" in names and not list(filter(unwanted.match, names))


def test_uninstalling_removes_the_components_and_no_file_of_the_users(installer, tmp_path):
    record = installer("uninstall").Record(tmp_path / "app", components=str(tmp_path / "disk"))
    ours = [*(f"{name}/{READY}" for name in VARIABLES), f"{STAGING_PREFIX}partial-0/downloads/torch.whl"]
    for file in (tmp_path / "disk" / name for name in (*ours, "thesis/ready.json")):
        file.parent.mkdir(parents=True)
        file.touch()
    record.prefix.mkdir()
    record.remove_all_but(None)  # as an update does
    assert len(list((tmp_path / "disk").iterdir())) == len(ours) + 1
    script = shutil.copy(ROOT / "packaging/installer/uninstall.py", record.add(record.prefix / "uninstall.py"))
    subprocess.run([sys.executable, script], check=True)
    assert [path.name for path in (tmp_path / "disk").iterdir()] == ["thesis"] and not record.prefix.exists()


def test_a_folder_with_other_files_is_left_alone(user):
    (user.work / "thesis.tex").touch()
    said = user.run(ROOT / "packaging" / "install.sh", "--prefix", user.work, "--no-system-packages", status=1)
    assert "holds other files" in said and [file.name for file in user.work.iterdir()] == ["thesis.tex"]


def test_a_path_stays_one_word_in_the_menu_entry(installer):
    entry = installer("linux").desktop_entry(Path('/a b/$x"/run'), Path("/100%/remove"))
    assert re.findall("Exec=(.*)", entry) == [r'"/a b/\\$x\\"/run" %F', 'env "/100%%/remove" --ask']


def test_windows_shares_a_suffix_with_other_programs(installer):
    windows, folder = installer("windows"), PureWindowsPath(r"C:\TRT Studio")
    values = windows.associations(folder / "pythonw.exe", folder / "trtstudio.ico")
    assert values[r"Software\Classes\TRTStudio.Model\shell\open\command"] == {
        "": r'"C:\TRT Studio\pythonw.exe" -P -m trtstudio "%1"'
    }
    removed = dict(windows.removals(values))
    assert removed[r"Software\Classes\.cfg\OpenWithProgids"] == "TRTStudio.Model"
    assert all("TRTStudio" in key for key, value in removed.items() if value is None)


def test_the_windows_icon_is_drawn(installer, tmp_path):
    pytest.importorskip("PySide6")
    installer("windows").draw_icon(installer("environment").Environment(Path(sys.prefix)), tmp_path / "app.ico")
    with Image.open(tmp_path / "app.ico") as icon:
        assert (icon.format, icon.size) == ("ICO", (256, 256)) and len(icon.getcolors(1 << 16)) > 2


def test_the_installer_leaves_nvidias_builds_to_the_choice(installer):
    def names(**kind):
        return {Requirement(line).name for line in installer("install").requirements(**kind)}

    everything = {Requirement(line).name for line in PROJECT["project"]["dependencies"]}
    full = names(window=True, has_tensorrt=True)
    assert everything - full == {"cuda-bindings", "nvidia-cuda-nvrtc", "nvidia-nvjpeg", "tensorrt-rtx"}
    assert full - names(window=True, has_tensorrt=False) == {"tensorflow", "tf-keras", "tf2onnx"}
    assert full - names(window=False, has_tensorrt=True) == LEFT_OFF_A_SERVER


@pytest.mark.skipif(sys.platform == "win32", reason="it makes shell scripts")
def test_a_macs_application_starts_the_program_and_is_removed(installer, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    record = installer("uninstall").Record(tmp_path / "it's here")
    environment = installer("environment").Environment(record.prefix / "environment")
    environment.programs.mkdir(parents=True)
    record.add(environment.folder)
    environment.program("trtstudio").symlink_to("/bin/echo")
    installer("mac").integrate(record, environment)
    contents = tmp_path / "Applications" / "TRT Studio.app" / "Contents"
    program = contents / "MacOS" / plistlib.loads((contents / "Info.plist").read_bytes())["CFBundleExecutable"]
    assert subprocess.check_output([program, "a b"]) == b"a b\n"
    record.remove_all()
    assert not contents.parent.exists()


@pytest.mark.parametrize(("macos", "machine"), [("15.1", "x86_64"), ("13.6.1", "arm64")])
def test_a_mac_for_which_there_are_no_packages_is_told_so_at_once(installer, monkeypatch, macos, machine):
    environment = installer("environment")
    monkeypatch.setattr(platform, "machine", lambda: machine)
    monkeypatch.setattr(platform, "mac_ver", lambda: (macos, (), machine))
    with pytest.raises(environment.Failed, match=f"Apple silicon and macOS 14 .* {machine} on macOS {macos}"):
        environment.require_suitable_system(window=False)
    monkeypatch.setattr(platform, "machine", lambda: "arm64")
    monkeypatch.setattr(platform, "mac_ver", lambda: ("14.0", (), "arm64"))
    environment.require_suitable_system(window=False)


def test_a_folder_is_not_taken_for_nvidias_terms(installer, tmp_path):
    (folder := tmp_path / "a.dist-info" / "LICENSES").mkdir(parents=True)
    (folder / "LICENSE.txt").write_text("Terms")
    assert installer("terms").licence_text(tmp_path) == "Terms"
