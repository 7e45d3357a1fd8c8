"""Embeds images with the fastest backend that works on this machine."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from threading import Lock

import numpy as np
import torch

from trainer.devices import select_device
from trainer.encoders.checkpoint import load_vision_tower
from trainer.encoders.onnx_backend import MAX_CONCURRENCY, OnnxBackend
from trainer.encoders.torch_backend import MAX_BATCH_SIZE, TorchBackend
from trainer.encoders.vision import VisionTower
from trainer.model_config import STANDARD_MODEL, ModelConfig

TORCH_CPU_THREAD_COUNT = 4

type Backend = OnnxBackend | TorchBackend


@dataclass(frozen=True)
class EncoderCallbacks:
    """Receives the progress and the notices of an `ImageEncoder`."""

    on_conversion_progress: Callable[[float], None]  # the completed fraction of the ONNX conversion
    on_notice: Callable[[str], None]  # a message for the user about a fallback


class ImageEncoder:
    """A thread-safe image encoder that falls back from a GPU to int8 ONNX, then to float32 on the CPU.

    `cache_directory` stores converted ONNX networks. `use_full_precision` selects float32 on any device.
    """

    def __init__(
        self,
        base_directory: Path,
        tuned_directory: Path | None,
        cache_directory: Path,
        use_full_precision: bool = False,
        device: torch.device | None = None,
        config: ModelConfig = STANDARD_MODEL,
    ) -> None:
        self.base_directory = base_directory
        self.tuned_directory = tuned_directory
        self.cache_directory = cache_directory
        self.use_full_precision = use_full_precision
        self.device = device or select_device()
        self.config = config
        self._backend: Backend | None = None
        self._lock = Lock()

    def load_backend(self, callbacks: EncoderCallbacks) -> int:
        """Load the backend, and return how many threads should decode images and call `encode_image`."""
        if isinstance(self._get_backend(callbacks), OnnxBackend):
            return MAX_CONCURRENCY
        # Some threads decode while the others wait for their batch.
        if self.device.type == "cpu":
            return TORCH_CPU_THREAD_COUNT
        return min(2 * (os.cpu_count() or 1), MAX_BATCH_SIZE)

    def encode_image(self, pixels: np.ndarray, callbacks: EncoderCallbacks) -> np.ndarray:
        """Return float32 (views, width) unit embeddings of uint8 (image_size, image_size, 3) `pixels`.

        If the GPU fails, this image and all later ones are encoded on the CPU.
        """
        backend = self._get_backend(callbacks)
        if isinstance(backend, OnnxBackend):
            return backend(pixels)
        try:
            return backend(pixels, callbacks.on_notice)
        except (RuntimeError, MemoryError, FloatingPointError) as error:
            if backend.device.type == "cpu":
                raise
            with self._lock:
                if self._backend is backend:  # every caller in the failed batch gets here; switch once
                    self._fall_back_to_cpu(error, callbacks)
        return self.encode_image(pixels, callbacks)

    def _get_backend(self, callbacks: EncoderCallbacks) -> Backend:
        """Return the current backend, creating it on first use."""
        with self._lock:
            if self._backend is None:
                self._backend = self._create_backend(callbacks)
            return self._backend

    def _create_backend(self, callbacks: EncoderCallbacks) -> Backend:
        """Return the first backend that loads, and send a notice for each one that fails."""
        if self.device.type != "cpu":
            tower = self._load_tower()
            dtype = torch.float32 if self.use_full_precision else torch.half
            try:
                return TorchBackend(tower, self.device, dtype)
            except (RuntimeError, MemoryError) as error:
                self._fall_back_to_cpu(error, callbacks)
        if not self.use_full_precision:
            try:
                return OnnxBackend(
                    self.base_directory,
                    self.tuned_directory,
                    self.cache_directory,
                    callbacks.on_conversion_progress,
                    self.config,
                )
            except Exception as error:  # such as a full disk; invalid weights raise again below
                cause = _summarize_error(error)
                callbacks.on_notice(f"Tagging is slower: the fast model could not be made ({cause}).")
        return TorchBackend(self._load_tower(), self.device, torch.float32)

    def _load_tower(self) -> VisionTower:
        return load_vision_tower(self.base_directory, self.tuned_directory, config=self.config)

    def _fall_back_to_cpu(self, error: Exception, callbacks: EncoderCallbacks) -> None:
        """Discard the GPU backend, so that the next one is created for the CPU, and notify the user."""
        self.device = torch.device("cpu")
        self._backend = None
        cause = _summarize_error(error)
        callbacks.on_notice(f"Tagging goes on with the CPU, because the GPU failed ({cause}).")


def _summarize_error(error: Exception) -> str:
    """Return the first sentence of the error's message, or its class name if the message is empty."""
    first_line = str(error).partition("\n")[0]
    return first_line.partition(". ")[0] or type(error).__name__
