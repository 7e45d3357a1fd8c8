"""Kills scans, exports and the migration at random moments, and checks the catalog and files each time.

    python -m benchmarks.robustness.kills [--kills 300] [--seed 0] [--jobs scan csv]

Prints each failure, then one JSON object per job, and exits with 1 if any check failed. Needs the `test`
extra and ExifTool, and does not run on Windows.
"""

import itertools
import json
import multiprocessing
import os
import random
import shutil
import sqlite3
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import closing, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

import psutil

from benchmarks.arguments import create_parser
from benchmarks.robustness import kill_fixtures
from benchmarks.robustness.kill_fixtures import CONCURRENT_TAG, JOBS, RELEASE_DIRECTORY, Annotation
from tagger_app.library import Library
from tests.support.stubbable_worker import InProcessIngest, StubbableWorker

# Each child is forked from a process that has these, so that it spends its time on the job.
PRELOADED_MODULES = [
    "benchmarks.robustness.kill_fixtures",
    "sqlalchemy.dialects.sqlite",
    "alembic.command",
    "tagger_app.files.embedding.embedder",
    "tagger_app.files.sidecars",
    "tests.support.stubbable_worker",
]
EDIT_INTERVAL_SECONDS = 0.03
JOB_TIMEOUT_SECONDS = 120


@dataclass(frozen=True)
class Snapshot:
    """The annotations in a catalog, and the files around it."""

    annotations: set[Annotation]
    contents_by_name: dict[str, object]
    file_names: set[str]


def open_library(directory: Path, *, use_worker_process: bool = False) -> Library:
    """Open the catalog in `directory`. Files are read in this process, or in a worker that is started now."""
    worker = StubbableWorker()
    if use_worker_process:
        worker.ingest.render_image(str(directory / "photos" / "0.jpg"), 16)
    else:
        worker.ingest = InProcessIngest()
    return Library(directory / "catalog", worker=worker)


def run_job(job_name: str, directory: Path, photo_ids: list[int], connection: Connection) -> None:
    """Run a job in this child process, while a thread rejects `CONCURRENT_TAG` on each of `photo_ids`.

    Sends "edited" after each edit, "started" between start-up and the job, and "finished" after the job.
    The run that follows a kill has no `photo_ids`, and starts no worker process.
    """
    job = JOBS[job_name]
    if not job.prepare:
        connection.send("started")
    library = open_library(directory, use_worker_process=job.uses_worker_process and bool(photo_ids))

    def edit_annotations(edited_ids: list[int]) -> None:
        for photo_id in edited_ids:
            library.annotations.annotate_photos([photo_id], remove=[CONCURRENT_TAG])
            connection.send("edited")
            time.sleep(EDIT_INTERVAL_SECONDS)

    if job.prepare:
        edit_annotations(photo_ids[:1])  # an acknowledged edit that only the write-ahead log has
        connection.send("started")
        threading.Thread(target=edit_annotations, args=(photo_ids[1:],), daemon=True).start()
        job.run(library, directory)
    connection.send("finished")


def kill_process_tree(process_id: int) -> None:
    """Send SIGKILL to a process and its descendants, and wait until none of them runs."""
    processes = []
    with suppress(psutil.NoSuchProcess):
        processes.append(psutil.Process(process_id))
        processes[0].suspend()  # so that it starts no other process
        processes += processes[0].children(recursive=True)
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            while process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.001)


def check_databases(catalog_directory: Path) -> None:
    """Run SQLite's checks on the catalog's database and its backups."""
    for path in catalog_directory.rglob("*.sqlite"):
        with closing(sqlite3.connect(path)) as connection:
            assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)], f"{path} is damaged"
            assert not connection.execute("PRAGMA foreign_key_check").fetchall(), f"{path} has orphan rows"


