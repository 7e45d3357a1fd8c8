"""What the commands share: opening the library, messages, progress, and the follow-up to an edit."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from tagger_app.errors import TaggerError
from tagger_app.jobs.pipeline import Trigger
from tagger_app.jobs.progress import EtaEstimator, JobControl, format_progress
from tagger_app.library import Library
from tagger_app.text import escape_control_characters
from tagger_app.worker_api import Progress, ProgressCallback

YesOption = Annotated[bool, typer.Option("--yes", help="Do not ask.")]


def open_library(context: typer.Context) -> Library:
    """Open the catalog that `--catalog` selects. It is closed when the command ends."""
    return context.with_resource(Library(context.obj))


def show_message(*lines: str) -> None:
    """Print each of `lines` on standard error, with its control characters escaped."""
    for line in lines:
        print(escape_control_characters(line), file=sys.stderr)


def format_row(*columns: object) -> str:
    """Return one line of results: `columns` with their control characters escaped, separated by tabs."""
    return "\t".join(escape_control_characters(str(column)) for column in columns) + "\n"


def print_row(*columns: object) -> None:
    """Print `columns` on standard output, as `format_row` formats them."""
    print(format_row(*columns), end="")


@contextmanager
def show_progress() -> Iterator[JobControl]:
    """Yield a `JobControl` that shows progress: as a live line on a terminal, or else one line per stage."""
    if not sys.stderr.isatty():
        yield JobControl(_create_stage_printer())
        return

    from rich.console import Console  # imported late, as piped commands never need it
    from rich.text import Text

    console = Console(stderr=True)
    eta_estimator = EtaEstimator()
    with console.status("") as status:

        def on_progress(progress: Progress) -> None:
            if progress.notice:
                console.print(Text(escape_control_characters(progress.notice)))
            if progress.stage:
                seconds_left = eta_estimator.estimate_seconds_left(progress)
                status.update(Text(escape_control_characters(format_progress(progress, seconds_left))))

        yield JobControl(on_progress)


def _create_stage_printer() -> ProgressCallback:
    """Return a progress callback that prints each distinct stage and notice once."""
    printed_lines: set[str] = set()

    def on_progress(progress: Progress) -> None:
        stage_line = f"{progress.stage}..." if progress.stage else ""
        for line in (stage_line, progress.notice):
            if line and line not in printed_lines:
                printed_lines.add(line)
                show_message(line)

    return on_progress


def run_pipeline(library: Library, trigger: Trigger) -> None:
    """Run the pending work that follows from the change `trigger`, showing its progress."""
    with show_progress() as job_control:
        library.run_pending_work(job_control, trigger)


def refresh_after_edit(library: Library) -> None:
    """Update the sidecars and suggestions after a committed edit. A failure is printed, not raised.

    A failing exit code would suggest that the edit failed, and a user who then repeated `undo` would undo
    two edits.
    """
    try:
        run_pipeline(library, Trigger.EDIT)
    except (TaggerError, OSError) as error:
        show_message(f"The change is saved, but the suggestions or sidecars are not up to date: {error}")
