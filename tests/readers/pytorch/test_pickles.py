"""A pickle that would write a file writes none without consent, whatever is done with it."""

import contextlib
import io
import json
import pickle
import pickletools
import tarfile
import tempfile
import urllib.request
import zipfile
from pathlib import Path

import pytest

from tests import models
from tests.readers.pytorch import kit
from tests.servers import ssh_server
from trtstudio.core import jobs
from trtstudio.core.errors import OpenQuestion, UserError
from trtstudio.pipeline.dispatch import perform
from trtstudio.pipeline.source import source_of
from trtstudio.readers.pytorch.pickles import look_into
from trtstudio.ui.netron.server import NetronServer, netron_folder

WRITES = """
class Writes:
    def __reduce__(self):
        return open, (str(folder / "written"), "w")
"""


def piece(value):
    return pickletools.optimize(pickle.dumps(value, 2))[2:-1]


def writing(marker, kind=b"torch.nn.modules.linear\nLinear"):
    """A module, one of whose attributes is `open(marker, "w")`."""
    call = b"c__builtin__\nopen\n" + piece((str(marker), "w")) + b"R"
    state = piece({"_modules": {}, "_parameters": {"weight": None}}) + piece("log") + call + b"s"
    return b"\x80\x02c" + kind + b"\n)\x81" + state + b"b."


def zipped(file, **members):
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in members.items():
            archive.writestr(f"model/{name.replace('_pkl', '.pkl')}", data)
    return file


def every_form(folder, marker):
    data = writing(marker)
    preamble = b"".join(pickle.dumps(it, 2) for it in (0x1950A86A20F9469CFC6C, 1001, {}))
    (folder / "legacy.pth").write_bytes(preamble + data + pickle.dumps([], 2))
    (folder / "plain.pkl").write_bytes(data)
    with tarfile.open(folder / "first.pth", "w") as archive:
        none = pickle.dumps(0, 2)
        members = {"sys_info": none, "pickle": data, "tensors": none, "storages": none + pickle.dumps([], 2)}
        for name, content in members.items():
            (member := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return [
        zipped(folder / "whole.pt", data_pkl=data),
        zipped(folder / "script.pt", data_pkl=data, constants_pkl=data),
        zipped(folder / "program.pt2", archive_format=b"pt2", data_pkl=data),
        zipped(folder / "yolo.pt", data_pkl=writing(marker, b"ultralytics.nn.tasks\nDetectionModel")),
        *(folder / name for name in ("legacy.pth", "plain.pkl", "first.pth")),
    ]


def test_the_pickle_does_write_when_python_loads_it(tmp_path):
    pickle.loads(writing(tmp_path / "written", b"argparse\nNamespace")).log.close()
    assert (tmp_path / "written").exists()


def test_no_job_opens_it_without_consent(tmp_path):
    files = every_form(tmp_path, marker := tmp_path / "written")
    (code := tmp_path / "net.py").write_text("")
    perform(jobs.SortDrop((tmp_path,)))
    for file in files:
        perform(jobs.SortDrop((file,)))
        for options in (kit.options(), kit.options(custom_code=code)):
            for job in (jobs.Check((file,), options), jobs.Convert((file,), tmp_path / "out", options)):
                with pytest.raises(OpenQuestion) as caught:
                    perform(job)
                assert caught.value.question.kind == "trust_code"
    assert "__builtin__.open" in kit.asked(files[0]).text
    assert not marker.exists()


def test_neither_does_the_command_line_nor_netrons_server(tmp_path):
    file = zipped(tmp_path / "whole.pt", data_pkl=writing(marker := tmp_path / "written"))
    done = models.command("convert", file, "-o", tmp_path / "out")
    assert done.returncode == 1 and "--trust-code" in done.stderr
    server = NetronServer(netron_folder())
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"{server.offer([file], dark=False)}data/whole.pt"
        ) as answer:
            assert answer.read() == file.read_bytes()
    finally:
        server.stop()
    assert not marker.exists()


@pytest.mark.slow
def test_nor_does_a_server(tmp_path):
    with ssh_server() as sshd, tempfile.TemporaryDirectory() as open_to_all:
        Path(open_to_all).chmod(0o777)
        file = zipped(tmp_path / "whole.pt", data_pkl=writing(marker := Path(open_to_all, "written")))
        assert models.command("computer", "add", "lab", "direct", "--ssh-config", sshd.config).returncode == 0
        done = models.command("convert", file, "-o", tmp_path / "out", "--on", "lab")
        assert done.returncode == 1 and "--trust-code" in done.stderr and not marker.exists()


def test_a_pickle_that_is_cut_off_or_garbled_anywhere_is_refused_in_words(tmp_path):
    data, file = writing(tmp_path / "written"), tmp_path / "model.pkl"
    for place in range(2, len(data)):
        file.write_bytes(data[:place])
        with pytest.raises(UserError, match="cut off or garbled"):
            look_into(file)
        file.write_bytes(data[:place] + b"\x85" + data[place + 1 :])
        with contextlib.suppress(UserError):
            look_into(file)
    assert not (tmp_path / "written").exists()


@pytest.mark.pytorch
def test_consent_holds_for_one_conversion_and_not_for_its_export(tmp_path):
    saving = "torch.save({'model': nn.Sequential(nn.Linear(4, 2)), 'log': Writes()}, folder / 'model.pt')"
    kit.make(tmp_path, WRITES, saving)
    options, marker = kit.options("1x4", trust_code=True, precision="fp32", timing=False, batch=1), tmp_path / "written"
    export = perform(jobs.Convert((tmp_path / "model.pt",), tmp_path / "out", options))
    marker.unlink()
    assert export.manifest.results.reference.independent and source_of(export).original is None
    assert not marker.exists()


@pytest.mark.pytorch
def test_weights_beside_such_a_pickle_are_read_without_it_though_her_script_would_load_it(tmp_path):
    saving = "torch.save({'model': model.state_dict(), 'log': Writes()}, folder / 'net.pth')"
    kit.make(tmp_path, kit.NET, WRITES, "model = trained(Net()); answer(model, (1, 1, 28, 28))", saving)
    loading = f"""
def load():
    (model := Net()).load_state_dict(torch.load({str(tmp_path / "net.pth")!r}, weights_only=False)["model"])
    return model
"""
    (code := tmp_path / "net.py").write_text(kit.HEAD + kit.NET + loading)
    kit.gives_the_answer(tmp_path / "net.pth", "1x1x28x28", custom_code=code)
    assert not (tmp_path / "written").exists()


@pytest.mark.slow
@pytest.mark.pytorch
def test_nor_is_it_run_as_the_weights_of_a_hub_folder(tmp_path):
    kit.make(
        tmp_path, WRITES, "torch.save({'fc.weight': torch.ones(2, 2), 'log': Writes()}, folder / 'pytorch_model.bin')"
    )
    for config in ({"architecture": "resnet18"}, {"model_type": "resnet", "architectures": ["ResNetModel"]}):
        (tmp_path / "config.json").write_text(json.dumps(config))
        with pytest.raises(UserError):
            kit.lower(tmp_path)
    assert not (tmp_path / "written").exists()
