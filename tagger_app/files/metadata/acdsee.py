"""Edits ACDSee's categories, an XML tree that is stored as the text of one XMP field."""

from collections.abc import Callable

from lxml import etree

from tagger_app.files.metadata.xml_parsing import parse_xml
from tagger_app.files.types import UnreadableFileError


def remove_categories(text: str, is_removed: Callable[[str], bool]) -> str:
    """Return ACDSee's XML tree `text` without the paths for which `is_removed` is true, or "" if none remain.

    A category that is only the parent of others has `Assigned="0"`. Unparsable text is returned unchanged.
    """
    try:
        root = parse_xml(text.encode()).root
    except UnreadableFileError:
        return text
    is_changed = False
    emptied_parents = set()
    for category in reversed(list(root.iterdescendants("Category"))):  # children before their parents
        is_assigned = category.get("Assigned") != "0"
        levels = reversed([category, *category.iterancestors("Category")])
        if is_assigned and is_removed("|".join(level.text or "" for level in levels)):
            category.set("Assigned", "0")
            is_changed = True
        elif is_assigned or category not in emptied_parents:
            continue
        if len(category) == 0:
            emptied_parents.add(category.getparent())
            category.getparent().remove(category)
    if not is_changed:
        return text
    return etree.tostring(root, encoding="unicode") if len(root) else ""
