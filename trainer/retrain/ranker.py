"""Stage 1 of the head: fits a correction to the initial scores with the LSEP ranking loss.

LSEP is the log-sum-exp pairwise loss: log(1 + sum exp(f_v - f_u)) over a photo's true labels u and false
labels v. A label is one (photo, tag) pair. A tag's best region is the one that gave its initial score.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

from trainer.inference.embeddings import PhotoEmbeddings
from trainer.inference.head import compute_rbf_kernel
from trainer.losses import lsep_loss
from trainer.optim.lbfgs import minimize_objective
from trainer.retrain.sparse import SparseEntries

# The standard deviations of the Gaussian prior on each term of the correction.
WEIGHT_STD = 3.5
PROMPT_WEIGHT_STD = 4.2  # along the vocabulary's prompts: what words can name is more likely to matter
KERNEL_WEIGHT_STD = 6.5
TAG_GAIN_STD = 0.1
TAG_BIAS_STD = 1.5
SHARED_GAIN_STD = 0.05  # shared by all tags; with a wider prior, common tags suppress rare ones
SHARED_BIAS_STD = 0.1

LBFGS_STEPS = 25
LBFGS_STEPS_FOR_MANY_TAGS = 15  # most tags then have few labels each, and converge early
MANY_TAGS_THRESHOLD = 100
MAX_BASIS_PROMPTS = 192
MAX_KERNEL_CENTERS = 400
KERNEL_JITTER = 1e-2  # added to the Gram matrix's diagonal
MAX_TRAINING_LABELS = 25_000
MIN_LABEL_INFLUENCE = 5e-3


class Correction(NamedTuple):
    """Corrected score = gain * initial score + bias + weights . embedding + kernel_weights . kernel."""

    gains: Tensor  # (tags,)
    biases: Tensor  # (tags,)
    weights: Tensor  # (tags, width), applied to the whole image plus the tag's best region
    kernel_weights: Tensor  # (tags, centers)


def compute_threshold_lsep_loss(scores: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Return the LSEP loss with the threshold, a score of 0, as one more label between true and false ones.

    With A = sum exp(-f_u) over true labels and B = sum exp(f_v) over false ones, the loss over all pairs is
    log(1 + AB + A + B) = log(1 + A) + log(1 + B). So a photo with a single label has a gradient, and no tag
    is pushed away from its own ancestor. All arguments are (photos, tags).
    """
    scores = _append_column(scores, 0)
    positive_loss = lsep_loss(scores, _append_column(targets, 0), _append_column(weights * targets, 1))
    negative_loss = lsep_loss(scores, _append_column(targets, 1), _append_column(weights * (1 - targets), 1))
    return positive_loss + negative_loss


def estimate_label_influence(targets: Tensor, weights: Tensor, expected_scores: Tensor) -> Tensor:
    """Return (photos, tags): roughly how much each label can affect the fit.

    That is its weight, except that a negative with a very low expected score has almost no gradient.
    """
    return weights * torch.where(targets > 0, 1, (expected_scores / 2).sigmoid())


