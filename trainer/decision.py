"""Stage 2: the decision models of Li, Song and Luo (2017), which turn a ranker's scores into label sets.

Each model computes a threshold theta for every photo and tag, and a tag applies where its score exceeds it.
`scores`, `targets` (0 or 1) and `weights` (0 for an unknown label) are (photos, tags). `features` are
(photos, width), and only `ThresholdModel` and `LabelCountModel` use them.
"""

from abc import ABC, abstractmethod
from itertools import pairwise
from typing import Literal, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, pad

from trainer.losses import bce_loss
from trainer.optim.lbfgs import minimize_objective

# The terms of a `ThresholdModel`. "offsets" is one constant per tag. The others add a function of the
# features: "shared" one linear term for all tags, "linear" one per tag, and "mlp" the paper's network.
Capacity = Literal["offsets", "shared", "linear", "mlp"]

_HIDDEN_WIDTHS = (100, 10)  # as in the paper
_SGD_BATCH_SIZE = 32


class DecisionModel(nn.Module, ABC):
    """The base class of decision models. Everything that `fit` learns is in `state_dict()`."""

    def fit(
        self, scores: Tensor, targets: Tensor, weights: Tensor | None = None, features: Tensor | None = None
    ) -> Self:
        """Fit the model, and return it in evaluation mode. No gradient reaches `scores` or `features`."""
        scores = scores.detach()
        weights = torch.ones_like(scores) if weights is None else weights.to(scores)
        self._fit_parameters(
            scores, targets.to(scores), weights, _resolve_features(features, scores).detach()
        )
        return self.eval()

    def forward(self, scores: Tensor, features: Tensor | None = None) -> Tensor:
        """Return the thresholds: (photos, tags)."""
        return self._compute_thresholds(scores, _resolve_features(features, scores)).expand_as(scores)

    @torch.no_grad()
    def decide(self, scores: Tensor, features: Tensor | None = None) -> Tensor:
        """Return whether each tag applies to each photo: (photos, tags) bool."""
        return scores > self(scores, features)

    @abstractmethod
    def _fit_parameters(self, scores: Tensor, targets: Tensor, weights: Tensor, features: Tensor) -> None:
        """Set the model's parameters and buffers from the training data."""

    @abstractmethod
    def _compute_thresholds(self, scores: Tensor, features: Tensor) -> Tensor:
        """Return the thresholds, in any shape that broadcasts to (photos, tags)."""


class LearnedModel(DecisionModel):
    """A decision model that minimizes its loss, summed over photos, plus an L2 penalty scaled by `decay`.

    Fitting runs `steps` iterations of L-BFGS or, given `learning_rate`, `steps` epochs of the paper's SGD.
    """

    def __init__(self, decay: float, steps: int, learning_rate: float | None) -> None:
        super().__init__()
        self.decay = decay
        self.steps = steps
        self.learning_rate = learning_rate

    @abstractmethod
    def loss(self, scores: Tensor, targets: Tensor, weights: Tensor, features: Tensor) -> Tensor:
        """Return the mean training loss over photos, without the penalty."""

    def penalty(self) -> Tensor | float:
        """Return `decay` times the sum of the squared weights of all linear layers."""
        linear_layers = (layer for layer in self.modules() if isinstance(layer, nn.Linear))
        return self.decay * sum(layer.weight.square().sum() for layer in linear_layers)

    def _fit_parameters(self, scores: Tensor, targets: Tensor, weights: Tensor, features: Tensor) -> None:
        """Minimize the penalized loss with L-BFGS, or with SGD if `learning_rate` is set."""

        def compute_objective(rows: Tensor | slice = slice(None)) -> Tensor:
            loss = self.loss(scores[rows], targets[rows], weights[rows], features[rows])
            return loss + self.penalty() / len(scores)

        if self.learning_rate is None:
            minimize_objective(self, compute_objective, self.steps)
            return
        optimizer = torch.optim.SGD(self.parameters(), self.learning_rate, momentum=0.9)
        for _ in range(self.steps):
            for batch_rows in torch.randperm(len(scores)).split(_SGD_BATCH_SIZE):
                optimizer.zero_grad()
                compute_objective(batch_rows).backward()
                optimizer.step()


