"""The jobs that a worker does, each typed by its result, and the ways in which one can fail."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, Literal, TypeAlias, TypeVar, get_args

from trtstudio.core.drops import DataSurvey, SortedDrop
from trtstudio.core.evaluation import EvaluationOutcome
from trtstudio.core.events import Stage
from trtstudio.core.findings import Inspection, Question
from trtstudio.core.found_data import FoundData
from trtstudio.core.label_answers import LabelAnswers
from trtstudio.core.options import Machine, Options
from trtstudio.core.results import Export, Finding, SampleComparison
from trtstudio.core.run_record import RowFilter
from trtstudio.core.scaling import ScalingSearch
from trtstudio.runtime.data_options import DataOptions
from trtstudio.runtime.spec import ExportSpec

Result = TypeVar("Result")
JobPhase: TypeAlias = Literal["opening", "checking", "converting", "measuring", "adding"]


@dataclass(frozen=True)
class JobKind:
    handler: str  # "module:function" under trtstudio, loaded only in the worker
    # Each runs one job at a time, so engines never meet.
    lane: Literal["engines", "checks", "files", "results", "downloads"]
    phase: JobPhase | None = None  # of the model that it works on
    retries: bool = False  # after a crash, other options are proposed
    by_fields: bool = False  # the handler takes the job's fields, not the job


class Job(Generic[Result]):
    @property
    def kind(self) -> JobKind:
        return KINDS[type(self)]

    @property
    def result_type(self) -> object:
        return get_args(vars(type(self))["__orig_bases__"][0])[0]


@dataclass(frozen=True)
class SortDrop(Job[SortedDrop]):
    paths: tuple[Path, ...]


@dataclass(frozen=True)
class SurveyData(Job[DataSurvey]):
    """The model need not be converted: `export_spec` only has to say what it takes."""

    paths: tuple[Path, ...]
    export_spec: ExportSpec
    data: DataOptions


@dataclass(frozen=True)
class Check(Job[Inspection]):
    files: tuple[Path, ...]
    options: Options = Options()


@dataclass(frozen=True)
class Convert(Job[Export]):
    files: tuple[Path, ...]
    destination: Path
    options: Options = Options()
    overwrite: bool = False
    draft: bool = False  # keep a mismatch too, so that it can be looked at; CopyExport still refuses it


@dataclass(frozen=True)
class CopyExport(Job[Path]):
    folder: Path
    destination: Path
    overwrite: bool = False
    accept_mismatch: bool = False
    triton: bool = False  # write a Triton model repository instead


@dataclass(frozen=True)
class OpenExport(Job[Export]):
    folder: Path


@dataclass(frozen=True)
class Verify(Job[Export]):
    folder: Path
    machine: Machine = Machine()
    samples: tuple[Path, ...] = ()  # files, or folders of them
    data: DataOptions = DataOptions()


@dataclass(frozen=True)
class Bench(Job[Export]):
    folder: Path
    machine: Machine = Machine()
    samples: tuple[Path, ...] = ()  # files, or folders of them
    data: DataOptions = DataOptions()


@dataclass(frozen=True)
class RunOutcome:
    """The counts are of the whole results, with those of earlier runs into the same place."""

    files: int
    samples: int
    skipped: int  # files, whole or in part
    remarks: tuple[str, ...] = ()
    question: Question | None = None  # whose answer would let some of the skipped files be used


@dataclass(frozen=True)
class RunExport(Job[RunOutcome]):
    """Run files and then, if there is one, a camera or a stream. It sends RunProgress and LiveFrame.

    `destination` goes by its ending: .npz; .csv or .xlsx; or else a results folder (core/run_record.py). The same job
    again goes on where it stopped, so Pause is Cancel. Cancel ends a camera or a stream well, with an outcome.

    Where no file can be used for want of an option, the Failure has a question of the kind "white_level" or "data".
    The same job with that field of `options` set goes on in the same folder.
    """

    folder: Path
    inputs: tuple[Path, ...]
    cpu: bool = False
    destination: Path | None = None
    machine: Machine = Machine()
    overwrite: bool = False  # start anew, in the place of earlier results
    options: DataOptions = DataOptions()
    live: str = field(default="", repr=False, metadata={"secret": True})  # a camera's number, or a stream's address
    all_gpus: bool = False
    draw: bool = False
    score_floor: float | None = None  # a detector's boxes over it go to candidates.csv
    printing: Literal["text", "json"] | None = None  # send Printed, where there is no table


@dataclass(frozen=True)
class RunPart(Job[int]):
    """One of `count` parts of a run (results/parts.py), from 0. It sends RunProgress, and gives its samples."""

    run: RunExport
    folder: Path  # that all the parts share
    number: int
    count: int


@dataclass(frozen=True)
class SaveResults(Job[Path]):
    """Work on a results folder, with no model. It sends Progress, and gives `destination`, or else drawn/.

    A table can be saved while the run goes on, and holds the rows so far. Drawing needs the run to have stopped.
    """

    folder: Path
    destination: Path | None = None  # .csv, .xlsx or, for a detector, COCO .json
    rows: RowFilter = RowFilter()
    draw: bool = False
    overwrite: bool = False


@dataclass(frozen=True)
class Evaluate(Job[EvaluationOutcome]):
    """The engine and then the original, on labelled data. The export keeps the figures, as `Export.evaluation`.

    Each side sends StageStarted("run", "the engine" or "the original") and then RunProgress. A Failure may have a
    question: one of the kind "labels" is answered in `answers` or, for the subject "labels", in `labels`.
    """

    folder: Path
    data: Path
    labels: Path | None = None  # None looks in and beside the data
    cpu: bool | None = False  # estimate the engine's side; None does so where no GPU is usable
    answers: LabelAnswers = LabelAnswers()
    options: DataOptions = DataOptions()
    machine: Machine = Machine()
    destination: Path | None = None  # as SaveEvaluation's
    overwrite: bool = False


@dataclass(frozen=True)
class SaveEvaluation(Job[Path]):
    """Write a folder with the report, its pictures, tables and plots. It gives the page."""

    outcome: EvaluationOutcome
    destination: Path
    overwrite: bool = False


@dataclass(frozen=True)
class TryOut(Job[tuple[SampleComparison, ...]]):
    """With no usable GPU the export's ONNX graph answers, and its label says so."""

    folder: Path
    inputs: tuple[Path, ...]
    machine: Machine = Machine()
    white_level: float | None = None
    data: DataOptions = DataOptions()


