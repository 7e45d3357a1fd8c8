"""Runs the encoder's frozen blocks, which turn photos into the input of the first trainable block."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Protocol

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from trainer.encoders.token_merge import Tokens
from trainer.encoders.vision import VisionTower
from trainer.optim.augmentation import FLIP_COLUMN, augment_images
from trainer.optim.loop import NOISE_VALUE_COUNT
from trainer.storage import write_atomically

_CACHE_BATCH_SIZE = 8

# The keys of the cache file. The first three have one row per photo, then one per augmented training photo.
_TOKEN_VALUES_KEY = "values"
_TOKEN_COVERAGE_KEY = "cover"
_BASE_EMBEDDINGS_KEY = "anchors"
_AUGMENTED_ROWS_KEY = "augmented"  # (photos,): the row of each training photo's augmented version


class ViewBatch(NamedTuple):
    """The output of the frozen blocks for some photos."""

    tokens: Tokens
    base_embeddings: Tensor  # (photos, views, width): the base encoder's output for those tokens


class ViewSource(Protocol):
    """Supplies the trainable blocks with input."""

    def __call__(self, rows: Tensor, noise: Tensor | None) -> ViewBatch:
        """Return the batch for the photos at `rows`, augmented by uniform `noise` unless that is None."""


class UncachedViewSource:
    """Augments `pixels` and runs `base_tower` on every call."""

    def __init__(self, base_tower: VisionTower, frozen_block_count: int, pixels: Tensor) -> None:
        self._base_tower = base_tower
        self._frozen_block_count = frozen_block_count
        self._pixels = pixels

    @torch.no_grad()
    def __call__(self, rows: Tensor, noise: Tensor | None) -> ViewBatch:
        """Return the batch for the photos at `rows`, augmented by `noise` unless that is None."""
        tower = self._base_tower
        # The copy is blocking: with `non_blocking`, MPS would read the indexed temporary after it is freed.
        pixels = self._pixels[rows].to(tower.view_masks.device)
        if noise is not None:
            pixels = augment_images(pixels, noise)
        tokens = tower.run_blocks(tower.embed_patches(pixels), 0, self._frozen_block_count)
        base_embeddings = tower.pool_views(tower.run_blocks(tokens, self._frozen_block_count))
        return ViewBatch(tokens, base_embeddings)


class CachedViewSource:
    """Serves precomputed tokens: of every photo, and of one flipped and cropped version per training photo.

    The frozen blocks are most of the cost, and this runs them twice per photo for any number of epochs.
    """

    def __init__(self, tensors: dict[str, Tensor]) -> None:
        self._tensors = tensors

    def __call__(self, rows: Tensor, noise: Tensor | None) -> ViewBatch:
        """Return the batch for `rows`. Given `noise`, each photo is augmented with probability 0.5."""
        if noise is not None:
            rows = torch.where(noise[:, 0] < 0.5, rows, self._tensors[_AUGMENTED_ROWS_KEY][rows])
        values = self._tensors[_TOKEN_VALUES_KEY][rows].float()
        coverage = self._tensors[_TOKEN_COVERAGE_KEY][rows].float()
        return ViewBatch(Tokens(values, coverage), self._tensors[_BASE_EMBEDDINGS_KEY][rows].float())


def load_or_build_view_cache(
    source: ViewSource, is_training: Tensor, cache_path: Path, report_progress: Callable[[float], None]
) -> CachedViewSource:
    """Load the cache at `cache_path`, or compute it from `source` and save it if it is missing or damaged.

    An existing file is assumed to be for the same photos. `is_training` is the (photos,) mask of those that
    get an augmented version. `report_progress` receives the completed fraction.
    """
    with suppress(FileNotFoundError, SafetensorError):
        # Cloned, so that the file does not stay memory-mapped.
        return CachedViewSource({key: tensor.clone() for key, tensor in load_file(cache_path).items()})
    tensors = _compute_cache_tensors(source, is_training, report_progress)
    with write_atomically(cache_path) as temporary_path:
        save_file(tensors, temporary_path)
    return CachedViewSource(tensors)


def _compute_cache_tensors(
    source: ViewSource, is_training: Tensor, report_progress: Callable[[float], None]
) -> dict[str, Tensor]:
    """Run `source` on all photos, then on the training photos with augmentation. Tokens become float16."""
    photo_count = len(is_training)
    all_rows = torch.arange(photo_count)
    noise = torch.rand(photo_count, NOISE_VALUE_COUNT, generator=torch.Generator().manual_seed(0))
    noise[:, FLIP_COLUMN] = 0  # always flipped
    batches: list[tuple[Tensor, Tensor | None]] = [(rows, None) for rows in all_rows.split(_CACHE_BATCH_SIZE)]
    batches += [(rows, noise[rows]) for rows in all_rows[is_training].split(_CACHE_BATCH_SIZE)]

    value_batches, coverage_batches, embedding_batches = [], [], []
    for batch_index, (rows, batch_noise) in enumerate(batches):
        report_progress(batch_index / len(batches))
        tokens, base_embeddings = source(rows, batch_noise)
        value_batches.append(tokens.values.half())
        coverage_batches.append(tokens.coverage.half())
        embedding_batches.append(base_embeddings)
    return {
        _TOKEN_VALUES_KEY: torch.cat(value_batches),
        _TOKEN_COVERAGE_KEY: torch.cat(coverage_batches),
        _BASE_EMBEDDINGS_KEY: torch.cat(embedding_batches),
        _AUGMENTED_ROWS_KEY: photo_count + is_training.cumsum(0) - 1,
    }