class ThresholdModel(LearnedModel):
    """The paper's learned thresholds theta(x), fitted by binary cross-entropy on sigmoid(score - theta).

    `tags` is the number of tags and `width` the number of features. `offset_decay` scales the L2 penalty on
    the per-tag offsets. The model starts at theta = 0, and a tag without labels keeps an offset of 0.
    """

    def __init__(
        self,
        tags: int,
        width: int = 0,
        capacity: Capacity = "mlp",
        decay: float = 1.0,
        offset_decay: float = 1e-3,
        steps: int = 50,
        learning_rate: float | None = None,
    ) -> None:
        super().__init__(decay, steps, learning_rate)
        self.offset_decay = offset_decay
        self.offsets = nn.Parameter(torch.zeros(tags))
        self.network: nn.Module | None = None
        if capacity != "offsets":
            hidden_layers = _build_hidden_layers(width) if capacity == "mlp" else []
            input_width = _HIDDEN_WIDTHS[-1] if hidden_layers else width
            output_width = 1 if capacity == "shared" else tags
            output_layer = nn.Linear(input_width, output_width, bias=False)
            nn.init.zeros_(output_layer.weight)
            self.network = nn.Sequential(*hidden_layers, output_layer)

    def loss(self, scores: Tensor, targets: Tensor, weights: Tensor, features: Tensor) -> Tensor:
        """Return the binary cross-entropy of the margins, score - theta."""
        return bce_loss(scores - self(scores, features), targets, weights)

    def penalty(self) -> Tensor:
        """Return the L2 penalty on the network's weights and on the offsets."""
        return super().penalty() + self.offset_decay * self.offsets.square().sum()

    def _compute_thresholds(self, scores: Tensor, features: Tensor) -> Tensor:
        """Return the per-tag offsets, plus the network's output if there is a network."""
        return self.offsets if self.network is None else self.offsets + self.network(features)


class LabelCountModel(LearnedModel):
    """The paper's classifier of a photo's label count, from 1 to `most`. That many top-scoring tags apply.

    `width` is the number of features.
    """

    def __init__(
        self,
        width: int,
        most: int = 4,
        decay: float = 1.0,
        steps: int = 50,
        learning_rate: float | None = None,
    ) -> None:
        super().__init__(decay, steps, learning_rate)
        self.most = most
        self.network = nn.Sequential(*_build_hidden_layers(width), nn.Linear(_HIDDEN_WIDTHS[-1], most))

    def loss(self, scores: Tensor, targets: Tensor, weights: Tensor, features: Tensor) -> Tensor:
        """Return the cross-entropy of the predicted label counts.

        Each photo is weighted by its mean label weight, because unknown labels make its count uncertain.
        """
        label_counts = (targets * (weights > 0)).sum(1).long().clamp(1, self.most)
        photo_losses = cross_entropy(self.network(features), label_counts - 1, reduction="none")
        return (photo_losses * weights.mean(1)).mean()

    def _compute_thresholds(self, scores: Tensor, features: Tensor) -> Tensor:
        """Return for each photo the threshold that its predicted number of tags exceed."""
        label_counts = self.network(features).argmax(1) + 1
        return _compute_top_k_thresholds(scores, label_counts)


class TopK(DecisionModel):
    """Applies the `k` top-scoring tags of every photo. Fitting selects `k` for overall F1."""

    k: Tensor

    def __init__(self, k: int = 3) -> None:
        super().__init__()
        self.register_buffer("k", torch.tensor(k))

    def _fit_parameters(self, scores: Tensor, targets: Tensor, weights: Tensor, features: Tensor) -> None:
        """Set `k` to the value with the highest overall F1."""
        order = scores.argsort(1, descending=True)
        positive_weight_by_rank = (targets * weights).gather(1, order).sum(0)
        total_weight_by_rank = weights.gather(1, order).sum(0)
        self.k = _compute_prefix_f1(positive_weight_by_rank, total_weight_by_rank).argmax() + 1

    def _compute_thresholds(self, scores: Tensor, features: Tensor) -> Tensor:
        return _compute_top_k_thresholds(scores, self.k.expand(len(scores)))


class GlobalThreshold(DecisionModel):
    """One threshold `theta` for all photos and tags. Fitting selects it for overall F1."""

    theta: Tensor

    def __init__(self, theta: float = 0.0) -> None:
        super().__init__()
        self.register_buffer("theta", torch.tensor(theta))

    def _fit_parameters(self, scores: Tensor, targets: Tensor, weights: Tensor, features: Tensor) -> None:
        self.theta = best_threshold(scores, targets, weights, default=self.theta)

    def _compute_thresholds(self, scores: Tensor, features: Tensor) -> Tensor:
        return self.theta


