"""The log is private, and one that cannot be written stops nothing."""

import stat
import sys
from contextlib import closing

import pytest

from tagger_app import logs, paths
from tagger_app.errors import TaggerError
from tagger_app.jobs.progress import JobControl
from tagger_app.jobs.worker_client import WorkerClient

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs POSIX modes and /dev/full")


@pytest.fixture
def log_path(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return paths.get_log_path()


def test_new_and_existing_log_are_private(log_path):
    for _ in ("new", "existing"):
        with logs.open_log_file(log_path) as file:
            file.write(b"line\n")
        assert [stat.S_IMODE(path.stat().st_mode) for path in (log_path, log_path.parent)] == [0o600, 0o700]
        log_path.chmod(0o644)
        log_path.parent.chmod(0o755)
    assert log_path.read_bytes() == b"line\nline\n"


@pytest.mark.parametrize("failure", ["no directory", "full disk"])
def test_worker_reports_errors_without_a_log(log_path, tmp_path, failure):
    if failure == "no directory":
        (tmp_path / "state").touch()
    else:
        log_path.parent.mkdir(parents=True)
        log_path.symlink_to("/dev/full")
    with closing(WorkerClient()) as worker, pytest.raises(TaggerError, match="TypeError"):
        job_control = JobControl()
        worker.wait_for_result(job_control, worker.submit(job_control, worker.ingest.probe_file, None), 60)
