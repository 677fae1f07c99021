"""Removes what the installer made, and the components added since. Exports, the history and the settings stay.

The installer copies this file beside its record, so it imports nothing of the installer's.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

FORMAT_VERSION = 1
_RECORD = "installed.json"
_COMPONENTS = ("pytorch", "onnxruntime-gpu")
_QUESTION = """
import sys
from PySide6.QtWidgets import QApplication, QMessageBox
app, buttons = QApplication([]), QMessageBox.StandardButton
text = "Remove TRT Studio from this computer? Your exports, history and settings are kept."
sys.exit(QMessageBox.question(None, "TRT Studio", text, buttons.Yes | buttons.No, buttons.No) != buttons.Yes)
"""


@dataclass
class Record:
    """Everything is written here before it is made, so that an install that was killed can be removed too."""

    prefix: Path
    paths: list[str] = field(default_factory=list)
    registry: list[tuple[str, str | None]] = field(default_factory=list)  # a key, and one value of it or all
    refresh: list[list[str]] = field(default_factory=list)  # commands that make the desktop notice
    components: str = ""  # their folder. An update keeps them.

    @classmethod
    def read(cls, prefix: Path) -> Record | None:
        try:
            stored = json.loads((prefix / _RECORD).read_bytes())
            registry = [(key, value) for key, value in stored["registry"]]
            return cls(prefix, stored["paths"], registry, stored["refresh"], stored.get("components", ""))
        except (FileNotFoundError, ValueError, KeyError):
            return None

    def add(self, path: Path) -> Path:
        self.paths.append(str(path))
        self.save()
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def save(self) -> None:
        stored = {"format_version": FORMAT_VERSION, "paths": self.paths, "registry": self.registry}
        draft = self.prefix / f"{_RECORD}.new"
        draft.write_text(json.dumps(stored | {"refresh": self.refresh, "components": self.components}, indent=1))
        draft.replace(self.prefix / _RECORD)

    def refresh_desktop(self) -> None:
        for command in self.refresh:
            with contextlib.suppress(FileNotFoundError):  # a desktop without the tool keeps no such cache
                subprocess.run(command, capture_output=True)

    def remove_all_but(self, kept: Path | None) -> None:
        """What is in use and cannot be removed stays in the record, for the next time."""
        self.paths = [path for path in self.paths if Path(path) == kept or not remove_path(Path(path))]
        while self.registry:
            _remove_from_registry(*self.registry.pop())
        self.refresh_desktop()
        self.refresh = []
        self.save()

    def added_components(self) -> list[str]:
        """The user may have named a folder that holds files of her own, so only what TRT Studio made there counts."""
        folder = Path(self.components)
        whole = (folder / name for name in _COMPONENTS if (folder / name / "ready.json").is_file())
        half_made = (downloads.parent for downloads in folder.glob(".trtstudio-partial-*/downloads"))
        return list(map(str, (*whole, *half_made))) if self.components else []

    def remove_all(self) -> None:
        self.remove_all_but(None)
        if not self.paths:
            (self.prefix / _RECORD).unlink()
            with contextlib.suppress(OSError):  # the user may keep files of their own there
                self.prefix.rmdir()


def remove_path(path: Path) -> bool:
    if path.is_dir() and not path.is_symlink():
        # Some of TensorFlow's paths pass Windows's 260 characters, which this prefix allows.
        shutil.rmtree(rf"\\?\{path}" if path.drive.endswith(":") else path, ignore_errors=True)
    else:
        with contextlib.suppress(OSError):
            path.unlink()
    return not path.exists()


def _remove_from_registry(key: str, value: str | None) -> None:
    which = [] if value is None else ["/v", value]
    subprocess.run(["reg", "delete", rf"HKCU\{key}", *which, "/f"], capture_output=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Removes TRT Studio. Exports, the history and the settings stay.")
    parser.add_argument("--ask", action="store_true", help="ask first, in a window")
    asks = parser.parse_args().ask
    script = Path(__file__).resolve()
    record = Record.read(script.parent)
    if record is None:
        sys.exit(f"There is no record of an install in {script.parent}. Run the uninstaller in the install's folder.")
    if asks and subprocess.run([sys.executable, "-c", _QUESTION]).returncode:
        return
    record.paths += record.added_components()
    record.remove_all_but(script)
    if left := [path for path in record.paths if Path(path) != script]:
        sys.exit(f"{left[0]} could not be removed. Close TRT Studio, and run {script} again.")
    record.remove_all()
    print("TRT Studio is removed. Your exports, history and settings are kept.")


if __name__ == "__main__":
    main()
