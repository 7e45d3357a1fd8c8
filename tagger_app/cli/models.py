"""The commands that train and manage models: `train`, `queue` and the `models` group."""

import json
import time
from pathlib import Path
from typing import Annotated

import typer

from tagger_app.cli.common import open_library, print_row, run_pipeline, show_message, show_progress
from tagger_app.jobs.pipeline import Trigger
from tagger_app.jobs.progress import JobControl
from tagger_app.library import Library
from tagger_app.text import format_duration
from tagger_app.worker_api import FinetuneEstimate

app = typer.Typer()
models_group = typer.Typer(help="The history of models, rollback, and training elsewhere.")
app.add_typer(models_group, name="models")


@app.command("train")
def train_model(
    context: typer.Context,
    should_finetune: Annotated[bool, typer.Option("--deep", help="Fine-tune the encoder too.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the outcome as JSON.")] = False,
) -> None:
    """Learn from your corrections and update the suggestions."""
    library = open_library(context)
    if should_finetune:
        _show_estimate(library.estimate_finetune())
    run_training = library.finetune_model if should_finetune else library.retrain_model
    with show_progress() as job_control:
        model_id, outcome = run_training(job_control)
        _reencode_if_needed(library, job_control)
    if as_json:
        json_object = {
            "model": model_id,
            "adopted": outcome.is_adopted,
            "message": outcome.message,
            "figures": outcome.metrics,
        }
        print(json.dumps(json_object))
    else:
        print_row(outcome.message)


def _show_estimate(estimate: FinetuneEstimate) -> None:
    """Tell the user how long fine-tuning will take, and how to enable an unused GPU if there is one."""
    training_time = format_duration(estimate.training_seconds)
    retagging_time = format_duration(estimate.retagging_seconds)
    show_message(
        f"On {estimate.device_name}: about {training_time} to train, then {retagging_time} to re-tag."
    )
    if estimate.advice:
        show_message(estimate.advice)


@app.command("queue")
def print_review_queue(
    context: typer.Context, photo_count: Annotated[int, typer.Option("--count", min=1, max=10_000)] = 20
) -> None:
    """Print the photos whose review would teach the most."""
    library = open_library(context)
    photo_ids = [photo_id for photo_id, _is_random_sample in library.build_review_queue(photo_count)]
    paths_by_photo = library.photos.get_paths(photo_ids)
    for photo_id in photo_ids:
        print_row(paths_by_photo[photo_id])


@models_group.command("list")
def list_models(context: typer.Context) -> None:
    """Print every model. A star marks the one in use."""
    library = open_library(context)
    active_model = library.models.get_active_model()
    for model in library.models.list_models():
        active_marker = "*" if model == active_model else ""
        creation_time = time.strftime("%Y-%m-%d %H:%M", time.localtime(model.created_at))
        print_row(model.id, active_marker, creation_time, model.kind, model.message)


@models_group.command("use")
def activate_model(context: typer.Context, model_id: Annotated[int, typer.Argument(metavar="ID")]) -> None:
    """Go back, or forward, to another model."""
    library = open_library(context)
    library.models.activate_model(model_id)
    run_pipeline(library, Trigger.MODEL)


@models_group.command("export-set")
def export_training_set(
    context: typer.Context, output_directory: Annotated[Path, typer.Argument(metavar="folder")]
) -> None:
    """Write the training set into a new folder, to fine-tune on another machine."""
    with show_progress() as job_control:
        open_library(context).export_training_set(output_directory, job_control)


@models_group.command("import")
def import_model(
    context: typer.Context, source_directory: Annotated[Path, typer.Argument(metavar="folder")]
) -> None:
    """Judge a model that was fine-tuned elsewhere, and adopt it if it is better."""
    library = open_library(context)
    with show_progress() as job_control:
        training_run = library.import_model(source_directory, job_control)
        _reencode_if_needed(library, job_control)
    print_row(training_run.outcome.message)


def _reencode_if_needed(library: Library, job_control: JobControl) -> None:
    """Re-encode the library if the active model has a new encoder, which cannot serve until that is done."""
    if library.models.get_active_model() != library.models.get_serving_model():
        library.run_pending_work(job_control, Trigger.MODEL)
