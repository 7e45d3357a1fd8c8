"""Locates the EXIF and XMP items of a HEIF container (ISO 14496-12, 8.11)."""

import io
import re

from tagger_app.files.images import headers

# The start of an item information box of version 2, with the id of a metadata item.
_METADATA_ITEM = re.compile(rb"infe\x02\0\0.(..)\0\0(?:Exif|mime)", re.DOTALL)


def list_metadata_items(data: bytes) -> list[bytes]:
    """Return the extents of the metadata items in the complete file content `data`."""
    children = headers.read_box(data, b"meta")[4:]  # after the version and the flags
    item_ids = set(map(int.from_bytes, _METADATA_ITEM.findall(headers.read_box(children, b"iinf"))))
    locations = io.BytesIO(headers.read_box(children, b"iloc"))

    def read_integer(size: int) -> int:
        """Consume an unsigned integer of `size` bytes. It is 0 past the end of the box."""
        return int.from_bytes(locations.read(size))

    version = read_integer(4) >> 24
    offset_size, length_size = divmod(read_integer(1), 16)
    base_offset_size, index_size = divmod(read_integer(1), 16)
    id_size = 4 if version > 1 else 2
    extents = []
    for _ in range(min(read_integer(id_size), len(children))):
        item_id = read_integer(id_size)
        is_in_file = not version or read_integer(2) % 16 == 0  # by its construction method
        read_integer(2)  # the data reference index
        base_offset = read_integer(base_offset_size)
        for _ in range(read_integer(2)):
            read_integer(index_size if version else 0)
            start = base_offset + read_integer(offset_size)
            end = start + read_integer(length_size)
            if is_in_file and item_id in item_ids:
                extents.append(data[start:end])
    return extents
