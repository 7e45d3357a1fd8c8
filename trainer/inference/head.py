"""The trained head, which corrects the zero-shot predictions of the tags that the user has annotated.

A zero-shot prediction comes from a tag's text prompts alone, and a margin is a score minus its threshold.
A photo has one embedding per view: view 0 is the whole image, and view 1 + i is region i. A tag's best region
is the one in which it scores highest.
"""

from collections.abc import Collection
from copy import deepcopy
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import normalize

from trainer.decision import Capacity, ThresholdModel
from trainer.inference.embeddings import PhotoEmbeddings
from trainer.inference.predictions import Predictions
from trainer.inference.tag_set import TagSet

KERNEL_GAMMA = 3.0
RETIRED_TAG_ID = -1  # replaces the id of a tag whose output a head part still computes, but that is unused


def compute_scene_embeddings(photos: PhotoEmbeddings) -> Tensor:
    """Return (photos, width): each photo's whole-image embedding plus the mean of its region embeddings."""
    return photos.embeddings[:, 0] + photos.embeddings[:, 1:].mean(1)


def compute_rbf_kernel(features: Tensor, centers: Tensor) -> Tensor:
    """Return the (photos, centers) Gaussian kernel between unit `features` and unit `centers`."""
    return (KERNEL_GAMMA * (features @ centers.T - 1)).exp()


@dataclass(frozen=True)
class LinearScorer:
    """Scores each tag as gain * zero-shot margin + bias + weights . (whole image + the tag's best region).

    A few-shot tag has a gain of 0. Its name carries no information, so its weights also select the region.
    """

    gains: Tensor  # (tags,)
    biases: Tensor  # (tags,)
    weights: Tensor  # (tags, width)
    # (tags,): the multiple of both views' log normalizers to subtract. It is nonzero where `weights` includes
    # a prompt embedding, whose logit needs normalizing.
    normalizer_weights: Tensor

    @property
    def is_few_shot(self) -> Tensor:
        """(tags,) bool: the tags that are scored from their examples alone."""
        return self.gains == 0

    def __call__(
        self, zero_shot_margins: Tensor, region_indices: Tensor, photos: PhotoEmbeddings
    ) -> tuple[Tensor, Tensor]:
        """Return the scores and best regions, given the zero-shot ones. All four are (photos, tags)."""
        view_scores = photos.embeddings @ self.weights.T  # (photos, views, tags)
        is_few_shot = self.is_few_shot
        region_indices = region_indices.clone()
        region_indices[:, is_few_shot] = view_scores[:, 1:, is_few_shot].max(1).indices
        view_indices = region_indices + 1
        linear_scores = view_scores[:, 0] + view_scores.gather(1, view_indices[:, None])[:, 0]
        log_normalizers = photos.log_normalizers[:, :1] + photos.log_normalizers.gather(1, view_indices)
        scores = self.gains * zero_shot_margins + self.biases + linear_scores
        return scores - self.normalizer_weights * log_normalizers, region_indices


@dataclass(frozen=True)
class HeadPart:
    """The two-stage model (Li et al., 2017) of a group of tags that were fitted together.

    Stage 1, the score, is `linear` plus an RBF kernel expansion. Stage 2, the threshold, is
    `threshold_model`. The kernel and the threshold model read the centered, normalized scene embedding.
    """

    tag_ids: Tensor  # (tags,), possibly with `RETIRED_TAG_ID`
    linear: LinearScorer
    scene_mean: Tensor  # (width,): the mean scene embedding of the training photos
    kernel_centers: Tensor  # (centers, width): the features of the most influential training photos
    kernel_weights: Tensor  # (tags, centers)
    capacity: Capacity  # the architecture of `threshold_model`
    threshold_model: ThresholdModel

    def find_columns(self, tags: TagSet) -> Tensor:
        """Return the column in `tags` of each of `tag_ids`, or -1 where it has none."""
        return torch.tensor([tags.columns_by_id.get(tag_id, -1) for tag_id in self.tag_ids.tolist()])

    def __call__(
        self, zero_shot_margins: Tensor, region_indices: Tensor, photos: PhotoEmbeddings
    ) -> Predictions:
        """Predict this part's tags from their (photos, tags) zero-shot margins and best regions."""
        features = normalize(compute_scene_embeddings(photos) - self.scene_mean)
        scores, region_indices = self.linear(zero_shot_margins, region_indices, photos)
        scores += compute_rbf_kernel(features, self.kernel_centers) @ self.kernel_weights.T
        return Predictions(scores, self.threshold_model(scores, features), region_indices)


@dataclass(frozen=True)
class Head:
    """A set of head parts. It is keyed by tag id, so it stays valid when tags are added, moved or deleted."""

    parts: tuple[HeadPart, ...]

    @property
    def tag_ids(self) -> set[int]:
        """The ids of the tags that this head corrects."""
        return {tag_id for part in self.parts for tag_id in part.tag_ids.tolist()} - {RETIRED_TAG_ID}

    @torch.no_grad()
    def correct_predictions(
        self, zero_shot: Predictions, photos: PhotoEmbeddings, tags: TagSet
    ) -> Predictions:
        """Return a copy of `zero_shot` in which the trained tags have this head's margins and regions.

        The head's score and threshold are both offset by the zero-shot threshold, so that they stay on the
        same scale as those of untrained tags.
        """
        scores = zero_shot.scores.clone()
        thresholds = zero_shot.thresholds.clone()
        region_indices = zero_shot.region_indices.clone()
        for part in self.parts:
            columns = part.find_columns(tags)
            is_active = columns >= 0
            if not is_active.any():
                continue
            # Inactive tags read column -1 here, and their outputs are discarded.
            zero_shot_margins = zero_shot.scores[:, columns] - zero_shot.thresholds[:, columns]
            trained = part(zero_shot_margins, zero_shot.region_indices[:, columns], photos)
            active_columns = columns[is_active]
            scores[:, active_columns] = thresholds[:, active_columns] + trained.scores[:, is_active]
            thresholds[:, active_columns] += trained.thresholds[:, is_active]
            region_indices[:, active_columns] = trained.region_indices[:, is_active]
        return Predictions(scores, thresholds, region_indices)

    def get_trained_mask(self, tags: TagSet) -> Tensor:
        """Return (tags,) bool: which of `tags` this head corrects."""
        return torch.isin(torch.tensor(tags.ids), torch.tensor(list(self.tag_ids), dtype=torch.long))

    def select_tags(self, tag_ids: Collection[int]) -> "Head":
        """Return a head that corrects only `tag_ids`. Parts left without any tag are dropped."""
        requested_ids = torch.tensor(list(tag_ids), dtype=torch.long)
        parts = []
        for part in self.parts:
            remaining_ids = part.tag_ids.where(torch.isin(part.tag_ids, requested_ids), RETIRED_TAG_ID)
            if (remaining_ids != RETIRED_TAG_ID).any():
                parts.append(replace(part, tag_ids=remaining_ids))
        return Head(tuple(parts))

    def shift_thresholds(self, shifts: Tensor, tags: TagSet) -> "Head":
        """Return a copy with `shifts`, one for each of `tags`, added to the thresholds."""
        head = deepcopy(self)
        for part in head.parts:
            part.threshold_model.offsets.data += shifts[part.find_columns(tags)]
        return head

    def __or__(self, other: "Head") -> "Head":
        """Return the union of two heads. As with dicts, `other` takes precedence for tags in both."""
        return Head(self.select_tags(self.tag_ids - other.tag_ids).parts + other.parts)
