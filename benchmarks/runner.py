"""Runs the `tagger` command line in a child process, as a user would."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any


def build_command(catalog_directory: Path, *arguments: object) -> list[str]:
    """Return the argument list of `tagger --catalog catalog_directory *arguments`."""
    return [sys.executable, "-m", "tagger_app", "--catalog", str(catalog_directory), *map(str, arguments)]


def run_tagger(catalog_directory: Path, *arguments: object) -> str:
    """Run a command and return its standard output. If it fails, exit with its error output."""
    result = subprocess.run(
        build_command(catalog_directory, *arguments), capture_output=True, encoding="utf-8"
    )
    if result.returncode:
        raise SystemExit(f"`tagger {arguments[0]}` exited with code {result.returncode}:\n{result.stderr}")
    return result.stdout


def list_photos(catalog_directory: Path, *options: str) -> list[dict[str, Any]]:
    """Return the objects that `tagger list --json *options` prints, one for each photo."""
    output = run_tagger(catalog_directory, "list", "--json", *options)
    return [json.loads(line) for line in output.splitlines()]
