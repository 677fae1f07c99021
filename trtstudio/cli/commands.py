"""The commands. Results go to standard output; progress and messages go to standard error."""

import contextlib
import json
import os
import re
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, NoReturn

import typer

import trtstudio
from trtstudio.cli import printing
from trtstudio.cli.computers import JobId, Name, computer_app, doctor_advice, opened, supervisor_for, with_computer
from trtstudio.cli.flags import with_machine, with_options
from trtstudio.cli.interrupts import on_interrupt
from trtstudio.cli.label_flags import with_label_answers
from trtstudio.cli.run_display import RunDisplay
from trtstudio.cli.run_flags import with_conversion_data, with_data_options, with_evaluation_data, with_sample_options
from trtstudio.core import jobs
from trtstudio.core.doctor_report import report_text
from trtstudio.core.events import Event
from trtstudio.core.jobs import Failure, Job, Result
from trtstudio.core.label_answers import LabelAnswers
from trtstudio.core.model_names import PREFIX, is_hub_name, without_prefix
from trtstudio.core.options import Machine, Options
from trtstudio.core.remote_paths import split_remote
from trtstudio.core.results import COMPONENTS, Export
from trtstudio.core.run_record import RowFilter
from trtstudio.executors.supervisor import Supervisor
from trtstudio.runtime.cameras import is_address
from trtstudio.runtime.data_options import DataOptions
from trtstudio.runtime.text import printable
from trtstudio.store.files import home

app = typer.Typer(
    add_completion=False, pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]}
)
app.add_typer(computer_app, name="computer")

