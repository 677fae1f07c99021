"""The expert's options, folded away. Each edit takes effect at once."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from PySide6.QtWidgets import QCheckBox, QFormLayout, QLineEdit, QWidget

from trtstudio.app import choices
from trtstudio.app.model import OpenModel
from trtstudio.core.errors import UserError
from trtstudio.core.graph import shape_text
from trtstudio.core.options import InputShape, Options
from trtstudio.core.scaling import Scaling
from trtstudio.ui.commands import Commands
from trtstudio.ui.side.questions import PRESET_TITLES
from trtstudio.ui.side.scaling import ScalingTools
from trtstudio.ui.widgets import STRETCH, Choice, Line, Number, Text, Watch, button, column, holder, named, row, tip

PRECISIONS = {
    "auto": "Automatic",
    "fp32": "FP32: most exact",
    "fp16": "FP16: faster",
    "bf16": "BF16: for very large values",
    "int8": "INT8: needs your data",
}
FITS = {"stretch": "Stretch to fit", "letterbox": "Pad the edges (letterbox)", "crop": "Crop the middle"}
RANGE_HINT = "A range such as 1:8:32 (smallest, usual, largest) makes an engine that takes any size in it."
EDITED_INPUTS = 8
SEARCH_MINUTES, MAX_SEARCH_MINUTES = 5, 24 * 60


class OptionsForm(QWidget):
    """Unlike the rest of the panel it is made once, so that an edit does not cost the keyboard its place."""

    def __init__(self, commands: Commands) -> None:
        super().__init__()
        self._commands = commands
        self._watch = Watch()
        self._input_names: list[str] = []
        self._labels: dict[QWidget, Line] = {}
        self.complaint = Text(look="error")
        self.precision = Choice("Precision", PRECISIONS, lambda value: self._set(precision=value, overflow="auto"))
        self.sizes = [self._size_field(place) for place in range(EDITED_INPUTS)]
        self.preset = Choice(
            "Pixel scaling", PRESET_TITLES, lambda key: self._change(Scaling(key).applied), "None: I prepare the input"
        )
        self.scaling = ScalingTools(commands.session, "I don't know the scaling: show me each", "link")
        self.fit = Choice("Other shapes", FITS, lambda value: self._set(fit=value))
        self.score = Number("Minimum score", 99, " %", lambda value: self._set(score_threshold=value / 100))
        self.overlap = Number("Overlap limit", 100, " %", lambda value: self._set(iou_threshold=value / 100))
        self.score.setMinimum(1)
        self.raw = self._tick("Keep the model's own inputs and outputs", "raw")
        self.timing = self._tick("Time the engine and the original", "timing")
        self.search = QCheckBox("Take longer, run faster")
        self.search.setToolTip(tip("Builds the engine in other ways too, and keeps the fastest. It needs a GPU."))
        self.search.clicked.connect(lambda: self._set(search_minutes=SEARCH_MINUTES * float(self.search.isChecked())))
        self.minutes = Number("For up to", MAX_SEARCH_MINUTES, " min", lambda it: self._set(search_minutes=float(it)))
        self.minutes.setMinimum(1)
        self.keep_samples = self._tick("Keep my samples in the export", "keep_samples")
        self.keep_samples.setToolTip(tip("Whoever gets the export can then see them."))

        self._form = QFormLayout(horizontalSpacing=10, verticalSpacing=7)
        self._form.setContentsMargins(0, 4, 0, 0)
        self._add(self.precision, "Automatic builds each one, and keeps the fastest that gives the same answers.")
        self._form.addRow(self.search)
        self._add(self.minutes, "How long the search for a faster engine may take, on top of the conversion.")
        for field in self.sizes:
            self._add(field, f"The input's whole shape. {RANGE_HINT}")
        self._add(
            self.preset, "How pixels were scaled in training. With it, you can give the engine ordinary picture files."
        )
        self._form.addRow(self.scaling)
        self._add(self.fit, "How a picture of another shape is brought to the model's size.")
        self._add(self.score, "Boxes with a lower score are left out.")
        self._add(self.overlap, "Of two boxes that overlap by more than this, only the better one is kept.")
        self._form.addRow(self.raw)
        self._form.addRow(self.timing)
        self._form.addRow(self.keep_samples)
        machine = button("GPU, TensorRT and memory limit…", commands.doctor_wanted.emit, "link")
        self.setLayout(column(self.complaint, holder(self._form), row(machine, STRETCH), gap=6))

    def show_model(self, model: OpenModel) -> None:
        options, inspection = model.options, model.inspection
        if not self._watch.changed(options, inspection):
            return
        self.complaint.hide()
        self.precision.pick(options.precision)
        self.search.setChecked(options.search_minutes > 0)
        self.minutes.setValue(math.ceil(options.search_minutes))
        self.raw.setChecked(options.raw)
        self.timing.setChecked(options.timing)
        self.keep_samples.setChecked(options.keep_samples)
        self.preset.pick(options.preset)
        detector = inspection.task.detector if inspection and inspection.task and not options.raw else None
        if detector:
            score, overlap = options.score_threshold, options.iou_threshold
            self.score.setValue(round(100 * (detector.score_threshold if score is None else score)))
            self.overlap.setValue(round(100 * (detector.iou_threshold if overlap is None else overlap)))
        inputs = list(choices.source_shapes(inspection).items())[:EDITED_INPUTS] if inspection else []
        image = inspection.image if inspection and not options.raw else None
        decodes = bool(detector or (image and not options.preset))  # the files settle what is put around it
        self.fit.pick(options.fit or (image and image.fit))
        self._input_names = [name for name, _ in inputs]
        for field, (name, shape) in zip(self.sizes, inputs, strict=False):
            field.setText(shape_text(shape))
            field.setAccessibleName(f"Size of {name}")
            self._labels[field].setText("Input size" if len(inputs) == 1 else name)
        shown: dict[QWidget, bool] = {field: place < len(inputs) for place, field in enumerate(self.sizes)}
        shown |= {self.preset: choices.could_take_images(options, inspection), self.fit: image is not None}
        shown |= {self.score: bool(detector), self.overlap: bool(detector and detector.suppresses)}
        shown[self.minutes] = options.search_minutes > 0
        shown[self.raw] = decodes or options.raw
        shown[self.scaling] = shown[self.preset]
        shown[self.keep_samples] = bool(options.samples)
        for widget, visible in shown.items():
            self._form.setRowVisible(widget, visible)

    def _add(self, field: QWidget, hint: str) -> None:
        label = Line(field.accessibleName(), "muted")
        label.setFixedWidth(98)
        for widget in (label, field):
            widget.setToolTip(tip(hint))
        self._labels[field] = label
        self._form.addRow(label, field)

    def _tick(self, title: str, option: str) -> QCheckBox:
        box = QCheckBox(title)
        box.clicked.connect(lambda: self._set(**{option: box.isChecked()}))
        return box

    def _size_field(self, place: int) -> QLineEdit:
        def resized(options: Options, text: str) -> Options:
            return choices.with_input(options, InputShape(self._input_names[place], InputShape.parse(text).shape))

        return self._typed("Input size", resized)

    def _typed(self, name: str, edited: Callable[[Options, str], Options]) -> QLineEdit:
        def finish() -> None:
            if field.isModified():
                field.setModified(False)
                self._change(lambda options: edited(options, field.text()))

        field = named(QLineEdit(), name)
        field.editingFinished.connect(finish)
        return field

    def _set(self, **changes: Any) -> None:
        self._change(lambda options: replace(options, **changes))

    def _change(self, edited: Callable[[Options], Options]) -> None:
        session = self._commands.session
        self.complaint.hide()
        if (model := session.current) and not model.locked:
            try:
                session.change(model, edited(model.options))
            except UserError as error:
                self.complaint.setText(str(error))
                self.complaint.show()
