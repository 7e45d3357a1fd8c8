"""The global options, and the command that opens the window: `tagger [FOLDER]`, short for `tagger open`."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

app = typer.Typer()


class DirectoryArgumentGroup(TyperGroup):
    """A command group that runs `open` when its first argument is a path instead of a command name."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        first_argument = args[0]
        if first_argument not in self.commands and _is_path_argument(first_argument):
            args = ["open", *args]
        return super().resolve_command(ctx, args)


def _is_path_argument(argument: str) -> bool:
    """Return whether `argument` contains a path separator or names an existing file or directory."""
    return os.sep in argument or "/" in argument or Path(argument).exists()


def handle_global_options(
    context: typer.Context,
    catalog_directory: Annotated[
        Path | None,
        typer.Option("--catalog", metavar="DIR", help="The catalog's folder, in place of your default one."),
    ] = None,
) -> None:
    """Tags your photos, and learns from your corrections. `tagger [FOLDER]` opens the window."""
    # Typer calls this before every command, and uses the docstring as the program's help.
    context.obj = catalog_directory
    if context.invoked_subcommand is None:
        open_window(context)


@app.command("open")
def open_window(
    context: typer.Context, directory: Annotated[Path | None, typer.Argument(metavar="folder")] = None
) -> None:
    """Open the window, adding the folder if one is given."""
    from tagger_app.ui.launcher import launch_window  # no other command needs the `ui` package

    catalog_directory = context.obj
    raise typer.Exit(launch_window(catalog_directory, directory))
