"""Converts the user's feedback into training tensors, sampling the library down to a fixed photo budget."""

from collections import defaultdict

import numpy as np
import torch

from tagger_app.feedback import Annotation, AnnotationSource, FeedbackSnapshot
from tagger_app.worker.tag_set import build_tag_set
from tagger_app.worker_api import ModelSpec, TagKind
from trainer.inference import embeddings
from trainer.retrain import folds
from trainer.retrain.dataset import FeedbackKind, FeedbackMatrix, TrainingData

# Each limit is on the expected size of a random sample.
MAX_REVIEWED_PHOTOS = 2000
MAX_CORRECTED_PHOTOS = 3000  # exceeded only to give every tag `MIN_EXAMPLES_PER_TAG`
MIN_EXAMPLES_PER_TAG = 3
UNLABELED_SAMPLE_SIZE = 1000  # photos without feedback; scaled by `_compute_unlabeled_count`


def build_training_data(
    model: ModelSpec, snapshot: FeedbackSnapshot, unlabeled_count: int = 0
) -> TrainingData:
    """Sample photos from `snapshot`, and return their embeddings and feedback, in order of photo id.

    `unlabeled_count` is the number of photos without feedback to include. If it is 0, the number depends on
    the amount of feedback.
    """
    weights_by_photo = sample_photos(snapshot, unlabeled_count)
    photo_ids = torch.tensor(list(weights_by_photo))
    record_rows = [snapshot.rows_by_photo[photo_id] for photo_id in weights_by_photo]
    photos = embeddings.read_records(model.embeddings_path, record_rows)
    capture_times = torch.tensor(
        [snapshot.taken_at.get(photo_id, torch.nan) for photo_id in weights_by_photo], dtype=torch.float64
    )
    whole_image_embeddings = photos.embeddings[:, 0]
    return TrainingData(
        photo_ids=photo_ids,
        photos=photos,
        feedback=_build_feedback_matrix(model, snapshot, weights_by_photo),
        group_ids=photo_ids[folds.group_near_duplicates(whole_image_embeddings, capture_times)],
        tags=build_tag_set(model),
        is_custom_tag=torch.tensor([tag.kind is TagKind.CUSTOM for tag in model.tags]),
    )


def sample_photos(snapshot: FeedbackSnapshot, unlabeled_count: int = 0) -> dict[int, float]:
    """Draw a deterministic sample of the library, and return each drawn photo's sample weight, by photo id.

    A weight is the inverse of the photo's inclusion probability. Corrected photos, reviewed photos and photos
    without feedback have separate budgets; `unlabeled_count`, unless it is 0, sets the last of these.
    """
    photo_ids = np.sort(np.fromiter(snapshot.rows_by_photo, np.int64))
    # Indexing by id gives a photo the same random number as the library grows, which keeps the sample stable.
    random_numbers = np.random.default_rng(0).random(photo_ids[-1] + 1)[photo_ids]
    probabilities = _compute_correction_probabilities(photo_ids, snapshot.annotations)

    reviewed_indices = photo_ids.searchsorted([review.photo_id for review in snapshot.reviews])
    review_probability = min(1, MAX_REVIEWED_PHOTOS / max(1, len(reviewed_indices)))
    probabilities[reviewed_indices] = probabilities[reviewed_indices].clip(min=review_probability)

    unlabeled_budget = unlabeled_count or _compute_unlabeled_count(snapshot)
    unlabeled_total = int((probabilities == 0).sum())
    probabilities = probabilities.clip(min=min(1, unlabeled_budget / max(1, unlabeled_total)))

    is_drawn = random_numbers < probabilities
    sample_weights = 1 / probabilities[is_drawn]
    return dict(zip(photo_ids[is_drawn].tolist(), sample_weights.tolist(), strict=True))


def _compute_correction_probabilities(photo_ids: np.ndarray, annotations: list[Annotation]) -> np.ndarray:
    """Return the inclusion probability of each of the sorted `photo_ids`; 0 for one without corrections.

    Corrections are stratified by tag, sign and source, and every stratum gets the same quota of photos, so a
    small stratum is kept whole. The quota shrinks until the expected total fits `MAX_CORRECTED_PHOTOS`.
    """
    photo_ids_by_stratum = defaultdict(list)
    for annotation in annotations:
        if annotation.source != AnnotationSource.ACCEPTED:
            stratum = annotation.tag_id, annotation.is_positive, annotation.source
            photo_ids_by_stratum[stratum].append(annotation.photo_id)

    rarities = np.zeros(len(photo_ids))  # 1 / the size of the photo's smallest stratum
    for stratum_photo_ids in photo_ids_by_stratum.values():
        indices = photo_ids.searchsorted(stratum_photo_ids)
        rarities[indices] = np.maximum(rarities[indices], 1 / len(indices))

    quota = float(MAX_CORRECTED_PHOTOS)
    while True:
        probabilities = (quota * rarities).clip(max=1)
        if probabilities.sum() <= MAX_CORRECTED_PHOTOS or quota <= MIN_EXAMPLES_PER_TAG:
            return probabilities
        quota = max(0.8 * quota, MIN_EXAMPLES_PER_TAG)


