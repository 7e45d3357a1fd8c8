"""Active learning: selects the photos whose review should improve the model most."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

UNCORRECTED_TAG_WEIGHT = 0.02  # of a tag that the user has never corrected; a corrected tag has 1
MARGIN_SCALE = 2.0  # makes one tag at its threshold outweigh many that are only fairly near theirs


def select_informative_photos(
    margins: Tensor, embeddings: Tensor, is_tag_corrected: Tensor, photo_count: int
) -> list[int]:
    """Return up to `photo_count` rows of (photos, tags) `margins`, the most informative first.

    This is greedy uncertainty sampling with a diversity penalty: each selection lowers the priority of the
    photos whose (photos, width) `embeddings` resemble it. A photo's initial priority is higher the more of
    its margins (score minus threshold) are near 0. `is_tag_corrected` is (tags,) bool.
    """
    probabilities = (MARGIN_SCALE * margins).sigmoid()
    tag_weights = torch.where(is_tag_corrected, 1, UNCORRECTED_TAG_WEIGHT)
    uncertainties = probabilities * (1 - probabilities)
    priorities = uncertainties @ tag_weights
    features = normalize(embeddings - embeddings.mean(0))
    selected_rows = []
    for _ in range(min(photo_count, len(priorities))):
        row = int(priorities.argmax())
        selected_rows.append(row)
        similarities = (features @ features[row]).clamp(0, 1)
        priorities *= 1 - similarities.square()
        priorities[selected_rows] = -1
    return selected_rows
