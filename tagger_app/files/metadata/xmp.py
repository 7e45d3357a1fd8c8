"""Parses and edits XMP packets, preserving everything that an edit does not concern."""

from collections.abc import Callable, Iterable, Iterator

from lxml import etree

from tagger_app.files.metadata.xml_parsing import parse_xml
from tagger_app.files.types import (
    SECONDARY_XMP_FIELDS,
    XMP_FIELDS,
    KeywordField,
    KeywordsByField,
    UnreadableFileError,
)

RATING_RANGE = range(-1, 6)  # -1 marks a rejected photo
ALL_XMP_FIELDS = (*XMP_FIELDS, *SECONDARY_XMP_FIELDS)
MAX_KEYWORD_TEXT_LENGTH = 4 * 10**6  # in characters, of all fields together

_MAX_DESCRIPTION_COUNT = 1000  # ExifTool writes one for each namespace; every lookup visits them all
_NAMESPACES = {
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "dc": "http://purl.org/dc/elements/1.1/",
    "lr": "http://ns.adobe.com/lightroom/1.0/",
    "digiKam": "http://www.digikam.org/ns/1.0/",
    "tagger": "urn:tagger:xmp:1.0/",
    "xmp": "http://ns.adobe.com/xap/1.0/",
    "exif": "http://ns.adobe.com/exif/1.0/",
    "photoshop": "http://ns.adobe.com/photoshop/1.0/",
    "tiff": "http://ns.adobe.com/tiff/1.0/",
    "xmpNote": "http://ns.adobe.com/xmp/note/",
    "Iptc4xmpCore": "http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/",
    "MicrosoftPhoto": "http://ns.microsoft.com/photo/1.0/",
    "mediapro": "http://ns.iview-multimedia.com/mediapro/1.0/",
    "expressionmedia": "http://ns.microsoft.com/expressionmedia/1.0/",
    "acdsee": "http://ns.acdsee.com/iptc/1.0/",
    "pdf": "http://ns.adobe.com/pdf/1.3/",
}
_TEXT_FIELDS = (KeywordField.ACDSEE_CATEGORIES, KeywordField.PDF)  # the other keyword fields are arrays
_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_EMPTY_PACKET = f"""<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/" x:xmptk="Tagger">
 <rdf:RDF xmlns:rdf="{_NAMESPACES["rdf"]}">
  <rdf:Description rdf:about=""/>
 </rdf:RDF>
</x:xmpmeta>
<?xpacket end="w"?>""".encode()

# A value that has qualifiers is wrapped in an `rdf:value`, which RDF can serialize in four ways.
_QUALIFIED_VALUE_XPATH = "@rdf:value | rdf:value | rdf:Description/@rdf:value | rdf:Description/rdf:value"
# Returns the `rdf:li` elements of an array property.
_find_array_items = etree.XPath(
    f"rdf:li | */rdf:li | ({_QUALIFIED_VALUE_XPATH})/*/rdf:li", namespaces=_NAMESPACES
)
# Returns the text of a property or an array item, without its qualifiers.
_get_value_text = etree.XPath(
    f"string((. | {_QUALIFIED_VALUE_XPATH})[last()])", namespaces=_NAMESPACES, smart_strings=False
)


def expand_name(prefixed_name: str) -> str:
    """Convert a name such as "dc:subject" to lxml's "{namespace URI}subject" notation."""
    prefix, _, local_name = prefixed_name.partition(":")
    return f"{{{_NAMESPACES[prefix]}}}{local_name}"


def _list_spellings(prefixed_name: str) -> tuple[str, str]:
    """Return the expanded name with and without its namespace's final slash. Windows writes both."""
    name = expand_name(prefixed_name)
    return name, name.replace("/}", "}")


