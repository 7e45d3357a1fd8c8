"""A widget that displays one photo: first its thumbnail, then the decoded original."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from PySide6.QtCore import QPointF, QRectF, QSizeF, Qt, QTimer, Signal
from PySide6.QtGui import QColor, QImage, QMouseEvent, QPainter, QPainterPath, QPen, QWheelEvent
from PySide6.QtWidgets import QSizePolicy, QWidget

from tagger_app.catalog.database import Change
from tagger_app.catalog.photos.store import Photo
from tagger_app.catalog.schema import Status
from tagger_app.errors import TaggerError
from tagger_app.library import Library
from tagger_app.text import make_printable
from tagger_app.ui import theme
from tagger_app.ui.image_loading import decode_for_painting, decode_original, read_thumbnail
from tagger_app.ui.live_query import LiveQuery
from tagger_app.ui.photo_text import describe_unavailability
from tagger_app.ui.session import Session
from trainer.model_config import STANDARD_MODEL

MAX_DETAIL_SIDE_PIXELS = 6144  # the longest side of the image decoded for zooming; about 75 MB
MAX_ZOOM = 8.0
ZOOM_FACTOR_PER_WHEEL_STEP = 1.25
WHEEL_STEP_ANGLE = 120  # in Qt's unit, an eighth of a degree
RESIZE_DEBOUNCE_MS = 120


class LoadedPhoto(NamedTuple):
    """A photo's catalog record and an image of it."""

    photo: Photo | None  # None if the photo is no longer in the catalog
    image: QImage


