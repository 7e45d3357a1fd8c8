"""The rows of the tag list, for one photo or several. They are built off the UI thread, without Qt."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from enum import StrEnum
from typing import NamedTuple

from tagger_app.catalog.annotations.tag_states import PhotoTag, TagState, filter_most_specific
from tagger_app.tag_tree import TagTree

MAX_ROW_COUNT = 60  # for several photos


class Section(StrEnum):
    """A section of the tag list, in display order. Its value is its heading."""

    TAGS = ""  # for one photo, the applied tags that `_find_primary_tag_ids` returns
    SHARED = "On every photo"
    PARTIAL = "On some"
    BROADER = "Broader tags"  # for one photo, the other applied tags, which are ancestors of those
    NEAR_MISSES = "Near misses"  # for one photo, the tags that score below their threshold
    REJECTED = "Rejected"


class TagRow(NamedTuple):
    """The data that the tag list displays for one tag."""

    tag_id: int
    name: str
    path: str
    section: Section
    state: TagState
    is_annotated: bool = False  # this tag itself has an annotation, not only an ancestor or descendant
    score: float = 0.0  # for several photos, the fraction of them that have the tag
    threshold: float | None = None  # None for several photos, or if the model has not scored the tag
    region_index: int | None = None  # the image region with the highest score
    coverage_text: str = ""  # for several photos, how many have the tag: "2 of 5" or "≈ 40%"

    @property
    def is_applied(self) -> bool:
        """Whether the tag is confirmed or suggested."""
        return self.state in (TagState.CONFIRMED, TagState.SUGGESTED)


def build_single_photo_rows(tree: TagTree, photo_tags: Sequence[PhotoTag]) -> list[TagRow]:
    """Return the rows for one photo's tags, grouped by section and otherwise in the given order."""
    photo_tags = _filter_listable_tags(tree, photo_tags)
    primary_tag_ids = _find_primary_tag_ids(tree, photo_tags)
    rows = []
    for tag in photo_tags:
        if tag.state is TagState.BELOW:
            section = Section.NEAR_MISSES
        elif tag.state is TagState.REJECTED:
            section = Section.REJECTED
        else:
            section = Section.TAGS if tag.tag_id in primary_tag_ids else Section.BROADER
        is_scored = tag.region_index is not None
        threshold = tag.threshold if is_scored else None
        row = _create_row(tree, tag.tag_id, section, tag.state, is_annotated=bool(tag.source))
        rows.append(row._replace(score=tag.score, threshold=threshold, region_index=tag.region_index))
    return _sort_by_section(rows)


def build_multi_photo_rows(
    tree: TagTree, tags_per_photo: Collection[Sequence[PhotoTag]], *, is_sample: bool
) -> list[TagRow]:
    """Return one row for each tag that is applied to, or rejected on, any of several photos.

    Within a section, the most frequent tags come first, then the most specific. With `is_sample`, the
    photos are a sample of a larger selection, so each row shows an estimated percentage instead of a count.
    """
    state_counts_by_tag: dict[int, Counter[TagState]] = defaultdict(Counter)
    annotated_tag_ids = set()
    for photo_tags in tags_per_photo:
        for tag in _filter_listable_tags(tree, photo_tags):
            state_counts_by_tag[tag.tag_id][tag.state] += 1
            if tag.source:
                annotated_tag_ids.add(tag.tag_id)

    photo_count = len(tags_per_photo)
    rows = []
    for tag_id, state_counts in state_counts_by_tag.items():
        applied_count = state_counts[TagState.CONFIRMED] + state_counts[TagState.SUGGESTED]
        if applied_count == photo_count:
            section = Section.SHARED
            state = TagState.SUGGESTED if state_counts[TagState.SUGGESTED] else TagState.CONFIRMED
        elif applied_count:
            section, state = Section.PARTIAL, TagState.BELOW
        elif state_counts[TagState.REJECTED]:
            section, state = Section.REJECTED, TagState.REJECTED
        else:
            continue
        applied_fraction = applied_count / photo_count
        coverage_text = f"≈ {applied_fraction:.0%}" if is_sample else f"{applied_count} of {photo_count}"
        row = _create_row(tree, tag_id, section, state, is_annotated=tag_id in annotated_tag_ids)
        rows.append(row._replace(score=applied_fraction, coverage_text=coverage_text))
    rows.sort(key=lambda row: (-row.score, -len(tree.get_path_ids(row.tag_id)), row.name))
    return _sort_by_section(rows)[:MAX_ROW_COUNT]


def merge_rows(old_rows: Sequence[TagRow], new_rows: Sequence[TagRow], *, is_pinned: bool) -> list[TagRow]:
    """Return `new_rows`, with each tag that is also in `old_rows` kept in its old section and order.

    A row in the Rejected section moves to its new section, since that heading may no longer be true.
    With `is_pinned`, no row moves at all: a removed tag remains as not applied, and added tags go last.
    """
    unmatched_rows_by_tag = {row.tag_id: row for row in new_rows}
    merged_rows = []
    for old_row in old_rows:
        new_row = unmatched_rows_by_tag.pop(old_row.tag_id, None)
        if new_row is not None:
            should_keep_section = is_pinned or old_row.section is not Section.REJECTED
            merged_rows.append(new_row._replace(section=old_row.section) if should_keep_section else new_row)
        elif is_pinned:
            merged_rows.append(old_row._replace(state=TagState.BELOW, is_annotated=False))
    added_rows = list(unmatched_rows_by_tag.values())
    if is_pinned and merged_rows:
        last_section = merged_rows[-1].section
        return merged_rows + [row._replace(section=last_section) for row in added_rows]
    return _sort_by_section(merged_rows + added_rows)


def _filter_listable_tags(tree: TagTree, photo_tags: Sequence[PhotoTag]) -> list[PhotoTag]:
    """Drop deleted tags, and headings (tags that only group others) unless they are annotated."""
    # `source` is the origin of the tag's own annotation, or None if it has none.
    return [
        tag for tag in photo_tags if tag.tag_id in tree and (tag.source or not tree[tag.tag_id].is_heading)
    ]


def _find_primary_tag_ids(tree: TagTree, photo_tags: Sequence[PhotoTag]) -> set[int]:
    """Return the tags of the first section: the most specific ones, and their parents below the top level.

    "dog" is listed beside "beagle" because it is the more reliable of the two; "animal" is too general.
    """
    primary_tag_ids = set()
    for tag in filter_most_specific(tree, photo_tags):
        path_ids = tree.get_path_ids(tag.tag_id)
        primary_tag_ids.add(tag.tag_id)
        if len(path_ids) > 2:
            primary_tag_ids.add(path_ids[-2])
    return primary_tag_ids


def _create_row(
    tree: TagTree, tag_id: int, section: Section, state: TagState, *, is_annotated: bool
) -> TagRow:
    """Create a row with the tag's name and path, and no score."""
    path = " › ".join(tree.get_path(tag_id))
    return TagRow(tag_id, tree[tag_id].name, path, section, state, is_annotated)


def _sort_by_section(rows: list[TagRow]) -> list[TagRow]:
    """Return `rows` grouped in the order of `Section`. The sort is stable."""
    section_order = list(Section)
    return sorted(rows, key=lambda row: section_order.index(row.section))
