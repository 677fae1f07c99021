"""The table of results. It asks only for the rows that are in sight."""

from __future__ import annotations

from PySide6.QtCore import QAbstractTableModel, QModelIndex, Qt, Signal
from PySide6.QtGui import QKeyEvent, QKeySequence
from PySide6.QtWidgets import QAbstractItemView, QApplication, QHeaderView, QTableView

from trtstudio.app.results_selection import RowSelection
from trtstudio.runtime.cells import text_cell
from trtstudio.ui.table import ROW_HEIGHT, WIDEST_COLUMN, Index
from trtstudio.ui.widgets import tip

# Looking a role up in Qt's enum takes longer than the rest of `data`.
DISPLAY, TOOLTIP = int(Qt.ItemDataRole.DisplayRole), int(Qt.ItemDataRole.ToolTipRole)
MEASURED_ROWS, MEASURED_COLUMNS = 20, 40


class _SelectedRows(QAbstractTableModel):
    def __init__(self, parent: QTableView) -> None:
        super().__init__(parent)
        self.selection: RowSelection | None = None
        self.columns: tuple[str, ...] = ()
        self._count = 0

    def take(self, selection: RowSelection) -> bool:
        """Whether it began anew. Rows that only arrive leave the user's place and choice alone."""
        before, count, columns = self.selection, len(selection.rows), selection.results.record.columns
        same = before and before.browsing == selection.browsing and before.results.folder == selection.results.folder
        if not (same and columns == self.columns and 0 < self._count <= count):
            self.beginResetModel()
            self.selection, self.columns, self._count = selection, columns, count
            self.endResetModel()
            return True
        self.selection = selection
        if count > self._count:
            self.beginInsertRows(QModelIndex(), self._count, count - 1)
            self._count = count
            self.endInsertRows()
        return False

    def cells(self, place: int) -> list[str]:
        assert self.selection
        row, results = int(self.selection.rows[place]), self.selection.results
        cells, answers = results.cells(row), len(results.record.answer_columns)
        return cells if self.selection.passes[row] else cells[:-answers] + [""] * answers

    def rowCount(self, parent: Index | None = None) -> int:
        return self._count

    def columnCount(self, parent: Index | None = None) -> int:
        return len(self.columns)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = DISPLAY) -> str | None:
        return self.columns[section] if role == DISPLAY and orientation == Qt.Orientation.Horizontal else None

    def data(self, index: Index, role: int = DISPLAY) -> str | None:
        if role not in (DISPLAY, TOOLTIP):
            return None
        text = self.cells(index.row())[index.column()][:2000]
        return text if role == DISPLAY else tip(text) if len(text) > 24 else None


class RowsTable(QTableView):
    opened = Signal(int)  # a row of the results

    def __init__(self) -> None:
        super().__init__(showGrid=False, wordWrap=False)
        self.rows = _SelectedRows(self)
        self.setAccessibleName("Table of results")
        self.setModel(self.rows)
        self.setTabKeyNavigation(False)
        self.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        self.setSelectionMode(QAbstractItemView.SelectionMode.SingleSelection)
        self.setHorizontalScrollMode(QAbstractItemView.ScrollMode.ScrollPerPixel)
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(ROW_HEIGHT)
        self.verticalHeader().setSectionResizeMode(QHeaderView.ResizeMode.Fixed)
        header = self.horizontalHeader()
        header.setDefaultAlignment(Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter)
        header.setHighlightSections(False)
        header.setSectionsClickable(False)
        header.setStretchLastSection(True)
        header.setFixedHeight(ROW_HEIGHT)
        self.activated.connect(self._open)

    def show_selection(self, selection: RowSelection) -> None:
        if self.rows.take(selection):
            for column in range(self.horizontalHeader().count()) if self.horizontalHeader().sectionsHidden() else ():
                self.showColumn(column)
            count, measure = len(selection.rows), self.fontMetrics().horizontalAdvance
            rows = [self.rows.cells(place) for place in range(0, count, count // MEASURED_ROWS + 1)]
            for column, texts in zip(range(MEASURED_COLUMNS), zip(self.rows.columns, *rows, strict=True), strict=False):
                self.setColumnWidth(column, min(WIDEST_COLUMN, max(measure(text[:80]) for text in texts) + 30))
            detector = selection.results.record.task.detector
            if detector and detector.mask_coefficients:  # its last column is run lengths, which are for programs
                self.hideColumn(len(self.rows.columns) - 1)
        self.viewport().update()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.matches(QKeySequence.StandardKey.Copy) and self.currentIndex().isValid():
            QApplication.clipboard().setText("\t".join(map(text_cell, self.rows.cells(self.currentIndex().row()))))
        else:
            super().keyPressEvent(event)

    def _open(self, index: QModelIndex) -> None:
        assert self.rows.selection
        self.opened.emit(int(self.rows.selection.rows[index.row()]))
