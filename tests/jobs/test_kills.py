"""Killing the app at a random moment loses no acknowledged edit. Set TAGGER_KILLS for a longer run."""

import os
import random
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress

import psutil
from lxml import etree

from tagger_app.jobs.progress import JobControl
from tagger_app.library import Library
from tests.support.library_helpers import get_photos_by_filename

KILL_COUNT = int(os.environ.get("TAGGER_KILLS", 4))
JOB_NAMES = ["edit", "export", "scan", "train"]

# Repeats one kind of job while a thread edits annotations. It prints "PHOTO TAG unacknowledged" before
# each edit, and "PHOTO TAG STATE" after the edit has returned.
APP_SOURCE = """
import itertools, random, sys, threading, time
from pathlib import Path
from PIL import Image
from tagger_app.jobs.progress import JobControl
from tagger_app.library import Library

catalog_directory, photo_directory = Path(sys.argv[1]), Path(sys.argv[2])
job_name, seed = sys.argv[3:]
library = Library(catalog_directory)
photo_ids = sorted(library.photos.list_ids())[:8]
rng = random.Random(seed)
tree = library.tags.get_tree()
leaf_tag_ids = [tag.id for tag in tree if not tree.get_children(tag.id)][:40]

def edit_forever(delay_seconds):
    while True:
        photo_id, tag_id, is_positive = rng.choice(photo_ids), rng.choice(leaf_tag_ids), rng.random() < 0.5
        print(photo_id, tag_id, "unacknowledged", flush=True)
        if is_positive:
            library.annotations.annotate_photos([photo_id], add=[tag_id])
        else:
            library.annotations.annotate_photos([photo_id], remove=[tag_id])
        print(photo_id, tag_id, "confirmed" if is_positive else "rejected", flush=True)
        time.sleep(delay_seconds)

def scan_new_photo(iteration):
    Image.effect_noise((64, 64), 50).save(photo_directory / f"{seed}-{iteration}.png")
    library.scan_roots(library.roots.list_roots(), JobControl())
    library.run_pending_work(JobControl())

def export_annotations(_iteration):
    library.export_xmp(JobControl(), photo_ids)
    library.csv_transfer.export_csv(catalog_directory.with_name("annotations.csv"))

def retrain_model(_iteration):
    library.retrain_model(JobControl())

jobs = {"edit": time.sleep, "scan": scan_new_photo, "export": export_annotations, "train": retrain_model}
run_job = jobs[job_name]
run_job(0)  # one complete run first, so that the kill interrupts the job and not its imports
threading.Thread(target=edit_forever, args=(0 if job_name == "edit" else 0.05,)).start()
for iteration in itertools.count(1):
    run_job(iteration)
"""


def run_and_kill_app(arguments, rng):
    """Run `APP_SOURCE`, kill it within a second of its first edit, and return its output and workers."""
    command = [sys.executable, "-c", APP_SOURCE, *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as app:
        first_edit_lines = [app.stdout.readline(), app.stdout.readline()]
        time.sleep(rng.uniform(0, 1))
        assert app.poll() is None
        worker_processes = psutil.Process(app.pid).children()
        app.kill()
        if rng.random() < 0.5:  # otherwise the workers must exit by themselves
            for process in worker_processes:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        return first_edit_lines + app.stdout.readlines(), worker_processes


def find_lost_edits(catalog_directory, expected_states):
    """Return the acknowledged `expected_states`, keyed by (photo id, tag id), that are not stored."""
    with Library(catalog_directory) as library:
        tags_by_photo = library.photos.get_photo_tags(library.photos.list_ids())
    stored_states = {
        (photo_id, tag.tag_id): tag.state for photo_id, tags in tags_by_photo.items() for tag in tags
    }
    return {
        key: state
        for key, state in expected_states.items()
        if state not in ("unacknowledged", stored_states.get(key))
    }


def assert_database_is_intact(catalog_directory):
    with closing(sqlite3.connect(catalog_directory / "catalog.sqlite")) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert connection.execute("PRAGMA foreign_key_check").fetchall() == []


def assert_processes_exit(processes):
    _, remaining_processes = psutil.wait_procs(processes, timeout=5)
    assert [process for process in remaining_processes if process.status() != psutil.STATUS_ZOMBIE] == []


def test_kills_lose_no_acknowledged_edit(tagged_library, photo_directory, sample_photos):
    # Replace the shared root by the test's copy, so that sidecars are written only beside the copies.
    tagged_library.scan_roots([tagged_library.roots.add_root(photo_directory)], JobControl())
    tagged_library.run_pending_work(JobControl(), use_model=False)
    tagged_library.roots.remove_root(tagged_library.roots.get_root(sample_photos))
    tagged_library.close()
    catalog_directory = tagged_library.directory

    rng = random.Random(0)
    expected_states = {}
    for i in range(KILL_COUNT):
        job_name = JOB_NAMES[i % len(JOB_NAMES)]
        lines, worker_processes = run_and_kill_app(
            [catalog_directory, photo_directory, job_name, str(i)], rng
        )
        for photo_id, tag_id, state in (line.split() for line in lines if line.endswith("\n")):
            expected_states[int(photo_id), int(tag_id)] = state
        assert find_lost_edits(catalog_directory, expected_states) == {}
        assert_database_is_intact(catalog_directory)
        assert all(etree.parse(sidecar).getroot() is not None for sidecar in photo_directory.glob("*.xmp"))
        assert_processes_exit(worker_processes)

    with Library(catalog_directory) as library:  # the interrupted work resumes
        library.run_pending_work(JobControl())
        cat_id = get_photos_by_filename(library)["cat.jpg"].id
        assert library.score_photos([cat_id], [1])[cat_id][0].region_index is not None
        assert library._catalog.ingest.list_pending_photo_ids(1) == []
