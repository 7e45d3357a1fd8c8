"""Parsing and editing XMP packets in their various encodings and RDF serializations."""

import re

import pytest
from lxml import etree

from tagger_app.files.images.headers import find_xmp_packet
from tagger_app.files.metadata.xmp import XmpPacket
from tagger_app.files.types import KeywordField, UnreadableFileError
from tests.support.images import create_xmp
from tests.support.keywords import export_keywords, import_keywords


def collect_text_and_attributes(xml_data):
    """Return the set of all words and attribute values in an XML document."""
    root = etree.fromstring(xml_data)
    return {*" ".join(root.itertext()).split(), *root.xpath("//@*")}


def test_utf16_packet_with_nonstandard_prefix_is_parsed():
    text = create_xmp(lightroom=["Nature|Größe"]).decode()
    text = text.replace("lr:", "lightroom:").replace(":lr=", ":lightroom=").replace("UTF-8", "UTF-16")
    assert XmpPacket(text.encode("utf-16")).get_keyword_fields() == {KeywordField.LIGHTROOM: ["Nature|Größe"]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_encoding_is_detected_from_the_xpacket_header(encoding):
    original_xmp = export_keywords(None, ["東京"]).decode().encode(encoding)
    edited_xmp = export_keywords(original_xmp, ["dog"])
    assert import_keywords(XmpPacket(edited_xmp).get_keyword_fields()) == {"東京", "dog"}


def test_external_entities_are_rejected(tmp_path):
    secret_path = tmp_path / "secret"
    secret_path.write_text("secret")
    doctype = f'<!DOCTYPE x [<!ENTITY e SYSTEM "{secret_path.as_uri()}">]>'.encode()
    with pytest.raises(UnreadableFileError, match="DOCTYPE"):
        XmpPacket(create_xmp(["&e;"]).replace(b"?>", b"?>" + doctype, 1))


@pytest.mark.parametrize(
    "item_xml",
    [
        '<rdf:li xml:lang="es">Lima</rdf:li>',
        "<rdf:li><![CDATA[Li]]><!-- note -->ma</rdf:li>",
        '<rdf:li rdf:value="Lima" xmp:By="me"/>',
        '<rdf:li><rdf:Description rdf:value="Lima" xmp:By="me"/></rdf:li>',
        "<rdf:li><rdf:Description><xmp:By>me</xmp:By><rdf:value>Lima</rdf:value></rdf:Description></rdf:li>",
        '<rdf:li rdf:parseType="Resource"><rdf:value>Lima</rdf:value>'
        "<xmp:By><rdf:Seq><rdf:li>me</rdf:li></rdf:Seq></xmp:By></rdf:li>",
    ],
)
def test_every_item_serialization_is_read_and_keeps_its_qualifiers(item_xml):
    original_xmp = create_xmp(extra_xml=f"<dc:subject><rdf:Bag>{item_xml}</rdf:Bag></dc:subject>")
    assert XmpPacket(original_xmp).get_keyword_fields() == {KeywordField.SUBJECT: ["Lima"]}
    edited_xmp = export_keywords(original_xmp, ["dog"])
    assert XmpPacket(edited_xmp).get_keyword_fields()[KeywordField.SUBJECT] == ["Lima", "dog"]
    assert collect_text_and_attributes(original_xmp) <= collect_text_and_attributes(edited_xmp)


def test_array_with_qualifiers_is_read():
    value_xml = "<rdf:value><rdf:Bag><rdf:li>Lima</rdf:li></rdf:Bag></rdf:value>"
    qualifier_xml = "<xmp:By><rdf:Bag><rdf:li>me</rdf:li></rdf:Bag></xmp:By>"
    xmp = create_xmp(
        extra_xml=f'<dc:subject rdf:parseType="Resource">{value_xml}{qualifier_xml}</dc:subject>'
    )
    assert XmpPacket(xmp).get_keyword_fields() == {KeywordField.SUBJECT: ["Lima"]}


def test_unterminated_packet_is_not_taken_for_an_absent_one():
    with pytest.raises(UnreadableFileError, match="not well-formed"):
        XmpPacket(find_xmp_packet(b"GIF89a" + create_xmp(["Lima"])[:-5]))


def test_packet_without_xmpmeta_wrapper_is_found():
    rdf_xml = re.search(b"<rdf:RDF.*</rdf:RDF>", create_xmp(["Lima"]), re.DOTALL)[0]
    packet = XmpPacket(find_xmp_packet(b"GIF89a" + rdf_xml + b"\1\xff"))
    assert packet.get_keyword_fields() == {KeywordField.SUBJECT: ["Lima"]}
