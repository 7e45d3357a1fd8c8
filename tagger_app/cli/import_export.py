"""The commands that exchange annotations with other programs: `import` and `export`."""

from pathlib import Path
from typing import Annotated

import typer

from tagger_app.cli.common import open_library, refresh_after_edit, show_message, show_progress
from tagger_app.errors import TaggerError
from tagger_app.text import format_count

app = typer.Typer()


@app.command("import")
def import_csv(
    context: typer.Context,
    csv_path: Annotated[Path, typer.Argument(metavar="FILE.csv")],
    encoding: Annotated[
        str | None,
        typer.Option(
            "--encoding", metavar="NAME", help="The file's code page, such as cp1252, if it is not UTF-8."
        ),
    ] = None,
) -> None:
    """Apply many verdicts as one undo step. The columns are path, tag and verdict (yes, no or reviewed)."""
    library = open_library(context)
    with show_progress() as job_control:
        summary = library.import_csv(csv_path, encoding, job_control)
    show_message(summary.message)
    refresh_after_edit(library)


@app.command("export")
def export_annotations(
    context: typer.Context,
    write_xmp: Annotated[bool, typer.Option("--xmp", help="Write confirmed tags to XMP sidecars.")] = False,
    include_suggestions: Annotated[
        bool, typer.Option("--suggestions", help="Put suggestions in the sidecars too.")
    ] = False,
    embed_in_files: Annotated[
        bool, typer.Option("--embed", help="Also write confirmed tags into the photo files, with ExifTool.")
    ] = False,
    csv_path: Annotated[
        Path | None, typer.Option("--csv", metavar="FILE", help="Write every verdict, for `import`.")
    ] = None,
) -> None:
    """Write tags for other programs, or all verdicts for safe keeping."""
    has_xmp_options = include_suggestions or embed_in_files
    if not write_xmp and (has_xmp_options or not csv_path):
        raise TaggerError("Say what to write: --csv FILE, or --xmp (which --suggestions and --embed need).")
    library = open_library(context)
    if csv_path:
        annotation_count = library.csv_transfer.export_csv(csv_path)
        show_message(f"Wrote {format_count(annotation_count, 'verdict')}.")
    if write_xmp:
        with show_progress() as job_control:
            result = library.export_xmp(
                job_control, include_suggestions=include_suggestions, embed_in_files=embed_in_files
            )
        show_message(*result.error_lines, result.message)
        if result.errors_by_path:
            raise typer.Exit(1)
