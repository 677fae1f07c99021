"""The few times that the window stops to ask."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from PySide6.QtCore import QUrl
from PySide6.QtGui import QDesktopServices
from PySide6.QtWidgets import QDialog, QFileDialog, QLayout, QWidget

from trtstudio.core.errors import UserError
from trtstudio.core.formats import MODEL_SUFFIXES
from trtstudio.runtime.data_kinds import DATA_SUFFIXES, TEXT_SUFFIXES
from trtstudio.ui.icons import Glyph
from trtstudio.ui.widgets import STRETCH, Text, beside, button, column, holder, row


def confirm(parent: QWidget, title: str, text: str, yes: str, no: str = "Cancel") -> bool:
    """The safe answer is the default."""
    return choose(parent, title, text, [yes], no) is not None


def choose(parent: QWidget, title: str, text: str, answers: Sequence[str], no: str = "Cancel") -> str | None:
    """None for `no`, which is the default."""
    dialog = QDialog(parent.window())
    others = (button(answer, partial(dialog.done, place)) for place, answer in enumerate(answers, 1))
    buttons = row(STRETCH, safe := button(no, dialog.reject), *others)
    safe.setDefault(True)
    _show(dialog, title, Glyph("warning", "warning", 28), [Text(text)], buttons)
    return answers[dialog.result() - 1] if dialog.result() else None


def inform(parent: QWidget, title: str, text: str, glyph: str) -> None:
    dialog = QDialog(parent)
    _show(dialog, title, Glyph(glyph, "accent", 40), [Text(text)], row(STRETCH, button("Close", dialog.accept)))


def define(parent: QWidget, title: str, meanings: Mapping[str, str]) -> None:
    dialog = QDialog(parent)
    entries = [holder(column(Text(word, "strong"), Text(meaning), gap=0)) for word, meaning in meanings.items()]
    _show(dialog, title, Glyph("info", "accent", 28), entries, row(STRETCH, button("Close", dialog.accept)))


def _show(dialog: QDialog, title: str, glyph: QWidget, body: Sequence[QWidget], answers: QLayout) -> None:
    dialog.setWindowTitle("TRT Studio")
    dialog.setLayout(column(beside(glyph, Text(title, "title"), *body, gap=8), answers, gap=20, margin=22))
    dialog.setFixedSize(480, dialog.heightForWidth(480))
    dialog.exec()
    dialog.deleteLater()


def pick_models(parent: QWidget) -> list[Path]:
    return _pick_files(parent, "Open a model", "Models", MODEL_SUFFIXES)


def pick_samples(parent: QWidget, any_file: bool) -> list[Path]:
    kind = "Your own files" if any_file else "Pictures, video, tables, text, sound and arrays"
    return _pick_files(parent, "Choose your data", kind, ("",) if any_file else (*DATA_SUFFIXES, *TEXT_SUFFIXES))


def _pick_files(parent: QWidget, title: str, kind: str, suffixes: tuple[str, ...]) -> list[Path]:
    kinds = f"{kind} (*{' *'.join(suffixes)});;All files (*)"
    return [Path(name) for name in QFileDialog.getOpenFileNames(parent, title, "", kinds)[0]]


def pick_file(parent: QWidget, title: str, kinds: str, start: Path | None = None) -> Path | None:
    name = QFileDialog.getOpenFileName(parent, title, str(start or ""), kinds)[0]
    return Path(name) if name else None


def pick_folder(parent: QWidget, title: str, start: Path | None = None) -> Path | None:
    name = QFileDialog.getExistingDirectory(parent, title, str(start or ""))
    return Path(name) if name else None


def pick_new_file(parent: QWidget, title: str, proposal: str, kinds: str) -> Path | None:
    """`kinds` is a filter such as "PNG (*.png);;SVG (*.svg)". A name with no suffix takes the chosen kind's."""
    dialog = QFileDialog(parent, title, "", kinds)
    dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
    dialog.filterSelected.connect(lambda kind: dialog.setDefaultSuffix(_suffix(kind)))
    dialog.setDefaultSuffix(_suffix(kinds.partition(";;")[0]))
    dialog.selectFile(proposal)
    path = Path(dialog.selectedFiles()[0]) if dialog.exec() else None
    dialog.deleteLater()
    return path


def _suffix(kind: str) -> str:
    return kind.rpartition(".")[2].removesuffix(")")


def save(parent: QWidget, title: str, proposal: str, kinds: str, write: Callable[[Path], object]) -> None:
    if path := pick_new_file(parent, title, proposal, kinds):
        try:
            write(path)
        except (OSError, UserError) as error:
            reason = getattr(error, "strerror", None) or str(error)
            inform(parent, f"{path.name} could not be saved", f"{reason.rstrip('.')}. Try another folder.", "warning")


def reveal(path: Path) -> None:
    """Hand a folder to the file manager, or a report to the browser."""
    QDesktopServices.openUrl(QUrl.fromLocalFile(path))
