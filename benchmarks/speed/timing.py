"""Wall-clock timing of functions and commands."""

import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from benchmarks.runner import run_tagger


def time_function(function: Callable[[], object], repeat_count: int = 1) -> float:
    """Call `function` `repeat_count` times, and return the median duration in seconds."""
    durations = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return round(median(durations), 3)


def time_command(catalog_directory: Path, *arguments: object, repeat_count: int = 1) -> float:
    """Return the median duration in seconds of a `tagger` command, including process start-up."""
    return time_function(lambda: run_tagger(catalog_directory, *arguments), repeat_count)
