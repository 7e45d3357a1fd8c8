"""Loads examples from a CSV file in either of two formats.

A label table (`file,split,labels,ignore`) has one row per image. An annotation table (`path,tag,verdict`),
as the app exports it, has one row per annotation, and its tags are paths such as `animal|dog`.
"""

import re
import unicodedata
import zlib
from pathlib import Path

from trainer.datasets.csv_reader import CsvRow, read_csv_rows
from trainer.datasets.dataset import Example, LabelsByTag, Split
from trainer.errors import TrainerError

_LABEL_TABLE_COLUMNS = {"file", "labels"}
_ANNOTATION_TABLE_COLUMNS = {"path", "tag", "verdict"}
# Values of the `verdict` column for rows that define a tag or record an impression. They carry no label.
_UNLABELED_ROW_KINDS = ("tag", "tag-deleted", "tag-merged", "tag-moved", "shown-applied", "shown-below")
# The apostrophe that the app prepends to a cell that a spreadsheet would otherwise run as a formula.
_FORMULA_ESCAPE_PATTERN = re.compile(r"^'(?='*[=+\-@])")
_SPLITS_BY_NAME: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
}


class _TagNormalizer:
    """Maps tag names that differ only in case, whitespace or Unicode form to the first one encountered."""

    def __init__(self) -> None:
        self._tags_by_key: dict[str, str] = {}

    def normalize_tag(self, name: str) -> str:
        """Return the canonical form of `name`."""
        name = " ".join(unicodedata.normalize("NFC", name).split())
        name = name.removeprefix("|")  # the app writes `|rose` for a top-level tag
        return self._tags_by_key.setdefault(name.casefold(), name)

    def parse_tag_list(self, text: str) -> list[str]:
        """Return the canonical form of each tag in the semicolon-separated `text`."""
        return [self.normalize_tag(name) for name in text.split(";") if name.strip()]


def load_csv_examples(path: Path, encoding: str | None = None) -> list[Example]:
    """Return the examples in the label table or annotation table at `path`.

    Raises `TrainerError` if the file has no recognizable header or has an invalid row.
    """
    rows = read_csv_rows(path, [_LABEL_TABLE_COLUMNS, _ANNOTATION_TABLE_COLUMNS], encoding)
    if rows is None:
        raise TrainerError(
            f"{path} has no header row with the columns file and labels, or path, tag and verdict."
        )
    if rows and rows[0].cells.keys() >= _LABEL_TABLE_COLUMNS:
        return _parse_label_table(rows, path.parent)
    return _parse_annotation_table(rows, path.parent)


def _parse_label_table(rows: list[CsvRow], directory: Path) -> list[Example]:
    """Return one example per image. File names are relative to `directory`/images, or else `directory`."""
    image_directory = directory / "images" if (directory / "images").is_dir() else directory
    normalizer = _TagNormalizer()
    # If no row has a semicolon, a comma is probably meant as the separator, not as part of a tag name.
    has_semicolons = any(";" in row.cells["labels"] for row in rows)
    examples_by_path: dict[Path, Example] = {}
    for row in rows:
        filename, tag_list = row.cells["file"], row.cells["labels"]
        if not filename:
            raise TrainerError(f"{row.location}: the file name is empty.")
        if "," in tag_list and not has_semicolons:
            raise TrainerError(
                f"{row.location}: separate the tags in {tag_list!r} with ';', or end it with one."
            )
        path = image_directory / filename.replace("\\", "/")
        labels: LabelsByTag = dict.fromkeys(normalizer.parse_tag_list(tag_list), True)
        labels |= dict.fromkeys(normalizer.parse_tag_list(row.cells.get("ignore", "")), None)
        example = Example(path, _parse_split(row, path), labels)
        if examples_by_path.setdefault(path, example) != example:
            raise TrainerError(
                f"{row.location}: {filename} is already listed, with another split or other tags."
            )
    return list(examples_by_path.values())


