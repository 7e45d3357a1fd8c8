"""A histogram of one tag's margins (score minus learned threshold), with a draggable threshold."""

import math

from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QMouseEvent, QPainter, QPen, QWheelEvent
from PySide6.QtWidgets import QAbstractSlider

from tagger_app.catalog.tags.store import MAX_ADJUSTMENT
from tagger_app.jobs.candidates import MarginDistribution
from tagger_app.ui import theme

STEPS_PER_UNIT = 1000  # slider steps per unit of margin
PAGE_STEP = 20  # in slider steps
BIN_COUNT = 60
MIN_HALF_RANGE = 0.1  # the axis extends at least this margin to either side of the learned threshold
RANGE_PADDING = 0.02  # and this far beyond the lowest and the highest margin
SIDE_INSET_PIXELS = 12
MARKER_SIZE_PIXELS = 6  # of the markers for annotated photos
SNAP_DISTANCE_PIXELS = 4


class ScoreHistogram(QAbstractSlider):
    """A histogram that works as a slider.

    Its value is the threshold's offset from the learned one, in steps of `1 / STEPS_PER_UNIT`.
    """

    def __init__(self) -> None:
        super().__init__()
        self.setAccessibleName("Threshold")
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.setOrientation(Qt.Orientation.Horizontal)
        self.setSingleStep(PAGE_STEP // 4)
        self.setPageStep(PAGE_STEP)
        self.setCursor(Qt.CursorShape.SplitHCursor)
        self.setMinimumHeight(90)
        self._bin_counts = [0.0]
        self._distribution = MarginDistribution([])

    def show_distribution(self, distribution: MarginDistribution, value: int) -> None:
        """Display `distribution` with the slider at `value`, and fit the slider's range to both."""
        extreme_photos = distribution.photos[:1] + distribution.photos[-1:]  # they are sorted by margin
        margins = [
            0.0,
            value / STEPS_PER_UNIT,
            *(photo.margin for photo in extreme_photos),
            *distribution.confirmed_margins,
            *distribution.rejected_margins,
        ]
        min_margin = max(min(min(margins) - RANGE_PADDING, -MIN_HALF_RANGE), -MAX_ADJUSTMENT)
        max_margin = min(max(max(margins) + RANGE_PADDING, MIN_HALF_RANGE), MAX_ADJUSTMENT)
        self._bin_counts = distribution.compute_histogram(min_margin, max_margin, BIN_COUNT)
        self._distribution = distribution
        self.setRange(round(min_margin * STEPS_PER_UNIT), round(max_margin * STEPS_PER_UNIT))
        self.setValue(value)
        self.update()

    def map_value_to_x(self, value: float) -> float:
        """Return the x coordinate in the widget of a slider value."""
        fraction = (value - self.minimum()) / (self.maximum() - self.minimum())
        return SIDE_INSET_PIXELS + fraction * (self.width() - 2 * SIDE_INSET_PIXELS)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if event.button() == Qt.MouseButton.LeftButton:
            self.setSliderDown(True)
            self.mouseMoveEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        """Drag the threshold. Near the learned threshold, it snaps to that."""
        if self.isSliderDown():
            x = event.position().x()
            should_snap = abs(x - self.map_value_to_x(0)) < SNAP_DISTANCE_PIXELS
            self.setSliderPosition(0 if should_snap else self._map_x_to_value(x))

    def mouseReleaseEvent(self, _event: QMouseEvent) -> None:
        self.setSliderDown(False)

    def wheelEvent(self, event: QWheelEvent) -> None:
        """Ignore the wheel, so that scrolling over the histogram cannot change the library's tags."""
        event.ignore()

    def paintEvent(self, _event: object) -> None:
        colors = theme.get_colors()
        legend_height = self.fontMetrics().height() + MARKER_SIZE_PIXELS + 9
        plot_rect = QRectF(self.rect()).adjusted(SIDE_INSET_PIXELS, 10, -SIDE_INSET_PIXELS, -legend_height)
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(QPen(colors.accent if self.hasFocus() else colors.border, 1))
            painter.setBrush(colors.canvas)
            painter.drawRoundedRect(QRectF(self.rect()).adjusted(0.5, 0.5, -0.5, -0.5), 6, 6)
            self._paint_bars(painter, plot_rect)
            markers_top = plot_rect.bottom() + 3
            self._paint_annotation_markers(painter, markers_top)
            self._paint_legend(painter, plot_rect, markers_top + MARKER_SIZE_PIXELS + 1)
            self._paint_thresholds(painter, plot_rect)

    def _map_x_to_value(self, x: float) -> int:
        """Return the slider value at an x coordinate in the widget."""
        fraction = (x - SIDE_INSET_PIXELS) / (self.width() - 2 * SIDE_INSET_PIXELS)
        return round(self.minimum() + fraction * (self.maximum() - self.minimum()))

    def _paint_bars(self, painter: QPainter, plot_rect: QRectF) -> None:
        """Draw one bar for each bin, in the accent color above the threshold.

        Heights are on a square-root scale; otherwise the many unrelated photos would flatten the rest.
        """
        colors = theme.get_colors()
        threshold_x = self.map_value_to_x(self.value())
        bin_width = plot_rect.width() / len(self._bin_counts)
        max_count = max(*self._bin_counts, 1)
        for bin_index, count in enumerate(self._bin_counts):
            height = max(2, plot_rect.height() * math.sqrt(count / max_count)) if count else 0
            left = plot_rect.left() + bin_index * bin_width
            bar_rect = QRectF(left, plot_rect.bottom() - height, bin_width - 2, height)
            is_suggested = bar_rect.center().x() > threshold_x
            painter.fillRect(
                bar_rect, colors.accent if is_suggested else theme.make_translucent(colors.dim_text)
            )

    def _paint_annotation_markers(self, painter: QPainter, top: float) -> None:
        """Draw a dot for each confirmed photo and a dash for each rejected one, so that shape differs too."""
        colors = theme.get_colors()
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(colors.positive)
        for margin in self._distribution.confirmed_margins:
            left = self.map_value_to_x(margin * STEPS_PER_UNIT) - MARKER_SIZE_PIXELS / 2
            painter.drawEllipse(QRectF(left, top, MARKER_SIZE_PIXELS, MARKER_SIZE_PIXELS))
        for margin in self._distribution.rejected_margins:
            left = self.map_value_to_x(margin * STEPS_PER_UNIT) - 1
            painter.fillRect(QRectF(left, top, 2, MARKER_SIZE_PIXELS), colors.negative)

    def _paint_legend(self, painter: QPainter, plot_rect: QRectF, top: float) -> None:
        """Label both ends of the axis, and explain the markers if there are any."""
        legend_rect = QRectF(plot_rect.left(), top, plot_rect.width(), self.fontMetrics().height())
        painter.setPen(theme.get_colors().dim_text)
        painter.drawText(legend_rect, Qt.AlignmentFlag.AlignLeft, "Low scores: not tagged")
        painter.drawText(legend_rect, Qt.AlignmentFlag.AlignRight, "High scores: suggested")
        if self._distribution.confirmed_margins or self._distribution.rejected_margins:
            marker_text = "Dots: you said yes  ·  Dashes: you said no"
            painter.drawText(legend_rect, Qt.AlignmentFlag.AlignHCenter, marker_text)

    def _paint_thresholds(self, painter: QPainter, plot_rect: QRectF) -> None:
        """Draw a dashed line at the learned threshold, and a solid line with a handle at the current one."""
        colors = theme.get_colors()
        learned_x = round(self.map_value_to_x(0))
        painter.setPen(QPen(colors.dim_text, 1, Qt.PenStyle.DashLine))
        painter.drawLine(learned_x, round(plot_rect.top()), learned_x, round(plot_rect.bottom()))
        threshold_x = self.map_value_to_x(self.value())
        painter.fillRect(QRectF(threshold_x - 1, plot_rect.top(), 2, plot_rect.height()), colors.text)
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(colors.text)
        painter.drawRoundedRect(QRectF(threshold_x - 5, plot_rect.top() - 3, 10, 22), 5, 5)
