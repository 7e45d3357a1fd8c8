"""The images and captions of a grid, loaded off the UI thread for the cells in and near the viewport."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from PySide6.QtCore import QObject, QSize, Qt, QTimer, Signal
from PySide6.QtGui import QImage

from tagger_app.catalog.annotations.tag_states import filter_most_specific
from tagger_app.catalog.database import Change
from tagger_app.catalog.photos.store import Photo
from tagger_app.catalog.schema import Status
from tagger_app.errors import TaggerError
from tagger_app.library import Library
from tagger_app.ui.image_loading import decode_for_painting, fit_size, read_thumbnail
from tagger_app.ui.live_query import DISPLAYED_CHANGES, LOW_PRIORITY_DELAY_MS
from tagger_app.ui.session import Session

MAX_CACHE_BYTES = 40_000_000
MAX_TILE_COUNT = 4000
LOAD_BATCH_SIZE = 16  # tiles whose image has to be read
REFRESH_BATCH_SIZE = 64  # stale tiles, most of which need only a new caption
EVICTION_BATCH_SIZE = 64
MAX_UPSCALE_FACTOR = 1.2  # a thumbnail that is enlarged by more is replaced by a decode of the original


@dataclass(frozen=True)
class Tile:
    """Everything that a grid cell displays for one photo."""

    photo: Photo | None  # None once the photo has been removed from the catalog
    tag_names: str  # the caption: its most specific tags, separated by commas
    image: QImage  # null if there is none
    target_size: QSize  # what `image` was scaled to fit, in device pixels
    is_sharp: bool  # decoding the original would not improve `image`
    version: int  # the cache's version when `photo` and `tag_names` were read


class ThumbnailCache(QObject):
    """Loads and caches tiles, in small batches for the latest `request_tiles` only.

    Cells that were scrolled past therefore cost nothing. One batch and one decode run at a time.
    """

    tiles_loaded = Signal()

    def __init__(self, session: Session, parent: QObject) -> None:
        super().__init__(parent)
        self._session = session
        self._tiles_by_photo: OrderedDict[int, Tile] = OrderedDict()  # least recently stored first
        self._byte_count = 0
        self._version = 0  # incremented after catalog changes; a tile with another version is stale
        self._visible_ids: Sequence[int] = ()
        self._prefetch_ids: Sequence[int] = ()
        self._target_size = QSize()
        self._is_loading = False
        self._is_decoding = False
        # Reloading every visible caption at once would delay the tags of the photo that was just edited.
        self._invalidation_timer = QTimer(self, singleShot=True, interval=LOW_PRIORITY_DELAY_MS)
        self._invalidation_timer.timeout.connect(self._invalidate_tiles)
        session.catalog_changed.connect(self._on_catalog_changed)

    def get_tile(self, photo_id: int) -> Tile | None:
        """Return the cached tile, which may be stale or of another size, or None if there is none yet."""
        return self._tiles_by_photo.get(photo_id)

    def request_tiles(
        self, visible_ids: Sequence[int], prefetch_ids: Sequence[int], target_size: QSize
    ) -> None:
        """Load tiles of `target_size` device pixels for these photos, replacing the previous request."""
        self._visible_ids = visible_ids
        self._prefetch_ids = prefetch_ids
        self._target_size = target_size
        self._load_next_batch()

    def _on_catalog_changed(self, change: Change) -> None:
        if change & DISPLAYED_CHANGES and not self._invalidation_timer.isActive():
            self._invalidation_timer.start()

    def _invalidate_tiles(self) -> None:
        """Mark every tile as stale, and start reloading the visible ones."""
        self._version += 1
        self._load_next_batch()

    def _load_next_batch(self) -> None:
        """Submit a batch of the tiles that are absent, of the wrong size or stale, unless one is loading."""
        self._sharpen_next_tile()
        if self._is_loading:
            return
        tiles = self._tiles_by_photo
        unloaded_ids = [
            photo_id
            for photo_id in (*self._visible_ids, *self._prefetch_ids)
            if photo_id not in tiles or tiles[photo_id].target_size != self._target_size
        ]
        stale_ids = [
            photo_id
            for photo_id in self._visible_ids
            if photo_id in tiles and tiles[photo_id].version != self._version
        ]
        # Oldest first: otherwise frequent changes would starve the last cells.
        stale_ids.sort(key=lambda photo_id: tiles[photo_id].version)
        batch_ids = unloaded_ids[:LOAD_BATCH_SIZE] + stale_ids[:REFRESH_BATCH_SIZE]
        if batch_ids:
            self._is_loading = True
            cached_tiles = {photo_id: tiles.get(photo_id) for photo_id in batch_ids}
            work = partial(_load_tiles, self._session.library, cached_tiles, self._target_size, self._version)
            self._session.submit_read(work, self._on_batch_loaded, self._on_batch_failed, owner=self)

    def _on_batch_loaded(self, tiles_by_photo: dict[int, Tile]) -> None:
        self._is_loading = False
        for photo_id, tile in tiles_by_photo.items():
            self._store_tile(photo_id, tile)
        self.tiles_loaded.emit()
        self._load_next_batch()

    def _on_batch_failed(self, _error: TaggerError) -> None:
        self._is_loading = False  # the next scroll or catalog change retries

    def _sharpen_next_tile(self) -> None:
        """Decode the original for the first visible tile that is not sharp, unless a decode is running."""
        if self._is_decoding:
            return
        for tile in map(self._tiles_by_photo.get, self._visible_ids):
            if tile and tile.photo and not tile.is_sharp and tile.target_size == self._target_size:
                self._is_decoding = True
                work = partial(_decode_tile_image, self._session.library, tile.photo, tile.target_size)
                on_result = partial(self._on_original_decoded, tile.photo.id, tile.target_size)
                self._session.submit_read(work, on_result, owner=self)
                return

    def _on_original_decoded(self, photo_id: int, target_size: QSize, image: QImage) -> None:
        """Put `image` into the photo's tile. After a failed decode it is null, and the thumbnail stays."""
        self._is_decoding = False
        tile = self._tiles_by_photo.get(photo_id)
        if tile and tile.target_size == target_size:
            displayed_image = tile.image if image.isNull() else image
            self._store_tile(photo_id, replace(tile, image=displayed_image, is_sharp=True))
            self.tiles_loaded.emit()
        self._sharpen_next_tile()

    def _store_tile(self, photo_id: int, tile: Tile) -> None:
        """Cache `tile`. If the cache is then over a limit, evict the oldest tiles that are not requested."""
        tiles = self._tiles_by_photo
        if replaced_tile := tiles.pop(photo_id, None):
            self._byte_count -= replaced_tile.image.sizeInBytes()
        tiles[photo_id] = tile
        self._byte_count += tile.image.sizeInBytes()
        if self._byte_count > MAX_CACHE_BYTES or len(tiles) > MAX_TILE_COUNT:
            requested_ids = {*self._visible_ids, *self._prefetch_ids}
            evictable_ids = [cached_id for cached_id in tiles if cached_id not in requested_ids]
            for evicted_id in evictable_ids[:EVICTION_BATCH_SIZE]:
                self._byte_count -= tiles.pop(evicted_id).image.sizeInBytes()


