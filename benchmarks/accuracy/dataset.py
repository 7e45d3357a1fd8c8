"""Labeled photo sets.

A set is a directory with images/ and labels.csv. The columns are `file`, `split` (train or test), `labels`
and `ignore`; the last two join tag names with ";". A tag in `ignore` is not evaluated on that photo.
"""

import csv
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from benchmarks.runner import list_photos, run_tagger

MIN_EXAMPLE_COUNT = 5  # the metrics of a tag with fewer photos are too noisy
APPLIED_STATES = {"suggested", "confirmed"}


@dataclass(frozen=True)
class LabeledPhoto:
    """One row of labels.csv."""

    path: str
    split: str
    labels: frozenset[str] = frozenset()
    ignored_tags: frozenset[str] = frozenset()


class TagResult(NamedTuple):
    """Tagger's output for one photo and one tag."""

    margin: float  # score minus threshold
    is_applied: bool


type ResultsByPath = dict[str, dict[str, TagResult]]  # photo path -> tag name -> result


class ScannedDataset(NamedTuple):
    """A labeled set whose photos and tags have been added to a catalog."""

    train_photos: list[LabeledPhoto]
    test_photos: list[LabeledPhoto]
    tag_names: list[str]
    zero_shot_results: ResultsByPath  # before any annotation


def read_dataset(dataset_directory: Path) -> list[LabeledPhoto]:
    """Return the photos that `dataset_directory`/labels.csv lists, with absolute paths."""

    def parse_names(cell: str) -> frozenset[str]:
        return frozenset(cell.split(";")) - {""}

    image_directory = dataset_directory.resolve() / "images"
    with (dataset_directory / "labels.csv").open(newline="", encoding="utf-8") as file:
        return [
            LabeledPhoto(
                str(image_directory / row["file"]),
                row["split"],
                parse_names(row["labels"]),
                parse_names(row["ignore"]),
            )
            for row in csv.DictReader(file)
        ]


def select_split(photos: list[LabeledPhoto], split: str) -> list[LabeledPhoto]:
    """Return the photos whose split is `split`."""
    return [photo for photo in photos if photo.split == split]


def find_common_tags(photos: list[LabeledPhoto], min_count: int = MIN_EXAMPLE_COUNT) -> list[str]:
    """Return the sorted names of the tags that at least `min_count` photos have."""
    counts = Counter(name for photo in photos for name in photo.labels)
    return sorted(name for name, count in counts.items() if count >= min_count)


def rename_labels(photos: list[LabeledPhoto], new_names: dict[str, str]) -> list[LabeledPhoto]:
    """Return copies of `photos` in which each label that `new_names` maps is replaced."""
    return [
        replace(photo, labels=frozenset(new_names.get(name, name) for name in photo.labels))
        for photo in photos
    ]


def fetch_results(catalog_directory: Path, tag_names: list[str]) -> ResultsByPath:
    """Return the result of every tag in `tag_names` on every file in the catalog, from `tagger list`."""
    results: ResultsByPath = {}
    for photo in list_photos(catalog_directory, *(f"--tag={name}" for name in tag_names)):
        photo_results = {
            name: TagResult(tag["score"] - tag["threshold"], tag["state"] in APPLIED_STATES)
            for name, tag in zip(tag_names, photo["tags"], strict=True)
        }
        results |= dict.fromkeys(photo["files"], photo_results)
    return results


def find_canonical_names(catalog_directory: Path, tag_names: list[str]) -> dict[str, str]:
    """Map each of `tag_names` to the first of them that the catalog resolves to the same tag."""
    first_photo = list_photos(catalog_directory, *(f"--tag={name}" for name in tag_names))[0]
    names_by_tag_path: dict[tuple[str, ...], str] = {}
    return {
        name: names_by_tag_path.setdefault(tuple(tag["path"]), name)
        for name, tag in zip(tag_names, first_photo["tags"], strict=True)
    }


def scan_dataset(
    dataset_directory: Path, catalog_directory: Path, distractor_directory: Path | None = None
) -> ScannedDataset:
    """Scan a labeled set into the catalog, and add its common tags. Labels that are synonyms are merged.

    The JPEGs in `distractor_directory` join the test split with no labels. With them, rare tags are kept.
    """
    photos = read_dataset(dataset_directory)
    tag_names = find_common_tags(photos, 1 if distractor_directory else MIN_EXAMPLE_COUNT)
    directories = [dataset_directory.resolve() / "images"]
    if distractor_directory:
        directories.append(distractor_directory.resolve())
        photos += [LabeledPhoto(str(path), "test") for path in sorted(directories[-1].glob("*.jpg"))]
    run_tagger(catalog_directory, "scan", *directories)
    run_tagger(catalog_directory, "tags", "add", *tag_names)

    canonical_names = find_canonical_names(catalog_directory, tag_names)
    photos = rename_labels(photos, canonical_names)
    tag_names = sorted(set(canonical_names.values()))
    zero_shot_results = fetch_results(catalog_directory, tag_names)
    return ScannedDataset(
        select_split(photos, "train"), select_split(photos, "test"), tag_names, zero_shot_results
    )
