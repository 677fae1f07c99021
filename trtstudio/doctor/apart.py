"""Gives a component an environment of its own. It is made in a work folder, and gets its name only once it loads."""

from __future__ import annotations

import contextlib
import json
import logging
import os
import shutil
import subprocess
import sysconfig
import venv
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path

from trtstudio import scratch
from trtstudio.core.builds import Hardware
from trtstudio.core.doctor_report import is_offer
from trtstudio.core.errors import UserError
from trtstudio.core.events import Progress, StageStarted, emit, tell
from trtstudio.core.renaming import patiently
from trtstudio.core.results import COMPONENTS, Finding
from trtstudio.doctor.libraries import installed_packages
from trtstudio.doctor.recipes import APART, ComponentRecipe, recipes_for
from trtstudio.doctor.running_pip import DiskFull, run_pip
from trtstudio.doctor.wording import gigabytes, pip
from trtstudio.results.locking import locked
from trtstudio.store.environments import READY, VARIABLES, component_python, python_in
from trtstudio.store.files import components_folder, read_object

log = logging.getLogger(__name__)
_UNCHANGED = "Nothing was changed."
_ALONE = {"PYTHONPATH": "", "PYTHONHOME": ""}
_DOWNLOAD_SHARE, _INSTALL_SHARE = 0.55, 0.35  # of the bar; the rest is for the trial
_SURVEY = """
import importlib.metadata as m, importlib.util as u, json, sys
packages, modules = json.loads(sys.argv[1])
versions = [it.version for name in packages for it in m.distributions(name=name)]
print(json.dumps([versions[0] if versions else "unknown", [name for name in modules if not u.find_spec(name)]]))
"""


def add_apart(name: str, hardware: Hardware) -> str:
    """Gives what to tell the user."""
    component, title = APART[name], COMPONENTS[name]
    if own := _users_python(name):
        emit(StageStarted("add", title))
        if lacking := _survey(own, name)[1]:
            raise UserError(_in_users_python(name, own, lacking))
        return f"{title} is installed already, in the Python that {_variable(name)} names."
    if component.within and not component_python(component.within):
        tell(add_apart(component.within, hardware))
    emit(StageStarted("add", title))
    recipes = recipes_for(name, hardware, installed_packages())
    with _one_at_a_time():
        for recipe in recipes:
            if _is_in_place(name, recipe):
                return f"{title} is installed already. {recipe.caveat}".strip()
            try:
                _install(name, recipe)
                break
            except UserError as error:
                if recipe is recipes[-1] or isinstance(error, DiskFull):
                    raise
                log.info("%s", error)
    return f"{title} is installed. {recipe.caveat}".strip()


def apart_findings(hardware: Hardware, has_gpu: bool) -> Iterator[Finding]:
    for name in APART:
        try:
            finding = _finding(name, hardware)
        except UserError as error:
            finding = Finding(COMPONENTS[name], "problem", str(error))
        if has_gpu or name != "onnxruntime-gpu" or not is_offer(finding):
            yield finding


def _finding(name: str, hardware: Hardware) -> Finding:
    component, title, own = APART[name], COMPONENTS[name], _users_python(name)
    python = component_python(component.within or name)
    version, lacking = _survey(python, name) if python else ("", ())
    best = recipes_for(name, hardware, installed_packages())[0]
    if not python or (component.within and lacking):
        beside = f", beside {COMPONENTS[component.within]}" if component.within else ""
        text = f"Not added. {component.purpose} It takes about {best.installed_gb:.1f} GB{beside}."
        return Finding(title, "ok", text, component=name)
    if lacking and own:
        return Finding(title, "problem", _in_users_python(name, own, lacking))
    if lacking:
        return Finding(title, "problem", f"It is damaged: {', '.join(lacking)} is missing.", "Install it again.", name)
    text = f"Version {version} is in {own or _folder(name)}."
    if own or _recorded(name) in ((), best.requirements):
        return Finding(title, "ok", text)
    return Finding(title, "note", f"{text} Another build suits this computer better.", "Install that one.", name)


def _variable(name: str) -> str:
    return VARIABLES[APART[name].within or name]


def _users_python(name: str) -> str | None:
    return component_python(APART[name].within or name) if os.environ.get(_variable(name)) else None


def _in_users_python(name: str, python: str, lacking: Sequence[str]) -> str:
    packages = ["onnxruntime-gpu[cuda,cudnn]" if module == "onnxruntime" else module for module in lacking]
    return (
        f"{_variable(name)} names a Python of your own, which lacks {', '.join(lacking)} and which TRT Studio does not "
        f"change. Unset the variable, or run: {pip('install', *packages, python=python)}"
    )


def _survey(python: str, name: str) -> tuple[str, Sequence[str]]:
    """Its version there, and the modules that are lacking. None is loaded, so it is quick."""
    asked = json.dumps([APART[name].packages, APART[name].modules])
    try:
        said = subprocess.run([python, "-P", "-c", _SURVEY, asked], capture_output=True, env=os.environ | _ALONE)
        version, lacking = json.loads(said.stdout.splitlines()[-1])
    except (OSError, ValueError, IndexError):
        return "", APART[name].modules
    return version, lacking


def _folder(name: str) -> Path:
    """One that another's Python loads lies inside that one, and goes when that is replaced."""
    return components_folder().absolute() / APART[name].within / name


def _packages_in(environment: Path) -> Path:
    return Path(sysconfig.get_path("purelib", "venv", {"base": str(environment)}))


def _recorded(name: str) -> tuple[str, ...]:
    return tuple(read_object(_folder(name) / READY).get("requirements", ()))


