"""What a conversion showed."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, TypeAlias

from trtstudio.core.evaluation import Evaluation
from trtstudio.core.findings import Change, Head, Inspection
from trtstudio.core.options import Int8Recipe, Options, Overflow, Precision
from trtstudio.core.scaling import ScalingDoubt
from trtstudio.runtime.manifest import OwnFile
from trtstudio.runtime.outcome import Outcome, OutputError
from trtstudio.runtime.spec import Array, Arrays, Detection, ExportSpec

# "within_budget": answers may differ from the original's; the accuracy on held-out labels is within the budget.
Verdict: TypeAlias = Literal["built", "checked", "verified", "within_budget", "inconclusive", "mismatch"]
EnginePrecision: TypeAlias = Literal["fp32", "fp16", "mixed", "mixed_bf16", "bf16", "int8"]
SampleKind: TypeAlias = Literal["generated", "pictures", "frames", "pages", "tiles", "rows", "windows", "arrays"]
TrialOutcome: TypeAlias = Literal["kept", "no_faster", "slower", "different", "refused", "out_of_time"]
PRECISION_TITLES = {
    "fp32": "FP32",
    "fp16": "FP16",
    "mixed": "FP16 with some FP32",
    "mixed_bf16": "FP16 with some BF16",
    "bf16": "BF16",
    "int8": "INT8",
}
_OVERFLOWS: dict[EnginePrecision, Overflow] = {"mixed": "fp32", "mixed_bf16": "bf16"}


@dataclass(frozen=True)
class Comparison:
    outcome: Outcome
    device: str  # where the candidate ran
    on_gpu: bool  # the engine itself ran, not its ONNX graph
    tolerance: float
    outputs: tuple[OutputError, ...]
    remark: str = ""
    full_batch: int = 0  # the larger batch in which the samples ran again; a failure with one was in that batch alone

    @property
    def verdict(self) -> Verdict:
        if self.outcome == "passed":
            return "verified" if self.on_gpu else "checked"
        return "mismatch" if self.outcome == "failed" else "inconclusive"

    @property
    def error(self) -> float | None:
        errors = [output.error for output in self.outputs if output.error is not None]
        return max(errors) if errors and len(errors) == len(self.outputs) else None


@dataclass(frozen=True)
class Timing:
    library: str  # such as "TensorRT" or "ONNX Runtime 1.30"
    device: str
    precision: EnginePrecision
    batch: int
    copies: bool  # host array to host array
    median_ms: float
    p95_ms: float
    runs: int
    steady: bool
    memory_bytes: int | None = None  # on `device`
    segment: int | None = None  # from 1, where only that segment was timed
    method: str = ""  # how a framework was made faster, such as "a CUDA graph"

    @property
    def on_gpu(self) -> bool:
        return not self.device.startswith("CPU")

    @property
    def label(self) -> str:
        if self.segment:
            return f"Segment {self.segment}: {self.library}"
        return f"{self.library} {PRECISION_TITLES[self.precision]}" + f" with {self.method}" * bool(self.method)

    @property
    def per_second(self) -> float:
        return 1000 * self.batch / self.median_ms


@dataclass(frozen=True)
class CandidateAccuracy:
    """On the held-out samples. A point is 0.01 of a share, or 1% of the original's MAE."""

    value: float  # the task's main figure
    drop: float  # points that it is worse than the original's; below 0 where it is better
    low: float  # the drop's paired 95% interval
    high: float
    within_budget: bool  # by `drop`
    too_few: bool  # the interval reaches to both sides of the budget
    device: str
    on_gpu: bool  # or else it is an estimate: the graph on the CPU, with the engine's rounding


@dataclass(frozen=True)
class AccuracyBudget:
    """What every candidate's accuracy was held to."""

    figure: str  # a key of FIGURE_TITLES
    original: float
    max_drop: float
    held_out: int  # samples that neither calibration nor the search for layers saw
    doubt: str = ""  # why this accuracy cannot excuse answers that differ


