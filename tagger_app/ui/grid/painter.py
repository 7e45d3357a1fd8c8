"""Painting one cell of the photo grid. Lengths are in logical pixels unless stated otherwise."""

from typing import NamedTuple

from PySide6.QtCore import QRect, QRectF, QSize, Qt
from PySide6.QtGui import QColor, QPainter, QPen

from tagger_app.catalog.annotations.tag_states import TagState
from tagger_app.catalog.photos.store import Photo
from tagger_app.catalog.schema import Status
from tagger_app.text import make_printable
from tagger_app.ui import theme
from tagger_app.ui.grid.thumbnail_cache import Tile
from tagger_app.ui.icons import draw_icon
from tagger_app.ui.photo_text import describe_unavailability, format_file_name

CELL_MARGIN = 3  # between the edge of a cell and its card, the rounded background
CARD_PADDING = 5  # between the edge of the card and the image
CORNER_RADIUS = 6
CELL_HEIGHT_RATIO = 0.8  # a cell's height, without its caption, as a fraction of its width
FADED_OPACITY = 0.35
ICON_NAMES_BY_STATUS = {Status.UNREADABLE: "warning", Status.OFFLINE: "offline", Status.MISSING: "missing"}


class CellState(NamedTuple):
    """The interaction state that a cell is painted in."""

    is_selected: bool
    has_focus_ring: bool
    is_hovered: bool
    is_faded: bool  # the image is painted with `FADED_OPACITY`
    mark: TagState | None  # one tag's state on the photo, displayed as a badge in the top right corner


def describe_tile(tile: Tile | None) -> str:
    """Return a cell's tooltip and screen reader text: its file name, status and tags, one per line."""
    if not tile or not tile.photo:
        return ""
    lines = (format_file_name(tile.photo), describe_unavailability(tile.photo), tile.tag_names)
    return "\n".join(line for line in lines if line)


def compute_image_rect(cell_rect: QRect, caption_height: int) -> QRect:
    """Return the part of `cell_rect` that the image may fill, inside the padding and above the caption."""
    inset = CELL_MARGIN + CARD_PADDING
    return cell_rect.adjusted(inset, inset, -inset, -inset - caption_height)


def paint_cell(
    painter: QPainter, cell_rect: QRect, caption_height: int, tile: Tile | None, state: CellState
) -> None:
    """Paint a cell's card, image, caption, mark and outlines. A `caption_height` of 0 omits the caption."""
    card_rect = QRectF(cell_rect.adjusted(CELL_MARGIN, CELL_MARGIN, -CELL_MARGIN, -CELL_MARGIN))
    image_rect = compute_image_rect(cell_rect, caption_height)
    _paint_card(painter, card_rect, state)
    if tile and tile.photo:
        is_dimmed = state.is_faded or state.mark is TagState.REJECTED
        painter.setOpacity(FADED_OPACITY if is_dimmed else 1)
        if tile.image.isNull():
            _paint_placeholder(painter, image_rect, tile.photo)
        else:
            _paint_image(painter, image_rect, tile, tile.photo)
        painter.setOpacity(1)
        if caption_height:
            caption_top = image_rect.bottom() + CARD_PADDING
            caption_rect = QRect(image_rect.left(), caption_top, image_rect.width(), caption_height)
            _paint_caption(painter, caption_rect, tile, tile.photo, state.is_selected)
    if state.mark is not None:
        _paint_mark(painter, image_rect, state.mark)
    _paint_outlines(painter, card_rect, state)


def _paint_card(painter: QPainter, card_rect: QRectF, state: CellState) -> None:
    """Fill the cell's rounded background in the color for its selection and hover state."""
    colors = theme.get_colors()
    if state.is_selected:
        background = colors.accent_soft
    elif state.is_hovered:
        background = colors.hover
    else:
        background = colors.card
    painter.setOpacity(1)
    painter.setPen(Qt.PenStyle.NoPen)
    painter.setBrush(background)
    painter.drawRoundedRect(card_rect, CORNER_RADIUS, CORNER_RADIUS)


def _paint_placeholder(painter: QPainter, image_rect: QRect, photo: Photo) -> None:
    """Paint a status icon and the reason in place of the image of an unavailable photo, or else nothing."""
    if icon_name := ICON_NAMES_BY_STATUS.get(photo.status):
        colors = theme.get_colors()
        icon_top = image_rect.top() + image_rect.height() // 3 - 14
        icon_rect = QRect(image_rect.center().x() - 14, icon_top, 28, 28)
        draw_icon(painter, icon_name, icon_rect, colors.warning)
        text_rect = image_rect.adjusted(0, icon_rect.bottom() + 4 - image_rect.top(), 0, 0)
        text_flags = Qt.AlignmentFlag.AlignHCenter | Qt.TextFlag.TextWordWrap
        reason = photo.error_message or photo.status.capitalize()
        painter.setPen(colors.dim_text)
        painter.drawText(text_rect, text_flags, make_printable(reason))


