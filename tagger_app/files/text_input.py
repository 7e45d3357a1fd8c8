"""Opens a text file from the user, after checking that it is text and of a size that can be processed."""

import io
import json
import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO

from tagger_app.errors import TaggerError

MAX_LINE_LENGTH = 1_000_000  # in characters
_COPY_CHUNK_BYTES = 2**20
_UNDECODED_BYTE = re.compile(r"[\ud800-\udfff]")  # as the error handler "surrogateescape" represents it


class CsvEncodingError(TaggerError):
    """A file has bytes that are not valid in the encoding with which it was read."""


@contextmanager
def open_text(
    path: Path, encoding: str | None, max_bytes: int, max_lines: int
) -> Iterator[tuple[IO[str], int]]:
    """Yield `path` as a text stream that keeps its line endings, and its line count, up to `max_lines + 1`.

    If `encoding` is None, the file must be in a Unicode encoding, because code pages cannot be told apart.
    Raises `CsvEncodingError` for undecodable bytes, and `TaggerError` for binary or oversized content.
    """
    with ExitStack() as stack:
        file: IO[bytes] = stack.enter_context(path.open("rb"))
        if not file.seekable():  # a pipe cannot be read twice
            file = _copy_prefix(file, stack.enter_context(tempfile.TemporaryFile()), max_bytes + 1)
        if file.seek(0, io.SEEK_END) > max_bytes:
            raise TaggerError(f"{path.name} is larger than the limit of {max_bytes // 10**6} MB. Split it.")
        file.seek(0)
        codec_name = encoding or json.detect_encoding(file.read(4))
        file.seek(0)
        try:
            text_file = stack.enter_context(io.TextIOWrapper(file, codec_name, "surrogateescape", newline=""))
        except LookupError, ValueError:
            raise TaggerError(f"There is no encoding '{encoding}'. Give a name such as cp1252.") from None
        line_count = _count_valid_lines(path, text_file, max_lines)
        text_file.seek(0)
        yield text_file, line_count


def _copy_prefix(source: IO[bytes], target: IO[bytes], byte_count: int) -> IO[bytes]:
    """Copy from `source` until it ends or at least `byte_count` bytes are copied, and return `target`."""
    while target.tell() < byte_count and (chunk := source.read(_COPY_CHUNK_BYTES)):
        target.write(chunk)
    return target


def _count_valid_lines(path: Path, text_file: io.TextIOWrapper, max_lines: int) -> int:
    """Count the lines of `text_file`, the content of `path`, up to `max_lines + 1`. Raise at a fault."""
    line_number = 0
    try:
        for line_number, line in enumerate(iter(partial(text_file.readline, MAX_LINE_LENGTH + 1), ""), 1):
            if "\0" in line:
                raise TaggerError(f"{path.name} is not a text file. Save it as CSV in UTF-8.")
            if not line.isascii() and _UNDECODED_BYTE.search(line):
                raise _create_encoding_error(path, line_number, text_file.encoding)
            if len(line) > MAX_LINE_LENGTH:
                raise TaggerError(
                    f"{path.name}, line {line_number}: "
                    f"a line can have at most {MAX_LINE_LENGTH:,} characters."
                )
            if line_number > max_lines:
                break
    except UnicodeError:  # "surrogateescape" cannot represent every fault of a multi-byte encoding
        raise _create_encoding_error(path, line_number + 1, text_file.encoding) from None
    return line_number


def _create_encoding_error(path: Path, line_number: int, codec_name: str) -> CsvEncodingError:
    return CsvEncodingError(
        f"{path.name}, line {line_number}: the text is not {codec_name.removesuffix('-sig').upper()}. "
        "Save the file as CSV UTF-8, or name its code page, as in --encoding cp1252 for Western European "
        "text. Nothing was imported."
    )
