"""Per-tag status and measured accuracy."""

import pytest

from tagger_app.catalog.tags.statistics import Proportion, TagAccuracy
from tagger_app.jobs.progress import JobControl
from tests.support.library_helpers import add_unread_photos, resolve_tag_id
from tests.support.scripted_model import ScriptedModel


@pytest.fixture
def photo_ids(library):
    return add_unread_photos(library, 100)


@pytest.fixture
def model(library, worker, photo_ids):
    """A fake model whose margins each test sets. A positive margin is a suggestion."""
    return ScriptedModel(library, worker)


@pytest.fixture
def dog_id(library):
    return resolve_tag_id(library, "dog")


def review_individually(library, photo_ids, **options):
    """Review each photo in an edit of its own, passing `options` on to `annotate_photos`."""
    for photo_id in photo_ids:
        library.annotations.annotate_photos([photo_id], mark_reviewed=True, **options)


def test_status_includes_annotations_of_ancestors_and_descendants(library, model, photo_ids, dog_id):
    poodle_photo, not_poodle_photo, not_animal_photo, unannotated_photo = photo_ids[:4]
    model.set_margins(dog_id, dict.fromkeys(photo_ids[:4], 0.1))
    library.annotations.annotate_tag("poodle", positive_ids=[poodle_photo], negative_ids=[not_poodle_photo])
    library.annotations.annotate_tag("animal", positive_ids=[], negative_ids=[not_animal_photo])
    status = library.statistics.get_tag_status(dog_id)
    assert status.confirmed_ids == [poodle_photo]
    assert status.rejected_ids == [not_animal_photo]
    assert set(status.margins_by_photo) == {not_poodle_photo, unannotated_photo}


def test_accuracy_uses_only_individual_reviews_not_trained_on(library, model, photo_ids, dog_id):
    model.set_margins(dog_id, dict.fromkeys(photo_ids, -0.1) | dict.fromkeys(photo_ids[:60], 0.1))
    review_individually(library, photo_ids[:6])  # true positives
    review_individually(library, photo_ids[6:8], remove=[dog_id])  # false positives
    review_individually(library, photo_ids[60:63], add=[dog_id])  # false negatives
    library.annotations.annotate_tag(dog_id, positive_ids=photo_ids[10:30], negative_ids=[])
    library.annotations.annotate_photos(photo_ids[30:60], mark_reviewed=True)
    accuracy = library.statistics.measure_accuracy(dog_id)
    assert accuracy == TagAccuracy(
        precision=Proportion(6, 8), recall=Proportion(6, 9), photo_count=11, is_random_sample=False
    )
    assert not accuracy.precision.has_enough_samples

    library.retrain_model(JobControl())
    review_individually(library, photo_ids[:1])
    assert library.statistics.measure_accuracy(dog_id).photo_count == 0


def test_accuracy_prefers_randomly_sampled_reviews(library, model, photo_ids, dog_id):
    model.set_margins(dog_id, dict.fromkeys(photo_ids, 0.1))
    review_individually(library, photo_ids[:5])
    review_individually(library, photo_ids[5:25], is_random_sample=True)
    review_individually(library, photo_ids[25:30], is_random_sample=True, remove=[dog_id])
    assert library.statistics.measure_accuracy(dog_id) == TagAccuracy(
        precision=Proportion(20, 25), recall=Proportion(20, 20), photo_count=25, is_random_sample=True
    )


def test_accuracy_ignores_reviews_older_than_the_tag(library, model, photo_ids, dog_id):
    model.set_margins(dog_id, dict.fromkeys(photo_ids, 0.1))
    review_individually(library, photo_ids[:2])
    (new_tag_id,) = library.tags.add_tags(["Rex"])
    assert library.statistics.measure_accuracy(new_tag_id).photo_count == 0


def test_confidence_interval_is_wilson_score_interval():
    assert Proportion(8, 10).confidence_interval == pytest.approx((0.490, 0.943), abs=1e-3)
