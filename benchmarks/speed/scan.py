"""Measures the photos per second of `tagger scan` on 12 MP JPEGs, beside re-creations of other tools.

    python -m benchmarks.speed.scan PHOTO_DIRECTORY [--photos 120] [--peers NAME ...]

The JPEGs are enlarged from those in PHOTO_DIRECTORY. A scan of one photo measures the fixed start-up
time, which is subtracted along with that photo. Every scan uses a new catalog with default settings.
Needs the `bench` extra and an otherwise idle machine. Prints one JSON object.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.arguments import create_parser
from benchmarks.fixtures.camera_sized import write_camera_sized_jpegs
from benchmarks.runner import build_command, list_photos

DEFAULT_PHOTO_COUNT = 120
PEER_NAMES = ("immich-siglip2", "immich-default", "stag")
MIN_TAGGED_FRACTION = 0.9  # a scan that tags fewer photos has failed, and its time means nothing


class ScanMeasurement(NamedTuple):
    """The cost of one `tagger scan` process."""

    seconds: float
    peak_worker_bytes: int  # the largest resident size of any one child process


def measure_scan(photo_directory: Path) -> ScanMeasurement:
    """Scan `photo_directory` into a new catalog, sampling the child processes' memory twice a second."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        catalog_directory = Path(temporary_directory)
        peak_worker_bytes = 0
        start_time = time.perf_counter()
        process = psutil.Popen(build_command(catalog_directory, "scan", photo_directory))
        while process.poll() is None:
            with suppress(psutil.Error):  # a process may exit at any moment
                for child in process.children(recursive=True):
                    peak_worker_bytes = max(peak_worker_bytes, child.memory_info().rss)
            with suppress(psutil.TimeoutExpired):
                process.wait(0.5)
        seconds = time.perf_counter() - start_time
        tagged_count = sum(bool(photo["tags"]) for photo in list_photos(catalog_directory))

    photo_count = len(list(photo_directory.iterdir()))
    if tagged_count < MIN_TAGGED_FRACTION * photo_count:
        raise SystemExit(f"The scan tagged only {tagged_count} of {photo_count} photos.")
    return ScanMeasurement(seconds, peak_worker_bytes)


def measure_peers(photo_directory: Path, peer_names: Sequence[str]) -> dict[str, float]:
    """Return each named peer's photos per second, measured in a child process."""
    if not peer_names:
        return {}
    command = [sys.executable, "-m", "benchmarks.speed.peers", str(photo_directory), *peer_names]
    return json.loads(subprocess.check_output(command))


def compare_scan_speed(
    source_directory: Path, photo_count: int = DEFAULT_PHOTO_COUNT, peer_names: Sequence[str] = PEER_NAMES
) -> dict[str, object]:
    """Measure Tagger and the peers on `photo_count` JPEGs enlarged from those in `source_directory`."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        photo_directory = Path(temporary_directory, "all")
        single_photo_directory = Path(temporary_directory, "single")
        single_photo_directory.mkdir()
        photo_paths = write_camera_sized_jpegs(source_directory, photo_directory, photo_count)
        shutil.copy(photo_paths[0], single_photo_directory)

        measure_scan(single_photo_directory)  # downloads and converts the model if necessary
        start_up_seconds = min(measure_scan(single_photo_directory).seconds for _ in range(2))
        full_scan = measure_scan(photo_directory)
        peer_rates = measure_peers(photo_directory, peer_names)

    tagger_rate = (photo_count - 1) / (full_scan.seconds - start_up_seconds)
    return {
        "photos": photo_count,
        "start_up_seconds": round(start_up_seconds, 1),
        "worker_megabytes": round(full_scan.peak_worker_bytes / 1e6),
        "photos_per_second": {"tagger": round(tagger_rate, 2), **peer_rates},
        "times_as_fast": {name: round(tagger_rate / rate, 2) for name, rate in peer_rates.items()},
    }


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("photo_directory", type=Path)
    parser.add_argument("--photos", type=int, default=DEFAULT_PHOTO_COUNT)
    parser.add_argument("--peers", nargs="*", choices=PEER_NAMES, default=PEER_NAMES)
    options = parser.parse_args()
    print(json.dumps(compare_scan_speed(options.photo_directory, options.photos, options.peers)))


if __name__ == "__main__":
    main()
