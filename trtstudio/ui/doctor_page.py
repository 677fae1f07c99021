"""What the doctor finds on this computer, and the choices that belong to the computer rather than to a model."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import filterfalse
from typing import Any

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QApplication, QLayout, QProgressBar, QWidget

from trtstudio.app.observer import Notice
from trtstudio.core.doctor_report import is_offer, report_text
from trtstudio.core.jobs import Failure
from trtstudio.core.results import COMPONENTS, Finding
from trtstudio.runtime.wording import count
from trtstudio.ui.commands import Commands
from trtstudio.ui.icons import Glyph
from trtstudio.ui.side.elsewhere import offer_elsewhere
from trtstudio.ui.side.progress import ProgressView
from trtstudio.ui.theme import Ink
from trtstudio.ui.widgets import (
    STRETCH,
    Choice,
    Number,
    Slot,
    Text,
    Watch,
    beside,
    button,
    column,
    frame,
    grows,
    holder,
    named,
    page_title,
    row,
    scrolled,
)

MARKS: dict[str, tuple[str, Ink]] = {"problem": ("bad", "bad"), "note": ("info", "warning"), "ok": ("good", "good")}
BACKENDS = {"auto": "Automatic", "rtx": "TensorRT-RTX", "classic": "Classic TensorRT"}
CUDA_LIBRARIES = {"auto": "Automatic", "cuda-bindings": "cuda-bindings", "pycuda": "PyCUDA"}
TARGETS = {"rtx": "Any RTX card from the 30 series on", "this": "Only this GPU", "turing": "Turing (RTX 20 series)"}
TARGETS["dla"] = "This Jetson's DLA"
_FROM_ITS_MAKERS = "Downloads it from its makers, under their licence terms."


class DoctorPage(QWidget):
    def __init__(self, commands: Commands) -> None:
        super().__init__()
        self._commands = commands
        self._session = session = commands.session
        self._watch = Watch()
        self._findings = Slot()
        self._progress = ProgressView()
        self._cancel = button("Cancel", self._stop_adding)
        text = Text("You can leave this page meanwhile. The computer is then checked again.", "muted")
        parts = Text("Installing…", "title"), text, self._progress, row(self._cancel, STRETCH)
        self._installing = frame("card", column(*parts, gap=10, margin=16))
        self.again = button("Check again", session.health.examine)
        self.copy = button(
            "Copy the report", self._copy, hint="To send to someone who can help. It has no user names in it."
        )
        self.gpu = Choice("GPU", {}, lambda value: self._use(gpu=value))
        self.limit = Number("GPU memory limit", 2**20, " MB", lambda value: self._use(memory_limit_mb=value or None))
        self.limit.setSpecialValueText("No limit")
        self.backend = Choice("TensorRT", BACKENDS, lambda value: self._use(backend=value))
        self.cuda = Choice("CUDA library", CUDA_LIBRARIES, lambda value: self._use(cuda=value))
        self.target = Choice(
            "Build engines for", TARGETS, lambda value: session.use_machine(session.settings.current.machine, value)
        )
        hints = {
            self.target: "Where the engine has to run.",
            self.gpu: "The card that builds, verifies and times.",
            self.limit: "For weights, working memory and buffers together.",
            self.backend: "Classic TensorRT suits data-centre cards and Jetson.",
            self.cuda: "What moves data to and from the GPU.",
        }
        fields = (
            column(Text(field.accessibleName()), field, Text(hint, "small"), gap=4) for field, hint in hints.items()
        )
        choices = frame("card", column(Text("Settings", "strong"), *fields, gap=14, margin=16))
        choices.setFixedWidth(330)
        title = page_title(
            "Doctor", "Whether the computer that does the work can build and run engines, and what to do if not."
        )
        findings = scrolled(column(self._installing, self._findings, STRETCH), "Findings")
        body = row(grows(findings), column(choices, STRETCH), gap=14)
        self.setLayout(column(row(title, self.again, self.copy), body, gap=12, margin=24))

    def refresh(self) -> None:
        session = self._session
        if not (session.health.findings or session.health.examining):
            session.health.examine()
        self._installing.setVisible(session.health.is_adding)
        self._progress.follow(session.health.adding, running=session.health.is_adding)
        self.again.setEnabled(not session.health.examining)
        self.copy.setEnabled(not session.health.examining and not isinstance(session.health.findings, Failure))
        if self._watch.changed(
            session.health.findings,
            session.health.examining,
            session.health.examining and session.health.examining.waiting,
        ):
            self._findings.fill(self._cards())
            machine = session.settings.current.machine
            self._offer_gpus(machine.gpu)
            self.gpu.pick(machine.gpu)
            self.limit.setValue(machine.memory_limit_mb or 0)
            self.backend.pick(machine.backend)
            self.cuda.pick(machine.cuda)
            self.target.pick(session.settings.current.target)

    def _cards(self) -> Iterator[QWidget]:
        findings, name = self._session.health.findings, self._session.computers.chosen
        if self._session.health.is_adding:
            return
        if self._session.health.examining:
            busy = named(QProgressBar(maximum=0, textVisible=False), "Checking this computer")
            text = Text("It ends by building and running a tiny engine, which can take half a minute.", "muted")
            title = (
                "Waiting for the GPU to be free…"
                if self._session.health.examining.waiting
                else f"Checking {name or 'this computer'}…"
            )
            yield frame("card", column(Text(title, "title"), text, busy, margin=16))
        elif isinstance(findings, Failure):
            lines = Text("The check did not finish", "title"), Text(findings.message)
            yield frame("bad", beside(Glyph("bad", "bad", 20), *lines, margin=14))
        else:
            problems, notes = (sum(finding.status == status for finding in findings) for status in ("problem", "note"))
            tone: Ink = "warning" if problems else "good"
            ready = f"Ready to convert, with {count(notes, 'thing')} to know" if notes else "This computer is ready"
            title = f"{count(problems, 'thing')} to put right" if problems else ready
            title = f"{name} is ready" if name and not (problems or notes) else f"{name}: {title}" if name else title
            offers = [] if gpu_names(findings) else [offer_elsewhere(self._commands)]
            yield frame(tone, beside(Glyph(tone, tone, 20), Text(title, "title"), *offers, margin=14))
            ordered = sorted(filterfalse(is_offer, findings), key=lambda finding: list(MARKS).index(finding.status))
            yield frame("card", column(*map(self._finding, ordered), gap=14, margin=16))
            if extras := [self._offer(finding) for finding in findings if is_offer(finding)]:
                yield frame("card", column(Text("ADDED WHEN YOU NEED THEM", "section"), *extras, gap=14, margin=16))

    def _stop_adding(self) -> None:
        if self._session.health.examining:
            self._session.queue.cancel(self._session.health.examining)

    def _offer(self, finding: Finding) -> QLayout:
        add = button("Add", lambda: self._session.health.add_component(finding.component), hint=_FROM_ITS_MAKERS)
        about = holder(column(Text(finding.topic, "strong"), Text(finding.text, "muted"), gap=2))
        return row(grows(about), named(add, f"Add {finding.topic}"))

    def _finding(self, finding: Finding) -> QWidget:
        lines: list[QWidget] = [Text(finding.topic, "strong"), Text(finding.text, "muted")]
        if finding.remedy:
            lines.append(remedy := Text(finding.remedy))
            remedy.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        if component := finding.component:
            title = f"Install {COMPONENTS[component]}"
            add = button(title, lambda: self._session.health.add_component(component), hint=_FROM_ITS_MAKERS)
            lines.append(holder(row(add, STRETCH)))
        return holder(beside(Glyph(*MARKS[finding.status]), *lines, gap=2))

    def _offer_gpus(self, chosen: int) -> None:
        findings = self._session.health.findings
        names = gpu_names(() if isinstance(findings, Failure) else findings)
        state = "" if self._session.health.examining else ": not found"
        self.gpu.offer({number: names.get(number, f"GPU {number}{state}") for number in sorted({0, chosen, *names})})
        self.gpu.setEnabled(self.gpu.count() > 1)

    def _use(self, **changes: Any) -> None:
        settings = self._session.settings.current
        self._session.use_machine(replace(settings.machine, **changes), settings.target)

    def _copy(self) -> None:
        if not isinstance(self._session.health.findings, Failure):
            QApplication.clipboard().setText(report_text(self._session.health.findings))
            self._session.observer.noticed(Notice("The report is copied. Paste it into a message."))


def gpu_names(findings: Iterable[Finding]) -> dict[int, str]:
    """The cards that the doctor lists, by number."""
    found = (re.match(r"GPU (\d+): (.+), compute capability", f"{each.topic}: {each.text}") for each in findings)
    return {int(match[1]): f"{match[1]}: {match[2]}" for match in found if match}
