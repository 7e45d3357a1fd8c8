"""The catalog's side of keyword import and export. The jobs read and write the files."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sqlalchemy import Connection, select

from tagger_app.catalog.annotations.tag_states import load_annotations, load_predictions
from tagger_app.catalog.database import NO_CHANGE, Change, Database
from tagger_app.catalog.keywords.exporting import KeywordExport, PhotoExporter
from tagger_app.catalog.keywords.merging import DroppedKeyword, apply_keyword_changes
from tagger_app.catalog.keywords.resolver import KeywordFormatter
from tagger_app.catalog.keywords.sidecar_ownership import SidecarClassifier
from tagger_app.catalog.keywords.sidecar_records import SidecarRecord, clear_vacated_paths, save_records
from tagger_app.catalog.keywords.state import load_photo_keywords, save_photo_keywords, update_file_rows
from tagger_app.catalog.photo_metadata import refresh_photo_metadata
from tagger_app.catalog.schema import (
    Status,
    annotations,
    files,
    pending_exports,
    photo_keywords,
    photos,
    sidecar_records,
)
from tagger_app.catalog.sql import fetch_ids, is_in
from tagger_app.catalog.tag_cache import TagCache
from tagger_app.catalog.undo import UndoHistory
from tagger_app.files.metadata.keyword_merge import KeywordSource
from tagger_app.files.metadata.keywords import restore_unreadable_fields
from tagger_app.files.types import KeywordsByField

type FieldsBySidecar = dict[str, KeywordsByField]  # the keywords of one file's sidecars, by `Sidecar.kind`
type MetadataBySidecar = dict[str, dict[str, Any]]  # their "rating", "taken_at" and "camera"

_IS_PRESENT_AND_DECODED = (files.c.presence == Status.OK) & files.c.image_hash.is_not(None)


class KeywordFile(NamedTuple):
    """The columns of a `files` row that keyword import and export need. The fields are column keys."""

    id: int
    photo_id: int
    path: str
    size: int
    mtime_ns: int
    ctime_ns: int | None
    sidecar_stamp: str
    is_unread: bool
    error_message: str | None
    image_hash: str
    taken_at: float | None
    keywords: KeywordsByField | None  # embedded in the file; None if release 0.1.0 could not parse its XMP
    merged_keywords: KeywordsByField | None  # `keywords` at the last merge; None before the first
    merged_sidecars: FieldsBySidecar | None  # at the last merge or export
    sidecar_metadata: MetadataBySidecar | None
    keyword_state: dict[str, Any] | None  # None if release 0.1.0 made the last merge

    @property
    def embedded_keywords(self) -> KeywordsByField:
        """The file's keywords. Fields that cannot be read count as unchanged since the last merge."""
        previous_fields = self.merged_keywords or {}
        if self.keywords is None:
            return previous_fields
        return restore_unreadable_fields(self.keywords, previous_fields)


@dataclass
class FileImport:
    """A file with the current content of its sidecars. Each dict is keyed by `Sidecar.kind`."""

    file: KeywordFile
    fields_by_sidecar: FieldsBySidecar = field(default_factory=dict)  # omits other images' sidecars
    metadata_by_sidecar: MetadataBySidecar = field(default_factory=dict)  # likewise
    records_by_sidecar: dict[str, SidecarRecord] = field(default_factory=dict)  # omits unreadable ones
    should_retry: bool = False  # the sidecars must be read again after the next scan

    def build_sources(self) -> list[KeywordSource]:
        """Return the previous and current keywords of the file and of each sidecar, as input to the merge."""
        sources = [KeywordSource(self.file.merged_keywords, self.file.embedded_keywords)]
        for kind, current_fields in self.fields_by_sidecar.items():
            record = self.records_by_sidecar.get(kind)
            previous_fields = (self.file.merged_sidecars or {}).get(kind)
            is_independent = not (record and record.is_generated)
            sources.append(KeywordSource(previous_fields, current_fields, is_independent))
        return sources


class ExportPlan(NamedTuple):
    """The keywords to write for a batch of photos."""

    exports_by_file: dict[int, KeywordExport]
    pending_ids_by_photo: dict[int, int]  # the rows in `pending_exports` that the export completes


class ExportablePhotos(NamedTuple):
    """The photos that an export can write, and the number that it must skip."""

    photo_ids: list[int]  # in order of path, so that each directory is visited once
    offline_count: int


