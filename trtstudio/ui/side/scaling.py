"""The ways to a scaling that a list of presets does not offer, and the warning that the chosen one seems wrong."""

from __future__ import annotations

from PySide6.QtWidgets import QCheckBox, QFormLayout, QLineEdit, QWidget

from trtstudio.app.model import OpenModel
from trtstudio.app.scaling import channels_of, with_own_scaling
from trtstudio.app.session import Session
from trtstudio.core.errors import UserError
from trtstudio.core.preprocessing import parse_numbers
from trtstudio.core.scaling import Scaling, ScalingDoubt
from trtstudio.ui.icons import Glyph
from trtstudio.ui.side.scaling_grid import ScalingGrid
from trtstudio.ui.widgets import STRETCH, Choice, Fold, Text, beside, button, column, frame, holder, named, row

BASES = {"0-1": "Pixels from 0 to 1", "0-255": "Pixels from 0 to 255", "percentiles": "Each picture's percentiles"}
ORDERS = {None: "Red first (RGB)", "bgr": "Blue first (BGR)"}
EXAMPLES = {"0-1": ("0.485, 0.456, 0.406", "0.229, 0.224, 0.225"), "0-255": ("123.7, 116.3, 103.5", "58.4, 57.1, 57.4")}


def compare_scalings(session: Session, beneath: QWidget) -> None:
    if session.current:
        ScalingGrid(session, session.current, beneath.window()).open()


class ScalingTools(QWidget):
    """Goes under a list of presets."""

    def __init__(self, session: Session, title: str, look: str = "") -> None:
        super().__init__()
        self._session = session
        self._base = Choice("Your numbers are for", BASES, lambda _: self._arrange(), "Choose…")
        self._mean, self._deviation, self._percentiles = (
            named(QLineEdit(), name) for name in ("Mean", "Deviation", "Percentiles")
        )
        self._order, self._invert = Choice("Colours", ORDERS), QCheckBox("Swap dark and light")
        self._complaint = Text(look="error")
        self._form = QFormLayout(horizontalSpacing=10, verticalSpacing=6)
        self._form.setContentsMargins(0, 0, 0, 0)
        self._form.addRow("They are for", self._base)
        for field in (self._mean, self._deviation, self._percentiles, self._order):
            self._form.addRow(field.accessibleName(), field)
        for typed in (self._mean, self._deviation, self._percentiles):
            typed.returnPressed.connect(self.submit)
        self._form.addRow(self._invert)
        self._percentiles.setPlaceholderText("such as 1, 99.8")
        use = row(button("Use my numbers", self.submit), STRETCH)
        own = Fold("Type my own numbers", holder(column(self._form, self._complaint, use, gap=6)))
        own.toggle.toggled.connect(self._fill)
        compare = button(title, lambda: compare_scalings(session, self), look)
        self.setLayout(column(row(compare, STRETCH), own, gap=4))

    @property
    def has_numbers(self) -> bool:
        return self._base.isVisible()

    def _fill(self) -> None:
        if model := self._session.current:
            options = model.options
            self._base.pick((options.preset or "").removeprefix("bgr-"))
            self._order.pick("bgr" if (options.preset or "").startswith("bgr-") else options.channel_order)
            self._invert.setChecked(options.invert)
            for field in (self._mean, self._deviation, self._percentiles):
                field.setText(", ".join(f"{own:g}" for own in getattr(options, field.accessibleName().lower())))
            self._arrange()

    def _arrange(self) -> None:
        channels = channels_of(self._session.current) if self._session.current else 3
        by_picture = self._base.value == "percentiles"
        for field, example in zip((self._mean, self._deviation), EXAMPLES.get(self._base.value, ("", "")), strict=True):
            self._form.setRowVisible(field, not by_picture)
            field.setPlaceholderText(example and f"such as {example if channels == 3 else example.split(',')[0]}")
        self._form.setRowVisible(self._percentiles, by_picture)
        self._form.setRowVisible(self._order, channels == 3)
        self._complaint.hide()

    def submit(self) -> None:
        if (model := self._session.current) is None or model.locked:
            return
        try:
            if self._base.value is None:
                raise UserError("Choose which pixels your numbers are for: 0 to 1 if training first divided by 255.")
            fields = (self._mean, self._deviation, self._percentiles)
            numbers = {it.accessibleName().lower(): parse_numbers(it.text()) for it in fields if not it.isHidden()}
            own = Scaling(self._base.value, self._order.value, self._invert.isChecked(), **numbers)  # type: ignore[arg-type]
            options = with_own_scaling(model, own)
        except UserError as error:
            self._complaint.setText(str(error))
            self._complaint.show()
        else:
            self._complaint.hide()
            self._session.change(model, options)


def doubt_card(session: Session, model: OpenModel, doubt: ScalingDoubt) -> QWidget:
    def convert_with(better: Scaling) -> None:
        session.change(model, better.applied(model.options))
        session.conversions.convert(model)

    lines = column(Text("The answers may be wrong", "strong"), Text(doubt.text), gap=4)
    card = frame("warning", beside(Glyph("warning", "warning"), lines, margin=11))
    if model.files and (better := doubt.better):
        lines.addLayout(
            row(button("Convert with that scaling", lambda: convert_with(better)), STRETCH, margin=(0, 4, 0, 0))
        )
    if model.files and model.options.preset:
        lines.addWidget(button("See the answers under each scaling…", lambda: compare_scalings(session, card), "link"))
    return card
