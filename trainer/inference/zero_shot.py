"""Turns image-text logits into tag scores and thresholds, without any training.

A view is the whole image (view 0) or one region. Its logit for a prompt is their scaled cosine minus the
view's log normalizer: at most about 0, and lower for a worse match. Scores and thresholds are log odds; where
they are equal, a tag is correct about two times in three. The constants are shared by all tags;
docs/internals/zero-shot.md explains the rules, and docs/benchmarks.md how the constants were fitted.

A prompt is a text that describes a tag. A negative prompt describes something that is confused with the tag.
The best prompt or region is the one with the highest logit. A heading only groups tags, and has no prompt.
Exclusive siblings are competing names for one object, such as dog breeds.
"""

import torch
from torch import Tensor

from trainer.inference.hierarchy import propagate_max_to_ancestors, scatter_row_max
from trainer.inference.predictions import Predictions
from trainer.inference.tag_set import TagSet

# Terms of the score. Each gain multiplies the quantity that its comment names.
NEUTRAL_LOGIT = -3.6  # the logit that contributes a score of 0
NO_MATCH_LOGIT = -12.0  # stands for a prompt that does not exist
WHOLE_IMAGE_GAIN = 0.45  # the mean logit of the tag's own prompts, on the whole image
BEST_REGION_GAIN = 0.9  # that mean, in its best region
SUBTREE_GAIN = 1.35  # the best prompt of the tag or a descendant, in its best region
PROMPT_COUNT_GAIN = 1.25  # log(own prompts): with more prompts, their mean lies further below the best
MEANINGLESS_NAME_PENALTY = 4.0  # subtracted from the logits of a name that is certainly meaningless
CHILD_DISCOUNT = 0.6  # a parent's margin is at most this much lower than its best child's

# Terms of the threshold.
BASE_THRESHOLD = 2.0  # for a general tag with one prompt
SUBTREE_PROMPT_COUNT_GAIN = 1.3  # -log(subtree prompts): a tag with many is common, and needs less evidence
MAX_SUBTREE_PROMPT_COUNT = 20
CUSTOM_TAG_PROMPT_COUNT = 12  # a custom tag is taken to be common: users add tags that their library contains
SPECIFIC_TAG_PENALTY = 0.9  # for a tag with an ancestor that is not a heading
# In addition, for an exclusive child of a tag that is not a heading, such as a breed of "dog". A wrong breed
# is an error, while a missing one hardly matters.
VARIETY_PENALTY = 1.3
CAUTIOUS_TAG_PENALTY = 1.2  # for a tag whose typical setting alone tends to cause false positives
COMPETITOR_LEAD_GAIN = 1.7  # the lead of a negative prompt, or of an exclusive sibling, over the tag
PAGE_GAIN = 2.0  # the excess of the whole image's "page of text" logits over `NEUTRAL_LOGIT`


def score_tags(logits: Tensor, tags: TagSet) -> Predictions:
    """Return zero-shot predictions from (prompts, views, photos) `logits`, which are overwritten.

    The prompts are those of `tags.all_prompt_embeddings`.
    """
    confusable_columns, negative_logits = _pool_negative_prompts(logits, tags)
    page_evidence = (logits[list(tags.priors.page_prompt_rows), 0] - NEUTRAL_LOGIT).relu().sum(0)

    scores, best_logits = _score_own_prompts(logits, tags)
    # Discount a match that a negative prompt beats, so that "hot dog" on a dog adds no evidence for "food".
    best_logits[confusable_columns] -= (negative_logits - best_logits[confusable_columns]).relu()
    subtree_logits = propagate_max_to_ancestors(best_logits, tags)
    best_region_logits, region_indices = _find_best_regions(subtree_logits)
    scores += SUBTREE_GAIN * (best_region_logits - NEUTRAL_LOGIT)

    prior_thresholds = _compute_prior_thresholds(tags)[:, None]
    thresholds = prior_thresholds + PAGE_GAIN * tags.priors.requires_depiction[:, None] * page_evidence
    negative_rows = torch.arange(len(confusable_columns))
    thresholds[confusable_columns] += COMPETITOR_LEAD_GAIN * _compute_competitor_lead(
        negative_logits, negative_rows, subtree_logits, confusable_columns, region_indices
    )
    # The parent's subtree logits cover all siblings and its own prompts, so a breed must also beat "dog".
    child_columns = tags.is_exclusive_child.nonzero()[:, 0]
    thresholds[child_columns] += COMPETITOR_LEAD_GAIN * _compute_competitor_lead(
        subtree_logits, tags.parent_columns[child_columns], subtree_logits, child_columns, region_indices
    )

    scores[tags.is_heading] = NO_MATCH_LOGIT
    _raise_parent_scores(scores, thresholds, prior_thresholds, tags)
    return Predictions(scores.T, thresholds.T, region_indices.T)


def _pool_negative_prompts(logits: Tensor, tags: TagSet) -> tuple[Tensor, Tensor]:
    """Return the columns of the tags that have negative prompts, and the maximum logit of those prompts.

    The logits are (columns, views, photos).
    """
    pairs = tags.priors.negative_prompt_pairs
    columns, pair_rows = pairs[:, 0].unique(return_inverse=True)
    negative_logits = logits.new_full((len(columns), *logits.shape[1:]), NO_MATCH_LOGIT)
    return columns, scatter_row_max(negative_logits, pair_rows, logits[pairs[:, 1]])


