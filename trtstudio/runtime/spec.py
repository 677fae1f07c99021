"""What an export takes and gives, as its manifest records it."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

from .data_options import DataFacts

if TYPE_CHECKING:  # the window needs this module before its first paint, and NumPy only later
    import numpy as np
    from numpy.typing import NDArray

Array: TypeAlias = "NDArray[Any]"
Arrays: TypeAlias = dict[str, Array]
Fit: TypeAlias = Literal["stretch", "letterbox", "crop"]
# The first two are Pillow's, which average all that they shrink. The others read only the four nearest pixels, and
# differ in where they take the points to lie: OpenCV between pixel centres, Darknet between the corner pixels, and
# TensorFlow 1 from the first pixel on.
Resize: TypeAlias = Literal["bilinear", "bicubic", "opencv", "darknet", "tensorflow"]
_CORNERS = (1, 1), (1, -1), (-1, -1), (-1, 1)
ANY_WHITE = float("inf")  # as a white level: the pixels' unit does not matter


class RunnerKind(NamedTuple):
    library: str
    device: Literal["GPU", "CPU"]
    tone: str  # its colour on the drawn graph


# What can run a segment, the most wanted first. Each has an `open_segment` in runners/KIND.py.
RUNNERS = {
    "tensorrt": RunnerKind("TensorRT", "GPU", "green"),
    "onnxruntime": RunnerKind("ONNX Runtime", "CPU", "amber"),
    "tensorflow": RunnerKind("TensorFlow", "CPU", "violet"),
}

# For each kind of task: its class in tasks/KIND.py, which needs NumPy and so is not imported here, and what it gives.
TASKS = {
    "classify": ("Classification", "A class"),
    "detect": ("ObjectDetection", "Boxes around objects"),
    "segment": ("Segmentation", "A mask"),
    "regress": ("Regression", "Measurements"),
    "embed": ("Embedding", "An embedding"),
    "raw": ("RawOutputs", "Plain numbers"),
}
if TYPE_CHECKING:
    RunsOn: TypeAlias = str
    TaskKind: TypeAlias = str
else:  # stored records and the command line take only these
    RunsOn = Literal[tuple(RUNNERS)]
    TaskKind = Literal[tuple(TASKS)]


@dataclass(frozen=True)
class SizeRange:
    """A size that the engine leaves free."""

    min: int
    opt: int
    max: int

    def __str__(self) -> str:
        return f"{self.min}:{self.opt}:{self.max}"


Size: TypeAlias = int | SizeRange


@dataclass(frozen=True)
class TensorSpec:
    """An input or output. `None` is an unknown size or rank; `dtype` is NumPy's name, or "string"."""

    name: str
    dtype: str
    shape: tuple[Size | None, ...] | None

    @property
    def numpy_dtype(self) -> np.dtype[Any]:
        import numpy as np

        return np.dtype(object if self.dtype == "string" else self.dtype)

    @property
    def opt_shape(self) -> tuple[int, ...]:
        return tuple(size.opt if isinstance(size, SizeRange) else size or 0 for size in self.shape or ())


def has_ranges(specs: Iterable[TensorSpec], from_axis: int = 0) -> bool:
    return any(isinstance(size, SizeRange) for spec in specs for size in (spec.shape or ())[from_axis:])


# A graph's inputs and outputs under this prefix are the runtime's business, and are hidden from the user.
OWN_PREFIX = "trtstudio/"
STATE_IN, STATE_OUT = f"{OWN_PREFIX}state_in/", f"{OWN_PREFIX}state_out/"
SEED = TensorSpec(f"{OWN_PREFIX}seed", "int32", (2,))  # any two numbers that are not negative
EVERY_CELL = f"{OWN_PREFIX}every_cell"  # a detector's `candidates` before the best are chosen; downloaded on demand
PROTOTYPES = "prototypes"  # a detector's output, of which each mask is a weighted sum


@dataclass(frozen=True)
class PictureScaling:
    """Each picture's own percentiles become 0 and 1 or, with none, its mean becomes 0 and its deviation 1."""

    percentiles: tuple[float, float] | None = None
    by_channel: bool = False