class KillExperiment:
    """Interrupts one job repeatedly, from the same initial state, and compares it with a complete run."""

    def __init__(self, job_name: str, base_directory: Path) -> None:
        self._job_name, self._job = job_name, JOBS[job_name]
        self._directory, self._template_directory = base_directory / "work", base_directory / job_name
        self._photo_ids: list[int] = []
        shutil.rmtree(self._directory, ignore_errors=True)
        if self._job.prepare:
            with open_library(self._directory) as library:
                self._job.prepare(library, self._directory)
                self._photo_ids = library.photos.list_ids()
                self._initial = self._take_snapshot(library)
        else:
            shutil.copytree(RELEASE_DIRECTORY / "catalog", self._directory / "catalog")
            annotations = kill_fixtures.read_annotations(RELEASE_DIRECTORY / "verdicts.csv")
            self._initial = Snapshot(annotations, {}, kill_fixtures.list_file_names(self._directory))
        self._directory.rename(self._template_directory)

        self._restore_initial_state()
        self._duration_seconds = self._run_to_completion(self._photo_ids)
        with open_library(self._directory) as library:
            self._final = self._take_snapshot(library)
        assert self._initial.annotations <= self._final.annotations, f"{job_name} loses annotations"
        kill_fixtures.check_complete_run(job_name, self._directory, self._final.annotations)

    def run_kills(self, kill_count: int, rng: random.Random) -> dict[str, int]:
        """Kill the job until `kill_count` kills have interrupted it, and return the counts of outcomes."""
        counts = Counter(kills=0, finished_first=0, left_temporary_file=0, edits=0, failures=0)
        while counts["kills"] < kill_count:
            delay_seconds = rng.uniform(0, 1.1 * self._duration_seconds)  # the margin covers slower runs
            self._restore_initial_state()
            messages, elapsed_seconds = self._run_child(delay_seconds, self._photo_ids)
            if "finished" in messages:
                counts["finished_first"] += 1
                self._duration_seconds = (self._duration_seconds + elapsed_seconds) / 2
                continue
            temporary_names = kill_fixtures.list_file_names(self._directory) - self._final.file_names
            counts.update(kills=1, left_temporary_file=int(bool(temporary_names)), edits=len(messages))
            try:
                self._check_recovery(acknowledged_edit_count=len(messages))
            except Exception as error:
                counts["failures"] += 1
                print(f"{self._job_name}, killed after {delay_seconds:.3f} s: {error!r}", flush=True)
        return dict(counts)

    def _restore_initial_state(self) -> None:
        shutil.rmtree(self._directory, ignore_errors=True)
        shutil.copytree(self._template_directory, self._directory)
        if self._job.prepare is kill_fixtures.prepare_export:  # copying has changed each file's ctime
            with open_library(self._directory) as library:
                kill_fixtures.scan_photos(library, self._directory)

    def _run_to_completion(self, edited_ids: list[int]) -> float:
        """Run the job in a new process without a kill, and return its duration in seconds."""
        messages, elapsed_seconds = self._run_child(JOB_TIMEOUT_SECONDS, edited_ids)
        assert "finished" in messages, f"{self._job_name} timed out"
        return elapsed_seconds

    def _run_child(self, timeout_seconds: float, edited_ids: list[int]) -> tuple[list[str], float]:
        """Call `run_job` in a new process, and kill it `timeout_seconds` after its start-up.

        Returns its other messages, and the seconds from "started" to its end.
        """
        receiver, sender = multiprocessing.Pipe(duplex=False)
        arguments = self._job_name, self._directory, edited_ids, sender
        child = multiprocessing.Process(target=run_job, args=arguments)
        child.start()
        sender.close()
        with receiver:
            messages = list(iter(receiver.recv, "started"))
            start_time = time.monotonic()
            child.join(timeout_seconds)
            elapsed_seconds = time.monotonic() - start_time
            assert not child.exitcode, f"{self._job_name} failed without a kill"
            if child.exitcode is None:
                kill_process_tree(child.pid)
                child.join()
            with suppress(EOFError):
                while True:
                    messages.append(receiver.recv())
        return messages, elapsed_seconds

    def _check_recovery(self, acknowledged_edit_count: int) -> None:
        """Check the state that a kill left, run the job again, and check that the result is complete."""
        initial, final = self._initial, self._final
        with open_library(self._directory) as library:  # first, so that Tagger itself recovers the database
            check_databases(library.directory)
            state = self._take_snapshot(library)
            lost, invented = initial.annotations - state.annotations, state.annotations - final.annotations
            assert not lost and not invented, f"annotations lost: {lost}, invented: {invented}"
            for name in {*initial.contents_by_name, *state.contents_by_name}:
                expected = initial.contents_by_name.get(name), final.contents_by_name.get(name)
                assert state.contents_by_name.get(name) in expected, f"{name} is neither old nor new"
            self._check_concurrent_edits(library, acknowledged_edit_count)

        self._run_to_completion(edited_ids=[])
        with open_library(self._directory) as library:
            self._check_concurrent_edits(library, acknowledged_edit_count)
            state = self._take_snapshot(library)
        differences = state.annotations ^ final.annotations
        assert not differences, f"annotations differ after the second run: {differences}"
        differences = kill_fixtures.list_file_names(self._directory) ^ final.file_names
        assert not differences, f"extra or missing files after the second run: {differences}"
        for name, content in final.contents_by_name.items():
            assert state.contents_by_name[name] == content, f"{name} is unfinished after the second run"

    def _check_concurrent_edits(self, library: Library, acknowledged_count: int) -> None:
        """Check that the acknowledged edits are stored, and besides them at most the one in progress."""
        tree, tags_by_photo = library.tags.get_tree(), library.photos.get_photo_tags(self._photo_ids)
        edited_ids = [
            photo_id
            for photo_id in self._photo_ids
            if any(tree[tag.tag_id].name == CONCURRENT_TAG for tag in tags_by_photo[photo_id])
        ]
        expected = self._photo_ids[:acknowledged_count], self._photo_ids[: acknowledged_count + 1]
        assert edited_ids in expected, f"edited photos: {edited_ids}, acknowledged: {expected[0]}"

    def _take_snapshot(self, library: Library) -> Snapshot:
        csv_path = self._directory.with_name("snapshot.csv")
        library.csv_transfer.export_csv(csv_path)
        return Snapshot(
            kill_fixtures.read_annotations(csv_path),
            kill_fixtures.read_user_files(self._directory),
            kill_fixtures.list_file_names(self._directory),
        )


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--kills", type=int, default=300, help="in all, divided among the jobs")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    options = parser.parse_args()
    multiprocessing.set_start_method("forkserver")
    multiprocessing.set_forkserver_preload(PRELOADED_MODULES)

    rng, failure_count = random.Random(options.seed), 0
    kill_counts_by_job = Counter(itertools.islice(itertools.cycle(options.jobs), options.kills))
    with tempfile.TemporaryDirectory() as temporary_directory:
        os.environ["XDG_STATE_HOME"] = temporary_directory  # for the workers' log
        for job_name, kill_count in kill_counts_by_job.items():
            start_time = time.monotonic()
            experiment = KillExperiment(job_name, Path(temporary_directory).resolve())
            counts = experiment.run_kills(kill_count, rng)
            failure_count += counts["failures"]
            print(
                json.dumps({job_name: counts | {"seconds": round(time.monotonic() - start_time)}}), flush=True
            )
    sys.exit(1 if failure_count else 0)


if __name__ == "__main__":
    main()
