"""An export tells nothing of its maker's data or computer."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from PIL import Image

from tests import models
from tests.export.exports import contents, converted
from trtstudio.core import jobs
from trtstudio.core.errors import UserError
from trtstudio.export.folder import read_export
from trtstudio.export.privacy import shareable
from trtstudio.pipeline.dispatch import perform
from trtstudio.runtime.reference import read_reference


def noted_classifier():
    model = models.classifier()
    model.doc_string = model.graph.doc_string = model.graph.name = "/home/ada/train.py"
    model.graph.initializer[0].doc_string = model.graph.node[1].doc_string = 'File "/home/ada/net.py", line 3'
    onnx.helper.set_model_props(model, {"data": "/home/ada/patients.yaml"})
    model.graph.node[1].metadata_props.add(key="stack_trace", value="/home/ada/net.py")
    return model


@pytest.mark.parametrize("keep", [False, True])
def test_no_file_holds_a_path_or_unasked_a_sample(tmp_path, keep):
    photos = models.images(tmp_path / "patients", 3)
    pixels = np.asarray(Image.open(photos / "00.png")).tobytes()
    export = converted(
        tmp_path, noted_classifier(), samples=(photos,), preset="0-1", keep_samples=keep, precision="fp16"
    )
    perform(jobs.CopyExport(export.folder, tmp_path / "copy"))
    perform(jobs.CopyExport(export.folder, tmp_path / "triton", triton=True))
    for folder in ("out", "copy", "triton"):
        for name, data in contents(tmp_path / folder).items():
            assert not [word for word in (b"/tmp/", b"/home/ada", b"patients", b"00.png") if word in data], name
            assert (pixels in data) == (keep and name == "reference.npz")
    manifest = export.manifest
    assert manifest.results.reference.sample_kind == "pictures"
    assert manifest.stored.reference.sample_kind == ("pictures" if keep else "generated")
    assert read_export(tmp_path / "copy").inspection.files == (tmp_path / "model.onnx",)


def test_paths_leave_sentences_and_node_names_stay(tmp_path):
    export = converted(tmp_path)
    said = {
        f"Cannot open {tmp_path}/a/model.h5 at '/net/conv/Conv'.": "Cannot open model.h5 at '/net/conv/Conv'.",
        r"See C:\Users\Ada Byron\work\net.py, line 3": "See net.py, line 3",
        "File '/home/ada/x/net.py', 1/2 done": "File 'net.py', 1/2 done",
    }
    results = replace(export.manifest.results, remarks=tuple(said), diverges_at="/home/Conv")
    options = replace(export.manifest.options, names=tmp_path / "a.names", custom_code=tmp_path / "b.py")
    shared = shareable(replace(export, manifest=replace(export.manifest, results=results, options=options))).manifest
    assert shared.results == replace(results, remarks=tuple(said.values()))
    assert (str(shared.options.names), str(shared.options.custom_code)) == ("a.names", "b.py")


def test_a_model_for_which_no_input_can_be_made_up_stores_none(tmp_path, monkeypatch):
    def refuse(*_):
        raise UserError("No input can be made up.")

    monkeypatch.setattr("trtstudio.pipeline.verification_set.made_up_samples", refuse)
    export = converted(tmp_path, samples=(models.images(tmp_path / "photos", 3),), preset="0-1")
    assert export.manifest.results.verdict == "checked" and not (export.folder / "reference.npz").exists()
    with pytest.raises(UserError, match="--samples"):
        read_reference(export.folder)