def _is_in_place(name: str, recipe: ComponentRecipe) -> bool:
    python = component_python(APART[name].within or name)
    if not python or _recorded(name) != recipe.requirements:
        return False
    emit(Progress(None, "Checking that it loads"))
    with scratch.work_folder(components_folder()) as work:
        return not _load_error(Path(python), APART[name].modules, work)


@contextlib.contextmanager
def _one_at_a_time() -> Iterator[None]:
    (root := components_folder()).mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        while True:
            try:
                stack.enter_context(locked(root, root, tries=5))
                break
            except UserError:
                emit(Progress(None, "Waiting for another install to end"))
        for left in root.glob(f"{scratch.STAGING_PREFIX}partial-*/downloads"):  # by a power cut
            shutil.rmtree(left.parent, ignore_errors=True)
        yield


def _install(name: str, recipe: ComponentRecipe) -> None:
    component, root = APART[name], components_folder()
    if os.path.lexists(destination := _folder(name)) and not (destination / READY).is_file():
        raise UserError(f"{destination} was not made by TRT Studio, so it is never replaced. Move it, and try again.")
    needed, free = int((recipe.download_gb + recipe.installed_gb) * 2**30), shutil.disk_usage(root).free
    if free < needed:
        raise DiskFull(
            f"{COMPONENTS[name]} needs {gigabytes(needed)} of free disk while it is added, and {root} has "
            f"{gigabytes(free)}. Free some space, or set the variable TRTSTUDIO_COMPONENTS to a folder on another disk."
        )
    if component.licence:
        tell(component.licence)
    with scratch.work_folder(root) as work:
        environment, downloads = work / "new", work / "downloads"
        downloads.mkdir()
        venv.create(environment, symlinks=os.name != "nt")  # with no pip, as Debian's Python has no ensurepip
        packages, python = _packages_in(environment), python_in(environment)
        arguments = [*recipe.requirements, *(("--extra-index-url", recipe.index) if recipe.index else ())]
        if component.within:
            arguments += ["--constraint", _lean_on(_folder(component.within), packages, work).as_uri()]
        for other in (other for other in APART if APART[other].within == name):
            (packages / f"{other}.pth").write_text(os.path.relpath(_packages_in(environment / other), packages))
        bar = _Bar(recipe, downloads, packages)
        bar.follow()
        run_pip(
            *("--python", str(python), "install", "--no-user", "--only-binary", ":all:", "--no-compile"),
            *("--no-cache-dir", "--no-warn-script-location", "--progress-bar", "off", *arguments),
            afterwards=_UNCHANGED,
            variables=_ALONE | dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(downloads)),  # /tmp is often small
            poll=bar.follow,
        )
        emit(Progress(_DOWNLOAD_SHARE + _INSTALL_SHARE, "Checking that it loads"))
        if error := _load_error(python, component.modules, work):
            raise UserError(
                f"{COMPONENTS[name]} does not load on this computer ({error}). {_UNCHANGED} "
                "Show this to whoever looks after the computer, or work on another one."
            )
        (environment / READY).write_text(json.dumps({"requirements": recipe.requirements}))
        if destination.exists():
            patiently(destination.rename, work / "earlier")
        patiently(environment.rename, destination)


def _lean_on(base: Path, packages: Path, work: Path) -> Path:
    """Let pip see the base's packages. Gives the constraints that keep it from bringing other versions of them."""
    (packages / "base.pth").write_text(os.path.relpath(_packages_in(base), packages))  # so it holds only ASCII
    pins = (f"{it.name}=={it.version}" for it in metadata.distributions(path=[str(_packages_in(base))]))
    (constraints := work / "constraints.txt").write_text("\n".join(pins))
    return constraints


def _load_error(python: Path, modules: Sequence[str], work: Path) -> str:
    """Ultralytics and Matplotlib write their settings as they load, and Ultralytics looks for a network."""
    private = dict.fromkeys(("YOLO_CONFIG_DIR", "MPLCONFIGDIR"), str(work)) | {"YOLO_OFFLINE": "true"}
    done = subprocess.run(
        [python, "-P", "-c", f"import {', '.join(modules)}"],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        env=os.environ | _ALONE | private,
        text=True,
        errors="replace",
    )
    log.info("%s", done.stderr)
    return (done.stderr.strip().splitlines() or ["it crashed"])[-1][:300] if done.returncode else ""


class _Bar:
    """Follows the bytes on the disk, since pip tells of one file at a time, and nothing of unpacking."""

    def __init__(self, recipe: ComponentRecipe, downloads: Path, packages: Path) -> None:
        self._recipe, self._downloads, self._packages = recipe, downloads, packages
        self._before, self._fraction = _size(packages), 0.0

    def follow(self) -> None:
        if done := _size(self._packages) - self._before:
            verb, total, start, share = "Unpacked", self._recipe.installed_gb, _DOWNLOAD_SHARE, _INSTALL_SHARE
        else:
            done = _size(self._downloads)
            verb, total, start, share = "Downloaded", self._recipe.download_gb, 0.0, _DOWNLOAD_SHARE
        total = max(total * 2**30, done)
        self._fraction = max(self._fraction, start + share * done / total)
        emit(Progress(self._fraction, f"{verb} {done / 2**20:,.0f} of about {round(total / 2**20, -1):,.0f} MB"))


def _size(folder: Path | str) -> int:
    total = 0
    with contextlib.suppress(OSError), os.scandir(folder) as entries:  # pip removes files as it goes
        for entry in entries:
            total += _size(entry.path) if entry.is_dir(follow_symlinks=False) else entry.stat().st_size
    return total