Files = Annotated[
    list[str],
    typer.Argument(metavar="FILE...", help="The files or the folder of one model, or hf:OWNER/NAME to download it."),
]
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="An export folder.")]
Destination = Annotated[Path, typer.Option("-o", "--out", metavar="DIR", help="The folder to write.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an earlier export.")]
Samples = Annotated[
    list[Path] | None, typer.Option("--samples", metavar="PATH", help="Your own inputs, or a folder of them. Repeats.")
]
Draw = Annotated[bool, typer.Option("--draw", help="Draw the results on the pictures and video, in drawn/.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def _attempt(job: Job[Result], show: Callable[[Event], None] = printing.show_event) -> Result | Failure:
    return _supervise(supervisor_for(job, show))


def _supervise(supervisor: Supervisor[Result]) -> Result | Failure:
    with on_interrupt(supervisor.cancel):
        outcome = supervisor.run()
    if supervisor.log_path and not (isinstance(outcome, Failure) and _has_useful_log(outcome)):
        supervisor.log_path.unlink(missing_ok=True)
    return outcome


def _has_useful_log(failure: Failure) -> bool:
    return failure.log is not None and failure.kind not in ("refused", "cancelled")


def _fail(failure: Failure) -> NoReturn:
    doctor = f" {doctor_advice()}" if failure.machine else ""
    printing.say(failure.message + doctor + (f" The log is {failure.log}" if _has_useful_log(failure) else ""))
    raise typer.Exit(1)


def _perform(job: Job[Result]) -> Result:
    outcome = _attempt(job)
    if isinstance(outcome, Failure):
        _fail(outcome)
    return outcome


def _perform_shown(job: Job[Result], as_list: bool = False, remedy: str = "") -> Result:
    """With its progress, and its answers as they come. `remedy` is for a computer that cannot do the job."""
    if isinstance(outcome := _with_progress(job, as_list), Failure):
        _fail(replace(outcome, message=outcome.message + remedy * outcome.machine))
    return outcome


def _with_progress(job: Job[Result], as_list: bool = False) -> Result | Failure:
    with contextlib.closing(RunDisplay(printing.show_event, as_list)) as display:
        return _attempt(job, display)


def _model_files(given: list[str]) -> tuple[Path, ...] | Failure:
    """Only what is written as a name on Hugging Face is looked for there."""
    files = []
    for text in given:
        if is_hub_name(text) and not os.path.lexists(text):
            printing.say(f"Downloading {without_prefix(text)}...")
            if isinstance(outcome := _with_progress(jobs.Download(without_prefix(text))), Failure):
                return outcome
            text = outcome.location
        elif re.match("(?i)https?://", text):
            return Failure("refused", f"{text} is a link, and not to Hugging Face. Save the file, and give its path.")
        elif re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", text) and not os.path.lexists(Path(text).parent):
            advice = f"Check its name, or write {PREFIX}{text} to download it from Hugging Face."
            return Failure("refused", f"{text} does not exist. {advice}")
        files.append(Path(text))
    return tuple(files)


def _finish(export: Export) -> NoReturn:
    print(printing.export_text(export))
    raise typer.Exit(1 if export.manifest.results.verdict == "mismatch" else 0)


def _version(asked: bool) -> None:
    if asked:
        print(trtstudio.__version__)
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Turn a model into a verified TensorRT engine. With no command, trtstudio FILE... opens the window."""


@app.command()
@with_computer
@with_options
def check(files: Files, options: Options, as_json: AsJson = False) -> None:
    """Say what stands in the way. Builds on trial, and exports nothing."""
    paths = _model_files(files)
    outcome = paths if isinstance(paths, Failure) else _attempt(jobs.Check(paths, options))
    if as_json:
        print(json.dumps(printing.check_record(outcome), indent=1))
    if isinstance(outcome, Failure):
        _fail(outcome)
    if not as_json:
        print(printing.inspection_text(outcome))
    raise typer.Exit(1 if outcome.problems or not outcome.diagnosed else 0)


@app.command()
@with_computer
@with_label_answers
@with_conversion_data
@with_options
def convert(
    files: Files,
    destination: Destination,
    options: Options,
    data: DataOptions,
    answers: LabelAnswers,
    overwrite: Overwrite = False,
) -> None:
    """Build, compare, time and export."""
    if isinstance(paths := _model_files(files), Failure):
        _fail(paths)
    export = _perform(jobs.Convert(paths, destination, replace(options, data=data, label_answers=answers), overwrite))
    print(
        printing.export_text(
            replace(export, folder=destination if split_remote(destination) else destination.resolve())
        )
    )


@app.command()
@with_computer
@with_data_options
@with_machine
def run(
    folder: Folder,
    options: DataOptions,
    machine: Machine,
    inputs: Annotated[
        list[str] | None, typer.Argument(metavar="INPUT...", help="Files of any kind, folders, or a stream's address.")
    ] = None,
    destination: Annotated[
        Path | None, typer.Option("-o", "--out", metavar="OUT", help="A results folder, or a .csv, .xlsx or .npz file.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Start anew, in the place of earlier results.")
    ] = False,
    draw: Draw = False,
    as_json: AsJson = False,
    cpu: Annotated[bool, typer.Option("--cpu", help="Run the ONNX graphs, with FP32 arithmetic.")] = False,
    all_gpus: Annotated[bool, typer.Option("--all-gpus", help="Share the work among all GPUs.")] = False,
    camera: Annotated[str | None, typer.Option("--camera", metavar="N", help="Run a camera until Ctrl+C.")] = None,
    score_floor: Annotated[
        float | None, typer.Option("--score-floor", metavar="X", min=0, max=1, help="Keep weaker boxes too, for save.")
    ] = None,
) -> None:
    """Run an export on your data. The same command again goes on where it stopped."""
    paths = tuple(Path(given) for given in inputs or () if not is_address(given))
    live = [*filter(is_address, inputs or ()), *([camera] if camera else [])]
    if len(live) > 1 or not (live or paths):
        raise typer.BadParameter("Give files or folders, and at most one camera or stream.", param_hint="INPUT...")
    prints = destination is None or destination.suffix.lower() == ".npz"
    job = jobs.RunExport(folder, paths, cpu, destination, machine, overwrite, options, "".join(live), all_gpus, draw)
    job = replace(job, score_floor=score_floor, printing=None if not prints else "json" if as_json else "text")
    outcome = _perform_shown(job, as_json and prints)
    if as_json and not prints:
        print(json.dumps({name: getattr(outcome, name) for name in ("files", "samples", "skipped", "remarks")}))
    elif outcome.skipped or not prints:
        print(printing.outcome_text(outcome, destination), file=sys.stderr if prints else sys.stdout)


@app.command()
@with_computer
@with_label_answers
@with_evaluation_data
@with_machine
def evaluate(
    folder: Annotated[Path, typer.Argument(metavar="EXPORT", help="An export folder.")],
    data: Annotated[Path, typer.Argument(metavar="DATA", help="A folder or a file of labelled data.")],
    answers: LabelAnswers,
    options: DataOptions,
    machine: Machine,
    labels: Annotated[
        Path | None, typer.Option("--labels", metavar="PATH", help="The labels, if they are not in or beside DATA.")
    ] = None,
    destination: Annotated[
        Path | None, typer.Option("-o", "--out", metavar="DIR", help="A folder for a report with your pictures.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier report.")] = False,
    as_json: AsJson = False,
    cpu: Annotated[bool, typer.Option("--cpu", help="Estimate the engine's side on the CPU.")] = False,
) -> None:
    """Measure the accuracy of the original and of the engine on your labels."""
    job = jobs.Evaluate(folder, data, labels, cpu, answers, options, machine, destination, overwrite)
    outcome = _perform_shown(job, remedy="" if cpu else " --cpu estimates the engine's accuracy with no GPU.")
    is_as_asked = not destination or (outcome.report is not None and outcome.report.parent == destination)
    if not (outcome.report and is_as_asked):
        spare = home() / "reports" / time.strftime("%Y-%m-%d-%H%M%S")
        if isinstance(page := _attempt(jobs.SaveEvaluation(outcome, spare)), Path):
            outcome = replace(outcome, report=page)
    print(json.dumps(printing.evaluation_record(outcome), indent=1) if as_json else printing.evaluation_text(outcome))
    raise typer.Exit(0 if is_as_asked else 1)


@app.command()
def save(
    folder: Annotated[Path, typer.Argument(metavar="RESULTS", help="A results folder.")],
    destination: Annotated[
        Path | None, typer.Option("-o", "--out", metavar="FILE", help="A .csv or .xlsx table, or COCO .json.")
    ] = None,
    score_threshold: Annotated[
        float | None, typer.Option("--score-threshold", metavar="X", min=0, max=1, help="Least score of a row.")
    ] = None,
    classes: Annotated[
        list[int] | None, typer.Option("--class", metavar="N", min=0, help="Keep only this class. Repeats.")
    ] = None,
    draw: Draw = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier table.")] = False,
) -> None:
    """Save or draw the results of a run, with no model."""
    rows = RowFilter(score_threshold, tuple(classes) if classes else None)
    print(printable(str(_perform_shown(jobs.SaveResults(folder, destination, rows, draw, overwrite)))))


@app.command()
@with_computer
@with_sample_options
@with_machine
def verify(folder: Folder, machine: Machine, data: DataOptions, samples: Samples = None) -> None:
    """Compare an export's engine with its stored reference, on this GPU."""
    _finish(_perform(jobs.Verify(folder, machine, tuple(samples or ()), data)))


@app.command()
@with_computer
@with_sample_options
@with_machine
def bench(folder: Folder, machine: Machine, data: DataOptions, samples: Samples = None) -> None:
    """Time an export's engine and its original, on this computer."""
    _finish(_perform(jobs.Bench(folder, machine, tuple(samples or ()), data)))


@app.command()
def triton(
    folder: Folder,
    destination: Destination,
    overwrite: Overwrite = False,
    accept_mismatch: Annotated[bool, typer.Option("--accept-mismatch", help="Even if the answers differ.")] = False,
) -> None:
    """Write an export as a Triton Inference Server model repository."""
    print(printable(str(_perform(jobs.CopyExport(folder, destination, overwrite, accept_mismatch, triton=True)))))


@app.command()
@with_computer
@with_machine
def doctor(machine: Machine, as_json: AsJson = False) -> None:
    """Check the driver, the GPU and the libraries."""
    findings = _perform(jobs.Doctor(machine))
    print(json.dumps([vars(finding) for finding in findings], indent=1) if as_json else report_text(findings))
    raise typer.Exit(1 if any(finding.status == "problem" for finding in findings) else 0)


@computer_app.command()
def follow(name: Name, job: JobId = "") -> None:
    """Watch a job that went on there, or all of them, and fetch the results."""
    from trtstudio.executors.remote.supervisor import RemoteSupervisor
    from trtstudio.executors.remote.tickets import tickets_of

    with opened(name) as server:
        tickets = [ticket for ticket in tickets_of(name) if job in ("", ticket.id)]
        if not tickets:
            printing.say(f"No {f'job {job}' if job else 'job'} of this computer's waits on {name}.")
            raise typer.Exit(1 if job else 0)
        for ticket in tickets:
            printing.say(ticket.request.title)
            with contextlib.closing(RunDisplay(printing.show_event, as_list=False)) as display:
                outcome = _supervise(RemoteSupervisor[object](ticket, display, server))
            if isinstance(outcome, Failure):
                _fail(outcome)
            print(printing.any_outcome_text(ticket.job, outcome))


@app.command()
@with_computer
def add(
    component: Annotated[str, typer.Argument(metavar="COMPONENT", help=f"One of: {', '.join(COMPONENTS)}.")],
) -> None:
    """Install what few need, or the TensorRT that suits this computer."""
    print(printable(_perform_shown(jobs.AddComponent(component))))
