"""The menu entry, icon, file types and command on Linux, where the freedesktop.org specifications put them."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from pathlib import Path

from environment import ROOT, Environment
from uninstall import Record

_FILE_TYPES = ROOT / "packaging" / "trtstudio.xml"
_HDF5_TYPES = ["application/x-hdf", "application/x-hdf5"]  # the system's own, of which Keras files are a kind


def integrate(record: Record, environment: Environment, window: bool) -> str:
    """Gives what to tell the user."""
    program, script = environment.program("trtstudio"), record.prefix / "uninstall.py"
    uninstaller = record.add(record.prefix / "uninstall.sh")
    python = shlex.quote(str(environment.python))
    uninstaller.write_text(
        f'#!/bin/sh\npython={python}\n[ -x "$python" ] || python=python3\n'
        f'exec "$python" {shlex.quote(str(script))} "$@"\n'
    )
    uninstaller.chmod(0o755)
    command = Path.home() / ".local" / "bin" / "trtstudio"
    if os.path.lexists(command):
        command = program  # the name is another install's
    else:
        record.add(command).symlink_to(program)
    if not window:
        return f"Its command is {command}, and {uninstaller} removes it."
    data = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share")
    icons = data / "icons" / "hicolor"
    shutil.copyfile(ROOT / "resources/icons/trtstudio.svg", record.add(icons / "scalable/apps/trtstudio.svg"))
    shutil.copyfile(_FILE_TYPES, record.add(data / "mime/packages/trtstudio.xml"))
    record.add(data / "applications/trtstudio.desktop").write_text(desktop_entry(program, uninstaller), "utf-8")
    record.refresh = [
        ["update-mime-database", str(data / "mime")],
        ["update-desktop-database", str(data / "applications")],
        ["touch", "-c", str(icons)],
    ]
    record.save()
    record.refresh_desktop()
    return f"Open it from the applications menu. To remove it, right-click it there, or run {uninstaller}"


def desktop_entry(program: Path, uninstaller: Path) -> str:
    types = re.findall(r'<mime-type type="([^"]+)"', _FILE_TYPES.read_text()) + _HDF5_TYPES
    return f"""\
[Desktop Entry]
Type=Application
Name=TRT Studio
GenericName=Model converter
Comment=Turn a PyTorch, TensorFlow, Keras, Darknet or ONNX model into a verified TensorRT engine
Exec={_quoted(program)} %F
Icon=trtstudio
Terminal=false
Categories=Science;ArtificialIntelligence;
Keywords=TensorRT;PyTorch;Hugging Face;TensorFlow;Keras;Darknet;YOLO;ONNX;
MimeType={";".join(types)};
StartupWMClass=trtstudio
Actions=uninstall;

[Desktop Action uninstall]
Name=Uninstall TRT Studio
Exec={_quoted(uninstaller)} --ask
"""


def _quoted(program: Path) -> str:
    """Escaped twice, as an argument and then as a value. A desktop looks the program up before it expands %%."""
    argument = re.sub(r'(["`$\\])', r"\\\1", str(program)).replace("\\", "\\\\")
    return f'env "{argument.replace("%", "%%")}"' if "%" in argument else f'"{argument}"'
