"""The export stage for a conversion that is finished already."""

from __future__ import annotations

import shutil
from pathlib import Path

from trtstudio.core.errors import UserError
from trtstudio.core.events import StageStarted, emit
from trtstudio.core.jobs import CopyExport
from trtstudio.export.folder import check_destination, read_export
from trtstudio.export.triton import write_repository
from trtstudio.scratch import staged_folder


def copy_export(job: CopyExport) -> Path:
    emit(StageStarted("export"))
    export = read_export(job.folder)
    if export.manifest.results.verdict == "mismatch" and not job.accept_mismatch:
        raise UserError("This engine's answers differ from the original's. It is exported only if you insist.")
    if job.destination.resolve().is_relative_to(job.folder.resolve()):
        raise UserError(f"{job.destination} is the export itself, or inside it. Choose another folder.")
    check_destination(job.destination, job.overwrite, [job.folder, *export.inspection.files])
    with staged_folder(job.destination) as folder:
        if job.triton:
            write_repository(export, folder)
        else:
            shutil.copytree(job.folder, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
    return job.destination