class KeywordSync:
    """Merges the keywords of files into annotations, and computes the keywords to write back."""

    def __init__(self, database: Database, tag_cache: TagCache, undo_history: UndoHistory) -> None:
        self._database = database
        self._tag_cache = tag_cache
        self._undo_history = undo_history

    def list_files(self, photo_ids: Collection[int]) -> list[KeywordFile]:
        """Return those files of `photo_ids` that are present and have been decoded."""
        with self._database.begin_read() as connection:
            return _load_files(connection, photo_ids)

    def list_pending_import_ids(self) -> list[int]:
        """Return the photos of which a file was read, or a sidecar changed, since the last merge."""
        is_pending = files.c.has_pending_keywords, ~files.c.is_unread, _IS_PRESENT_AND_DECODED
        with self._database.begin_read() as connection:
            return fetch_ids(connection, select(files.c.photo_id).distinct().where(*is_pending))

    def classify_sidecars(
        self,
        keyword_files: Sequence[KeywordFile],
        records: Sequence[SidecarRecord],
        load_thumbnail: Callable[[str], bytes],
    ) -> list[SidecarRecord | None]:
        """Return the result of `SidecarClassifier.classify_sidecar` for each sidecar of `keyword_files`."""
        if not records:
            return []
        photo_ids_by_file = {file.id: file.photo_id for file in keyword_files}
        with self._database.begin_read() as connection:
            classifier = SidecarClassifier(connection, records, photo_ids_by_file, load_thumbnail)
            return list(map(classifier.classify_sidecar, records))

    def import_keywords(self, imports: Sequence[FileImport]) -> list[DroppedKeyword]:
        """Merge the keywords and sidecar metadata of each file into its photo. This is not an undo step.

        Returns the new keywords that cannot be tags.
        """
        sources_by_file = {item.file.id: item.build_sources() for item in imports}
        changed_file_ids = {
            file_id
            for file_id, sources in sources_by_file.items()
            if any((source.previous or {}) != source.current for source in sources)
        }
        change = Change.ANNOTATIONS if changed_file_ids else NO_CHANGE
        if any(item.metadata_by_sidecar != (item.file.sidecar_metadata or {}) for item in imports):
            change |= Change.PHOTOS
        with self._undo_history.begin_edit(is_undoable=False, change=change) as changeset:
            connection = changeset.connection
            # If another process has read one of the files in the meantime, its photo stays pending.
            stored_files = {
                file.id: file for file in _load_files(connection, (i.file.photo_id for i in imports))
            }
            stale_ids = {
                item.file.photo_id for item in imports if stored_files.get(item.file.id) != item.file
            }
            imports = [item for item in imports if item.file.photo_id not in stale_ids]

            sources_by_photo: dict[int, dict[int, list[KeywordSource]]] = defaultdict(dict)
            for item in imports:
                if item.file.id in changed_file_ids or item.file.keyword_state is None:
                    sources_by_photo[item.file.photo_id][item.file.id] = sources_by_file[item.file.id]
            dropped_keywords = apply_keyword_changes(changeset, sources_by_photo)
            _store_merge_bases(connection, imports)
            if change & Change.PHOTOS:
                refresh_photo_metadata(connection, {item.file.photo_id for item in imports})
        return dropped_keywords

    def list_pending_export_ids(self) -> list[int]:
        """Return the readable, online photos whose confirmed tags may have changed since their export."""
        query = select(photos.c.id).join(pending_exports, pending_exports.c.photo_id == photos.c.id)
        with self._database.begin_read() as connection:
            return fetch_ids(connection, query.where(photos.c.status == Status.OK))

    def list_exportable_ids(
        self, photo_ids: Collection[int] | None, include_untagged: bool
    ) -> ExportablePhotos:
        """Select the photos to export from `photo_ids`, or from all photos for None.

        Without `include_untagged`, a photo needs an annotation, previously synchronized keywords, or
        another image's sidecar.
        """
        query = select(files.c.photo_id).where(files.c.image_hash.is_not(None))
        if photo_ids is not None:
            query = query.where(is_in(files.c.photo_id, photo_ids))
        if not include_untagged:
            tagged_ids = select(annotations.c.photo_id).union(select(photo_keywords.c.photo_id))
            foreign_file_ids = select(sidecar_records.c.file_id).where(
                sidecar_records.c.is_foreign, sidecar_records.c.path.is_not(None)
            )
            query = query.where(files.c.photo_id.in_(tagged_ids) | files.c.id.in_(foreign_file_ids))
        with self._database.begin_read() as connection:
            present_ids = fetch_ids(connection, query.filter_by(presence=Status.OK).order_by(files.c.path))
            offline_ids = fetch_ids(connection, query.filter_by(presence=Status.OFFLINE))
        return ExportablePhotos(list(dict.fromkeys(present_ids)), len(set(offline_ids) - set(present_ids)))

    def begin_export(
        self, keyword_files: Sequence[KeywordFile], include_suggestions: bool | None, is_embedding: bool
    ) -> ExportPlan:
        """Compute the keywords to write to each file, and store them as its state before they are written.

        If the process is killed before `finish_export`, the next import then finds no keyword in the files
        that it does not know. The two options are passed to `PhotoExporter.export_file`.
        """
        file_ids_by_photo = defaultdict(list)
        for file in keyword_files:
            file_ids_by_photo[file.photo_id].append(file.id)
        with self._database.begin_write(Change.EXPORTS if keyword_files else NO_CHANGE) as connection:
            tree = self._tag_cache.load_tree(connection)
            formatter = KeywordFormatter(connection, tree)
            annotations_by_photo = load_annotations(connection, file_ids_by_photo)
            predictions_by_photo = load_predictions(
                connection, () if include_suggestions is False else file_ids_by_photo
            )
            keywords_by_photo = load_photo_keywords(connection, file_ids_by_photo)
            exports_by_file = {}
            for photo_id, photo in keywords_by_photo.items():
                exporter = PhotoExporter(
                    tree, formatter, photo, annotations_by_photo[photo_id], predictions_by_photo[photo_id]
                )
                # Another process may have assigned a file to another photo in the meantime.
                for file_id in photo.files_by_id.keys() & file_ids_by_photo[photo_id]:
                    exports_by_file[file_id] = exporter.export_file(
                        file_id, include_suggestions, is_embedding
                    )
            save_photo_keywords(connection, keywords_by_photo)
            pending_query = select(pending_exports.c.photo_id, pending_exports.c.id).where(
                is_in(pending_exports.c.photo_id, file_ids_by_photo)
            )
            return ExportPlan(exports_by_file, dict(connection.execute(pending_query).all()))

    def finish_export(
        self,
        plan: ExportPlan,
        sidecars_by_file: Mapping[int, FieldsBySidecar],
        written_records: Sequence[SidecarRecord],
        failed_photo_ids: Collection[int],
    ) -> None:
        """Store what was written as the base of the next merge. `failed_photo_ids` stay pending."""
        file_updates = [
            {"file_id": file_id, "merged_sidecars": fields_by_sidecar}
            for file_id, fields_by_sidecar in sidecars_by_file.items()
        ]
        completed_ids = [
            pending_id
            for photo_id, pending_id in plan.pending_ids_by_photo.items()
            if photo_id not in failed_photo_ids
        ]
        with self._database.begin_write(Change.EXPORTS if written_records else NO_CHANGE) as connection:
            update_file_rows(connection, file_updates)
            # A scan gives "" for no sidecars. With this other spelling of none, the next scan reports a
            # change even if the new sidecar has been deleted by then.
            has_new_sidecar = is_in(files.c.id, [record.file_id for record in written_records])
            update = files.update().filter_by(sidecar_stamp="").where(has_new_sidecar)
            connection.execute(update.values(sidecar_stamp="[]"))
            file_ids = fetch_ids(connection, select(files.c.id).where(is_in(files.c.id, sidecars_by_file)))
            save_records(connection, [record for record in written_records if record.file_id in file_ids])
            connection.execute(pending_exports.delete().where(is_in(pending_exports.c.id, completed_ids)))


