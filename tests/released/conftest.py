"""Fixtures that open a copy of what release 0.1.0 stored."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from typer.testing import CliRunner

from tagger_app import cli

FIXTURE_DIRECTORY = Path(__file__).with_name("v0.1.0")
RECORDED_DIRECTORY = "/tagger-0.1.0"


def relocate_path(recorded_path, directory):
    """Return the path in `directory` that corresponds to a path that the release recorded."""
    return str(directory / recorded_path.removeprefix(f"{RECORDED_DIRECTORY}/"))


@pytest.fixture
def release_directory(tmp_path):
    """A copy of the release's files, with the catalog's absolute paths changed to point into the copy."""
    directory = Path(shutil.copytree(FIXTURE_DIRECTORY, tmp_path / "release")).resolve()
    with closing(sqlite3.connect(directory / "catalog" / "catalog.sqlite")) as connection, connection:
        connection.create_function(
            "relocate_path", 1, lambda path: os.fsencode(relocate_path(os.fsdecode(path), directory))
        )
        for table_name in ("roots", "files"):
            connection.execute(f"UPDATE {table_name} SET path = relocate_path(path)")
    return directory


@pytest.fixture
def expected(release_directory):
    """The release's own outputs, with their paths changed to point into `release_directory`."""
    outputs = json.loads((release_directory / "expected.json").read_bytes())
    for photo in outputs["photos"] + outputs["missing"]:
        photo["path"] = relocate_path(photo["path"], release_directory)
        photo["files"] = [relocate_path(path, release_directory) for path in photo["files"]]
    outputs["saved"] = [relocate_path(path, release_directory) for path in outputs["saved"]]
    return outputs


@pytest.fixture(scope="session")
def released_names():
    return json.loads((FIXTURE_DIRECTORY / "names.json").read_bytes())


@pytest.fixture(scope="session")
def run_command():
    """Runs a `tagger` command in this process: `run_command(catalog_directory, "list", "--json")`."""

    def invoke_app(catalog_directory, *arguments):
        command = ["--catalog", str(catalog_directory), *map(str, arguments)]
        result = CliRunner().invoke(cli.app, command, catch_exceptions=False)
        assert result.exit_code == 0, result.stderr
        return result

    return invoke_app
