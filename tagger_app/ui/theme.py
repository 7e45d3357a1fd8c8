"""The light and dark themes: their colors, palette and style sheet."""

from importlib.resources import files
from string import Template
from typing import NamedTuple

from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QPalette
from PySide6.QtWidgets import QApplication

# The keys are stored in window.ini.
COLOR_SCHEMES_BY_THEME = {
    "system": Qt.ColorScheme.Unknown,
    "light": Qt.ColorScheme.Light,
    "dark": Qt.ColorScheme.Dark,
}
RESOURCES = files("tagger_resources")


class ThemeColors(NamedTuple):
    """The colors of one theme. Each field is also a `$name` placeholder in resources/style.qss."""

    window: QColor  # background of bars and side panels
    canvas: QColor  # background behind photos: a neutral gray, so that it does not tint them
    card: QColor  # background of a grid cell
    field: QColor  # background of inputs, buttons and menus
    hover: QColor
    border: QColor
    text: QColor
    dim_text: QColor
    accent: QColor
    accent_soft: QColor  # background of selected items
    on_accent: QColor  # text and icons on a background of `accent`
    positive: QColor  # confirmed tags
    negative: QColor  # rejected tags, errors and destructive buttons
    warning: QColor


LIGHT_COLORS = ThemeColors(
    window=QColor("#f5f5f6"),
    canvas=QColor("#ffffff"),
    card=QColor("#f1f1f1"),
    field=QColor("#ffffff"),
    hover=QColor("#e6e6e9"),
    border=QColor("#d6d6da"),
    text=QColor("#1d1d20"),
    dim_text=QColor("#66666e"),
    accent=QColor("#2264d8"),
    accent_soft=QColor("#d9e6fc"),
    on_accent=QColor("#ffffff"),
    positive=QColor("#187c43"),
    negative=QColor("#c5352c"),
    warning=QColor("#9a6200"),
)
DARK_COLORS = ThemeColors(
    window=QColor("#242426"),
    canvas=QColor("#181818"),
    card=QColor("#252525"),
    field=QColor("#303033"),
    hover=QColor("#3a3a3e"),
    border=QColor("#3d3d41"),
    text=QColor("#ececee"),
    dim_text=QColor("#a0a0a8"),
    accent=QColor("#69a4ff"),
    accent_soft=QColor("#27395a"),
    on_accent=QColor("#0c1526"),
    positive=QColor("#57c785"),
    negative=QColor("#ff8078"),
    warning=QColor("#edb54e"),
)
MID_GRAY = QColor("#85858d")  # legible in both themes, for items that keep their color when the theme changes

_current_colors = LIGHT_COLORS
_theme_name = ""  # empty until `apply_theme` is first called


def get_colors() -> ThemeColors:
    """Return the colors of the theme that is in effect."""
    return _current_colors


def apply_theme(theme_name: str = "system") -> None:
    """Switch the application to the "light", "dark" or "system" theme. An unknown name means "system"."""
    global _theme_name
    style_hints = QApplication.styleHints()
    is_first_call = not _theme_name
    if is_first_call:
        QApplication.setStyle("Fusion")
        style_hints.colorSchemeChanged.connect(_update_colors)
    _theme_name = theme_name if theme_name in COLOR_SCHEMES_BY_THEME else "system"
    style_hints.setColorScheme(COLOR_SCHEMES_BY_THEME[_theme_name])  # for the title bar and native dialogs
    _update_colors()


def make_translucent(color: QColor, alpha: int = 130) -> QColor:
    """Return a copy of `color` with the given `alpha`, from 0 (transparent) to 255 (opaque)."""
    return QColor(color.red(), color.green(), color.blue(), alpha)


def _update_colors() -> None:
    """Set the application's palette and style sheet for the current theme, unless they are already set."""
    global _current_colors
    app = QApplication.instance()
    assert isinstance(app, QApplication)
    if _theme_name == "system":
        color_scheme = app.styleHints().colorScheme()
    else:
        color_scheme = COLOR_SCHEMES_BY_THEME[_theme_name]
    colors = DARK_COLORS if color_scheme == Qt.ColorScheme.Dark else LIGHT_COLORS
    if colors is _current_colors and app.styleSheet():
        return
    _current_colors = colors
    app.setPalette(_build_palette(colors))
    app.setStyleSheet(_build_style_sheet(colors, app.font().pointSizeF()))


def _build_style_sheet(colors: ThemeColors, font_point_size: float) -> str:
    """Return resources/style.qss with its color, font size and icon placeholders filled in."""
    template = Template((RESOURCES / "style.qss").read_text(encoding="utf-8"))
    return template.substitute(
        {name: color.name() for name, color in colors._asdict().items()},
        icon_directory=str(RESOURCES / "icons").replace("\\", "/"),
        heading_font_size=f"{font_point_size * 1.2}pt",
        title_font_size=f"{font_point_size * 1.8}pt",
    )


def _build_palette(colors: ThemeColors) -> QPalette:
    """Return the Qt palette for `colors`, which applies wherever the style sheet sets no color."""
    role = QPalette.ColorRole
    palette = QPalette(colors.field, colors.window)
    colors_by_role = {
        role.Base: colors.field,
        role.ToolTipBase: colors.field,
        role.AlternateBase: colors.card,
        role.PlaceholderText: colors.dim_text,
        role.Highlight: colors.accent,
        role.Accent: colors.accent,
        role.Link: colors.accent,
        role.HighlightedText: colors.on_accent,
    }
    for color_role, color in colors_by_role.items():
        palette.setColor(color_role, color)
    for text_role in (role.WindowText, role.Text, role.ButtonText, role.ToolTipText):
        palette.setColor(text_role, colors.text)
        palette.setColor(QPalette.ColorGroup.Disabled, text_role, make_translucent(colors.dim_text))
    return palette
