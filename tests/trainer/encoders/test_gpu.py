"""Batching and GPU fallbacks. Tests without the `gpu` mark run on the CPU, with injected faults."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from tests.support.random_models import TINY_MODEL, save_random_base_model
from trainer.devices import select_device
from trainer.encoders.checkpoint import load_vision_tower
from trainer.encoders.image_encoder import ImageEncoder
from trainer.encoders.torch_backend import MAX_BATCH_SIZE, TorchBackend
from trainer.encoders.vision import VisionTower
from trainer.model_config import STANDARD_MODEL

CPU = torch.device("cpu")


def encode_concurrently(encode_image, images, listener, repeat_count=4):
    """Call `encode_image(pixels, listener)` from many threads, `repeat_count` times for each image."""
    with ThreadPoolExecutor(MAX_BATCH_SIZE) as pool:
        results = pool.map(lambda pixels: encode_image(pixels, listener), [*images.numpy()] * repeat_count)
        return np.stack(list(results))


def assert_matches_cpu_reference(embeddings, base_directory, images, min_cosine=0.9999):
    """Assert that each result of `encode_concurrently` is close to the float32 embedding of its own image."""
    with torch.no_grad():
        expected_embeddings = load_vision_tower(base_directory)(images).numpy()
    # (results, images), averaged over the views.
    cosines = np.einsum("avw,bvw->ab", embeddings, expected_embeddings) / STANDARD_MODEL.view_count
    assert embeddings.dtype == np.float32
    assert (cosines.argmax(1) == np.arange(len(embeddings)) % len(images)).all()
    assert cosines.max(1).min() > min_cosine


def create_slow_backend(base_directory, batch_sizes, max_batch_size=MAX_BATCH_SIZE):
    """Return a CPU backend that is slow enough for requests to queue, and appends to `batch_sizes`.

    It runs out of memory on a batch above `max_batch_size`.
    """

    def on_forward(_tower, inputs):
        time.sleep(0.02)
        batch_size = len(inputs[0])
        if batch_size > max_batch_size:
            raise torch.OutOfMemoryError("CUDA out of memory")
        batch_sizes.append(batch_size)

    tower = load_vision_tower(base_directory)
    tower.register_forward_pre_hook(on_forward)
    return TorchBackend(tower, CPU, torch.float32)


def raise_out_of_memory(_pixels):
    raise torch.OutOfMemoryError("CUDA out of memory")


def raise_driver_error(_pixels):
    raise RuntimeError("CUDA error: no kernel image is available")


def return_nan_embeddings(pixels):
    return torch.full((len(pixels), TINY_MODEL.view_count, TINY_MODEL.tower.width), torch.nan)


def limit_cuda_memory(extra_bytes):
    """Limit this process to the CUDA memory that it has reserved, plus `extra_bytes`."""
    torch.cuda.empty_cache()
    total_bytes = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + extra_bytes) / total_bytes)


@pytest.fixture(scope="module")
def full_size_base_directory(tmp_path_factory):
    """A base model with random weights and the standard dimensions. Skips the test if there is no GPU."""
    if select_device() == CPU:
        pytest.skip("no GPU")
    return save_random_base_model(tmp_path_factory.mktemp("base"), STANDARD_MODEL.tower)


def test_concurrent_requests_are_batched(tiny_base_directory, images, notices):
    batch_sizes = []
    backend = create_slow_backend(tiny_base_directory, batch_sizes)
    embeddings = encode_concurrently(backend, images, notices.append)
    assert_matches_cpu_reference(embeddings, tiny_base_directory, images)
    assert max(batch_sizes) > 2 and not notices


def test_batch_size_shrinks_when_out_of_memory(tiny_base_directory, images, notices):
    backend = create_slow_backend(tiny_base_directory, batch_sizes=[], max_batch_size=2)
    embeddings = encode_concurrently(backend, images, notices.append)
    assert_matches_cpu_reference(embeddings, tiny_base_directory, images)
    assert len(notices) == 1 and "smaller batches" in notices[0]


@pytest.mark.parametrize("inject_fault", [raise_out_of_memory, raise_driver_error, return_nan_embeddings])
def test_gpu_failure_falls_back_to_cpu(
    inject_fault, tiny_base_directory, images, tmp_path, callbacks, notices, monkeypatch
):
    """The "meta" device stands in for the GPU."""
    original_forward = VisionTower.forward

    def fail_on_meta_device(tower, pixels):
        return inject_fault(pixels) if pixels.is_meta else original_forward(tower, pixels)

    monkeypatch.setattr(VisionTower, "forward", fail_on_meta_device)
    encoder = ImageEncoder(
        tiny_base_directory, None, tmp_path, use_full_precision=True, device=torch.device("meta")
    )
    embeddings = encode_concurrently(encoder.encode_image, images, callbacks)
    assert_matches_cpu_reference(embeddings, tiny_base_directory, images)
    assert sum("goes on with the CPU" in notice for notice in notices) == 1


@pytest.mark.gpu
def test_gpu_is_selected_and_matches_cpu(full_size_base_directory, images, tmp_path, callbacks, notices):
    encoder = ImageEncoder(full_size_base_directory, None, tmp_path)
    embeddings = encode_concurrently(encoder.encode_image, images, callbacks, repeat_count=20)
    assert encoder.device == select_device() and not notices
    assert_matches_cpu_reference(embeddings, full_size_base_directory, images, min_cosine=0.999)


@pytest.mark.gpu
def test_real_cuda_memory_limit_shrinks_batches_then_falls_back_to_cpu(
    full_size_base_directory, images, tmp_path, callbacks, notices
):
    if not torch.cuda.is_available():
        pytest.skip("only CUDA can limit one process's memory")

    encoder = ImageEncoder(full_size_base_directory, None, tmp_path, use_full_precision=True)
    encoder.encode_image(images[0].numpy(), callbacks)
    try:
        limit_cuda_memory(extra_bytes=60e6)
        embeddings = encode_concurrently(encoder.encode_image, images, callbacks, repeat_count=20)
        assert_matches_cpu_reference(embeddings, full_size_base_directory, images)
        assert encoder.device.type == "cuda" and "smaller batches" in notices[0]

        encoder = ImageEncoder(full_size_base_directory, None, tmp_path, use_full_precision=True)
        limit_cuda_memory(extra_bytes=-torch.cuda.memory_allocated())
        embeddings = encode_concurrently(encoder.encode_image, images, callbacks, repeat_count=1)
        assert_matches_cpu_reference(embeddings, full_size_base_directory, images)
        assert encoder.device == CPU and "goes on with the CPU" in notices[-1]
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
