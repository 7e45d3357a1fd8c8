"""The CSV format for annotations.

An export has all that an exact restore needs. The reader also accepts files as spreadsheets save them: in
other encodings, with other delimiters, with lines above the header, and with only the required columns.
"""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from tagger_app.errors import TaggerError
from tagger_app.feedback import AnnotationSource
from tagger_app.files.atomic_write import write_atomically
from tagger_app.files.text_input import CsvEncodingError as CsvEncodingError
from tagger_app.files.text_input import open_text

# An import at these limits needs less than 1 GB of memory. They allow 20 rows for each of 100,000 photos.
MAX_CSV_BYTES = 500 * 10**6
MAX_CSV_ROWS = 2_000_000
RANDOM_REVIEW_SOURCE = "random"  # the `source` of a review whose photo the queue sampled at random

# The header of an export, in the order of the fields of `AnnotationRow`. These names must not change.
COLUMNS = ("path", "tag", "verdict", "source", "time", "newest_tag", "content_hash", "picture_hash", "taken")
# The code pages in which spreadsheets save CSV files: codec name -> name for the user.
CODE_PAGE_NAMES = {
    "cp1252": "Western European (Windows)",
    "mac_roman": "Western European (Mac)",
    "cp1250": "Central European",
    "cp1251": "Cyrillic",
    "cp1253": "Greek",
    "cp1254": "Turkish",
    "cp1255": "Hebrew",
    "cp1256": "Arabic",
    "cp1257": "Baltic",
    "cp1258": "Vietnamese",
    "cp874": "Thai",
    "cp932": "Japanese",
    "cp949": "Korean",
    "gb18030": "Chinese, simplified",
    "cp950": "Chinese, traditional",
}
_REQUIRED_COLUMNS = ("path", "tag", "verdict")
_DELIMITERS = ",;\t"
_MAX_HEADER_LINE_NUMBER = 100
_MAX_CAUSE_LENGTH = 1000  # in an error message, which may quote a cell
# A spreadsheet evaluates a cell with this prefix as a formula. One more leading apostrophe escapes it.
_FORMULA_PREFIX = re.compile(r"'*[=+\-@\t\r]")
_UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class RowKind(StrEnum):
    """What a row records. The values are those of the `verdict` column."""

    POSITIVE = "yes"
    NEGATIVE = "no"
    REVIEWED = "reviewed"
    # Impressions: predictions that were on screen when the photo was last viewed.
    SHOWN_APPLIED = "shown-applied"  # above the tag's threshold
    SHOWN_BELOW = "shown-below"  # below it
    TAG = "tag"  # declares a custom tag, or a built-in tag whose path differs from the vocabulary's
    # A path that no tag has any longer.
    TAG_DELETED = "tag-deleted"
    TAG_MERGED = "tag-merged"
    TAG_MOVED = "tag-moved"  # or renamed


TAG_ROW_KINDS = frozenset({RowKind.TAG, RowKind.TAG_DELETED, RowKind.TAG_MERGED, RowKind.TAG_MOVED})
# The rows that the user counts as verdicts.
VERDICT_ROW_KINDS = frozenset({RowKind.POSITIVE, RowKind.NEGATIVE, RowKind.REVIEWED})


class AnnotationRow(NamedTuple):
    """One row of the file. `COLUMNS` has the column name of each field."""

    path: str
    tag: str
    kind: RowKind
    source: str = ""  # an `AnnotationSource`; in a row of `TAG_ROW_KINDS`, the tag's built-in name
    timestamp: float | None = None  # Unix time of an annotation to restore; None makes a new annotation
    # In a `REVIEWED` row, the most recently created tag at the time of the review. In a `TAG_MERGED` or
    # `TAG_MOVED` row, the tag that `tag` has become.
    newest_tag: str = ""
    content_hash: str = ""
    image_hashes: str = ""  # one for each of the photo's files, separated by spaces
    taken_at: float | None = None


class _Header(NamedTuple):
    """The location and content of a file's header row."""

    line_number: int  # starting at 1
    delimiter: str
    columns: list[str]  # normalized


def write_rows(path: Path, rows: Iterable[AnnotationRow]) -> None:
    """Write the header and `rows` to `path`, replacing it atomically."""
    with write_atomically(path) as file:
        # Excel recognizes UTF-8 only by a byte-order mark.
        text_file = io.TextIOWrapper(file, "utf-8-sig", errors="replace", newline="")
        writer = csv.writer(text_file)
        writer.writerow(COLUMNS)
        writer.writerows(map(_format_cell, row) for row in rows)
        text_file.detach()  # flushes, and leaves `file` open


def iter_rows(path: Path, encoding: str | None = None) -> Iterator[tuple[int, AnnotationRow]]:
    """Yield the line number and content of each row of `path`. Skip blank rows and repeated headers.

    Raises `TaggerError`, which names the first invalid row, and as `open_text` does for `encoding`.
    """
    max_lines = _MAX_HEADER_LINE_NUMBER + MAX_CSV_ROWS
    with open_text(path, encoding, MAX_CSV_BYTES, max_lines) as (lines, line_count):
        header = _find_header(path, lines)
        if line_count - header.line_number > MAX_CSV_ROWS:
            raise create_limit_error(path, MAX_CSV_ROWS, "rows")
        reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True, strict=True)
        line_number = header.line_number + 1  # where the current row starts; a quoted cell can span lines
        try:
            for raw_cells in reader:
                cells = list(map(str.strip, raw_cells))
                if any(cells) and not _is_repeated_header(cells, header):
                    yield line_number, _parse_row(_map_cells_to_columns(cells, header))
                line_number = header.line_number + reader.line_num + 1
        except (csv.Error, ValueError) as error:
            raise create_row_error(path, line_number, str(error)) from None


