"""Trains a classifier on a labeled dataset: first the ranker, then the decision model."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from trainer.classifier.backbones import SIGLIP_NAME, Backbone, load_backbone
from trainer.classifier.features import ProgressTracker, extract_features
from trainer.classifier.model import Classifier, TwoStageHead
from trainer.classifier.ranker import (
    EndToEndTask,
    LabeledFeatures,
    LabeledImages,
    Ranker,
    RankerFit,
    compute_out_of_fold_scores,
    fit_ranker,
)
from trainer.classifier.rules import fit_decision_model
from trainer.datasets.dataset import LabeledDataset
from trainer.errors import TrainerError
from trainer.losses import LOSSES, Loss
from trainer.optim.distributed import DistributedContext
from trainer.optim.history import TrainingHistory
from trainer.optim.loop import CheckpointConfig, Recipe, TrainingCallbacks, TrainingLoop
from trainer.storage import compute_fingerprint

# End-to-end training changes the features, so a sample is enough to estimate their initial mean and scale.
_STANDARDIZATION_PHOTO_COUNT = 256
_DEFAULT_RECIPE = Recipe(max_epochs=40, batch_size=128, learning_rate=1e-3, early_stop_epochs=4)


@dataclass(frozen=True)
class ClassifierConfig:
    """The choice of backbone, loss, decision rule and hyperparameters."""

    backbone_name: str = SIGLIP_NAME
    is_pretrained: bool = True
    loss_name: str = "lsep"  # a key of `LOSSES`
    rule: str = "threshold-mlp"  # a key of `RULES`
    recipe: Recipe = _DEFAULT_RECIPE
    learning_rate_factors: tuple[float, ...] = (0.1, 0.3, 1, 3)  # all are tried if the backbone is frozen
    is_end_to_end: bool = False  # whether the backbone is trained too
    # Whether stage 2 is the paper's 50 epochs of SGD on training scores, not L-BFGS on held-out scores.
    uses_paper_stage_2: bool = False

    @property
    def candidate_recipes(self) -> list[Recipe]:
        """`recipe` with its learning rate multiplied by each of `learning_rate_factors`."""
        return [
            replace(self.recipe, learning_rate=self.recipe.learning_rate * factor)
            for factor in self.learning_rate_factors
        ]

    def to_fingerprint_text(self) -> str:
        """Return the text that checkpoint fingerprints hash. Changing it invalidates saved checkpoints."""
        return (
            f"Settings(backbone={self.backbone_name!r}, pretrained={self.is_pretrained}, "
            f"loss={self.loss_name!r}, rule={self.rule!r}, recipe={self.recipe.to_fingerprint_text()}, "
            f"rate_factors={self.learning_rate_factors}, end_to_end={self.is_end_to_end}, "
            f"papers_stage_2={self.uses_paper_stage_2})"
        )


# The keys are the values of `--preset`.
PRESETS = {
    "frozen": ClassifierConfig(),
    "end-to-end": ClassifierConfig(
        recipe=Recipe(max_epochs=10, batch_size=32, learning_rate=3e-5, early_stop_epochs=3),
        is_end_to_end=True,
    ),
    "paper": ClassifierConfig(
        backbone_name="vgg16.tv_in1k",
        recipe=Recipe(max_epochs=10, batch_size=32, learning_rate=1e-3, optimizer="sgd", weight_decay=5e-5),
        is_end_to_end=True,
        uses_paper_stage_2=True,
    ),
}


@dataclass(frozen=True)
class Workspace:
    """Where a run keeps its intermediate files, and how it reports progress."""

    cache_directory: Path | None = None  # for a frozen backbone's features
    checkpoint_path: Path | None = None  # for end-to-end training
    track_progress: ProgressTracker = iter
    callbacks: TrainingCallbacks | None = None


def fit_classifier(
    dataset: LabeledDataset, config: ClassifierConfig, workspace: Workspace
) -> Classifier | None:
    """Train both stages on `dataset`, and return the classifier.

    In distributed end-to-end training, every process but the main one returns None.
    Raises `TrainerError` if the recipe uses early stopping and no epoch improves the validation score.
    """
    torch.manual_seed(config.recipe.seed)
    backbone = load_backbone(config.backbone_name, config.is_pretrained)
    train_rows, validation_rows = dataset.split_training_rows(config.recipe.seed)
    if config.is_end_to_end:
        ranker = _train_end_to_end(dataset, train_rows, validation_rows, backbone, config, workspace)
        if not DistributedContext().is_main:
            return None
        stage_2_rows = train_rows if config.uses_paper_stage_2 else validation_rows
        uncached_workspace = replace(workspace, cache_directory=None)
        stage_2_data = extract_labeled_features(dataset, stage_2_rows, backbone, uncached_workspace)
        scores = ranker(stage_2_data.features)
    else:
        loss = LOSSES[config.loss_name]
        train_data = extract_labeled_features(dataset, train_rows, backbone, workspace)
        validation_data = extract_labeled_features(dataset, validation_rows, backbone, workspace)
        ranker_fit = fit_ranker(train_data, validation_data, loss, config.candidate_recipes)
        _require_improvement(ranker_fit.history)
        ranker = ranker_fit.ranker
        scores, stage_2_data = compute_held_out_scores(train_data, validation_data, loss, ranker_fit)
    sgd_learning_rate = config.recipe.learning_rate if config.uses_paper_stage_2 else None
    head = fit_stage_2(ranker, config.rule, scores, stage_2_data, sgd_learning_rate)
    return Classifier(backbone, head, config.rule, dataset.tags)


def extract_labeled_features(
    dataset: LabeledDataset, rows: Tensor, backbone: Backbone, workspace: Workspace
) -> LabeledFeatures:
    """Return the features and labels of the photos at the indices `rows`."""
    paths = dataset.get_paths(rows)
    features = extract_features(backbone, paths, workspace.cache_directory, workspace.track_progress)
    return LabeledFeatures(features, dataset.targets[rows], dataset.weights[rows])


def compute_held_out_scores(
    train_data: LabeledFeatures, validation_data: LabeledFeatures, loss: Loss, ranker_fit: RankerFit
) -> tuple[Tensor, LabeledFeatures]:
    """Return held-out scores for the training and validation photos, and their data in the same order.

    Stage 2 needs scores like those of new photos. On its own training photos, a ranker separates positive
    from negative labels far better than that.
    """
    train_scores = compute_out_of_fold_scores(train_data, loss, ranker_fit)
    validation_scores = ranker_fit.ranker(validation_data.features)
    combined_data = LabeledFeatures(
        features=torch.cat([train_data.features, validation_data.features]),
        targets=torch.cat([train_data.targets, validation_data.targets]),
        weights=torch.cat([train_data.weights, validation_data.weights]),
    )
    return torch.cat([train_scores, validation_scores]), combined_data


def fit_stage_2(
    ranker: Ranker, rule: str, scores: Tensor, data: LabeledFeatures, sgd_learning_rate: float | None = None
) -> TwoStageHead:
    """Fit the decision model named `rule` to `scores` for `data`, and return it combined with `ranker`."""
    standardized_data = data._replace(features=ranker.standardize_features(data.features))
    decision_model = fit_decision_model(rule, scores.detach(), standardized_data, sgd_learning_rate)
    return TwoStageHead(ranker, decision_model)


def _train_end_to_end(
    dataset: LabeledDataset,
    train_rows: Tensor,
    validation_rows: Tensor,
    backbone: Backbone,
    config: ClassifierConfig,
    workspace: Workspace,
) -> Ranker:
    """Train `backbone` in place together with a new ranker, and return the ranker on the CPU."""
    train_data = _select_labeled_images(dataset, train_rows)
    validation_data = _select_labeled_images(dataset, validation_rows)
    initial_features = extract_features(backbone, train_data.paths[:_STANDARDIZATION_PHOTO_COUNT])
    ranker = Ranker.from_features(initial_features, len(dataset.tags))
    task = EndToEndTask(backbone, ranker, train_data, validation_data, LOSSES[config.loss_name])
    task.to(DistributedContext().device)

    checkpoint_config = None
    if workspace.checkpoint_path:
        file_versions = [(path, path.stat().st_mtime_ns) for path in train_data.paths + validation_data.paths]
        data_fingerprint = compute_fingerprint(
            [config.to_fingerprint_text(), repr(file_versions), dataset.targets, dataset.weights]
        )
        checkpoint_config = CheckpointConfig(workspace.checkpoint_path, data_fingerprint)
    history = TrainingLoop(task, config.recipe, workspace.callbacks).run(checkpoint_config)
    _require_improvement(history)
    return ranker.cpu()


def _select_labeled_images(dataset: LabeledDataset, rows: Tensor) -> LabeledImages:
    return LabeledImages(dataset.get_paths(rows), dataset.targets[rows], dataset.weights[rows])


def _require_improvement(history: TrainingHistory) -> None:
    """Raise `TrainerError` if training kept the initial weights, because no epoch validated better.

    A run without early stopping always keeps its last epoch, so it passes.
    """
    if history.selected_epoch == 0:
        raise TrainerError(
            "No epoch ranked the validation photos better than an untrained model, so nothing was saved. "
            "The set needs more photos, with both true and false labels."
        )
