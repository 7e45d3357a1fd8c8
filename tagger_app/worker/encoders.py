"""Embeds images and texts, and caches the loaded encoders. All functions are thread-safe."""

import io
import zlib
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from threading import Lock

import numpy as np

from tagger_app.worker_api import EncoderSpec, Progress, ProgressCallback
from trainer.directories import create_private_directory
from trainer.encoders.checkpoint import fingerprint_weights
from trainer.encoders.image_encoder import EncoderCallbacks, ImageEncoder
from trainer.encoders.text import TextEncoder
from trainer.model_config import STANDARD_MODEL
from trainer.storage import compute_fingerprint, write_atomically

CHECKSUM_BYTES = 4

_image_encoder_lock = Lock()
_text_encoder_lock = Lock()
# Two, because new photos use the serving encoder while a fine-tuned one re-encodes the library.
_load_image_encoder = lru_cache(maxsize=2)(ImageEncoder)
_load_text_encoder = lru_cache(maxsize=1)(TextEncoder)
_get_weights_fingerprint = cache(fingerprint_weights)


def prepare_encoder(spec: EncoderSpec, report_progress: ProgressCallback) -> int:
    """Load the image encoder, and return the number of threads that should call `encode_image`.

    The first use on a machine converts the network, and reports the progress of that conversion.
    """
    return _get_image_encoder(spec).load_backend(_create_callbacks(report_progress))


def encode_image(spec: EncoderSpec, pixels: np.ndarray, report_progress: ProgressCallback) -> np.ndarray:
    """Embed uint8 `pixels` of shape (image_size, image_size, 3).

    Returns float32 unit embeddings of shape (views, width): the whole image, then each of its regions.
    """
    return _get_image_encoder(spec).encode_image(pixels, _create_callbacks(report_progress))


def embed_texts(spec: EncoderSpec, texts: list[str]) -> np.ndarray:
    """Return float32 unit embeddings of shape (texts, width).

    Each embedding is cached on disk, so the text tower is loaded only for a text that is new.
    """
    cache_paths_by_text = {text: _get_text_cache_path(spec, text) for text in texts}
    embeddings_by_text = {
        text: embedding
        for text, cache_path in cache_paths_by_text.items()
        if (embedding := _load_text_embedding(cache_path)) is not None
    }
    uncached_texts = [text for text in cache_paths_by_text if text not in embeddings_by_text]
    if uncached_texts:
        with _text_encoder_lock:
            text_encoder = _load_text_encoder(spec.base_directory)
            for text, embedding in zip(uncached_texts, text_encoder(uncached_texts).numpy(), strict=True):
                embeddings_by_text[text] = embedding
                _cache_text_embedding(embedding, cache_paths_by_text[text])

    embeddings = np.array([embeddings_by_text[text] for text in texts], np.float32)
    return embeddings.reshape(-1, STANDARD_MODEL.tower.width)  # keeps two dimensions if `texts` is empty


def _get_text_cache_path(spec: EncoderSpec, text: str) -> Path:
    """Return the cache file for `text`, named by a hash of the model's weights and the lowercase text."""
    fingerprint = compute_fingerprint([_get_weights_fingerprint(spec.base_directory), text.lower()])
    return spec.cache_directory / "texts" / f"{fingerprint}.npy"


def _load_text_embedding(cache_path: Path) -> np.ndarray | None:
    """Return the embedding at `cache_path`, or None if the file is absent or fails its checksum."""
    with suppress(OSError):
        data = cache_path.read_bytes()
        if data == _append_checksum(data[:-CHECKSUM_BYTES], cache_path):
            return np.load(io.BytesIO(data))
    return None


def _cache_text_embedding(embedding: np.ndarray, cache_path: Path) -> None:
    """Save `embedding` at `cache_path`. If that fails, as on a full disk, it is recomputed next time."""
    buffer = io.BytesIO()
    np.save(buffer, embedding)
    with suppress(OSError):
        create_private_directory(cache_path.parent)
        with write_atomically(cache_path) as partial_path:
            partial_path.write_bytes(_append_checksum(buffer.getvalue(), cache_path))


def _append_checksum(data: bytes, cache_path: Path) -> bytes:
    """Return `data` followed by a CRC-32 that also covers the file's name, to detect swapped files."""
    return data + zlib.crc32(cache_path.name.encode() + data).to_bytes(CHECKSUM_BYTES)


def _get_image_encoder(spec: EncoderSpec) -> ImageEncoder:
    """Return the encoder for `spec`. Concurrent callers get the same instance."""
    with _image_encoder_lock:
        return _load_image_encoder(
            spec.base_directory, spec.finetuned_directory, spec.cache_directory, spec.use_full_precision
        )


def _create_callbacks(report_progress: ProgressCallback) -> EncoderCallbacks:
    """Return callbacks that forward an encoder's conversion progress and notices to `report_progress`."""

    def on_conversion_progress(fraction: float) -> None:
        report_progress(Progress("Preparing the model for this computer", fraction, 1))

    def on_notice(notice: str) -> None:
        report_progress(Progress("", notice=notice))

    return EncoderCallbacks(on_conversion_progress=on_conversion_progress, on_notice=on_notice)
