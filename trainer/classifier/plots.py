"""The charts that `python -m trainer compare` saves."""

from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from trainer.classifier.comparison import Comparison

_MAX_PLOTTED_TAGS = 30
_FIGURE_SIZE_INCHES = (9, 4)
_RULE_MARKERS = "v^sDo"  # one Matplotlib marker for each decision rule
# Otherwise Matplotlib parses a tag name with two dollar signs as a formula.
_PLAIN_TEXT_RC_PARAMS: Any = {"text.parse_math": False}


@matplotlib.rc_context(_PLAIN_TEXT_RC_PARAMS)
def plot_tag_f1(comparison: Comparison, tags: list[str], output_path: Path) -> None:
    """Save a chart of the test F1 of the most frequent tags under each decision rule."""
    positive_counts = comparison.test_data.targets.sum(0)
    columns = positive_counts.argsort(descending=True, stable=True)[:_MAX_PLOTTED_TAGS]
    tag_names = [tags[column] for column in columns]

    figure = Figure(_FIGURE_SIZE_INCHES, layout="constrained")
    axes = figure.subplots()
    for rule, marker in zip(comparison.heads_by_rule, _RULE_MARKERS, strict=True):
        f1_percentages = 100 * comparison.compute_tag_f1(rule)[columns]
        axes.plot(tag_names, f1_percentages, marker, label=rule, fillstyle="none")
    axes.set_xticks(range(len(tag_names)), tag_names, rotation=45, horizontalalignment="right")
    axes.set(ylabel="F1 on the test split", xlabel="Tags, the commonest first")
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper center", ncols=len(comparison.heads_by_rule), frameon=False)
    figure.savefig(output_path)


@matplotlib.rc_context(_PLAIN_TEXT_RC_PARAMS)
def plot_thresholds(
    comparison: Comparison, tags: list[str], test_paths: list[Path], output_path: Path
) -> None:
    """Save a chart of the top scores and their learned thresholds for the test photo with the most labels.

    It shows the first seed's "threshold-mlp" model. `test_paths` are the images of the test split.
    """
    features, targets, _ = comparison.test_data
    row = int(targets.sum(1).argmax())
    head = comparison.heads_by_rule["threshold-mlp"][0]
    output = head(features[[row]])
    columns = output.scores[0].argsort(descending=True)[:_MAX_PLOTTED_TAGS]
    scores, thresholds = output.scores[0, columns].numpy(), output.thresholds[0, columns].numpy()
    is_positive = targets[row, columns].bool().numpy()
    x = np.arange(len(columns))

    figure = Figure(_FIGURE_SIZE_INCHES, layout="constrained")
    axes = figure.subplots()
    axes.bar(x[is_positive], scores[is_positive], color="tab:green", hatch="//", label="score of a true tag")
    axes.bar(x[~is_positive], scores[~is_positive], color="lightgray", label="score of a false tag")
    axes.plot(x, thresholds, "k_", markersize=16, markeredgewidth=2, label="threshold")
    axes.set_xticks(x, [tags[column] for column in columns], rotation=45, horizontalalignment="right")
    axes.set(title=test_paths[row].name)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(output_path)
