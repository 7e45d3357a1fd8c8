"""Functions that fill and inspect a library in tests, without loading a model."""

from pathlib import Path

from tagger_app.catalog.photos.store import PhotoFilter
from tagger_app.catalog.search.filters import PhotoView
from tagger_app.files.scanner import ScannedFile
from tagger_app.jobs.progress import JobControl


def scan_and_ingest(library, *directories):
    """Add and scan `directories`, or rescan all roots if none is given, and read the files."""
    roots = [library.roots.add_root(directory) for directory in directories] or library.roots.list_roots()
    library.scan_roots(roots, JobControl())
    library.run_pending_work(JobControl(), use_model=False)


def add_unread_photos(library, count):
    """Add `count` photos that have no files on disk, and return the sorted ids of all photos."""
    root = library.roots.add_root(library.directory)
    scanned_files = [ScannedFile(str(Path(root.path, f"{i}.jpg")), 1, 1, "") for i in range(count)]
    library._catalog.file_records.save_files(root.id, None, scanned_files)
    return sorted(library.photos.list_ids())


def append_embedding_records(library, records_by_photo):
    """Store the given bytes as each photo's embedding record from the base encoder."""
    with library._catalog.database.begin_write() as connection:
        library._catalog.embeddings.append_records(connection, 1, records_by_photo)


def stub_base_model(library):
    """Make `library` behave as if the base model were installed. Only a fake worker can then use it."""
    library._context.get_base_model_directory = lambda: library.directory


def resolve_tag_id(library, name):
    return library.tags.get_tree().resolve_tag(name).id


def get_tag_states(library, photo_id):
    """Return the state of each tag that is displayed for a photo, by tag name."""
    tree = library.tags.get_tree()
    return {tree[tag.tag_id].name: tag.state for tag in library.photos.get_photo_tags([photo_id])[photo_id]}


def get_photos_by_filename(library, view=PhotoView.ALL):
    """Return the photos in `view`, by the name of their primary file."""
    photos_by_id = library.photos.get_photos(library.photos.list_ids(PhotoFilter(view)))
    return {Path(photo.path).name: photo for photo in photos_by_id.values()}
