"""Classifies directory entries by name, and matches XMP sidecars to the photos that they describe."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from tagger_app.text import normalize_filename_key

RAW_EXTENSIONS = frozenset({
    "3fr", "arw", "cr2", "cr3", "crw", "dcr", "dng", "erf", "fff", "iiq", "kdc", "mef", "mos", "mrw",
    "nef", "nrw", "orf", "pef", "raf", "rw2", "rwl", "sr2", "srf", "srw", "x3f",
})  # fmt: skip
PHOTO_EXTENSIONS = RAW_EXTENSIONS | {
    "avif", "bmp", "gif", "heic", "heif", "hif", "jfif", "jpe", "jpeg", "jpg", "jxl", "mpo", "png",
    "tif", "tiff", "webp",
}  # fmt: skip
SIDECAR_EXTENSION = "xmp"

# Formats that scans skip, and that other programs give a sidecar named `a.xmp`. Files that merely accompany
# a photo, such as `a.aae`, `a.json` or a camera's voice note `a.wav`, have no sidecar of their own.
_OTHER_CAMERA_EXTENSIONS = frozenset({
    "360", "3g2", "3gp", "asf", "avi", "braw", "crm", "divx", "dv", "flv", "gpr", "insp", "insv", "m2t",
    "m2ts", "m2v", "m4v", "mkv", "mod", "mov", "mp4", "mpe", "mpeg", "mpg", "mts", "mxf", "ogv", "ori", "qt",
    "r3d", "raw", "tod", "ts", "vob", "webm", "wmv",
})  # fmt: skip
_OTHER_MEDIA_EXTENSIONS = _OTHER_CAMERA_EXTENSIONS | {
    "aac", "ai", "aif", "aiff", "eps", "exr", "flac", "hdr", "indd", "j2k", "jp2", "jxr", "kra", "m4a", "mp3",
    "ogg", "ora", "pdf", "pfm", "pgf", "pgm", "ppm", "psb", "psd", "svg", "tga", "wma", "xcf",
}  # fmt: skip

# The scanner needs these two, because a catalog may be stored inside a scanned directory.
CATALOG_DATABASE_NAME = "catalog.sqlite"
CATALOG_THUMBNAILS_NAME = "thumbnails"

# Trash, snapshot and cache directories of operating systems, NAS devices and photo editors.
_IGNORED_DIRECTORY_NAMES = frozenset({
    "@eadir", "#recycle", "#snapshot", "@recycle", "@recently-snapshot", "@sharesnap", "$recycle.bin",
    "recycler", "system volume information", "lost+found", "__macosx", "network trash folder", "captureone",
})  # fmt: skip
# Package directories in which other programs store previews.
_IGNORED_PACKAGE_EXTENSIONS = frozenset({"lrdata", "lrcat-data", "lrlibrary", "cocatalog", "photoslibrary"})


def get_extension(name: str) -> str:
    """Return the lowercase extension without its dot, or "" if `name` has none."""
    _, dot, extension = name.rpartition(".")
    return extension.lower() if dot else ""


def get_stem(name: str) -> str:
    """Return `name` without its last extension, or "" if it has no extension."""
    return name.rpartition(".")[0]


def get_stem_key(name: str) -> str:
    """Return the stem of `name`, normalized for case-insensitive comparison."""
    return normalize_filename_key(get_stem(name))


def has_raw_extension(name: str) -> bool:
    """Return whether `name` has the extension of a camera RAW format."""
    return get_extension(name) in RAW_EXTENSIONS


def is_ignored_name(name: str) -> bool:
    """Return whether scans skip the entry `name`: a dotfile, or a trash, snapshot or preview directory."""
    return (
        name.startswith(".")
        or name.lower() in _IGNORED_DIRECTORY_NAMES
        or get_extension(name) in _IGNORED_PACKAGE_EXTENSIONS
    )


class Sidecar(NamedTuple):
    """An XMP sidecar file in the directory of its photo."""

    name: str
    has_short_name: bool  # `a.xmp`, as opposed to `a.jpg.xmp`
    is_ambiguous: bool  # it has a short name, and may describe any of several files

    @property
    def kind(self) -> str:
        """A key such as "short.xmp": unique among a photo's sidecars, and stable when they are renamed."""
        naming_style = "short" if self.has_short_name else "long"
        return f"{naming_style}.{self.name.rpartition('.')[2]}"