class ImageView(QWidget):
    """One photo, scaled to fit. With `is_zoomable`, the wheel and a double click zoom it."""

    loaded = Signal()  # `photo` or `error_message` has changed
    zoom_changed = Signal()

    def __init__(self, session: Session, *, is_zoomable: bool = False) -> None:
        super().__init__()
        self.setAccessibleName("Picture")
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Expanding)
        self.setMinimumSize(80, 80)
        self.photo: Photo | None = None
        self.image = QImage()  # the thumbnail, or the original decoded at the widget's size
        self.zoom: float | None = None  # device pixels per pixel of the original; None scales to fit
        self.highlighted_region: int | None = None
        self.error_message = ""
        self._session = session
        self._is_zoomable = is_zoomable
        self._photo_id: int | None = None
        self._prefetch_id: int | None = None
        self._prefetched: LoadedPhoto | None = None
        self._detail_image = QImage()  # the original at high resolution, decoded only while zoomed
        self._decoded_side_pixels = 0  # the longest side at which `image` was read or requested
        self._is_decoding = False
        self._view_center = QPointF(0.5, 0.5)  # the image's point at the widget's center, in [0, 1]
        self._drag_position = QPointF()
        self._photo_query = LiveQuery(
            session, self, Change.PHOTOS | Change.ANNOTATIONS, self._build_request, self._on_photo_loaded
        )
        self._resize_timer = QTimer(self, singleShot=True, interval=RESIZE_DEBOUNCE_MS)
        self._resize_timer.timeout.connect(self._start_next_decode)

    def show_photo(self, photo_id: int | None, next_id: int | None = None) -> None:
        """Load and display `photo_id`, or clear the view if it is None. `next_id` is prefetched."""
        self._prefetch_id = next_id
        if photo_id != self._photo_id:
            self._photo_id = photo_id
            self._photo_query.refresh()
            if photo_id is None:
                self._on_photo_loaded(LoadedPhoto(None, QImage()))

    def highlight_region(self, region_index: int | None) -> None:
        """Dim the image outside one of the 3x3 regions that the model scores. None removes the highlight."""
        self.highlighted_region = region_index
        self.update()

    def set_zoom(self, zoom: float | None, anchor: QPointF | None = None) -> None:
        """Set the zoom, keeping the image fixed at the widget position `anchor` (default: the center).

        None, or a `zoom` within 1% of the fitting zoom, scales the image to fit.
        """
        if self.image.isNull():
            return
        old_rect = self.get_image_rect()
        widget_center = QRectF(self.rect()).center()
        if anchor is None:
            anchor = widget_center
        if zoom is None or abs(zoom / self._compute_fit_zoom() - 1) < 0.01:
            self.zoom = None
        else:
            self.zoom = min(zoom, MAX_ZOOM)
        new_size = self.get_image_rect().size()
        anchor_in_image = anchor - old_rect.topLeft()
        anchor_to_center = widget_center - anchor
        self._view_center = QPointF(
            anchor_in_image.x() / old_rect.width() + anchor_to_center.x() / new_size.width(),
            anchor_in_image.y() / old_rect.height() + anchor_to_center.y() / new_size.height(),
        )
        self.setCursor(Qt.CursorShape.OpenHandCursor if self.zoom else Qt.CursorShape.ArrowCursor)
        self._start_next_decode()
        self.update()
        self.zoom_changed.emit()

    def zoom_by(self, factor: float, anchor: QPointF | None = None) -> None:
        """Multiply the zoom by `factor`. Zooming out stops at the fitting zoom or 100%, whichever is less."""
        if self.image.isNull():
            return
        fit_zoom = self._compute_fit_zoom()
        current_zoom = self.zoom or fit_zoom
        self.set_zoom(max(current_zoom * factor, min(fit_zoom, 1)), anchor)

    def toggle_zoom(self, anchor: QPointF | None = None) -> None:
        """Switch between scaling to fit and 100%."""
        self.set_zoom(None if self.zoom else 1.0, anchor)

    def get_image_rect(self) -> QRectF:
        """Return the whole image's rectangle in widget coordinates. When zoomed, it may exceed the widget."""
        zoom = self.zoom or self._compute_fit_zoom()
        size = self._get_original_size() * (zoom / self.devicePixelRatioF())
        left = _compute_image_offset(self.width(), size.width(), self._view_center.x())
        top = _compute_image_offset(self.height(), size.height(), self._view_center.y())
        return QRectF(QPointF(left, top), size)

    def paintEvent(self, _event: object) -> None:
        """Draw the image and the highlighted region, or the reason why there is no image."""
        with QPainter(self) as painter:
            painter.setRenderHints(
                QPainter.RenderHint.SmoothPixmapTransform | QPainter.RenderHint.Antialiasing
            )
            if self.image.isNull():
                reason = self.error_message or (describe_unavailability(self.photo) if self.photo else "")
                text_flags = Qt.AlignmentFlag.AlignCenter | Qt.TextFlag.TextWordWrap
                painter.setPen(theme.get_colors().dim_text)
                painter.drawText(self.rect(), text_flags, make_printable(reason))
                return
            image_rect = self.get_image_rect()
            should_use_detail = self.zoom is not None and not self._detail_image.isNull()
            painter.drawImage(image_rect, self._detail_image if should_use_detail else self.image)
            if self.highlighted_region is not None:
                _paint_region_highlight(painter, image_rect, self.highlighted_region)

    def resizeEvent(self, _event: object) -> None:
        self._resize_timer.start()

    def showEvent(self, _event: object) -> None:
        self._resize_timer.start()

    def hideEvent(self, _event: object) -> None:
        """Free the high-resolution image and reset the zoom."""
        self._detail_image = QImage()
        self.set_zoom(None)

    def wheelEvent(self, event: QWheelEvent) -> None:
        if self._is_zoomable:
            step_count = event.angleDelta().y() / WHEEL_STEP_ANGLE
            self.zoom_by(ZOOM_FACTOR_PER_WHEEL_STEP**step_count, event.position())

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        if self._is_zoomable:
            self.toggle_zoom(event.position())

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._drag_position = event.position()

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        """Pan the zoomed image by the distance dragged."""
        if self.zoom:
            panned_rect = self.get_image_rect().translated(event.position() - self._drag_position)
            self._drag_position = event.position()
            self._view_center = QPointF(
                (self.width() / 2 - panned_rect.left()) / panned_rect.width(),
                (self.height() / 2 - panned_rect.top()) / panned_rect.height(),
            )
            self.update()

    def _get_original_size(self) -> QSizeF:
        """Return the size of `image`, scaled to the original's longest side if that is known."""
        longest_side = max(self.photo.width or 0, self.photo.height or 0) if self.photo else 0
        size = QSizeF(self.image.size())
        if not longest_side:
            return size
        return size.scaled(longest_side, longest_side, Qt.AspectRatioMode.KeepAspectRatio)

    def _compute_fit_zoom(self) -> float:
        """Return the largest zoom at which the whole image is visible."""
        original_size = self._get_original_size().expandedTo(QSizeF(1, 1))
        scale = min(self.width() / original_size.width(), self.height() / original_size.height())
        return scale * self.devicePixelRatioF()

    def _build_request(self) -> Callable[[], LoadedPhoto] | None:
        """Return the call that loads the requested photo's thumbnail, or None if no photo is requested."""
        if self._photo_id is None:
            return None
        return partial(_load_thumbnail, self._session.library, self._photo_id)

    def _on_photo_loaded(self, loaded_photo: LoadedPhoto) -> None:
        """Store the photo's record. If its image has changed, show the thumbnail and start decoding."""
        has_image_changed = not _has_same_image(loaded_photo.photo, self.photo)
        self.photo = loaded_photo.photo
        if has_image_changed:
            self.image = loaded_photo.image
            if self._prefetched and _has_same_image(self._prefetched.photo, self.photo):
                self.image = self._prefetched.image
            self._detail_image = QImage()
            self._decoded_side_pixels = max(self.image.width(), self.image.height())
            self.error_message = ""
            self.zoom = None
            self.unsetCursor()
            self.update()
            self.zoom_changed.emit()
            self._start_next_decode()
        self.loaded.emit()

    def _start_next_decode(self) -> None:
        """Decode the first missing image: the photo at the widget's size, `_detail_image`, the next photo.

        Only one decode runs at a time, so that holding an arrow key does not queue one for each photo.
        """
        photo, library = self.photo, self._session.library
        if self._is_decoding or not self.isVisible() or not photo or photo.status is not Status.OK:
            return
        widget_side_pixels = int(max(self.width(), self.height()) * self.devicePixelRatioF())
        if self._decoded_side_pixels < widget_side_pixels:
            self._decoded_side_pixels = widget_side_pixels
            self._submit_decode(
                partial(decode_for_painting, library, photo, widget_side_pixels),
                partial(self._on_image_decoded, photo),
            )
        elif self.zoom and self._detail_image.isNull():
            self._detail_image = self.image  # no longer null, so a failed decode is not repeated
            self._submit_decode(
                partial(decode_original, library, photo, MAX_DETAIL_SIDE_PIXELS),
                partial(self._on_detail_decoded, photo),
            )
        elif self._prefetch_id is not None:
            prefetch_id, self._prefetch_id = self._prefetch_id, None
            self._submit_decode(
                partial(_prefetch_photo, library, prefetch_id, widget_side_pixels), self._on_photo_prefetched
            )

    def _submit_decode[T](self, decode: Callable[[], T], on_result: Callable[[T], None]) -> None:
        """Run `decode` on a reader thread, pass its result to `on_result`, and start the next decode."""
        photo_at_submission = self.photo

        def on_finished(result: T | TaggerError) -> None:
            self._is_decoding = False
            if not isinstance(result, TaggerError):
                on_result(result)
            elif _has_same_image(photo_at_submission, self.photo):
                self.error_message = f"The original cannot be shown: {result}"
                self.loaded.emit()
            self.update()
            self._start_next_decode()

        self._is_decoding = True
        self._session.submit_read(decode, on_result=on_finished, on_error=on_finished, owner=self)

    def _on_image_decoded(self, photo: Photo, image: QImage) -> None:
        if _has_same_image(photo, self.photo):
            self.image = image

    def _on_detail_decoded(self, photo: Photo, image: QImage) -> None:
        if _has_same_image(photo, self.photo):
            self._detail_image = image

    def _on_photo_prefetched(self, loaded_photo: LoadedPhoto | None) -> None:
        self._prefetched = loaded_photo


