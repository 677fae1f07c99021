"""The Start menu entry, icon, file associations and Installed apps entry on Windows, all for this user alone."""

from __future__ import annotations

import ctypes
import os
import sys
import uuid
from pathlib import Path, PurePath

from environment import ROOT, Environment, Failed
from uninstall import Record

_PROGRAM = "TRTStudio.Model"
_CLASSES = r"Software\Classes"
_INSTALLED_APPS = r"Software\Microsoft\Windows\CurrentVersion\Uninstall\TRTStudio"
_SUFFIXES = (
    *(".pb", ".cfg", ".weights", ".h5", ".hdf5", ".keras", ".onnx"),
    *(".tflite", ".pt", ".pth", ".pt2", ".safetensors"),
)
_START = "-P -m trtstudio"  # -P keeps a model's folder, which may hold anyone's code, off the import path
_SHELL_LINK, _ISHELL_LINK, _IPERSIST_FILE = (
    uuid.UUID(f"{number:08x}-0000-0000-c000-000000000046").bytes_le for number in (0x21401, 0x214F9, 0x10B)
)
_QUERY_INTERFACE, _SAVE, _SET_ARGUMENTS, _SET_ICON, _SET_PATH = 0, 6, 11, 17, 20  # places in those two interfaces

Values = dict[str, dict[str, str]]  # by key under HKEY_CURRENT_USER, then by name; "" is a key's default value


def integrate(record: Record, environment: Environment, version: str, window: bool) -> str:
    """Gives what to tell the user."""
    icon, starter = record.prefix / "trtstudio.ico", environment.program("pythonw")
    # The environment's own Python could not delete itself.
    uninstall = [Path(sys.base_prefix, "python.exe"), record.prefix / "uninstall.py"]
    _register(record, installed_app(record.prefix, icon, version, uninstall))
    if not window:
        return f"Its command is {environment.program('trtstudio')}. Remove it under Settings, Installed apps."
    draw_icon(environment, record.add(icon))
    link = record.add(Path(os.environ["APPDATA"], r"Microsoft\Windows\Start Menu\Programs\TRT Studio.lnk"))
    try:
        _write_shortcut(link, starter, icon)
    except OSError as error:
        raise Failed(
            f"The Start menu entry could not be made. Start TRT Studio with {environment.program('trtstudio')}"
        ) from error
    _register(record, associations(starter, icon))
    return "Open it from the Start menu. Remove it under Settings, Installed apps."


def _write_shortcut(file: Path, starter: Path, icon: Path) -> None:
    """By the shell's own interface. WScript's loses letters outside the code page, and PowerShell may be barred."""

    def call(interface: ctypes.c_void_p, place: int, *arguments: object) -> None:
        ctypes.WINFUNCTYPE(ctypes.HRESULT, *[ctypes.c_void_p] * len(arguments))(place, "method")(interface, *arguments)

    link, saver = ctypes.c_void_p(), ctypes.c_void_p()
    ctypes.oledll.ole32.CoInitialize(None)
    ctypes.oledll.ole32.CoCreateInstance(_SHELL_LINK, None, 1, _ISHELL_LINK, ctypes.byref(link))
    call(link, _SET_PATH, str(starter))
    call(link, _SET_ARGUMENTS, _START)
    call(link, _SET_ICON, str(icon), 0)
    call(link, _QUERY_INTERFACE, _IPERSIST_FILE, ctypes.byref(saver))
    call(saver, _SAVE, str(file), True)


def draw_icon(environment: Environment, icon: Path) -> None:
    environment.answer(
        "from PySide6.QtCore import QSize; from PySide6.QtGui import QImageReader\n"
        f"reader = QImageReader({str(ROOT / 'resources' / 'icons' / 'trtstudio.svg')!r})\n"
        f"reader.setScaledSize(QSize(256, 256)); assert reader.read().save({str(icon)!r})"
    )


def installed_app(prefix: PurePath, icon: PurePath, version: str, uninstall: list[Path]) -> Values:
    return {
        _INSTALLED_APPS: {
            "DisplayName": "TRT Studio",
            "DisplayVersion": version,
            "DisplayIcon": str(icon),
            "InstallLocation": str(prefix),
            "UninstallString": " ".join(f'"{word}"' for word in uninstall),
        }
    }


def associations(starter: PurePath, icon: PurePath) -> Values:
    """TRT Studio joins each suffix's Open with list, and takes over from no other program."""
    program = rf"{_CLASSES}\{_PROGRAM}"
    return {
        program: {"": "Neural network model"},
        rf"{program}\Application": {"ApplicationName": "TRT Studio", "ApplicationIcon": str(icon)},
        rf"{program}\DefaultIcon": {"": str(icon)},
        rf"{program}\shell\open\command": {"": f'"{starter}" {_START} "%1"'},
    } | {rf"{_CLASSES}\{suffix}\OpenWithProgids": {_PROGRAM: ""} for suffix in _SUFFIXES}


def removals(values: Values) -> list[tuple[str, str | None]]:
    """A suffix's key is shared with other programs, so only the one value in it goes."""
    return [(key, _PROGRAM if _PROGRAM in named else None) for key, named in values.items()]


def _register(record: Record, values: Values) -> None:
    record.registry += removals(values)
    record.save()
    if sys.platform == "win32":
        import winreg

        for key, named in values.items():
            with winreg.CreateKey(winreg.HKEY_CURRENT_USER, key) as opened:
                for name, value in named.items():
                    winreg.SetValueEx(opened, name, 0, winreg.REG_SZ, value)
