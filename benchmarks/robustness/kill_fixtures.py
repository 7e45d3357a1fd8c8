"""The jobs that `kills.py` interrupts, the files that they start from, and snapshots of their results.

A job works in one directory, which holds `catalog/` and `photos/`.
"""

import csv
import itertools
import re
import shutil
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tagger_app.jobs.progress import JobControl
from tagger_app.library import Library
from tests.support import foreign_editor

RELEASE_DIRECTORY = Path(__file__).parents[2] / "tests" / "released" / "v0.1.0"
CSV_NAME = "annotations.csv"
CONCURRENT_TAG = "Concurrent"  # rejected while a job runs. No file has it, so that changes no export
PHOTO_COUNT = 12

type Annotation = tuple[str, str, str]  # the `picture_hash`, `tag` and `verdict` of a CSV row


@dataclass(frozen=True)
class Job:
    """A command to interrupt. `prepare` fills an empty library, or is None for the released catalog."""

    prepare: Callable[[Library, Path], None] | None
    run: Callable[[Library, Path], object]
    uses_worker_process: bool = False  # in the run that is killed. Starting one takes a second


def scan_photos(library: Library, directory: Path) -> None:
    library.scan_roots([library.roots.add_root(directory / "photos")], JobControl())
    library.run_pending_work(JobControl(), use_model=False)


def export_xmp(library: Library, *, embed_in_files: bool) -> None:
    result = library.export_xmp(JobControl(), embed_in_files=embed_in_files)
    assert not result.errors_by_path, result.error_lines


def create_photos(directory: Path, indexes: range) -> list[Path]:
    """Save JPEGs with two embedded keywords. Every other one also has a sidecar with a third."""
    (directory / "photos").mkdir(exist_ok=True)
    paths = [directory / "photos" / f"{index}.jpg" for index in indexes]
    for index, path in zip(indexes, paths, strict=True):
        path.write_bytes(foreign_editor.create_jpeg(index, (640, 480)))
        foreign_editor.edit_keywords(path, add=[f"Embedded{index}", "Obsolete"])
        if index % 2:
            foreign_editor.edit_keywords(path.with_name(f"{path.name}.xmp"), [f"Sidecar{index}", "Obsolete"])
    return paths


def prepare_export(library: Library, directory: Path) -> None:
    """Scan some photos, and annotate each so that an export must add one keyword and remove another."""
    paths = create_photos(directory, range(PHOTO_COUNT))
    scan_photos(library, directory)
    library.tags.add_tags([CONCURRENT_TAG])
    library.csv_transfer.export_csv(directory / CSV_NAME)
    for path in paths:
        photo_ids = [library.photos.get_id_by_path(path)]
        library.annotations.annotate_photos(photo_ids, add=[f"Added{path.stem}"], remove=["Obsolete"])


def prepare_scan(library: Library, directory: Path) -> None:
    """Export annotated photos, then add, copy, edit and renumber files, leaving the sidecars behind."""
    prepare_export(library, directory)
    export_xmp(library, embed_in_files=False)
    create_photos(directory, range(PHOTO_COUNT, 4 * PHOTO_COUNT))
    paths = [directory / "photos" / f"{index}.jpg" for index in range(PHOTO_COUNT)]
    paths[0].rename(paths[0].with_stem("renamed"))
    for index in range(1, 4):
        paths[index].rename(paths[index - 1])
    shutil.copy(paths[4], paths[4].with_stem("copy"))
    foreign_editor.edit_keywords(paths[5], add=["Edited"])


JOBS = {
    "scan": Job(prepare_scan, scan_photos, uses_worker_process=True),
    "sidecars": Job(prepare_export, lambda library, _: export_xmp(library, embed_in_files=False)),
    "embedding": Job(prepare_export, lambda library, _: export_xmp(library, embed_in_files=True)),
    "csv": Job(prepare_export, lambda library, path: library.csv_transfer.export_csv(path / CSV_NAME)),
    "migration": Job(None, lambda _library, _directory: None),  # opening the library migrates it
}


def read_annotations(csv_path: Path) -> set[Annotation]:
    """Return the rows of an exported CSV file, except those of `CONCURRENT_TAG`."""
    with csv_path.open(encoding="utf-8-sig", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["tag"] != CONCURRENT_TAG]
    return {(row["picture_hash"], row["tag"], row["verdict"]) for row in rows}


def read_user_files(directory: Path) -> dict[str, object]:
    """Return, by name, what each photo, sidecar and CSV file holds. Raises if one does not parse."""
    contents: dict[str, object] = {path.name: read_annotations(path) for path in directory.glob(CSV_NAME)}
    for path in directory.glob("photos/*.xmp"):
        contents[path.name] = foreign_editor.read_keywords(path)
    for path in directory.glob("photos/*.jpg"):
        image_data, _ = foreign_editor.split_jpeg(path.read_bytes())
        contents[path.name] = foreign_editor.read_keywords(path), image_data
    return contents


def check_complete_run(job_name: str, directory: Path, annotations: set[Annotation]) -> None:
    """Check the result of an uninterrupted job, with which the interrupted ones are compared."""
    indexes_by_image = defaultdict(set)
    for image_hash, tag, _ in annotations:
        indexes_by_image[image_hash].update(re.findall(r"\d+$", tag) if image_hash else ())
    assert all(len(indexes) <= 1 for indexes in indexes_by_image.values()), "a photo has another's keyword"
    suffixes = {"sidecars": [".jpg.xmp"], "embedding": [".jpg.xmp", ".jpg"]}.get(job_name, [])
    for index, suffix in itertools.product(range(PHOTO_COUNT), suffixes):
        expected = {f"Embedded{index}", f"Added{index}"} | ({f"Sidecar{index}"} if index % 2 else set())
        keywords = foreign_editor.read_keywords(directory / "photos" / f"{index}{suffix}")
        assert keywords == expected, f"{index}{suffix} has {keywords}, not {expected}"


def list_file_names(directory: Path) -> set[str]:
    """Return the relative paths of the files in `directory`, except backups, locks and the database's."""
    ignored_patterns = ("backups/*.sqlite", "*lock", "catalog.sqlite*")
    paths = (path.relative_to(directory) for path in directory.rglob("*") if path.is_file())
    return {str(path) for path in paths if not any(map(path.match, ignored_patterns))}
