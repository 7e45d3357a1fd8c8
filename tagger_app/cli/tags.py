"""The `tags` command group, which lists and edits the tag tree."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from tagger_app.catalog.tags.store import TagStore
from tagger_app.cli.common import open_library, print_row, refresh_after_edit, show_message
from tagger_app.tag_tree import SEPARATOR
from tagger_app.text import format_count

TagArgument = Annotated[str, typer.Argument(metavar="tag")]

app = typer.Typer()
tags_group = typer.Typer(help="List and change tags. `animal|dog` spells a path.")
app.add_typer(tags_group, name="tags")


@contextmanager
def _edit_tag(context: typer.Context, tag_name: str) -> Iterator[tuple[TagStore, int]]:
    """Yield the tag store and the id of `tag_name`. After the edit, update the suggestions and sidecars."""
    library = open_library(context)
    yield library.tags, library.tags.get_tree().resolve_tag(tag_name).id
    refresh_after_edit(library)


@tags_group.command("list")
def list_tags(context: typer.Context) -> None:
    """Print each tag's path, number of photos and synonyms."""
    library = open_library(context)
    tree = library.tags.get_tree()
    photo_counts_by_tag = library.photos.count_by_tag()
    for tag in tree:
        tag_path = SEPARATOR.join(tree.get_path(tag.id))
        synonyms = ", ".join(tag.synonyms.splitlines())
        print_row(tag_path, photo_counts_by_tag.get(tag.id, 0), synonyms)


@tags_group.command("add")
def add_tags(
    context: typer.Context,
    tag_names: Annotated[list[str], typer.Argument(metavar="NAME...")],
    description: Annotated[
        str, typer.Option("--description", help="What to look for, if the name does not say.")
    ] = "",
) -> None:
    """Make new tags and suggest them on the whole library."""
    library = open_library(context)
    tag_ids = library.tags.add_tags(tag_names, description)
    refresh_after_edit(library)

    tree = library.tags.get_tree()
    new_tags = [tree[tag_id] for tag_id in tag_ids]
    photo_counts_by_tag = library.photos.count_by_tag()
    for tag in new_tags:
        show_message(f"{tag.name}: {format_count(photo_counts_by_tag.get(tag.id, 0), 'photo')}")
    if any(tag.is_name_only and tag.id not in photo_counts_by_tag for tag in new_tags):
        show_message(
            "A name such as “Rex” does not tell the model what to look for. If this is one, use `tagger tags "
            "describe`, or give three examples with `tagger correct --add` and run `tagger train`."
        )


@tags_group.command("rename")
def rename_tag(
    context: typer.Context,
    old_name: Annotated[str, typer.Argument(metavar="old")],
    new_name: Annotated[str, typer.Argument(metavar="new")],
) -> None:
    """Give a tag another name."""
    with _edit_tag(context, old_name) as (tag_store, tag_id):
        tag_store.rename_tag(tag_id, new_name)


@tags_group.command("merge")
def merge_tags(
    context: typer.Context,
    source_name: Annotated[str, typer.Argument(metavar="FROM")],
    target_name: Annotated[str, typer.Argument(metavar="into")],
) -> None:
    """Make two tags one."""
    with _edit_tag(context, source_name) as (tag_store, source_id):
        target_id = tag_store.get_tree().resolve_tag(target_name).id
        tag_store.merge_tag(source_id, target_id)


@tags_group.command("move")
def move_tag(
    context: typer.Context,
    tag_name: TagArgument,
    parent_name: Annotated[str | None, typer.Argument(metavar="parent")] = None,
) -> None:
    """Put a tag under another, or at the top level."""
    with _edit_tag(context, tag_name) as (tag_store, tag_id):
        parent_id = tag_store.get_tree().resolve_tag(parent_name).id if parent_name else None
        tag_store.move_tag(tag_id, parent_id)


@tags_group.command("delete")
def delete_tag(context: typer.Context, tag_name: TagArgument) -> None:
    """Delete a tag and all under it."""
    with _edit_tag(context, tag_name) as (tag_store, tag_id):
        tag_store.delete_tag(tag_id)


@tags_group.command("describe")
def set_description(
    context: typer.Context,
    tag_name: TagArgument,
    description: Annotated[str, typer.Argument(metavar="description")],
) -> None:
    """Tell the model what to look for, in place of the tag's name."""
    with _edit_tag(context, tag_name) as (tag_store, tag_id):
        tag_store.set_description(tag_id, description)


@tags_group.command("synonyms")
def set_synonyms(
    context: typer.Context,
    tag_name: TagArgument,
    # `--help` shows this parameter's name. With a `metavar`, Typer would omit the "..." after it.
    names: Annotated[list[str] | None, typer.Argument()] = None,
) -> None:
    """Replace a tag's synonyms."""
    with _edit_tag(context, tag_name) as (tag_store, tag_id):
        tag_store.set_synonyms(tag_id, names or [])


# Unknown options are passed on as arguments, so that the amount may be negative.
@tags_group.command("adjust", context_settings={"ignore_unknown_options": True})
def adjust_threshold(
    context: typer.Context,
    tag_name: TagArgument,
    adjustment: Annotated[float, typer.Argument(metavar="amount")],
) -> None:
    """Suggest a tag on more photos (try 0.05) or fewer (-0.05). 0 is the model's own choice."""
    with _edit_tag(context, tag_name) as (tag_store, tag_id):
        tag_store.set_adjustment(tag_id, adjustment)


@tags_group.command("mute")
def mute_tag(context: typer.Context, tag_name: TagArgument) -> None:
    """Stop suggesting a tag and all under it."""
    with _edit_tag(context, tag_name) as (tag_store, tag_id):
        tag_store.set_muted(tag_id, True)


@tags_group.command("unmute")
def unmute_tag(context: typer.Context, tag_name: TagArgument) -> None:
    """Suggest a muted tag again."""
    with _edit_tag(context, tag_name) as (tag_store, tag_id):
        tag_store.set_muted(tag_id, False)
