"""Random interleavings of file operations, edits, scans and exports neither lose nor misplace a keyword.

The invariants are in `tests/support/housekeeping_model.py`. The suite runs the same few examples each time.
Set TAGGER_EXAMPLES for a longer run of new ones, which `--hypothesis-seed` makes repeatable.
"""

import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tagger_app.library import Library
from tests.support.housekeeping_scenario import ROOT_NAMES, HousekeepingScenario
from tests.support.stubbable_worker import InProcessIngest, StubbableWorker

EXAMPLE_COUNT = int(os.environ.get("TAGGER_EXAMPLES", 10))

# Few names, images and keywords, so that steps often collide.
NAMES = st.sampled_from(["disk/a.jpg", "disk/b.jpg", "disk/c.jpg", "drive/a.jpg", "drive/b.jpg"])
IMAGES = st.integers(0, 3)
KEYWORDS = st.integers(0, 4)
ROOTS = st.sampled_from(ROOT_NAMES[::-1])
FLAGS = st.booleans()

# A step is the name of a `HousekeepingScenario` method, followed by its arguments.
INITIAL_STEPS = [
    ("create", "disk/a.jpg", 0, [0, 1]),
    ("create", "disk/b.jpg", 1, [2]),
    ("create", "drive/a.jpg", 0, [0]),
    ("create", "drive/b.jpg", 2, []),
    ("scan",),
]
# Method name -> its relative frequency and the strategies of its arguments.
STEP_DEFINITIONS = {
    "scan": (12,),
    "export": (6, st.sampled_from([False, False, False, True])),  # ExifTool takes 0.2 s for each file
    "annotate": (8, NAMES, KEYWORDS, FLAGS),
    "undo": (3,),
    "redo": (1,),
    "rename_tag": (1, KEYWORDS),
    "set_option": (2, st.sampled_from(["should_sync_sidecars", "use_lightroom_sidecars"]), FLAGS),
    "toggle_embedded_keyword": (4, NAMES, KEYWORDS, FLAGS),
    "toggle_sidecar_keyword": (6, NAMES, KEYWORDS, FLAGS),
    "create": (1, NAMES, IMAGES, st.lists(KEYWORDS, max_size=2, unique=True)),
    "copy": (3, NAMES, NAMES, FLAGS),
    "rename": (3, NAMES, NAMES, FLAGS),
    "swap": (3, NAMES, NAMES, FLAGS),
    "strip": (2, NAMES),
    "delete": (1, NAMES),
    "restore": (2, NAMES),
    "delete_sidecars": (1, NAMES),
    "unplug": (1, ROOTS, FLAGS),
    "replug": (3, ROOTS),
    "remove_root": (1, ROOTS),
    "add_root": (3, ROOTS),
}
METHOD_NAMES = st.sampled_from(
    [name for name, (weight, *_) in STEP_DEFINITIONS.items() for _ in range(weight)]
)
STEPS = METHOD_NAMES.flatmap(lambda name: st.tuples(st.just(name), *STEP_DEFINITIONS[name][1:]))
# A list of lists is long on average, and unlike a list with a minimum size still shrinks to a few steps.
STEP_GROUPS = st.lists(st.lists(STEPS, max_size=10), min_size=12, max_size=12)

