"""A library with one directory of small generated photos, which tests address by file name."""

from tagger_app.jobs.progress import JobControl
from tests.support.images import create_random_image
from tests.support.stubbable_worker import InProcessIngest


class LibraryFixture:
    """Drives `library`, whose `StubbableWorker` is `worker`, on the photos in `directory`.

    Files are read in the test's process. The notices that jobs report are collected in `notices`.
    """

    def __init__(self, library, worker, directory):
        worker.ingest = InProcessIngest()
        self.library = library
        self.worker = worker
        self.directory = directory
        self.notices = []
        self.job_control = JobControl(self._on_progress)

    def add_photo(self, name, scene_seed=None, **save_options):
        """Save a random image as `name`, and return its path. The seed defaults to the name's bytes."""
        path = self.directory / name
        create_random_image(scene_seed or list(name.encode())).save(path, **save_options)
        return path

    def write_file(self, name, content):
        (self.directory / name).write_bytes(content)

    def scan_directory(self):
        """Record the directory's files in the catalog, without reading them."""
        self.library.scan_roots([self.library.roots.add_root(self.directory)], self.job_control)

    def scan_and_ingest(self):
        """Scan the directory and read its files, without a model."""
        self.scan_directory()
        self.library.run_pending_work(self.job_control, use_model=False)

    def get_photo_id(self, name):
        return self.library.photos.get_id_by_path(self.directory / name)

    def annotate_photo(self, name, **options):
        """Call `annotate_photos` for one photo, with options such as `add=["dog"]` and `remove=["cat"]`."""
        self.library.annotations.annotate_photos([self.get_photo_id(name)], **options)

    def get_tag_paths(self, name, state="confirmed"):
        """Return a photo's displayed tags that are in `state`, as paths such as "animal|dog"."""
        tree, photo_id = self.library.tags.get_tree(), self.get_photo_id(name)
        photo_tags = self.library.photos.get_photo_tags([photo_id])[photo_id]
        return {"|".join(tree.get_path(tag.tag_id)) for tag in photo_tags if tag.state == state}

    def get_tag_id(self, name):
        return self.library.tags.get_tree().resolve_tag(name).id

    def export_xmp(self, **options):
        return self.library.export_xmp(self.job_control, **options)

    def _on_progress(self, progress):
        if progress.notice:
            self.notices.append(progress.notice)
