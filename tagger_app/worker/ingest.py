"""Reads and decodes photo files in the worker process, where a decoder crash cannot end the app.

The modules that import torch are imported inside functions, so that reading without a model never loads it.
"""

import os
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from tagger_app.files import reader
from tagger_app.files.cloud import raise_if_cloud_placeholder
from tagger_app.files.types import ReadResult
from tagger_app.worker_api import EncoderSpec, ProgressCallback
from trainer.model_config import STANDARD_MODEL

PROBE_CHUNK_BYTES = 1 << 20

_get_thread_pool = cache(ThreadPoolExecutor)  # one pool for each thread count


def prepare_ingest(encoder: EncoderSpec | None, report_progress: ProgressCallback) -> int:
    """Load `encoder`, if there is one, and return the number of files to analyze concurrently."""
    if encoder is None:
        return os.cpu_count() or 1
    from tagger_app.worker import encoders

    return encoders.prepare_encoder(encoder, report_progress)


def analyze_file(
    path: str,
    known_hashes: Collection[str],
    encoder: EncoderSpec | None,
    concurrency: int,
    report_progress: ProgressCallback,
) -> tuple[ReadResult, bytes | None]:
    """Read a photo file, and return its hashes, metadata and thumbnail with its packed embedding record.

    A file whose content hash is in `known_hashes` is not decoded. The record is None for such a file, and
    whenever `encoder` is None. At most `concurrency` calls run at a time; further calls wait in a queue, so
    that no thread is idle between two files.
    """

    def read_and_encode() -> tuple[ReadResult, bytes | None]:
        result = reader.read_photo(Path(path), known_hashes, model_image_size=STANDARD_MODEL.image_size)
        record = None
        if encoder and result.pixels is not None:
            record = _encode_to_record(encoder, result.pixels, report_progress)
        return replace(result, pixels=None), record  # the app has no use for the pixels

    return _get_thread_pool(concurrency).submit(read_and_encode).result()


def reread_file(path: str, content_hash: str, concurrency: int) -> tuple[ReadResult, bytes | None]:
    """Like `analyze_file` without an encoder, for a file that an older reader read with `content_hash`."""
    return _get_thread_pool(concurrency).submit(reader.reread_photo, Path(path), content_hash).result(), None


def probe_encoder(encoder: EncoderSpec, report_progress: ProgressCallback) -> None:
    """Encode a black image, to find out whether the model caused a crash or a timeout."""
    image_size = STANDARD_MODEL.image_size
    _encode_to_record(encoder, np.zeros((image_size, image_size, 3), np.uint8), report_progress)


def probe_file(path: str) -> None:
    """Read the file without decoding it, to find out whether its drive caused a crash or a timeout."""
    with suppress(OSError):
        raise_if_cloud_placeholder(Path(path))
        with Path(path).open("rb") as file:
            while file.read(PROBE_CHUNK_BYTES):
                pass


def render_image(path: str, longest_side: int) -> tuple[int, int, bytes]:
    """Decode a photo for display, within `longest_side` pixels. Returns its width, height and RGB bytes."""
    return reader.render_photo(Path(path), longest_side)


def _encode_to_record(encoder: EncoderSpec, pixels: np.ndarray, report_progress: ProgressCallback) -> bytes:
    """Embed `pixels`, and return the embeddings packed as one record of the embedding file."""
    from tagger_app.worker import encoders, predictions

    return predictions.pack_embedding_record(encoders.encode_image(encoder, pixels, report_progress))
