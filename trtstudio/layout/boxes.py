"""Draws one block: a layer with its stack, a closed group, or the frame of an open one."""

from __future__ import annotations

from trtstudio.core.findings import Support
from trtstudio.core.graph import SourceNode, shape_text
from trtstudio.layout.canvas import Canvas, Font, Pen, shortened
from trtstudio.layout.geometry import BODY_PADDING, HEADER, LINE, Rect, row_rect
from trtstudio.layout.marks import Marks
from trtstudio.layout.palette import Palette, Tone, blend
from trtstudio.layout.symbols import draw_support, moved

RADIUS = 6.0
INSET = 9.0
TITLE, ROW, SMALL, TAG = Font(12, bold=True), Font(11), Font(10), Font(10, bold=True)
_CHEVRONS = {False: [(-2, -4), (2, 0), (-2, 4)], True: [(-4, -2), (0, 2), (4, -2)]}


def counted(count: float, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def shapes_text(node: SourceNode) -> str:
    return ", ".join(shape_text(shape).replace("x", "×") for shape in node.shapes[:8] if shape is not None)


class BoxPainter:
    def __init__(self, canvas: Canvas, marks: Marks, palette: Palette) -> None:
        self.canvas, self.marks, self.palette = canvas, marks, palette
        self.blocks = marks.outline.blocks

    def layer(self, index: int, box: Rect) -> None:
        block, facts, palette = self.blocks[index], self.marks.facts, self.palette
        base = block.stack[0]
        # A folded constant has no row of its own, so its problem shows on the layer.
        named = next((name for name in block.constants if name in facts.problems), base.name)
        tone = self.marks.tone(named)
        self.canvas.box(box, RADIUS, palette.box)
        self._header(box, tone, base.op, facts.support.get(named) if tone != "input" else None)
        shapes = next(filter(None, map(shapes_text, reversed(block.stack))), "")
        in_scope = self.blocks[block.parent].subtitle if self.blocks[block.parent].kind == "scope" else ""
        name = base.name.removeprefix(f"{in_scope}/") if in_scope else base.name
        self._body(index, box, name, shapes)
        for row, node in enumerate(block.stack[1:], 1):
            self._stacked_row(row_rect(block, box, row), node, last=row == len(block.stack) - 1)
        self.canvas.box(box, RADIUS, None, self._border(index, tone))
        tags: list[tuple[str, Tone]] = [("first to differ", "red")] if self.marks.diverging[index] else []
        if any(node.name in facts.outputs for node in block.stack):
            tags.append(("output", "input"))
        if self.marks.is_fused(index) and not self.marks.regions[index]:
            tags.append(("fused", "violet"))
        self._tags(box, tags)

    def closed_group(self, index: int, box: Rect) -> None:
        block, palette, tone = self.blocks[index], self.palette, self.marks.tones[index]
        for depth in (2, 1):
            sheet = Rect(box.x + 5 * depth, box.y + 3.5 * depth, box.width - 10 * depth, box.height)
            self.canvas.box(sheet, RADIUS, palette.wash(tone), Pen(palette.line(tone)))
        self.canvas.box(box, RADIUS, palette.box)
        self._header(box, tone, block.title, self.marks.support[index], opened=False)
        inside = (self.blocks[child] for child in block.children[:12])
        contents = ", ".join(dict.fromkeys(child.title or child.stack[0].op for child in inside))
        self._body(index, box, counted(block.layers, "layer"), contents if block.kind == "scope" else block.subtitle)
        self.canvas.box(box, RADIUS, None, self._border(index, tone))
        self._tags(box, self._group_tags(index))

    def frame(self, index: int, box: Rect) -> None:
        palette = self.palette
        paper = blend(palette.border, palette.page, 0.1 if len(self.marks.outline.above(index)) % 2 else 0.2)
        self.canvas.box(box, RADIUS + 2, paper, Pen(palette.border))

    def frame_title(self, index: int, box: Rect) -> None:
        block = self.blocks[index]
        self._header(box, "input", f"{block.title}  ({counted(block.layers, 'layer')})", None, opened=True)
        self._tags(box._replace(height=HEADER / 2), self._group_tags(index))

    def silhouette(self, index: int, box: Rect) -> None:
        """A box from too far away to read."""
        self.canvas.box(box, RADIUS, self.palette.fill(self.marks.tones[index]), Pen(self.palette.border))

    def tag(self, right: float, middle: float, text: str, tone: Tone) -> float:
        """A small pill that ends at `right`. Returns where it starts."""
        width = self.canvas.width(text, TAG) + 12
        pill = Rect(right - width, middle - 7.5, width, 15)
        self.canvas.box(pill, 7.5, self.palette.fill(tone), Pen(self.palette.line(tone)))
        self.canvas.text(pill.centre, text, TAG, self.palette.ink(tone), "middle")
        return pill.x

    def _group_tags(self, index: int) -> list[tuple[str, Tone]]:
        if problems := self.marks.problems[index]:
            return [(counted(problems, "problem"), "red")]
        return [("first to differ", "red")] if self.marks.diverging[index] else []

    def _tags(self, box: Rect, tags: list[tuple[str, Tone]]) -> None:
        right = box.x + box.width - 5
        for text, tone in tags:
            right = self.tag(right, box.y + box.height + (2 if box.height > HEADER else 0), text, tone) - 3

    def _border(self, index: int, tone: Tone) -> Pen:
        if self.marks.problems[index]:
            return Pen(self.palette.fill("red"), 2.0)
        return Pen(self.palette.line(tone), dashed=self.marks.support[index] == "unneeded")

    def _header(self, box: Rect, tone: Tone, title: str, support: Support | None, opened: bool | None = None) -> None:
        fill, ink = self.palette.tones[tone]
        self.canvas.box(box._replace(height=HEADER), RADIUS, fill)
        self.canvas.box(Rect(box.x, box.y + HEADER / 2, box.width, HEADER / 2), 0, fill)
        left, right, middle = box.x + INSET, box.x + box.width - INSET, box.y + HEADER / 2
        if opened is not None:
            self.canvas.shape(moved(_CHEVRONS[opened], (left + 3, middle)), None, Pen(ink, 1.7))
            left += 14
        if support:
            draw_support(self.canvas, (right - 4, middle), support, ink, fill)
            right -= 16
        self.canvas.text((left, middle), shortened(self.canvas, title, TITLE, right - left), TITLE, ink)

    def _body(self, index: int, box: Rect, first: str, second: str) -> None:
        canvas, palette = self.canvas, self.palette
        left, room, middle = box.x + INSET, box.width - 2 * INSET, box.y + HEADER + BODY_PADDING + LINE / 2
        taken = 0.0
        if note := self.marks.note(index):
            canvas.text((left + room, middle), note, TAG, palette.text, "end")
            taken = canvas.width(note, TAG) + 6
        ink = palette.muted if self.marks.support[index] == "unneeded" else palette.text
        canvas.text((left, middle), shortened(canvas, first, ROW, room - taken), ROW, ink)
        if second:
            canvas.text((left, middle + LINE), shortened(canvas, second, SMALL, room), SMALL, palette.muted)

    def _stacked_row(self, row: Rect, node: SourceNode, last: bool) -> None:
        canvas, palette, tone = self.canvas, self.palette, self.marks.tone(node.name)
        fill, ink = palette.tones[tone] if tone == "red" else (palette.wash(tone, 0.24), palette.text)
        canvas.box(row, RADIUS if last else 0, fill)
        if last:
            canvas.box(row._replace(height=row.height / 2), 0, fill)
        canvas.shape([(row.x, row.y), (row.x + row.width, row.y)], None, Pen(palette.wash(tone, 0.45), 0.8))
        middle = row.centre[1]
        canvas.text((row.x + INSET, middle), shortened(canvas, node.op, ROW, row.width - 2 * INSET - 16), ROW, ink)
        if (support := self.marks.facts.support.get(node.name)) and support != "supported":
            draw_support(canvas, (row.x + row.width - INSET - 4, middle), support, ink, fill)
