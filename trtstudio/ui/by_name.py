"""The start screen's way to fetch a model by its name. It is one link until it is wanted."""

from __future__ import annotations

from PySide6.QtWidgets import QLineEdit, QProgressBar, QWidget

from trtstudio.app.downloads import Downloads
from trtstudio.ui.side.progress import show_fraction
from trtstudio.ui.widgets import Line, Text, button, centred, column, grows, holder, named, row

WIDTH = 520


class NameForm(QWidget):
    def __init__(self, downloads: Downloads) -> None:
        super().__init__()
        self._downloads = downloads
        self._link = button("Get one from Hugging Face…", self.offer, "link", "By its name, or its page's address")
        self.field = named(QLineEdit(), "A model's name or address on Hugging Face")
        self.field.setPlaceholderText("A name such as microsoft/resnet-50, or its page's address")
        self.field.returnPressed.connect(self._start)
        self._go, self._cancel = button("Download", self._start), button("Cancel", downloads.cancel)
        self._bar = named(QProgressBar(textVisible=False), "Progress of the download")
        self._note, self._complaint = Line(look="small"), Text(look="error")
        entry = row(grows(self.field), self._go, self._cancel)
        self._form = holder(column(entry, self._bar, self._note, self._complaint, gap=6))
        self._form.setFixedWidth(WIDTH)
        self._form.hide()
        self.setLayout(column(centred(self._link), centred(self._form), gap=0, margin=(0, 6, 0, 0)))

    def offer(self, name: str = "") -> None:
        """Nothing is fetched before the user asks."""
        self._link.hide()
        self._form.show()
        if name and not self._downloads.running:
            self.field.setText(name)
        self.field.setFocus()
        self.refresh()

    def refresh(self) -> None:
        downloads = self._downloads
        is_busy = downloads.running is not None
        self.field.setReadOnly(is_busy)
        if self._go.hasFocus() or self._cancel.hasFocus():
            self._follow_focus(is_busy)
        self._go.setVisible(not is_busy)
        self._cancel.setVisible(is_busy)
        self._bar.setVisible(is_busy)
        show_fraction(self._bar, downloads.progress.fraction, is_busy)
        self._note.setText(downloads.progress.text if is_busy else "Only the name is sent, to huggingface.co.")
        self._note.setVisible(not downloads.complaint)
        self._complaint.setText(downloads.complaint)
        self._complaint.setVisible(bool(downloads.complaint))

    def _follow_focus(self, is_busy: bool) -> None:
        if self._cancel.isHidden() == is_busy:  # the button with the focus is about to go
            self.field.setFocus()

    def _start(self) -> None:
        self._downloads.start(self.field.text())