def _store_merge_bases(connection: Connection, imports: Sequence[FileImport]) -> None:
    """Store the content of `imports` as the base of the next merge, and mark their files as merged."""
    file_updates = [
        {
            "file_id": item.file.id,
            "merged_keywords": item.file.embedded_keywords,
            "merged_sidecars": item.fields_by_sidecar,
            "sidecar_metadata": item.metadata_by_sidecar,
            # An empty stamp differs from the sidecars on disk, so the next scan reports a change.
            "sidecar_stamp": "" if item.should_retry else item.file.sidecar_stamp,
            "has_pending_keywords": False,
        }
        for item in imports
    ]
    update_file_rows(connection, file_updates)
    clear_vacated_paths(connection, [item.file.path for item in imports])
    save_records(connection, [record for item in imports for record in item.records_by_sidecar.values()])


def _load_files(connection: Connection, photo_ids: Iterable[int]) -> list[KeywordFile]:
    """Return those files of `photo_ids` that are present and have been decoded, in order of id."""
    query = (
        select(*(files.c[key] for key in KeywordFile._fields))
        .where(is_in(files.c.photo_id, photo_ids), _IS_PRESENT_AND_DECODED)
        .order_by(files.c.id)
    )
    return list(map(KeywordFile._make, connection.execute(query)))