class PerClassThresholds(DecisionModel):
    """One threshold for each of `tags` tags, selected for that tag's F1.

    A tag with fewer than `LEAST_EXAMPLES` positive labels gets the global threshold. Otherwise a single
    low-scoring positive would lower its threshold until the tag applied to nearly every photo.
    """

    LEAST_EXAMPLES = 5
    theta: Tensor

    def __init__(self, tags: int) -> None:
        super().__init__()
        self.register_buffer("theta", torch.zeros(tags))

    def _fit_parameters(self, scores: Tensor, targets: Tensor, weights: Tensor, features: Tensor) -> None:
        """Set each tag's threshold from its own column, or from all columns if it has too few positives."""
        global_threshold = best_threshold(scores, targets, weights, default=self.theta.mean())
        columns = zip(scores.T, targets.T, weights.T, strict=True)
        tag_thresholds = torch.stack(
            [best_threshold(*column, default=global_threshold) for column in columns]
        )
        has_enough_positives = (targets * weights).sum(0) >= self.LEAST_EXAMPLES
        self.theta = tag_thresholds.where(has_enough_positives, global_threshold)

    def _compute_thresholds(self, scores: Tensor, features: Tensor) -> Tensor:
        return self.theta


def best_threshold(scores: Tensor, targets: Tensor, weights: Tensor, default: Tensor) -> Tensor:
    """Return the single threshold with the highest weighted F1, or `default` if no known label is positive.

    `scores`, `targets` and `weights` may have any common shape. The threshold is midway between two scores.
    """
    is_known = weights > 0
    if not targets[is_known].any():
        return default
    # No threshold separates equal scores, so they form one group. Negation puts the highest score first.
    negated_scores, group_indices = (-scores[is_known]).unique(return_inverse=True)
    zeros = torch.zeros_like(negated_scores)
    positive_weights = zeros.index_add(0, group_indices, (targets * weights)[is_known])
    total_weights = zeros.index_add(0, group_indices, weights[is_known])
    last_applied_index = _compute_prefix_f1(positive_weights, total_weights).argmax()
    # A sentinel puts the threshold 1 below the lowest score when every group applies.
    boundaries = torch.cat([negated_scores, negated_scores[-1:] + 2])
    return -(boundaries[last_applied_index] + boundaries[last_applied_index + 1]) / 2


def _build_hidden_layers(input_width: int) -> list[nn.Module]:
    """Return the paper's two fully connected layers, each followed by a ReLU."""
    layers: list[nn.Module] = []
    for in_features, out_features in pairwise((input_width, *_HIDDEN_WIDTHS)):
        layers += [nn.Linear(in_features, out_features), nn.ReLU()]
    return layers


def _resolve_features(features: Tensor | None, scores: Tensor) -> Tensor:
    """Return `features`, or an empty (photos, 0) tensor if it is None."""
    return scores[:, :0] if features is None else features


def _compute_prefix_f1(positive_weights: Tensor, total_weights: Tensor) -> Tensor:
    """Return the F1 of predicting the first 1, 2, ... groups of labels as positive and the rest as negative.

    Both arguments are (groups,): each group's summed weight of positive labels, and of all labels.
    """
    denominators = (total_weights.cumsum(0) + positive_weights.sum()).clamp(min=1e-12)
    return 2 * positive_weights.cumsum(0) / denominators


def _compute_top_k_thresholds(scores: Tensor, label_counts: Tensor) -> Tensor:
    """Return the threshold that the top `label_counts` (photos,) scores of each photo exceed: (photos, 1).

    If the scores on both sides of the threshold are equal, neither exceeds it.
    """
    sorted_scores = pad(scores.sort(1, descending=True).values, (0, 1))
    sorted_scores[:, -1] = sorted_scores[:, -2] - 2  # a sentinel, for photos on which every tag applies
    last_applied_indices = label_counts.clamp(max=scores.shape[1])[:, None] - 1
    lowest_applied_scores = sorted_scores.gather(1, last_applied_indices)
    highest_unapplied_scores = sorted_scores.gather(1, last_applied_indices + 1)
    return (lowest_applied_scores + highest_unapplied_scores) / 2