class CorrectionFitter:
    """Fits corrections to one set of initial scores. All fits share the features that it precomputes.

    Corrections are fitted in a well-conditioned basis, with centered embeddings and Nystrom kernel features.
    """

    def __init__(
        self,
        initial_scores: Tensor,
        region_indices: Tensor,
        photos: PhotoEmbeddings,
        scene_features: Tensor,
        influence: Tensor,
        prompt_embeddings: Tensor,
    ) -> None:
        """Choose the photos with the most `influence` as kernel centers, and precompute the inputs.

        `scene_features` is (photos, width) and `prompt_embeddings` is (prompts, width). The other tensors
        are (photos, tags).
        """
        self.initial_scores = initial_scores
        self.region_indices = region_indices
        self.width = photos.width
        prompt_stride = 1 + len(prompt_embeddings) // MAX_BASIS_PROMPTS
        self.prompt_basis = normalize(prompt_embeddings[::prompt_stride] - prompt_embeddings.mean(0))

        center_count = min(MAX_KERNEL_CENTERS, len(scene_features))
        self.kernel_centers = scene_features[influence.sum(1).topk(center_count).indices]
        # Nystrom's method: weight decay on these features equals the kernel's own norm penalty.
        gram_matrix = compute_rbf_kernel(self.kernel_centers, self.kernel_centers)
        gram_matrix = gram_matrix + KERNEL_JITTER * torch.eye(center_count)
        self.kernel_whitening = torch.linalg.cholesky(gram_matrix).inverse()
        kernel_values = compute_rbf_kernel(scene_features, self.kernel_centers)
        self.kernel_features = kernel_values @ self.kernel_whitening.T

        # One input per photo and region: the centered sum of both embeddings, then the kernel features.
        self.inputs = torch.empty(len(photos), photos.view_count - 1, self.width + center_count)
        embedding_sums = self.inputs[..., : self.width]
        torch.add(photos.embeddings[:, :1], photos.embeddings[:, 1:], out=embedding_sums)
        self.embedding_mean = embedding_sums.mean((0, 1))
        embedding_sums -= self.embedding_mean
        self.inputs[..., self.width :] = self.kernel_features[:, None]

    def fit(self, targets: Tensor, weights: Tensor, influence: Tensor) -> Correction:
        """Return the maximum a posteriori correction, in the fitting basis.

        Only the labels with the most `influence` are used. All arguments are (photos, tags).
        """
        tag_count = self.initial_scores.shape[1]
        parameters = self._create_parameters(tag_count)
        is_training_label = _select_training_labels(influence)
        if is_training_label.any():
            objective = self._build_objective(parameters, targets, weights, is_training_label)
            step_count = LBFGS_STEPS if tag_count <= MANY_TAGS_THRESHOLD else LBFGS_STEPS_FOR_MANY_TAGS
            minimize_objective(parameters, objective, step_count)
        with torch.no_grad():
            return self._build_correction(parameters)

    def cross_validate(
        self, targets: Tensor, weights: Tensor, influence: Tensor, fold_indices: Tensor
    ) -> Tensor:
        """Return (photos, tags) scores, each from a fit without the photo's fold in `fold_indices`."""
        scores = torch.empty_like(self.initial_scores)
        for fold_index in fold_indices.unique():
            is_held_out = fold_indices == fold_index
            correction = self.fit(targets, weights, influence * ~is_held_out[:, None])
            scores[is_held_out] = self._score_photos(correction, is_held_out)
        return scores

    def to_serving_basis(self, correction: Correction) -> Correction:
        """Convert a result of `fit` to apply to uncentered embeddings and raw kernel values."""
        return correction._replace(
            biases=correction.biases - correction.weights @ self.embedding_mean,
            kernel_weights=correction.kernel_weights @ self.kernel_whitening,
        )

    def _create_parameters(self, tag_count: int) -> nn.ParameterList:
        """Return zeroed parameters, in the order that `_build_correction` unpacks them."""
        shapes = [
            (tag_count, self.width),  # embedding weights
            (tag_count, len(self.prompt_basis)),  # prompt weights
            (tag_count, len(self.kernel_centers)),  # kernel weights
            (2, tag_count),  # each tag's gain and bias
            (2, 1),  # the shared gain and bias
        ]
        return nn.ParameterList(torch.zeros(shape) for shape in shapes)

    def _build_correction(self, parameters: nn.ParameterList) -> Correction:
        """Scale `parameters`, which are in standard deviations of their priors, into a correction."""
        weights, prompt_weights, kernel_weights, tag_terms, shared_terms = parameters
        tag_gains, tag_biases = tag_terms
        shared_gain, shared_bias = shared_terms
        return Correction(
            gains=1 + TAG_GAIN_STD * tag_gains + SHARED_GAIN_STD * shared_gain,
            biases=TAG_BIAS_STD * tag_biases + SHARED_BIAS_STD * shared_bias,
            weights=WEIGHT_STD * weights + PROMPT_WEIGHT_STD * prompt_weights @ self.prompt_basis,
            kernel_weights=KERNEL_WEIGHT_STD * kernel_weights,
        )

    def _build_objective(
        self, parameters: nn.ParameterList, targets: Tensor, weights: Tensor, is_training_label: Tensor
    ) -> Callable[[], Tensor]:
        """Return a function that computes the total loss on the training labels, plus the L2 penalty."""
        photo_count, region_count, _ = self.inputs.shape
        input_rows = self.region_indices + region_count * torch.arange(photo_count)[:, None]
        entries = SparseEntries(is_training_label, self.inputs.flatten(0, 1), input_rows)
        initial_scores = entries.gather_values(self.initial_scores)
        padded_targets = entries.pad_by_photo(entries.gather_values(targets))
        padded_weights = entries.pad_by_photo(entries.gather_values(weights))

        def compute_objective() -> Tensor:
            correction = self._build_correction(parameters)
            gains = correction.gains.index_select(0, entries.tag_indices)
            biases = correction.biases.index_select(0, entries.tag_indices)
            input_weights = torch.cat([correction.weights, correction.kernel_weights], 1)
            scores = gains * initial_scores + biases + entries.compute_dot_products(input_weights)
            padded_scores = entries.pad_by_photo(scores)
            mean_loss = compute_threshold_lsep_loss(padded_scores, padded_targets, padded_weights)
            penalty = sum(parameter.square().sum() for parameter in parameters) / 2
            return len(padded_scores) * mean_loss + penalty

        return compute_objective

    def _score_photos(self, correction: Correction, is_selected: Tensor) -> Tensor:
        """Return the (selected photos, tags) scores under a `correction` in the fitting basis."""
        region_scores = self.inputs[is_selected, :, : self.width] @ correction.weights.T
        best_region_scores = region_scores.gather(1, self.region_indices[is_selected, None])[:, 0]
        input_scores = best_region_scores + self.kernel_features[is_selected] @ correction.kernel_weights.T
        return correction.gains * self.initial_scores[is_selected] + correction.biases + input_scores


def _select_training_labels(influence: Tensor) -> Tensor:
    """Return (photos, tags) bool: the labels with enough influence, up to about `MAX_TRAINING_LABELS`."""
    is_selected = influence > MIN_LABEL_INFLUENCE
    if is_selected.sum() <= MAX_TRAINING_LABELS:
        return is_selected
    min_influence = influence[is_selected].topk(MAX_TRAINING_LABELS, sorted=False).values.min()
    return influence >= min_influence


def _append_column(matrix: Tensor, value: float) -> Tensor:
    return pad(matrix, (0, 1), value=value)
