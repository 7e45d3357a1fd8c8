"""The `list` command, which prints photos and their tags as text or as JSON lines."""

import json
import os
import re
import sys
from collections.abc import Iterator, Sequence
from itertools import batched
from typing import Annotated, Any

import typer

from tagger_app.catalog.annotations.tag_states import PhotoTag, TagState
from tagger_app.catalog.photos.store import Photo, PhotoFilter, Sort
from tagger_app.catalog.search.filters import PhotoView
from tagger_app.cli.common import format_row, open_library, run_pipeline, show_message
from tagger_app.jobs.pipeline import Trigger
from tagger_app.library import Library
from tagger_app.query.quoting import quote_value
from tagger_app.tag_tree import TagTree

BATCH_SIZE = 2000  # photos loaded and printed at a time
QUERY_CONTEXT_SETTINGS = {"ignore_unknown_options": True}  # so that a query may contain `-person`

# A `folder:` or `like:` term whose value contains whitespace or a parenthesis, and so needs quotes.
_UNQUOTED_PATH_TERM_PATTERN = re.compile(r"(?P<prefix>-?(?:folder|like):)(?P<path>.*[\s()].*)")

app = typer.Typer()


def join_query_words(words: list[str]) -> str:
    """Join command-line arguments into one query. Raises `typer.BadParameter` for an unknown `--option`."""
    for word in words:
        if word.startswith("--"):
            raise typer.BadParameter(f"there is no option {word}")
    return " ".join(map(_restore_path_quotes, words))


def _restore_path_quotes(word: str) -> str:
    """Restore the quotes that the shell removed from a term like `folder:"My Photos"`, if the path exists."""
    match = _UNQUOTED_PATH_TERM_PATTERN.fullmatch(word)
    if match and os.path.exists(match["path"]):  # noqa: PTH110 (never raises)
        return match["prefix"] + quote_value(match["path"])
    return word


@app.command("list", context_settings=QUERY_CONTEXT_SETTINGS)
def list_photos(
    context: typer.Context,
    query_words: Annotated[list[str] | None, typer.Argument(metavar="[QUERY]")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="One JSON object a photo.")] = False,
    requested_tag_names: Annotated[
        list[str] | None, typer.Option("--tag", metavar="NAME", help="Show this tag, however low.")
    ] = None,
    view: Annotated[
        PhotoView, typer.Option("--view", help="`missing` lists the photos whose files are gone.")
    ] = PhotoView.ALL,
    sort_order: Annotated[
        Sort | None, typer.Option("--sort", help="By default the best match, or else the newest.")
    ] = None,
    saved_search_name: Annotated[
        str | None, typer.Option("--saved", metavar="NAME", help="Run this saved search.")
    ] = None,
) -> None:
    """Print photos and their tags.

    \b
    dog beach -person                  tags, each with the tags under it
    "(cat OR dog) date:2020..2024"     also folder: rating: camera: state:
    kids building a sandcastle         other words search by meaning
    like:a.jpg                         more like this photo
    """
    query = join_query_words(query_words or [])
    if query and saved_search_name is not None:
        raise typer.BadParameter("give a query or --saved, not both")
    library = open_library(context)
    if saved_search_name is not None:
        query = library.saved_searches.get_query(saved_search_name)
    if query:
        query_summary = library.search.summarize_query(query)
        if query_summary.needs_text_model:
            show_message(f"Looking for: {query_summary.description}")

    requested_tag_ids = [library.tags.get_tree().resolve_tag(name).id for name in requested_tag_names or []]
    # These two outputs include scores, which must be current. Requested tags are scored on demand.
    if requested_tag_ids:
        run_pipeline(library, Trigger.EDIT)
    elif as_json:
        run_pipeline(library, Trigger.EDIT | Trigger.SCORES)
    photo_filter = PhotoFilter(view, sort=sort_order or Sort.NEWEST)
    photo_ids = library.find_photos(query, photo_filter, sort_by_relevance=sort_order is None)
    format_lines = _format_json_lines if as_json else _format_text_lines
    for batch_ids in batched(photo_ids, BATCH_SIZE, strict=False):
        sys.stdout.write("".join(format_lines(library, batch_ids, requested_tag_ids)))


def _format_text_lines(
    library: Library, photo_ids: Sequence[int], requested_tag_ids: list[int]
) -> Iterator[str]:
    """Yield a line for each photo: its path, a tab, and its comma-separated tags.

    With `requested_tag_ids`, exactly those tags are listed, as "name state score/threshold". Otherwise the
    photo's own tags are listed by name, with a "?" after each suggestion.
    """
    names_by_tag = {tag.id: tag.name for tag in library.tags.get_tree()}
    labels_by_photo = {}
    if requested_tag_ids:
        for photo_id, photo_tags in library.score_photos(photo_ids, requested_tag_ids).items():
            labels_by_photo[photo_id] = [
                f"{names_by_tag[tag.tag_id]} {tag.state} {tag.score:.2f}/{tag.threshold:.2f}"
                for tag in photo_tags
            ]
    else:
        for photo_id, tag_states in library.photos.get_tag_summaries(photo_ids).items():
            labels_by_photo[photo_id] = [
                names_by_tag[tag_id] + "?" if state is TagState.SUGGESTED else names_by_tag[tag_id]
                for tag_id, state in tag_states
            ]
    paths_by_photo = library.photos.get_paths(photo_ids)
    for photo_id in photo_ids:
        if photo_id in paths_by_photo:  # another process may have removed it since the search
            yield format_row(paths_by_photo[photo_id], ", ".join(labels_by_photo[photo_id]))


def _format_json_lines(
    library: Library, photo_ids: Sequence[int], requested_tag_ids: list[int]
) -> Iterator[str]:
    """Yield a line of JSON for each photo, with exactly `requested_tag_ids` or else the photo's own tags."""
    tree = library.tags.get_tree()
    if requested_tag_ids:
        tags_by_photo = library.score_photos(photo_ids, requested_tag_ids)
    else:
        tags_by_photo = library.photos.get_photo_tags(photo_ids)
    photos_by_id = library.photos.get_photos(photo_ids)
    for photo_id in photo_ids:
        if photo_id in photos_by_id:  # another process may have removed it since the search
            yield json.dumps(_build_json_object(tree, photos_by_id[photo_id], tags_by_photo[photo_id])) + "\n"


def _build_json_object(tree: TagTree, photo: Photo, photo_tags: list[PhotoTag]) -> dict[str, Any]:
    """Return the object that `list --json` prints for `photo`. Scripts depend on its keys."""
    return {
        "path": photo.path,
        "files": photo.file_paths,
        "status": photo.status,
        "problem": photo.error_message,
        "width": photo.width,
        "height": photo.height,
        "reviewed": photo.is_reviewed,
        "tags": [
            {
                "name": tree[tag.tag_id].name,
                "path": tree.get_path(tag.tag_id),
                "state": tag.state,
                "source": tag.source,
                "score": tag.score,
                "threshold": tag.threshold,
            }
            for tag in photo_tags
        ],
    }