class DirectoryListing:
    """The photo, other media and sidecar names of one directory, indexed by case-insensitive stem."""

    def __init__(self, names: Iterable[str]) -> None:
        self._photos_by_stem: dict[str, list[str]] = defaultdict(list)
        self._sidecars_by_stem: dict[str, list[str]] = defaultdict(list)
        self._other_extensions_by_stem: dict[str, set[str]] = defaultdict(set)
        for name in sorted(names):
            extension = get_extension(name)
            if extension == SIDECAR_EXTENSION:
                self._sidecars_by_stem[get_stem_key(name)].append(name)
            elif extension in PHOTO_EXTENSIONS:
                self._photos_by_stem[get_stem_key(name)].append(name)
            elif extension in _OTHER_MEDIA_EXTENSIONS:
                self._other_extensions_by_stem[get_stem_key(name)].add(extension)

    def has_same_stem_media(self, photo_name: str) -> bool:
        """Return whether a video or another skipped file may own the short sidecar name of `photo_name`."""
        extensions = self._other_extensions_by_stem.get(get_stem_key(photo_name), ())
        # A document beside a RAW file, such as `a.psd`, is made from it and embeds its own metadata.
        candidates = _OTHER_CAMERA_EXTENSIONS if has_raw_extension(photo_name) else _OTHER_MEDIA_EXTENSIONS
        return not candidates.isdisjoint(extensions)

    def has_sidecar(self, sidecar_name: str) -> bool:
        """Return whether a sidecar named `sidecar_name` exists, ignoring case."""
        return get_stem_key(sidecar_name) in self._sidecars_by_stem

    def list_same_stem_photos(self, photo_name: str) -> list[str]:
        """Return the photos that share the stem of `photo_name`, including that photo itself."""
        return self._photos_by_stem.get(get_stem_key(photo_name), [])

    def list_sidecars(self, photo_name: str) -> list[Sidecar]:
        """Return the existing sidecars that describe `photo_name`: `a.jpg.xmp` first, then `a.xmp`."""
        long_names = self._sidecars_by_stem.get(normalize_filename_key(photo_name), ())
        short_names = self._sidecars_by_stem.get(get_stem_key(photo_name), ())
        candidates = [Sidecar(name, has_short_name=False, is_ambiguous=False) for name in long_names]
        for name in short_names:
            is_ambiguous = len(self.list_described_photos(name)) > 1 or self.has_same_stem_media(photo_name)
            candidates.append(Sidecar(name, has_short_name=True, is_ambiguous=is_ambiguous))
        return [sidecar for sidecar in candidates if photo_name in self.list_described_photos(sidecar.name)]

    def list_described_photos(self, sidecar_name: str) -> list[str]:
        """Return the photos that a sidecar named `sidecar_name` describes, whether or not it exists.

        A full name (`a.jpg.xmp`) takes precedence over a stem (`a.xmp`). An exact match of the letter case
        takes precedence too, because a directory can hold both `A.JPG` and `a.jpg`.
        """
        sidecar_stem = get_stem(sidecar_name)
        key = normalize_filename_key(sidecar_stem)
        full_name_matches = [
            name for name in self.list_same_stem_photos(sidecar_stem) if normalize_filename_key(name) == key
        ]
        if full_name_matches:
            return [sidecar_stem] if sidecar_stem in full_name_matches else full_name_matches

        stem_matches = self._photos_by_stem.get(key, [])
        exact_matches = [name for name in stem_matches if get_stem(name) == sidecar_stem]
        candidates = exact_matches or stem_matches
        # Lightroom writes `a.xmp` for RAW files only, so next to a RAW file it does not describe `a.jpg`.
        raw_names = [name for name in candidates if has_raw_extension(name)]
        return raw_names or candidates