def _score_own_prompts(logits: Tensor, tags: TagSet) -> tuple[Tensor, Tensor]:
    """Return each tag's score from the mean of its own prompts, and its best prompt's logit in each view.

    The shapes are (tags, photos) and (tags, views, photos). The second result is stored in `logits`.
    """
    priors = tags.priors
    extra_columns = priors.extra_prompt_pairs[:, 0]
    extra_logits = logits[priors.extra_prompt_pairs[:, 1]]
    first_logits = logits[: len(tags)]
    first_logits.index_fill_(0, tags.is_heading.nonzero()[:, 0], NO_MATCH_LOGIT)
    penalized_columns = priors.meaningless_name_scores.nonzero()[:, 0]
    penalties = MEANINGLESS_NAME_PENALTY * priors.meaningless_name_scores[penalized_columns, None, None]
    first_logits[penalized_columns] -= penalties

    scores = _score_views(first_logits)
    multi_prompt_columns, pair_rows, extra_counts = extra_columns.unique(
        return_inverse=True, return_counts=True
    )
    prompt_counts = extra_counts[:, None] + 1
    logit_sums = first_logits[multi_prompt_columns].index_add_(0, pair_rows, extra_logits)
    mean_logits = logit_sums / prompt_counts[..., None]
    scores[multi_prompt_columns] = _score_views(mean_logits) + PROMPT_COUNT_GAIN * prompt_counts.log()
    return scores, scatter_row_max(first_logits, extra_columns, extra_logits)


def _score_views(logits: Tensor) -> Tensor:
    """Combine the whole image and the best region of (tags, views, photos) `logits` into (tags, photos)."""
    whole_image_scores = WHOLE_IMAGE_GAIN * (logits[:, 0] - NEUTRAL_LOGIT)
    return whole_image_scores + BEST_REGION_GAIN * (logits[:, 1:].amax(1) - NEUTRAL_LOGIT)


def _find_best_regions(logits: Tensor) -> tuple[Tensor, Tensor]:
    """Return the best region's logit and index, both (tags, photos), from (tags, views, photos) `logits`.

    `amax` is four times as fast as `max` but returns no index. So each region's index is written, in place,
    over the lowest mantissa bits of its logit, and read back from the maximum.
    """
    region_count = logits.shape[1] - 1
    index_mask = (1 << (region_count - 1).bit_length()) - 1
    region_indices = torch.arange(region_count, dtype=torch.int32)[:, None]
    logit_bits = logits[:, 1:].view(torch.int32).bitwise_and_(~index_mask).bitwise_or_(region_indices)
    best_logits = logit_bits.view(torch.float32).amax(1)
    return best_logits, (best_logits.view(torch.int32) & index_mask).long()


def _compute_prior_thresholds(tags: TagSet) -> Tensor:
    """Return (tags,): the part of each threshold that does not depend on the photo."""
    prompt_counts = tags.priors.subtree_prompt_counts
    prompt_counts = prompt_counts.where(prompt_counts > 0, CUSTOM_TAG_PROMPT_COUNT)
    penalties = (
        SPECIFIC_TAG_PENALTY * tags.is_specific
        + VARIETY_PENALTY * tags.is_variety
        + CAUTIOUS_TAG_PENALTY * tags.priors.is_cautious
    )
    discounts = SUBTREE_PROMPT_COUNT_GAIN * prompt_counts.clamp(max=MAX_SUBTREE_PROMPT_COUNT).log()
    return BASE_THRESHOLD + penalties - discounts


def _compute_competitor_lead(
    competitor_logits: Tensor,
    competitor_rows: Tensor,
    tag_logits: Tensor,
    tag_columns: Tensor,
    region_indices: Tensor,
) -> Tensor:
    """Return (tag_columns, photos): how far `competitor_logits[competitor_rows]` exceeds each tag's logit.

    The lead is clamped at 0 and averaged over the whole image and the tag's best region. Both logit tensors
    are (rows, views, photos), and `region_indices` is (tags, photos).
    """
    _, view_count, photo_count = tag_logits.shape
    # Flat indices let `take` read one view per photo without copying whole rows.
    offsets_in_row = (region_indices[tag_columns] + 1) * photo_count + torch.arange(photo_count)
    row_size = view_count * photo_count
    competitor_region_logits = competitor_logits.take(competitor_rows[:, None] * row_size + offsets_in_row)
    tag_region_logits = tag_logits.take(tag_columns[:, None] * row_size + offsets_in_row)
    whole_image_lead = (competitor_logits[competitor_rows, 0] - tag_logits[tag_columns, 0]).relu()
    region_lead = (competitor_region_logits - tag_region_logits).relu()
    return (whole_image_lead + region_lead) / 2


def _raise_parent_scores(scores: Tensor, thresholds: Tensor, prior_thresholds: Tensor, tags: TagSet) -> None:
    """Raise each parent's score, in place, so that a confident child implies its parent.

    Measured from its (tags, 1) prior threshold, a parent gets at least its best child's margin minus
    `CHILD_DISCOUNT`. Headings get no discount. `scores` and `thresholds` are (tags, photos).
    """
    parent_offsets = prior_thresholds - CHILD_DISCOUNT * ~tags.is_heading[:, None]
    for columns in reversed(tags.columns_by_depth):
        parent_columns = tags.parent_columns[columns]
        child_margins = scores[columns] - thresholds[columns]
        scatter_row_max(scores, parent_columns, child_margins + parent_offsets[parent_columns])
