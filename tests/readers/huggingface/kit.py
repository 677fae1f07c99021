import csv
import os
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from trtstudio.core import jobs
from trtstudio.core.errors import UserError
from trtstudio.core.options import Options
from trtstudio.pipeline.dispatch import perform
from trtstudio.readers.huggingface.download import download
from trtstudio.runtime.model import Model

# For a computer with no network: a folder for each trained model, named without its owner, and some JPEG photos.
MODELS = os.environ.get("TRTSTUDIO_MODELS")
_SAMPLES = {"sklearn": "datasets/images", "matplotlib": "mpl-data/sample_data"}
_HOMES = (
    [MODELS]
    if MODELS
    else [Path(find_spec(name).origin).parent / own for name, own in _SAMPLES.items() if find_spec(name)]
)
PHOTOS = [photo for home in _HOMES for photo in sorted(Path(home).glob("*.jpg"))]


def trained(name):
    if MODELS:
        if not (folder := Path(MODELS, name.partition("/")[2])).is_dir():
            pytest.skip(f"{folder} is missing")
        return folder
    try:
        return download(name)
    except UserError as error:
        pytest.skip(str(error))


def converted(source, folder, **options):
    """As one engine, held to PyTorch itself."""
    export = perform(jobs.Convert((source,), folder / "export", Options(precision="fp32", timing=False, **options)))
    results, segments = export.manifest.results, export.manifest.export_spec.segments
    assert results.engine.comparison.outcome == "passed" and results.reference.name.startswith("PyTorch")
    assert [segment.runs_on for segment in segments] == ["tensorrt"]
    return export


def table_of(export, *inputs, cpu=True):
    results = export.folder.with_name("results.csv")
    perform(jobs.RunExport(export.folder, inputs, cpu=cpu, destination=results, overwrite=True))
    with results.open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))


def outputs_of(export, *inputs):
    with Model(export.folder, cpu=True) as model:
        return [next(iter(found.outputs.values()))[0] for found in model.predict(inputs)]


def lines_file(folder, texts):
    (folder / "texts.txt").write_text("\n".join(texts), "utf-8")
    return folder / "texts.txt"


def assert_same_classes(rows, wanted, within=1e-4):
    assert [row["label"] for row in rows] == [own["label"] for own in wanted]
    assert [float(row["score"]) for row in rows] == pytest.approx([own["score"] for own in wanted], abs=within)


def assert_same_boxes(rows, photos, answers, within, pixels=1):
    """The pipeline cuts its boxes to whole pixels."""
    rows = [row for row in rows if row["label"]]
    assert len(rows) == sum(map(len, answers)) > 0
    for photo, wanted in zip(photos, answers, strict=True):
        for own in wanted:
            box = list(own["box"].values())
            assert any(
                (row["file"], row["label"]) == (photo.name, own["label"])
                and abs(float(row["score"]) - own["score"]) < within
                and np.allclose([int(float(row[it])) for it in ("left", "top", "right", "bottom")], box, atol=pixels)
                for row in rows
            ), (own, rows)
