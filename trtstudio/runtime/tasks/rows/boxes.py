"""A detector's table: a row for each box."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence

from ...box_columns import columns_of, extra_cells
from ...cells import text_cell
from ...images import Placement
from ...masks import numbered
from ...placing import find_detections
from ...prediction import Prediction
from ...spec import Arrays, Detection, ObjectMask
from .base import SampleRows, Tabulator, class_key

_ONLY_IN_THE_TABLE = "A picture that is too large to be held whole gets no file of masks. The table has each object's."


class BoxTabulator(Tabulator):
    """`score_threshold` may lie above the one that the model runs with."""

    def prepare(self) -> Iterable[str]:
        self._class_cells = functools.cache(lambda index: (f"{index},{text_cell(self.label(index))}", class_key(index)))
        if not (detector := self.task.detector):
            return super().prepare()
        columns = columns_of(detector)
        self._no_box, self._has_extras = ("," * (len(columns) - 1),), bool(detector.extras)
        self._has_masks = bool(detector.mask_coefficients)
        return columns

    def rows(self, samples: Sequence[Prediction]) -> list[SampleRows]:
        return list(map(self._rows, samples)) if self.task.detector else super().rows(samples)

    def after_regions(self, counts: Mapping[str, int]) -> SampleRows:
        return SampleRows(self.columns, () if counts else self._no_box, counts, self._no_box)

    def _rows(self, sample: Prediction) -> SampleRows:
        least = self.score_threshold or 0
        counts: dict[str, int] = {}
        lines, candidates, masks = [], [], []
        for found in self._in_arrays(sample) if sample.detections is None else sample.detections:
            cells, key = self._class_cells(found.class_id)
            line = "%s,%.6g,%.2f,%.2f,%.2f,%.2f" % (cells, found.score, *found.box)  # noqa: UP031
            candidates.append(line := line + extra_cells(found) if self._has_extras else line)
            if found.score > least:
                lines.append(line)
                counts[key] = counts.get(key, 0) + 1
                if found.mask:
                    masks.append(found.mask)
        if sample.region:
            rows = SampleRows(self.columns, lines, counts, candidates)
        else:
            rows = SampleRows(self.columns, lines or self._no_box, counts, candidates or self._no_box)
        return rows._replace(masks=self._numbered(sample, masks)) if self._has_masks else rows

    def _numbered(self, sample: Prediction, masks: list[ObjectMask]) -> Arrays:
        if sample.region and sample.region[2:] != sample.size:
            self.remarks[_ONLY_IN_THE_TABLE] = None
            return {}
        return {"": numbered(masks, sample.size or self._input_size)}

    @property
    def _input_size(self) -> tuple[int, int]:
        image = self.export_spec.image
        return (image.width, image.height) if image else (1, 1)

    def _in_arrays(self, sample: Prediction) -> tuple[Detection, ...]:
        """An array is the model's input itself."""
        return find_detections(sample.outputs, self.task, Placement(0, 0, *self._input_size), self._input_size) or ()
