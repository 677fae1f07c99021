"""Steps that first ask the user something. Buttons, menus and the graph's own menu share them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from PySide6.QtCore import QObject, Signal
from PySide6.QtWidgets import QApplication, QWidget

from trtstudio.app import choices, records
from trtstudio.app.model import OpenModel
from trtstudio.app.observer import Notice
from trtstudio.app.session import Session
from trtstudio.core import accuracy_text, summary
from trtstudio.core.author_code import CODE_SUFFIXES
from trtstudio.core.evaluation import Evaluation
from trtstudio.core.options import Options
from trtstudio.runtime.spec import TaskKind
from trtstudio.ui import dialogs


class Commands(QObject):
    node_wanted = Signal(str)
    colouring_wanted = Signal(str)
    log_wanted = Signal()
    results_wanted = Signal()
    accuracy_wanted = Signal()
    trial_wanted = Signal()
    doctor_wanted = Signal()
    computers_wanted = Signal(bool)  # with the form that adds one

    def __init__(self, session: Session, window: QWidget) -> None:
        super().__init__(window)
        self.session = session
        self._window = window

    def open_files(self) -> None:
        if paths := dialogs.pick_models(self._window):
            self.session.open_paths(paths)

    def open_folder(self) -> None:
        if folder := dialogs.pick_folder(self._window, "Open a folder of models or data, an export, or results"):
            self.session.open_paths([folder])

    def close(self, model: OpenModel) -> None:
        title, text = f"Stop work on {model.name}?", "Closing it cancels what is running. Your files are not changed."
        is_busy = model.phase in ("converting", "measuring", "adding") or model.run.job or model.accuracy.job
        if not is_busy or dialogs.confirm(self._window, title, text, "Stop and close"):
            self.session.close(model)

    def close_all(self) -> None:
        text = "Closing them cancels what is running and what waits. Your files are not changed."
        if not self.session.working or dialogs.confirm(
            self._window, "Stop work on every model?", text, "Stop and close"
        ):
            self.session.close(*self.session.models)

    def start_here(self, model: OpenModel, node: str) -> None:
        if self._can_change(model) and model.inspection:
            question = choices.start_question(model.options, model.inspection.graph, node)
            if question.proposal and "?" not in question.proposal:
                self.session.change(
                    model, choices.answered(model.options, model.inspection, question, question.proposal)
                )
            elif model.pending:
                self.session.observer.noticed(Notice("That layer's size is not known yet. Try again after the check."))
            else:
                self.session.ask(model, choices.with_likely_size(question, model.inspection))

    def end_here(self, model: OpenModel, node: str) -> None:
        if self._can_change(model) and model.inspection:
            self.session.change(model, choices.ending_at(model.options, model.inspection, node))

    def treat(self, model: OpenModel, name: str, standard: str) -> None:
        if self._can_change(model):
            self.session.change(model, replace(model.options, treat={**model.options.treat, name: standard}))

    def use_python_file(self, model: OpenModel, file: Path | None = None) -> None:
        """With no `file`, the user picks one."""
        warning = (
            "A Python file is a program. TRT Studio will run it, and it can then do anything that you can do on this "
            "computer, such as read, change or delete your files.\n\nGo on only if you trust whoever wrote it."
        )
        title = f"Run {file.name}?" if file else "Run the author's code?"
        yes = "I trust it: run it" if file else "I trust it: choose the file…"
        if self._can_change(model) and dialogs.confirm(self._window, title, warning, yes):
            asked, beside = "Choose the author's Python file", model.files[0].parent
            kinds = f"Python files and notebooks (*{' *'.join(CODE_SUFFIXES)})"
            if file := file or dialogs.pick_file(self._window, asked, kinds, beside):
                self.session.use_code(model, file)

    def save_problem(self, model: OpenModel, node: str) -> None:
        if not model.files:
            self._can_change(model)
            return
        proposal = f"{records.folder_name(f'{model.name}-{node}')}.onnx"
        if path := dialogs.pick_new_file(self._window, "Save the part that fails", proposal, "ONNX (*.onnx)"):
            self.session.exports.save_problem(model, node, path)

    def add_samples(self, model: OpenModel, paths: Sequence[Path]) -> None:
        if paths and (not model.files or self._can_change(model)):
            self.session.add_samples(model, paths)

    def pick_samples(self, model: OpenModel) -> None:
        self.add_samples(model, dialogs.pick_samples(self._window, model.takes_any_file))

    def pick_sample_folder(self, model: OpenModel) -> None:
        if folder := dialogs.pick_folder(self._window, "Choose a folder of samples"):
            self.add_samples(model, [folder])

    def name_classes(self, model: OpenModel) -> None:
        kinds = "Lists of names (*.txt *.names *.labels *.pbtxt);;All files (*)"
        title = "Choose a text file with one class name a line"
        if self._can_change(model) and (path := dialogs.pick_file(self._window, title, kinds)):
            converted = model.export is not None
            self.session.change(model, replace(model.options, names=path))
            if converted:  # the names are a part of the export
                self.session.conversions.convert(model)

    def pick_labelled(self, use: Callable[[Path], object], is_folder: bool) -> None:
        self._pick(
            use, "Choose your labelled data", "" if is_folder else "Tables and arrays (*.csv *.tsv *.xlsx *.npz)"
        )

    def pick_labels(self, use: Callable[[Path], object], is_folder: bool) -> None:
        self._pick(
            use, "Choose the labels", "" if is_folder else "Labels (*.json *.csv *.tsv *.xlsx *.txt *.yaml *.npy)"
        )

    def pick_remote(self, use: Callable[[Path], object], computer: str = "") -> None:
        """On the chosen computer, unless another is named."""
        from trtstudio.ui.remote_folders import RemoteFolderDialog

        computers = self.session.computers
        if path := RemoteFolderDialog(self._window, computers, computer or computers.chosen).pick():
            use(path)

    def convert_with(self, model: OpenModel, options: Options) -> None:
        if self._can_change(model):
            self.session.change(model, options)
            self.session.conversions.convert(model)

    def copy_methods(self, evaluation: Evaluation) -> None:
        QApplication.clipboard().setText(accuracy_text.methods_text(evaluation))
        self.session.observer.noticed(Notice("The paragraph is copied. Paste it into your methods section."))

    def set_task(self, model: OpenModel, kind: TaskKind) -> None:
        if self._can_change(model):
            self.session.change(model, replace(model.options, task=kind))

    def export(self, model: OpenModel, parent: Path | None = None, triton: bool = False) -> None:
        if model.export is None:
            return
        if insist := model.mismatch:
            text = f"{summary.verdict_text(model.export.manifest.results)}\n\nThe export's report will say so too."
            if not dialogs.confirm(
                self._window, "Export an engine that gives different answers?", text, "Export anyway"
            ):
                return
        self.session.exports.write(model, parent, insist=insist, triton=triton)

    def export_to(self, model: OpenModel, triton: bool = False) -> None:
        settings = self.session.settings
        if parent := dialogs.pick_folder(self._window, "Export into this folder", settings.current.export_folder):
            settings.update(export_folder=parent)
            self.export(model, parent, triton)

    def save_timings(self, model: OpenModel) -> None:
        if model.export:
            text = summary.timings_csv(model.export.manifest.results)
            proposal = f"{records.folder_name(model.name)}-timings.csv"
            dialogs.save(
                self._window, "Save the timings", proposal, "CSV (*.csv)", lambda path: path.write_bytes(text.encode())
            )

    def open_report(self, model: OpenModel) -> None:
        if model.export:
            dialogs.reveal((model.exported_to or model.export.folder) / "report.html")

    def _pick(self, use: Callable[[Path], object], title: str, kinds: str) -> None:
        """With no `kinds` of file, a folder."""
        window = self._window
        if (
            path := dialogs.pick_file(window, title, f"{kinds};;All files (*)")
            if kinds
            else dialogs.pick_folder(window, title)
        ):
            use(path)

    def _can_change(self, model: OpenModel) -> bool:
        if model.locked:
            busy = "Wait for the work to finish, or cancel it, before you change the model."
            self.session.observer.noticed(Notice(busy if model.files else "Open the model's own files to do that."))
        return not model.locked
