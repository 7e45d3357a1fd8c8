"""Extracts a frozen backbone's features from image files, with a cache on disk."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import batched
from pathlib import Path

import torch
import xxhash
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from trainer.classifier.backbones import Backbone
from trainer.datasets.images import load_pixels
from trainer.directories import create_private_directory, get_cache_directory, prepare_cache_directory
from trainer.optim.distributed import DistributedContext
from trainer.storage import compute_fingerprint, write_atomically

_BATCH_SIZE = 32

# Yields the items of a sequence while displaying progress, like `rich.progress.track`.
type ProgressTracker = Callable[[Sequence[int]], Iterable[int]]


def extract_features(
    backbone: Backbone,
    paths: Sequence[Path],
    cache_directory: Path | None = None,
    track_progress: ProgressTracker = iter,
) -> Tensor:
    """Return the (photos, width) features of the images at `paths`, on the CPU.

    Cache entries are keyed by hashes of the backbone's weights and of the file's bytes, so they cannot go
    stale. `backbone` is moved to this process's device and put in evaluation mode.
    """
    features_by_hash: dict[str, Tensor] = {}
    backbone_cache_directory = None
    if cache_directory:
        backbone_cache_directory = cache_directory / compute_fingerprint(backbone.state_dict().values())
        if cache_directory.is_relative_to(get_cache_directory()):
            prepare_cache_directory()
        create_private_directory(backbone_cache_directory)
        features_by_hash = _load_cached_features(backbone_cache_directory)
    content_hashes = [xxhash.xxh3_128_hexdigest(path.read_bytes()) for path in paths]
    paths_by_hash = dict(zip(content_hashes, paths, strict=True))
    pending_hashes = [content_hash for content_hash in paths_by_hash if content_hash not in features_by_hash]
    hash_batches = list(batched(pending_hashes, _BATCH_SIZE))

    device = DistributedContext().device
    backbone.to(device).eval()
    for batch_index in track_progress(range(len(hash_batches))):
        hashes = hash_batches[batch_index]
        pixels = load_pixels([paths_by_hash[content_hash] for content_hash in hashes], backbone.image_size)
        with torch.no_grad():
            features = backbone(pixels.to(device)).float().cpu()
        # Cloned, because safetensors does not save tensors that share memory.
        new_entries = {content_hash: row.clone() for content_hash, row in zip(hashes, features, strict=True)}
        features_by_hash |= new_entries
        if backbone_cache_directory:
            with write_atomically(backbone_cache_directory / f"{min(hashes)}.safetensors") as temporary_path:
                save_file(new_entries, temporary_path)
    return torch.stack([features_by_hash[content_hash] for content_hash in content_hashes])


def _load_cached_features(directory: Path) -> dict[str, Tensor]:
    """Return the features in all cache files of `directory`, by content hash. Damaged files are skipped."""
    features_by_hash: dict[str, Tensor] = {}
    for path in directory.glob("*.safetensors"):
        with suppress(SafetensorError):
            features_by_hash |= load_file(path)
    return features_by_hash
