"""The worker process: runs each request that arrives on standard input on a thread of its own."""

import os
import pickle
import signal
import sys
import threading
import traceback
from typing import BinaryIO

import psutil

from tagger_app import logs, worker_api
from tagger_app.errors import TaggerError
from tagger_app.worker_api import Progress, WorkerApi
from tagger_app.worker_messages import Placeholder, Request, Response, ResponseKind
from trainer.errors import TrainerError

LOW_PRIORITY = getattr(psutil, "BELOW_NORMAL_PRIORITY_CLASS", 10)  # a class on Windows, else a nice value


class LazyWorkerModules(WorkerApi):
    """The implementation of `WorkerApi`. Each module is imported at its first use.

    A process that only reads files or watches directories therefore never loads torch. The return types
    make mypy check each module's functions against its protocol.
    """

    @property
    def ingest(self) -> worker_api.IngestApi:
        from tagger_app.worker import ingest

        return ingest

    @property
    def predictions(self) -> worker_api.PredictionsApi:
        from tagger_app.worker import predictions

        return predictions

    @property
    def search(self) -> worker_api.SearchApi:
        from tagger_app.worker import search

        return search

    @property
    def retrain(self) -> worker_api.RetrainApi:
        from tagger_app.worker import retrain

        return retrain

    @property
    def review_queue(self) -> worker_api.ReviewQueueApi:
        from tagger_app.worker import review_queue

        return review_queue

    @property
    def finetune(self) -> worker_api.FinetuneApi:
        from tagger_app.worker import finetune

        return finetune

    @property
    def watcher(self) -> worker_api.WatcherApi:
        from tagger_app.worker import watcher

        return watcher

    @property
    def download(self) -> worker_api.DownloadApi:
        from tagger_app.worker import download

        return download


class WorkerServer:
    """Reads pickled requests from one stream, calls `api`, and writes pickled responses to another."""

    def __init__(self, api: WorkerApi, request_stream: BinaryIO, response_stream: BinaryIO) -> None:
        self._api = api
        self._request_stream = request_stream
        self._response_stream = response_stream
        self._send_lock = threading.Lock()

    def serve_requests(self) -> None:
        """Start a thread for each request. Returns when the app closes the pipe or dies."""
        while True:
            try:
                request = pickle.load(self._request_stream)
            except EOFError, pickle.UnpicklingError:
                return
            threading.Thread(target=self._handle_request, args=(request,), daemon=True).start()

    def _handle_request(self, request: Request) -> None:
        """Call the requested function, and send its progress and then its result or error."""

        def report_progress(progress: Progress) -> None:
            self._send_response(Response(request.call_id, ResponseKind.PROGRESS, progress))

        arguments = [
            report_progress if argument is Placeholder.PROGRESS_CALLBACK else argument
            for argument in request.arguments
        ]
        try:
            function = getattr(getattr(self._api, request.module_name), request.function_name)
            self._send_response(Response(request.call_id, ResponseKind.RESULT, function(*arguments)))
        except Exception as error:
            self._send_response(Response(request.call_id, ResponseKind.ERROR, _convert_error(error, request)))

    def _send_response(self, response: Response) -> None:
        message = pickle.dumps(response)
        with self._send_lock:
            self._response_stream.write(message)
            self._response_stream.flush()


def _convert_error(error: Exception, request: Request) -> TaggerError:
    """Return `error` as a one-line `TaggerError`, and log the traceback of an unexpected one.

    Only the app's own classes are sent: unpickling another could import torch into the window's process.
    """
    if isinstance(error, TaggerError):
        return error
    if isinstance(error, TrainerError):
        return TaggerError(" ".join(str(error).split()))
    traceback.print_exception(error)
    first_line = str(error).partition("\n")[0]
    return TaggerError(
        f"{type(error).__name__} in {request.module_name}.{request.function_name}: {first_line}"
    )


def _lower_priority() -> None:
    process = psutil.Process()
    if psutil.WINDOWS or process.nice() < LOW_PRIORITY:
        process.nice(LOW_PRIORITY)


def _detach_standard_streams() -> tuple[BinaryIO, BinaryIO]:
    """Return private copies of standard input and output, and redirect the originals away from the pipes."""
    request_stream = os.fdopen(os.dup(0), "rb")
    response_stream = os.fdopen(os.dup(1), "wb")
    # On Windows, importing NumPy hangs for as long as another thread waits to read standard input.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # what libraries print goes to the log, not into the responses
    sys.stdout = sys.stderr = logs.create_text_stream(logs.LossyFile(2, "w", closefd=False))
    return request_stream, response_stream


def main() -> None:
    """Serve requests until the app exits."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the app decides what Ctrl+C stops
    if "--low-priority" in sys.argv:
        _lower_priority()
    server = WorkerServer(LazyWorkerModules(), *_detach_standard_streams())
    server.serve_requests()
    os._exit(0)  # without waiting for calls that are still running


if __name__ == "__main__":
    main()
