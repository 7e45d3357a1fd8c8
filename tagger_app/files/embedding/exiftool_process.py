"""Runs many commands in one process of the ExifTool that the user has installed."""

import os
import re
import secrets
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, cast

from tagger_app.errors import TaggerError

TIMEOUT_SECONDS = 300  # for one command

_READ_SIZE = 1 << 20  # in bytes
# An error, or a warning about data that ExifTool cannot read. It may drop such data, or move it out of reach
# of its offsets, and comparing what it reads before and after would not show that.
_FAILURE_LINE = re.compile(r"Error|Warning: (Ignored|Incomplete|Deleted|Dropped|.*could not be parsed)")
_CREATION_FLAGS = getattr(subprocess, "CREATE_NO_WINDOW", 0)
# ExifTool polls forever at the end of its input. This program shares that pipe, and sends the exit command
# when its own input closes, so that a killed Tagger leaves no ExifTool running.
_WATCHDOG_SOURCE = r"""
import os, signal
signal.signal(signal.SIGINT, signal.SIG_IGN)
os.read(0, 1)
os.write(1, b"\n-stay_open\nFalse\n")
"""


class ExifToolProcess:
    """A running ExifTool. Starting one takes several times as long as a command on one photo."""

    def __init__(self, executable: str) -> None:
        with ExitStack() as resources:
            self._error_file = resources.enter_context(tempfile.TemporaryFile(buffering=0))
            # Arguments go on standard input, because Windows converts a command line to its code page.
            # The empty `-config` disables the user's ExifTool configuration, which can redefine any tag.
            self._process = subprocess.Popen(
                [executable, "-config", "", "-stay_open", "True", "-@", "-"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._error_file,
                creationflags=_CREATION_FLAGS,
            )
            resources.enter_context(self._process)
            resources.callback(self._process.kill)  # it writes no files, so this is always safe
            watchdog = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _WATCHDOG_SOURCE],
                stdin=subprocess.PIPE,
                stdout=self._process.stdin,
                stderr=subprocess.DEVNULL,
                creationflags=_CREATION_FLAGS,
            )
            resources.enter_context(watchdog)
            self._resources = resources.pop_all()

    @property
    def is_running(self) -> bool:
        """Whether the process has neither crashed nor timed out."""
        return self._process.poll() is None

    def close(self) -> None:
        """End the process."""
        self._resources.close()

    def run_command(self, arguments: Sequence[str], path: Path) -> bytes:
        """Run ExifTool with `arguments` on the absolute `path`, and return its standard output.

        Raises `TaggerError` if it reports a `_FAILURE_LINE`, exits, or takes longer than `TIMEOUT_SECONDS`.
        """
        encoded_path = os.fsencode(path)
        if b"\n" in encoded_path or b"\r" in encoded_path:
            raise TaggerError("ExifTool cannot be given a name with a line break in it")
        command_id = secrets.randbits(128)  # random, so that no file contains the end marker
        lines = [
            argument.encode(errors="surrogateescape")
            for argument in ("-charset", "filename=utf8", *arguments)
        ]
        self._error_file.seek(0)
        self._error_file.truncate()
        timer = threading.Timer(TIMEOUT_SECONDS, self._process.kill)
        timer.start()
        try:
            input_pipe = cast(IO[bytes], self._process.stdin)
            input_pipe.write(b"\n".join([*lines, encoded_path, b"-execute%d\n" % command_id]))
            input_pipe.flush()
            output = self._read_output(b"{ready%d}" % command_id)
        finally:
            timer.cancel()
        self._error_file.seek(0)
        for line in self._error_file.read().decode(errors="replace").splitlines():
            if _FAILURE_LINE.match(line):
                cause = re.sub(r"^(Error|Warning): ", "", line).partition(f" - {path.as_posix()}")[0]
                raise TaggerError(f"ExifTool says: {cause}")
        return output

    def _read_output(self, end_marker: bytes) -> bytes:
        """Return the output before `end_marker` and its line break. Raises `TaggerError` if none comes."""
        output = bytearray()
        while not output.endswith((end_marker + b"\n", end_marker + b"\r\n")):
            chunk = os.read(cast(IO[bytes], self._process.stdout).fileno(), _READ_SIZE)
            if not chunk:
                self._process.kill()
                self._process.wait()
                raise TaggerError("ExifTool did not finish")
            output += chunk
        return bytes(memoryview(output)[: output.rindex(end_marker)])
