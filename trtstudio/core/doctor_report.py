"""The doctor's findings as text that is safe to paste in public."""

from __future__ import annotations

import contextlib
import getpass
import re
from collections.abc import Sequence
from pathlib import Path

from trtstudio.core.results import Finding

_ANYONES_HOME = re.compile(r"(?i)(/home/|/Users/|/media/|\\Users\\)[^/\\:;,\n]+?(?=[/\\:;,\n]|\.?$|\. )")


def is_offer(finding: Finding) -> bool:
    """Of a component that is not missed until a model needs it."""
    return finding.status == "ok" and bool(finding.component)


def report_text(findings: Sequence[Finding]) -> str:
    lines = []
    for finding in findings:
        lines.append(f"{finding.status.upper():8}{finding.topic}: {finding.text}")
        if finding.remedy:
            lines.append(f"{'':8}What to do: {finding.remedy}")
        if finding.component:
            lines.append(
                f"{'':8}{'To add it' if is_offer(finding) else 'To do that'}: trtstudio add {finding.component}"
            )
    return without_user_names("\n".join(lines))


def without_user_names(text: str) -> str:
    with contextlib.suppress(KeyError, OSError, RuntimeError):  # a container's user may have no name and no home
        if (home := Path.home()).name:
            text = re.sub(re.escape(str(home)) + r"(?![\w-])", "~", text)
        # Only within a path: a user may well be called "nvidia".
        text = re.sub(rf"(?<=[/\\]){re.escape(getpass.getuser())}(?![\w-])", "USER", text)
    return _ANYONES_HOME.sub(r"\1USER", text)
