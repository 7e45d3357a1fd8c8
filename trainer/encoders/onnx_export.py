"""Quantizes the vision tower and exports it to ONNX.

This runs as a subprocess, because torch's exporter patches torch for every thread while it traces, and never
releases its memory. It prints the completed fraction to stdout, and exits when that pipe is closed.
"""

import argparse
import os
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

import torch

from trainer.encoders.checkpoint import load_vision_tower
from trainer.encoders.quantization import quantize_tower
from trainer.encoders.vision import VisionTower
from trainer.model_config import STANDARD_MODEL, ModelConfig

# The fractions of the conversion time that have passed after each step.
PROGRESS_AFTER_QUANTIZING = 0.3
PROGRESS_AFTER_TRACING = 0.6
PROGRESS_INTERVAL_SECONDS = 0.2


class ProgressPrinter:
    """Prints the latest progress periodically, and ends the process once the reader closes the pipe."""

    def __init__(self, file_descriptor: int) -> None:
        self._file_descriptor = file_descriptor
        self._fraction = 0.0

    def start(self) -> None:
        """Start printing from a daemon thread."""
        threading.Thread(target=self._print_until_pipe_closes, daemon=True).start()

    def set_progress(self, fraction: float) -> None:
        self._fraction = fraction

    def _print_until_pipe_closes(self) -> None:
        try:
            while True:
                os.write(self._file_descriptor, f"{self._fraction}\n".encode())
                time.sleep(PROGRESS_INTERVAL_SECONDS)
        except OSError:
            os._exit(1)


def export_network(tower: VisionTower, output_path: Path, report_progress: Callable[[float], None]) -> None:
    """Write the graph to `output_path`, and the weights to a second file beside it.

    `tower` is quantized in place and cannot be run afterward.
    """
    quantize_tower(tower, lambda fraction: report_progress(PROGRESS_AFTER_QUANTIZING * fraction))

    # The exporter has no progress callback, so each block reports when the tracer has passed through it.
    tracing_fraction = PROGRESS_AFTER_TRACING - PROGRESS_AFTER_QUANTIZING
    for traced_count, block in enumerate(tower.layers, 1):
        progress = PROGRESS_AFTER_QUANTIZING + tracing_fraction * traced_count / len(tower.layers)
        mlp = block.get_submodule("mlp")
        mlp.register_forward_hook(lambda *_, progress=progress: report_progress(progress))

    image_size = tower.config.image_size
    pixels = torch.zeros(1, image_size, image_size, 3, dtype=torch.uint8)
    torch.onnx.export(tower, (pixels,), output_path, input_names=["pixels"], opset_version=20, verbose=False)


def main() -> None:
    """Convert the weights that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_path", type=Path)
    parser.add_argument("base_directory", type=Path)
    parser.add_argument("tuned_directory", type=Path, nargs="?")
    parser.add_argument("--config", type=ModelConfig.from_json, default=STANDARD_MODEL, metavar="JSON")
    arguments = parser.parse_args()
    config: ModelConfig = arguments.config

    progress_printer = ProgressPrinter(sys.stdout.fileno())
    sys.stdout = sys.stderr  # keeps the exporter's own output out of the progress stream
    progress_printer.start()
    tower = load_vision_tower(
        arguments.base_directory, arguments.tuned_directory, config.merge_schedule, config
    )
    export_network(tower, arguments.output_path, progress_printer.set_progress)


if __name__ == "__main__":
    main()
