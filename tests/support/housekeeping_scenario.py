"""The steps of the housekeeping test. Each acts on the disk or the library, and informs the model.

A step that does not apply, such as renaming a file that is not there, does nothing.
"""

import re
import shutil
from contextlib import contextmanager, suppress
from copy import deepcopy

from tagger_app.jobs.pipeline import Trigger
from tagger_app.jobs.progress import JobControl
from tests.support import foreign_editor
from tests.support.housekeeping_model import HousekeepingModel, PhotoFile, SidecarFile, get_sidecar_paths

ROOT_NAMES = ("disk", "drive")


def format_keyword(keyword):
    return f"Keyword{keyword}"


def parse_keyword(name):
    """Return the number in a keyword or tag name such as "Keyword3" or "Keyword3 renamed7", or None."""
    match = re.fullmatch(r"Keyword(\d+)( renamed\d+)?", name)
    return int(match[1]) if match else None


def read_keywords(path):
    return set(map(parse_keyword, foreign_editor.read_keywords(path)))


class HousekeepingScenario:
    """Drives `library` on two roots in `directory`. A file's `name` is a path such as "disk/a.jpg"."""

    def __init__(self, library, directory):
        self._library = library
        self._directory = directory
        self._model = HousekeepingModel()
        self._unplugged_roots = set()
        self._trash = []  # (PhotoFile, its path in the trash directory)
        self._undo_stack, self._redo_stack = [], []  # the model's annotations before or after each edit
        self._serial_number = 0
        self._is_scan_current = False
        (directory / "trash").mkdir()
        for root_name in ROOT_NAMES:
            (directory / root_name).mkdir()
            library.roots.add_root(directory / root_name)

    # File operations

    def create(self, name, image, keywords):
        """Save `image` with embedded `keywords`, over any file of that name."""
        if path := self._prepare_target(name):
            path.write_bytes(foreign_editor.create_jpeg(image))
            if keywords:
                foreign_editor.edit_keywords(path, add=map(format_keyword, keywords))
            self._model.photos_by_path[path] = PhotoFile(set(keywords), image=image)

    def copy(self, name, target_name, with_sidecars):
        path = self._find_photo(name)
        if path and name != target_name and (target_path := self._prepare_target(target_name)):
            file = self._model.photos_by_path[path]
            shutil.copy2(path, target_path)
            self._model.photos_by_path[target_path] = PhotoFile(
                set(file.keywords), set(file.exported), image=file.image, ancestors=(*file.ancestors, file)
            )
            for source, target in self._pair_sidecar_paths(path, target_path) if with_sidecars else ():
                shutil.copy2(source, target)
                self._model.sidecars_by_path[target] = deepcopy(self._model.sidecars_by_path[source])

    def rename(self, name, target_name, with_sidecars):
        path = self._find_photo(name)
        if path and name != target_name and (target_path := self._prepare_target(target_name)):
            file = self._model.photos_by_path[target_path] = self._model.photos_by_path.pop(path)
            file.required = set()
            path.rename(target_path)
            for source, target in self._pair_sidecar_paths(path, target_path) if with_sidecars else ():
                source.replace(target)
                self._model.sidecars_by_path[target] = self._model.sidecars_by_path.pop(source)

    def swap(self, name, other_name, with_sidecars):
        if self._find_photo(name) and self._find_photo(other_name) and name != other_name:
            temporary_name = "trash/swapping.jpg"
            for source, target in (name, temporary_name), (other_name, name), (temporary_name, other_name):
                self.rename(source, target, with_sidecars)

    def delete(self, name):
        """Move a photo file to the trash, and leave its sidecars."""
        if path := self._find_photo(name):
            trash_path = path.rename(self._directory / "trash" / f"{self._get_serial_number()}.jpg")
            self._trash.append((self._model.photos_by_path.pop(path), trash_path))
            self._is_scan_current = False

    def restore(self, name):
        """Move the oldest file in the trash to `name`."""
        if self._trash and (path := self._prepare_target(name)):
            file, trash_path = self._trash.pop(0)
            file.required = set()
            self._model.photos_by_path[trash_path.rename(path)] = file

    def delete_sidecars(self, name):
        if self._is_plugged_in(path := self._directory / name):
            for sidecar_path in self._model.get_sidecars(path):
                sidecar_path.unlink()
                del self._model.sidecars_by_path[sidecar_path]
                self._is_scan_current = False

    def strip(self, name):
        """Delete all embedded metadata."""
        if path := self._find_photo(name):
            path.write_bytes(foreign_editor.split_jpeg(path.read_bytes())[0])
            self._record_external_edit(path, path)

    def toggle_embedded_keyword(self, name, keyword, keep_size_and_mtime):
        """As another program, remove `keyword` from the photo file if it has it, and otherwise add it."""
        if path := self._find_photo(name):
            self._toggle_keyword(path, path, keyword, keep_size_and_mtime)

    def toggle_sidecar_keyword(self, name, keyword, keep_size_and_mtime):
        """Like `toggle_embedded_keyword`, in a sidecar, which is created if there is none."""
        if path := self._find_photo(name):
            new_path = get_sidecar_paths(path)[self._library.settings.load().use_lightroom_sidecars]
            sidecar_path = next(iter(self._model.get_sidecars(path)), new_path)
            self._model.sidecars_by_path.setdefault(sidecar_path, SidecarFile())
            self._toggle_keyword(path, sidecar_path, keyword, keep_size_and_mtime)

    def unplug(self, root_name, keep_mount_point):
        if root_name not in self._unplugged_roots:
            (self._directory / root_name).rename(self._directory / f"unplugged-{root_name}")
            if keep_mount_point:
                (self._directory / root_name).mkdir()
            self._unplugged_roots.add(root_name)
            self._is_scan_current = False

    def replug(self, root_name):
        if root_name in self._unplugged_roots:
            with suppress(FileNotFoundError):
                (self._directory / root_name).rmdir()
            (self._directory / f"unplugged-{root_name}").rename(self._directory / root_name)
            self._unplugged_roots.remove(root_name)
            self._is_scan_current = False

    # Tagger's commands

    def remove_root(self, root_name):
        for root in self._library.roots.list_roots():
            if root.path == str(self._directory / root_name):
                self._library.roots.remove_root(root)
                for path, file in self._model.photos_by_path.items():
                    if path.parent.name == root_name:
                        file.required = set()

    def add_root(self, root_name):
        if root_name not in self._unplugged_roots:
            self._library.roots.add_root(self._directory / root_name)
            self._is_scan_current = False

    def set_option(self, field_name, value):
        self._library.settings.update(**{field_name: value})

    def annotate(self, name, keyword, is_confirmed):
        """Confirm or reject `keyword` on the photo at a path, which may have changed since the last scan."""
        if not (path := self._find_photo(name)) or path not in self._list_visible_paths():
            return
        key = self._model.photos_by_path[path].image, keyword
        tag = self._find_tag_id(keyword) or (format_keyword(keyword) if is_confirmed else None)
        if tag is None or self._model.annotations.get(key) == is_confirmed:
            return
        with self._run_edit():
            self._library.refresh_paths([path], JobControl())
            photo_id = self._library.photos.get_id_by_path(path)
            self._library.annotations.annotate_photos(
                [photo_id], **{"add" if is_confirmed else "remove": [tag]}
            )
            self._push_undo_step()
            self._model.annotations[key] = is_confirmed
            if is_confirmed:
                self._model.ever_confirmed[key[0]].add(keyword)

    def rename_tag(self, keyword):
        if tag_id := self._find_tag_id(keyword):
            with self._run_edit():
                new_name = f"{format_keyword(keyword)} renamed{self._get_serial_number()}"
                self._library.tags.rename_tag(tag_id, new_name)
                self._push_undo_step()

    def undo(self):
        if self._undo_stack:
            with self._run_edit():
                self._library.undo_history.undo()
                self._redo_stack.append(self._model.annotations)
                self._model.annotations = self._undo_stack.pop()

    def redo(self):
        if self._redo_stack:
            with self._run_edit():
                self._library.undo_history.redo()
                self._undo_stack.append(self._model.annotations)
                self._model.annotations = self._redo_stack.pop()

    def scan(self):
        with self._check_command():
            self._library.scan_roots(self._library.roots.list_roots(), JobControl())
            self._library.run_pending_work(JobControl(), use_model=False)
        self._model.record_scan(self._list_visible_paths())
        self._is_scan_current = True
        self._check_catalog()

    def export(self, should_embed):
        """Write sidecars, and with `should_embed` also the photo files if ExifTool is installed."""
        should_embed = should_embed and self._library.can_embed_keywords()
        with self._check_command():
            result = self._library.export_xmp(JobControl(), embed_in_files=should_embed)
        self._check_catalog()
        if self._is_scan_current and not result.errors_by_path:
            for path in self._list_visible_paths():
                file = self._model.photos_by_path[path]
                expected = self._model.get_annotated_keywords(file.image, True)
                exported = set().union(*(item.keywords for item in self._model.get_sidecars(path).values()))
                exported &= file.keywords if should_embed else exported
                assert expected <= exported, f"export omitted {expected - exported} of {path}"

    def check_final_state(self):
        """Bring back every file, so that no loss stays hidden, and check a scan, an export and a rescan."""
        for root_name in ROOT_NAMES:
            self.replug(root_name)
            self.add_root(root_name)
        self.scan()
        while self._trash:
            self.restore(f"{ROOT_NAMES[0]}/restored{len(self._trash)}.jpg")
        if not self._is_scan_current:
            self.scan()
        self.export(should_embed=False)
        self.scan()

    # Checks

    @contextmanager
    def _check_command(self):
        """Check every file that the block changes."""
        model = self._model
        model.observe_files(self._list_visible_paths())
        photo_paths = [path for path in model.photos_by_path if self._is_plugged_in(path)]
        old_contents = self._read_contents()
        yield
        new_contents = self._read_contents()
        changed_paths = {path for path, _ in old_contents.items() ^ new_contents.items()}
        for photo_path in photo_paths:
            if photo_path in changed_paths:
                old_image, new_image = (
                    foreign_editor.split_jpeg(contents[photo_path])[0]
                    for contents in (old_contents, new_contents)
                )
                assert old_image == new_image, f"image data changed: {photo_path}"
            paths = sorted(changed_paths & {photo_path, *get_sidecar_paths(photo_path)})
            if paths:
                keywords_by_path = {path: read_keywords(path) if path.exists() else None for path in paths}
                catalog_keywords, _ = self._read_catalog(self._library.photos.list_ids(include_missing=True))
                model.check_writes(photo_path, keywords_by_path, catalog_keywords)
                changed_paths.difference_update(paths)
        assert not changed_paths, f"files of no photo changed: {changed_paths}"

    @contextmanager
    def _run_edit(self):
        """Follow the block's edit with the automatic sync, if that is enabled, and check both."""
        with self._check_command():
            yield
            self._library.run_pending_work(JobControl(), Trigger.ANNOTATIONS, use_model=False)
        self._check_catalog()

    def _check_catalog(self):
        if self._is_scan_current:
            for path in self._list_visible_paths():
                photo_id = self._library.photos.get_id_by_path(path)
                self._model.check_catalog(path, *self._read_catalog([photo_id]))

    def _read_catalog(self, photo_ids):
        """Return the keywords that are confirmed on any of `photo_ids`, and those that are rejected."""
        tree, tags_by_photo = self._library.tags.get_tree(), self._library.photos.get_photo_tags(photo_ids)
        tags = [tag for photo_tags in tags_by_photo.values() for tag in photo_tags]
        return [
            {parse_keyword(tree[tag.tag_id].name) for tag in tags if tag.state == state}
            for state in ("confirmed", "rejected")
        ]

    def _read_contents(self):
        paths = (path for root_name in ROOT_NAMES for path in (self._directory / root_name).glob("*"))
        return {path: path.read_bytes() for path in paths}

    # Bookkeeping

    def _is_plugged_in(self, path):
        return path.parent.name not in self._unplugged_roots

    def _list_visible_paths(self):
        """Return the paths of the photo files that a scan would find."""
        root_paths = {root.path for root in self._library.roots.list_roots()}
        paths = filter(self._is_plugged_in, self._model.photos_by_path)
        return sorted(path for path in paths if str(path.parent) in root_paths)

    def _find_photo(self, name):
        """Return the path for `name` if a photo file is there, and otherwise None."""
        path = self._directory / name
        return path if path in self._model.photos_by_path and self._is_plugged_in(path) else None

    def _prepare_target(self, name):
        """Delete any photo file called `name` and return its path, or None if its root is unplugged."""
        path = self._directory / name
        if not self._is_plugged_in(path):
            return None
        self.delete(name)
        self._is_scan_current = False
        return path

    def _pair_sidecar_paths(self, photo_path, target_path):
        """Return the source and target path of each sidecar that accompanies a photo to `target_path`."""
        pairs = zip(get_sidecar_paths(photo_path), get_sidecar_paths(target_path), strict=True)
        return [(source, target) for source, target in pairs if source in self._model.sidecars_by_path]

    def _toggle_keyword(self, photo_path, path, keyword, keep_size_and_mtime):
        names = foreign_editor.read_keywords(path) if path.exists() else ()
        removed_names = [name for name in names if parse_keyword(name) == keyword]
        added_names = [] if removed_names else [format_keyword(keyword)]
        foreign_editor.edit_keywords(
            path, added_names, removed_names, keep_size_and_mtime=keep_size_and_mtime
        )
        self._record_external_edit(photo_path, path)

    def _record_external_edit(self, photo_path, path):
        file = self._model.photos_by_path[photo_path]
        container, new_keywords = self._model.sidecars_by_path.get(path, file), read_keywords(path)
        self._model.ever_removed[file.image] |= container.keywords - new_keywords
        container.keywords = new_keywords
        self._is_scan_current = False

    def _find_tag_id(self, keyword):
        tags = self._library.tags.get_tree().get_children(None)
        return next((tag.id for tag in tags if parse_keyword(tag.name) == keyword), None)

    def _push_undo_step(self):
        self._undo_stack.append(dict(self._model.annotations))
        self._redo_stack.clear()

    def _get_serial_number(self):
        self._serial_number += 1
        return self._serial_number
