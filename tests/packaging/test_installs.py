"""Real installs, from the package index. Run them with: pytest -m slow tests/packaging"""

import configparser
import json
import shlex
import shutil
import sys

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="Linux only")]
UNATTENDED = ("--no-system-packages", "--accept-nvidia-terms")


def test_the_installer_and_the_uninstaller(user, source):
    said = user.run(source / "packaging" / "install.sh", "--no-system-packages", typed="yes\n")
    assert said.index("NVIDIA SOFTWARE LICENSE AGREEMENT") < said.index("Installing TRT Studio and its packages")
    data, prefix = user.home / ".local" / "share", user.home / ".local" / "opt" / "trtstudio"
    menu = configparser.ConfigParser(interpolation=None)
    menu.read(data / "applications" / "trtstudio.desktop", "utf-8")
    entry = menu["Desktop Entry"]
    assert (data / "icons/hicolor/scalable/apps" / f"{entry['Icon']}.svg").is_file()
    assert "application/x-darknet-weights" in entry["MimeType"].split(";")
    if shutil.which("update-mime-database"):
        assert "application/x-darknet-weights:*.weights" in (data / "mime" / "globs2").read_text()
    user.converts_an_example(user.home / ".local" / "bin" / "trtstudio", prefix)
    user.opens_the_window(*shlex.split(entry["Exec"])[:-1])

    (history := data / "trtstudio" / "history" / "kept").parent.mkdir(parents=True, exist_ok=True)
    history.touch()
    uninstaller, asking = shlex.split(menu["Desktop Action uninstall"]["Exec"])
    user.opens_the_window(uninstaller, asking)
    assert prefix.is_dir()
    user.run(uninstaller)
    assert not prefix.exists() and history.exists() and (user.work / "detector" / "model.engine").exists()
    left = [file for file in user.files() if not file.is_relative_to(data / "trtstudio")]
    assert not [file for file in left if "trtstudio" in file.name or b"darknet" in file.read_bytes()]


def test_the_server_install_and_a_second_install_over_it(user, source):
    installer, prefix = source / "packaging" / "install.sh", user.home / "apps" / "trt"
    user.run(installer, "--server", "--prefix", prefix, *UNATTENDED)
    (first,), program = prefix.glob("environment-*"), user.home / ".local" / "bin" / "trtstudio"
    assert not [*first.glob("lib/*/site-packages/PySide6"), *first.glob("lib/*/site-packages/tensorflow")]
    assert "has no window" in user.run(program, status=1)
    findings = json.JSONDecoder().raw_decode(user.run(program, "doctor", "--json"))[0]
    assert "built a tiny engine" in findings[-1]["text"]
    user.converts_an_example(program, prefix)

    user.run(installer, "--server", "--prefix", prefix, "--no-system-packages", typed="no\n", status=1)
    assert list(prefix.glob("environment-*")) == [first] and program.exists()
    (prefix / "notes.txt").touch()
    (added := user.home / ".local/share/trtstudio/components/pytorch/ready.json").parent.mkdir(parents=True)
    added.touch()
    user.run(installer, "--server", "--prefix", prefix, *UNATTENDED)
    assert not first.exists() and program.exists() and added.exists()
    user.run(prefix / "uninstall.sh")
    assert not added.parent.exists()
    history = user.home / ".local" / "share" / "trtstudio"
    assert {file for file in user.files() if not file.is_relative_to(history)} == {prefix / "notes.txt"}


def test_declining_the_terms_leaves_nothing(user, source):
    said = user.run(source / "packaging" / "install.sh", "--no-system-packages", status=1)
    assert "were not accepted" in said and not user.files()


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_a_plain_install_outside_the_checkout(user, source, origin):
    uv, environment = shutil.which("uv", path=f"{sys.prefix}/bin:{user.variables['PATH']}"), user.home / "environment"
    assert uv, "uv comes with the dev group"
    package = f"trtstudio @ git+{source.as_uri()}"
    if origin == "wheel":
        user.run(uv, "build", "--wheel", "--out-dir", user.work, source)
        (package,) = user.work.glob("*.whl")
        assert package.stat().st_size < 4 << 20
    user.run(uv, "venv", "--python", user.variables["PYTHON"], environment)
    user.run(uv, "pip", "install", "--python", environment, package)
    assert not [*environment.glob("lib/*/site-packages/torch*"), *environment.glob("lib/*/site-packages/ultralytics*")]
    user.converts_an_example(environment / "bin" / "trtstudio", environment)
    user.opens_the_window(environment / "bin" / "trtstudio")
