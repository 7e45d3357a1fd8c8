"""Searches an embedding file by text or by example photos. Hits are record rows with their scores."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from importlib.resources import files
from pathlib import Path
from threading import Lock
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tagger_app.worker.encoders import embed_texts
from tagger_app.worker_api import EmbeddingFile, EncoderSpec, SearchHits
from trainer import search

MAX_CACHED_INDEXES = 2  # the old and the new encoder's, while the library is re-encoded
EXAMPLE_BONUS = 2  # the range of a cosine, so that the examples outrank every other photo


class _CachedIndex(NamedTuple):
    """An in-memory index, and the generation of the embedding file from which it was loaded."""

    embedding_index: search.EmbeddingIndex
    generation: int


_index_lock = Lock()
_indexes_by_path: dict[Path, _CachedIndex] = {}  # least recently used first


def search_by_text(encoder: EncoderSpec, embedding_file: EmbeddingFile, text: str) -> SearchHits:
    """Return the records that are relevant to `text`, best first, scored by margin above the threshold."""
    text_embedding = _embed_query(encoder, text)
    with _lock_index(embedding_file) as index:
        relevance = index.compute_relevance(text_embedding)
    threshold = search.compute_relevance_threshold(text_embedding, _load_nonsense_classifier())
    return _rank_above_threshold(relevance, threshold)


def search_by_example(embedding_file: EmbeddingFile, example_rows: list[int]) -> SearchHits:
    """Return the examples, then the records similar to them, scored by margin above the threshold."""
    with _lock_index(embedding_file) as index:
        similarity = index.compute_similarity(example_rows)
    similarity[example_rows] += EXAMPLE_BONUS
    return _rank_above_threshold(similarity, search.SIMILARITY_THRESHOLD)


def find_nearest_neighbors(embedding_file: EmbeddingFile, example_rows: list[int], count: int) -> SearchHits:
    """Return the `count` records most similar to the examples, scored by cosine. No threshold applies."""
    with _lock_index(embedding_file) as index:
        nearest = index.compute_similarity(example_rows).topk(min(count, len(index)))
    return nearest.indices.tolist(), nearest.values.tolist()


def _rank_above_threshold(scores: Tensor, threshold: float) -> SearchHits:
    """Return the rows whose score exceeds `threshold`, best first, and their margins above it."""
    rows = (scores > threshold).nonzero()[:, 0]
    margins, order = (scores[rows] - threshold).sort(descending=True, stable=True)
    return rows[order].tolist(), margins.tolist()


@contextmanager
def _lock_index(embedding_file: EmbeddingFile) -> Iterator[search.EmbeddingIndex]:
    """Yield the up-to-date index of `embedding_file`, holding a lock because an index is not thread-safe.

    A cached index loads only the appended records. A new generation of the file is loaded from scratch.
    """
    with _index_lock:
        cached = _indexes_by_path.pop(embedding_file.path, None)
        if cached is None or cached.generation != embedding_file.generation:
            cached = _CachedIndex(search.EmbeddingIndex(embedding_file.path), embedding_file.generation)
        cached.embedding_index.load_records(embedding_file.record_count)
        _indexes_by_path[embedding_file.path] = cached
        if len(_indexes_by_path) > MAX_CACHED_INDEXES:
            least_recent_path = next(iter(_indexes_by_path))
            del _indexes_by_path[least_recent_path]
        yield cached.embedding_index


@lru_cache(maxsize=64)  # the window repeats its query whenever the library changes
def _embed_query(encoder: EncoderSpec, text: str) -> Tensor:
    """Return the (width,) unit embedding of `text`."""
    return torch.tensor(embed_texts(encoder, [text])[0])


@cache
def _load_nonsense_classifier() -> Tensor:
    """Return the (width + 1,) weights and bias of the logistic model that detects a gibberish query."""
    with (files("tagger_resources") / "nonsense.npy").open("rb") as file:
        return torch.from_numpy(np.load(file))
