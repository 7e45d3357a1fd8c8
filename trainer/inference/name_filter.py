"""Detects tag names that describe nothing visible, such as "Rex" but not "red kite" or "Hund"."""

from torch import Tensor

NEIGHBOR_COUNT = 3
# How much closer, in cosine, a name is to a meaningless name than to real words, at a score of 0 and of 1.
MIN_COSINE_LEAD = -0.015
MAX_COSINE_LEAD = 0.01


def score_meaningless_names(
    name_embeddings: Tensor, word_embeddings: Tensor, meaningless_embeddings: Tensor
) -> Tensor:
    """Return (names,) scores from 0, for a descriptive name, to 1, for a meaningless one.

    Each name is compared with its nearest neighbors among `word_embeddings`, which name visible things, and
    among `meaningless_embeddings`, which do not. All three are (count, width) and of unit length.
    """
    meaningless_cosines = (name_embeddings @ meaningless_embeddings.T).amax(1)
    word_cosines = (name_embeddings @ word_embeddings.T).topk(NEIGHBOR_COUNT).values.mean(1)
    cosine_leads = meaningless_cosines - word_cosines
    return ((cosine_leads - MIN_COSINE_LEAD) / (MAX_COSINE_LEAD - MIN_COSINE_LEAD)).clamp(0, 1)
