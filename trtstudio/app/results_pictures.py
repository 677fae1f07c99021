"""Reads a picture, a frame or a page for the eye, with its mask and boxes.

`render` is called in a child process. It alone loads the decoders, which are heavy and may crash on a damaged file.
"""

from __future__ import annotations

import csv
import functools
import glob
import io
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from trtstudio.core.errors import UserError
from trtstudio.core.run_record import side_name
from trtstudio.runtime.box_columns import detection_in
from trtstudio.runtime.data_kinds import kind_by_name
from trtstudio.runtime.spec import Array, Detection

if TYPE_CHECKING:
    from trtstudio.runtime.datasets.video.reader import VideoReader

Region: TypeAlias = tuple[int, int, int, int]  # left, top, width and height
csv.field_size_limit(2**31 - 1)  # a cell may hold an object's mask
NO_BOXES = np.empty((0, 6), np.float32)
KEPT_FOR_THUMBNAIL, THUMBNAIL_SIDE = 200, 500
MAX_DETAILED = 5000


class BoxRows(NamedTuple):
    """Where a sample's boxes are in a table."""

    table: Path
    start: int
    end: int
    columns: tuple[int, ...]  # of left, top, right, bottom, class and score
    tiles: bool = False  # each is a tile, with its class
    answers: tuple[str, ...] = ()  # the table's last columns, where a box has a mask, points or an angle


class PictureRequest(NamedTuple):
    location: str
    place: tuple[tuple[str, str], ...] = ()  # the row's cells that say where in the file
    level: int = 0
    channels: tuple[int, ...] = ()
    masks: tuple[Path, str] | None = None  # their folder, and the file's name in the results
    boxes: BoxRows | None = None
    version: object = None  # what else would make it another picture
    side: int = 0
    region: Region | None = None


class Rendering(NamedTuple):
    rgb: Array
    size: tuple[int, int]  # of the whole picture
    region: Region  # of it, that `rgb` and `mask` show
    mask: Array | None = None  # uint8
    boxes: Array = NO_BOXES  # left, top, right, bottom, class and score; the best first
    tiled: bool = False
    details: Sequence[Detection] = ()  # of the first boxes, where they have masks, points or angles


def render(request: PictureRequest) -> Rendering:
    path = Path(request.location)
    try:
        rgb, size = _pixels(path, request)
    except FileNotFoundError:
        raise UserError(f"{path} is not there any more, so it cannot be shown. Its results are kept.") from None
    except OSError as error:
        raise UserError(f"{path.name} cannot be read: {error.strerror or error}.") from None
    region, boxes = request.region or (0, 0, *size), request.boxes
    mask = _mask(*request.masks, dict(request.place), region, rgb.shape[1]) if request.masks else None
    most = KEPT_FOR_THUMBNAIL if request.side <= THUMBNAIL_SIDE else None
    found, details = _boxes(boxes, most) if boxes and not request.region else (NO_BOXES, [])
    return Rendering(np.ascontiguousarray(rgb), size, region, mask, found, bool(boxes and boxes.tiles), details)


def _pixels(path: Path, request: PictureRequest) -> tuple[Array, tuple[int, int]]:
    from PIL import Image

    from trtstudio.runtime import views
    from trtstudio.runtime.jpeg import plain_jpeg
    from trtstudio.runtime.prediction import ImageRegion, upright_size

    place, region = dict(request.place), request.region and ImageRegion(*request.region)
    if kind_by_name(path.name) == "video":
        image = Image.fromarray(_video(path, path.stat().st_mtime_ns).pixels_at(float(place.get("time", 0))))
        size = image.size
        if region:
            image = image.crop((region.left, region.top, region.left + region.width, region.top + region.height))
        image.thumbnail((request.side, request.side), Image.Resampling.BILINEAR)
        return np.asarray(image), size
    page = int(place.get("page", place.get("frame", 0)))
    rgb = views.read_view(path, request.side, region, page, request.level, request.channels)
    jpeg = path.suffix.lower() in (".jpg", ".jpeg") and plain_jpeg(path.name, path.read_bytes())  # spares decoding it
    return rgb, upright_size(jpeg) if jpeg else views.view_size(path, page, request.level)