def _has_same_image(first: Photo | None, second: Photo | None) -> bool:
    """Return whether two records are of the same photo, with the same thumbnail and status, or both None."""
    if first is None or second is None:
        return first is second
    return (
        first.id == second.id
        and first.thumbnail_path == second.thumbnail_path
        and first.status == second.status
    )


def _load_thumbnail(library: Library, photo_id: int) -> LoadedPhoto:
    """Read a photo's record and thumbnail. The image is null if there is no thumbnail. Blocks."""
    photo = library.photos.get_photos([photo_id]).get(photo_id)
    thumbnail, _stored_width = read_thumbnail(photo.thumbnail_path if photo else None)
    return LoadedPhoto(photo, thumbnail)


def _prefetch_photo(library: Library, photo_id: int, side_pixels: int) -> LoadedPhoto | None:
    """Decode a photo with a longest side of `side_pixels`, or return None if it is unavailable. Blocks."""
    photo = library.photos.get_photos([photo_id]).get(photo_id)
    if not photo or photo.status is not Status.OK:
        return None
    try:
        return LoadedPhoto(photo, decode_for_painting(library, photo, side_pixels))
    except TaggerError:  # reported if this photo is displayed, and not under the current one
        return None


def _compute_image_offset(widget_length: float, image_length: float, center_fraction: float) -> int:
    """Return the position of the image's leading edge along one axis, in widget coordinates.

    An image that fits is centered. A longer one has the point at `center_fraction` of its length
    as close to the widget's center as possible without leaving a gap at either edge.
    """
    if image_length <= widget_length:
        return round(widget_length / 2 - image_length / 2)
    offset = widget_length / 2 - image_length * center_fraction
    return round(min(0, max(widget_length - image_length, offset)))


def _compute_region_rect(image_rect: QRectF, region_index: int) -> QRectF:
    """Return the rectangle of one of the model's regions, which are numbered row by row."""
    region_starts, grid_size = STANDARD_MODEL.region_starts, STANDARD_MODEL.grid_size  # in patches
    row, column = divmod(region_index, len(region_starts))
    offset = QPointF(
        image_rect.width() * (region_starts[column] / grid_size),
        image_rect.height() * (region_starts[row] / grid_size),
    )
    return QRectF(image_rect.topLeft() + offset, image_rect.size() * (STANDARD_MODEL.region_size / grid_size))


def _paint_region_highlight(painter: QPainter, image_rect: QRectF, region_index: int) -> None:
    """Outline a region and darken the rest of the image."""
    region_rect = _compute_region_rect(image_rect, region_index).adjusted(1, 1, -1, -1)
    outside_path = QPainterPath()
    outside_path.addRect(image_rect)
    outside_path.addRoundedRect(region_rect, 5, 5)
    painter.fillPath(outside_path, QColor(0, 0, 0, 140))
    painter.setPen(QPen(Qt.GlobalColor.white, 2))
    painter.drawRoundedRect(region_rect, 5, 5)
