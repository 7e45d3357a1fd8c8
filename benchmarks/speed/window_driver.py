"""The child process of `benchmarks.speed.window`: runs the `tagger` window under a script.

The script is a generator that a fast timer advances on the UI thread. The longest interval between two
timer ticks is therefore the longest time for which the window was unresponsive.
"""

import json
import os
import random
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Generator
from pathlib import Path
from statistics import median

import psutil
from PySide6.QtCore import Qt, QTimer
from PySide6.QtGui import QImage
from PySide6.QtWidgets import QApplication

from benchmarks.speed.window import LAUNCH_KEY
from tagger_app import cli
from tagger_app.catalog.annotations.tag_states import TagState
from tagger_app.jobs.scheduler import Activity
from tagger_app.ui.browser.sidebar_nodes import ALL_PHOTOS_KEY, NodeKey, SidebarSection
from tagger_app.ui.main_window import MainWindow

TICK_INTERVAL_MS = 2
FRAMES_PER_SECOND = 60
SCROLL_SECONDS = 8
IDLE_SECONDS = 0.3  # before each timed action, so that the previous one has finished
NEW_PHOTO_COUNT = 40
CORRECTION_COUNT = 20
TIMEOUT_SECONDS = 900

# A script step: each `yield` returns control to Qt's event loop until the next timer tick.
type Step[T = None] = Generator[None, None, T]


def find_main_window() -> MainWindow | None:
    """Return the application's main window, or None if it has not been created yet."""
    return next((widget for widget in QApplication.topLevelWidgets() if isinstance(widget, MainWindow)), None)