@functools.lru_cache(maxsize=2)
def _video(path: Path, _changed: int) -> VideoReader:
    from trtstudio.runtime.datasets.video.reader import VideoReader

    return VideoReader(path)


def _boxes(rows: BoxRows, most: int | None) -> tuple[Array, list[Detection]]:
    with rows.table.open("rb") as stream:
        stream.seek(rows.start)
        text = io.StringIO(stream.read(rows.end - rows.start).decode(errors="replace"), newline="")
    table = [cells for cells in csv.reader(text) if all(cells[at] for at in rows.columns)]
    boxes = np.array([[cells[at] for at in rows.columns] for cells in table], np.float32).reshape(-1, 6)
    order = np.argsort(-boxes[:, 5], kind="stable")[:most]
    detailed = (table[at][-len(rows.answers) :] for at in order[: MAX_DETAILED * bool(rows.answers)])
    return boxes[order], [detection_in(dict(zip(rows.answers, cells, strict=True))) for cells in detailed]


def _mask(folder: Path, name: str, place: dict[str, str], region: Region, width: int) -> Array | None:
    """Classes that may overlap have a file each, and are laid over one another."""
    for suffix, read in ((".png", _plain_mask), (".tif", _tiled_mask)):
        if (path := folder / side_name(name, suffix, place)).is_file():
            return read(path, region, width)
        start = folder / side_name(name, "", place, "_").removesuffix("_").removeprefix("/")
        merged = None
        for path in sorted(map(Path, glob.glob(f"{glob.escape(str(start))}{'' if place else '/'}*{suffix}"))):  # noqa: PTH207
            mask, index = read(path, region, width), path.stem.rpartition(".")[2].rpartition("-")[2]
            if not index.isdecimal():
                return mask
            merged = np.where(mask, np.uint8(int(index) % 256 or 255), 0 if merged is None else merged).astype(np.uint8)
        if merged is not None:
            return merged
    return None


def _plain_mask(path: Path, region: Region, width: int) -> Array:
    from trtstudio.runtime.pages.pictures import open_header

    left, top, across, down = region
    with path.open("rb") as stream:
        mask = np.asarray(open_header(stream, path.name))
    step = max(across // width, 1)
    return np.ascontiguousarray(mask[top : top + down : step, left : left + across : step], np.uint8)


def _tiled_mask(path: Path, region: Region, width: int) -> Array:
    """Only the tiles that the region touches are read, from the smallest level that is fine enough."""
    import tifffile

    with tifffile.TiffFile(path) as file:
        pages: list[Any] = [level.keyframe for level in file.series[0].levels]
        page = [own for own in pages if own is pages[0] or region[2] * own.imagewidth >= width * pages[0].imagewidth][
            -1
        ]
        scale, side = page.imagewidth / pages[0].imagewidth, page.tilewidth
        height = max(round(width * region[3] / region[2]), 1)
        columns, rows = (
            ((start + (np.arange(count) + 0.5) * length / count) * scale).astype(int).clip(0, most - 1)
            for start, length, count, most in (
                (region[0], region[2], width, page.imagewidth),
                (region[1], region[3], height, page.imagelength),
            )
        )
        mask, across = np.zeros((height, width), np.uint8), -(-page.imagewidth // side)
        for line, down in _by_tile(rows, side):
            for column, along in _by_tile(columns, side):
                number = line * across + column
                file.filehandle.seek(page.dataoffsets[number])
                tile = page.decode(file.filehandle.read(page.databytecounts[number]), number)[0].reshape(side, side)
                mask[down, along] = tile[rows[down, None] % side, columns[along] % side]
    return mask


def _by_tile(pixels: Array, side: int) -> list[tuple[int, slice]]:
    tiles, starts, counts = np.unique(pixels // side, return_index=True, return_counts=True)
    return [(tile, slice(start, start + count)) for tile, start, count in zip(tiles, starts, counts, strict=True)]
