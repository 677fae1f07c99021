"""The stage under way with its bar, and the stages behind it with their times."""

from __future__ import annotations

import itertools

from PySide6.QtWidgets import QProgressBar, QWidget

from trtstudio.app.activity import Activity
from trtstudio.ui.icons import Glyph
from trtstudio.ui.widgets import Line, Slot, Text, Watch, column, grows, named, row

PROGRESS_STEPS = 1000
LISTED_STAGES = 12


def show_fraction(bar: QProgressBar, fraction: float | None, running: bool) -> None:
    bar.setMaximum(0 if fraction is None and running else PROGRESS_STEPS)
    bar.setValue(round((fraction or 0) * PROGRESS_STEPS))


class ProgressView(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self._stage, self._elapsed, self._text = Line(look="strong"), Line(look="small"), Line(look="small")
        self.bar = named(QProgressBar(textVisible=False), "Progress of this stage")
        self._behind = Slot(gap=5)
        self._watch = Watch()
        self.setLayout(column(row(grows(self._stage), self._elapsed), self.bar, self._text, self._behind, gap=6))

    def follow(self, activity: Activity, running: bool) -> None:
        self._stage.setText(activity.title)
        self._elapsed.setText("{}:{:02}".format(*divmod(int(activity.seconds), 60)))
        self._text.setText(activity.progress.text)
        show_fraction(self.bar, activity.progress.fraction, running)
        if self._watch.changed(activity, *activity.marks[-1:]):
            self._behind.fill(
                row(
                    Glyph("good", "good", 14),
                    grows(Text(mark.title, "small")),
                    Line(f"{following.seconds - mark.seconds:.1f} s", "small"),
                )
                for mark, following in itertools.pairwise(activity.marks[-LISTED_STAGES - 1 :])
            )
