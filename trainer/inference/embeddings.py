"""Photo embeddings in memory, and as fixed-size int8 records on disk.

A photo has one embedding per view: view 0 is the whole image, and view 1 + i is region i.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from trainer.model_config import STANDARD_MODEL, ModelConfig

LOGIT_SCALE = 56.0  # converts an image-text cosine to a logit; half the base model's own scale


@dataclass(frozen=True)
class PhotoEmbeddings:
    """The embeddings of a batch of photos, with the normalizers that scoring subtracts from their logits."""

    embeddings: Tensor  # (photos, views, width), of unit length
    log_normalizers: Tensor  # (photos, views): the logsumexp of a view's logits over the reference words

    @classmethod
    def from_embeddings(cls, embeddings: Tensor, reference_embeddings: Tensor) -> Self:
        """Compute the normalizers of `embeddings` against (words, width) `reference_embeddings`.

        The reference words are a fixed list of things that a photo may show. Subtracting the normalizer from
        a text's logit measures that text against all of them, as a log-softmax does.
        """
        return cls(embeddings, (LOGIT_SCALE * embeddings @ reference_embeddings.T).logsumexp(-1))

    def __len__(self) -> int:
        return len(self.embeddings)

    def __getitem__(self, index: slice | Tensor) -> "PhotoEmbeddings":
        return PhotoEmbeddings(self.embeddings[index], self.log_normalizers[index])

    @property
    def view_count(self) -> int:
        return self.embeddings.shape[1]

    @property
    def width(self) -> int:
        return self.embeddings.shape[2]


@cache
def get_record_dtype(view_count: int, width: int) -> np.dtype:
    """Return the on-disk layout of one photo. An embedding is its int8 values times its scale."""
    return np.dtype(
        [
            ("embeddings", "i1", (view_count, width)),
            ("scales", "<f4", (view_count,)),
            ("log_normalizers", "<f4", (view_count,)),
        ]
    )


def pack_records(photos: PhotoEmbeddings) -> bytes:
    """Quantize the embeddings to int8, and return the concatenated records."""
    scales = photos.embeddings.abs().amax(-1) / 127
    records = np.empty(len(photos), get_record_dtype(photos.view_count, photos.width))
    records["embeddings"] = (photos.embeddings / scales[..., None]).round().numpy()
    records["scales"] = scales.numpy()
    records["log_normalizers"] = photos.log_normalizers.numpy()
    return records.tobytes()


def read_records(path: Path, rows: Sequence[int], config: ModelConfig = STANDARD_MODEL) -> PhotoEmbeddings:
    """Read and dequantize the records at the indices `rows` of a file that model `config` produced."""
    dtype = get_record_dtype(config.view_count, config.tower.width)
    complete_record_count = path.stat().st_size // dtype.itemsize  # the last may still be being appended
    records = np.memmap(path, dtype, "r", shape=complete_record_count)
    row_indices = np.asarray(rows, np.int64)
    quantized_embeddings, scales, log_normalizers = (
        torch.from_numpy(records[field][row_indices]) for field in ("embeddings", "scales", "log_normalizers")
    )
    return PhotoEmbeddings(quantized_embeddings.float().mul_(scales[..., None]), log_normalizers)