def create_row_error(path: Path, line_number: int, cause: str) -> TaggerError:
    """Return the error that aborts the import of `path` because of an invalid row."""
    if len(cause) > _MAX_CAUSE_LENGTH:
        cause = f"{cause[: _MAX_CAUSE_LENGTH // 2]}…{cause[-_MAX_CAUSE_LENGTH // 2 :]}"
    return TaggerError(f"{path.name}, line {line_number}: {cause.rstrip('.')}. Nothing was imported.")


@contextmanager
def report_errors_at(path: Path, line_number: int) -> Iterator[None]:
    """Prefix any `TaggerError` from the block with the name of `path` and `line_number`."""
    try:
        yield
    except TaggerError as error:
        raise create_row_error(path, line_number, str(error)) from None


def create_limit_error(path: Path, limit: int, plural_noun: str) -> TaggerError:
    """Return the error that aborts the import of `path` because it has more than `limit` of something."""
    return TaggerError(f"{path.name} has more than the limit of {limit:,} {plural_noun}. Split it.")


def _format_cell(value: str | float | None) -> str:
    """Format a float as an ISO 8601 time, and escape text that a spreadsheet would evaluate as a formula."""
    if isinstance(value, float):  # on Windows, `datetime.fromtimestamp` fails for times before 1970
        return (_UNIX_EPOCH + timedelta(seconds=value)).isoformat()
    text = str(value or "")
    return f"'{text}" if _FORMULA_PREFIX.match(text) else text


@lru_cache
def _normalize_column_name(name: str) -> str:
    """Convert a header cell such as `"Content Hash"` to snake case."""
    return "_".join(name.removeprefix("\ufeff").replace('"', "").replace("-", " ").casefold().split())


def _find_header(path: Path, lines: Iterable[str]) -> _Header:
    """Consume `lines` up to the first that has all required columns. `path` is used in error messages."""
    for line_number, line in enumerate(islice(lines, _MAX_HEADER_LINE_NUMBER), 1):
        for delimiter in _DELIMITERS:
            columns = list(map(_normalize_column_name, line.split(delimiter)))
            if set(_REQUIRED_COLUMNS) <= set(columns):
                if duplicates := [name for name in COLUMNS if columns.count(name) > 1]:
                    cause = f"there are two columns called '{duplicates[0]}'"
                    raise create_row_error(path, line_number, cause)
                return _Header(line_number, delimiter, columns)
    raise TaggerError(f"{path.name} has no header row with the columns {', '.join(_REQUIRED_COLUMNS)}.")


def _is_repeated_header(cells: list[str], header: _Header) -> bool:
    """Return whether `cells` are the column names again, as where two files were concatenated."""
    return len(cells) == len(header.columns) and all(
        _normalize_column_name(cell) == column for cell, column in zip(cells, header.columns, strict=True)
    )


def _map_cells_to_columns(cells: list[str], header: _Header) -> dict[str, str]:
    """Return `cells` keyed by column name. Raises `ValueError` for text beyond the last column."""
    if any(cells[len(header.columns) :]):
        raise ValueError(f"it has more cells than the header; put quotes around a '{header.delimiter}'")
    return dict(zip(header.columns, cells, strict=False))


def _parse_row(cells_by_column: dict[str, str]) -> AnnotationRow:
    """Validate and convert the cells of one row. Raises `ValueError` with a message for the user."""

    def get_cell(column: str) -> str:
        """Return the cell without its formula escape, or "" if the column is absent."""
        cell = cells_by_column.get(column, "")
        return cell[1:] if cell.startswith("'") and _FORMULA_PREFIX.match(cell) else cell

    try:
        kind = RowKind(get_cell("verdict").casefold())
    except ValueError:
        raise ValueError(f"the verdict is {get_cell('verdict')!r}, and must be yes, no or reviewed") from None
    row = AnnotationRow(
        path=get_cell("path"),
        tag=get_cell("tag"),
        kind=kind,
        newest_tag=get_cell("newest_tag"),
        content_hash=get_cell("content_hash"),
        image_hashes=get_cell("picture_hash"),
    )
    if kind is RowKind.REVIEWED and row.tag:
        raise ValueError("'reviewed' takes no tag")
    if kind is not RowKind.REVIEWED and not row.tag:
        raise ValueError("the tag is empty")
    if kind in (RowKind.TAG_MERGED, RowKind.TAG_MOVED) and not row.newest_tag:
        raise ValueError(f"'{kind}' needs the present tag in the column newest_tag")
    if kind in TAG_ROW_KINDS:
        return row._replace(source=get_cell("source"))
    if not (row.path or row.image_hashes):
        raise ValueError("the path is empty")
    if "picture_hash" not in cells_by_column:
        return row  # not an export, so a `source` or `time` column holds the user's own data
    return row._replace(
        source=_parse_source(get_cell("source"), kind),
        timestamp=_parse_timestamp(get_cell("time")),
        taken_at=_parse_timestamp(get_cell("taken")),
    )


@lru_cache
def _parse_source(text: str, kind: RowKind) -> str:
    """Return the `source` cell in lowercase. Raises `ValueError` if it is not valid for a row of `kind`."""
    source = text.casefold()
    is_random_review = kind is RowKind.REVIEWED and source == RANDOM_REVIEW_SOURCE
    if source and source not in AnnotationSource and not is_random_review:
        raise ValueError(
            f"the source is {source!r}, and must be empty or one of {', '.join(AnnotationSource)}"
        )
    return source


@lru_cache  # a photo's rows repeat their times
def _parse_timestamp(text: str) -> float | None:
    """Convert an ISO 8601 time to Unix time, assuming UTC if it has no offset. Return None for ""."""
    if not text:
        return None
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a time in the form 2024-05-31T18:30:00+00:00") from None
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
