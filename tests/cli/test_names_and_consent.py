import inspect
import json
from dataclasses import fields

from typer.testing import CliRunner

from tests.models import command
from tests.untrusted import hub_with_a_classifier, script_file
from trtstudio.cli.commands import app
from trtstudio.cli.flags import option_flags
from trtstudio.core.options import Options


def test_only_what_is_written_as_a_name_is_downloaded(tmp_path, monkeypatch):
    with hub_with_a_classifier(tmp_path, monkeypatch) as (asked, _):
        mistyped, link = command("check", "lab/shapes"), command("check", "https://example.org/m.onnx", "--json")
        assert (mistyped.returncode, link.returncode, asked) == (1, 1, [])
        assert "write hf:lab/shapes" in mistyped.stderr and "not to Hugging Face" in json.loads(link.stdout)["error"]
        done = command("check", "hf:lab/shapes")
    assert done.returncode == 0 and "Read shapes.onnx" in done.stderr


def test_consent_and_a_missing_component_are_named(tmp_path):
    file, plain = script_file(tmp_path), {"TRTSTUDIO_PYTORCH": "", "TRTSTUDIO_HOME": str(tmp_path)}
    done = command("check", file, "--json", **plain)
    assert done.returncode == 1 and [it["flag"] for it in json.loads(done.stdout)["questions"]] == ["--trust-code"]
    done = command("convert", file, "-o", tmp_path / "out", "--trust-code", **plain)
    assert done.returncode == 1 and "trtstudio add pytorch" in done.stderr


def test_every_option_of_the_window_has_a_flag_and_bad_minutes_are_refused():
    """Those left out are answered by other flags: of the data, of the labels, and --precision."""
    flags = {"timing": "no_timing"}
    named = set(inspect.signature(option_flags).parameters)
    lacking = {field.name for field in fields(Options) if flags.get(field.name, field.name) not in named}
    assert lacking == {"data", "label_answers", "int8_recipe"}
    assert option_flags(search_minutes=2.5, overflow="bf16") == Options(search_minutes=2.5, overflow="bf16")
    for minutes in ("-1", "nan", "inf"):
        assert CliRunner().invoke(app, ["check", "m.onnx", "--search-minutes", minutes]).exit_code == 2
