"""The backend for GPUs and for full precision: runs the vision tower in torch, with dynamic batching."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch

from trainer.devices import get_device_name, is_out_of_memory
from trainer.encoders.vision import VisionTower

MAX_BATCH_SIZE = 32


class _Request(NamedTuple):
    """One caller's image, and the future that receives its embeddings."""

    pixels: np.ndarray
    on_notice: Callable[[str], None]
    future: Future[np.ndarray]


class TorchBackend:
    """Batches the images of concurrent callers. Any thread may call it.

    Images that arrive while one batch runs form the next batch, so no caller waits for a batch to fill.
    """

    def __init__(self, tower: VisionTower, device: torch.device, dtype: torch.dtype) -> None:
        self.device = device
        self.batch_size = MAX_BATCH_SIZE
        self._tower = tower.to(device, dtype)
        self._pending_requests: deque[_Request] = deque()
        self._executor = ThreadPoolExecutor(1)  # CUDA's libraries initialize again in each new thread

    def __call__(self, pixels: np.ndarray, on_notice: Callable[[str], None]) -> np.ndarray:
        """Return float32 (views, width) unit embeddings of uint8 (image_size, image_size, 3) `pixels`.

        `on_notice` receives a message for the user if the device runs short of memory.
        """
        request = _Request(pixels, on_notice, Future())
        self._pending_requests.append(request)
        self._executor.submit(self._process_pending_requests)
        return request.future.result()

    def _process_pending_requests(self) -> None:
        """Run batches until no request is pending. An error is raised to every caller in its batch."""
        while self._pending_requests:
            request_count = min(len(self._pending_requests), self.batch_size)
            requests = [self._pending_requests.popleft() for _ in range(request_count)]
            try:
                self._process_batch(requests)
            except Exception as error:
                for request in requests:
                    request.future.set_exception(error)

    def _process_batch(self, requests: list[_Request]) -> None:
        """Encode `requests` and set each future's result.

        If memory runs out, set `batch_size` to half the size that failed, and requeue the requests.
        """
        padded_size = len(requests)
        if self.device.type != "cpu":
            # A GPU plans its kernels again for each new shape, so batches are padded to a power of two.
            padded_size = 1 << (len(requests) - 1).bit_length()
        try:
            images = [requests[i % len(requests)].pixels for i in range(padded_size)]
            batch_embeddings = self._encode_images(images)
        except (RuntimeError, MemoryError) as error:
            if padded_size == 1 or not is_out_of_memory(error):
                raise
            if self.batch_size == MAX_BATCH_SIZE:  # notify the first time only
                device_name = get_device_name(self.device)
                requests[0].on_notice(f"{device_name} is short of memory: tagging in smaller batches.")
            self.batch_size = padded_size // 2
            self._pending_requests.extendleft(reversed(requests))
        else:
            for request, embeddings in zip(requests, batch_embeddings, strict=False):
                request.future.set_result(embeddings)

    @torch.inference_mode()
    def _encode_images(self, images: list[np.ndarray]) -> np.ndarray:
        """Return (images, views, width) embeddings. Raises `FloatingPointError` if any is not finite."""
        pixels = torch.from_numpy(np.stack(images)).to(self.device)
        embeddings = self._tower(pixels).cpu().numpy()
        if not np.isfinite(embeddings).all():  # happens on some GPUs in half precision
            raise FloatingPointError("the model's output contains NaN or infinite values")
        return embeddings
