"""The rules by which annotations and reviews change, applied in memory and saved together."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

from sqlalchemy import Table, select

from tagger_app.catalog import clock
from tagger_app.catalog.annotations.tag_states import (
    PhotoTag,
    TagState,
    list_visible_tags,
    load_annotations,
    load_predictions,
)
from tagger_app.catalog.changeset import Changeset
from tagger_app.catalog.schema import annotations, impressions, photos, reviews
from tagger_app.catalog.sql import fetch_ids, is_in
from tagger_app.errors import TaggerError
from tagger_app.feedback import Annotation, AnnotationSource, Impression, Review
from tagger_app.worker_api import Prediction


class AnnotationBatch:
    """An editable copy of some photos' annotations, reviews and impressions. `save` writes the changes.

    A positive annotation implies its tag's ancestors, and a negative one excludes its descendants. Every
    method keeps the invariant that no photo has a positive annotation below a negative one.
    """

    def __init__(self, changeset: Changeset, photo_ids: Iterable[int]) -> None:
        self._changeset = changeset
        self._photo_ids = set(photo_ids)
        self._annotations_by_photo = load_annotations(changeset.connection, self._photo_ids)
        self._reviews_by_photo = {row[0]: Review(*row) for row in self._load_rows(reviews)}
        self._impressions_by_photo: dict[int, dict[int, Impression]] = defaultdict(dict)
        for row in self._load_rows(impressions):
            self.set_impression(Impression(*row))
        self._clicked_photo_ids: set[int] = set()
        self._saved_rows_by_table = self._collect_rows()

    def set_annotation(
        self, photo_id: int, tag_id: int, is_positive: bool, source: str, timestamp: float | None = None
    ) -> None:
        """Annotate `photo_id` with `tag_id`, deleting conflicting ancestor or descendant annotations.

        `timestamp` defaults to the current time; pass it to restore a stored annotation.
        """
        annotations_by_tag = self._annotations_by_photo[photo_id]
        for conflict in self._find_conflicts(photo_id, tag_id, is_positive):
            del annotations_by_tag[conflict.tag_id]
        if timestamp is None:
            timestamp = self._timestamp
            if source == AnnotationSource.CLICK:
                self._clicked_photo_ids.add(photo_id)
        annotations_by_tag[tag_id] = Annotation(photo_id, tag_id, is_positive, str(source), timestamp)

    def clear_annotation(self, photo_id: int, tag_id: int) -> None:
        """Delete the photo's annotation of exactly this tag, if it has one."""
        self._annotations_by_photo[photo_id].pop(tag_id, None)

    def add_keyword_annotation(self, photo_id: int, tag_id: int) -> None:
        """Confirm a tag that a file has as a keyword, unless the tag is already annotated or rejected."""
        if self._find_conflicts(photo_id, tag_id, is_positive=True):
            self.remove_keyword_annotation(photo_id, tag_id)
        elif tag_id not in self._annotations_by_photo[photo_id]:
            self.set_annotation(photo_id, tag_id, is_positive=True, source=AnnotationSource.KEYWORD)

    def remove_keyword_annotation(self, photo_id: int, tag_id: int) -> None:
        """Delete the photo's annotation of this tag, but only if it came from a keyword."""
        annotation = self._annotations_by_photo[photo_id].get(tag_id)
        if annotation and annotation.source == AnnotationSource.KEYWORD:
            self.clear_annotation(photo_id, tag_id)

    def get_keyword_tag_ids(self, *photo_ids: int) -> set[int]:
        """Return the tags that any of these photos has from a keyword."""
        return {
            annotation.tag_id
            for photo_id in photo_ids
            for annotation in self._annotations_by_photo[photo_id].values()
            if annotation.source == AnnotationSource.KEYWORD
        }

    def mark_reviewed(self, photo_id: int, is_random_sample: bool = False) -> None:
        """Record that the photo's visible tags are correct: suggestions are confirmed, near misses absent."""
        for tag in self._list_unannotated_tags(photo_id):
            if tag.state is TagState.SUGGESTED:
                self.set_annotation(photo_id, tag.tag_id, is_positive=True, source=AnnotationSource.ACCEPTED)
        last_tag_id = self._changeset.tree.last_id
        self._reviews_by_photo[photo_id] = Review(photo_id, self._timestamp, last_tag_id, is_random_sample)
        self._record_impressions(photo_id)

    def restore_review(self, review: Review) -> None:
        """Store an earlier review without confirming current suggestions. Clears the photo's impressions."""
        self._reviews_by_photo[review.photo_id] = review
        self._impressions_by_photo[review.photo_id] = {}

    def set_impression(self, impression: Impression) -> None:
        self._impressions_by_photo[impression.photo_id][impression.tag_id] = impression

    def reapply_annotations(self, target_ids_by_merged_tag: Mapping[int, int]) -> None:
        """Resolve the conflicts that a change of the tag tree caused, and follow merged tags.

        Annotations are set again in order of precedence, so the user's latest one wins.
        """
        for photo_id, annotations_by_tag in self._annotations_by_photo.items():
            for annotation in sorted(annotations_by_tag.values(), key=_get_precedence):
                tag_id = target_ids_by_merged_tag.get(annotation.tag_id, annotation.tag_id)
                if tag_id != annotation.tag_id:
                    self.clear_annotation(photo_id, annotation.tag_id)
                if tag_id in self._changeset.tree:
                    self._restore_annotation(annotation, photo_id, tag_id)

    def copy_annotations(self, source_id: int, target_id: int) -> None:
        """Copy one photo's annotations to another. In a conflict, the higher precedence wins.

        Where the user gave both photos the same annotation, the target's is left unchanged.
        """
        target_annotations = self._annotations_by_photo[target_id]
        for annotation in sorted(self._annotations_by_photo[source_id].values(), key=_get_precedence):
            if annotation.tag_id not in self._changeset.tree:
                continue
            existing = target_annotations.get(annotation.tag_id)
            if existing and existing.is_positive == annotation.is_positive and _is_from_user(existing):
                continue
            conflicts = self._find_conflicts(target_id, annotation.tag_id, annotation.is_positive)
            if all(_get_precedence(conflict) <= _get_precedence(annotation) for conflict in conflicts):
                self._restore_annotation(annotation, target_id, annotation.tag_id)

    def save(self) -> None:
        """Write the changes to the changeset. Raises `TaggerError` if one of the photos no longer exists."""
        query = select(photos.c.id).where(is_in(photos.c.id, self._photo_ids))
        if len(fetch_ids(self._changeset.connection, query)) < len(self._photo_ids):
            raise TaggerError("A photo has just left the library or joined its copy; nothing was changed.")
        # A reviewed photo keeps the impressions of its review, or later predictions would count as checked.
        for photo_id in self._clicked_photo_ids - self._reviews_by_photo.keys():
            self._record_impressions(photo_id)
        rows_by_table = self._collect_rows()
        for table, rows in rows_by_table.items():
            self._changeset.replace_rows(table, self._saved_rows_by_table[table], rows)
        self._saved_rows_by_table = rows_by_table
        # This includes restored timestamps, which may come from a computer whose clock was ahead.
        if timestamps := [row.timestamp for row in rows_by_table[annotations] + rows_by_table[reviews]]:
            clock.advance_clock(self._changeset.connection, max(timestamps))

    def _restore_annotation(self, annotation: Annotation, photo_id: int, tag_id: int) -> None:
        """Annotate `photo_id` with `tag_id`, keeping the sign, source and timestamp of `annotation`."""
        self.set_annotation(photo_id, tag_id, annotation.is_positive, annotation.source, annotation.timestamp)

    def _find_conflicts(self, photo_id: int, tag_id: int, is_positive: bool) -> list[Annotation]:
        """Return the annotations that a new one would contradict.

        These are the negative ones at or above a positive tag, or the positive ones at or below a negative.
        """
        tree = self._changeset.tree
        path_ids = tree.get_path_ids(tag_id)
        annotations_by_tag = self._annotations_by_photo[photo_id]
        related_ids: Iterable[int]
        if is_positive:
            related_ids = path_ids
        elif tree.has_children(tag_id):
            related_ids = (
                other_id
                for other_id in annotations_by_tag
                if other_id in tree and tag_id in tree.get_path_ids(other_id)
            )
        else:
            related_ids = [tag_id]
        related_annotations = filter(None, map(annotations_by_tag.get, related_ids))
        return [annotation for annotation in related_annotations if annotation.is_positive != is_positive]

    def _record_impressions(self, photo_id: int) -> None:
        """Replace the photo's impressions with the unannotated tags that are now visible on it."""
        self._impressions_by_photo[photo_id] = {
            tag.tag_id: Impression(photo_id, tag.tag_id, tag.is_applied)
            for tag in self._list_unannotated_tags(photo_id)
        }

    def _list_unannotated_tags(self, photo_id: int) -> list[PhotoTag]:
        """Return the photo's suggestions and visible near misses, without headings."""
        tree = self._changeset.tree
        visible_tags = list_visible_tags(
            tree, self._annotations_by_photo[photo_id], self._predictions_by_photo[photo_id]
        )
        return [
            tag
            for tag in visible_tags
            if tag.state in (TagState.SUGGESTED, TagState.BELOW) and not tree[tag.tag_id].is_heading
        ]

    @cached_property
    def _timestamp(self) -> float:
        """The timestamp of every new annotation and review."""
        return clock.get_next_timestamp(self._changeset.connection)

    @cached_property
    def _predictions_by_photo(self) -> dict[int, dict[int, Prediction]]:
        """The serving model's predictions. Only clicks and reviews need them."""
        return load_predictions(self._changeset.connection, self._photo_ids)

    def _load_rows(self, table: Table) -> Iterable[Any]:
        """Select the rows of `table` that belong to this batch's photos."""
        query = select(table).where(is_in(table.c.photo_id, self._photo_ids))
        return self._changeset.connection.execute(query)

    def _collect_rows(self) -> dict[Table, list[Any]]:
        """Return the batch's current contents as the rows of each table."""
        return {
            annotations: _flatten_rows(self._annotations_by_photo),
            reviews: list(self._reviews_by_photo.values()),
            impressions: _flatten_rows(self._impressions_by_photo),
        }


def _flatten_rows[T](rows_by_photo: Mapping[int, Mapping[int, T]]) -> list[T]:
    return [row for rows_by_tag in rows_by_photo.values() for row in rows_by_tag.values()]


def _is_from_user(annotation: Annotation) -> bool:
    return annotation.source != AnnotationSource.KEYWORD


def _get_precedence(annotation: Annotation) -> tuple[bool, float]:
    """Return a sort key that ranks the user's annotations above keywords, and later above earlier."""
    return _is_from_user(annotation), annotation.timestamp
