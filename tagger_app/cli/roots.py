"""The commands that manage root directories: `scan`, `forget-missing` and the `folders` group."""

from pathlib import Path
from typing import Annotated

import typer

from tagger_app.catalog.photos.store import PhotoFilter
from tagger_app.catalog.search.filters import PhotoView
from tagger_app.cli.common import YesOption, open_library, print_row, show_message, show_progress
from tagger_app.errors import ModelMissingError, TaggerError
from tagger_app.jobs.pipeline import Trigger
from tagger_app.jobs.progress import JobControl
from tagger_app.library import Library
from tagger_app.text import format_count

app = typer.Typer()
roots_group = typer.Typer(help="List or remove the library's folders.")
app.add_typer(roots_group, name="folders")


@app.command("scan")
def scan_roots(
    context: typer.Context,
    directories: Annotated[list[Path] | None, typer.Argument(metavar="[FOLDER]...")] = None,
    should_tag: Annotated[
        bool, typer.Option("--tagging/--no-tagging", help="Without tagging, no model is needed.")
    ] = True,
) -> None:
    """Add folders (by default, rescan the known ones), import their keywords and tag their photos."""
    library = open_library(context)
    if directories:
        roots = [library.roots.add_root(directory) for directory in directories]
    else:
        roots = library.roots.list_roots()
    if not roots:
        raise TaggerError("The library has no folders yet. Name one: tagger scan FOLDER")

    model_error = None  # raised last, so that the photos are still read when the model is unavailable
    with show_progress() as job_control:
        library.scan_roots(roots, job_control)
        if should_tag:
            try:
                _ensure_base_model(library, job_control)
            except ModelMissingError as error:
                model_error = error
        library.run_pending_work(job_control, Trigger.FILES, use_model=should_tag and model_error is None)

    for path, error_message in library.list_unreadable_files():
        show_message(f"Cannot read {path}: {error_message}")
    photo_count = len(library.photos.list_ids(PhotoFilter(PhotoView.ALL)))
    show_message(f"{format_count(photo_count, 'photo')} in the library.")
    if model_error:
        raise model_error


def _ensure_base_model(library: Library, job_control: JobControl) -> None:
    """Download the base model if it is missing.

    Raises `ModelMissingError` if the download fails, or if the settings name an invalid model directory.
    """
    missing_reason = library.get_missing_model_reason()
    if not missing_reason:
        return
    if library.settings.load().model_directory:
        raise ModelMissingError(missing_reason)
    library.download_model(job_control)


@roots_group.command("list")
def list_roots(context: typer.Context) -> None:
    """Print each folder, and whether it is offline."""
    for root in open_library(context).roots.list_roots():
        print_row(root.path, *["offline"] if root.is_offline else [])


@roots_group.command("remove")
def remove_root(
    context: typer.Context,
    directory: Annotated[Path, typer.Argument(metavar="folder")],
    skip_confirmation: YesOption = False,
) -> None:
    """Take a folder out of the library. Its verdicts are kept until forget-missing, and no file changes."""
    library = open_library(context)
    root = library.roots.get_root(directory)
    impact = library.roots.get_removal_impact(root)
    if not skip_confirmation:
        question = f"Take {format_count(impact.photo_count, 'photo')} out of the library?"
        typer.confirm(f"{question} Their verdicts are kept.", abort=True, err=True)
    library.roots.remove_root(root)
    if impact.annotation_count:
        show_message(
            f"Kept {format_count(impact.annotation_count, 'verdict')}, in case the photos come back. "
            "To erase them: tagger forget-missing"
        )


@app.command("forget-missing")
def forget_missing_photos(
    context: typer.Context,
    drive_directory: Annotated[
        Path | None,
        typer.Option(
            "--drive",
            metavar="FOLDER",
            help="Instead, forget a drive that was at FOLDER and is gone for good.",
        ),
    ] = None,
    skip_confirmation: YesOption = False,
) -> None:
    """Look for the missing photos once more, then forget them and their verdicts. Offline photos stay."""
    library = open_library(context)
    with show_progress() as job_control:
        plan = library.prepare_forget(job_control, drive_directory)
    if plan.impact.photo_count and not skip_confirmation:
        photos = format_count(plan.impact.photo_count, "photo")
        annotations = format_count(plan.impact.annotation_count, "verdict")
        typer.confirm(f"Forget {photos} and {annotations}? This cannot be undone.", abort=True, err=True)
    photo_count = library.forget_photos(plan)
    show_message(
        f"Forgot {format_count(photo_count, 'offline photo' if drive_directory else 'missing photo')}."
    )