# Rare sequences that the few random examples of the suite do not reach.
REGRESSION_STEPS = {
    "new_sidecar_deleted_before_scan": [
        ("create", "disk/a.jpg", 0, [0, 1]),
        ("create", "drive/a.jpg", 0, [0]),
        ("scan",),
        ("swap", "drive/a.jpg", "disk/a.jpg", False),
        ("export", False),
        ("remove_root", "disk"),
        ("delete_sidecars", "drive/a.jpg"),
        ("scan",),
        ("toggle_sidecar_keyword", "drive/a.jpg", 0, False),
    ],
    "twins_renamed_with_and_without_sidecar": [
        ("create", "disk/b.jpg", 1, [2]),
        ("create", "drive/b.jpg", 2, []),
        ("toggle_sidecar_keyword", "disk/b.jpg", 1, False),
        ("copy", "disk/b.jpg", "drive/b.jpg", True),
        ("scan",),
        ("toggle_sidecar_keyword", "disk/b.jpg", 1, True),
        ("restore", "disk/c.jpg"),
        ("rename", "drive/b.jpg", "drive/a.jpg", True),
        ("export", False),
        ("swap", "disk/c.jpg", "disk/b.jpg", False),
        ("undo",),
    ],
    "stripped_after_tag_rename": [
        ("create", "disk/a.jpg", 0, [0, 1]),
        ("create", "disk/b.jpg", 1, [2]),
        ("create", "drive/a.jpg", 0, [0]),
        ("scan",),
        ("rename_tag", 0),
        ("create", "disk/c.jpg", 3, [2, 0]),
        ("strip", "disk/a.jpg"),
        ("swap", "disk/c.jpg", "drive/a.jpg", True),
        ("annotate", "disk/c.jpg", 1, False),
        ("set_option", "should_sync_sidecars", True),
        ("swap", "disk/a.jpg", "drive/a.jpg", False),
        ("undo",),
        ("scan",),
        ("swap", "disk/c.jpg", "disk/b.jpg", False),
        ("scan",),
        ("copy", "drive/a.jpg", "drive/b.jpg", False),
        ("rename", "drive/b.jpg", "disk/b.jpg", True),
    ],
    "replaced_in_readded_root": [
        ("create", "disk/a.jpg", 0, [0, 1]),
        ("create", "disk/b.jpg", 1, [2]),
        ("scan",),
        ("remove_root", "disk"),
        ("add_root", "disk"),
        ("rename", "disk/a.jpg", "disk/c.jpg", True),
        ("copy", "disk/c.jpg", "disk/b.jpg", False),
        ("annotate", "disk/b.jpg", 3, True),
    ],
    "other_copy_at_new_path": [
        ("create", "disk/a.jpg", 0, [0, 1]),
        ("create", "disk/b.jpg", 1, [2]),
        ("create", "drive/a.jpg", 0, [0]),
        ("delete", "disk/b.jpg"),
        ("swap", "drive/a.jpg", "disk/a.jpg", False),
        ("create", "disk/c.jpg", 0, [0, 3]),
        ("copy", "disk/a.jpg", "disk/c.jpg", True),
        ("toggle_sidecar_keyword", "disk/c.jpg", 1, False),
        ("scan",),
        ("restore", "disk/c.jpg"),
    ],
    "stale_sidecar_moved_with_photo": [
        ("create", "disk/b.jpg", 1, [2]),
        ("create", "drive/a.jpg", 0, [0]),
        ("toggle_sidecar_keyword", "drive/a.jpg", 1, True),
        ("scan",),
        ("copy", "disk/b.jpg", "drive/a.jpg", False),
        ("toggle_embedded_keyword", "disk/b.jpg", 1, True),
        ("toggle_sidecar_keyword", "drive/a.jpg", 3, False),
        ("scan",),
        ("rename", "drive/a.jpg", "disk/a.jpg", True),
    ],
}


def run_steps(empty_catalog, steps):
    """Run `steps` on a new library, checking the invariants after each of Tagger's commands."""
    worker = StubbableWorker()
    worker.ingest = InProcessIngest()
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory).resolve()
        with Library(shutil.copytree(empty_catalog, directory / "catalog"), worker=worker) as library:
            scenario = HousekeepingScenario(library, directory)
            for method_name, *arguments in steps:
                getattr(scenario, method_name)(*arguments)
            scenario.check_final_state()


@settings(
    max_examples=EXAMPLE_COUNT,
    derandomize="TAGGER_EXAMPLES" not in os.environ,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
@given(step_groups=STEP_GROUPS)
def test_no_keyword_is_lost_or_misplaced(empty_catalog, step_groups):
    run_steps(empty_catalog, INITIAL_STEPS + [step for group in step_groups for step in group])


@pytest.mark.parametrize("sequence_name", REGRESSION_STEPS)
def test_rare_sequence_loses_and_misplaces_no_keyword(empty_catalog, sequence_name):
    run_steps(empty_catalog, REGRESSION_STEPS[sequence_name])
