"""Throttling and cancellation of live queries."""

import threading

from PySide6.QtCore import QObject

from tagger_app.catalog.database import Change
from tagger_app.ui.live_query import LiveQuery


def test_burst_of_changes_is_coalesced_into_few_runs(open_session, library, qtbot):
    session, owner, results = open_session(library), QObject(), []
    LiveQuery(session, owner, Change.SETTINGS, lambda: library.settings.load, results.append)
    for i in range(30):
        library.settings.update(model_directory=str(i))
        qtbot.wait(1)
    qtbot.waitUntil(lambda: bool(results) and results[-1].model_directory == "29", timeout=20_000)
    assert len(results) < 15


def test_refresh_without_request_cancels_request_in_flight(open_session, library, qtbot):
    session, owner, results = open_session(library), QObject(), []
    release_event = threading.Event()
    requests = iter([release_event.wait, None])
    live_query = LiveQuery(session, owner, Change.SETTINGS, lambda: next(requests), results.append)
    live_query.refresh()
    live_query.refresh()
    release_event.set()
    qtbot.wait(100)
    assert results == []
