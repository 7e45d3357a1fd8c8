"""Feedback is sampled, and converted to weighted labels."""

import pytest
import torch

from tagger_app.feedback import Annotation, AnnotationSource, FeedbackSnapshot, Impression
from tagger_app.worker.dataset import build_training_data, sample_photos
from tests.support.synthetic_dataset import ANIMAL, BOAT, CAR, CAT, DOG, REX
from trainer.retrain.labels import Labels
from trainer.retrain.pipeline import compute_initial_labels


def find_columns(data, *tag_ids):
    return torch.tensor([data.tags.columns_by_id[tag_id] for tag_id in tag_ids])


def compute_mean_weight_of_unchanged_dogs(dataset):
    """Return the mean positive weight of the "dog" suggestions that were on screen and left unchanged."""
    data = build_training_data(dataset.model, dataset.snapshot)
    dog_margins = dataset.predict_margins()[DOG]
    targets, weights = compute_initial_labels(data, find_columns(data, DOG), dog_margins[:, None])
    photo_ids = [
        photo_id
        for photo_id, impressions in dataset.impressions_by_photo.items()
        if Impression(photo_id, DOG, was_suggested=True) in impressions
    ]
    return (targets * weights)[photo_ids].mean()


def test_positives_propagate_to_ancestors_and_negatives_to_descendants(dataset):
    dataset.annotate_photo(0, DOG, True)
    dataset.annotate_photo(1, ANIMAL, False)
    data = build_training_data(dataset.model, dataset.snapshot)
    columns = find_columns(data, ANIMAL, DOG, CAT)
    labels = Labels.from_feedback(data.feedback, data.tags, columns, zero_shot_margins=torch.zeros(500, 3))
    assert labels.is_positive[:2].tolist() == [[True, True, False], [False, False, False]]
    assert labels.is_negative[:2].tolist() == [[False, False, False], [True, True, True]]


def test_review_does_not_cover_tag_created_later(dataset):
    dataset.correct_photos([0], mark_reviewed=True)
    data = build_training_data(dataset.model, dataset.snapshot)
    assert data.feedback.is_inspected[0, find_columns(data, BOAT, REX)].tolist() == [True, False]


def test_unchanged_suggestion_weighs_more_if_user_rejects_wrong_ones(dataset):
    dataset.correct_photos(range(500), [CAT], reject_wrong=False)
    weight_without_rejections = compute_mean_weight_of_unchanged_dogs(dataset)
    dataset.correct_photos(range(500), [CAT, DOG])
    assert compute_mean_weight_of_unchanged_dogs(dataset) > 3 * weight_without_rejections


def test_large_library_is_subsampled_with_all_examples_of_rare_tags():
    rare_photo_ids = range(0, 50_000, 5000)
    annotations = [
        Annotation(photo_id, tag_id, True, AnnotationSource.KEYWORD, timestamp=0)
        for tag_id, photo_ids in ((CAR, range(50_000)), (REX, rare_photo_ids))
        for photo_id in photo_ids
    ]
    rows_by_photo = dict.fromkeys(range(100_000), 0)
    weights_by_photo = sample_photos(FeedbackSnapshot(annotations, [], [], rows_by_photo, {}))
    assert len(weights_by_photo) < 4500
    assert weights_by_photo.keys() >= set(rare_photo_ids)
    assert sum(weights_by_photo.values()) == pytest.approx(100_000, rel=0.1)
