"""Times commands as whole processes, on a catalog that `benchmarks.speed.library` has been run on.

    python -m benchmarks.speed.commands CATALOG

It modifies the catalog, and writes sidecars beside its photos.
"""

import json
import shutil
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.arguments import create_parser
from benchmarks.runner import run_tagger
from benchmarks.speed.timing import time_command


def time_commands(catalog_directory: Path) -> dict[str, float]:
    """Return the duration in seconds of each listing, editing and export command."""
    time_catalog_command = partial(time_command, catalog_directory)
    with tempfile.TemporaryDirectory() as temporary_directory:
        csv_path = Path(temporary_directory, "annotations.csv")
        return {
            "list --json": time_catalog_command("list", "--json"),
            "list a phrase": time_catalog_command("list", "someone asleep on a couch"),
            "tags list": time_catalog_command("tags", "list"),
            "tags rename": time_catalog_command("tags", "rename", "sofa", "divan"),
            "undo": time_catalog_command("undo"),
            "queue": time_catalog_command("queue"),
            "export --csv": time_catalog_command("export", "--csv", csv_path),
            "import": time_catalog_command("import", csv_path),
            "export --xmp": time_catalog_command("export", "--xmp"),
        }


def time_small_catalog_commands(source_directory: Path) -> dict[str, float]:
    """Return the duration in seconds of the main commands on three JPEGs from `source_directory`."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        photo_directory = Path(temporary_directory, "photos")
        photo_directory.mkdir()
        source_paths = sorted(source_directory.rglob("*.jpg"))[:3]
        photo_paths = [shutil.copy(path, photo_directory) for path in source_paths]
        catalog_directory = Path(temporary_directory, "catalog")

        durations = {"scan 3 photos": time_command(catalog_directory, "scan", photo_directory)}
        durations["correct a photo"] = time_command(
            catalog_directory, "correct", photo_paths[0], "--add", "dog", "--add", "tree"
        )
        run_tagger(catalog_directory, "correct", *photo_paths, "--remove", "car")
        durations["retrain on 5 corrections"] = time_command(catalog_directory, "train")
        durations["list"] = time_command(catalog_directory, "list", repeat_count=3)
        return durations


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("catalog", type=Path)
    print(json.dumps(time_commands(parser.parse_args().catalog), indent=1))


if __name__ == "__main__":
    main()
