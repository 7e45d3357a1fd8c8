"""The commands of `python -m trainer`. Results go to standard output, and progress to standard error.

The docstring of each command is its help text.
"""

import json
import os
import shutil
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.progress import track

from trainer.classifier.backbones import download_standard_model
from trainer.classifier.comparison import compare_losses_and_rules, format_markdown_table
from trainer.classifier.features import extract_features
from trainer.classifier.model import METADATA_FILENAME, Classifier
from trainer.classifier.pipeline import (
    PRESETS,
    ClassifierConfig,
    Workspace,
    extract_labeled_features,
    fit_classifier,
)
from trainer.classifier.rules import RULES
from trainer.datasets.loaders import load_dataset
from trainer.directories import get_cache_directory
from trainer.errors import TrainerError
from trainer.finetune.dataset import FinetuneDataset
from trainer.finetune.manifest import MANIFEST_FILENAME
from trainer.finetune.runner import finetune_encoder, select_plan
from trainer.losses import LOSSES
from trainer.metrics import Metrics
from trainer.optim.distributed import DistributedContext, leave_process_group
from trainer.optim.history import EpochResult
from trainer.optim.loop import TrainingCallbacks
from trainer.terminal import escape_control_characters, get_arguments

app = typer.Typer(
    help="Multi-label image classification with LSEP and learned thresholds (Li, Song and Luo, 2017).",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _create_choice_option(flag: str, choices: Iterable[str], description: str) -> Any:
    """Return a Typer option named `flag` that accepts only `choices`, and lists them in its help text."""
    valid_values = list(choices)
    listing = ", ".join(valid_values)

    def parse_choice(value: str) -> str:
        if value not in valid_values:
            raise typer.BadParameter(f"choose one of {listing}")
        return value

    return typer.Option(flag, parser=parse_choice, metavar="NAME", help=f"{description} One of: {listing}.")


DatasetArgument = Annotated[
    Path, typer.Argument(metavar="data", help="A CSV file, or a folder: labels.csv, VOC, COCO or NUS-WIDE.")
]
ModelArgument = Annotated[Path, typer.Argument(metavar="model", help="The folder that `fit` wrote.")]
BackboneOption = Annotated[
    str | None, typer.Option("--backbone", help="siglip2, a SigLIP 2 folder, or any timm model.")
]
PretrainedOption = Annotated[
    bool, typer.Option("--pretrained/--no-pretrained", help="Random weights need no download.")
]
CacheOption = Annotated[
    Path, typer.Option("--cache", help="Where frozen features are kept.", show_default=False)
]
SkipMissingOption = Annotated[
    bool, typer.Option("--skip-missing", help="Leave out photos whose file is missing.")
]
EncodingOption = Annotated[
    str | None,
    typer.Option("--encoding", metavar="NAME", help="The CSV file's code page, if it is not UTF-8."),
]
EpochsOption = Annotated[int | None, typer.Option("--epochs", min=1, help="At most this many, in stage 1.")]
BatchSizeOption = Annotated[int | None, typer.Option("--batch", min=1)]

_DEFAULT_CACHE_DIRECTORY = get_cache_directory() / "features"
_DEFAULT_CHART_DIRECTORY = Path("comparison")


@app.command("fit")
def fit_model(
    dataset_path: DatasetArgument,
    output_directory: Annotated[
        Path,
        typer.Argument(metavar="out", help="A folder for the model. An interrupted run resumes from it."),
    ],
    preset: Annotated[
        str, _create_choice_option("--preset", PRESETS, "What the other options start from.")
    ] = "frozen",
    backbone_name: BackboneOption = None,
    is_pretrained: PretrainedOption = True,
    loss_name: Annotated[str, _create_choice_option("--loss", LOSSES, "Stage 1.")] = "lsep",
    rule: Annotated[str, _create_choice_option("--rule", RULES, "Stage 2.")] = "threshold-mlp",
    max_epochs: EpochsOption = None,
    batch_size: BatchSizeOption = None,
    learning_rate: Annotated[
        float | None,
        typer.Option("--learning-rate", min=0, help="By default, several are tried on a frozen backbone."),
    ] = None,
    seed: Annotated[int, typer.Option("--seed")] = 0,
    cache_directory: CacheOption = _DEFAULT_CACHE_DIRECTORY,
    skip_missing: SkipMissingOption = False,
    encoding: EncodingOption = None,
) -> None:
    """Train the ranker, then the decision model."""
    if (output_directory / METADATA_FILENAME).exists():
        raise TrainerError(f"{output_directory} already holds a model. Choose another folder.")
    preset_config = PRESETS[preset]
    recipe = _override_fields(
        preset_config.recipe,
        max_epochs=max_epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        seed=seed,
    )
    config = _override_fields(
        preset_config,
        backbone_name=backbone_name,
        is_pretrained=is_pretrained,
        loss_name=loss_name,
        rule=rule,
        recipe=recipe,
        learning_rate_factors=(1,) if learning_rate else None,
    )
    dataset = load_dataset(dataset_path, skip_missing=skip_missing, encoding=encoding)
    output_directory.mkdir(parents=True, exist_ok=True)
    checkpoint_path = output_directory / "checkpoint.safetensors"
    workspace = Workspace(cache_directory, checkpoint_path, _track_progress, _create_printing_callbacks())
    classifier = fit_classifier(dataset, config, workspace)
    if classifier and DistributedContext().is_main:
        classifier.save(output_directory)
        checkpoint_path.unlink(missing_ok=True)
        _print_status(f"Saved a model of {len(dataset.tags)} tags in {output_directory}.")


@app.command("evaluate")
def evaluate_model(
    model_directory: ModelArgument,
    dataset_path: DatasetArgument,
    split: Annotated[
        str, _create_choice_option("--split", ("train", "val", "test"), "The photos to use.")
    ] = "test",
    cache_directory: CacheOption = _DEFAULT_CACHE_DIRECTORY,
    skip_missing: SkipMissingOption = False,
    encoding: EncodingOption = None,
) -> None:
    """Print precision, recall, F1, exact match and mAP, in percent, as JSON."""
    classifier = Classifier.load(model_directory)
    dataset = load_dataset(dataset_path, classifier.tags, skip_missing, encoding)
    workspace = Workspace(cache_directory, track_progress=_track_progress)
    data = extract_labeled_features(dataset, dataset.get_split_rows(split), classifier.backbone, workspace)
    if not (data.targets * data.weights).any():
        raise TrainerError(f"No photo in the {split} split has one of the model's tags.")
    print(_format_metrics(classifier.stages.compute_metrics(data), photo_count=len(data.targets)))


@app.command("predict")
def predict_tags(
    model_directory: ModelArgument,
    image_paths: Annotated[list[Path], typer.Argument(metavar="images", help="Image files.")],
    should_list_all: Annotated[
        bool, typer.Option("--all", help="Also list the tags that do not apply.")
    ] = False,
) -> None:
    """Print each image's tags, best first, as one JSON object a line."""
    classifier = Classifier.load(model_directory)
    features = extract_features(classifier.backbone, image_paths, track_progress=_track_progress)
    output = classifier.stages(features)
    for path, scores, thresholds in zip(image_paths, output.scores, output.thresholds, strict=True):
        columns_by_margin = (scores - thresholds).argsort(descending=True)
        tags = [
            {
                "name": classifier.tags[column],
                "score": float(scores[column]),
                "threshold": float(thresholds[column]),
            }
            for column in columns_by_margin
            if should_list_all or scores[column] > thresholds[column]
        ]
        print(json.dumps({"path": str(path), "tags": tags}))


@app.command("compare")
def compare_methods(
    dataset_path: DatasetArgument,
    output_directory: Annotated[
        Path, typer.Option("--out", help="The folder for the two pictures.")
    ] = _DEFAULT_CHART_DIRECTORY,
    backbone_name: BackboneOption = None,
    is_pretrained: PretrainedOption = True,
    seed_count: Annotated[int, typer.Option("--seeds", min=1)] = 3,
    max_epochs: EpochsOption = None,
    cache_directory: CacheOption = _DEFAULT_CACHE_DIRECTORY,
    skip_missing: SkipMissingOption = False,
    encoding: EncodingOption = None,
) -> None:
    """Compare the losses and the decision rules on frozen features, as two Markdown tables."""
    from trainer.classifier import plots  # only this command needs Matplotlib

    dataset = load_dataset(dataset_path, skip_missing=skip_missing, encoding=encoding)
    output_directory.mkdir(parents=True, exist_ok=True)
    default_config = ClassifierConfig()
    recipe = _override_fields(default_config.recipe, max_epochs=max_epochs)
    config = _override_fields(
        default_config, backbone_name=backbone_name, is_pretrained=is_pretrained, recipe=recipe
    )
    workspace = Workspace(cache_directory, track_progress=_track_progress)
    comparison = compare_losses_and_rules(dataset, config, seed_count, workspace)

    print(format_markdown_table("Loss, with a global threshold", comparison.metrics_by_loss), end="\n\n")
    print(format_markdown_table("Decision rule, on LSEP", comparison.metrics_by_rule))
    for loss_name, learning_rates in comparison.learning_rates_by_loss.items():
        listing = ", ".join(f"{learning_rate:g}" for learning_rate in learning_rates)
        _print_status(f"Learning rates chosen for {loss_name}: {listing}")
    plots.plot_tag_f1(comparison, dataset.tags, output_directory / "class-f1.png")
    test_paths = dataset.get_paths(dataset.get_split_rows("test"))
    plots.plot_thresholds(comparison, dataset.tags, test_paths, output_directory / "thresholds.png")


@app.command("tune")
def tune_encoder(
    dataset_directory: Annotated[
        Path, typer.Argument(metavar="training_set", help="The folder that Tagger exported.")
    ],
    output_directory: Annotated[
        Path,
        typer.Argument(metavar="out", help="A folder for the result. An interrupted run resumes from it."),
    ],
    base_directory: Annotated[
        Path | None, typer.Option("--base", help="The SigLIP 2 folder; by default it is fetched.")
    ] = None,
    trainable_block_count: Annotated[
        int | None, typer.Option("--blocks", min=1, help="How many of the last blocks to train.")
    ] = None,
    max_epochs: EpochsOption = None,
    batch_size: BatchSizeOption = None,
    learning_rate: Annotated[float | None, typer.Option("--learning-rate", min=0)] = None,
) -> None:
    """Fine-tune the app's encoder on an exported training set, for Tagger to import."""
    if (output_directory / MANIFEST_FILENAME).exists():
        raise TrainerError(f"{output_directory} already holds a model. Choose another folder.")
    dataset = FinetuneDataset.load(dataset_directory)
    distributed = DistributedContext()
    default_plan = select_plan(distributed.device)
    recipe = _override_fields(
        default_plan.recipe, max_epochs=max_epochs, batch_size=batch_size, learning_rate=learning_rate
    )
    plan = _override_fields(default_plan, trainable_block_count=trainable_block_count, recipe=recipe)
    base_directory = base_directory or download_standard_model()
    checkpoint_directory = output_directory / "checkpoints"
    history = finetune_encoder(
        base_directory, dataset, output_directory, checkpoint_directory, plan, _create_printing_callbacks()
    )
    if distributed.is_main:
        shutil.rmtree(checkpoint_directory)
    if history.selected_epoch == 0:
        raise TrainerError("No epoch did better than the untrained encoder, so nothing was saved.")
    _print_status(f"Saved the encoder of epoch {history.selected_epoch} in {output_directory}.")


def main() -> None:
    """Run the command in `sys.argv`. A `TrainerError` or `OSError` exits with a one-line message."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # huggingface_hub reads it on import, which happens later
    for stream in sys.stdout, sys.stderr:
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(get_arguments(), prog_name="python -m trainer")
    except (TrainerError, OSError) as error:
        sys.exit(escape_control_characters(str(error)))
    finally:
        leave_process_group()


def _override_fields(defaults: Any, **overrides: object) -> Any:
    """Return a copy of the dataclass instance `defaults`, with those `overrides` that are not None."""
    return replace(defaults, **{name: value for name, value in overrides.items() if value is not None})


def _format_metrics(metrics: Metrics, photo_count: int) -> str:
    """Return the JSON that `evaluate` prints, with `metrics` in percent."""
    fractions_by_key = {
        "class_precision": metrics.class_precision,
        "class_recall": metrics.class_recall,
        "class_f1": metrics.class_f1,
        "precision": metrics.precision,
        "recall": metrics.recall,
        "f1": metrics.f1,
        "exact_match": metrics.exact_match,
        "mean_ap": metrics.mean_ap,
    }
    percentages_by_key = {key: round(100 * fraction, 2) for key, fraction in fractions_by_key.items()}
    return json.dumps({"photos": photo_count} | percentages_by_key)


def _print_status(message: str) -> None:
    """Print `message` to standard error, in the main process only."""
    if DistributedContext().is_main:
        print(escape_control_characters(message), file=sys.stderr, flush=True)


def _track_progress(steps: Sequence[int]) -> Iterable[int]:
    """Iterate over `steps`, with a progress bar if standard error is a terminal."""
    console = Console(stderr=True)
    return track(steps, console=console, transient=True, disable=not console.is_terminal)


def _create_printing_callbacks() -> TrainingCallbacks:
    """Return training callbacks that print each epoch's result and each notice."""
    epoch_numbers = count(1)

    def on_epoch(result: EpochResult) -> None:
        loss, score = result.training_loss, result.validation_score
        _print_status(f"Epoch {next(epoch_numbers)}: loss {loss:.4f}, validation {score:.4f}")

    return TrainingCallbacks(on_epoch=on_epoch, on_notice=_print_status)
