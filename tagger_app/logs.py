"""Logging to the file that the app and its worker processes share. A log that fails stops nothing."""

import io
import logging
import os
from collections.abc import Buffer
from contextlib import suppress
from pathlib import Path

from tagger_app import paths
from trainer.directories import PRIVATE_FILE_MODE, create_private_directory, restrict_to_owner

MAX_LOG_BYTES = 2_000_000


class LossyFile(io.FileIO):
    """An unbuffered file that discards what it cannot write, as on a full disk."""

    def write(self, data: Buffer, /) -> int:
        with suppress(OSError):
            super().write(data)
        return memoryview(data).nbytes


def configure_logging() -> None:
    """Send log records to the log file, after rotating it if it exceeds `MAX_LOG_BYTES`."""
    log_path = paths.get_log_path()
    old_log_path = log_path.with_suffix(".old.log")
    # The file may not exist yet, and Windows cannot rename it while another Tagger process has it open.
    with suppress(OSError):
        if log_path.stat().st_size > MAX_LOG_BYTES:
            log_path.replace(old_log_path)
    restrict_to_owner(old_log_path)
    stream = create_text_stream(open_log_file(log_path))
    logging.basicConfig(stream=stream, format="%(asctime)s %(levelname)s %(name)s: %(message)s")


def open_log_file(log_path: Path) -> LossyFile:
    """Open the log for appending, with owner-only access. If that fails, open the null device instead."""
    try:
        create_private_directory(log_path.parent)
        restrict_to_owner(log_path.parent)
        restrict_to_owner(log_path)
        return LossyFile(log_path, "a", opener=lambda path, flags: os.open(path, flags, PRIVATE_FILE_MODE))
    except OSError:
        return LossyFile(os.devnull, "a")


def create_text_stream(file: LossyFile) -> io.TextIOWrapper:
    """Return an unbuffered UTF-8 stream on `file`, which escapes what it cannot encode."""
    return io.TextIOWrapper(file, encoding="utf-8", errors="backslashreplace", write_through=True)
