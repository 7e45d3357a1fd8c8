"""The default CPU backend: the vision tower with int8 weights and token merging, run by ONNX Runtime."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from threading import Semaphore

import numpy as np
import xxhash
from filelock import FileLock

from trainer.directories import create_private_directory
from trainer.encoders.checkpoint import fingerprint_weights
from trainer.model_config import STANDARD_MODEL, ModelConfig
from trainer.storage import compute_fingerprint

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reads this once, on import

import onnxruntime

onnxruntime.disable_telemetry_events()  # some Windows builds ignore the environment variable

# Part of the cache key. Increment it whenever the same weights and merge schedule would convert to a
# different network, as after a change to the quantization or to a model's regions.
NETWORK_VERSION = 2
MAX_CACHED_NETWORKS = 3  # about 120 MB each
NETWORK_FILENAME = "network.onnx"
CHECKSUM_FILENAME = "checksum"  # ONNX Runtime loads damaged weights without an error
CHECKSUM_CHUNK_BYTES = 1 << 20
# Each concurrent call holds a decoded image and the network's activations in memory.
MAX_CONCURRENCY = min(os.cpu_count() or 1, 12)


class ConversionError(Exception):
    """The subprocess that exports the ONNX network failed."""


class OnnxBackend:
    """Encodes one image per call, on one core. Any number of threads may call it at once."""

    def __init__(
        self,
        base_directory: Path,
        tuned_directory: Path | None,
        cache_directory: Path,
        report_progress: Callable[[float], None],
        config: ModelConfig = STANDARD_MODEL,
    ) -> None:
        """Load the network from `cache_directory`, first converting the weights if it is absent or damaged.

        `report_progress` receives the completed fraction of a conversion.
        """
        self._semaphore = Semaphore(MAX_CONCURRENCY)  # after a GPU failure, callers outnumber the cores
        networks_directory = cache_directory / "networks"
        create_private_directory(networks_directory)
        weights_fingerprint = fingerprint_weights(base_directory, tuned_directory)
        cache_key = compute_fingerprint([weights_fingerprint, f"{NETWORK_VERSION} {config.merge_schedule}"])
        network_directory = networks_directory / cache_key
        with FileLock(cache_directory / "networks.lock"):
            if not _is_network_intact(network_directory):
                _convert_weights(base_directory, tuned_directory, config, network_directory, report_progress)
                (network_directory / CHECKSUM_FILENAME).write_bytes(_compute_checksum(network_directory))
            self._session = _load_session(network_directory)
            os.utime(network_directory)  # marks it as the most recently used
            _evict_other_networks(network_directory)

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """Return float32 (views, width) unit embeddings of uint8 (image_size, image_size, 3) `pixels`."""
        with self._semaphore:
            (batch_embeddings,) = self._session.run(None, {"pixels": pixels[None]})
        return batch_embeddings[0]


def _load_session(network_directory: Path) -> onnxruntime.InferenceSession:
    """Return a single-threaded CPU session for a converted network."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    network_path = network_directory / NETWORK_FILENAME
    return onnxruntime.InferenceSession(network_path, options, ["CPUExecutionProvider"])


def _is_network_intact(network_directory: Path) -> bool:
    """Return whether the network exists and matches the checksum that was stored after its conversion."""
    try:
        return (network_directory / CHECKSUM_FILENAME).read_bytes() == _compute_checksum(network_directory)
    except OSError:
        return False


def _compute_checksum(network_directory: Path) -> bytes:
    """Hash the network's cache key, its graph and its weights."""
    digest = xxhash.xxh3_128(network_directory.name.encode())
    for path in sorted(network_directory.glob(f"{NETWORK_FILENAME}*")):
        with path.open("rb") as file:
            while chunk := file.read(CHECKSUM_CHUNK_BYTES):
                digest.update(chunk)
    return digest.hexdigest().encode()


def _evict_other_networks(network_directory: Path) -> None:
    """Keep `network_directory` and the most recently used others, up to `MAX_CACHED_NETWORKS` in all."""
    other_directories = set(network_directory.parent.iterdir()) - {network_directory}
    newest_first = sorted(other_directories, key=lambda path: path.stat().st_mtime_ns, reverse=True)
    for directory in newest_first[MAX_CACHED_NETWORKS - 1 :]:
        shutil.rmtree(directory, ignore_errors=True)  # Windows cannot delete a network that is in use


def _convert_weights(
    base_directory: Path,
    tuned_directory: Path | None,
    config: ModelConfig,
    output_directory: Path,
    report_progress: Callable[[float], None],
) -> None:
    """Export the network to a temporary directory, and rename that to `output_directory` once complete."""
    partial_directory = output_directory.with_name("partial")
    for stale_directory in (output_directory, partial_directory):
        with suppress(FileNotFoundError):
            shutil.rmtree(stale_directory)
    partial_directory.mkdir()
    report_progress(0)
    paths = [partial_directory / NETWORK_FILENAME, base_directory]
    if tuned_directory:
        paths.append(tuned_directory)
    _run_exporter(["--config", config.to_json(), "--", *paths], report_progress)
    partial_directory.rename(output_directory)
    report_progress(1)


def _run_exporter(arguments: list[str | Path], report_progress: Callable[[float], None]) -> None:
    """Run `trainer.encoders.onnx_export` in a subprocess, forwarding the progress that it prints.

    Raises `ConversionError` with the last line of its stderr if it fails.
    """
    # -P keeps the working directory off sys.path, where a module could shadow one of this package.
    command = [sys.executable, "-P", "-m", "trainer.encoders.onnx_export"]
    with tempfile.TemporaryFile("w+", errors="replace") as stderr_file:
        with subprocess.Popen(
            [*command, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=stderr_file,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        ) as process:
            for line in process.stdout or ():
                report_progress(float(line))
        if process.returncode:
            stderr_file.seek(0)
            last_line = stderr_file.read().strip().rpartition("\n")[2]
            raise ConversionError(last_line or "the converter was stopped")