class WindowBenchmark:
    """Operates the main window, prints its timings as JSON, and quits the application."""

    def __init__(self, launch_timestamp: float, stage_names: list[str]) -> None:
        self._results: dict[str, float] = {}
        self._script = self._run_stages(launch_timestamp, stage_names)
        self._last_tick_time = time.perf_counter()
        self._longest_stall_seconds = 0.0
        self._peak_memory_bytes = 0

    def on_tick(self) -> None:
        """Record the interval since the previous tick, and advance the script to its next `yield`."""
        now = time.perf_counter()
        self._longest_stall_seconds = max(self._longest_stall_seconds, now - self._last_tick_time)
        self._last_tick_time = now
        try:
            next(self._script, None)
        except Exception:
            traceback.print_exc()
            os._exit(1)

    def _run_stages(self, launch_timestamp: float, stage_names: list[str]) -> Step:
        """Time the launch, which began at `launch_timestamp`, and then run each named stage."""
        while not (window := find_main_window()):
            yield
        self._window, self._grid = window, window.browser.grid
        yield from self._wait_until(self._has_visible_thumbnails)
        self._grid.repaint()
        self._results[LAUNCH_KEY] = time.time() - launch_timestamp

        stages = {
            "scrolling": self._time_scrolling,
            "filtering": self._time_filtering,
            "correcting": self._time_corrections,
            "scanning": self._time_scrolling_during_scan,
            "training": self._time_scrolling_during_retrain,
        }
        for stage_name in stage_names:
            yield from stages[stage_name]()
        self._results["window MB"] = self._peak_memory_bytes / 1e6
        print(json.dumps({name: round(value, 3) for name, value in self._results.items()}))
        QApplication.exit()

    def _time_scrolling(self) -> Step:
        """Record the longest stalls of scrolling, during the launch's rescan, and of selecting all."""
        end_time = time.perf_counter() + SCROLL_SECONDS
        yield from self._scroll_until("scrolling", lambda: time.perf_counter() > end_time)
        self._longest_stall_seconds = 0
        self._window.workspace.select_all_photos()
        yield from self._wait_until(lambda: self._window.details_panel.tag_editor.is_ready)
        self._results["longest stall, selecting all"] = self._longest_stall_seconds
        self._grid.clearSelection()

    def _time_filtering(self) -> Step:
        """Record the median time to filter by the most common tag, and by one directory."""
        get_nodes = self._window.sidebar.get_section_nodes
        yield from self._wait_until(
            lambda: get_nodes(SidebarSection.TAGS) and get_nodes(SidebarSection.DIRECTORIES)
        )
        tag_node = max(get_nodes(SidebarSection.TAGS), key=lambda node: node.photo_count or 0)
        root_node = get_nodes(SidebarSection.DIRECTORIES)[0]
        directory_node = root_node.children[0] if root_node.children else root_node
        for name, node in (("the commonest tag", tag_node), ("a folder", directory_node)):
            durations = []
            for _ in range(5):
                durations.append((yield from self._time_sidebar_selection(node.key)))
                yield from self._time_sidebar_selection(ALL_PHOTOS_KEY)
            self._results[f"filter by {name}"] = median(durations)

    def _time_sidebar_selection(self, key: NodeKey) -> Step[float]:
        """Select the sidebar node `key`, and return the seconds until the grid has painted its photos."""
        yield from self._sleep(IDLE_SECONDS)
        start_time = time.perf_counter()
        emissions = []
        self._window.browser.photos_listed.connect(
            lambda: emissions.append(True), Qt.ConnectionType.SingleShotConnection
        )
        self._window.sidebar.select_node(key)
        yield from self._wait_until(lambda: emissions)
        self._grid.repaint()
        return time.perf_counter() - start_time

    def _time_corrections(self) -> Step:
        """Record the median time from rejecting a tag until the stored state is read back and painted."""
        editor = self._window.details_panel.tag_editor
        photo_count = len(self._grid.photo_ids)
        first_row_states: list[TagState] = []
        editor.loaded.connect(lambda: first_row_states.extend(row.state for row in editor.tag_list.rows[:1]))
        durations = []
        for index in random.sample(range(photo_count), min(CORRECTION_COUNT, photo_count)):
            self._grid.select_index(index)
            yield from self._wait_until(lambda: editor.is_ready)
            yield from self._sleep(IDLE_SECONDS)
            if editor.tag_list.rows:
                first_row_states.clear()
                start_time = time.perf_counter()
                editor.tag_list.annotate_row(0, False)
                yield from self._wait_until(lambda: TagState.REJECTED in first_row_states)
                editor.tag_list.repaint()
                durations.append(time.perf_counter() - start_time)
        self._results["correction shown and stored"] = median(durations)
        self._grid.clearSelection()

    def _time_scrolling_during_scan(self) -> Step:
        """Record the longest stall while a temporary directory of random images is scanned and tagged."""
        activities: list[Activity] = []

        def has_finished_tagging() -> bool:
            stages = [activity.progress.stage for activity in activities if activity.progress]
            return "Tagging" in stages and activities[-1].progress is None

        with tempfile.TemporaryDirectory() as temporary_directory:
            photo_directory = Path(temporary_directory).resolve()
            for index in range(NEW_PHOTO_COUNT):
                noise = QImage(os.urandom(40 * 30 * 4), 40, 30, QImage.Format.Format_RGB32)
                noise.scaled(800, 600).save(str(photo_directory / f"{index}.jpg"))
                yield
            self._window.session.activity_changed.connect(activities.append)
            self._window.operations.add_root(photo_directory)
            yield from self._scroll_until("scanning", has_finished_tagging)
            roots = self._window.session.library.roots
            roots.remove_root(roots.get_root(photo_directory))

    def _time_scrolling_during_retrain(self) -> Step:
        """Record the longest stall from a click on Retrain until the button is enabled again."""
        self._window.retrain_button.click()
        yield from self._scroll_until("training", self._window.retrain_button.isEnabled)

    def _has_visible_thumbnails(self) -> bool:
        """Return whether the grid has photos, and a loaded thumbnail for every visible cell."""
        grid = self._grid
        visible_ids = (grid.photo_ids[index] for index in grid.get_visible_range())
        return bool(grid.photo_ids) and all(map(grid.thumbnail_cache.get_tile, visible_ids))

    def _wait_until(self, predicate: Callable[[], object]) -> Step:
        """Yield until `predicate` holds, then sample the memory. Fail on a timeout or a displayed error."""
        deadline = time.perf_counter() + TIMEOUT_SECONDS
        while not predicate():
            error_message = self._window.status_bar.error_label.text()
            assert not error_message, error_message
            assert not QApplication.activeModalWidget(), "the window shows an error dialog"
            assert time.perf_counter() < deadline, f"timed out after {TIMEOUT_SECONDS} s"
            yield
        self._peak_memory_bytes = max(self._peak_memory_bytes, psutil.Process().memory_info().rss)

    def _sleep(self, seconds: float) -> Step:
        """Yield to the event loop for `seconds`."""
        end_time = time.perf_counter() + seconds
        yield from self._wait_until(lambda: time.perf_counter() > end_time)

    def _scroll_until(self, stage_name: str, predicate: Callable[[], bool]) -> Step:
        """Scroll until `predicate` holds, and record the longest stall under `stage_name`.

        The grid moves three screens per second, and jumps to a random position once per second.
        """
        scroll_bar = self._grid.verticalScrollBar()
        yield
        self._longest_stall_seconds = 0
        deadline = time.perf_counter() + TIMEOUT_SECONDS
        frame_count = 0
        while not predicate():
            assert time.perf_counter() < deadline, f"{stage_name} timed out after {TIMEOUT_SECONDS} s"
            frame_count += 1
            if frame_count % FRAMES_PER_SECOND:
                scroll_bar.setValue(scroll_bar.value() + 3 * scroll_bar.pageStep() // FRAMES_PER_SECOND)
            else:
                scroll_bar.setValue(random.randint(0, scroll_bar.maximum()))
            yield from self._sleep(1 / FRAMES_PER_SECOND)
        self._results[f"longest stall, {stage_name}"] = self._longest_stall_seconds


def main() -> None:
    catalog_directory, launch_timestamp, *stage_names = sys.argv[1:]
    application = QApplication(["tagger"])
    benchmark = WindowBenchmark(float(launch_timestamp), stage_names)
    timer = QTimer(application, interval=TICK_INTERVAL_MS, timerType=Qt.TimerType.PreciseTimer)
    timer.timeout.connect(benchmark.on_tick)
    timer.start()
    sys.argv = ["tagger", "--catalog", catalog_directory]
    cli.main()


if __name__ == "__main__":
    main()