def _parse_annotation_table(rows: list[CsvRow], directory: Path) -> list[Example]:
    """Apply `rows` in order, and return one example per photo. Paths are relative to `directory`.

    A tag without an annotation is negative if it existed when the photo was reviewed, and otherwise unknown.
    """
    normalizer = _TagNormalizer()
    examples_by_path: dict[Path, Example] = {}
    custom_tags: list[str] = []  # in order of creation
    tags_created_after_review: dict[Path, list[str]] = {}
    for row in rows:
        filename, tag_name = _unescape_cell(row, "path"), _unescape_cell(row, "tag")
        row_kind = row.cells["verdict"].casefold()
        if row_kind == "tag" and not row.cells.get("source"):  # only a built-in tag has a source
            custom_tags.append(normalizer.normalize_tag(tag_name))
        if row_kind in _UNLABELED_ROW_KINDS:
            continue
        if not filename and not row.cells.get("picture_hash"):  # a missing photo may have only its hash
            raise TrainerError(f"{row.location}: the path is empty.")

        path = directory / filename
        empty_example = Example(path, _parse_split(row, path), {}, is_fully_labeled=False)
        example = examples_by_path.setdefault(path, empty_example)
        if row_kind == "reviewed":
            examples_by_path[path] = example._replace(is_fully_labeled=True)
            newest_tag = normalizer.normalize_tag(_unescape_cell(row, "newest_tag"))
            tags_created_after_review[path] = _list_newer_tags(custom_tags, newest_tag)
        elif row_kind not in ("yes", "no"):
            raise TrainerError(f"{row.location}: the verdict is {row_kind!r}, not yes, no or reviewed.")
        elif not tag_name:
            raise TrainerError(f"{row.location}: the tag is empty.")
        else:
            _set_label(example.labels, normalizer.normalize_tag(tag_name), is_positive=row_kind == "yes")

    examples = list(examples_by_path.values())
    annotated_tags = {tag for example in examples for tag in example.labels}
    _propagate_labels(examples, annotated_tags)
    for path, newer_tags in tags_created_after_review.items():
        for tag in annotated_tags.intersection(newer_tags):
            examples_by_path[path].labels.setdefault(tag, None)
    return examples


def _unescape_cell(row: CsvRow, column_name: str) -> str:
    """Return a cell's text without its formula escape, or "" if the table has no such column."""
    return _FORMULA_ESCAPE_PATTERN.sub("", row.cells.get(column_name, ""))


def _list_newer_tags(custom_tags: list[str], newest_tag: str) -> list[str]:
    """Return those of `custom_tags` that were created after `newest_tag`, the newest tag at a review."""
    if newest_tag in custom_tags:
        return custom_tags[custom_tags.index(newest_tag) + 1 :]
    if newest_tag:
        # A built-in tag predates every custom tag. The list is shared, so it includes those of later rows.
        return custom_tags
    return []


def _set_label(labels: LabelsByTag, tag: str, is_positive: bool) -> None:
    """Set the label of `tag`, overwriting contradicting labels of its ancestors or descendants."""
    for other_tag in labels:
        is_implied = _is_descendant(tag, other_tag) if is_positive else _is_descendant(other_tag, tag)
        if is_implied:
            labels[other_tag] = is_positive
    labels[tag] = is_positive


def _propagate_labels(examples: list[Example], tags: set[str]) -> None:
    """Copy each positive label to its ancestors in `tags`, and each negative one to its descendants."""
    ancestors_by_tag = {tag: [other for other in tags if _is_descendant(tag, other)] for tag in tags}
    descendants_by_tag = {tag: [other for other in tags if tag in ancestors_by_tag[other]] for tag in tags}
    for example in examples:
        for tag, is_positive in list(example.labels.items()):
            implied_tags = ancestors_by_tag[tag] if is_positive else descendants_by_tag[tag]
            example.labels.update(dict.fromkeys(implied_tags, is_positive))


def _is_descendant(tag: str, ancestor: str) -> bool:
    """Return whether the path `tag` lies strictly below the path `ancestor`, without regard to case."""
    return tag.casefold().startswith(f"{ancestor.casefold()}|")


def _parse_split(row: CsvRow, image_path: Path) -> Split:
    """Return the split that `row` names.

    Without a `split` column, a hash of the file's stem assigns a fifth of the images to "test".
    """
    if "split" not in row.cells:
        return "test" if zlib.crc32(image_path.stem.encode()) % 5 == 0 else "train"
    split_name = row.cells["split"]
    if split_name.casefold() not in _SPLITS_BY_NAME:
        raise TrainerError(f"{row.location}: the split is {split_name!r}, not train, val or test.")
    return _SPLITS_BY_NAME[split_name.casefold()]
