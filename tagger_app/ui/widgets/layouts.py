"""Functions that arrange widgets in rows, columns and frames."""

from PySide6.QtWidgets import QBoxLayout, QFrame, QLayout, QWidget

from tagger_app.ui.widgets.factories import create_label

type LayoutItem = QWidget | QLayout | None  # None is a stretch, which takes up the free space


def create_row(*items: LayoutItem, margin: int = 0, spacing: int = 8) -> QBoxLayout:
    """Arrange `items` from left to right. Each None adds a stretch."""
    return _create_box_layout(QBoxLayout.Direction.LeftToRight, items, margin, spacing)


def create_column(*items: LayoutItem, margin: int = 0, spacing: int = 8) -> QBoxLayout:
    """Arrange `items` from top to bottom. Each None adds a stretch."""
    return _create_box_layout(QBoxLayout.Direction.TopToBottom, items, margin, spacing)


def create_equal_row(*items: QWidget | QLayout) -> QBoxLayout:
    """Arrange `items` from left to right with equal stretch factors."""
    row = create_row(*items, spacing=12)
    for index in range(len(items)):
        row.setStretch(index, 1)
    return row


def create_titled_column(title: QWidget | QLayout, content: QWidget) -> QBoxLayout:
    """Arrange `title` above `content`, which takes all the free height."""
    column = create_column(title, content, spacing=4)
    column.setStretch(1, 1)
    return column


def create_option_with_hint(checkbox: QWidget, hint: str) -> QBoxLayout:
    """Arrange `checkbox` above an indented label that displays `hint`."""
    hint_label = create_label(hint, "dim", should_wrap=True)
    hint_label.setContentsMargins(24, 0, 0, 0)
    return create_column(checkbox, hint_label, spacing=2)


def create_frame(object_name: str, layout: QLayout) -> QFrame:
    """Wrap `layout` in a frame. `object_name` selects its rules in resources/style.qss; "" selects none."""
    frame = QFrame()
    frame.setObjectName(object_name)
    frame.setLayout(layout)
    return frame


def create_bar(object_name: str, *items: LayoutItem) -> QFrame:
    """Create a horizontal bar of `items`. `object_name` is its style: "bar", "footer" or "banner"."""
    return create_frame(object_name, create_row(*items, margin=8))


def fit_dialog_height(dialog: QWidget) -> None:
    """Fix the height of `dialog` to fit its contents, and move it up if it grows off the screen.

    `QWidget.adjustSize` would leave gaps around labels that wrap.
    """
    layout = dialog.layout()
    if not layout:
        return
    layout.activate()
    required_height = layout.totalHeightForWidth(dialog.width())
    is_growing = required_height > dialog.height()
    dialog.setFixedHeight(required_height)
    offscreen_height = dialog.geometry().bottom() - dialog.screen().availableGeometry().bottom()
    if is_growing and offscreen_height > 0 and dialog.isVisible():
        dialog.move(dialog.x(), dialog.y() - offscreen_height)


def _create_box_layout(
    direction: QBoxLayout.Direction, items: tuple[LayoutItem, ...], margin: int, spacing: int
) -> QBoxLayout:
    """Arrange `items` in `direction`. `margin` and `spacing` are in pixels."""
    layout = QBoxLayout(direction)
    layout.setContentsMargins(margin, margin, margin, margin)
    layout.setSpacing(spacing)
    for item in items:
        if item is None:
            layout.addStretch(1)
        elif isinstance(item, QLayout):
            layout.addLayout(item)
        else:
            layout.addWidget(item)
    return layout
