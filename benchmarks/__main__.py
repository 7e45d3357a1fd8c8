"""Measures the CPU speed figures in docs/benchmarks.md, and prints one JSON object per line.

    python -m benchmarks PHOTO_DIRECTORY [--sizes 100000 1000000] [--seed CATALOG]

PHOTO_DIRECTORY holds a few hundred or more varied JPEGs. Needs the `bench` extra and an otherwise idle
machine. A catalog of a million photos takes about 13 GB in the temporary directory.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.arguments import create_parser
from benchmarks.runner import run_tagger
from benchmarks.speed import commands, library, scan, window


def print_results(section_name: str, results: object) -> None:
    """Print `results` as one line of JSON, under the key `section_name`."""
    print(json.dumps({section_name: results}), flush=True)


def run_module(module_name: str, *arguments: object) -> None:
    """Run a module in a child process, which keeps torch out of the process that is timed."""
    subprocess.run([sys.executable, "-m", module_name, *map(str, arguments)], check=True)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("photo_directory", type=Path)
    parser.add_argument("--sizes", type=int, nargs="*", default=[2_000, 100_000, 1_000_000])
    parser.add_argument("--seed", type=Path, help="a catalog in which PHOTO_DIRECTORY is already scanned")
    options = parser.parse_args()
    os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")

    print_results("scan", scan.compare_scan_speed(options.photo_directory))
    run_module("benchmarks.speed.losses")
    print_results("small", commands.time_small_catalog_commands(options.photo_directory))
    with tempfile.TemporaryDirectory() as temporary_directory:
        seed_catalog = options.seed or Path(temporary_directory, "seed")
        run_tagger(seed_catalog, "scan", options.photo_directory)
        for photo_count in options.sizes:
            catalog_directory = Path(temporary_directory, str(photo_count))
            run_module("benchmarks.fixtures.large_catalog", seed_catalog, catalog_directory, photo_count)
            results = library.time_library(catalog_directory) | window.time_window(catalog_directory)
            print_results(str(photo_count), results)
            print_results(f"commands at {photo_count}", commands.time_commands(catalog_directory))
            shutil.rmtree(catalog_directory)


if __name__ == "__main__":
    main()
