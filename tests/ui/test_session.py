"""Ordering, cancellation and error delivery of the session's background reads and edits."""

import threading
from functools import partial

import pytest
from PySide6.QtCore import QObject
from shiboken6 import delete

from tagger_app.library import Library


@pytest.fixture
def session(open_session, library):
    """A session on an empty library."""
    return open_session(library)


def start_blocked_read(session, on_result, **options):
    """Start a read that blocks until the returned event is set. `options` go to `submit_read`."""
    started_event, release_event = threading.Event(), threading.Event()

    def block_until_released():
        started_event.set()
        release_event.wait()
        return "blocked"

    session.submit_read(block_until_released, on_result, **options)
    started_event.wait()
    return release_event


def test_later_read_with_same_request_key_discards_earlier_result(session, qtbot):
    results = []
    release_event = start_blocked_read(session, results.append, request_key="request")
    session.submit_read(
        lambda: "later",
        lambda result: results.append((result, threading.current_thread())),
        request_key="request",
    )
    qtbot.waitUntil(lambda: bool(results))
    release_event.set()
    qtbot.wait(100)
    assert results == [("later", threading.main_thread())]


def test_cancel_request_discards_only_that_owners_result(session, qtbot):
    cancelled_owner, other_owner = QObject(), QObject()
    cancelled_results, other_results = [], []
    release_events = [
        start_blocked_read(session, cancelled_results.append, owner=cancelled_owner, request_key="request"),
        start_blocked_read(session, other_results.append, owner=other_owner, request_key="request"),
    ]
    session.cancel_request("request", owner=cancelled_owner)
    session.cancel_request("never submitted", owner=other_owner)
    for release_event in release_events:
        release_event.set()
    qtbot.waitUntil(lambda: other_results == ["blocked"])
    qtbot.wait(100)
    assert cancelled_results == []


def test_callback_is_skipped_for_deleted_owner(session, qtbot):
    owner, results = QObject(), []
    session.submit_edit(lambda: "deleted owner", results.append, owner=owner)
    delete(owner)
    session.submit_edit(lambda: "no owner", results.append)
    qtbot.waitUntil(lambda: results == ["no owner"])


def test_call_after_edits_runs_on_ui_thread_after_queued_edits(session, qtbot):
    release_event, calls = threading.Event(), []
    session.submit_edit(release_event.wait, lambda _result: calls.append("edit"))
    session.call_after_edits(lambda: calls.append(threading.current_thread()))
    qtbot.wait(100)
    calls_while_blocked = list(calls)
    release_event.set()
    assert calls_while_blocked == []
    qtbot.waitUntil(lambda: calls == ["edit", threading.main_thread()])


def test_close_finishes_queued_edits_in_order(session, library):
    tag_names = [f"queued {i}" for i in range(5)]
    session.submit_edit(partial(threading.Event().wait, 0.1))  # keeps the other edits queued
    for tag_name in tag_names:
        session.submit_edit(partial(library.tags.add_tags, [tag_name]))
    session.close()
    with Library(library.directory) as reopened_library:
        assert [tag.name for tag in reopened_library.tags.get_tree()][-5:] == tag_names


def test_failed_edit_is_reported_and_next_edit_runs(session, library, qtbot):
    session.submit_edit(library.undo_history.undo)
    session.submit_edit(partial(library.tags.add_tags, ["afterwards"]))
    qtbot.waitUntil(lambda: bool(session.tag_tree.find_tags("afterwards")))
    assert session.errors.pop() == "There is nothing to undo."
