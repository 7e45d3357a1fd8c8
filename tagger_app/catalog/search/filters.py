"""SQL conditions on the `photos` table, shared by the browser's filters and the query compiler.

Several expressions add 0 to a column. That keeps SQLite's planner from using an index on the column.
"""

from enum import StrEnum

from sqlalchemy import ColumnElement, Exists, Select, and_, select, true
from sqlalchemy.sql.visitors import iterate

from tagger_app.catalog.expressions import is_under_directory
from tagger_app.catalog.schema import Status, annotations, files, photos, predictions, reviews
from tagger_app.catalog.sql import is_in
from tagger_app.tag_tree import TagTree

type Condition = ColumnElement[bool]


class PhotoView(StrEnum):
    """A predefined subset of the library. The values appear in commands and in stored window settings."""

    ALL = "all"
    UNREVIEWED = "unreviewed"
    REVIEWED = "reviewed"
    UNTAGGED = "untagged"
    OFFLINE = "offline"
    UNREADABLE = "unreadable"
    MISSING = "missing"


def select_annotated_photos(tree: TagTree, tag_id: int, is_positive: bool) -> Select[int]:
    """Select the ids of the photos on which `tag_id` is confirmed or, without `is_positive`, rejected.

    A positive annotation of a descendant confirms the tag, and a negative one of an ancestor rejects it.
    """
    implying_tag_ids = tree.get_subtree_ids(tag_id) if is_positive else tree.get_path_ids(tag_id)
    return select(annotations.c.photo_id).where(
        is_in(annotations.c.tag_id, implying_tag_ids), annotations.c.is_positive == is_positive
    )


def build_tag_condition(tree: TagTree, model_id: int, tag_id: int) -> Condition:
    """Match the photos on which `tag_id` is confirmed, or is suggested by `model_id` and not rejected."""
    confirmed_ids = select_annotated_photos(tree, tag_id, is_positive=True)
    rejected_ids = select_annotated_photos(tree, tag_id, is_positive=False)
    suggested_ids = (
        select(predictions.c.photo_id)
        .filter_by(model_id=model_id, tag_id=tag_id)
        .where(predictions.c.margin > 0, predictions.c.photo_id.not_in(rejected_ids))
    )
    return photos.c.id.in_(suggested_ids.union_all(confirmed_ids))


def build_directory_condition(directory: str) -> Condition:
    """Match the photos that have a file, which is not missing, in `directory` or its subdirectories."""
    return photos.c.id.in_(
        select(files.c.photo_id).where(is_under_directory(directory), files.c.presence != Status.MISSING)
    )


def build_view_condition(tree: TagTree, model_id: int, view: PhotoView) -> Condition:
    """Match the photos in `view`. Missing photos are not excluded; the caller does that."""
    is_reviewed = photos.c.id.in_(select(reviews.c.photo_id))
    match view:
        case PhotoView.ALL:
            return true()
        case PhotoView.REVIEWED:
            return is_reviewed
        case PhotoView.UNREVIEWED:
            return ~is_reviewed & (photos.c.status != Status.UNREADABLE)
        case PhotoView.UNTAGGED:
            return _build_untagged_condition(tree, model_id) & (photos.c.status != Status.UNREADABLE)
        case _:
            return photos.c.status == Status(view.value)


def materialize_condition(condition: Condition) -> Condition:
    """Wrap `condition` in an uncorrelated subquery, which SQLite evaluates in one sequential pass.

    Otherwise SQLite evaluates it for each photo in sort order, with random access to its tables.
    """
    # With `+ 0`, the outer query scans the sort index, which is faster than fetching and sorting many rows.
    return (photos.c.id + 0).in_(select(photos.c.id).where(condition).correlate(None))


def combine_conditions(*conditions: Condition) -> Condition:
    """Return the conjunction of `conditions`, materialized if any has a per-photo EXISTS subquery.

    All conditions share the one pass, so that a selective one saves the subquery lookups of another.
    """
    conjunction = and_(*conditions)
    has_exists_subquery = any(isinstance(element, Exists) for element in iterate(conjunction))
    return materialize_condition(conjunction) if has_exists_subquery else conjunction


def _build_untagged_condition(tree: TagTree, model_id: int) -> Condition:
    """Match the photos that have no confirmed tag and no suggestion that is not rejected."""
    # With `tag_id + 0`, SQLite scans a photo's few rows instead of looking up every tag.
    positive_annotations = select(annotations).where(
        annotations.c.photo_id == photos.c.id,
        annotations.c.is_positive,
        is_in(annotations.c.tag_id + 0, (tag.id for tag in tree)),
    )
    # A suggestion implies its ancestors, so it suffices to test the topmost tags that are not headings.
    topmost_tag_ids = [
        tag.id
        for tag in tree
        if not tag.is_heading
        and all(tree[ancestor_id].is_heading for ancestor_id in tree.get_path_ids(tag.id)[:-1])
    ]
    rejections = select(annotations).filter_by(
        photo_id=predictions.c.photo_id, tag_id=predictions.c.tag_id, is_positive=False
    )
    suggestions = (
        select(predictions)
        .filter_by(model_id=model_id, photo_id=photos.c.id)
        .where(
            predictions.c.margin > 0, is_in(predictions.c.tag_id + 0, topmost_tag_ids), ~rejections.exists()
        )
    )
    return ~suggestions.exists() & ~positive_annotations.exists()
