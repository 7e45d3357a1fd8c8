"""Converts predictions to the 0 to 1 scale that the app displays, and applies adjustments and mutes.

A margin is a score minus its threshold. A tag is a suggestion if its margin is positive, and a near miss if
it is slightly negative. An adjustment is the user's offset to a tag's margin. A muted tag is never suggested,
and a heading only groups other tags.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import softsign

from trainer.inference.hierarchy import enforce_hierarchy
from trainer.inference.predictions import Predictions
from trainer.inference.tag_set import TagSet

SQUASH_SCALE = 4.0  # the logit that maps to a quarter of the display scale
MAX_NEAR_MISSES = 8  # per photo
MIN_NEAR_MISS_MARGIN = -3.0  # in logits


@dataclass(frozen=True)
class DisplayPredictions:
    """Margins and thresholds on the display scale. A tag's score is its threshold plus its margin."""

    margins: Tensor  # (photos, tags)
    thresholds: Tensor  # (photos, tags)

    def select_entries(self, indices: tuple[Tensor, ...]) -> tuple[Tensor, Tensor]:
        """Return the float64 margins and thresholds at `indices`, a pair of row and column tensors.

        Each threshold is clamped so that both it and the score lie in [0, 1].
        """
        margins, thresholds = self.margins[indices].double(), self.thresholds[indices].double()
        return margins, thresholds.clamp(min=(-margins).relu(), max=1 - margins.relu())


def to_display_scale(predictions: Predictions, tags: TagSet, is_trained: Tensor) -> DisplayPredictions:
    """Squash `predictions` to the display scale, then move the thresholds of adjusted and muted tags.

    A heading in `is_trained` (tags,) has a margin of its own, and is treated like any other tag.
    """
    margins = squash_logits(predictions.margins)
    thresholds = 0.5 + squash_logits(predictions.thresholds)
    if not (tags.adjustments.any() or tags.is_muted.any()):
        return DisplayPredictions(margins, thresholds)

    scores = (thresholds + margins).clamp(0, 1)
    muted_margins = scores - 1  # a muted tag has a threshold of 1
    adjusted_margins = (margins + tags.adjustments).clamp(-1, 1).where(~tags.is_muted, muted_margins)
    is_boosted = (tags.adjustments > 0) & ~tags.is_muted & ~tags.is_heading_with_children
    effective_tags = replace(tags, is_heading=tags.is_heading & ~is_trained)
    margins = enforce_hierarchy(adjusted_margins, effective_tags, can_lift_ancestors=is_boosted)
    margins = margins.where(~tags.is_muted, muted_margins)
    return DisplayPredictions(margins, thresholds=scores - margins)


def squash_logits(logits: Tensor) -> Tensor:
    """Map `logits` into (-1/2, 1/2). Unlike a sigmoid, softsign keeps extreme values distinct and ordered."""
    return softsign(logits / SQUASH_SCALE) / 2


def select_stored_predictions(display_margins: Tensor, tags: TagSet) -> Tensor:
    """Return (photos, tags) bool: every suggestion, and up to `MAX_NEAR_MISSES` near misses per photo.

    The near misses are the other tags with the highest margins above `MIN_NEAR_MISS_MARGIN`, apart from
    headings and muted tags.
    """
    is_suggested = display_margins > 0
    # If "dog" is only a near miss, its breeds are not listed as near misses too.
    is_parent_suggested = is_suggested.T[tags.parent_columns].T
    is_redundant = tags.is_variety & ~is_parent_suggested
    is_ineligible = is_suggested | is_redundant | tags.is_heading | tags.is_muted
    top_margins, top_columns = display_margins.masked_fill(is_ineligible, -1).topk(
        min(MAX_NEAR_MISSES, len(tags))
    )
    min_margin = squash_logits(torch.tensor(MIN_NEAR_MISS_MARGIN))
    is_near_miss = torch.zeros_like(is_suggested).scatter_(1, top_columns, top_margins > min_margin)
    return is_suggested | is_near_miss
