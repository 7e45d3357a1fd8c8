"""The `searches` command group, which manages saved searches."""

from typing import Annotated

import typer

from tagger_app.cli.common import open_library, print_row
from tagger_app.cli.photos import QUERY_CONTEXT_SETTINGS, join_query_words

app = typer.Typer()
searches_group = typer.Typer(help="Keep queries under a name. `tagger list --saved NAME` runs one.")
app.add_typer(searches_group, name="searches")


@searches_group.command("list")
def list_searches(context: typer.Context) -> None:
    """Print each saved search's name and query."""
    for name, query in open_library(context).saved_searches.list_searches():
        print_row(name, query)


@searches_group.command("save", context_settings=QUERY_CONTEXT_SETTINGS)
def save_search(
    context: typer.Context,
    name: Annotated[str, typer.Argument(metavar="name")],
    query_words: Annotated[list[str], typer.Argument(metavar="QUERY")],
    should_replace: Annotated[
        bool, typer.Option("--replace", help="Overwrite a search of this name.")
    ] = False,
) -> None:
    """Save a query. It also appears in the window's sidebar."""
    open_library(context).search.save_search(name, join_query_words(query_words), replace=should_replace)


@searches_group.command("rename")
def rename_search(
    context: typer.Context,
    old_name: Annotated[str, typer.Argument(metavar="old")],
    new_name: Annotated[str, typer.Argument(metavar="new")],
) -> None:
    """Give a saved search another name."""
    open_library(context).saved_searches.rename_search(old_name, new_name)


@searches_group.command("delete")
def delete_search(context: typer.Context, name: Annotated[str, typer.Argument(metavar="name")]) -> None:
    """Forget a saved search."""
    open_library(context).saved_searches.delete_search(name)
