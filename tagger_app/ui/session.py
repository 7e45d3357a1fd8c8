"""Asynchronous access to a `Library`, whose calls block, from the UI thread, which must not block."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

from PySide6.QtCore import QObject, QSettings, Qt, QTimer, Signal, Slot
from shiboken6 import isValid

from tagger_app.catalog.database import NO_CHANGE, Change
from tagger_app.errors import CancelledError, CatalogDamagedError, TaggerError
from tagger_app.jobs.progress import JobControl
from tagger_app.jobs.scheduler import Activity, Job, to_tagger_error
from tagger_app.library import Library
from tagger_app.tag_tree import TagTree
from tagger_app.worker_api import Progress, ProgressCallback

READER_THREAD_COUNT = 8  # several of them may be blocked on the worker process at once
ACTIVITY_THROTTLE_MS = 100
PREFERENCES_FILE_NAME = "window.ini"

log = logging.getLogger(__name__)

type ResultCallback[T] = Callable[[T], object] | None
type ErrorCallback = Callable[[TaggerError], object] | None


class Session(QObject):
    """Runs library calls on background threads and delivers their results on the UI thread.

    Signals and callbacks always arrive on the UI thread. A callback is skipped if its `owner` has been
    deleted or the session is closed. An error goes to the call's `on_error`, or to `error_occurred` if the
    call has none. A `CatalogDamagedError` goes to both, and a `CancelledError` only to `on_error`.

    `tag_tree` is a snapshot that the UI thread can read without blocking, and `preferences` is the
    catalog's `window.ini`.
    """

    catalog_changed = Signal(Change)  # commits in quick succession are coalesced into one signal
    tag_tree_changed = Signal()
    activity_changed = Signal(Activity)
    message_posted = Signal(str)  # a transient message for the user
    error_occurred = Signal(TaggerError)
    _callback_posted = Signal(object)

    def __init__(self, library: Library) -> None:
        super().__init__()
        self.library = library
        self.tag_tree: TagTree = library.tags.get_tree()
        preferences_path = library.directory / PREFERENCES_FILE_NAME
        self.preferences = QSettings(str(preferences_path), QSettings.Format.IniFormat, self)
        self.is_closed = False
        self._read_executor = ThreadPoolExecutor(READER_THREAD_COUNT, "reader")
        self._edit_executor = ThreadPoolExecutor(1, "editor")
        # The latest future for each `(id(owner), request_key)`, until its result is delivered.
        self._futures_by_request: dict[tuple[int, str], Future[Any]] = {}
        self._pending_lock = threading.Lock()  # guards the next two attributes
        self._pending_change = NO_CHANGE
        self._pending_activity: Activity | None = None
        self._callback_posted.connect(self._run_callback, Qt.ConnectionType.QueuedConnection)
        library.add_change_listener(self._queue_change)
        library.scheduler.activity_listeners.append(self._queue_activity)

    def submit_read[T](
        self,
        work: Callable[[], T],
        on_result: ResultCallback[T] = None,
        on_error: ErrorCallback = None,
        *,
        owner: QObject | None = None,
        request_key: str = "",
    ) -> None:
        """Run `work`, which must not write to the catalog, on a thread pool.

        A later call with the same `owner` and non-empty `request_key` cancels this one.
        """
        future = self._submit_work(self._read_executor, work)
        if request_key:
            self.cancel_request(request_key, owner=owner)
            self._futures_by_request[id(owner), request_key] = future
        self._attach_callbacks(future, on_result, on_error, owner, request_key)

    def cancel_request(self, request_key: str, *, owner: QObject | None = None) -> None:
        """Cancel the pending read with this `request_key` and `owner`, if there is one.

        A read that has started runs to its end, but its result or error is discarded.
        """
        if future := self._futures_by_request.pop((id(owner), request_key), None):
            future.cancel()

    def submit_edit[T](
        self,
        work: Callable[[], T],
        on_result: ResultCallback[T] = None,
        on_error: ErrorCallback = None,
        *,
        owner: QObject | None = None,
    ) -> None:
        """Queue `work`, which writes to the catalog.

        Edits run one at a time in submission order, and `close` waits for all of them.
        """
        future = self._submit_work(self._edit_executor, work)
        self._attach_callbacks(future, on_result, on_error, owner)
        future.add_done_callback(self._refresh_views_if_failed)

    def call_after_edits(self, callback: Callable[[], object], *, owner: QObject | None = None) -> None:
        """Call `callback` on the UI thread once every edit that is queued so far has finished."""
        self.submit_edit(lambda: None, lambda _result: callback(), owner=owner)

    def submit_job[T](
        self,
        work: Callable[[JobControl], T],
        on_result: ResultCallback[T] = None,
        on_error: ErrorCallback = None,
        *,
        on_progress: ProgressCallback | None = None,
        owner: QObject | None = None,
        is_concurrent: bool = False,
    ) -> Job[T]:
        """Start long-running `work` and return its cancellable job.

        The job runs on the scheduler's thread and preempts background tagging. With `is_concurrent` it gets
        its own thread instead, and tagging continues.
        """

        def relay_progress(progress: Progress) -> None:
            if on_progress:
                self.call_on_ui_thread(partial(on_progress, progress), owner)

        if is_concurrent:
            job = Job(work, JobControl(relay_progress), Future[T]())
            threading.Thread(target=job.run, name="concurrent job", daemon=True).start()
        else:
            job = self.library.scheduler.submit_job(work, relay_progress)
        self._attach_callbacks(job.future, on_result, on_error, owner)
        return job

    def call_on_ui_thread(self, callback: Callable[[], object], owner: QObject | None = None) -> None:
        """Queue `callback` for the UI thread, unless `owner` is deleted by then. Thread-safe."""

        def call_if_owner_is_alive() -> None:
            if _is_owner_alive(owner):
                callback()

        if not self.is_closed:
            with suppress(RuntimeError):  # the session was closed and deleted after the check
                self._callback_posted.emit(call_if_owner_is_alive)

    def close(self) -> None:
        """Cancel the queued reads, wait for the queued edits, save the preferences and close the library."""
        if not self.is_closed:
            self.is_closed = True
            self._read_executor.shutdown(wait=False, cancel_futures=True)
            self._edit_executor.shutdown()
            self.preferences.sync()
            self.library.close()

    def _submit_work[T](self, executor: Executor, work: Callable[[], T]) -> Future[T]:
        """Submit `work` to `executor`. After `close`, return a future that never completes."""
        return Future() if self.is_closed else executor.submit(work)

    def _attach_callbacks[T](
        self,
        future: Future[T],
        on_result: ResultCallback[T],
        on_error: ErrorCallback,
        owner: QObject | None,
        request_key: str = "",
    ) -> None:
        """Deliver the result or error of `future` on the UI thread, unless its request is cancelled."""

        def deliver_outcome() -> None:
            if request_key:
                if self._futures_by_request.get((id(owner), request_key)) is not future:
                    return
                del self._futures_by_request[id(owner), request_key]
            error = future.exception()
            if isinstance(error, Exception):
                self._report_error(error, on_error, owner)
            elif on_result and _is_owner_alive(owner):
                on_result(future.result())

        def on_future_done(_future: Future[T]) -> None:
            if not future.cancelled():
                self.call_on_ui_thread(deliver_outcome)

        future.add_done_callback(on_future_done)

    def _report_error(self, error: Exception, on_error: ErrorCallback, owner: QObject | None) -> None:
        """Pass `error` to `on_error`, and emit `error_occurred` if it is unhandled or is catalog damage."""
        if on_error and _is_owner_alive(owner):
            on_error(to_tagger_error(error))
        is_handled = on_error is not None or isinstance(error, CancelledError)
        if isinstance(error, CatalogDamagedError) or not is_handled:
            self.error_occurred.emit(to_tagger_error(error))

    @Slot(object)
    def _run_callback(self, callback: Callable[[], object]) -> None:
        if not self.is_closed:
            callback()

    def _refresh_views_if_failed(self, edit_future: Future[Any]) -> None:
        """Signal a change after a failed edit, so that views revert their optimistic updates."""
        if error := edit_future.exception():
            log.warning("An edit failed: %s", error)
            self._queue_change(Change.ANNOTATIONS)

    def _queue_change(self, change: Change) -> None:
        """Merge `change` into the next `catalog_changed` signal. Called on any thread."""
        with self._pending_lock:
            is_emit_scheduled = bool(self._pending_change)
            self._pending_change |= change
        if not is_emit_scheduled:
            self.call_on_ui_thread(self._emit_pending_change)

    def _emit_pending_change(self) -> None:
        """Emit the coalesced `catalog_changed`, and reload `tag_tree` if tags have changed."""
        with self._pending_lock:
            change, self._pending_change = self._pending_change, NO_CHANGE
        if change & Change.TAGS:
            self.submit_read(self.library.tags.get_tree, self._set_tag_tree, request_key="tag_tree")
        self.catalog_changed.emit(change)

    def _set_tag_tree(self, tag_tree: TagTree) -> None:
        if tag_tree is not self.tag_tree:
            self.tag_tree = tag_tree
            self.tag_tree_changed.emit()

    def _queue_activity(self, activity: Activity) -> None:
        """Forward a scheduler update to the UI thread. Called on any thread.

        Progress is throttled to one signal per `ACTIVITY_THROTTLE_MS`. Notices and errors are never dropped.
        """
        if activity.progress and activity.progress.notice:
            self.call_on_ui_thread(partial(self.message_posted.emit, activity.progress.notice))
            return
        with self._pending_lock:
            is_emit_scheduled = self._pending_activity is not None
            self._pending_activity = activity
        if activity.error:  # emitted at once, because the next update would overwrite it
            self.call_on_ui_thread(partial(self.activity_changed.emit, activity))
        if not is_emit_scheduled:
            self.call_on_ui_thread(
                lambda: QTimer.singleShot(ACTIVITY_THROTTLE_MS, self, self._emit_pending_activity)
            )

    def _emit_pending_activity(self) -> None:
        """Emit the latest throttled update, unless it is an error, which has been emitted already."""
        with self._pending_lock:
            activity, self._pending_activity = self._pending_activity, None
        if activity and not activity.error and not self.is_closed:
            self.activity_changed.emit(activity)


def _is_owner_alive(owner: QObject | None) -> bool:
    """Return False only if there is an `owner` and Qt has deleted it."""
    return owner is None or isValid(owner)
