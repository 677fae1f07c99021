"""The job that fetches a model by its name."""

from __future__ import annotations

from trtstudio.core.jobs import Download, Downloaded
from trtstudio.readers.huggingface.download import download


def fetch(job: Download) -> Downloaded:
    return Downloaded(str(download(job.name).absolute()))
