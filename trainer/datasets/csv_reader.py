"""Reads CSV files as spreadsheets save them: with any delimiter, title rows and empty rows."""

import csv
import io
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from trainer.errors import TrainerError

_DELIMITERS = ",;\t|"
_MAX_FILE_BYTES = 500 * 10**6


class CsvRow(NamedTuple):
    """A data row."""

    location: str  # the file and line number, for error messages
    cells: dict[str, str]  # case-folded column name -> stripped text


def read_csv_rows(
    path: Path, required_column_sets: Sequence[set[str]], encoding: str | None = None
) -> list[CsvRow] | None:
    """Return the rows below the header, without empty rows and repeats of the header.

    The header is the first row that has all columns of one of `required_column_sets`, and the delimiter is
    the first with which there is such a row. Returns None if there is no header. Raises `TrainerError` for
    a malformed row, or if the file is not text in `encoding`, which is needed unless it is Unicode.
    """
    text = _read_text(path, encoding)
    for delimiter in _DELIMITERS:
        records = _parse_records(path, text, delimiter)
        for _, header_cells in records:
            column_names = [cell.casefold() for cell in header_cells]
            if any(columns.issubset(column_names) for columns in required_column_sets):
                return [
                    _build_row(location, column_names, cells, delimiter)
                    for location, cells in records  # the iterator continues below the header
                    if any(cells) and cells != header_cells
                ]
    return None


def _read_text(path: Path, encoding: str | None) -> str:
    """Decode the file `path`. A code page is never guessed, because a wrong guess garbles names silently."""
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise TrainerError(f"{path} is larger than the limit of {_MAX_FILE_BYTES // 10**6} MB.")
    content = path.read_bytes()
    try:
        return content.decode(encoding or json.detect_encoding(content)).removeprefix("\ufeff")
    except LookupError:
        raise TrainerError(f"There is no encoding '{encoding}'. Give a name such as cp1252.") from None
    except UnicodeError:
        raise TrainerError(
            f"{path} is not text in {encoding or 'UTF-8'}. Save it as CSV UTF-8, or name its code page, "
            "as in --encoding cp1252 for Western European text."
        ) from None


def _parse_records(path: Path, text: str, delimiter: str) -> Iterator[tuple[str, list[str]]]:
    """Yield the location and the stripped cells of each record in `text`, the content of `path`."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            yield f"{path}, line {reader.line_num}", [cell.strip() for cell in cells]
    except csv.Error as error:
        raise TrainerError(f"{path}, line {reader.line_num}: {error}") from error


def _build_row(location: str, column_names: list[str], cells: list[str], delimiter: str) -> CsvRow:
    """Pair `cells` with `column_names`, padding a short row. Raises `TrainerError` for faulty quoting."""
    column_count = len(column_names)
    extra_cells = cells[column_count:]
    # Semicolons also separate tags, so with that delimiter even an empty extra cell means an unquoted list.
    if any(extra_cells) or (extra_cells and delimiter == ";"):
        raise TrainerError(f"{location}: {len(cells)} cells for {column_count} columns. Is a quote missing?")
    # After an unclosed quote, whole rows end up inside one cell.
    if any("\n" in cell and cell.count(delimiter) >= column_count - 1 for cell in cells):
        raise TrainerError(f"{location}: a quote on an earlier line was never closed.")
    padding = [""] * (column_count - len(cells))
    return CsvRow(location, dict(zip(column_names, cells + padding, strict=False)))
