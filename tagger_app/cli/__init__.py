"""The command line. Results go to standard output, and messages and progress to standard error.

Command, argument and option names are explicit strings, because scripts depend on them. The docstring of a
command is its `--help` text, so it is written for the user.
"""

import os
import re
import sys

import typer

from tagger_app import logs
from tagger_app.cli import annotations, gui, import_export, models, photos, roots, searches, settings, tags
from tagger_app.cli.common import show_message
from tagger_app.errors import TaggerError

INTERRUPTED_EXIT_CODE = 130  # Typer returns this after Ctrl+C

app = typer.Typer(
    cls=gui.DirectoryArgumentGroup,
    callback=gui.handle_global_options,
    invoke_without_command=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command_module in (gui, roots, photos, searches, annotations, tags, import_export, models, settings):
    app.add_typer(command_module.app)


def main() -> None:
    """Run the command in `sys.argv` and exit. An expected error is printed as one line, with no traceback."""
    _configure_standard_streams()
    try:
        logs.configure_logging()
        exit_code = app(_get_arguments(), prog_name="tagger", standalone_mode=False)
        if exit_code == INTERRUPTED_EXIT_CODE:
            show_message("Stopped.")
        sys.exit(exit_code)
    except typer.Abort:
        show_message("Stopped.")
        sys.exit(1)
    except typer.TyperException as error:
        show_message(f"tagger: {error.format_message()}")
        sys.exit(error.exit_code)
    except (TaggerError, OSError) as error:
        show_message(f"tagger: {error}")
        sys.exit(1)


def _get_arguments() -> list[str]:
    """Return the command's arguments, with a leading `~` expanded on Windows, whose shells leave it.

    If Typer read `sys.argv` itself, on Windows it would take `photo[1].jpg` for a pattern for `photo1.jpg`.
    """
    if sys.platform == "win32":
        home_directory = os.path.expanduser("~")  # noqa: PTH111 (never raises)
        return [re.sub(r"^~(?=$|[/\\])", lambda _: home_directory, argument) for argument in sys.argv[1:]]
    return sys.argv[1:]


def _configure_standard_streams() -> None:
    """Write UTF-8 in any locale. A path's undecodable bytes are kept on stdout and escaped on stderr."""
    for stream, error_handler in (sys.stdout, "surrogateescape"), (sys.stderr, "backslashreplace"):
        if stream:  # None in a process without a console
            stream.reconfigure(encoding="utf-8", errors=error_handler)  # type: ignore[union-attr]
