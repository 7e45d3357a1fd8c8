"""Merging keyword fields into a set of keywords, and the round trip through a sidecar."""

from hypothesis import given, seed, settings
from hypothesis import strategies as st
from lxml import etree
from PIL.ExifTags import Base

from tagger_app.files.metadata.xmp import XmpPacket
from tagger_app.files.reader import read_photo
from tagger_app.files.types import KeywordField
from tagger_app.text import normalize_key, normalize_whitespace
from tests.support.images import create_exif, create_random_image, create_xmp, save_image
from tests.support.keywords import export_keywords, import_keywords

# Another program's data, with a nested `dc:subject` that does not describe the photo.
UNRELATED_XML = """<xmp:History><rdf:Seq><rdf:li rdf:parseType="Resource"><xmp:Step>crop &amp; turn</xmp:Step>
<dc:subject><rdf:Bag><rdf:li>a face</rdf:li></rdf:Bag></dc:subject>
</rdf:li></rdf:Seq></xmp:History><!-- note -->"""

CHARACTERS = st.sampled_from("aB/,;<&'\" =é東1") | st.characters(
    exclude_categories=["C"], exclude_characters="|"
)
LEVEL_NAMES = st.text(CHARACTERS, min_size=1, max_size=6).map(normalize_whitespace).filter(bool)
KEYWORDS = st.lists(LEVEL_NAMES, min_size=1, max_size=3).map("|".join)
# Keywords that stay distinct in digiKam's notation too.
KEYWORD_LISTS = st.lists(
    KEYWORDS, max_size=6, unique_by=lambda keyword: normalize_key(keyword.replace("|", "/"))
)


@seed(6)
@settings(max_examples=100, deadline=None, database=None)
@given(KEYWORD_LISTS, st.data())
def test_sidecar_round_trip_preserves_keywords_and_unrelated_content(keywords, data):
    original_xmp = create_xmp(["darktable", "exported"], ["darktable|exported"], extra_xml=UNRELATED_XML)
    full_xmp = export_keywords(original_xmp, keywords)
    assert import_keywords(XmpPacket(full_xmp).get_keyword_fields()) == set(keywords)
    assert export_keywords(full_xmp, keywords) == full_xmp

    retained_keywords = [keyword for keyword in keywords if data.draw(st.booleans())]
    reduced_xmp = export_keywords(full_xmp, retained_keywords, removed=keywords)
    assert import_keywords(XmpPacket(reduced_xmp).get_keyword_fields()) == set(retained_keywords)
    assert UNRELATED_XML.encode() in reduced_xmp
    assert XmpPacket(reduced_xmp).get_rating() == 4

    emptied_root = etree.fromstring(export_keywords(reduced_xmp, [], removed=keywords))
    emptied_fields = XmpPacket(etree.tostring(emptied_root)).get_keyword_fields()
    assert emptied_fields == XmpPacket(original_xmp).get_keyword_fields()


def test_flat_entries_do_not_duplicate_levels_of_paths(tmp_path):
    exif = create_exif()
    exif[Base.XPKeywords] = "Werkstatt;Peru\0".encode("utf-16-le")
    xmp = create_xmp(
        subject=["Orte", "Peru", "2006", "Paris, France", "AC/DC"],
        lightroom=["Orte|Peru"],
        digikam=["Music/AC/DC", "A/B"],
    )
    path = save_image(create_random_image(1), tmp_path / "a.jpg", exif=exif, xmp=xmp)
    expected = {"Orte|Peru", "2006", "Paris, France", "Music|AC/DC", "A|B", "Werkstatt"}
    assert import_keywords(read_photo(path).image_info.keywords) == expected


def test_lossy_iptc_copies_are_not_separate_keywords():
    long_keyword = "a long keyword " * 6 + "indeed"
    fields = {KeywordField.SUBJECT: [long_keyword, "東京"], KeywordField.IPTC: [long_keyword[:64], "??"]}
    assert import_keywords(fields) == {long_keyword, "東京"}
