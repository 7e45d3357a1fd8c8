"""A retrained model is adopted, limited or rejected according to held-out reviews."""

from dataclasses import replace

import torch

from tagger_app.feedback import AnnotationSource
from tagger_app.worker.dataset import build_training_data
from tagger_app.worker.retrain import evaluate_encoder
from tests.support.synthetic_dataset import BOAT, BUILTIN_LEAF_TAGS, CAR, CAT, DOG
from trainer.retrain.evaluation import MIN_TEST_PHOTOS


def add_inverted_annotations(dataset, photo_ids, tag_ids):
    """Annotate each photo with the opposite of its true labels."""
    for photo_id in photo_ids:
        for tag_id in tag_ids:
            is_positive = not dataset.true_labels[tag_id][photo_id]
            dataset.annotate_photo(photo_id, tag_id, is_positive, AnnotationSource.BATCH)


def test_better_model_is_adopted_with_metrics(dataset):
    dataset.correct_photos(range(120), mark_reviewed=True)
    outcome = dataset.retrain_model()
    assert outcome.is_adopted
    assert outcome.metrics["judged_photos"] == 120
    assert outcome.metrics["new_f1"] > outcome.metrics["old_f1"]


def test_too_few_reviews_give_cautious_update_without_metrics(dataset):
    dataset.correct_photos(range(MIN_TEST_PHOTOS - 1), mark_reviewed=True)
    outcome = dataset.retrain_model()
    assert outcome.is_adopted
    assert "cautious" in outcome.message
    assert not outcome.metrics
    assert "%" not in outcome.message


def test_clicks_are_not_used_for_evaluation(dataset):
    dataset.correct_photos(range(500))
    assert not dataset.retrain_model().metrics


def test_worse_model_is_rejected_on_reviews_that_trained_the_serving_model(dataset):
    dataset.correct_photos(range(120), mark_reviewed=True)
    dataset.retrain_model()
    serving_f1 = dataset.compute_f1()
    add_inverted_annotations(dataset, range(120, 500), BUILTIN_LEAF_TAGS)

    outcome = dataset.retrain_model()
    assert (outcome.is_adopted, outcome.is_saved) == (False, True)
    assert "worse" in outcome.message
    assert outcome.metrics["new_f1"] < outcome.metrics["old_f1"]
    dataset.model = replace(dataset.model, trained_directory=dataset.output_directory)
    assert dataset.compute_f1() < serving_f1 - 0.1


def test_tag_that_gets_worse_keeps_its_margins(dataset):
    dataset.correct_photos(range(250), mark_reviewed=True)
    unreviewed_boat_ids = [photo_id for photo_id in dataset.list_true_photos(BOAT) if photo_id >= 250]
    add_inverted_annotations(dataset, unreviewed_boat_ids, [BOAT])
    old_margins = dataset.predict_margins()[BOAT]
    dataset.retrain_model()
    assert dataset.compute_f1([BOAT]) > 0.95
    assert torch.equal(dataset.predict_margins()[BOAT], old_margins)


def test_drift_limit_holds_over_repeated_retrains_without_reviews(dataset):
    car_ids = dataset.list_true_photos(CAR)
    for photo_ids in (car_ids[:3], car_ids[3:6], car_ids[6:9]):
        add_inverted_annotations(dataset, photo_ids, [CAR])
        dataset.retrain_model()
    assert (dataset.predict_margins()[CAR][car_ids[9:]] > 0).float().mean() > 0.2


def test_duplicates_count_as_one_review(dataset):
    dataset.embeddings[:100] = dataset.embeddings[:100:10].repeat_interleave(10, 0)
    for labels in dataset.true_labels.values():
        labels[:100] = labels[:100:10].repeat_interleave(10)
    dataset.write_embeddings()
    dataset.correct_photos(range(100), mark_reviewed=True)
    dataset.annotate_photo(0, DOG, bool(dataset.true_labels[DOG][0]))
    assert not dataset.retrain_model().metrics


def test_finetuned_encoder_is_evaluated_only_on_photos_outside_its_training_set(dataset, tmp_path):
    dataset.correct_photos(range(200), [DOG, CAT], mark_reviewed=True)
    data = build_training_data(dataset.model, dataset.snapshot)

    def evaluate_embeddings(photos, training_photo_count):
        is_training_photo = data.photo_ids < training_photo_count
        return evaluate_encoder(
            dataset.model, dataset.snapshot, data, photos, is_training_photo, tmp_path, lambda _progress: None
        )

    outcome = evaluate_embeddings(data.photos, training_photo_count=50)
    assert (outcome.is_adopted, outcome.metrics["judged_photos"]) == (True, 150)
    assert not evaluate_embeddings(data.photos, training_photo_count=170).is_adopted
    mismatched_photos = data.photos[torch.arange(500).roll(1)]
    assert not evaluate_embeddings(mismatched_photos, training_photo_count=50).is_adopted