def _compute_unlabeled_count(snapshot: FeedbackSnapshot) -> float:
    """Return the number of photos without feedback to sample: 0.5 to 2 times `UNLABELED_SAMPLE_SIZE`.

    The factor grows from 0.5 to 1 over the first 40 annotations. Annotations on unreviewed photos add up to
    1 more, at 100 of them, because they need unlabeled photos to be contrasted with.
    """
    reviewed_ids = {review.photo_id for review in snapshot.reviews}
    unreviewed_count = sum(annotation.photo_id not in reviewed_ids for annotation in snapshot.annotations)
    base_factor = min(1, 0.5 + len(snapshot.annotations) / 80)
    contrast_factor = min(1, (unreviewed_count / 100) ** 2)
    return UNLABELED_SAMPLE_SIZE * (base_factor + contrast_factor)


def _build_feedback_matrix(
    model: ModelSpec, snapshot: FeedbackSnapshot, weights_by_photo: dict[int, float]
) -> FeedbackMatrix:
    """Tabulate `snapshot` with a row for each photo in `weights_by_photo` and a column for each tag.

    A cell counts as inspected if the tag was displayed on the photo, or existed when the user clicked on the
    photo. For a reviewed photo, it counts exactly if the tag existed at the review.
    """
    rows_by_photo = {photo_id: row for row, photo_id in enumerate(weights_by_photo)}
    columns_by_tag = build_tag_set(model).columns_by_id
    photo_count = len(rows_by_photo)

    kinds = np.zeros((photo_count, len(columns_by_tag)), np.int8)
    for photo_id, tag_id, was_suggested in snapshot.impressions:
        if photo_id in rows_by_photo and tag_id in columns_by_tag:
            kind = FeedbackKind.SHOWN_APPLIED if was_suggested else FeedbackKind.SHOWN_NEAR_MISS
            kinds[rows_by_photo[photo_id], columns_by_tag[tag_id]] = kind

    last_click_times = np.full(photo_count, -np.inf)
    # A built-in tag has always existed. A custom tag is known to exist from its first annotation on.
    tag_creation_times = np.array([0 if tag.kind is TagKind.BUILTIN else np.inf for tag in model.tags])
    for photo_id, tag_id, is_positive, source, timestamp in snapshot.annotations:
        if photo_id in rows_by_photo and tag_id in columns_by_tag:
            row, column = rows_by_photo[photo_id], columns_by_tag[tag_id]
            kinds[row, column] = _classify_annotation(is_positive, source)
            tag_creation_times[column] = min(tag_creation_times[column], timestamp)
            if source == AnnotationSource.CLICK:
                last_click_times[row] = max(last_click_times[row], timestamp)
    is_impression = kinds >= FeedbackKind.SHOWN_APPLIED  # the two SHOWN_ kinds have the highest values
    is_inspected = (last_click_times[:, None] >= tag_creation_times) | is_impression

    tag_ids = np.fromiter(columns_by_tag, np.int64)
    is_reviewed = np.zeros(photo_count, bool)
    is_random_review = np.zeros(photo_count, bool)
    for review in snapshot.reviews:
        if review.photo_id in rows_by_photo:
            row = rows_by_photo[review.photo_id]
            is_reviewed[row] = True
            is_random_review[row] = review.is_random_sample
            is_inspected[row] = tag_ids <= review.last_tag_id

    return FeedbackMatrix(
        kinds=torch.from_numpy(kinds),
        is_inspected=torch.from_numpy(is_inspected),
        is_reviewed=torch.from_numpy(is_reviewed),
        is_random_review=torch.from_numpy(is_random_review),
        sample_weights=torch.from_numpy(np.fromiter(weights_by_photo.values(), np.float32)),
    )


def _classify_annotation(is_positive: bool, source: str) -> FeedbackKind:
    """Return the trainer's kind for an annotation. Batch edits and imported keywords both count as bulk."""
    if source == AnnotationSource.ACCEPTED:
        return FeedbackKind.ACCEPTED
    if source == AnnotationSource.CLICK:
        return FeedbackKind.CLICK_POSITIVE if is_positive else FeedbackKind.CLICK_NEGATIVE
    return FeedbackKind.BULK_POSITIVE if is_positive else FeedbackKind.BULK_NEGATIVE
