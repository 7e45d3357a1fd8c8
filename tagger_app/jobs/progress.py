"""Progress reporting, cancellation, time estimates and the status line of a running job."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tagger_app.errors import CancelledError
from tagger_app.text import format_duration
from tagger_app.worker_api import Progress, ProgressCallback

CANCEL_POLL_SECONDS = 0.1  # how often a blocked job checks for cancellation
# The span of recent progress reports from which the rate is computed.
MIN_SAMPLE_SECONDS = 2.0
MAX_SAMPLE_SECONDS = 60.0


@dataclass
class JobControl:
    """The link between a running job and its caller. By default it ignores progress and never yields."""

    report_progress: ProgressCallback = lambda _progress: None
    # True when other work is waiting: the job should return at a point from which it can resume.
    should_yield: Callable[[], bool] = lambda: False
    get_visible_photo_ids: Callable[[], Sequence[int]] = lambda: ()  # these photos are processed first
    cancel_event: threading.Event = field(default_factory=threading.Event)

    @property
    def is_cancelled(self) -> bool:
        return self.cancel_event.is_set()

    def raise_if_cancelled(self) -> None:
        if self.is_cancelled:
            raise CancelledError

    def report_notice(self, notice: str) -> None:
        """Report a message that the user sees once, with no stage or counts."""
        self.report_progress(Progress("", notice=notice))


class EtaEstimator:
    """Estimates the time left in a job's current stage from the recent rate of progress."""

    def __init__(self) -> None:
        self._stage_and_total = ("", 0.0)
        self._samples: deque[tuple[float, float]] = deque()  # (monotonic time, amount completed)

    def estimate_seconds_left(self, progress: Progress) -> float | None:
        """Record `progress`, and return the estimate, or None while the total or the rate is unknown."""
        if not progress.total:
            return None
        if (progress.stage, progress.total) != self._stage_and_total:
            self._stage_and_total = (progress.stage, progress.total)
            self._samples.clear()
        now = time.monotonic()
        self._samples.append((now, progress.completed))
        while now - self._samples[0][0] > MAX_SAMPLE_SECONDS:
            self._samples.popleft()

        oldest_time, oldest_completed = self._samples[0]
        elapsed_seconds = now - oldest_time
        recently_completed = progress.completed - oldest_completed
        if elapsed_seconds < MIN_SAMPLE_SECONDS or recently_completed <= 0:
            return None
        return (progress.total - progress.completed) * elapsed_seconds / recently_completed


def format_progress(progress: Progress, seconds_left: float | None) -> str:
    """Format a status line such as "Tagging: 120 of 500, 2 min left", or just the stage without an amount."""
    amount = _format_progress_amount(progress)
    if not amount:
        return progress.stage
    time_left = "" if seconds_left is None else f", {format_duration(seconds_left)} left"
    return f"{progress.stage}: {amount}{time_left}"


def _format_progress_amount(progress: Progress) -> str:
    """Format the completed work as megabytes, a count or a percentage; "" if it has no unit and no total."""
    completed, total = progress.completed, progress.total
    if progress.unit == "bytes":
        return f"{completed / 1e6:,.0f} of {total / 1e6:,.0f} MB"
    if progress.unit:
        return f"{completed:,.0f} of {total:,.0f}" if total else f"{completed:,.0f}"
    return f"{completed / total:.0%}" if total else ""
