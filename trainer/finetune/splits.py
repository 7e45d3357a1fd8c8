"""Splits the photos with feedback into training, validation and test photos, and builds the dataset.

Every split is by group, so that duplicates and the photos of a burst stay in the same split.
"""

from dataclasses import fields, replace

import torch
from torch import Tensor

from trainer.decision import ThresholdModel
from trainer.errors import TrainerError
from trainer.finetune.dataset import FinetuneDataset
from trainer.finetune.objective import build_prompt_assignments, compute_text_scores
from trainer.inference.predictor import predict_zero_shot
from trainer.retrain.dataset import TrainingData
from trainer.retrain.evaluation import MIN_TEST_PHOTOS
from trainer.retrain.pipeline import compute_initial_labels, find_trainable_tags

TEST_FRACTION = 0.25
_VALIDATION_FRACTION = 0.1
# These limits count a group of photos once.
_MAX_TEST_PHOTOS = 400
_MIN_FINETUNE_PHOTOS = 40  # training and validation together
_MIN_VALIDATION_PHOTOS = 10

_SCORING_BATCH_SIZE = 256


def select_finetune_photos(data: TrainingData, is_test_candidate: Tensor) -> Tensor:
    """Return the (photos,) mask of the photos to fine-tune on: those with feedback, except the test split.

    The test split is `TEST_FRACTION` of the groups in the (photos,) mask `is_test_candidate`, clamped between
    `MIN_TEST_PHOTOS` and `_MAX_TEST_PHOTOS` groups and drawn with a fixed seed.
    Raises `TrainerError` if there is too little feedback for either part.
    """
    if not find_trainable_tags(data).any():
        raise TrainerError("There are no corrections to learn from yet.")
    candidate_count = len(data.group_ids[is_test_candidate].unique())
    if candidate_count < MIN_TEST_PHOTOS:
        raise TrainerError(
            f"A deep retrain is judged on at least {MIN_TEST_PHOTOS} reviewed photos that are new to the "
            f"current encoder, and {candidate_count} can be read. Review more photos first."
        )
    test_count = min(max(MIN_TEST_PHOTOS, int(TEST_FRACTION * candidate_count)), _MAX_TEST_PHOTOS)
    is_test = _sample_groups(data.group_ids, is_test_candidate, test_count)
    is_selected = data.feedback.has_feedback & ~is_test
    selected_count = len(data.group_ids[is_selected].unique())
    if selected_count < _MIN_FINETUNE_PHOTOS:
        raise TrainerError(
            f"A deep retrain needs at least {_MIN_FINETUNE_PHOTOS} corrected or reviewed photos to learn "
            f"from, besides the {test_count} that judge it, and there are {selected_count}. "
            "Review more photos first."
        )
    return is_selected


def build_finetune_dataset(
    data: TrainingData,
    is_selected: Tensor,
    pixels: Tensor,
    image_hashes: list[str],
    reference_embeddings: Tensor,
    merge_schedule: list[int],
) -> FinetuneDataset:
    """Return the dataset of the photos in the mask `is_selected`, with a tenth marked for validation.

    `is_selected`, `pixels` and `image_hashes` have one entry for every photo of `data`. The dataset's tags
    are those that have an annotation.
    """
    columns = find_trainable_tags(data).nonzero()[:, 0]
    all_margins = predict_zero_shot(data.photos, data.tags).margins[:, columns]
    all_targets, all_weights = compute_initial_labels(data, columns, all_margins)
    margins, targets, weights = all_margins[is_selected], all_targets[is_selected], all_weights[is_selected]

    text_embeddings = data.tags.all_prompt_embeddings
    prompt_assignments = build_prompt_assignments(data.tags, columns)
    text_score_batches = [
        compute_text_scores(batch, text_embeddings, reference_embeddings, prompt_assignments, len(columns))
        for batch in data.photos.embeddings[is_selected].split(_SCORING_BATCH_SIZE)
    ]
    # Per-tag thresholds go into the offsets, so that the encoder does not learn what a threshold can correct.
    threshold_model = ThresholdModel(len(columns), capacity="offsets", offset_decay=0.5)
    tag_thresholds = threshold_model.fit(margins, targets, weights).offsets.detach()

    group_ids = data.group_ids[is_selected]
    validation_count = max(_MIN_VALIDATION_PHOTOS, int(_VALIDATION_FRACTION * len(group_ids.unique())))
    is_validation = _sample_groups(group_ids, torch.ones_like(group_ids, dtype=torch.bool), validation_count)
    return FinetuneDataset(
        pixels=pixels[is_selected],
        is_validation=is_validation,
        targets=targets,
        weights=weights,
        margin_offsets=margins - tag_thresholds - torch.cat(text_score_batches),
        prompt_assignments=prompt_assignments,
        text_embeddings=text_embeddings,
        reference_embeddings=reference_embeddings,
        image_hashes=[image_hashes[row] for row in is_selected.nonzero()[:, 0]],
        merge_schedule=merge_schedule,
    )


def filter_photos(data: TrainingData, is_selected: Tensor) -> TrainingData:
    """Return a copy of `data` with only the photos in the (photos,) mask `is_selected`."""
    feedback_fields = {
        field.name: getattr(data.feedback, field.name)[is_selected] for field in fields(data.feedback)
    }
    return replace(
        data,
        photo_ids=data.photo_ids[is_selected],
        photos=data.photos[is_selected],
        feedback=replace(data.feedback, **feedback_fields),
        group_ids=data.group_ids[is_selected],
    )


def _sample_groups(group_ids: Tensor, is_eligible: Tensor, group_count: int) -> Tensor:
    """Return the (photos,) mask of all photos in `group_count` random groups that have an eligible photo.

    The seed is fixed, so the same inputs give the same sample.
    """
    eligible_group_ids = group_ids[is_eligible].unique()
    permutation = torch.randperm(len(eligible_group_ids), generator=torch.Generator().manual_seed(0))
    return torch.isin(group_ids, eligible_group_ids[permutation[:group_count]])
