"""The data model of the sidebar. It uses no Qt, so nodes can be built off the UI thread."""

import os
from collections import defaultdict
from enum import StrEnum
from typing import Any, NamedTuple

from tagger_app.catalog.photos.roots import Root
from tagger_app.catalog.search.filters import PhotoView
from tagger_app.library import Library
from tagger_app.text import make_printable, normalize_key


class NodeKind(StrEnum):
    """What a sidebar row stands for. The values are stored in window.ini."""

    SECTION = "section"  # the key's value is a `SidebarSection`
    VIEW = "view"  # a `PhotoView`
    SAVED_SEARCH = "search"  # the search's name
    DIRECTORY = "folder"  # an absolute path, as a string
    TAG = "tag"  # a tag id


class SidebarSection(StrEnum):
    """The top-level rows, in display order. The values are their headings, and are stored in window.ini."""

    VIEWS = "Library"
    SAVED_SEARCHES = "Saved searches"
    DIRECTORIES = "Folders"
    TAGS = "Tags"


class NodeKey(NamedTuple):
    """The identity of a sidebar row. `NodeKind` gives the type of `value` for each kind."""

    kind: NodeKind
    value: Any

    def to_stored_string(self) -> str:
        """Return the line that identifies this row in the `opened` entry of window.ini.

        The format is fixed, for example `Key(kind='tag', value=7)`. It is compared and never parsed.
        """
        match self.kind:
            case NodeKind.VIEW:
                stored_value = f"<View.{self.value.upper()}: {str(self.value)!r}>"
            case NodeKind.SECTION:
                stored_value = repr(str(self.value))
            case _:
                stored_value = repr(self.value)
        return f"Key(kind={str(self.kind)!r}, value={stored_value})"


class SidebarNode(NamedTuple):
    """The contents of one sidebar row, and of the rows below it."""

    key: NodeKey
    text: str
    photo_count: int | None = None  # None displays no count
    icon_name: str = ""
    tooltip: str = ""  # `text` if empty
    children: tuple[SidebarNode, ...] = ()


class ViewAppearance(NamedTuple):
    """How the sidebar displays a `PhotoView`."""

    title: str
    icon_name: str


APPEARANCES_BY_VIEW = {
    PhotoView.ALL: ViewAppearance("All photos", "photos"),
    PhotoView.UNREVIEWED: ViewAppearance("To review", "review"),
    PhotoView.REVIEWED: ViewAppearance("Reviewed", "reviewed"),
    PhotoView.UNTAGGED: ViewAppearance("Untagged", "untagged"),
    PhotoView.OFFLINE: ViewAppearance("Offline", "offline"),
    PhotoView.UNREADABLE: ViewAppearance("Unreadable", "warning"),
    PhotoView.MISSING: ViewAppearance("Missing", "missing"),
}
VIEWS_HIDDEN_WHEN_EMPTY = (PhotoView.OFFLINE, PhotoView.UNREADABLE, PhotoView.MISSING)
ALL_PHOTOS_KEY = NodeKey(NodeKind.VIEW, PhotoView.ALL)
MISSING_PHOTOS_KEY = NodeKey(NodeKind.VIEW, PhotoView.MISSING)


def build_view_nodes(photo_counts_by_view: dict[PhotoView, int]) -> list[SidebarNode]:
    """Return a node for each view, omitting those of `VIEWS_HIDDEN_WHEN_EMPTY` that have no photos."""
    return [
        SidebarNode(NodeKey(NodeKind.VIEW, view), title, photo_counts_by_view.get(view), icon_name)
        for view, (title, icon_name) in APPEARANCES_BY_VIEW.items()
        if view not in VIEWS_HIDDEN_WHEN_EMPTY or photo_counts_by_view.get(view)
    ]


def build_directory_nodes(library: Library) -> list[SidebarNode]:
    """Return a tree for each root, of the directories that contain photos. Counts include subdirectories."""
    direct_counts_by_path = library.roots.count_photos_by_directory()
    subdirectories_by_path: dict[str, list[str]] = defaultdict(list)
    linked_paths = set()
    for path in direct_counts_by_path:
        # `os.path` is ten times faster than pathlib.
        while path not in linked_paths and (parent_path := os.path.dirname(path)) != path:  # noqa: PTH120
            linked_paths.add(path)
            subdirectories_by_path[parent_path].append(path)
            path = parent_path

    def build_tree(root: Root) -> SidebarNode:
        paths = [root.path]  # breadth first, because a tree can be deeper than the recursion limit
        for path in paths:
            paths.extend(subdirectories_by_path[path])
        nodes_by_path: dict[str, SidebarNode] = {}
        for path in reversed(paths):
            children = tuple(map(nodes_by_path.pop, sorted(subdirectories_by_path[path], key=normalize_key)))
            subdirectory_count = sum(child.photo_count or 0 for child in children)
            nodes_by_path[path] = SidebarNode(
                key=NodeKey(NodeKind.DIRECTORY, path),
                text=make_printable(os.path.basename(path) or path),  # noqa: PTH119
                photo_count=direct_counts_by_path.get(path, 0) + subdirectory_count,
                icon_name="offline" if root.is_offline else "folder",
                tooltip=f"{path} (offline)" if root.is_offline else path,
                children=children,
            )
        return nodes_by_path[root.path]

    return [build_tree(root) for root in library.roots.list_roots()]


def build_tag_nodes(library: Library) -> list[SidebarNode]:
    """Return the tree of all custom tags, the built-in tags that have photos, and their ancestors."""
    photo_counts_by_tag = library.photos.count_by_tag()
    tag_tree = library.tags.get_tree()

    def build_child_nodes(parent_id: int | None) -> list[SidebarNode]:
        nodes = []
        for tag in sorted(tag_tree.get_children(parent_id), key=lambda tag: normalize_key(tag.name)):
            children = tuple(build_child_nodes(tag.id))
            if children or tag.id in photo_counts_by_tag or not tag.builtin_name:
                photo_count = photo_counts_by_tag.get(tag.id, 0)
                nodes.append(
                    SidebarNode(NodeKey(NodeKind.TAG, tag.id), tag.name, photo_count, children=children)
                )
        return nodes

    return build_child_nodes(None)
