"""The worker client, against a real child process: results, cancellation, timeouts and crashes."""

from contextlib import closing

import pytest

from tagger_app.errors import CancelledError, TaggerError, WorkerExitedError
from tagger_app.files.types import UnreadableFileError
from tagger_app.jobs.progress import JobControl
from tagger_app.jobs.worker_client import WorkerClient
from tests.support.polling import wait_until

TIMEOUT_SECONDS = 60

# Installed as the worker's sitecustomize.py. It replaces three functions by ones that a test can control.
TEST_FUNCTIONS_SOURCE = """
import os, sys, time
from pathlib import Path
from tagger_app.worker import ingest, watcher
from tagger_app.worker_api import Progress

def wait_at_gate(gate_path):
    '''Log this start in GATE.log, and wait until the file GATE exists. Crash if it says so.'''
    with open(f"{gate_path}.log", "a") as log_file:
        log_file.write("started\\n")
    while not Path(gate_path).exists():
        time.sleep(0.01)
    if Path(gate_path).read_text() == "crash":
        os._exit(11)
    return "passed"

def report_torch_import(_encoder, report_progress):
    report_progress(Progress("Checking"))
    return "torch" in sys.modules

ingest.probe_file = wait_at_gate
ingest.probe_encoder = report_torch_import
watcher.wait_for_changes = lambda roots, _generation: wait_at_gate(roots[0])
"""


class Gate:
    """A file for which a call of `wait_at_gate` waits in the worker."""

    def __init__(self, path):
        self.path = str(path)
        self._file = path
        self._log_file = path.with_suffix(".log")
        self._log_file.touch()

    @property
    def start_count(self):
        """How many times the call has started, in any process."""
        return len(self._log_file.read_text().splitlines())

    def wait_until_started(self):
        wait_until(lambda: self.start_count > 0)

    def open(self, instruction=""):
        """Let the call return or, with the instruction "crash", end its process."""
        temporary_file = self._file.with_suffix(".tmp")
        temporary_file.write_text(instruction)
        temporary_file.rename(self._file)


@pytest.fixture
def client(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(TEST_FUNCTIONS_SOURCE)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with closing(WorkerClient()) as worker_client:
        yield worker_client


@pytest.fixture
def start_call(client, tmp_path):
    """A function that submits a blocking read-only call, and returns its gate and future once it runs."""

    def start_blocking_call(name, job_control):
        gate = Gate(tmp_path / name)
        future = client.submit(job_control, client.ingest.probe_file, gate.path)
        gate.wait_until_started()
        return gate, future

    return start_blocking_call


def cancel_and_wait(client, job_control, future):
    job_control.cancel_event.set()
    with pytest.raises(CancelledError):
        client.wait_for_result(job_control, future)


def test_call_delivers_progress_and_result_without_loading_torch(client):
    reports = []
    assert client.ingest.prepare_ingest(None, reports.append) >= 1
    is_torch_loaded = client.call(JobControl(), client.ingest.probe_encoder, None, reports.append)
    assert not is_torch_loaded
    assert [report.stage for report in reports] == ["Checking"]


def test_app_errors_keep_their_type_and_other_errors_name_the_function(client, tmp_path):
    with pytest.raises(UnreadableFileError):
        client.ingest.render_image(str(tmp_path / "absent.jpg"), 100)
    with pytest.raises(TaggerError, match=r"TypeError in ingest\.render_image"):
        client.ingest.render_image()


def test_submit_rejects_a_function_that_is_not_a_proxy(client):
    with pytest.raises(TypeError, match="must be a proxy"):
        client.submit(JobControl(), print)


def test_cancellation_resubmits_read_only_calls_of_other_jobs_only(client, start_call):
    cancelled_job, other_job = JobControl(), JobControl()
    _, cancelled_future = start_call("cancelled", cancelled_job)
    sibling_gate, sibling_future = start_call("sibling", cancelled_job)
    other_gate, other_future = start_call("other", other_job)

    cancel_and_wait(client, cancelled_job, cancelled_future)
    other_gate.open()

    assert client.wait_for_result(other_job, other_future, TIMEOUT_SECONDS) == "passed"
    assert other_gate.start_count == 2
    assert isinstance(sibling_future.exception(TIMEOUT_SECONDS), WorkerExitedError)
    assert sibling_gate.start_count == 1


def test_cancellation_fails_another_jobs_call_that_is_not_read_only(client, start_call, tmp_path):
    cancelled_job = JobControl()
    _, cancelled_future = start_call("cancelled", cancelled_job)
    stateful_gate = Gate(tmp_path / "stateful")
    stateful_future = client.submit(JobControl(), client.watcher.wait_for_changes, (stateful_gate.path,), 0)
    stateful_gate.wait_until_started()

    cancel_and_wait(client, cancelled_job, cancelled_future)

    with pytest.raises(WorkerExitedError, match="was stopped"):
        stateful_future.result(TIMEOUT_SECONDS)


def test_timeout_fails_the_whole_job_and_resubmits_other_jobs(client, start_call):
    hung_job, other_job = JobControl(), JobControl()
    _, hung_future = start_call("hung", hung_job)
    _, sibling_future = start_call("sibling", hung_job)
    other_gate, other_future = start_call("other", other_job)

    with pytest.raises(WorkerExitedError):
        client.wait_for_result(hung_job, hung_future, timeout_seconds=0)
    other_gate.open()

    assert isinstance(sibling_future.exception(TIMEOUT_SECONDS), WorkerExitedError)
    assert client.wait_for_result(other_job, other_future, TIMEOUT_SECONDS) == "passed"


def test_crash_fails_all_pending_calls_and_the_next_call_restarts_the_process(client, start_call):
    crash_gate, crashing_future = start_call("crashing", JobControl())
    other_gate, other_future = start_call("other", JobControl())

    crash_gate.open("crash")

    for future in (crashing_future, other_future):
        with pytest.raises(WorkerExitedError, match="lack of memory"):
            future.result(TIMEOUT_SECONDS)
    assert (crash_gate.start_count, other_gate.start_count) == (1, 1)
    other_gate.open()
    assert client.ingest.probe_file(other_gate.path) == "passed"


def test_close_fails_pending_and_later_calls(client, start_call):
    gate, future = start_call("pending", JobControl())
    client.close()
    with pytest.raises(WorkerExitedError, match="closed"):
        future.result(TIMEOUT_SECONDS)
    with pytest.raises(WorkerExitedError, match="closed"):
        client.ingest.probe_file(gate.path)