def _paint_image(painter: QPainter, image_rect: QRect, tile: Tile, photo: Photo) -> None:
    """Paint the tile's image centered in `image_rect`, with a status badge if the photo is unavailable."""
    # The geometry is in whole device pixels, so that an image of the right size is copied, not resampled.
    pixel_ratio = painter.device().devicePixelRatioF()
    target_size = QSize(int(image_rect.width() * pixel_ratio), int(image_rect.height() * pixel_ratio))
    size = tile.image.size()
    if tile.target_size != target_size:
        size = size.scaled(target_size, Qt.AspectRatioMode.KeepAspectRatio)
    left = round(image_rect.left() * pixel_ratio) + (target_size.width() - size.width()) // 2
    top = round(image_rect.top() * pixel_ratio) + (target_size.height() - size.height()) // 2
    logical_rect = QRectF(
        left / pixel_ratio, top / pixel_ratio, size.width() / pixel_ratio, size.height() / pixel_ratio
    )
    painter.drawImage(logical_rect, tile.image)
    if icon_name := ICON_NAMES_BY_STATUS.get(photo.status):
        badge_rect = QRect(image_rect.left() + 2, image_rect.top() + 2, 22, 22)
        _paint_badge(painter, badge_rect, icon_name, theme.get_colors().warning)


def _paint_caption(painter: QPainter, text_rect: QRect, tile: Tile, photo: Photo, is_selected: bool) -> None:
    """Paint the photo's tags, or its file name if it has none, after a check mark if it is reviewed."""
    colors = theme.get_colors()
    if photo.is_reviewed:
        icon_rect = QRect(text_rect.left(), text_rect.center().y() - 6, 14, 14)
        draw_icon(painter, "reviewed", icon_rect, colors.positive)
        text_rect = text_rect.adjusted(18, 0, 0, 0)
    painter.setPen(colors.text if tile.tag_names or is_selected else colors.dim_text)
    caption = tile.tag_names or format_file_name(photo)
    elided_caption = painter.fontMetrics().elidedText(caption, Qt.TextElideMode.ElideRight, text_rect.width())
    painter.drawText(text_rect, Qt.AlignmentFlag.AlignVCenter | Qt.TextFlag.TextSingleLine, elided_caption)


def _paint_mark(painter: QPainter, image_rect: QRect, mark: TagState) -> None:
    """Paint the badge for a confirmed, rejected or predicted-negative tag in the top right corner."""
    colors = theme.get_colors()
    badge_rect = QRect(image_rect.right() - 29, image_rect.top() + 3, 26, 26)
    if mark is TagState.CONFIRMED:
        _paint_badge(painter, badge_rect, "check", colors.positive)
    elif mark is TagState.REJECTED:
        _paint_badge(painter, badge_rect, "cross", colors.negative)
    elif mark is TagState.BELOW:  # a negative prediction, not an annotation
        _paint_badge(painter, badge_rect, "cross", colors.dim_text)


def _paint_outlines(painter: QPainter, card_rect: QRectF, state: CellState) -> None:
    """Outline the card in the color of its mark or of the selection, and add the keyboard focus ring."""
    colors = theme.get_colors()
    if state.mark is TagState.CONFIRMED:
        outline_color = colors.positive
    elif state.mark is TagState.REJECTED:
        outline_color = colors.negative
    elif state.is_selected:
        outline_color = colors.accent
    else:
        outline_color = None
    painter.setBrush(Qt.BrushStyle.NoBrush)
    if outline_color:
        painter.setPen(QPen(outline_color, 2))
        painter.drawRoundedRect(card_rect.adjusted(1, 1, -1, -1), CORNER_RADIUS, CORNER_RADIUS)
    if state.has_focus_ring:
        painter.setPen(QPen(colors.text, 1.5))
        painter.drawRoundedRect(card_rect.adjusted(-1, -1, 1, 1), CORNER_RADIUS + 1, CORNER_RADIUS + 1)


def _paint_badge(painter: QPainter, badge_rect: QRect, icon_name: str, background: QColor) -> None:
    """Paint an icon on a filled circle."""
    painter.setPen(Qt.PenStyle.NoPen)
    painter.setBrush(background)
    painter.drawEllipse(badge_rect)
    draw_icon(painter, icon_name, badge_rect.adjusted(4, 4, -4, -4), theme.get_colors().on_accent)
