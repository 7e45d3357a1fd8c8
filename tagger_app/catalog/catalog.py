"""Opens a catalog directory and connects its stores."""

from pathlib import Path

from tagger_app.catalog.annotations.csv_transfer import CsvTransfer
from tagger_app.catalog.annotations.store import AnnotationStore
from tagger_app.catalog.keywords.events import replay_keyword_events
from tagger_app.catalog.keywords.sync import KeywordSync
from tagger_app.catalog.migrator import open_database
from tagger_app.catalog.models.embeddings import EmbeddingStore
from tagger_app.catalog.models.predictions import PredictionStore
from tagger_app.catalog.models.registry import ModelRegistry
from tagger_app.catalog.photos.file_records import FileRecordStore
from tagger_app.catalog.photos.forgetting import PhotoForgetter
from tagger_app.catalog.photos.ingest import IngestStore
from tagger_app.catalog.photos.roots import RootStore
from tagger_app.catalog.photos.store import PhotoStore
from tagger_app.catalog.photos.thumbnail_scrub import ThumbnailScrubber
from tagger_app.catalog.photos.thumbnails import ThumbnailStore
from tagger_app.catalog.photos.volumes import VolumeStore
from tagger_app.catalog.search.compiler import QueryCompiler
from tagger_app.catalog.search.saved_searches import SavedSearchStore
from tagger_app.catalog.settings import SettingsStore
from tagger_app.catalog.tag_cache import TagCache
from tagger_app.catalog.tags.restructuring import reconcile_restored_tags
from tagger_app.catalog.tags.statistics import TagStatistics
from tagger_app.catalog.tags.store import TagStore
from tagger_app.catalog.undo import UndoHistory


class Catalog:
    """An open catalog. Any thread may call any method of its stores; each call is its own transaction.

    Opening creates or migrates the database as needed, and adds any new tags of the built-in vocabulary.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.database = database = open_database(directory)
        self.tag_cache = tag_cache = TagCache()
        self.thumbnails = thumbnails = ThumbnailStore(directory)
        self.thumbnail_scrubber = ThumbnailScrubber(database, thumbnails)
        self.undo_history = UndoHistory(
            database,
            tag_cache,
            on_annotations_restored=replay_keyword_events,
            on_tags_restored=reconcile_restored_tags,
        )
        self.settings = SettingsStore(database)
        self.roots = RootStore(database, thumbnails)
        self.volumes = VolumeStore(database, directory)
        self.forgetter = PhotoForgetter(database, thumbnails)
        self.file_records = FileRecordStore(database)
        self.photos = PhotoStore(database, tag_cache, thumbnails)
        self.search = QueryCompiler(database, self.roots.list_directories)
        self.saved_searches = SavedSearchStore(database, tag_cache)
        self.tags = TagStore(database, tag_cache, self.undo_history)
        self.annotations = AnnotationStore(database, self.undo_history)
        self.models = ModelRegistry(database)
        self.statistics = TagStatistics(database, tag_cache)
        self.embeddings = EmbeddingStore(database)
        self.predictions = PredictionStore(database)
        self.keywords = KeywordSync(database, tag_cache, self.undo_history)
        self.csv_transfer = CsvTransfer(database, tag_cache, self.undo_history)
        self.ingest = IngestStore(database, self.undo_history, thumbnails, self.embeddings)
        try:
            self.models.ensure_base_model()
            self.tags.sync_vocabulary()
        except BaseException:
            database.close()
            raise
