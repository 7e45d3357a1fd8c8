"""Adds keywords to a photo file and removes them, replacing the file only by a verified copy."""

import struct
from collections.abc import Collection
from pathlib import Path
from typing import Self

from lxml import etree

from tagger_app.errors import TaggerError
from tagger_app.files.atomic_write import replace_original
from tagger_app.files.cloud import raise_if_cloud_placeholder
from tagger_app.files.embedding.containers import repair_structure, split_heif_trailer
from tagger_app.files.embedding.exiftool_process import ExifToolProcess
from tagger_app.files.embedding.verification import FieldEdit, Snapshot, read_snapshot, verify_rewrite
from tagger_app.files.images import headers
from tagger_app.files.metadata.keywords import rewrite_fields
from tagger_app.files.metadata_reader import read_metadata
from tagger_app.files.types import Keyword, KeywordField, KeywordsByField

_LIST_TAGS_BY_FIELD = {
    KeywordField.SUBJECT: "XMP-dc:Subject",
    KeywordField.LIGHTROOM: "XMP-lr:HierarchicalSubject",
    KeywordField.DIGIKAM: "XMP-digiKam:TagsList",
    KeywordField.MICROSOFT_XMP: "XMP-microsoft:LastKeywordXMP",
    KeywordField.MICROSOFT_IPTC: "XMP-microsoft:LastKeywordIPTC",
    KeywordField.MEDIAPRO: "XMP-mediapro:CatalogSets",
    KeywordField.EXPRESSION_MEDIA: "XMP-expressionmedia:CatalogSets",
    KeywordField.ACDSEE_KEYWORDS: "XMP-acdsee:Keywords",
    KeywordField.IPTC: "IPTC:Keywords",
}
# These hold a single string.
_STRING_TAGS_BY_FIELD = {
    KeywordField.ACDSEE_CATEGORIES: "XMP-acdsee:Categories",
    KeywordField.PDF: "XMP-pdf:Keywords",
    KeywordField.WINDOWS: "EXIF:XPKeywords",
}


class KeywordEmbedder:
    """Writes keywords into photo files with one process of the ExifTool `executable`, started on demand."""

    def __init__(self, executable: str) -> None:
        self._executable = executable
        self._process: ExifToolProcess | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception_info: object) -> None:
        self.close()

    def close(self) -> None:
        """End the ExifTool process."""
        if self._process:
            self._process.close()
            self._process = None

    def embed_keywords(self, path: Path, added: Collection[Keyword], removed: Collection[Keyword]) -> bool:
        """Add and remove keywords in the file `path` as it is now. Return whether that changed it.

        Raises `OSError` or `TaggerError` and leaves the file as it was, unless the result is verified to
        differ in these keywords alone.
        """
        raise_if_cloud_placeholder(path)
        old_stat = path.stat()
        old_fields = read_metadata(path).get_keyword_fields()
        if KeywordField.UNREADABLE in old_fields:
            raise TaggerError("some of the keywords in it cannot be read, and writing could erase them")
        new_fields = rewrite_fields(old_fields, added, (), removed)
        edits = _list_edits(old_fields, new_fields)
        if not edits:
            return False

        with replace_original(path, old_stat) as temporary_path:
            try:
                self._write_verified_copy(path.resolve(), temporary_path, edits)
            except struct.error, IndexError, etree.XMLSyntaxError:
                raise TaggerError("it is damaged, so the result of writing cannot be checked") from None
            written_fields = read_metadata(temporary_path).get_keyword_fields()
            if KeywordField.UNREADABLE in written_fields or _list_edits(written_fields, new_fields):
                raise TaggerError("ExifTool cannot write exactly these keywords into it")
        return True

    def _write_verified_copy(self, path: Path, copy_path: Path, edits: list[FieldEdit]) -> None:
        """Write the file `path` with `edits` to `copy_path`. Raises `TaggerError` if more changes."""
        exiftool = self._get_process()
        old = read_snapshot(exiftool, path, path.read_bytes())
        image_data, trailer = split_heif_trailer(old.data)
        copy_path.write_bytes(image_data)
        output = exiftool.run_command(_build_arguments(old, edits), copy_path)
        new_data = repair_structure(old.data, output + trailer)
        copy_path.write_bytes(new_data)
        verify_rewrite(old, read_snapshot(exiftool, copy_path, new_data), edits)

    def _get_process(self) -> ExifToolProcess:
        """Return the ExifTool process, after starting it if there is none or the last one has exited."""
        if not self._process or not self._process.is_running:
            self.close()
            self._process = ExifToolProcess(self._executable)
        return self._process


def _list_edits(old_fields: KeywordsByField, new_fields: KeywordsByField) -> list[FieldEdit]:
    """Return the edit of each writable field whose set of entries differs."""
    edits = []
    for field in _LIST_TAGS_BY_FIELD | _STRING_TAGS_BY_FIELD:
        old_entries, new_entries = (
            dict.fromkeys(fields.get(field, ())) for fields in (old_fields, new_fields)
        )
        added = [entry for entry in new_entries if entry not in old_entries]
        removed = [entry for entry in old_entries if entry not in new_entries]
        if added or removed:
            edits.append(FieldEdit(field, list(new_entries), added, removed))
    return edits


def _build_arguments(old: Snapshot, edits: list[FieldEdit]) -> list[str]:
    """Return the ExifTool arguments that apply `edits` to the file `old`, and write it to standard output."""
    arguments = ["-o", "-", "-quiet", "-escapeHTML"]
    if headers.is_jxl(old.data):
        arguments.append("-m")  # lets ExifTool wrap a bare codestream in a container, which metadata needs
    for field, entries, added, removed in edits:
        if tag := _STRING_TAGS_BY_FIELD.get(field):
            # "^=" keeps an empty tag. Deleting the last one would make ExifTool drop the EXIF resolution too.
            operator = "^=" if field == KeywordField.WINDOWS else "="
            arguments.append(f"-{tag}{operator}{_escape_value(';'.join(entries))}")
            continue
        tag = _LIST_TAGS_BY_FIELD[field]
        arguments += [f"-{tag}-={_escape_value(entry)}" for entry in removed]
        arguments += [f"-{tag}+={_escape_value(entry)}" for entry in added]
        if field == KeywordField.IPTC:
            arguments += _build_iptc_arguments(old, removed)
    return arguments


def _build_iptc_arguments(old: Snapshot, removed: list[str]) -> list[str]:
    """Return the additional arguments for removing the IPTC keywords `removed` from the file `old`."""
    # Undeclared IPTC may be UTF-8 or cp1252, even within one file. With this character set, ExifTool
    # compares bytes, so each keyword is also given in cp1252, as undecodable bytes.
    arguments = ["-charset", "iptc=utf8"]
    for entry in removed:
        legacy_bytes = b"".join(
            character.encode("cp1252", "ignore") or character.encode("latin-1", "replace")
            for character in entry
        )
        arguments.append(f"-IPTC:Keywords-={_escape_value(legacy_bytes.decode('ascii', 'surrogateescape'))}")
    # A stale digest tells readers that IPTC is newer than XMP, so it stays stale, and a current one current.
    if old.has_current_iptc_digest:
        arguments.append("-IPTCDigest=new")
    return arguments


def _escape_value(text: str) -> str:
    """Replace ASCII other than letters and digits by HTML character references, which ExifTool decodes.

    This keeps a value from ending its argument line or losing leading spaces.
    """
    return "".join(
        f"&#{ord(character)};" if character.isascii() and not character.isalnum() else character
        for character in text
    )
