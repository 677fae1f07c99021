"""Leave to run code, as the jobs that start carry it."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.untrusted import script_file
from trtstudio.core.findings import Inspection
from trtstudio.core.graph import SourceGraph
from trtstudio.core.options import Options


@pytest.fixture
def started(app, monkeypatch):
    """The jobs as they start. Each ends only when `end` is called."""
    jobs = []

    def start(job, on_events, on_done):
        jobs.append(SimpleNamespace(options=job.options, end=lambda: on_done(Inspection((), SourceGraph("onnx", ())))))
        return jobs[-1].end

    monkeypatch.setattr(app.session.queue, "_start", start)
    return jobs


@pytest.mark.parametrize("name", ["model.pt", "named like data.npz"])
def test_it_ends_when_the_file_changes_and_undo_does_not_bring_it_back(app, started, tmp_path, name):
    session = app.session
    model = session.open_model((script_file(tmp_path, name),))
    session.trust(model)
    session.change(model, replace(model.options, batch=2))
    assert [job.options.trust_code for job in started] == [False, True, True]
    model.files[0].write_bytes(model.files[0].read_bytes()[::-1])
    session.conversions.check(model)
    session.undo(model)
    assert [job.options.trust_code for job in started[3:]] == [False, False] and not model.options.trust_code


def test_a_job_that_waited_is_held_to_the_file_as_it_is_at_its_start(app, started, tmp_path):
    session = app.session
    session.open_model((script_file(tmp_path, "other.pt"),))
    model = session.open_model((script_file(tmp_path),))
    session.trust(model)
    model.files[0].write_bytes(b"another")
    started[0].end()
    assert [job.options.trust_code for job in started] == [False, False]


def test_the_history_revives_none(app, started, tmp_path):
    session, files, code = app.session, (script_file(tmp_path),), tmp_path / "net.py"
    code.write_text("")
    session.history.begin("model", files, Options(trust_code=True, custom_code=code))
    (run,) = session.history.runs()
    assert not run.options.trust_code
    session.repeat(replace(run, options=replace(run.options, trust_code=True)))  # as an edited record would have it
    assert (started[-1].options.trust_code, started[-1].options.custom_code) == (False, None)
    assert session.current.offered_code == code
    session.close(session.current)


@pytest.mark.parametrize("folder", [".", "models"])
def test_a_python_file_counts_with_what_it_imports(app, started, tmp_path, folder):
    session, code, part = app.session, tmp_path / folder / "net.py", tmp_path / "blocks.py"
    code.parent.mkdir(exist_ok=True)
    code.write_text("import blocks")
    part.write_text("")
    session.use_code(model := session.open_model((script_file(tmp_path),)), code)
    part.write_text("print()")
    session.conversions.check(model)
    assert [job.options.custom_code for job in started] == [None, code, None]
