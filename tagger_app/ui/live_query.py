"""Background reads that are repeated whenever the catalog changes."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from PySide6.QtCore import QObject, QTimer

from tagger_app.catalog.database import Change
from tagger_app.catalog.settings import Settings
from tagger_app.ui.session import ErrorCallback, Session

# The changes that can alter a list of photos, a count or a caption.
DISPLAYED_CHANGES = Change.PHOTOS | Change.TAGS | Change.ANNOTATIONS | Change.PREDICTIONS | Change.MODELS
COOLDOWN_FACTOR = 16  # the cooldown is this multiple of a query's duration, so that tagging is not slowed
MAX_COOLDOWN_MS = 20_000
LOW_PRIORITY_DELAY_MS = 60  # after a change, queries with a cooldown wait so that those without run first

_REQUEST_KEY = "live_query"


class LiveQuery[T](QObject):
    """A read that runs again after any of `watched_changes`, for as long as `owner` exists.

    `build_request` is called on the UI thread before each run. It returns the function to call on a reader
    thread, or None to skip the run. The result goes to `on_result`, and an error to `on_error` or else to
    `Session.error_occurred`. Nothing runs before the first `refresh` or watched change.

    After each run, changes wait for a cooldown that grows with the run's duration and is at least
    `min_cooldown_ms`. A `min_cooldown_ms` of 0 disables the cooldown.
    """

    def __init__(
        self,
        session: Session,
        owner: QObject,
        watched_changes: Change,
        build_request: Callable[[], Callable[[], T] | None],
        on_result: Callable[[T], object],
        on_error: ErrorCallback = None,
        min_cooldown_ms: int = 300,
    ) -> None:
        super().__init__(owner)
        self.watched_changes = watched_changes
        self._session = session
        self._build_request = build_request
        self._on_result = on_result
        self._on_error = on_error or session.error_occurred.emit
        self._min_cooldown_ms = min_cooldown_ms
        self._submitted_at: float | None = None  # monotonic seconds; None while no request is in flight
        self._is_stale = False
        self._cooldown_timer = QTimer(self, singleShot=True)
        self._cooldown_timer.timeout.connect(self._refresh_if_stale)
        session.catalog_changed.connect(self._on_catalog_changed)

    def refresh(self) -> None:
        """Run the query now, ignoring the cooldown and cancelling a request in flight.

        Call it whenever the inputs of `build_request` have changed.
        """
        self._cooldown_timer.stop()
        self._is_stale = False
        if work := self._build_request():
            self._submitted_at = time.monotonic()
            self._session.submit_read(
                work,
                partial(self._finish_request, self._on_result),
                partial(self._finish_request, self._on_error),
                owner=self,
                request_key=_REQUEST_KEY,
            )
        else:
            self._submitted_at = None
            self._session.cancel_request(_REQUEST_KEY, owner=self)

    def _on_catalog_changed(self, change: Change) -> None:
        """Mark the result as stale if `change` is watched, and refresh it as soon as that is allowed."""
        if change & self.watched_changes:
            self._is_stale = True
            if self._min_cooldown_ms and not self._cooldown_timer.isActive():
                self._cooldown_timer.start(LOW_PRIORITY_DELAY_MS)
            self._refresh_if_stale()

    def _refresh_if_stale(self) -> None:
        """Refresh a stale result, unless a request is in flight or the cooldown is still running."""
        if self._is_stale and self._submitted_at is None and not self._cooldown_timer.isActive():
            self.refresh()

    def _finish_request(self, callback: Callable[[Any], object], result_or_error: object) -> None:
        """Start the cooldown, then pass `result_or_error` to `callback`."""
        duration_ms = 1000 * (time.monotonic() - (self._submitted_at or 0))
        self._submitted_at = None
        cooldown_ms = min(max(self._min_cooldown_ms, COOLDOWN_FACTOR * duration_ms), MAX_COOLDOWN_MS)
        self._cooldown_timer.start(int(cooldown_ms) if self._min_cooldown_ms else 0)
        callback(result_or_error)


def watch_settings(session: Session, owner: QObject, on_result: Callable[[Settings], object]) -> None:
    """Pass the catalog's settings to `on_result` now and after each change, for as long as `owner` exists."""
    LiveQuery(
        session,
        owner,
        Change.SETTINGS,
        build_request=lambda: session.library.settings.load,
        on_result=on_result,
        min_cooldown_ms=0,
    ).refresh()
