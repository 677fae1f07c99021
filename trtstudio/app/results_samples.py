"""What is said of one sample of the results, and which picture shows it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from trtstudio.app.results_index import NO_CLASS, area_columns, shown_table
from trtstudio.app.results_pictures import BoxRows, PictureRequest
from trtstudio.app.results_selection import RowSelection
from trtstudio.core.run_record import MASKS, TILE_COLUMNS, RunRecord
from trtstudio.runtime.box_columns import EDGES
from trtstudio.runtime.data_kinds import kind_by_name
from trtstudio.runtime.wording import count

LISTED_VALUES, LISTED_CLASSES = 6, 12


class GalleryCard(NamedTuple):
    """One item of a gallery."""

    title: str
    answer: str = ""
    badge: str = ""
    picture: PictureRequest | None = None


class LegendEntry(NamedTuple):
    class_id: int | None  # None for a plain value
    text: str


def clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds * 100), 6000)
    return f"{f'{minutes // 60}:{minutes % 60:02}' if minutes >= 60 else minutes}:{rest / 100:05.2f}"


def is_picture(location: str) -> bool:
    return bool(location) and kind_by_name(location) in (None, "images", "stacks", "video")


def file_card(name: str, location: str) -> GalleryCard:
    """Of a file that has not been run."""
    picture = PictureRequest(location) if is_picture(location) else None
    return GalleryCard(name, badge="Video" if kind_by_name(location) == "video" else "", picture=picture)


def answer_cells(record: RunRecord, cells: list[str]) -> dict[str, str]:
    return dict(zip(record.answer_columns, cells[len(cells) - len(record.answer_columns) :], strict=True))


class ResultSample:
    def __init__(self, selection: RowSelection, number: int) -> None:
        self.selection, self.number = selection, number
        self._results, self._record = selection.results, selection.results.record
        self.rows = selection.rows_of(number)
        self.entry = self._results.entry(int(self._results.rows["file"][self.rows[0]]))
        self._cells = self._results.cells(self.rows[0])
        self.name = self._cells[0]
        places = dict(zip(self._record.place_columns, self._cells[1:], strict=False))
        self.place = {name: cell for name, cell in places.items() if cell and name not in TILE_COLUMNS}
        self._has_tiles = bool(places.get(TILE_COLUMNS[0]))

    @property
    def where(self) -> str:
        """Its place in its file, counted as in the table."""
        return "  ·  ".join(
            clock(float(cell)) if name == "time" else f"{name.capitalize()} {cell}" for name, cell in self.place.items()
        )

    @property
    def picture(self) -> PictureRequest | None:
        results, record, entry = self._results, self._record, self.entry
        if not is_picture(entry.location):
            return None
        edges, boxes = TILE_COLUMNS if self._has_tiles else EDGES, None
        if (self._has_tiles or record.task.detector) and {*edges, "class", "score"} <= set(record.columns):
            columns = tuple(map(record.columns.index, (*edges, "class", "score")))
            start, end = results.offset(self.rows.start), results.offset(self.rows.stop)
            answers = record.answer_columns if record.task.detector and record.task.detector.extras else ()
            boxes = BoxRows(results.folder / shown_table(record), start, end, columns, self._has_tiles, answers)
        masks = (results.folder / MASKS, entry.name) if area_columns(record) else None
        version, options = (record.started, record.generation, entry.modified), record.options
        place = tuple(self.place.items())
        return PictureRequest(entry.location, place, options.level, options.channels, masks, boxes, version)

    @property
    def legend(self) -> list[LegendEntry]:
        """Its answer: classes with their share or their number, or else its values."""
        results, record = self._results, self._record
        answers = answer_cells(record, self._cells)
        if areas := [int(answers[name] or 0) for name in area_columns(record)]:
            only = self.selection.browsing.only_class
            shown = [
                at for at in np.argsort(areas)[::-1].tolist() if areas[at] and (at if only is None else at == only)
            ]
            entries = [LegendEntry(at, f"{results.label(at)}: {areas[at] / sum(areas):.1%}") for at in shown]
            return entries[:LISTED_CLASSES] or [LegendEntry(None, "Nothing found")]
        if "class" not in answers:
            return [
                LegendEntry(None, f"{name}: {_short(cell)}") for name, cell in list(answers.items())[:LISTED_VALUES]
            ]
        own = results.rows[self.rows.start : self.rows.stop]
        if len(own) == 1 and not record.task.detector and (index := int(own["class"][0])) != NO_CLASS:
            score = f": {own['score'][0]:.1%}" if answers.get("score") else ""
            return [LegendEntry(index, (answers.get("labels") or results.label(index)) + score)]
        classes = own["class"][self.selection.passes[self.rows.start : self.rows.stop]]
        kinds, totals = np.unique(classes[classes != NO_CLASS], return_counts=True)
        found = sorted(zip(totals.tolist(), kinds.tolist(), strict=True), key=lambda pair: -pair[0])[:LISTED_CLASSES]
        entries = [LegendEntry(index, f"{results.label(index)} ×{total:,}") for total, index in found]
        return entries or [LegendEntry(None, "Nothing found")]

    @property
    def card(self) -> GalleryCard:
        held = len(self.selection.samples_beside(self.rows[0])) if self.place else 1
        badge = count(held, next(iter(self.place))) if held > 1 and "time" not in list(self.place)[:1] else ""
        return GalleryCard(self.name, ", ".join(entry.text for entry in self.legend), badge, self.picture)


def _short(cell: str) -> str:
    try:
        return f"{float(cell):.5g}"
    except ValueError:
        return cell[:80]
