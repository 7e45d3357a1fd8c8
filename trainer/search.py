"""Ranks the photos of a library against a text embedding or against example photos."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from trainer.inference import predictor
from trainer.inference.embeddings import LOGIT_SCALE, PhotoEmbeddings, get_record_dtype, read_records
from trainer.model_config import STANDARD_MODEL, ModelConfig

RECORDS_PER_READ = 4096  # memory-mapped at a time, while the index loads
ROWS_PER_BLOCK = 1024  # embeddings converted to float32 at a time
SHORTLIST_SIZE = 1000  # the best matches of a text, which are rescored with their regions
FULL_RECORDS_PER_READ = 100  # records read with all their views at a time

# Tagging subtracts the whole normalizer, since a tag competes with everything else in the photo. A search
# text only needs to be true of the photo.
NORMALIZER_WEIGHT = 0.5
# The median excess of the best region's logit over the whole image's, among photos near the threshold.
TYPICAL_REGION_BONUS = 0.9
RELEVANCE_THRESHOLD = -0.25  # the relevance above which a photo matches a text
SIMILARITY_THRESHOLD = 0.65  # the cosine above which two photos are similar

# The penalty on the threshold rises linearly over this range of the probability that a text is gibberish.
NONSENSE_PENALTY = 8.0
NONSENSE_RAMP_START = 0.4
NONSENSE_RAMP_WIDTH = 0.4


class EmbeddingIndex:
    """The whole-image embeddings of a record file, held in memory as int8. Not thread-safe."""

    def __init__(self, path: Path, config: ModelConfig = STANDARD_MODEL) -> None:
        self.path = path
        self.config = config
        self._chunks: list[Tensor] = []  # each (photos, width); in chunks, so that appending copies little
        self._scales = torch.empty(0)
        self._log_normalizers = torch.empty(0)

    def __len__(self) -> int:
        return len(self._scales)

    def load_records(self, record_count: int) -> None:
        """Extend the index to the file's first `record_count` records. Loaded ones must not have changed."""
        dtype = get_record_dtype(self.config.view_count, self.config.tower.width)
        for start in range(len(self), record_count, RECORDS_PER_READ):
            read_count = min(RECORDS_PER_READ, record_count - start)
            records = np.memmap(self.path, dtype, "r", offset=start * dtype.itemsize, shape=read_count)
            chunk, scales, log_normalizers = (
                torch.from_numpy(np.array(records[field][:, 0]))
                for field in ("embeddings", "scales", "log_normalizers")
            )
            if self._chunks and len(self._chunks[-1]) < ROWS_PER_BLOCK:
                chunk = torch.cat([self._chunks.pop(), chunk])
            self._chunks.append(chunk)
            self._scales = torch.cat([self._scales, scales])
            self._log_normalizers = torch.cat([self._log_normalizers, log_normalizers])

    def compute_similarity(self, example_rows: Sequence[int]) -> Tensor:
        """Return (photos,): each photo's cosine to the mean embedding of the records at `example_rows`."""
        embedding_sum = sum(
            read_records(self.path, rows.tolist(), self.config).embeddings[:, 0].sum(0)
            for rows in torch.tensor(example_rows).split(FULL_RECORDS_PER_READ)
        )
        return _rank_erased_last(self._compute_cosines(F.normalize(torch.as_tensor(embedding_sum), dim=0)))

    def compute_relevance(self, text_embedding: Tensor) -> Tensor:
        """Return (photos,): each photo's relevance to a (width,) `text_embedding`.

        All photos are first scored from the whole image alone, which also stands in for the best region.
        The top `SHORTLIST_SIZE` are then read from the file and scored exactly.
        """
        cosines = self._compute_cosines(text_embedding)
        whole_image_logits = LOGIT_SCALE * cosines - NORMALIZER_WEIGHT * self._log_normalizers
        relevance = _rank_erased_last(2 * whole_image_logits + TYPICAL_REGION_BONUS)
        shortlist_rows = relevance.topk(min(SHORTLIST_SIZE, len(self))).indices.sort().values
        for rows in shortlist_rows.split(FULL_RECORDS_PER_READ):
            photos = read_records(self.path, rows.tolist(), self.config)
            relevance[rows] = compute_exact_relevance(photos, text_embedding)
        return _rank_erased_last(relevance)

    def _compute_cosines(self, query: Tensor) -> Tensor:
        """Return (photos,): the cosine of each indexed embedding to the (width,) unit vector `query`."""
        blocks = (block for chunk in self._chunks for block in chunk.split(ROWS_PER_BLOCK))
        # Reused, because allocating a buffer for each block would cost more than the product.
        float_buffer = torch.empty(ROWS_PER_BLOCK, self.config.tower.width)
        return torch.cat([float_buffer[: len(block)].copy_(block) @ query for block in blocks]) * self._scales


def _rank_erased_last(scores: Tensor) -> Tensor:
    """Replace NaN, which is the score of an erased record and sorts first, with negative infinity."""
    return scores.masked_fill(scores.isnan(), -torch.inf)


def compute_exact_relevance(photos: PhotoEmbeddings, text_embedding: Tensor) -> Tensor:
    """Return (photos,): the whole image's logit plus the best region's, for a (width,) `text_embedding`."""
    reweighted_photos = PhotoEmbeddings(photos.embeddings, NORMALIZER_WEIGHT * photos.log_normalizers)
    scores, _ = predictor.score_texts(reweighted_photos, text_embedding[None])
    return scores[:, 0]


def compute_relevance_threshold(text_embedding: Tensor, nonsense_classifier: Tensor) -> float:
    """Return the relevance that a photo must exceed to match a (width,) `text_embedding`.

    `nonsense_classifier` (width + 1,) holds the weights and the bias of a logistic regression that detects
    gibberish. The base model saw gibberish as the caption of all kinds of images, so gibberish matches many
    photos fairly well. Its threshold is raised until only a photo that shows those very letters passes.
    """
    weights, bias = nonsense_classifier[:-1], nonsense_classifier[-1]
    nonsense_probability = (text_embedding @ weights + bias).sigmoid()
    penalty_fraction = ((nonsense_probability - NONSENSE_RAMP_START) / NONSENSE_RAMP_WIDTH).clamp(0, 1)
    return RELEVANCE_THRESHOLD + NONSENSE_PENALTY * float(penalty_fraction)
