"""Times the real window on a catalog from `benchmarks.fixtures.large_catalog`.

    python -m benchmarks.speed.window CATALOG [STAGE ...]

The stages are scrolling, filtering, correcting, scanning and training; all run by default. It modifies
the catalog: it corrects some photos and retrains. Without a display, set QT_QPA_PLATFORM=offscreen.
"""

import json
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from benchmarks.arguments import create_parser

STAGE_NAMES = ("scrolling", "filtering", "correcting", "scanning", "training")
LAUNCH_COUNT = 3
LAUNCH_KEY = "launch to a usable grid"


def time_window(catalog_directory: Path, stage_names: Sequence[str] = STAGE_NAMES) -> dict[str, float]:
    """Launch the window `LAUNCH_COUNT` times, and run `stage_names` in the last launch.

    Results are in seconds, unless their name gives another unit. The launch time is the median.
    """
    runs = [run_window_driver(catalog_directory, ()) for _ in range(LAUNCH_COUNT - 1)]
    runs.append(run_window_driver(catalog_directory, stage_names))
    return runs[-1] | {LAUNCH_KEY: median(run[LAUNCH_KEY] for run in runs)}


def run_window_driver(catalog_directory: Path, stage_names: Sequence[str]) -> dict[str, float]:
    """Open the window in a child process, run `stage_names` in it, and return its measurements."""
    arguments = [str(catalog_directory), str(time.time()), *stage_names]
    command = [sys.executable, "-m", "benchmarks.speed.window_driver", *arguments]
    return json.loads(subprocess.check_output(command))


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("catalog", type=Path)
    parser.add_argument("stages", nargs="*", default=STAGE_NAMES)
    options = parser.parse_args()
    print(json.dumps(time_window(options.catalog, options.stages), indent=1))


if __name__ == "__main__":
    main()
