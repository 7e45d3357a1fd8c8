"""The commands that annotate photos and step through the undo history: `correct`, `undo` and `redo`."""

from pathlib import Path
from typing import Annotated

import typer

from tagger_app.cli.common import open_library, refresh_after_edit, show_message, show_progress
from tagger_app.errors import TaggerError
from tagger_app.text import format_not_reviewed_notice

app = typer.Typer()


@app.command("correct")
def annotate_photos(
    context: typer.Context,
    photo_paths: Annotated[list[Path], typer.Argument(metavar="PHOTO...")],
    tags_to_confirm: Annotated[
        list[str] | None, typer.Option("--add", metavar="TAG", help="Confirm a tag, new or known.")
    ] = None,
    tags_to_reject: Annotated[
        list[str] | None, typer.Option("--remove", metavar="TAG", help="Reject a tag.")
    ] = None,
    mark_reviewed: Annotated[bool, typer.Option("--reviewed", help="The rest looks right.")] = False,
) -> None:
    """Confirm or reject tags on photos."""
    if not (tags_to_confirm or tags_to_reject or mark_reviewed):
        raise TaggerError("Say what to change, with --add, --remove or --reviewed.")
    library = open_library(context)
    with show_progress() as job_control:
        library.refresh_paths(photo_paths, job_control)
    photo_ids = set(library.photos.get_ids_by_paths(photo_paths))
    not_reviewed_count = library.annotations.annotate_photos(
        photo_ids, tags_to_confirm or [], tags_to_reject or [], mark_reviewed=mark_reviewed
    )
    if not_reviewed_count:
        show_message(format_not_reviewed_notice(not_reviewed_count))
    refresh_after_edit(library)


@app.command("undo")
def undo_edit(context: typer.Context) -> None:
    """Take back the last edit."""
    library = open_library(context)
    step = library.undo_history.undo()
    show_message(f"Undone: {step.label}")
    refresh_after_edit(library)


@app.command("redo")
def redo_edit(context: typer.Context) -> None:
    """Make the last undone edit again."""
    library = open_library(context)
    step = library.undo_history.redo()
    show_message(f"Redone: {step.label}")
    refresh_after_edit(library)
