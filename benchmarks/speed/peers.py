"""Measures the photos per second of other tools' indexing pipelines, re-created from their settings.

    python -m benchmarks.speed.peers PHOTO_DIRECTORY [PEER ...]

These are re-creations, not the tools themselves. They have the same decoding steps, network shape,
runtime and precision. They have random weights, on which speed does not depend, and do no database or
HTTP work, which favors them. Model loading is not timed. Needs the `bench` extra.
Prints one JSON object that maps each peer to its photos per second.
"""

import io
import json
import os
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # must precede the import

import numpy as np
import onnxruntime
import pyvips
import timm
import torch
from PIL import Image

from benchmarks.arguments import create_parser

TIME_LIMIT_SECONDS = 12  # per peer
IMMICH_PREVIEW_SIZE = 1440  # pixels on the shorter side
IMMICH_THUMBNAIL_SIZE = 250
IMMICH_INPUT_SIZE = 224
STAG_INPUT_SIZE = 384


class PeerPipeline(NamedTuple):
    """A peer's work for one photo, and the number of photos that it processes concurrently."""

    process_photo: Callable[[Path], object]
    thread_count: int


def preprocess_image(image: Image.Image, size: int) -> np.ndarray:
    """Resize `image`, and return it as a (1, 3, size, size) float32 array with values in [-1, 1]."""
    resized_image = image.convert("RGB").resize((size, size), Image.Resampling.BICUBIC)
    return np.asarray(resized_image, dtype=np.float32).transpose(2, 0, 1)[None] / 127.5 - 1


def create_immich_pipeline(timm_model_name: str) -> PeerPipeline:
    """Re-create Immich: a preview and a thumbnail by libvips, then a float32 embedding in ONNX Runtime."""
    session_options = onnxruntime.SessionOptions()
    session_options.intra_op_num_threads = 1  # one job per core is no slower than its 2 jobs of 2 threads
    with tempfile.TemporaryDirectory() as temporary_directory:
        onnx_path = f"{temporary_directory}/model.onnx"
        network = timm.create_model(timm_model_name, num_classes=0).eval()
        example_inputs = (torch.zeros(1, 3, IMMICH_INPUT_SIZE, IMMICH_INPUT_SIZE),)
        torch.onnx.export(network, example_inputs, onnx_path, input_names=["x"], dynamo=False)
        session = onnxruntime.InferenceSession(onnx_path, session_options)

    def process_photo(path: Path) -> object:
        header = pyvips.Image.new_from_file(str(path))
        scale = min(1.0, IMMICH_PREVIEW_SIZE / min(header.width, header.height))
        longest_side = round(max(header.width, header.height) * scale)
        preview = pyvips.Image.thumbnail(str(path), longest_side).copy_memory()
        preview.resize(IMMICH_THUMBNAIL_SIZE / min(preview.width, preview.height)).webpsave_buffer(Q=80)
        decoded_preview = Image.open(io.BytesIO(preview.jpegsave_buffer(Q=80)))
        return session.run(None, {"x": preprocess_image(decoded_preview, IMMICH_INPUT_SIZE)})

    return PeerPipeline(process_photo, thread_count=os.cpu_count() or 1)


def create_stag_pipeline() -> PeerPipeline:
    """Re-create STAG: a full-size decode, then RAM++'s Swin-L backbone without its tag decoder."""
    network = timm.create_model("swin_large_patch4_window12_384", num_classes=0).eval()

    def process_photo(path: Path) -> object:
        with torch.inference_mode():
            return network(torch.from_numpy(preprocess_image(Image.open(path), STAG_INPUT_SIZE)))

    return PeerPipeline(process_photo, thread_count=1)


PIPELINE_FACTORIES: dict[str, Callable[[], PeerPipeline]] = {
    "immich-default": lambda: create_immich_pipeline("vit_base_patch32_clip_224"),
    "immich-siglip2": lambda: create_immich_pipeline("vit_base_patch16_siglip_224"),
    "stag": create_stag_pipeline,
}


def measure_throughput(pipeline: PeerPipeline, photo_paths: list[Path]) -> float:
    """Return the photos per second of `pipeline`. No photo is started after `TIME_LIMIT_SECONDS`."""
    pipeline.process_photo(photo_paths[0])  # warm-up
    start_time = time.perf_counter()

    def try_process_photo(path: Path) -> bool:
        """Process the photo unless the time limit has passed, and return whether it was processed."""
        if time.perf_counter() - start_time > TIME_LIMIT_SECONDS:
            return False
        pipeline.process_photo(path)
        return True

    with ThreadPoolExecutor(pipeline.thread_count) as executor:
        processed_count = sum(executor.map(try_process_photo, photo_paths))
    return round(processed_count / (time.perf_counter() - start_time), 2)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("photo_directory", type=Path)
    parser.add_argument("peers", nargs="*", default=list(PIPELINE_FACTORIES))
    options = parser.parse_args()
    warnings.simplefilter("ignore")

    photo_paths = sorted(options.photo_directory.rglob("*.jpg"))
    rates = {name: measure_throughput(PIPELINE_FACTORIES[name](), photo_paths) for name in options.peers}
    print(json.dumps(rates))


if __name__ == "__main__":
    main()