@dataclass(frozen=True)
class Candidate:
    """One precision that was tried."""

    precision: EnginePrecision
    engine_bytes: int = 0
    comparison: Comparison | None = None
    timing: Timing | None = None
    fp32_nodes: tuple[str, ...] = ()  # source nodes that a mixed engine keeps in FP32
    remark: str = ""  # why it was not built, or not kept
    accuracy: CandidateAccuracy | None = None  # where there was labelled data
    fp16_nodes: tuple[str, ...] = ()  # source nodes that an INT8 engine gives back to FP16, the most sensitive first
    int8_recipe: Int8Recipe | None = None
    bf16_nodes: tuple[str, ...] = ()  # source nodes that an FP16 engine runs in BF16
    rewrites: tuple[str, ...] = ()  # the names of those for speed that changed its graph

    @property
    def is_plain_fp32(self) -> bool:
        """Any other engine's export holds the plain FP32 graphs too, to fall back on."""
        return self.precision == "fp32" and not self.rewrites

    @property
    def title(self) -> str:
        """It tells the candidates of one conversion apart."""
        layers = len(self.int8_recipe.fp16_layers) if self.int8_recipe else 0
        return PRECISION_TITLES[self.precision] + (f" with {layers} layer{'s' * (layers > 1)} in FP16" * (layers > 0))

    def picked(self, options: Options) -> Options:
        """The options that convert to this candidate. To pick one over the budget is to widen the budget."""
        drop = math.ceil(self.accuracy.drop * 10) / 10 if self.accuracy else 0.0
        precision: Precision = "fp16" if self.precision == "mixed" or self.precision == "mixed_bf16" else self.precision
        options = replace(options, precision=precision, overflow=_OVERFLOWS.get(self.precision, "auto"))
        return replace(options, int8_recipe=self.int8_recipe, max_drop=max(options.max_drop, drop))


@dataclass(frozen=True)
class SearchTrial:
    """One other way to build the engine that was kept."""

    title: str
    outcome: TrialOutcome
    speed_ups: tuple[float, ...] = ()  # over the best engine until then, for each of the search's `sizes`


@dataclass(frozen=True)
class SpeedSearch:
    """What "Take longer, run faster" tried. Its timings run from host arrays to host arrays."""

    device: str
    seconds: float
    allowed_seconds: float
    sizes: tuple[str, ...]  # of the inputs that were timed, such as "batch 32"
    trials: tuple[SearchTrial, ...]

    @property
    def speed_ups(self) -> list[float]:
        """Over the engine without a search, for each of `sizes`. Empty where nothing was kept."""
        kept = (trial.speed_ups for trial in self.trials if trial.outcome == "kept")
        return [math.prod(ratios) for ratios in zip(*kept, strict=True)]


@dataclass(frozen=True)
class LayerTime:
    name: str
    nodes: tuple[str, ...]  # source nodes; several where TensorRT fused them
    milliseconds: float


@dataclass(frozen=True)
class Reference:
    """What the answers were compared with, and on which inputs."""

    name: str
    independent: bool  # False: the reader's own FP32 graph, so the reading itself had no check
    samples: int
    sample_kind: SampleKind
    remark: str = ""
    available: int | None = 0  # samples that the user's data holds; None where it has more than were counted


