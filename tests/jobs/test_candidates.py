"""Choosing the photos to review for one tag, and the distribution of that tag's margins."""

import pytest

from tagger_app.jobs import candidates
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


def create_ascending_margins(photo_ids):
    """Return evenly spaced margins by photo id: negative for the first half, positive for the second."""
    middle_index = len(photo_ids) / 2 - 0.5
    return {photo_id: (index - middle_index) / 120 for index, photo_id in enumerate(photo_ids)}


def test_candidates_start_at_threshold_and_interleave_confident_suggestions(
    library, model, photo_ids, dog_id
):
    model.set_margins(dog_id, create_ascending_margins(photo_ids))
    library.annotations.annotate_tag(dog_id, positive_ids=[photo_ids[50]], negative_ids=[photo_ids[49]])
    result = candidates.find_review_candidates(library._context, dog_id, None)
    assert result.suggested_ids[:2] == photo_ids[51:53]
    assert result.suggested_ids[2] in photo_ids[-17:]
    assert sorted(result.suggested_ids) == photo_ids[51:]
    assert result.near_miss_ids == photo_ids[48::-1]  # most of these scored too low to be stored

    stored_result = candidates.find_review_candidates(library._context, dog_id, None, stored_only=True)
    assert stored_result.near_miss_ids == photo_ids[48:25:-1]
    assert stored_result.is_complete is False


def test_few_shot_tag_uses_similarity_until_trained(library, model, photo_ids):
    def find_similar_photos(example_ids, count):
        """Return a fixed ranking, without the examples themselves."""
        ranked_ids = [photo_ids[index] for index in (0, 4, 3, 1, 5, 6, 2, 7)]
        return [photo_id for photo_id in ranked_ids if photo_id not in example_ids]

    rex_id = library.annotations.annotate_tag("Rex", positive_ids=photo_ids[:3], negative_ids=[photo_ids[3]])
    model.set_margins(rex_id, {photo_ids[20]: 0.2})
    result = candidates.find_review_candidates(library._context, rex_id, find_similar_photos)
    assert (
        result
        == candidates.ReviewCandidates(
            suggested_ids=[photo_ids[4]],  # it ranks above the median example
            near_miss_ids=photo_ids[5:8],
            is_by_similarity=True,
            is_complete=True,
        )
    )

    model.retrained_margins[rex_id] = {photo_ids[30]: 0.1}
    library.retrain_model(JobControl())
    result = candidates.find_review_candidates(library._context, rex_id, None)
    assert result.suggested_ids == [photo_ids[30], photo_ids[20]]


def test_margin_distribution_is_relative_to_unadjusted_threshold(library, model, photo_ids, dog_id):
    margins_by_photo = create_ascending_margins(photo_ids)
    model.set_margins(dog_id, margins_by_photo)
    library.tags.set_adjustment(dog_id, 0.1)  # the stored predictions do not reflect this yet
    distribution = candidates.get_margin_distribution(library._context, dog_id)
    assert distribution.is_exact
    assert [distribution.count_suggested(adjustment) for adjustment in (0, 0.1, -0.1)] == [50, 62, 38]
    assert distribution.get_photos_near_threshold(0, 2) == (photo_ids[48:50], photo_ids[50:52])
    assert distribution.compute_histogram(-0.25, 0.25, 2) == [50, 50]

    library.annotations.annotate_tag(dog_id, positive_ids=[photo_ids[0]], negative_ids=[])
    distribution = candidates.get_margin_distribution(library._context, dog_id)
    assert len(distribution.photos) == 99
    assert distribution.confirmed_margins == [pytest.approx(margins_by_photo[photo_ids[0]])]


def test_sampled_distribution_is_weighted_to_library_size(library, model, photo_ids, dog_id, monkeypatch):
    monkeypatch.setattr(candidates, "SAMPLE_SIZE", 10)
    model.set_margins(dog_id, dict.fromkeys(photo_ids[:30], 0.2))
    distribution = candidates.get_margin_distribution(library._context, dog_id)
    assert not distribution.is_exact
    assert len(distribution.photos) == 20
    assert distribution.count_suggested(0) == 30
    assert distribution.count_suggested(1) == 100
