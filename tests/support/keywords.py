"""Imports and exports keywords with the merge and XMP code alone, without a catalog."""

from tagger_app.files.metadata.keyword_merge import KeywordSource, MergeState, merge_keywords
from tagger_app.files.metadata.keywords import rewrite_fields
from tagger_app.files.metadata.xmp import XmpPacket
from tagger_app.files.types import XMP_FIELDS


def import_keywords(fields):
    """Return the set of keywords that a photo gets from a new file with these keyword `fields`."""
    state = merge_keywords(MergeState(), [KeywordSource(previous=None, current=fields)])
    return set(state.synced.values())


def export_keywords(xmp_data, confirmed, removed=()):
    """Return `xmp_data`, or a new packet for None, with `confirmed` added and other `removed` deleted."""
    packet = XmpPacket(xmp_data)
    fields = rewrite_fields(packet.get_keyword_fields(), confirmed, suggested=(), removed=removed)
    for field in XMP_FIELDS:
        packet.set_keyword_field(field, fields.get(field, []))
    return packet.to_bytes()
