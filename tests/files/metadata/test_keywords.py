"""Lossy copies of keywords, names with special characters, and removal from every keyword field."""

import pytest

from tagger_app.files.metadata.keywords import parse_entries, rewrite_fields
from tagger_app.files.metadata.legacy_keywords import decode_legacy_text
from tagger_app.files.metadata.xmp import XmpPacket
from tagger_app.files.types import KeywordField
from tests.support.images import create_xmp
from tests.support.keywords import export_keywords, import_keywords

LONG_NAME = "Очень длинное название одного места у реки"


@pytest.mark.parametrize(
    ("name", "iptc_data"),
    [
        ("Самара", "Самара".encode("cp1251")),
        ("Zürich", "Zürich".encode("mac-roman")),
        ("França", "França".encode("mac-roman")),
        ("Łódź", "Łódź".encode("cp1250")),
        ("Łódź", "Łódź".encode("cp1252", "replace")),
        ("陶器", "陶器".encode("shift-jis")),
        ("陶器", b"??"),
        ("Zürich", b"Z??rich"),
        ("Zürich", "Z\ufffdrich".encode()),
        ("Größe", "Größe".encode().decode("latin-1").encode()),
        (LONG_NAME, LONG_NAME.encode()[:64]),
        ("x" + LONG_NAME, ("x" + LONG_NAME).encode()[:64]),
        (LONG_NAME * 2, (LONG_NAME * 2).encode("cp1251")[:64]),
    ],
    ids=lambda value: "",
)
def test_garbled_copy_is_no_keyword_and_is_removed_with_its_original(name, iptc_data):
    fields = {"dc:subject": [name], "IPTC:Keywords": [decode_legacy_text(iptc_data), "Köln"]}
    assert import_keywords(fields) == {name, "Köln"}
    assert rewrite_fields(fields, [name, "Köln"], (), ())["IPTC:Keywords"] == fields["IPTC:Keywords"]
    assert rewrite_fields(fields, ["Köln"], (), [name])["IPTC:Keywords"] == ["Köln"]


@pytest.mark.parametrize("field", [KeywordField.IPTC, KeywordField.WINDOWS])
@pytest.mark.parametrize(
    ("text", "text_without_anna"),
    [
        ("Anna, Boris", "Boris"),
        ("Boris;Anna;Paris, France;", "Boris;Paris, France"),
        ("Paris, France,Anna", "Paris, France"),
        ("??, Anna", "??"),
        (f"Anna, {LONG_NAME[:32]}", LONG_NAME[:32]),
    ],
)
def test_joined_copy_is_no_keyword_and_loses_removed_names(field, text, text_without_anna):
    other_names = ["Boris", "Paris, France", "東京", LONG_NAME]
    fields = {"dc:subject": ["Anna", *other_names], field: [text]}
    assert import_keywords(fields) == {"Anna", *other_names}
    assert rewrite_fields(fields, other_names, (), ["Anna"])[field] == [text_without_anna]


def test_legacy_keyword_that_only_resembles_a_copy_is_kept():
    iptc_keywords = ["Paris, Texas", "Москва", "Why?", "Par", "Smith", "John", "Smith, John"]
    fields = {"dc:subject": ["Paris", "Самара"], "IPTC:Keywords": iptc_keywords}
    assert import_keywords(fields) == {"Paris", "Самара", *iptc_keywords}


def test_copy_of_a_known_keyword_is_no_entry():
    assert not parse_entries({"IPTC:Keywords": ["Ñàìàðà"]}, known_keywords=["Places|Самара"])


def test_removal_reaches_every_secondary_field():
    def format_categories(pets_xml):
        return f'<Categories>{pets_xml}<Category Assigned="1">R&amp;D</Category></Categories>'

    fields = {
        "lr:hierarchicalSubject": ["Pets|Rex", "Places|Paris, France"],
        "dc:subject": ["Rex", "Lima"],
        KeywordField.MICROSOFT_XMP: ["Pets/Rex", "Friends/Rex", "Peru/Lima"],
        KeywordField.MICROSOFT_IPTC: ["Rex", "Other"],
        KeywordField.MEDIAPRO: ["Pets|Rex"],
        KeywordField.EXPRESSION_MEDIA: ["pets|rex"],
        KeywordField.ACDSEE_KEYWORDS: ["Rex", "Pets|Tom"],
        KeywordField.ACDSEE_CATEGORIES: [
            format_categories('<Category Assigned="0">Pets<Category Assigned="1">Rex</Category></Category>')
        ],
        KeywordField.PDF: ['Rex, Other; "Paris, France"; Paris'],
    }
    assert rewrite_fields(fields, (), (), ["Pets|Rex", "Places|Paris, France", "Lima"]) == {
        KeywordField.MICROSOFT_XMP: ["Friends/Rex"],
        KeywordField.MICROSOFT_IPTC: ["Other"],
        KeywordField.ACDSEE_KEYWORDS: ["Pets|Tom"],
        KeywordField.ACDSEE_CATEGORIES: [format_categories("")],
        KeywordField.PDF: ["Other; Paris"],
    }


def test_removed_acdsee_parent_keeps_its_children():
    text = (
        '<Categories><Category Assigned="1">Pets<Category Assigned="1">Rex</Category></Category></Categories>'
    )
    new_fields = rewrite_fields({KeywordField.ACDSEE_CATEGORIES: [text]}, ["Pets|Rex"], (), ["Pets"])
    assert new_fields[KeywordField.ACDSEE_CATEGORIES] == [text.replace('"1">Pets', '"0">Pets')]


@pytest.mark.parametrize("old_xmp", [None, create_xmp(["AC/DC"], ["Music|AC/DC"], ["Music/AC/DC"])])
def test_slash_in_a_name_is_no_level_in_digikam_field(old_xmp):
    fields = XmpPacket(export_keywords(old_xmp, ["Music|AC/DC"])).get_keyword_fields()
    assert fields[KeywordField.DIGIKAM] == ["Music/AC\u2215DC"]
    assert import_keywords(fields) == {"Music|AC/DC"}


@pytest.mark.parametrize(
    "fields",
    [
        {"digiKam:TagsList": ["Music/AC\u2215DC"]},
        {"lr:hierarchicalSubject": ["Music|AC\u2215DC"], "dc:subject": ["AC\u2215DC"]},
        {"lr:hierarchicalSubject": ["Music|AC/DC"], "digiKam:TagsList": ["Music/AC\\DC"]},
    ],
)
def test_substitute_for_a_slash_is_read_as_a_slash(fields):
    assert import_keywords(fields) == {"Music|AC/DC"}


@pytest.mark.parametrize("keyword", ["a\x01b", "x|a\uffff", "a\udcff", "1\u22152"])
def test_any_character_is_written_and_maps_back_to_its_keyword(keyword):
    xmp_data = export_keywords(None, [keyword])
    entries = parse_entries(XmpPacket(xmp_data).get_keyword_fields(), [keyword])
    assert len(entries) == 3
    assert all(entry.matches_keyword(keyword) for entry in entries)
    assert export_keywords(xmp_data, [keyword]) == xmp_data
    assert not XmpPacket(export_keywords(xmp_data, [], removed=[keyword])).get_keyword_fields()
