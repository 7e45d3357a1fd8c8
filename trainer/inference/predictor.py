"""The prediction pipeline that tagging, training and search share: zero-shot, trained head, hierarchy.

A view is the whole image (view 0) or one region of it. The head is the model that is trained on the user's
annotations. A margin is a score minus its threshold.
"""

import torch
from torch import Tensor

from trainer.inference import zero_shot
from trainer.inference.embeddings import LOGIT_SCALE, PhotoEmbeddings
from trainer.inference.head import Head
from trainer.inference.hierarchy import enforce_hierarchy
from trainer.inference.predictions import Predictions
from trainer.inference.tag_set import TagSet

LOGITS_PER_BATCH = 2_000_000  # 8 MB, which fits in the CPU cache


def predict_tags(photos: PhotoEmbeddings, tags: TagSet, head: Head | None) -> Predictions:
    """Return the model's final predictions, without the user's threshold adjustments and mutes."""
    return finalize_predictions(predict_zero_shot(photos, tags), photos, tags, head)


def predict_zero_shot(photos: PhotoEmbeddings, tags: TagSet) -> Predictions:
    """Return predictions from the tags' prompts alone, before the hierarchy is enforced."""
    batch_size = LOGITS_PER_BATCH // (len(tags.all_prompt_embeddings) * photos.view_count) + 1
    batches = []
    for start in range(0, max(len(photos), 1), batch_size):  # no photos still make one empty batch
        logits = compute_view_logits(photos[start : start + batch_size], tags.all_prompt_embeddings)
        batches.append(zero_shot.score_tags(logits, tags))
    return Predictions(
        scores=torch.cat([batch.scores for batch in batches]),
        thresholds=torch.cat([batch.thresholds for batch in batches]),
        region_indices=torch.cat([batch.region_indices for batch in batches]),
    )


def finalize_predictions(
    zero_shot_predictions: Predictions, photos: PhotoEmbeddings, tags: TagSet, head: Head | None
) -> Predictions:
    """Apply `head`, if there is one, and then move thresholds so that no margin exceeds an ancestor's."""
    predictions = zero_shot_predictions
    if head:
        predictions = head.correct_predictions(predictions, photos, tags)
    margins = enforce_hierarchy(predictions.margins, tags, can_lift_ancestors=get_trained_mask(tags, head))
    return Predictions(predictions.scores, predictions.scores - margins, predictions.region_indices)


def get_trained_mask(tags: TagSet, head: Head | None) -> Tensor:
    """Return (tags,) bool: the tags that `head` corrects. Without a head, there are none."""
    return head.get_trained_mask(tags) if head else torch.zeros(len(tags), dtype=torch.bool)


def compute_view_logits(photos: PhotoEmbeddings, text_embeddings: Tensor) -> Tensor:
    """Return (texts, views, photos): each view's scaled cosine to each text, minus its log normalizer."""
    view_embeddings = photos.embeddings.transpose(0, 1).flatten(0, 1)
    log_normalizers = photos.log_normalizers.T.flatten()
    logits = torch.addmm(log_normalizers, text_embeddings, view_embeddings.T, beta=-1, alpha=LOGIT_SCALE)
    return logits.unflatten(1, (photos.view_count, len(photos)))


def score_texts(photos: PhotoEmbeddings, text_embeddings: Tensor) -> tuple[Tensor, Tensor]:
    """Return the whole image's logit plus the highest region logit, and that region: (photos, texts) each."""
    logits = compute_view_logits(photos, text_embeddings).permute(2, 1, 0)
    best_region_logits, region_indices = logits[:, 1:].max(1)
    return logits[:, 0] + best_region_logits, region_indices
