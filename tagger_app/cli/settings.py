"""The commands that maintain a catalog: `settings` and `restore`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from tagger_app.cli.common import YesOption, open_library, run_pipeline, show_message
from tagger_app.jobs.pipeline import Trigger
from tagger_app.library import restore_catalog

app = typer.Typer()


@app.command("settings")
def update_settings(
    context: typer.Context,
    model_directory: Annotated[
        str | None,
        typer.Option(
            "--model-folder", metavar="DIR", help='A local copy of the base model; "" for the download.'
        ),
    ] = None,
    use_full_precision: Annotated[
        bool | None, typer.Option("--full-precision/--fast", help="How new photos are encoded on a CPU.")
    ] = None,
    should_sync_sidecars: Annotated[
        bool | None,
        typer.Option(
            "--sync-sidecars/--no-sync-sidecars",
            help="Write confirmed tags to XMP sidecars after every edit.",
        ),
    ] = None,
    use_lightroom_sidecars: Annotated[
        bool | None,
        typer.Option(
            "--lightroom-sidecars/--no-lightroom-sidecars",
            help="Call new sidecars a.xmp, as Lightroom does, not a.jpg.xmp.",
        ),
    ] = None,
) -> None:
    """Change the catalog's settings, and print them."""
    library = open_library(context)
    # None means that the option was not given.
    values_by_field: dict[str, str | bool | None] = {
        "use_full_precision": use_full_precision,
        "should_sync_sidecars": should_sync_sidecars,
        "use_lightroom_sidecars": use_lightroom_sidecars,
    }
    if model_directory:
        library.set_model_directory(Path(model_directory))  # validates the directory first
    elif model_directory == "":
        values_by_field["model_directory"] = ""
    changes = {field: value for field, value in values_by_field.items() if value is not None}
    if changes:
        library.settings.update(**changes)
    if should_sync_sidecars:
        run_pipeline(library, Trigger.ANNOTATIONS)
    print(json.dumps(library.settings.load().to_stored_dict(), indent=2))


@app.command("restore")
def restore_backup(context: typer.Context, skip_confirmation: YesOption = False) -> None:
    """Put the newest sound backup in the place of a damaged catalog. Close the window first."""
    if not skip_confirmation:
        typer.confirm(
            "Go back to the latest backup? The present database is kept aside.", abort=True, err=True
        )
    catalog_directory = context.obj
    backup_path = restore_catalog(catalog_directory)
    show_message(f"Restored {backup_path}")
