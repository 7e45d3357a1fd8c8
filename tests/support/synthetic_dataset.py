"""A synthetic library with known labels, and a simulated user who annotates it and retrains the model.

Each visual concept is one axis of the embedding space. A photo's id equals its row in the embedding file.
"""

from dataclasses import replace

import torch
from torch.nn.functional import normalize

from tagger_app.feedback import Annotation, AnnotationSource, FeedbackSnapshot, Impression, Review
from tagger_app.worker.retrain import retrain_head
from tagger_app.worker.tag_set import build_tag_set, load_trained_head
from tagger_app.worker_api import EncoderSpec, ModelSpec, TagSpec
from trainer.inference import predictor
from trainer.inference.embeddings import LOGIT_SCALE, PhotoEmbeddings, pack_records, read_records
from trainer.inference.predictions import Predictions
from trainer.metrics import compute_metrics
from trainer.model_config import STANDARD_MODEL

WIDTH = STANDARD_MODEL.tower.width

ANIMAL, DOG, CAT, CAR, BOAT, REX = range(1, 7)
TAGS = (
    TagSpec(ANIMAL, None, "animal", "animal"),
    TagSpec(DOG, ANIMAL, "dog", "dog"),
    TagSpec(CAT, ANIMAL, "cat", "cat"),
    TagSpec(CAR, None, "car", "car"),
    TagSpec(BOAT, None, "boat", "boat"),
    TagSpec(REX, None, "Rex"),  # a custom tag: one particular dog
)
BUILTIN_LEAF_TAGS = (DOG, CAT, CAR, BOAT)

CONCEPTS = ("background", "dog", "fox", "cat", "kitten", "car", "boat", "rex", "nonsense")
AXES = dict(zip(CONCEPTS, torch.eye(len(CONCEPTS), WIDTH), strict=True))
FREQUENCIES = {"dog": 0.15, "fox": 0.08, "cat": 0.1, "kitten": 0.08, "car": 0.2, "boat": 0.15, "rex": 0.03}

# The zero-shot model mistakes foxes for dogs and misses most kittens. It is right about cars and boats.
PROMPT_EMBEDDINGS_BY_TAG = {
    ANIMAL: AXES["dog"] + AXES["fox"] + AXES["cat"],
    DOG: AXES["dog"] + 0.65 * AXES["fox"],
    CAT: AXES["cat"] + 0.35 * AXES["kitten"],
    CAR: AXES["car"],
    BOAT: AXES["boat"],
}
SYNTHETIC_LOGIT_SCALE = 20
SYNTHETIC_THRESHOLD = 7.0
TEST_ROWS = slice(250, None)  # most tests annotate only the photos before these


def stack_prompt_embeddings(tags):
    """Return the (tags, width) synthetic prompt embeddings. A tag without one matches no photo."""
    return torch.stack([PROMPT_EMBEDDINGS_BY_TAG.get(tag_id, AXES["nonsense"]) for tag_id in tags.ids])


def build_synthetic_tag_set(model):
    """Replace `build_tag_set`: return the real tag set, but with synthetic prompt embeddings."""
    tags = build_tag_set(model)
    prompt_embeddings = stack_prompt_embeddings(tags) * SYNTHETIC_LOGIT_SCALE / LOGIT_SCALE
    return replace(tags, prompt_embeddings=prompt_embeddings)


def predict_synthetic_zero_shot(photos, tags):
    """Replace `predict_zero_shot`: score the whole image plus the best region, against a fixed threshold."""
    similarities = photos.embeddings @ stack_prompt_embeddings(tags).T
    best_region_similarities, region_indices = similarities[:, 1:].max(1)
    scores = SYNTHETIC_LOGIT_SCALE * (similarities[:, 0] + best_region_similarities)
    return Predictions(scores, torch.full_like(scores, SYNTHETIC_THRESHOLD), region_indices)


def generate_embeddings(masks_by_concept, photo_count, generator):
    """Return (photos, views, width) embeddings of the concepts in each photo, plus noise. Views are equal."""
    content = torch.zeros(photo_count, WIDTH)
    for concept, is_present in masks_by_concept.items():
        strength = 0.7 if concept == "rex" else 0.35 + 0.2 * torch.rand(photo_count, 1, generator=generator)
        content += is_present[:, None] * AXES[concept] * strength
    noise = 0.017 * torch.randn(photo_count, 1, WIDTH, generator=generator)
    embeddings = normalize(0.6 * AXES["background"] + content[:, None] + noise, dim=-1)
    return embeddings.repeat(1, STANDARD_MODEL.view_count, 1)


