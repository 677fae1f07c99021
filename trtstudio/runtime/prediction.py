"""What goes through a run: the user's files, their images, and the model's answers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import Literal, NamedTuple, TypeAlias

from .errors import UserError
from .images import Placement
from .spec import Array, Arrays, Detection

# Where a sample lies in its file, by column, such as frame and time, page, or row.
Place: TypeAlias = Mapping[str, int | float]


class InputFile(NamedTuple):
    """Strings, since a run may list millions."""

    name: str  # relative to the folder that was given, with forward slashes; no two in a run have the same
    location: str
    in_folder: bool = False  # the user did not name it
    problem: str = ""  # why it cannot be opened
    size: int = -1  # with `modified`, as they were before it was read; -1 where they were not looked up
    modified: int = -1

    @property
    def path(self) -> Path:
        return Path(self.location)


Sampling = Literal["grey", "4:4:4", "4:2:2", "4:2:0", "nv12"]


class Jpeg(NamedTuple):
    """A plain JPEG that is still to be decoded. Its size is that of the stored rows, before they are turned."""

    name: str
    data: bytes
    width: int
    height: int
    orientation: int  # as in EXIF
    sampling: Sampling | None  # None where it does not suit the GPU


class Yuv(NamedTuple):
    """The colours that go with a plane of luma. A JPEG's are two more planes, each laid out as that one is."""

    address: int
    matrix: Literal["bt601", "bt709", "bt2020"]
    full_range: bool
    sampling: Sampling = "nv12"


class DeviceImage(NamedTuple):
    """An image in the GPU's memory: interleaved RGB or grey, or the luma that goes with `chroma`."""

    address: int
    width: int
    height: int
    pitch: int  # bytes from row to row
    channels: int = 3
    orientation: int = 1  # as in EXIF
    chroma: Yuv | None = None
    is_float: bool = False
    stream: int = 0  # in which it is still being written


# An array is upright, H x W x C, and uint8 or else float32 with its white at 255.
Image: TypeAlias = "Array | Jpeg | DeviceImage"


def upright_size(image: Image) -> tuple[int, int]:
    """Width and height."""
    if isinstance(image, (Jpeg, DeviceImage)):
        return (image.height, image.width) if image.orientation > 4 else (image.width, image.height)
    return image.shape[1], image.shape[0]


class Frame(NamedTuple):
    file: InputFile
    image: Image
    place: Place = MappingProxyType({})


class ImageRegion(NamedTuple):
    left: int
    top: int
    width: int
    height: int


@dataclass(slots=True)
class Prediction:
    """The answer for one sample, or for one region of a tiled image."""

    source: InputFile
    outputs: Arrays  # with their batch axis, which has several rows where one array file holds several samples
    detections: tuple[Detection, ...] | None = None
    place: Place = field(default_factory=dict)
    size: tuple[int, int] | None = None  # the whole image's width and height
    placement: Placement | None = None  # of the model's input on that image
    region: ImageRegion | None = None  # the part of a tiled image that this answers for
    masks: dict[str, Array] | None = None  # the region's; `Segmentation.masks` gives a whole image's
    carried: Mapping[str, str] = field(default_factory=dict)  # a table's own columns
    pixels: Array | None = None  # a live frame, which cannot be read again

    @property
    def file(self) -> Path:
        return self.source.path


@dataclass(frozen=True)
class Skipped:
    """An input, or a part of one, that has no answer."""

    source: InputFile
    error: UserError
    stray: bool = False  # it only lay in a folder, and is of no kind that the model takes


Answered: TypeAlias = Prediction | Skipped
