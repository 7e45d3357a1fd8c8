"""The result type that each scoring step passes to the next."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Predictions:
    """Scores and thresholds, in logits. A tag applies to a photo where its score exceeds its threshold."""

    scores: Tensor  # (photos, tags)
    thresholds: Tensor  # (photos, tags)
    region_indices: Tensor  # (photos, tags): the best-scoring region, in row-major order

    @property
    def margins(self) -> Tensor:
        """(photos, tags): score minus threshold."""
        return self.scores - self.thresholds
