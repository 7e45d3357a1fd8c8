"""Chooses the photos for the user to review next."""

from random import Random

import torch

from tagger_app.feedback import AnnotationSource, FeedbackSnapshot, RowsByPhoto
from tagger_app.worker.tag_set import build_tag_set, load_trained_head
from tagger_app.worker_api import ModelSpec
from trainer.inference import embeddings, predictor
from trainer.retrain import acquisition

CANDIDATE_POOL_SIZE = 1500  # photos scored beyond the requested count, however large the library
RANDOM_SAMPLE_INTERVAL = 8  # every 8th photo in the queue is drawn at random


def build_review_queue(
    model: ModelSpec, snapshot: FeedbackSnapshot, candidate_rows: RowsByPhoto, count: int
) -> list[tuple[int, bool]]:
    """Return up to `count` of the candidates as (photo id, is_random_sample), in review order.

    Most are the photos whose review is most informative. The random samples between them give model
    evaluation a test set that is free of that selection bias.
    """
    count = min(count, len(candidate_rows))
    # The seed changes with each review, so that every photo is eventually in the pool.
    rng = Random(len(snapshot.reviews))
    sampled_ids = rng.sample(sorted(candidate_rows), min(len(candidate_rows), CANDIDATE_POOL_SIZE + count))
    random_count = count // RANDOM_SAMPLE_INTERVAL
    random_ids, pool_ids = sampled_ids[:random_count], sampled_ids[random_count:]
    if not pool_ids:
        return []

    pool_rows = {photo_id: candidate_rows[photo_id] for photo_id in pool_ids}
    informative_ids = _select_informative_ids(model, snapshot, pool_rows, count - random_count)
    queue = [(photo_id, False) for photo_id in informative_ids]
    for ordinal, photo_id in enumerate(random_ids, 1):
        queue.insert(ordinal * RANDOM_SAMPLE_INTERVAL - 1, (photo_id, True))
    return queue


def _select_informative_ids(
    model: ModelSpec, snapshot: FeedbackSnapshot, rows_by_photo: RowsByPhoto, count: int
) -> list[int]:
    """Return the ids of the `count` most informative photos in `rows_by_photo`, ignoring muted tags."""
    tags = build_tag_set(model)
    photos = embeddings.read_records(model.embeddings_path, list(rows_by_photo.values()))
    margins = predictor.predict_tags(photos, tags, load_trained_head(model.trained_directory)).margins
    corrected_tag_ids = {
        annotation.tag_id
        for annotation in snapshot.annotations
        if annotation.source != AnnotationSource.ACCEPTED
    }
    is_tag_corrected = torch.tensor([tag_id in corrected_tag_ids for tag_id in tags.ids])
    is_unmuted = ~tags.is_muted
    whole_image_embeddings = photos.embeddings[:, 0]
    selected_indices = acquisition.select_informative_photos(
        margins[:, is_unmuted], whole_image_embeddings, is_tag_corrected[is_unmuted], count
    )
    photo_ids = list(rows_by_photo)
    return [photo_ids[index] for index in selected_indices]