@dataclass(frozen=True)
class CompareSample(Job[tuple[SampleComparison, ...]]):
    """As TryOut, for the one sample of a file that a row of results is about."""

    folder: Path
    file: Path
    place: dict[str, float]  # the row's place columns; in a tiled image, also the `x` and `y` of a pixel
    options: DataOptions = DataOptions()
    machine: Machine = Machine()


@dataclass(frozen=True)
class CompareScalings(Job[ScalingSearch]):
    """The original under every scaling, on the options' labelled data or else their samples. It sends Progress."""

    files: tuple[Path, ...]
    options: Options


@dataclass(frozen=True)
class LookAtData(Job[FoundData]):
    paths: tuple[Path, ...]
    export_spec: ExportSpec | None = None
    options: DataOptions = DataOptions()


@dataclass(frozen=True)
class SaveProblem(Job[Path]):
    """Write the failed part around a source node as a small ONNX file, with its error and versions."""

    files: tuple[Path, ...]
    options: Options
    node: str
    destination: Path


@dataclass(frozen=True)
class Doctor(Job[tuple[Finding, ...]]):
    machine: Machine = Machine()


@dataclass(frozen=True)
class AddComponent(Job[str]):
    """Install one of COMPONENTS. It gives a sentence on what was done."""

    component: str

    @property
    def changes_the_app(self) -> bool:
        """These come with a set-up. The others have environments of their own, which are made whole or not at all."""
        return self.component in ("tensorrt", "classic", "tensorflow")


@dataclass(frozen=True)
class Downloaded:
    location: str  # the folder or file on this computer; a Path would be cut to its name, as it is none of the job's


@dataclass(frozen=True)
class Download(Job[Downloaded]):
    """A model from Hugging Face, by its name or its page's address. It sends Progress."""

    name: str


@dataclass(frozen=True)
class PackJob(Job[Path]):
    """List the files that a job on another computer needs. `folder` is its ticket's."""

    folder: Path
    computer: str


@dataclass(frozen=True)
class LandJob(Job[Path]):
    """Put what such a job has sent back in its place."""

    folder: Path


KINDS: dict[type[Job[Any]], JobKind] = {
    SortDrop: JobKind("pipeline.sort_drop:sort_drop", "files", by_fields=True),
    SurveyData: JobKind("pipeline.survey_data:survey_data", "files"),
    Check: JobKind("pipeline.check:check", "checks", "checking", retries=True),
    Convert: JobKind("pipeline.convert:convert", "engines", "converting", retries=True),
    CopyExport: JobKind("pipeline.copy_export:copy_export", "files"),
    OpenExport: JobKind("export.folder:read_export", "files", "opening", by_fields=True),
    Verify: JobKind("pipeline.verify_export:verify", "engines", "measuring"),
    Bench: JobKind("pipeline.verify_export:bench", "engines", "measuring"),
    RunExport: JobKind("pipeline.run:run", "engines"),
    RunPart: JobKind("pipeline.run:run_part", "engines"),
    SaveResults: JobKind("pipeline.save_results:save_results", "results"),
    Evaluate: JobKind("pipeline.evaluate:evaluate", "engines"),
    SaveEvaluation: JobKind("export.accuracy_folder:save_evaluation", "results", by_fields=True),
    TryOut: JobKind("pipeline.try_out:try_out", "engines"),
    CompareSample: JobKind("pipeline.compare_sample:compare_sample", "engines"),
    CompareScalings: JobKind("pipeline.scaling:compare_scalings", "checks"),
    LookAtData: JobKind("pipeline.look_at_data:look_at_data", "files"),
    SaveProblem: JobKind("pipeline.check:save_failed_part", "checks"),
    AddComponent: JobKind("doctor.components:add", "engines", "adding", by_fields=True),
    Download: JobKind("pipeline.download:fetch", "downloads"),
    PackJob: JobKind("executors.remote.packing:pack", "files", by_fields=True),
    LandJob: JobKind("executors.remote.landing:land", "files", by_fields=True),
    Doctor: JobKind("doctor.checks:examine", "engines", by_fields=True),
}


@dataclass(frozen=True)
class Failure:
    kind: Literal["refused", "bug", "not_started", "crashed", "out_of_memory", "cancelled"]
    message: str
    stage: Stage | None = None
    log: Path | None = None
    machine: bool = False  # the doctor can say more
    question: Question | None = None
    retry: Options | None = None  # settings that may fit
    retry_changes: Literal["batch", "timing", "precision"] | None = None


BUG = Failure(
    "bug", "TRT Studio met a fault of its own. Your files are unchanged. Please report it, and include the log."
)
CANCELLED = Failure("cancelled", "Cancelled. Nothing was changed.")
RUN_STOPPED = Failure("cancelled", "Stopped. The results so far are kept, and the same run goes on from there.")