@dataclass(frozen=True)
class ImagePreprocessing:
    """How an image becomes the model's input: (pixel * scale - mean) / deviation, in the model's channel order.

    With `in_engine`, the export takes uint8 RGB (or grey) as N x H x W x C and does that arithmetic itself.
    `per_picture` comes before it, on the whole picture, and so never in the engine.
    """

    input: str
    height: int
    width: int
    channels: int
    channels_first: bool
    scale: float = 1.0
    mean: tuple[float, ...] = (0.0,)
    deviation: tuple[float, ...] = (1.0,)
    bgr: bool = False
    fit: Fit = "stretch"
    resize: Resize = "bilinear"
    in_engine: bool = False
    white_level: float | None = None  # the value that stands for 255 in an image of more than 8 bits
    depth: int = 0  # pages, for a model that takes volumes
    per_picture: PictureScaling | None = None
    short_side: int = 0  # what the shorter side is scaled to before a crop; a letterbox's is scaled to at most this
    rounds_margin: bool = False  # half of a crop's odd margin is rounded to even, as torchvision does, and not down
    in_corner: bool = False  # a letterboxed image lies at the top left, and not in the middle
    fill: tuple[float, ...] = (127.5,)  # around a letterboxed image: red, green and blue, from 0 to 255
    sees_whole: bool = False  # it learned from whole pictures, and not from parts at their own scale

    @property
    def white(self) -> float | None:
        """The white level to read pictures with."""
        return ANY_WHITE if self.per_picture else self.white_level


@dataclass(frozen=True)
class TextPreprocessing:
    """How a text, or a pair of them, becomes the model's inputs."""

    tokenizer: str  # a file of the export, as the tokenizers library saves it
    ids: str  # the names of the inputs
    mask: str = ""
    type_ids: str = ""
    limit: int = 0  # the most tokens that the model itself reads; 0 where it has no limit
    pad_id: int = 0
    pads: bool = True  # or else padding changes its answers, and a text keeps its own length where the engine allows
    pads_left: bool = False
    prompt: str = ""  # goes before each text
    takes_pairs: bool = False  # one text alone means nothing to it
    by_word: bool = False  # it answers for each token, and a word's answer is its first token's


@dataclass(frozen=True)
class Detector:
    """How a detector's outputs become detections, which `detections.final_boxes` does.

    The export's outputs are the K cells with the best class score, best first: `best` (N x K), `cells`
    (N x K, each one's place among all the heads' cells) and `candidates` (N x K x 4+classes: centre x, centre y,
    width and height as fractions of the input, then every class score).

    `boxes` (N x P x 7) has the best P scores among them, best first, after suppression at `iou_threshold`: left,
    top, right, bottom, score, class, and 1 where the box is kept, 0 where it is suppressed, or 0.5 where the engine's
    rounds ran out. It is exact while the last score is below the threshold and no score above it has a 0.5.

    Where more than K cells of an image pass the threshold, a run also gives `crowd` (N x M x 4+classes), which is
    `candidates` continued until a row does not pass.

    The rows of all three end with the same `extras`: an angle, or points (x and y as fractions of the input, and
    perhaps a score), or the coefficients by which a mask is made from the output `prototypes` (N x M x H x W).
    """

    classes: int
    score_threshold: float = 0.25
    iou_threshold: float = 0.45
    distance_exponent: float | None = None  # None compares by IoU alone
    suppresses: bool = True  # False where the model gives each object once
    across_classes: bool = False  # a box suppresses those of other classes too
    best_class_only: bool = False  # else a box counts once for each class that passes
    clipped: bool = False  # to the picture, after suppression
    max_boxes: int | None = None  # of one picture
    of_picture: bool = False  # the fractions are of the picture itself, without a letterbox's margins
    ranked: bool = False  # the model orders its cells by score, so rounding may move them
    rotated: bool = False  # about the centre, clockwise, in radians; overlap is then ProbIoU
    aspect: float = 1.0  # the input's width over its height, without which fractions cannot be turned
    points: int = 0
    point_values: int = 3
    point_names: tuple[str, ...] = ()
    mask_coefficients: int = 0

    @property
    def extras(self) -> int:
        return self.rotated + self.points * self.point_values + self.mask_coefficients

    @property
    def scores(self) -> slice:
        """Their place in a candidate's row."""
        return slice(4, 4 + self.classes)


@dataclass(frozen=True)
class ClassOutput:
    """An output that chooses among classes, and the form in which it does."""

    name: str
    # Probabilities add up to 1. Independent ones are a sigmoid's, each a yes or no. Indices are the choice itself.
    form: Literal["probabilities", "independent", "logits", "indices"]
    axis: int | None = None  # of the classes; None where each value stands alone
    spatial: bool = False  # the other axes after the batch are an image's or a volume's


