"""Downloading and locating the base model, with the real hub client and a fake hub on localhost."""

import hashlib
import os
import subprocess
import sys
import threading
import time
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants, try_to_load_from_cache

from tagger_app import model_cache
from tagger_app.errors import ModelMissingError, TaggerError
from tagger_app.worker import download
from tagger_app.worker.download import download_model
from trainer import model_files
from trainer.model_config import STANDARD_MODEL

CONTENTS_BY_FILENAME = {
    "config.json": b"{}",
    "tokenizer.model": b"t" * 1000,
    "model.safetensors": b"w" * 5000,
}


class FakeHubHandler(BaseHTTPRequestHandler):
    """Serves `CONTENTS_BY_FILENAME`, except for `server.forbidden_filenames`, and records each request."""

    def do_HEAD(self):
        self.send_file_headers()

    def do_GET(self):
        self.wfile.write(self.send_file_headers())

    def send_file_headers(self):
        """Send the status and headers for the requested file, and return the response body."""
        self.server.requests.append(self)
        filename = self.path.rpartition(f"/{STANDARD_MODEL.revision}/")[2]
        body = b"" if filename in self.server.forbidden_filenames else CONTENTS_BY_FILENAME.get(filename, b"")
        self.send_response(200 if body else 403)
        self.send_header("X-Repo-Commit", STANDARD_MODEL.revision)
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A running fake hub that the client is configured to use, with an empty cache in `tmp_path`."""
    file_sizes = {filename: len(content) for filename, content in CONTENTS_BY_FILENAME.items()}
    file_hashes = {
        name: hashlib.sha256(content).hexdigest() for name, content in CONTENTS_BY_FILENAME.items()
    }
    config = replace(STANDARD_MODEL, file_sizes=file_sizes, file_hashes=file_hashes)
    for module in (model_cache, download):
        monkeypatch.setattr(module, "STANDARD_MODEL", config)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("HF_TOKEN", "a-test-token")

    with ThreadingHTTPServer(("127.0.0.1", 0), FakeHubHandler) as server:
        server.requests = []
        server.forbidden_filenames = []
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        hub_constants = {
            "ENDPOINT": endpoint,
            "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_TELEMETRY": False,
            "DOWNLOAD_CHUNK_SIZE": 1000,
        }
        for name, value in hub_constants.items():
            monkeypatch.setattr(constants, name, value)
        yield server
        server.shutdown()


def test_model_is_downloaded_once_and_anonymously(hub):
    progress_reports = []
    assert model_cache.find_model_directory() is None
    model_directory = download_model(progress_reports.append)
    assert {path.name: path.read_bytes() for path in model_directory.iterdir()} == CONTENTS_BY_FILENAME
    byte_counts = [progress.completed for progress in progress_reports]
    assert byte_counts == sorted(byte_counts)
    assert len(set(byte_counts)) > 5
    assert byte_counts[-1] == progress_reports[-1].total
    for request in hub.requests:
        assert "/resolve/" in request.path
        assert "Authorization" not in request.headers
        assert "torch" not in request.headers["User-Agent"]

    hub.requests.clear()
    assert download_model(progress_reports.append) == model_cache.find_model_directory() == model_directory
    assert not hub.requests


def test_retry_completes_download_and_deletes_partial_files(hub, tmp_path):
    hub.forbidden_filenames.append("model.safetensors")
    with pytest.raises(ModelMissingError):
        download_model(print)
    assert model_cache.find_model_directory() is None
    partial_path = next(tmp_path.glob("*/blobs")) / "weights.1234.incomplete"  # as a killed download leaves
    partial_path.touch()
    hub.forbidden_filenames.clear()
    assert download_model(print) == model_cache.find_model_directory()
    assert not partial_path.exists()


def test_oversized_timeout_setting_does_not_fail_download(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    weights_path = download_model(print) / "model.safetensors"
    assert weights_path.read_bytes() == CONTENTS_BY_FILENAME[weights_path.name]


def test_truncated_file_is_downloaded_again(hub):
    weights_path = download_model(print) / "model.safetensors"
    weights_path.write_bytes(b"w")
    with pytest.raises(TaggerError, match="incomplete"):
        model_cache.validate_model_directory(weights_path.parent)
    download_model(print)
    assert weights_path.read_bytes() == CONTENTS_BY_FILENAME[weights_path.name]


def damage_file(path):
    """Zero the file without changing its size, and give it a new mtime even on a coarse clock."""
    path.write_bytes(bytes(path.stat().st_size))
    os.utime(path, (1, 1))


@pytest.mark.parametrize("filename", CONTENTS_BY_FILENAME)
def test_damaged_file_of_right_size_is_downloaded_again(hub, filename):
    path = download_model(print) / filename
    damage_file(path)
    assert model_cache.find_model_directory() is None
    with pytest.raises(TaggerError, match=f"{filename} is damaged.*SHA-256"):
        model_cache.validate_model_directory(path.parent)
    download_model(print)
    assert path.read_bytes() == CONTENTS_BY_FILENAME[filename]


def test_damaged_download_is_refused(hub, monkeypatch):
    monkeypatch.setitem(CONTENTS_BY_FILENAME, "model.safetensors", b"x" * 5000)
    with pytest.raises(ModelMissingError, match="SHA-256"):
        download_model(print)
    assert model_cache.find_model_directory() is None


def test_failure_to_replace_damaged_file_names_it(hub):
    damage_file(download_model(print) / "tokenizer.model")
    hub.forbidden_filenames.append("config.json")
    with pytest.raises(ModelMissingError, match=r"tokenizer\.model is damaged.*could not be downloaded"):
        download_model(print)


def test_unchanged_files_are_hashed_only_once(hub, monkeypatch):
    model_directory = download_model(print)
    model_files._has_sha256.cache_clear()  # as in a new process
    monkeypatch.delattr(hashlib, "file_digest")
    assert model_cache.find_model_directory() == model_directory


def test_offline_download_fails_quickly_and_names_the_model(hub):
    hub.shutdown()
    hub.server_close()
    start_time = time.monotonic()
    with pytest.raises(ModelMissingError, match=f"{STANDARD_MODEL.repository}.*choose a folder"):
        download_model(print)
    assert time.monotonic() - start_time < 10


def test_validation_error_lists_missing_files(tmp_path):
    (tmp_path / "config.json").touch()
    with pytest.raises(TaggerError, match=r"lacks tokenizer\.model, model\.safetensors"):
        model_cache.validate_model_directory(tmp_path)


def test_snapshot_directory_matches_hub_cache_lookup(hub):
    download_model(print)
    for filename in CONTENTS_BY_FILENAME:
        cached_path = try_to_load_from_cache(
            STANDARD_MODEL.repository, filename, revision=STANDARD_MODEL.revision
        )
        assert cached_path == str(model_cache.get_snapshot_directory() / filename)


def test_locating_the_model_imports_neither_download_client_nor_torch():
    script = "import sys, tagger_app.model_cache as cache; cache.find_model_directory(); print(*sys.modules)"
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert not {"huggingface_hub.file_download", "torch"} & set(process.stdout.split())
