"""Times encoding on the GPU against a plain float32 torch loop, from 12 MP JPEGs to embeddings.

    python -m benchmarks.speed.gpu_tagging [--photos 2000]

The encoder has random weights and the real shape, so no download is needed. Both sides decode at reduced
size. The plain loop runs in batches of 32: `plain` decodes on the same thread, and `plain_threaded` on as
many threads as Tagger uses. The `_decoded` variants leave decoding out. Prints one JSON object.
"""

import json
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import batched, cycle, islice
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from benchmarks.arguments import create_parser
from benchmarks.fixtures.camera_sized import write_camera_sized_jpegs
from tests.support.random_models import save_random_base_model
from trainer.devices import get_device_name, select_device
from trainer.encoders.checkpoint import load_vision_tower
from trainer.encoders.image_encoder import EncoderCallbacks, ImageEncoder
from trainer.encoders.quantization import draw_dead_leaves_images
from trainer.encoders.torch_backend import MAX_BATCH_SIZE
from trainer.encoders.vision import VisionTower
from trainer.model_config import STANDARD_MODEL

JPEG_COUNT = 16  # distinct files, which are encoded repeatedly
INPUT_SIZE = (STANDARD_MODEL.image_size, STANDARD_MODEL.image_size)


def write_jpegs(directory: Path) -> list[Path]:
    """Write `JPEG_COUNT` synthetic 12 MP JPEGs under `directory`, and return their paths."""
    for index, pixels in enumerate(draw_dead_leaves_images(JPEG_COUNT)):
        Image.fromarray(pixels.numpy()).save(directory / f"{index}.jpg")
    return write_camera_sized_jpegs(directory, directory / "large", JPEG_COUNT)


def decode_jpeg(path: Path) -> np.ndarray:
    """Decode a JPEG at reduced size, and return its pixels at the model's input size."""
    with Image.open(path) as image:
        image.draft("RGB", INPUT_SIZE)
        return np.asarray(image.resize(INPUT_SIZE, Image.Resampling.BILINEAR))


@torch.inference_mode()
def encode_with_plain_loop(tower: VisionTower, images: Iterable[np.ndarray]) -> np.ndarray:
    """Return the (images, views, width) embeddings from the baseline: float32 batches, run in sequence."""
    device = select_device()
    batches = (torch.from_numpy(np.stack(batch)) for batch in batched(images, MAX_BATCH_SIZE))
    return torch.cat([tower(batch.to(device)).cpu() for batch in batches]).numpy()


def measure_throughput[T](encode: Callable[[Iterable[T]], object], inputs: list[T], count: int) -> float:
    """Return the photos per second at which `encode` processes `count` items, cycling through `inputs`."""
    encode(islice(cycle(inputs), max(1, count // 4)))  # warm-up: the GPU selects kernels per batch size
    start_time = time.perf_counter()
    encode(islice(cycle(inputs), count))
    return round(count / (time.perf_counter() - start_time), 1)


def exit_on_notice(notice: str) -> None:
    """Stop the benchmark: a notice means that the encoder fell back to smaller batches or to the CPU."""
    raise SystemExit(notice)


def compare_encoders(directory: Path, photo_count: int) -> dict[str, object]:
    """Time each variant on `photo_count` photos. `directory` receives the model and the JPEGs."""
    device = select_device()
    jpeg_paths = write_jpegs(directory)
    images = [decode_jpeg(path) for path in jpeg_paths]
    save_random_base_model(directory, STANDARD_MODEL.tower)
    tower = load_vision_tower(directory).to(device)
    encoder = ImageEncoder(directory, None, directory, device.type == "cpu")
    callbacks = EncoderCallbacks(on_conversion_progress=lambda _: None, on_notice=exit_on_notice)
    thread_count = encoder.load_backend(callbacks)

    def encode_image(pixels: np.ndarray) -> np.ndarray:
        return encoder.encode_image(pixels, callbacks)

    def encode_jpeg(path: Path) -> np.ndarray:
        return encode_image(decode_jpeg(path))

    with ThreadPoolExecutor(thread_count) as executor:
        embeddings = np.stack(list(executor.map(encode_image, images)))
        cosines = (embeddings * encode_with_plain_loop(tower, images)).sum(-1)
        rates = {
            "tagger": measure_throughput(
                lambda paths: list(executor.map(encode_jpeg, paths)), jpeg_paths, photo_count
            ),
            "plain": measure_throughput(
                lambda paths: encode_with_plain_loop(tower, map(decode_jpeg, paths)),
                jpeg_paths,
                photo_count // 4,
            ),
            "plain_threaded": measure_throughput(
                lambda paths: encode_with_plain_loop(tower, executor.map(decode_jpeg, paths)),
                jpeg_paths,
                photo_count,
            ),
            "tagger_decoded": measure_throughput(
                lambda images: list(executor.map(encode_image, images)), images, photo_count
            ),
            "plain_decoded": measure_throughput(
                lambda images: encode_with_plain_loop(tower, images), images, photo_count
            ),
        }
    return {
        "device": get_device_name(device),
        "threads": thread_count,
        "photos_per_second": rates,
        "times_plain": round(rates["tagger"] / rates["plain"], 2),
        "min_cosine": round(float(cosines.min()), 5),
    }


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--photos", type=int, default=2000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary_directory:
        print(json.dumps(compare_encoders(Path(temporary_directory), options.photos)))


if __name__ == "__main__":
    main()
