"""Atomic file writes, and fingerprints of tensors and strings."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
import xxhash
from torch import Tensor


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, then sync that file to disk and rename it to `path`.

    Missing parent directories are created. If the block raises, `path` is left unchanged.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f"{path.name}.{os.getpid()}.partial")
    try:
        yield temporary_path
        # Without the sync, a power failure after the rename can leave `path` truncated.
        with temporary_path.open("r+b") as file:  # Windows syncs only a file that is open for writing
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def compute_fingerprint(values: Iterable[Tensor | str]) -> str:
    """Return a 128-bit hexadecimal hash of the bytes of `values`. Tensor shapes and dtypes are not hashed."""
    digest = xxhash.xxh3_128()
    for value in values:
        if isinstance(value, str):
            digest.update(value.encode())
        else:
            raw_bytes = value.detach().cpu().flatten().contiguous().view(torch.uint8)
            digest.update(raw_bytes.numpy().data)
    return digest.hexdigest()
