"""The SVG icons in resources/icons, recolored for the current theme and rendered at any scale."""

from functools import cache, lru_cache

from PySide6.QtCore import QRect, QRectF, QSize, Qt
from PySide6.QtGui import QColor, QIcon, QIconEngine, QPainter, QPixmap
from PySide6.QtSvg import QSvgRenderer

from tagger_app.ui import theme

# The stroke color in the SVG files. It suits both themes, because the style sheet uses the files unchanged.
SVG_STROKE_COLOR = b"#88888f"


@cache
def get_icon(name: str, color_name: str = "text") -> QIcon:
    """Return the icon `name`.svg, which follows theme changes. `color_name` is a field of `ThemeColors`."""
    return QIcon(_ThemedIconEngine(name, color_name))


def load_app_icon() -> QIcon:
    return QIcon(str(theme.RESOURCES / "icons" / "tagger.svg"))


def draw_icon(painter: QPainter, name: str, target_rect: QRect | QRectF, color: QColor) -> None:
    """Draw the icon `name`.svg in `color` into the square `target_rect`, at the device's resolution."""
    side_pixels = round(target_rect.height() * painter.device().devicePixelRatioF())
    pixmap = _render_pixmap(name, color.rgba(), side_pixels)
    painter.drawPixmap(QRectF(target_rect), pixmap, QRectF(0, 0, side_pixels, side_pixels))


@lru_cache(512)
def _render_pixmap(name: str, rgba: int, side_pixels: int) -> QPixmap:
    """Render the icon `name`.svg in the color `rgba` onto a transparent square pixmap."""
    color = QColor.fromRgba(rgba)
    svg = (theme.RESOURCES / "icons" / f"{name}.svg").read_bytes()
    recolored_svg = svg.replace(SVG_STROKE_COLOR, color.name().encode())
    pixmap = QPixmap(side_pixels, side_pixels)
    pixmap.fill(Qt.GlobalColor.transparent)
    with QPainter(pixmap) as painter:
        painter.setOpacity(color.alphaF())
        QSvgRenderer(recolored_svg).render(painter)
    return pixmap


class _ThemedIconEngine(QIconEngine):
    """Looks up the icon's color each time that it is painted, so that no icon is rebuilt for a new theme."""

    def __init__(self, name: str, color_name: str) -> None:
        super().__init__()
        self._name = name
        self._color_name = color_name

    def paint(self, painter: QPainter, rect: QRect, mode: QIcon.Mode, _state: QIcon.State) -> None:
        draw_icon(painter, self._name, rect, self._get_color(mode))

    def pixmap(self, size: QSize, mode: QIcon.Mode, _state: QIcon.State) -> QPixmap:
        side_pixels = min(size.width(), size.height())
        return QPixmap(_render_pixmap(self._name, self._get_color(mode).rgba(), side_pixels))

    def clone(self) -> QIconEngine:
        return _ThemedIconEngine(self._name, self._color_name)

    def _get_color(self, mode: QIcon.Mode) -> QColor:
        """Return the icon's color in the current theme, or a translucent gray if `mode` is disabled."""
        colors = theme.get_colors()
        if mode == QIcon.Mode.Disabled:
            return theme.make_translucent(colors.dim_text)
        return getattr(colors, self._color_name)
