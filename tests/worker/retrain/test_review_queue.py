"""The review queue prefers uncertain, diverse photos, and mixes in a random sample."""

from tagger_app.worker.review_queue import build_review_queue
from tests.support.synthetic_dataset import CAT, DOG


def build_queue(dataset, length, candidate_ids=range(500)):
    """Return (photo id, is random sample) pairs."""
    rows_by_photo = {photo_id: photo_id for photo_id in candidate_ids}
    return build_review_queue(dataset.model, dataset.snapshot, rows_by_photo, length)


def list_non_random_ids(queue):
    return [photo_id for photo_id, is_random_sample in queue if not is_random_sample]


def test_queue_concentrates_on_errors_in_corrected_tags(dataset):
    dataset.correct_photos(range(50), [DOG])
    is_error = (dataset.predict_margins()[DOG] > 0) != dataset.true_labels[DOG]
    selected_ids = list_non_random_ids(build_queue(dataset, 24, range(50, 500)))
    assert is_error[selected_ids].float().mean() > 4 * is_error.float().mean()


def test_queue_interleaves_random_samples_and_has_no_repeats(dataset):
    photo_ids, random_flags = zip(*build_queue(dataset, 40), strict=True)
    assert len(set(photo_ids)) == 40
    assert sum(random_flags) == 5
    assert any(random_flags[:10])


def test_queue_selects_at_most_one_of_many_duplicates(dataset):
    most_uncertain_id = dataset.predict_margins()[CAT].abs().argmin()
    dataset.embeddings[:30] = dataset.embeddings[most_uncertain_id].clone()
    dataset.write_embeddings()
    selected_ids = list_non_random_ids(build_queue(dataset, 16))
    assert sum(photo_id < 30 for photo_id in selected_ids) <= 1


def test_queue_is_limited_by_candidates_and_requested_length(dataset):
    assert sorted(photo_id for photo_id, _ in build_queue(dataset, 50, [3, 4, 5])) == [3, 4, 5]
    assert build_queue(dataset, 0) == []
