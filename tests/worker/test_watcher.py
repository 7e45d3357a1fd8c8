"""The worker's file system watch."""

import os
import sys
from functools import partial

import pytest

from tagger_app.worker.watcher import wait_for_changes
from tests.support.polling import wait_until


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow only Unicode names")
def test_watch_survives_non_unicode_names(tmp_path):
    non_unicode_name = os.fsdecode(b"caf\xe9")
    non_unicode_root, unicode_root = tmp_path / non_unicode_name, tmp_path / "plain"
    non_unicode_root.mkdir()
    unicode_root.mkdir()
    poll_changes = partial(wait_for_changes, (str(non_unicode_root), str(unicode_root)), generation=1)
    assert poll_changes() == []

    (unicode_root / f"{non_unicode_name}.jpg").touch()
    wait_until(poll_changes)
    assert poll_changes() == []
    (unicode_root / "a.jpg").touch()
    wait_until(lambda: str(unicode_root / "a.jpg") in poll_changes())
    assert wait_for_changes((str(non_unicode_root),), generation=1) == []
