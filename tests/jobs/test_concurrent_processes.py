"""Several processes can edit one catalog at the same time."""

import subprocess
import sys

from tests.support.library_helpers import add_unread_photos, get_tag_states

# Takes a catalog directory and a prefix, and adds 25 tags with that prefix to photo 1.
EDITOR_SOURCE = """
import sys
from pathlib import Path
from tagger_app.library import Library

catalog_directory, prefix = sys.argv[1:]
with Library(Path(catalog_directory)) as library:
    for i in range(25):
        library.annotations.annotate_photos([1], add=[f"{prefix} {i}"])
"""


def test_concurrent_edits_are_all_saved_and_detected(library):
    add_unread_photos(library, 1)
    changes = []
    library.add_change_listener(changes.append)
    editors = [
        subprocess.Popen([sys.executable, "-c", EDITOR_SOURCE, library.directory, prefix]) for prefix in "ab"
    ]
    assert [editor.wait() for editor in editors] == [0, 0]
    assert len(get_tag_states(library, 1)) == 50
    library._catalog.database.poll_external_changes()
    assert changes
