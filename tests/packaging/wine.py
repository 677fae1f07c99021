"""A Windows user named José, with a Windows Python, under Wine. It needs wine, ld and micromamba.

`python -m tests.packaging.wine FOLDER WORDS...` runs a Windows command as that user, who is kept in FOLDER.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT

NAME = "José"
PROGRAMS = ("wine", "wineserver", "ld", "micromamba")
KEEP_DESKTOP = "import ctypes, sys; print(ctypes.windll.user32.GetDesktopWindow(), flush=True); sys.stdin.read()"


def windows_path(path):
    return "Z:" + str(path).replace("/", "\\")


class WindowsUser:
    def __init__(self, folder):
        self.folder = folder = folder.resolve()
        self.drive = folder / "prefix" / "drive_c"
        self.home = self.drive / "users" / NAME
        ours = ("PYTHON", "VIRTUAL_ENV", "TRTSTUDIO_", "QT_", "DISPLAY", "WAYLAND_DISPLAY", "TMPDIR", "PIP_FIND_LINKS")
        self.variables = {name: value for name, value in os.environ.items() if not name.startswith(ours)} | {
            "USER": NAME,
            "LC_ALL": "C.UTF-8",  # for names on the Linux side. Windows's code page is then 1252.
            "WINEPREFIX": str(self.drive.parent),
            "WINEDEBUG": os.environ.get("WINEDEBUG", "-all"),
            "WINEDLLOVERRIDES": "mscoree,mshtml,winemenubuilder.exe=;ucrtbase=n,b",
            "WINEPATH": r"C:\Python;C:\Python\Library\bin",
            "QT_QPA_PLATFORM": "offscreen",
            "UV_COMPILE_BYTECODE": "0",  # most of an install's time
            "KMP_AFFINITY": "disabled",  # for PyTorch, whose OpenMP makes a call that Wine 8 lacks
        }
        for name in ("PIP_CERT", "SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
            if name in self.variables:
                self.variables[name] = windows_path(self.variables[name])
        self.drive.parent.mkdir(parents=True, exist_ok=True)
        # Wine's own servers start here, or they would hold a command's pipe open.
        for command in (["wineserver", "--persistent=120"], ["wine", "winecfg", "-v", "win10"]):
            subprocess.run(command, env=self.variables, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL)
        if not (folder / "ready").exists():
            self._set_up()
            (folder / "ready").touch()
        # So would its desktop, which a program starts where there is none. This keeps one until we end.
        self._desktop = subprocess.Popen(
            ["wine", "python", "-c", KEEP_DESKTOP], env=self.variables, stdin=PIPE, stdout=PIPE, stderr=STDOUT
        )
        self._desktop.stdout.readline()

    def start(self, *command, cwd=None):
        """Under Wine, Python takes pipes as its output, and no terminal or file."""
        words = ["wine", *map(str, command)]
        return subprocess.Popen(words, env=self.variables, cwd=cwd, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT)

    def run(self, *command, status=0):
        process = self.start(*command, cwd=self.home)
        said = process.communicate()[0].decode(errors="replace").replace("\r\n", "\n")
        assert process.returncode == status and "Traceback" not in said, said[-3000:]
        return said

    def log_out(self):
        subprocess.run(["wineserver", "--kill"], env=self.variables)

    def _set_up(self):
        for link in list(filter(Path.is_symlink, self.home.iterdir())):  # Documents is the real user's own
            link.unlink()
            link.mkdir()
        python, system = self.drive / "Python", self.drive / "windows" / "system32"
        create = ["micromamba", "create", "--yes", "--quiet", "--platform", "win-64", "--channel", "conda-forge"]
        # Python 3.12 makes calls that Wine 8 lacks.
        subprocess.run([*create, "--prefix", python, "python=3.11", "icu"], check=True)
        # Windows has these two libraries, and Wine 8 does not. Rust's programs need the first, and Qt the second.
        self._forward(system / "bcryptprimitives.dll", {"ProcessPrng": "advapi32.SystemFunction036"})
        for library in (python / "Library" / "bin").glob("icu*.dll"):
            shutil.move(library, system / library.name)
        (icu,) = system.glob("icuuc[0-9]*.dll")
        names = {name.decode() for name in re.findall(rb"\0(ucnv_\w+_\d+)(?=\0)", icu.read_bytes())}
        self._forward(system / "icuuc.dll", {name.rpartition("_")[0]: f"{icu.stem}.{name}" for name in names})
        shutil.copy(python / "ucrtbase.dll", system)  # NumPy calls functions that Wine's own lacks

    def _forward(self, library, targets):
        definition = self.folder / "forward.def"
        definition.write_text("EXPORTS\n" + "".join(f"{name} = {target}\n" for name, target in targets.items()))
        subprocess.run(["ld", "-m", "i386pep", "--shared", "-e", "0", "-o", library, definition], check=True)


if __name__ == "__main__":
    with WindowsUser(Path(sys.argv[1])).start(*sys.argv[2:]) as started:
        for line in started.stdout:
            print(line.decode(errors="replace").rstrip(), flush=True)
    sys.exit(started.returncode)
