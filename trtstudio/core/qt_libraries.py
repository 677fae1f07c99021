"""Whether the window can open, found out before Qt starts: Qt aborts where a library or the screen is missing."""

from __future__ import annotations

import ctypes
import importlib.util
import os
import shlex
import shutil
import sys
from collections.abc import Mapping
from typing import NamedTuple


class Packages(NamedTuple):
    """What provides a library. dnf and zypper find it by the library's own name."""

    apt: str
    pacman: str


Libraries = Mapping[str, Packages]

ALWAYS: Libraries = {
    "libEGL.so.1": Packages("libegl1", "libglvnd"),
    "libGL.so.1": Packages("libgl1", "libglvnd"),
    "libX11.so.6": Packages("libx11-6", "libx11"),
    "libdbus-1.so.3": Packages("libdbus-1-3", "dbus"),
    "libfontconfig.so.1": Packages("libfontconfig1", "fontconfig"),
    "libglib-2.0.so.0": Packages("libglib2.0-0", "glib2"),
    "libxkbcommon.so.0": Packages("libxkbcommon0", "libxkbcommon"),
    "libzstd.so.1": Packages("libzstd1", "zstd"),
}
X11: Libraries = {
    "libX11-xcb.so.1": Packages("libx11-xcb1", "libx11"),
    "libxcb-cursor.so.0": Packages("libxcb-cursor0", "xcb-util-cursor"),
    "libxcb-icccm.so.4": Packages("libxcb-icccm4", "xcb-util-wm"),
    "libxcb-image.so.0": Packages("libxcb-image0", "xcb-util-image"),
    "libxcb-keysyms.so.1": Packages("libxcb-keysyms1", "xcb-util-keysyms"),
    "libxcb-randr.so.0": Packages("libxcb-randr0", "libxcb"),
    "libxcb-render.so.0": Packages("libxcb-render0", "libxcb"),
    "libxcb-render-util.so.0": Packages("libxcb-render-util0", "xcb-util-renderutil"),
    "libxcb-shape.so.0": Packages("libxcb-shape0", "libxcb"),
    "libxcb-shm.so.0": Packages("libxcb-shm0", "libxcb"),
    "libxcb-sync.so.1": Packages("libxcb-sync1", "libxcb"),
    "libxcb-util.so.1": Packages("libxcb-util1", "xcb-util"),
    "libxcb-xfixes.so.0": Packages("libxcb-xfixes0", "libxcb"),
    "libxcb-xkb.so.1": Packages("libxcb-xkb1", "libxcb"),
    "libxkbcommon-x11.so.0": Packages("libxkbcommon-x11-0", "libxkbcommon-x11"),
}
WAYLAND: Libraries = {
    "libwayland-client.so.0": Packages("libwayland-client0", "wayland"),
    "libwayland-cursor.so.0": Packages("libwayland-cursor0", "wayland"),
}
NETRON_TAB: Libraries = {
    "libXcomposite.so.1": Packages("libxcomposite1", "libxcomposite"),
    "libXdamage.so.1": Packages("libxdamage1", "libxdamage"),
    "libXext.so.6": Packages("libxext6", "libxext"),
    "libXfixes.so.3": Packages("libxfixes3", "libxfixes"),
    "libXrandr.so.2": Packages("libxrandr2", "libxrandr"),
    "libXtst.so.6": Packages("libxtst6", "libxtst"),
    "libasound.so.2": Packages("libasound2t64 | libasound2", "alsa-lib"),
    "libgbm.so.1": Packages("libgbm1", "mesa"),
    "libgssapi_krb5.so.2": Packages("libgssapi-krb5-2", "krb5"),
    "libnss3.so": Packages("libnss3", "nss"),
    "libudev.so.1": Packages("libudev1", "systemd-libs"),
    "libxcb-dri3.so.0": Packages("libxcb-dri3-0", "libxcb"),
    "libxkbfile.so.1": Packages("libxkbfile1", "libxkbfile"),
}
EVERYTHING: Libraries = {**ALWAYS, **X11, **WAYLAND, **NETRON_TAB}

_WITHOUT_WINDOW = "The commands work without the window: see 'trtstudio --help'."


def window_obstacle() -> str:
    """Why the window cannot open and what to do about it, or nothing."""
    if not has_qt():
        return f"This install has no window, because PySide6 is missing. {_WITHOUT_WINDOW}"
    if sys.platform != "linux":
        return ""
    screen = _screen()
    if not screen:
        return f"There is no screen to open the window on. Start it from a desktop, or use 'ssh -X'. {_WITHOUT_WINDOW}"
    if absent := missing({**ALWAYS, **{"xcb": X11, "wayland": WAYLAND}.get(screen, {})}):
        return f"The window needs system libraries that are missing: {', '.join(absent)}. {remedy(missing(EVERYTHING))}"
    if screen == "xcb" and not _x_server_answers():
        return (
            f"The screen '{os.environ.get('DISPLAY', '')}' (DISPLAY) does not answer, or does not let this user in. "
            f"Log in again, or start the window from the desktop without sudo. {_WITHOUT_WINDOW}"
        )
    return ""


def has_qt() -> bool:
    return importlib.util.find_spec("PySide6") is not None


def missing(libraries: Libraries) -> Libraries:
    return {name: packages for name, packages in libraries.items() if sys.platform == "linux" and not _loads(name)}


def install_command(libraries: Libraries) -> list[str]:
    """What installs them when root runs it. Empty for a package manager that is not known."""
    if shutil.which("apt-get"):
        names = [packages.apt for packages in libraries.values()]
        return ["apt-get", "satisfy" if any("|" in name for name in names) else "install", "-y", *names]
    if manager := next(filter(shutil.which, ("dnf", "zypper")), None):
        return [manager, "install", "-y", *(f"{name}()(64bit)" for name in libraries)]
    if shutil.which("pacman"):
        return ["pacman", "-S", "--needed", "--noconfirm", *sorted({item.pacman for item in libraries.values()})]
    return []


def remedy(libraries: Libraries) -> str:
    command = install_command(libraries)
    return f"Install them with: sudo {shlex.join(command)}" if command else "Install the packages that provide them."


def _screen() -> str:
    """Qt's name for the kind of screen that it will use."""
    if chosen := os.environ.get("QT_QPA_PLATFORM"):
        return "wayland" if chosen.startswith("wayland") else chosen.split(";")[0].split(":")[0]
    return "wayland" if os.environ.get("WAYLAND_DISPLAY") else "xcb" if os.environ.get("DISPLAY") else ""


def _loads(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True


def _x_server_answers() -> bool:
    xcb = ctypes.CDLL("libxcb.so.1")
    xcb.xcb_connect.restype = ctypes.c_void_p
    # The connection stays open: an X server that loses its only client restarts, and would refuse Qt meanwhile.
    return not xcb.xcb_connection_has_error(ctypes.c_void_p(xcb.xcb_connect(None, None)))
