"""Wheels that hold next to nothing, for the real pip to install in the place of gigabytes."""

import os
import re
import zipfile

from trtstudio.core.builds import Hardware
from trtstudio.doctor.recipes import APART


def wheel(folder, requirement, file="", text="", needs=()):
    name, version = requirement.replace("-", "_").split("==")
    about, needed = f"{name}-{version}.dist-info", "".join(f"Requires-Dist: {other}\n" for other in needs)
    files = {
        file or f"{name}.txt": text or requirement,
        f"{about}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needed}",
        f"{about}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{about}/RECORD"] = "".join(f"{name},,\n" for name in (*files, f"{about}/RECORD"))
    with zipfile.ZipFile(path := folder / f"{name}-{version}-py3-none-any.whl", "w") as archive:
        for inner, content in files.items():
            archive.writestr(inner, content)
    return path


def only_from(folder):
    """The variables that keep pip to this folder."""
    return {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(folder), "PIP_CONSTRAINT": ""}


def stand_ins(folder, component, **code):
    """For a component's builds for CUDA 13 on Linux. Each holds one module, with the `code` given under its name."""
    folder.mkdir(exist_ok=True)
    (recipe,) = APART[component].recipes(Hardware("linux", "x86_64"), 13)
    for requirement in recipe.requirements:
        name, version = re.match(r"([\w-]+)(?:.*=(.+))?", requirement).groups("2.0")
        module = name.partition("-")[0]
        wheel(folder, f"{name}=={version}", f"{module}.py", code.get(module, "pass"))


def held(gate):
    """Code that makes the file `gate`, and waits until it has gone. Only its first run does."""
    return (
        f"import pathlib, time\ngate = pathlib.Path({str(gate)!r})\n"
        "if not gate.with_suffix('.once').exists():\n"
        "    gate.with_suffix('.once').touch(); gate.touch()\n"
        "    while gate.exists(): time.sleep(0.05)\n"
    )
