"""Stage 1: the ranker, which scores every tag, trained on frozen features or together with its backbone."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import batched
from pathlib import Path
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from trainer.classifier.backbones import Backbone
from trainer.datasets.images import load_pixels
from trainer.losses import Loss
from trainer.metrics import compute_ranking_quality
from trainer.optim.augmentation import augment_images
from trainer.optim.history import TrainingHistory
from trainer.optim.loop import Recipe, TrainingLoop, TrainingTask

_FOLD_COUNT = 4


class Ranker(nn.Module):
    """A linear layer on a backbone's standardized features. Its weights start at zero."""

    # These names are keys in the saved weights.
    centre: Tensor  # (width,): the mean of the features
    scale: Tensor  # one standard deviation for all features

    def __init__(self, feature_width: int, tag_count: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(feature_width))
        self.register_buffer("scale", torch.ones(()))
        self.linear = nn.Linear(feature_width, tag_count)
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    @classmethod
    def from_features(cls, features: Tensor, tag_count: int) -> Self:
        """Return an untrained ranker that standardizes (photos, width) `features` to unit variance.

        After standardization, the same learning rates suit every backbone.
        """
        ranker = cls(features.shape[1], tag_count)
        ranker.centre = features.mean(0)
        ranker.scale = (features - ranker.centre).std().clamp(min=1e-6)
        return ranker

    def standardize_features(self, features: Tensor) -> Tensor:
        """Subtract the stored mean from `features`, and divide by the stored standard deviation."""
        return (features - self.centre) / self.scale

    def forward(self, features: Tensor) -> Tensor:
        """Return the (photos, tags) scores for (photos, width) `features`."""
        return self.linear(self.standardize_features(features))


class LabeledFeatures(NamedTuple):
    """A backbone's features for some photos, with their labels."""

    features: Tensor  # (photos, width)
    targets: Tensor  # (photos, tags), 0 or 1
    weights: Tensor  # (photos, tags), 0 for an unknown label

    def select_rows(self, rows: Tensor) -> "LabeledFeatures":
        """Return the photos at `rows`, which are indices or a mask."""
        return LabeledFeatures(self.features[rows], self.targets[rows], self.weights[rows])


class LabeledImages(NamedTuple):
    """Image files with their labels."""

    paths: list[Path]
    targets: Tensor  # (photos, tags), 0 or 1
    weights: Tensor  # (photos, tags), 0 for an unknown label


class RankerFit(NamedTuple):
    """A trained ranker, with the recipe and the history of its training."""

    ranker: Ranker
    recipe: Recipe
    history: TrainingHistory


class FrozenBackboneTask(TrainingTask):
    """Trains a new ranker on precomputed features."""

    def __init__(self, train_data: LabeledFeatures, validation_data: LabeledFeatures, loss: Loss) -> None:
        super().__init__()
        self.ranker = Ranker.from_features(train_data.features, tag_count=train_data.targets.shape[1])
        self.train_data = train_data
        self.validation_data = validation_data
        self.loss_function = loss
        self.photo_count = len(train_data.targets)

    def compute_loss(self, rows: Tensor, noise: Tensor) -> Tensor:
        """Return the loss on the training photos at `rows`. Features are not augmented."""
        features, targets, weights = self.train_data.select_rows(rows)
        return self.loss_function(self.ranker(features), targets, weights)

    def compute_validation_score(self) -> float:
        """Return the mean of mAP per tag and mAP per photo, on the validation photos."""
        features, targets, weights = self.validation_data
        return compute_ranking_quality(self.ranker(features), targets, weights)


class EndToEndTask(TrainingTask):
    """Trains the backbone and the ranker together on augmented images, as Li, Song and Luo (2017) do."""

    def __init__(
        self,
        backbone: Backbone,
        ranker: Ranker,
        train_data: LabeledImages,
        validation_data: LabeledImages,
        loss: Loss,
    ) -> None:
        super().__init__()
        self.backbone = backbone
        self.ranker = ranker
        self.train_data = train_data
        self.validation_data = validation_data
        self.loss_function = loss
        self.photo_count = len(train_data.paths)

    def compute_loss(self, rows: Tensor, noise: Tensor) -> Tensor:
        """Decode the training images at `rows`, augment them with `noise`, and return their loss."""
        paths, targets, weights = self.train_data
        pixels = augment_images(self._load_pixels([paths[row] for row in rows]), noise)
        scores = self.ranker(self.backbone(pixels))
        return self.loss_function(scores, targets[rows].to(scores.device), weights[rows].to(scores.device))

    def compute_validation_score(self) -> float:
        """Return the mean of mAP per tag and mAP per photo, on the unaugmented validation images."""
        paths, targets, weights = self.validation_data
        score_batches = [
            self.ranker(self.backbone(self._load_pixels(batch_paths)))
            for batch_paths in batched(paths, self.micro_batch_size)
        ]
        return compute_ranking_quality(torch.cat(score_batches).float().cpu(), targets, weights)

    def _load_pixels(self, paths: Sequence[Path]) -> Tensor:
        """Decode `paths` at the backbone's input size, onto the ranker's device."""
        return load_pixels(paths, self.backbone.image_size).to(self.ranker.centre.device)


def fit_ranker(
    train_data: LabeledFeatures, validation_data: LabeledFeatures, loss: Loss, recipes: Sequence[Recipe]
) -> RankerFit:
    """Train one ranker with each of `recipes`, and return the one with the best validation score."""

    def fit_with_recipe(recipe: Recipe) -> RankerFit:
        task = FrozenBackboneTask(train_data, validation_data, loss)
        history = TrainingLoop(task, recipe).run()
        return RankerFit(task.ranker, recipe, history)

    return max(map(fit_with_recipe, recipes), key=lambda ranker_fit: ranker_fit.history.selected_score)


def compute_out_of_fold_scores(train_data: LabeledFeatures, loss: Loss, ranker_fit: RankerFit) -> Tensor:
    """Return cross-validated (photos, tags) scores for `train_data`.

    Each fold is scored by a ranker trained on the other folds, with the recipe and the selected number of
    epochs of `ranker_fit`.
    """
    recipe = replace(ranker_fit.recipe, max_epochs=ranker_fit.history.selected_epoch, early_stop_epochs=None)
    scores = torch.empty_like(train_data.targets)
    fold_indices = torch.arange(len(scores)) % _FOLD_COUNT
    for fold_index in fold_indices.unique():
        is_held_out = fold_indices == fold_index
        held_out_data = train_data.select_rows(is_held_out)
        ranker = fit_ranker(train_data.select_rows(~is_held_out), held_out_data, loss, [recipe]).ranker
        scores[is_held_out] = ranker(held_out_data.features).detach()
    return scores
