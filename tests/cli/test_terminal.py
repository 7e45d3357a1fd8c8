"""Control characters in the command line's output, and its arguments on Windows."""

import json
import os
import sys

import pytest
from typer.testing import CliRunner

from tagger_app import cli
from tagger_app.cli.common import show_progress
from tagger_app.errors import TaggerError
from tagger_app.worker_api import Progress
from trainer.terminal import escape_control_characters, get_arguments

RAW_NAME = "a\nb\tc\x1b[31m\x9b\u202e"
ESCAPED_NAME = r"a\nb\tc\x1b[31m\x9b\u202e"


@pytest.fixture
def run_main(monkeypatch):
    """A function that runs `cli.main` in this process, with a replacement for the Typer application."""

    def run_main(fake_app):
        monkeypatch.setattr(cli, "app", fake_app)
        monkeypatch.setattr(cli, "_configure_standard_streams", lambda: None)
        monkeypatch.setattr(cli.logs, "configure_logging", lambda: None)
        with pytest.raises(SystemExit):
            cli.main()

    return run_main


@pytest.mark.skipif(sys.platform == "win32", reason="file names cannot have control characters")
def test_results_are_escaped_and_json_is_exact(library_fixture):
    def run_command(*arguments):
        catalog_arguments = ["--catalog", str(library_fixture.library.directory)]
        return CliRunner().invoke(cli.app, [*catalog_arguments, *arguments]).stdout

    path = library_fixture.add_photo(f"{RAW_NAME}.jpg")
    library_fixture.scan_and_ingest()
    run_command("searches", "save", "bell\a", "dog\nOR\tcat")
    assert run_command("list") == f"{library_fixture.directory}/{ESCAPED_NAME}.jpg\t\n"
    assert run_command("searches", "list") == "bell\\x07\tdog\\nOR\\tcat\n"
    assert json.loads(run_command("list", "--json"))["path"] == str(path)


def test_error_is_one_escaped_line(run_main, capsys):
    def raise_error(*_arguments, **_options):
        raise TaggerError(RAW_NAME)

    run_main(raise_error)
    assert capsys.readouterr().err == f"tagger: {ESCAPED_NAME}\n"
    assert escape_control_characters(RAW_NAME) == ESCAPED_NAME  # the trainer's


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_is_escaped(capsys, monkeypatch, is_terminal):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    with show_progress() as job_control:
        job_control.report_progress(Progress(RAW_NAME, notice=RAW_NAME))
    output = capsys.readouterr().err
    assert ESCAPED_NAME in output
    assert "\x1b[31m" not in output


def test_windows_arguments_expand_only_the_home_directory(run_main, monkeypatch):
    literal_arguments = ["photo[1].jpg", "*.jpg", "%PATH%", "~draft.jpg"]
    home_directory = os.path.expanduser("~")  # noqa: PTH111
    expected_arguments = [*literal_arguments, home_directory, home_directory + r"\Pictures"]
    monkeypatch.setattr(sys, "argv", ["tagger", *literal_arguments, "~", r"~\Pictures"])
    received_arguments = []
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        # Typer expands patterns only in arguments that it reads from `sys.argv` itself.
        run_main(lambda arguments, **_options: received_arguments.extend(arguments))
        assert get_arguments() == expected_arguments  # the trainer's
    assert received_arguments == expected_arguments
