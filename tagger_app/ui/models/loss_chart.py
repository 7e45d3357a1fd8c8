"""Live plots of the metrics that fine-tuning reports."""

from collections.abc import Mapping

import pyqtgraph
from PySide6.QtCore import QEvent
from PySide6.QtWidgets import QWidget

from tagger_app.ui import theme
from tagger_app.ui.widgets.layouts import create_row

MAX_MARKED_POINT_COUNT = 29  # a longer curve is drawn without a marker at each point


class LossChart(QWidget):
    """A row of line plots. Each metric has its own plot, because their scales differ."""

    def __init__(self) -> None:
        super().__init__(accessibleName="Training curves")
        self.values_by_metric: dict[str, list[float]] = {}
        self._plots_by_metric: dict[str, pyqtgraph.PlotWidget] = {}
        self._plot_row = create_row(spacing=12)
        self.setLayout(self._plot_row)
        self.setFixedHeight(220)

    def clear(self) -> None:
        """Remove all points, but keep the empty plots."""
        self.values_by_metric = {metric_name: [] for metric_name in self.values_by_metric}
        self._redraw_plots()

    def append_metrics(self, metrics: Mapping[str, float]) -> None:
        """Append one point to the curve of each of `metrics`, adding a plot for each new name."""
        for metric_name, value in metrics.items():
            if metric_name not in self._plots_by_metric:
                self._add_plot(metric_name)
            self.values_by_metric.setdefault(metric_name, []).append(value)
        self._redraw_plots()

    def changeEvent(self, event: QEvent) -> None:
        """Redraw the plots when the theme changes."""
        if event.type() == QEvent.Type.PaletteChange:
            self._redraw_plots()

    def _add_plot(self, metric_name: str) -> None:
        """Add an empty plot that does not respond to the mouse."""
        plot = pyqtgraph.PlotWidget(enableMenu=False)
        self._plots_by_metric[metric_name] = plot
        plot.setMouseEnabled(False, False)
        plot.hideButtons()
        plot.setAccessibleName(metric_name)
        plot.setFocusPolicy(self.focusPolicy())
        self._plot_row.addWidget(plot)

    def _redraw_plots(self) -> None:
        for metric_name, plot in self._plots_by_metric.items():
            _draw_curve(plot, metric_name, self.values_by_metric[metric_name])


def _draw_curve(plot: pyqtgraph.PlotWidget, metric_name: str, values: list[float]) -> None:
    """Replace the curve of `plot` with `values`, in the theme's colors, with the last value in the title."""
    colors = theme.get_colors()
    title = metric_name[:1].upper() + metric_name[1:]
    if values:
        title += f": {values[-1]:.3g}"
    plot.setBackground(colors.canvas)
    plot.setTitle(title, color=colors.text)
    for axis_name in ("left", "bottom"):
        plot.getAxis(axis_name).setPen(colors.border)
        plot.getAxis(axis_name).setTextPen(colors.dim_text)
    tick_spacing = max(1, len(values) // 5)
    plot.getAxis("bottom").setTickSpacing(levels=[(tick_spacing, 0)])
    marker_options = {}
    if len(values) <= MAX_MARKED_POINT_COUNT:
        marker_options = {"symbol": "o", "symbolSize": 6, "symbolBrush": colors.accent, "symbolPen": None}
    step_numbers = list(range(1, len(values) + 1))
    pen = pyqtgraph.mkPen(colors.accent, width=2)
    plot.plot(step_numbers, values, clear=True, pen=pen, antialias=True, **marker_options)
