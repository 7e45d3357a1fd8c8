"""The oracle of the housekeeping test: which keywords each image and file must keep, and which it may gain.

It does not predict Tagger's result. It records what the user and other programs did, and derives a lower
and an upper bound from that. An image is a seed, and a keyword is a number that survives a tag's renaming.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(eq=False)
class KeywordContainer:
    """A photo file or a sidecar. The object follows the file through renames."""

    keywords: set[int] = field(default_factory=set)
    exported: set[int] = field(default_factory=set)  # the keywords that Tagger has ever added to it

    @property
    def external_keywords(self):
        """The keywords that another program wrote."""
        return self.keywords - self.exported


@dataclass(eq=False, kw_only=True)
class PhotoFile(KeywordContainer):
    image: int
    ancestors: tuple[PhotoFile, ...] = ()  # the files of which it is a copy
    history: set[int] = field(default_factory=set)  # every keyword that it or its sidecar has had
    removed: set[int] = field(default_factory=set)  # removed by another program, from it or its sidecar
    required: set[int] = field(default_factory=set)  # the external keywords that the last scan found


@dataclass(eq=False)
class SidecarFile(KeywordContainer):
    images: set[int] = field(default_factory=set)  # its owner; several if Tagger cannot know which
    scanned_path: Path | None = None  # where a scan or a write last found it beside its image
    scanned_keywords: set[int] = field(default_factory=set)
    scanned_neighbor: int | None = None  # the image that the last scan found beside it
    is_written_by_tagger: bool = False
    allowed: set[tuple[int, int]] = field(default_factory=set)  # (image, keyword) that it may confirm

    def get_keywords_for(self, image):
        """Return the keywords that Tagger may take to be about `image`."""
        return {keyword for keyword in self.keywords if (image, keyword) in self.allowed}


@dataclass
class Observation:
    """The state of a photo file while Tagger ran, which Tagger may therefore have stored."""

    path: Path
    file: PhotoFile
    keywords: set[int]
    sidecar_keywords: set[int]
    removed: set[int]
    is_from_scan: bool


def get_sidecar_paths(photo_path):
    """Return the two possible sidecar paths of a photo: `a.jpg.xmp` and `a.xmp`."""
    return photo_path.with_name(f"{photo_path.name}.xmp"), photo_path.with_suffix(".xmp")


class HousekeepingModel:
    """The files on disk, the user's annotations and the history of both. `check_*` methods assert."""

    def __init__(self):
        self.photos_by_path = {}
        self.sidecars_by_path = {}
        self.annotations = {}  # (image, keyword) -> whether it is confirmed, for the edits in effect
        self.ever_confirmed = defaultdict(set)  # by image, as are the next three
        self.ever_removed = defaultdict(set)
        self._ever_present = defaultdict(set)
        self._ever_scanned = defaultdict(set)
        self._observations = []

    def get_annotated_keywords(self, image, is_confirmed):
        return {key[1] for key, value in self.annotations.items() if (key[0], value) == (image, is_confirmed)}

    def get_sidecars(self, photo_path):
        """Return the sidecars beside `photo_path`, whichever image they belong to, by path."""
        paths = get_sidecar_paths(photo_path)
        return {path: self.sidecars_by_path[path] for path in paths if path in self.sidecars_by_path}

    # What Tagger can know

    def observe_files(self, visible_paths):
        """Record the state of the photo files at `visible_paths`, which Tagger may be about to read."""
        for path in visible_paths:
            file = self.photos_by_path[path]
            for sidecar_path, sidecar in self.get_sidecars(path).items():
                self._attribute_sidecar(sidecar_path, sidecar, file.image)
            self._record_external_changes(path, file, visible_paths)
            file.history |= file.keywords | self._get_sidecar_keywords(path)
            self._ever_present[file.image] |= file.history
        self._observations += [self._create_observation(path, is_from_scan=False) for path in visible_paths]

    def record_scan(self, visible_paths):
        """Record that Tagger has certainly read the files at `visible_paths`."""
        for path in visible_paths:
            file = self.photos_by_path[path]
            file.required = set(file.external_keywords)
            for sidecar_path, sidecar in self.get_sidecars(path).items():
                sidecar.scanned_neighbor = file.image
                if sidecar.images == {file.image}:
                    file.required |= sidecar.external_keywords
                    sidecar.scanned_path, sidecar.scanned_keywords = sidecar_path, set(sidecar.keywords)
            file.required -= file.removed
            self._ever_scanned[file.image] |= file.required
            self._observations = [old for old in self._observations if not _is_same_file(old, path, file)]
            self._observations.append(self._create_observation(path, is_from_scan=True))

    def _attribute_sidecar(self, path, sidecar, image):
        """Record which keywords of `sidecar` Tagger may take to be about the `image` that is beside it."""
        # Excluded, as Tagger cannot know it: the owner of another program's sidecar that no scan has found
        # at this path or beside this image. Two images may have equal sidecars, so content proves nothing.
        if not (
            sidecar.is_written_by_tagger or sidecar.scanned_path == path or sidecar.scanned_neighbor == image
        ):
            sidecar.images.add(image)
        # Likewise, a keyword that was added since then may date from before or after the name's reuse.
        for keyword in sidecar.keywords:
            candidates = sidecar.images if keyword in sidecar.scanned_keywords else {*sidecar.images, image}
            sidecar.allowed |= {(candidate, keyword) for candidate in candidates}
        for candidate, keyword in sidecar.allowed:
            self._ever_present[candidate].add(keyword)

    def _record_external_changes(self, path, file, visible_paths):
        """Update `file.removed` and `file.history` from the earlier states that it may have had."""
        predecessors = [old for old in self._observations if _is_same_file(old, path, file)]
        own_scans = [old for old in predecessors if old.is_from_scan and old.file is file]
        if not any(old.path == path for old in own_scans):
            # Excluded, as Tagger cannot know it: whether a file at a new path is a vanished file of the same
            # image, perhaps edited, or another copy.
            for old in self._observations:
                is_present = old.path in visible_paths and self.photos_by_path[old.path] is old.file
                if is_present or old.file.image != file.image:
                    continue
                if old.file in file.ancestors:
                    predecessors.append(old)
                elif old.keywords == file.keywords:
                    file.history |= old.file.history
                    file.removed |= old.removed
                elif file.keywords and not any(scan.keywords == file.keywords for scan in own_scans):
                    self.ever_removed[file.image] |= old.keywords - file.keywords
                    if self.get_sidecars(path):  # then the removal from the file also applies to its sidecar
                        file.removed |= old.keywords - file.keywords

        sidecars = [sidecar for sidecar in self.get_sidecars(path).values() if file.image in sidecar.images]
        sidecar_keywords = self._get_sidecar_keywords(path)
        removed = set()
        for old in predecessors:
            file.history |= old.file.history
            if old.file is not file:
                file.removed |= old.removed
            if file.keywords:
                removed |= old.keywords - file.keywords
            else:  # stripping a file does not remove what another program put in its sidecar
                removed |= old.keywords.difference(*(sidecar.external_keywords for sidecar in sidecars))
            for sidecar in sidecars:  # deleting a sidecar removes no keyword
                removed |= old.sidecar_keywords - sidecar.keywords
        added = file.keywords.difference(*(old.keywords for old in predecessors))
        added |= sidecar_keywords.difference(*(old.sidecar_keywords for old in predecessors))
        file.removed = (file.removed - added) | removed
        file.required -= file.removed
        self.ever_removed[file.image] |= removed

    def _get_sidecar_keywords(self, photo_path):
        image = self.photos_by_path[photo_path].image
        return set().union(*(item.get_keywords_for(image) for item in self.get_sidecars(photo_path).values()))

    def _create_observation(self, path, is_from_scan):
        file = self.photos_by_path[path]
        sidecar_keywords = self._get_sidecar_keywords(path)
        return Observation(path, file, set(file.keywords), sidecar_keywords, set(file.removed), is_from_scan)

    # The invariants in the catalog

    def check_catalog(self, path, confirmed, rejected):
        """Check the `confirmed` and `rejected` keywords that the catalog shows for the scanned `path`."""
        image = self.photos_by_path[path].image
        expected_rejected = self.get_annotated_keywords(image, False)
        assert rejected == expected_rejected, f"rejections of {path}: {rejected}, not {expected_rejected}"

        required = self._ever_scanned[image] - self.ever_removed[image]
        required.update(*(file.required for file in self.photos_by_path.values() if file.image == image))
        required = (required - rejected) | self.get_annotated_keywords(image, True)
        assert required <= confirmed, f"catalog lost {required - confirmed} of {path}"
        allowed = self._ever_present[image] | self.get_annotated_keywords(image, True)
        assert confirmed <= allowed, f"catalog invented {confirmed - allowed} on {path}"

    # The invariants in the files

    def check_writes(self, photo_path, keywords_by_path, catalog_keywords):
        """Check what Tagger changed in one photo file and its sidecars, then record the changes.

        `keywords_by_path` has the new keywords of each file that it changed, or None for a deleted sidecar.
        `catalog_keywords` are those that are confirmed on any photo.
        """
        file = self.photos_by_path[photo_path]
        allowed, removable = self._get_allowed_keywords(photo_path), self._get_removable_keywords(photo_path)
        for path, new_keywords in keywords_by_path.items():
            new_keywords = new_keywords or set()
            # A new sidecar starts from the file's keywords, because other programs read it in their place.
            old = self.sidecars_by_path.get(path, file)
            lost = old.keywords - new_keywords - removable
            own_keywords = old.keywords
            if old is not file and old.images != {file.image}:
                # The sidecar of a name's previous image may be replaced, if the catalog has its keywords.
                own_keywords = old.get_keywords_for(file.image)
                lost -= catalog_keywords
                for image in old.images:
                    lost -= self.ever_removed[image] | self.ever_confirmed[image]
                    lost -= self.get_annotated_keywords(image, False)
            assert not lost, f"file lost {lost}: {path}"
            gained = new_keywords - own_keywords - allowed
            invented = gained - self._ever_present[file.image] - self.ever_confirmed[file.image]
            assert not invented, f"file gained {invented}, which its image never had: {path}"
            assert not gained, f"file gained {gained}, which only another copy had: {path}"
        for path, new_keywords in keywords_by_path.items():
            self._record_write(photo_path, path, new_keywords)
        self._observations.append(self._create_observation(photo_path, is_from_scan=False))

    def _get_allowed_keywords(self, photo_path):
        """Return the keywords that Tagger may write into a photo file or its sidecars."""
        file = self.photos_by_path[photo_path]
        copies = [item for item in self.photos_by_path.values() if item.image == file.image and item != file]
        removed_but_in_copies = file.removed & set().union(*(copy.history for copy in copies))
        own_keywords = file.keywords | self._get_sidecar_keywords(photo_path)
        confirmed = self.get_annotated_keywords(file.image, True)
        return confirmed | own_keywords | (file.history - removed_but_in_copies)

    def _get_removable_keywords(self, photo_path):
        """Return the keywords that Tagger may delete from a photo file or its sidecars."""
        file = self.photos_by_path[photo_path]
        sidecars = [item for item in self.get_sidecars(photo_path).values() if item.images == {file.image}]
        external = file.external_keywords.union(*(sidecar.external_keywords for sidecar in sidecars))
        undone = self.ever_confirmed[file.image] - external
        confirmed = self.get_annotated_keywords(file.image, True)
        return self.get_annotated_keywords(file.image, False) | ((file.removed | undone) - confirmed)

    def _record_write(self, photo_path, path, new_keywords):
        """Record that Tagger wrote `new_keywords` to `path`, or deleted it if they are None."""
        file = self.photos_by_path[photo_path]
        container = file if path == photo_path else self.sidecars_by_path.setdefault(path, SidecarFile())
        if new_keywords is None:
            del self.sidecars_by_path[path]
            return
        for old in self._observations:  # what Tagger deletes is not another program's removal
            if _is_same_file(old, photo_path, file):
                (old.keywords if container is file else old.sidecar_keywords).intersection_update(
                    new_keywords
                )
        if container is not file:
            if container.images != {file.image}:
                container.exported |= new_keywords
            container.images, container.allowed = {file.image}, {(file.image, item) for item in new_keywords}
            container.scanned_path, container.scanned_keywords = path, set(new_keywords)
            container.is_written_by_tagger = True
        container.exported |= new_keywords - container.keywords
        container.keywords = new_keywords
        file.history |= new_keywords
        self._ever_present[file.image] |= new_keywords


def _is_same_file(observation, path, file):
    """Return whether `observation` is of `file`, or of a copy that it overwrote, which is like an edit."""
    return observation.file is file or (observation.path == path and observation.file.image == file.image)