@dataclass(frozen=True)
class Results:
    verdict: Verdict
    reference: Reference
    candidates: tuple[Candidate, ...]
    chosen: int
    original: Timing | None = None  # at its fastest on the GPU; on the CPU only where it ran on none
    segment_times: tuple[Timing, ...] = ()
    layer_times: tuple[LayerTime, ...] = ()
    sweep: tuple[Timing, ...] = ()  # by batch size, where the batch is a range
    node_errors: dict[str, float] = field(default_factory=dict)  # by source node, where they were traced
    diverges_at: str | None = None
    changes: tuple[Change, ...] = ()
    remarks: tuple[str, ...] = ()
    scaling_doubt: ScalingDoubt | None = None  # its text is the first of the remarks
    budget: AccuracyBudget | None = None
    reproduced: Comparison | None = None  # of an engine that is within the budget with its own graph, on a later GPU
    other_originals: tuple[Timing, ...] = ()  # on the CPU, and in slower ways on the GPU
    lacks_gpu_peer: bool = False  # only the CPU ran the original, and adding ONNX Runtime for the GPU would mend that
    search: SpeedSearch | None = None

    @property
    def originals(self) -> tuple[Timing, ...]:
        return (*self.other_originals, self.original) if self.original else ()

    @property
    def is_proved(self) -> bool:
        return self.verdict in ("checked", "verified", "within_budget")

    @property
    def engine(self) -> Candidate:
        return self.candidates[self.chosen]

    def with_engine(self, engine: Candidate) -> Results:
        return replace(self, candidates=(*self.candidates[: self.chosen], engine, *self.candidates[self.chosen + 1 :]))


@dataclass(frozen=True)
class SourceFile:
    name: str
    sha256: str
    size: int


@dataclass(frozen=True)
class StoredReference:
    """What reference.npz holds, which may be other inputs than those of the results."""

    reference: Reference
    of_built_graph: bool = False  # the answers are those of the graph that was built, not the original's
    unprovable: str = ""  # why no difference can count as a mismatch
    by_error_alone: bool = False  # for an engine within the budget, whose close answers may go either way
    noise: dict[str, float] = field(default_factory=dict)  # by output: what a quantised original's rounding explains
    passed_on: str = ""  # the GPU on which this engine passed them too, where the verdict rests on the user's samples


@dataclass(frozen=True)
class Manifest:
    format_version: int
    name: str
    created: str  # ISO 8601
    sources: tuple[SourceFile, ...]
    options: Options
    export_spec: ExportSpec
    versions: dict[str, str]
    results: Results
    verified_on: tuple[str, ...] = ()
    heads: tuple[Head, ...] = ()  # to decode the baseline graph's outputs
    stored: StoredReference | None = None  # None where the samples are private and no input can be made up
    files: tuple[OwnFile, ...] = ()  # all that we wrote, but for the manifest
    id: str = ""  # under which this computer remembers where the source files are

    @property
    def mismatch_accepted(self) -> bool:
        return self.results.verdict == "mismatch" and self.options.accept_mismatch


@dataclass(frozen=True)
class Export:
    """An export folder, read back."""

    folder: Path
    manifest: Manifest
    inspection: Inspection
    left_out: tuple[str, ...] = ()  # why the job could not use some samples; their names are never stored
    evaluation: Evaluation | None = None  # the latest


@dataclass(frozen=True)
class Answer:
    """What one model gave for one input file."""

    device: str
    outputs: Arrays
    detections: tuple[Detection, ...] | None = None
    library: str = ""  # where the original answered
    precision: EnginePrecision | None = None  # where an export answered beside its original

    @property
    def label(self) -> str:
        if self.precision is None:
            return f"{self.library} on the {self.device}" if self.library else self.device
        title = PRECISION_TITLES[self.precision]
        return "The converted model, on the CPU" if self.device == "CPU" else f"{title} engine on the {self.device}"


@dataclass(frozen=True)
class SampleComparison:
    """One of the user's samples through the original and through the export."""

    file: Path
    image: Array | None  # uint8, H x W x 3, in the pixels that boxes refer to
    original: Answer
    converted: Answer
    comparison: Comparison


@dataclass(frozen=True)
class Finding:
    """One line of the doctor's report."""

    topic: str
    status: Literal["ok", "note", "problem"]
    text: str
    remedy: str = ""
    component: str = ""  # a key of COMPONENTS, where adding that is the remedy


COMPONENTS = {
    "tensorrt": "TensorRT for this computer",
    "classic": "Classic TensorRT",
    "tensorflow": "TensorFlow",
    "pytorch": "PyTorch",
    "ultralytics": "Ultralytics",
    "onnxruntime-gpu": "ONNX Runtime for the GPU",
}
