"""Each kind of feedback improves the model, and changes only the tags that it concerns."""

from dataclasses import replace

import pytest
import torch

from tagger_app.feedback import AnnotationSource
from tagger_app.worker_api import TagSpec
from tests.support.synthetic_dataset import ANIMAL, BOAT, BUILTIN_LEAF_TAGS, CAR, CAT, DOG, REX, TAGS


def test_reviews_fix_false_positives_and_false_negatives(dataset):
    assert max(dataset.compute_f1([DOG]), dataset.compute_f1([CAT])) < 0.9
    dataset.correct_photos(range(150), mark_reviewed=True)
    assert dataset.retrain_model().is_adopted
    assert min(dataset.compute_f1([DOG]), dataset.compute_f1([CAT])) > 0.94


def test_clicks_on_errors_improve_f1_over_several_retrains(dataset):
    for first_id in range(0, 240, 80):
        dataset.correct_photos(range(first_id, first_id + 80))
        dataset.retrain_model()
    assert min(dataset.compute_f1([DOG]), dataset.compute_f1([CAT])) > 0.93


def test_negatives_alone_remove_false_positives_and_keep_recall(dataset):
    initial_f1 = dataset.compute_f1([DOG])
    dataset.correct_photos(range(250), add_missing=False)
    assert not any(annotation.is_positive for annotation in dataset.annotations.values())
    dataset.retrain_model()
    assert dataset.compute_f1([DOG]) > initial_f1 + 0.05
    assert (dataset.predict_margins()[DOG][dataset.true_labels[DOG]] > 0).all()


def test_one_keyword_per_photo_improves_recall_without_harming_other_tags(dataset):
    initial_f1 = dataset.compute_f1([CAT])
    for photo_id in range(250):
        true_tag_ids = [tag_id for tag_id in BUILTIN_LEAF_TAGS if dataset.true_labels[tag_id][photo_id]]
        if true_tag_ids:
            tag_id = true_tag_ids[photo_id % len(true_tag_ids)]
            dataset.annotate_photo(photo_id, tag_id, True, AnnotationSource.KEYWORD)
    dataset.retrain_model()
    assert dataset.compute_f1([CAT]) > initial_f1 + 0.05
    assert dataset.compute_f1([CAR, BOAT]) > 0.97


def test_few_wrong_annotations_do_not_lower_f1(dataset):
    dataset.correct_photos(range(200), mark_reviewed=True)
    for photo_id in dataset.list_true_photos(CAR)[:3]:
        dataset.annotate_photo(photo_id, CAR, False)
    dataset.retrain_model()
    assert dataset.compute_f1([CAR]) > 0.97


def test_tag_without_corrections_keeps_identical_margins(dataset):
    old_margins = dataset.predict_margins()
    dataset.correct_photos(range(150), [DOG], mark_reviewed=True)
    dataset.retrain_model()
    new_margins = dataset.predict_margins()
    assert not torch.equal(old_margins[DOG], new_margins[DOG])
    assert all(torch.equal(old_margins[tag_id], new_margins[tag_id]) for tag_id in (CAR, BOAT, REX))


def test_trained_tag_raises_its_ancestors(dataset):
    was_animal_absent = dataset.predict_margins()[ANIMAL] < 0
    dataset.correct_photos(range(200), [CAT])
    dataset.retrain_model()
    margins = dataset.predict_margins()
    assert (was_animal_absent & (margins[CAT] > 0)).any()
    assert (margins[ANIMAL] >= margins[CAT] - 1e-5).all()


@pytest.mark.parametrize("is_drift_limited", [False, True])
def test_retraining_on_unchanged_feedback_saves_nothing(dataset, is_drift_limited):
    if is_drift_limited:
        dataset.annotate_photo(dataset.list_true_photos(CAT)[0], CAT, False)
    else:
        dataset.correct_photos(range(100))
    dataset.retrain_model()
    outcome = dataset.retrain_model()
    assert (outcome.is_adopted, outcome.is_saved) == (False, False)
    assert "already learned" in outcome.message


@pytest.mark.parametrize("review_count", [0, 20])
def test_retraining_without_corrections_saves_nothing(dataset, review_count):
    dataset.correct_photos(range(review_count), tag_ids=[], mark_reviewed=True)
    outcome = dataset.retrain_model()
    assert (outcome.is_adopted, outcome.is_saved) == (False, False)
    assert not any(dataset.output_directory.iterdir())


def test_head_stays_valid_after_tags_are_added_moved_and_deleted(dataset):
    dataset.correct_photos(range(200))
    dataset.retrain_model()
    old_margins = dataset.predict_margins()
    new_tag = TagSpec(99, None, "new")
    tags = (new_tag, replace(TAGS[DOG - 1], parent_id=None), TAGS[CAR - 1])
    new_margins = dataset.predict_margins(replace(dataset.model, tags=tags))
    assert torch.allclose(new_margins[DOG], old_margins[DOG], atol=1e-4)
    assert (new_margins[new_tag.id] < 0).all()
