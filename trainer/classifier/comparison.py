"""Compares the losses and the decision rules on frozen features, as Li, Song and Luo (2017) do.

A ranker scores every tag, and a decision rule turns those scores into a set of tags. A head is the two
together. Tag-order precision is the average precision of the ranking of the tags within one photo.
"""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import product

import torch
from torch import Tensor

from trainer.classifier.backbones import load_backbone
from trainer.classifier.model import TwoStageHead
from trainer.classifier.pipeline import (
    ClassifierConfig,
    Workspace,
    compute_held_out_scores,
    extract_labeled_features,
    fit_stage_2,
)
from trainer.classifier.ranker import LabeledFeatures, fit_ranker
from trainer.classifier.rules import RULES
from trainer.datasets.dataset import LabeledDataset
from trainer.losses import LOSSES
from trainer.metrics import compute_precision_recall_f1, compute_tag_counts, compute_tag_order_precision

# The fields of `Metrics` in order, then tag-order precision.
_COLUMN_TITLES = ("class P", "class R", "class F1", "P", "R", "F1", "exact", "mAP", "tag order")

# The name of a loss or rule -> for each seed, one value for each of `_COLUMN_TITLES`
type MetricsTable = dict[str, list[list[float]]]


@dataclass
class Comparison:
    """The results on the test split. Every list has one entry per seed."""

    test_data: LabeledFeatures
    # Every loss is evaluated with a global threshold, and every rule with the same ranker.
    metrics_by_loss: MetricsTable = field(default_factory=lambda: defaultdict(list))
    metrics_by_rule: MetricsTable = field(default_factory=lambda: defaultdict(list))
    learning_rates_by_loss: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    heads_by_rule: dict[str, list[TwoStageHead]] = field(default_factory=lambda: defaultdict(list))

    def add_loss_result(self, loss_name: str, head: TwoStageHead, learning_rate: float) -> None:
        """Record the test metrics of `head`, and the learning rate that validation selected for it."""
        self.metrics_by_loss[loss_name].append(self._compute_table_row(head))
        self.learning_rates_by_loss[loss_name].append(learning_rate)

    def add_rule_result(self, rule: str, head: TwoStageHead) -> None:
        """Record `head` and its test metrics."""
        self.metrics_by_rule[rule].append(self._compute_table_row(head))
        self.heads_by_rule[rule].append(head)

    def compute_tag_f1(self, rule: str) -> Tensor:
        """Return each tag's test F1 with `rule`, averaged over seeds: (tags,)."""
        features, targets, weights = self.test_data
        f1_by_seed = []
        for head in self.heads_by_rule[rule]:
            tag_counts = compute_tag_counts(head(features).decisions, targets, weights)
            f1_by_seed.append(compute_precision_recall_f1(tag_counts).f1)
        return torch.stack(f1_by_seed).mean(0)

    def _compute_table_row(self, head: TwoStageHead) -> list[float]:
        """Return the test metrics of `head`, in the order of `_COLUMN_TITLES`."""
        features, targets, weights = self.test_data
        tag_order_precision = compute_tag_order_precision(head(features).margins, targets, weights)
        return [*head.compute_metrics(self.test_data), tag_order_precision]


def compare_losses_and_rules(
    dataset: LabeledDataset, config: ClassifierConfig, seed_count: int, workspace: Workspace
) -> Comparison:
    """Train a ranker with every loss, and fit every rule to the ranker of `config.loss_name`.

    All of it is repeated for `seed_count` seeds, which determine the validation split and the batch order.
    """
    test_rows = dataset.get_split_rows("test")
    torch.manual_seed(0)
    backbone = load_backbone(config.backbone_name, config.is_pretrained)
    all_data = extract_labeled_features(dataset, torch.arange(len(dataset)), backbone, workspace)
    comparison = Comparison(all_data.select_rows(test_rows))
    runs = list(product(range(seed_count), LOSSES))
    for run_index in workspace.track_progress(range(len(runs))):
        seed, loss_name = runs[run_index]
        torch.manual_seed(seed)
        train_rows, validation_rows = dataset.split_training_rows(seed)
        train_data, validation_data = all_data.select_rows(train_rows), all_data.select_rows(validation_rows)
        recipes = [replace(recipe, seed=seed) for recipe in config.candidate_recipes]
        loss = LOSSES[loss_name]
        ranker_fit = fit_ranker(train_data, validation_data, loss, recipes)
        ranker = ranker_fit.ranker

        head = fit_stage_2(ranker, "global-threshold", ranker(validation_data.features), validation_data)
        comparison.add_loss_result(loss_name, head, ranker_fit.recipe.learning_rate)
        if loss_name == config.loss_name:
            scores, stage_2_data = compute_held_out_scores(train_data, validation_data, loss, ranker_fit)
            for rule in RULES:
                comparison.add_rule_result(rule, fit_stage_2(ranker, rule, scores, stage_2_data))
    return comparison


def format_markdown_table(title: str, table: MetricsTable) -> str:
    """Return `table` as Markdown, in percent, with `title` as the heading of its first column."""
    headings = [title, *_COLUMN_TITLES]
    lines = [f"| {' | '.join(headings)} |", "|---" * len(headings) + "|"]
    for name, rows_by_seed in table.items():
        percentages_by_column = 100 * torch.tensor(rows_by_seed).T
        cells = [_format_mean_and_std(percentages) for percentages in percentages_by_column]
        lines.append(f"| {name} | {' | '.join(cells)} |")
    return "\n".join(lines)


def _format_mean_and_std(values: Tensor) -> str:
    """Return the mean of `values`, with their standard deviation if there are several."""
    if len(values) == 1:
        return f"{values.mean():.1f}"
    return f"{values.mean():.1f} ±{values.std():.1f}"