class SyntheticDataset:
    """Holds the photos, the simulated user's feedback so far, and the serving model."""

    def __init__(self, directory, photo_count=500, rex_photo_ids=()):
        """Generate the photos into `directory`. Rex is in `rex_photo_ids`, and in a few random photos."""
        generator = torch.Generator().manual_seed(0)
        masks_by_concept = {
            concept: torch.rand(photo_count, generator=generator) < frequency
            for concept, frequency in FREQUENCIES.items()
        }
        masks_by_concept["rex"][list(rex_photo_ids)] = True
        masks_by_concept["dog"] |= masks_by_concept["rex"]
        self.embeddings = generate_embeddings(masks_by_concept, photo_count, generator)
        self.true_labels = {  # tag id -> (photos,) bool
            DOG: masks_by_concept["dog"],
            CAT: masks_by_concept["cat"] | masks_by_concept["kitten"],
            CAR: masks_by_concept["car"],
            BOAT: masks_by_concept["boat"],
            REX: masks_by_concept["rex"],
        }

        self.directory = directory
        self.model = ModelSpec(EncoderSpec(directory, directory), directory / "embeddings", None, TAGS)
        self.output_directory = None  # of the latest retrain
        self.timestamp = 0  # advances with each annotation, review and retrain
        self.trained_at = None
        self.annotations = {}  # by (photo id, tag id)
        self.impressions_by_photo = {}
        self.reviews_by_photo = {}
        self.write_embeddings()

    @property
    def snapshot(self):
        """All the feedback so far, as the worker receives it."""
        return FeedbackSnapshot(
            annotations=list(self.annotations.values()),
            impressions=[
                impression for impressions in self.impressions_by_photo.values() for impression in impressions
            ],
            reviews=list(self.reviews_by_photo.values()),
            rows_by_photo={photo_id: photo_id for photo_id in range(len(self.embeddings))},
            taken_at={},
            trained_at=self.trained_at,
        )

    def write_embeddings(self):
        """Write `embeddings` to the model's record file. Call this after changing them."""
        photos = PhotoEmbeddings(self.embeddings, log_normalizers=torch.zeros(self.embeddings.shape[:2]))
        self.model.embeddings_path.write_bytes(pack_records(photos))

    def list_true_photos(self, tag_id):
        """Return the ids of the photos that truly show the tag."""
        return self.true_labels[tag_id].nonzero()[:, 0].tolist()

    def predict_margins(self, model=None):
        """Return (photos,) margins by tag id, from `model` or else the serving model."""
        model = model or self.model
        photos = read_records(model.embeddings_path, range(len(self.embeddings)))
        tags = build_tag_set(model)
        predictions = predictor.predict_tags(photos, tags, load_trained_head(model.trained_directory))
        return dict(zip(tags.ids, predictions.margins.T, strict=True))

    def compute_f1(self, tag_ids=BUILTIN_LEAF_TAGS, rows=TEST_ROWS):
        """Return the serving model's micro-averaged F1 against the true labels."""
        margins_by_tag = self.predict_margins()
        margins = torch.stack([margins_by_tag[tag_id][rows] for tag_id in tag_ids], 1)
        targets = torch.stack([self.true_labels[tag_id][rows] for tag_id in tag_ids], 1)
        return compute_metrics(margins, margins > 0, targets).f1

    def annotate_photo(self, photo_id, tag_id, is_positive, source=AnnotationSource.CLICK):
        """Record one annotation, whether or not it is correct."""
        self.timestamp += 1
        self.annotations[photo_id, tag_id] = Annotation(photo_id, tag_id, is_positive, source, self.timestamp)

    def correct_photos(
        self,
        photo_ids,
        tag_ids=BUILTIN_LEAF_TAGS,
        *,
        add_missing=True,
        reject_wrong=True,
        mark_reviewed=False,
    ):
        """Click to correct the serving model's errors on `tag_ids`, recording the other tags as impressions.

        With `mark_reviewed`, the remaining suggestions are accepted and each photo gets a review.
        """
        margins_by_tag = self.predict_margins()
        for photo_id in photo_ids:
            # Tag id -> whether it is suggested, for the tags on screen that have no annotation yet.
            shown_tags = {tag_id: bool(margins_by_tag[tag_id][photo_id] > 0) for tag_id in BUILTIN_LEAF_TAGS}
            corrected_tag_ids = [
                tag_id
                for tag_id in tag_ids
                if shown_tags[tag_id] != self.true_labels[tag_id][photo_id]
                and (reject_wrong if shown_tags[tag_id] else add_missing)
            ]
            for tag_id in corrected_tag_ids:
                was_suggested = shown_tags.pop(tag_id)
                self.annotate_photo(photo_id, tag_id, is_positive=not was_suggested)
            if mark_reviewed:
                self._review_photo(photo_id, shown_tags)
            if corrected_tag_ids or mark_reviewed:
                self.impressions_by_photo[photo_id] = [
                    Impression(photo_id, tag_id, is_suggested) for tag_id, is_suggested in shown_tags.items()
                ]

    def retrain_model(self):
        """Retrain into a new `output_directory`, serve the model if adopted, and return the outcome."""
        self.timestamp += 1
        self.output_directory = self.directory / f"model-{self.timestamp}"
        self.output_directory.mkdir()
        outcome = retrain_head(self.model, self.snapshot, self.output_directory, lambda _progress: None)
        if outcome.is_adopted:
            self.model = replace(self.model, trained_directory=self.output_directory)
            self.trained_at = self.timestamp
        return outcome

    def _review_photo(self, photo_id, shown_tags):
        """Accept the suggestions among `shown_tags`, remove them from it, and record a review."""
        for tag_id, is_suggested in list(shown_tags.items()):
            if is_suggested:
                self.annotate_photo(photo_id, tag_id, True, AnnotationSource.ACCEPTED)
                del shown_tags[tag_id]
        self.timestamp += 1
        # With this `last_tag_id`, Rex was created after every review.
        review = Review(photo_id, self.timestamp, last_tag_id=BOAT, is_random_sample=False)
        self.reviews_by_photo[photo_id] = review