@dataclass(frozen=True)
class TaskSpec:
    """What the outputs mean."""

    kind: TaskKind = "raw"
    labels: tuple[str, ...] = ()
    class_outputs: tuple[ClassOutput, ...] = ()
    detector: Detector | None = None


@dataclass(frozen=True)
class State:
    """An array that one run hands to the next. The graph has it as an extra input and output; it starts as zeros."""

    input: TensorSpec
    output: str


@dataclass(frozen=True)
class RotatedBox:
    x: float  # of the centre
    y: float
    width: float
    height: float
    angle: float  # of the width, in degrees clockwise

    @property
    def corners(self) -> list[tuple[float, float]]:
        cos, sin = math.cos(math.radians(self.angle)), math.sin(math.radians(self.angle))
        halves = [(along * self.width / 2, across * self.height / 2) for along, across in _CORNERS]
        return [(self.x + along * cos - across * sin, self.y + along * sin + across * cos) for along, across in halves]

    @property
    def bounds(self) -> tuple[float, float, float, float]:
        across, down = zip(*self.corners, strict=True)
        return min(across), min(down), max(across), max(down)


@dataclass(frozen=True)
class ObjectMask:
    """Which pixels in a window of the image are the object's. Row by row, `runs` of others and its own take turns."""

    left: int
    top: int
    width: int
    height: int
    runs: tuple[int, ...]

    @property
    def area(self) -> int:
        return sum(self.runs[1::2])

    @property
    def window(self) -> tuple[slice, slice]:
        """Its rows and columns, to index the image with."""
        return slice(self.top, self.top + self.height), slice(self.left, self.left + self.width)

    @property
    def pixels(self) -> Array:
        """Of the window, as booleans."""
        import numpy as np

        flat: Array = (np.arange(len(self.runs)) % 2 == 1).repeat(self.runs)
        return flat.reshape(self.height, self.width)


@dataclass(slots=True, unsafe_hash=True)  # a frozen one takes three times as long to make, and a run makes millions
class Detection:
    class_id: int
    label: str
    score: float
    box: tuple[float, float, float, float]  # left, top, right, bottom, in the image's pixels
    points: tuple[tuple[float, ...], ...] = ()  # each one's x and y, and its score if the model gives one
    rotated: RotatedBox | None = None  # `box` is then the upright one around it
    mask: ObjectMask | None = None
    limbs: tuple[tuple[int, int], ...] = ()  # the points that a drawing joins

    @property
    def seen_points(self) -> list[tuple[int, float, float]]:
        """The number, x and y of those that the model takes to be in sight."""
        return [(number, x, y) for number, (x, y, *score) in enumerate(self.points) if min(score, default=1) >= 0.5]

    @property
    def seen_limbs(self) -> list[tuple[tuple[float, float], tuple[float, float]]]:
        seen = {number: (x, y) for number, x, y in self.seen_points}
        return [(seen[one], seen[other]) for one, other in self.limbs if one in seen and other in seen]


@dataclass(frozen=True)
class BuilderChoices:
    """What a search found to be faster. The engine is built with them wherever it is built again."""

    level: int | None = None  # of the builder's optimisation; None is TensorRT's own
    fixed_shapes: tuple[tuple[TensorSpec, ...], ...] = ()  # the inputs of each further profile


@dataclass(frozen=True)
class Segment:
    """One link of the chain. `graph` is an ONNX file or, for TensorFlow, a GraphDef fed at `feeds`."""

    runs_on: RunsOn
    graph: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    engine: str | None = None
    feeds: tuple[str, ...] = ()
    fetches: tuple[str, ...] = ()
    profile: tuple[TensorSpec, ...] = ()  # the inputs with their ranges, for building the engine again
    choices: BuilderChoices = BuilderChoices()

    def __post_init__(self) -> None:
        if any(PurePath(name).name != name for name in (self.graph, self.engine or "")):
            raise ValueError("a segment's files must lie in the export folder itself")


@dataclass(frozen=True)
class ExportSpec:
    """All that the runtime needs from a manifest."""

    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    segments: tuple[Segment, ...]
    batched: bool = False  # axis 0 is a batch on every input and output, and no row affects another
    image: ImagePreprocessing | None = None
    task: TaskSpec = TaskSpec()
    flavour: Literal["rtx", "classic"] = "rtx"
    built_for: str = ""
    states: tuple[State, ...] = ()
    seeded: bool = False  # the graph takes SEED, and computes its noise from that
    data: DataFacts = DataFacts()  # a run's defaults
    text: TextPreprocessing | None = None