class XmpPacket:
    """A mutable XMP document, from a sidecar or from inside a photo file."""

    def __init__(self, data: bytes | None = None) -> None:
        """Parse `data`, or create an empty packet. Raises `UnreadableFileError` if `data` is not XMP."""
        self._root, self.has_undecodable_text = parse_xml(data or _EMPTY_PACKET)
        rdf_element = next(self._root.iter(expand_name("rdf:RDF")), None)
        if rdf_element is None:
            raise UnreadableFileError("it is XML, but not XMP")
        if len(rdf_element) > _MAX_DESCRIPTION_COUNT:
            raise UnreadableFileError(f"it has more than {_MAX_DESCRIPTION_COUNT:,} descriptions")
        self._rdf_element = rdf_element

    def get_keyword_fields(self) -> KeywordsByField:
        """Return the entries of each non-empty keyword field.

        Undecodable entries are omitted, and their fields listed in `KeywordField.UNREADABLE`. Raises
        `UnreadableFileError` if the entries exceed `MAX_KEYWORD_TEXT_LENGTH`.
        """
        fields: KeywordsByField = {}
        text_length = 0
        for field in ALL_XMP_FIELDS:
            entries = self.get_values(field)
            text_length += sum(map(len, entries))
            if text_length > MAX_KEYWORD_TEXT_LENGTH:
                raise UnreadableFileError(f"its keywords have over {MAX_KEYWORD_TEXT_LENGTH:,} characters")
            if self.has_undecodable_text and any("\ufffd" in entry for entry in entries):
                fields.setdefault(KeywordField.UNREADABLE.value, []).append(field.value)
                entries = [entry for entry in entries if "\ufffd" not in entry]
            if entries:
                fields[field.value] = entries
        return fields

    def get_rating(self) -> int | None:
        """Return the rating, rounded to whole stars, or None if it is absent or invalid."""
        try:
            rating = round(float(self.get_values("xmp:Rating")[0]))
        except IndexError, OverflowError, ValueError:
            return None
        return rating if rating in RATING_RANGE else None

    def get_capture_times(self) -> list[str]:
        """Return the recorded capture times as text, in order of preference."""
        return self.get_values("exif:DateTimeOriginal") + self.get_values("photoshop:DateCreated")

    def get_text(self, prefixed_name: str) -> str:
        """Return the first value of a property, stripped, or "" if it has none."""
        return next(iter(self.get_values(prefixed_name)), "").strip()

    def get_values(self, prefixed_name: str) -> list[str]:
        """Return the distinct non-blank values of a property, stored as an attribute, element or array."""
        names = _list_spellings(prefixed_name)
        values = []
        for description in self._iter_descriptions():
            values += [description.get(name, "") for name in names]
            for element in description.iterchildren(*names):
                values += map(_get_value_text, _find_array_items(element) or [element])
        return list(dict.fromkeys(value for value in values if value.strip()))

    def add_property(self, prefixed_name: str, values: list[str], array_type: str | None = None) -> None:
        """Add a property with `values`, unless it exists. Without `array_type` it takes the first value."""
        if not values or expand_name(prefixed_name) in self._collect_property_names():
            return
        element = self._append_property(prefixed_name)
        if array_type is None:
            element.text = values[0]
            return
        array = etree.SubElement(element, expand_name(array_type))
        for value in values:
            attributes = {_XML_LANG: "x-default"} if array_type == "rdf:Alt" else {}
            etree.SubElement(array, expand_name("rdf:li"), attributes).text = value

    def set_text(self, prefixed_name: str, text: str) -> None:
        """Replace the value of a simple property by `text`, or add the property."""
        self.remove_properties(lambda name, _texts: name == expand_name(prefixed_name))
        self.add_property(prefixed_name, [text])

    def remove_properties(self, should_remove: Callable[[str, Iterable[str]], bool]) -> None:
        """Delete each property for which `should_remove(expanded name, all texts in it)` is true."""
        for description in self._iter_descriptions():
            for name in _list_property_attributes(description):
                if should_remove(name, [description.attrib[name]]):
                    del description.attrib[name]
            for element in list(description.iterchildren(etree.Element)):
                if should_remove(element.tag, _iter_texts(element)):
                    description.remove(element)

    def remove_unused_namespaces(self) -> None:
        """Delete the namespace declarations that no element or attribute uses."""
        etree.cleanup_namespaces(self._root)

    def merge_packet(self, other: XmpPacket) -> None:
        """Move the keywords of `other`, and those of its properties that this packet lacks, into this one."""
        entries_by_field = {
            field: list(dict.fromkeys(self.get_values(field) + other_entries))
            for field in ALL_XMP_FIELDS
            if (other_entries := other.get_values(field))
        }
        existing_names = self._collect_property_names()
        other.remove_properties(lambda name, _texts: name in existing_names)
        self._rdf_element.extend(list(other._iter_descriptions()))
        for description in self._iter_descriptions():
            description.attrib.pop("about", None)  # the spelling of Photoshop 7
            description.set(expand_name("rdf:about"), "")  # must be the same in all descriptions
        for field, entries in entries_by_field.items():
            self.set_keyword_field(field, entries)
        self.has_undecodable_text |= other.has_undecodable_text

    def set_keyword_field(self, field: KeywordField, entries: list[str], *, keep_empty: bool = False) -> None:
        """Replace the content of `field` by `entries`. Entries that remain keep their qualifiers.

        Without entries the field is deleted, unless `keep_empty` is set. Other programs fall back on the
        photo's embedded keywords if a sidecar's field is absent, but not if it is empty.
        """
        needs_empty_array = keep_empty and not entries
        if entries == self.get_values(field) and not needs_empty_array:
            return
        names = _list_spellings(field)
        elements = []
        for description in self._iter_descriptions():
            for name in names:
                description.attrib.pop(name, None)
            elements += description.iterchildren(*names)
        items_by_text = {
            _get_value_text(item): item for element in elements for item in _find_array_items(element)
        }

        is_field_kept = bool(entries) or keep_empty
        for surplus_element in elements[1:] if is_field_kept else elements:
            surplus_element.getparent().remove(surplus_element)
        if not is_field_kept:
            return
        element = elements[0] if elements else self._append_property(field)
        element.clear(keep_tail=True)
        if field in _TEXT_FIELDS:
            element.text = "; ".join(entries)
            return
        array_type = "rdf:Seq" if field == KeywordField.DIGIKAM else "rdf:Bag"
        array = etree.SubElement(element, expand_name(array_type))
        for entry in entries:
            if entry in items_by_text:
                array.append(items_by_text[entry])
            else:
                etree.SubElement(array, expand_name("rdf:li")).text = entry
        etree.indent(element, space=" ", level=3)

    def to_bytes(self) -> bytes:
        """Serialize the packet as UTF-8."""
        return etree.tostring(self._root.getroottree(), encoding="utf-8") + b"\n"

    def _iter_descriptions(self) -> Iterator[etree._Element]:
        """Yield the top-level descriptions. Nested ones describe face regions or edits, not the photo."""
        return self._rdf_element.iterchildren(etree.Element)

    def _collect_property_names(self) -> set[str]:
        """Return the expanded names of all properties, including empty ones."""
        names = set()
        for description in self._iter_descriptions():
            names.update(_list_property_attributes(description))
            names.update(element.tag for element in description.iterchildren(etree.Element))
        return names

    def _append_property(self, prefixed_name: str) -> etree._Element:
        """Append an empty, indented element to the first description, and return it."""
        description = next(self._iter_descriptions(), None)
        if description is None:
            description = etree.SubElement(
                self._rdf_element, expand_name("rdf:Description"), {expand_name("rdf:about"): ""}
            )
        if len(description):
            description[-1].tail = "\n   "
        else:
            description.text = "\n   "
        prefix = prefixed_name.partition(":")[0]
        is_namespace_declared = _NAMESPACES[prefix] in description.nsmap.values()
        new_namespaces = None if is_namespace_declared else {prefix: _NAMESPACES[prefix]}
        element = etree.SubElement(description, expand_name(prefixed_name), nsmap=new_namespaces)
        element.tail = "\n  "
        return element


def _list_property_attributes(description: etree._Element) -> list[str]:
    """Return the expanded names of the properties that `description` stores as attributes."""
    return [name for name in description.attrib if not name.startswith(expand_name("rdf:"))]


def _iter_texts(element: etree._Element) -> Iterator[str]:
    """Yield the texts and attribute values in `element` and its descendants."""
    for descendant in element.iter(etree.Element):
        yield descendant.text or ""
        yield from descendant.values()
