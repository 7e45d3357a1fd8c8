"""A small tag tree for the tests of the search language."""

from tagger_app.tag_tree import Tag, TagTree

# Names that resemble query syntax, SQL wildcards, markup or formulas.
SPECIAL_TAG_NAMES = [
    "50%_'",
    "=1+1",
    "<b>x</b>",
    "AND",
    "or",
    '12" record',
    '"a"',
    "-x",
    "Tom (cat)",
    "date:2020",
    "a,",
    "🐕",
]
TREE = TagTree(
    [
        # id, parent id, name
        Tag(1, None, "animal"),
        Tag(2, 1, "dog", synonyms="dogs\nHund"),
        Tag(3, 2, "golden retriever"),
        Tag(4, None, "beach"),
        Tag(5, None, "person", synonyms="kids"),
        Tag(6, None, "building"),
        Tag(7, None, "hot dog"),
        Tag(8, None, "black and white"),
        Tag(9, 5, "Rose"),
        Tag(10, None, "rose"),
        Tag(11, None, "Crème brûlée"),
        Tag(12, None, "hot"),
        Tag(13, None, "dog sled"),
        *(Tag(tag_id, None, name) for tag_id, name in enumerate(SPECIAL_TAG_NAMES, 20)),
    ]
)