def _load_tiles(
    library: Library, cached_tiles: dict[int, Tile | None], target_size: QSize, version: int
) -> dict[int, Tile]:
    """Return a current tile for each photo id in `cached_tiles`, reusing valid cached images. Blocks."""
    photos_by_id = library.photos.get_photos(cached_tiles)
    tags_by_photo = library.photos.get_photo_tags(cached_tiles)
    tag_tree = library.tags.get_tree()
    tiles = {}
    for photo_id, cached_tile in cached_tiles.items():
        photo = photos_by_id.get(photo_id)
        existing_tags = [tag for tag in tags_by_photo[photo_id] if tag.tag_id in tag_tree]
        specific_tags = filter_most_specific(tag_tree, existing_tags)
        tag_names = ", ".join(tag_tree[tag.tag_id].name for tag in specific_tags)
        if not photo:
            tiles[photo_id] = Tile(None, "", QImage(), target_size, is_sharp=True, version=version)
        elif cached_tile and _can_reuse_image(cached_tile, photo, target_size):
            tiles[photo_id] = replace(cached_tile, photo=photo, tag_names=tag_names, version=version)
        else:
            image, stored_width = read_thumbnail(photo.thumbnail_path, target_size)
            is_sharp = not _should_decode_original(photo, image, stored_width)
            tiles[photo_id] = Tile(photo, tag_names, image, target_size, is_sharp, version)
    return tiles


def _can_reuse_image(tile: Tile, photo: Photo, target_size: QSize) -> bool:
    """Return whether `tile.image` has `target_size` and the photo's thumbnail and status are unchanged."""
    return (
        tile.photo is not None
        and tile.target_size == target_size
        and tile.photo.thumbnail_path == photo.thumbnail_path
        and tile.photo.status == photo.status
    )


def _should_decode_original(photo: Photo, scaled_thumbnail: QImage, stored_width: int) -> bool:
    """Return whether the original is available, and the thumbnail is missing or was enlarged too much.

    `stored_width` is the thumbnail's width before scaling. If it equals the original's, decoding cannot help.
    """
    if photo.status is not Status.OK:
        return False
    if scaled_thumbnail.isNull():
        return True
    return scaled_thumbnail.width() > MAX_UPSCALE_FACTOR * stored_width and stored_width != photo.width


def _decode_tile_image(library: Library, photo: Photo, target_size: QSize) -> QImage:
    """Return the photo's original scaled to fit `target_size`, or a null image if unreadable. Blocks."""
    try:
        image = decode_for_painting(library, photo, max(target_size.width(), target_size.height()))
    except TaggerError:  # the scan will reach this file and record the error
        return QImage()
    return image.scaled(fit_size(image.size(), target_size), mode=Qt.TransformationMode.SmoothTransformation)
