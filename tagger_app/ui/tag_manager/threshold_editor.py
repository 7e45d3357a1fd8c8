"""The editor for a tag's threshold: a histogram to drag it in, and the photos on either side of it.

A photo's *margin* is its score minus the threshold that the model learned. A *muted* tag is one whose
suggestions are turned off, together with those of its descendants.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QStackedWidget, QWidget

from tagger_app.catalog.database import Change
from tagger_app.errors import TaggerError
from tagger_app.jobs.candidates import MarginDistribution
from tagger_app.tag_tree import Tag, TagTree
from tagger_app.text import format_count
from tagger_app.ui.grid.gallery import create_gallery
from tagger_app.ui.live_query import LiveQuery
from tagger_app.ui.session import Session
from tagger_app.ui.tag_manager.histogram import PAGE_STEP, STEPS_PER_UNIT, ScoreHistogram
from tagger_app.ui.widgets.factories import create_button, create_dim_label, create_label
from tagger_app.ui.widgets.layouts import (
    create_column,
    create_equal_row,
    create_frame,
    create_row,
    create_titled_column,
)
from tagger_app.ui.widgets.placeholder import Placeholder

NEARBY_PHOTO_COUNT = 4  # on each side of the threshold
SAVE_DEBOUNCE_MS = 500  # so that consecutive key presses become one edit


class ScoringKey(NamedTuple):
    """The properties of a tag that its margin distribution depends on."""

    tag: Tag  # without its adjustment and synonyms, which do not affect the margins
    muted_ancestor_id: int | None


class ThresholdEditor(QWidget):
    """Edits a tag's adjustment, which is added to its margins: a positive one lowers the threshold."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.distribution: MarginDistribution | None = None
        self._session = session
        self._tag: Tag | None = None
        self._scoring_key: ScoringKey | None = None
        self._has_unsaved_change = False
        self._is_scoring = False
        self._is_request_outdated = False  # the tag has changed since the running request started

        self.histogram = ScoreHistogram()
        self.placeholder = Placeholder()
        self.count_label = create_dim_label()
        self.below_grid = create_gallery(session, "Just below")
        self.above_grid = create_gallery(session, "Just above")
        self.more_button = create_button("More", partial(self._move_threshold, -PAGE_STEP), icon_name="plus")
        self.fewer_button = create_button(
            "Fewer", partial(self._move_threshold, PAGE_STEP), icon_name="minus"
        )
        self.reset_button = create_button("Reset", lambda: self.histogram.setValue(0))
        self.reset_button.setToolTip("Back to the threshold that the model learned")
        self._distribution_view = self._create_distribution_view()
        self._body = QStackedWidget()
        self._body.addWidget(self.placeholder)
        self._body.addWidget(self._distribution_view)
        buttons = (self.more_button, self.fewer_button, self.reset_button)
        header = create_row(create_label("Threshold", "section"), self.count_label, None, *buttons)
        self.setLayout(create_column(header, self._body))

        self._distribution_query = LiveQuery(
            session,
            self,
            Change.ANNOTATIONS | Change.MODELS,
            build_request=self._build_request,
            on_result=self._on_scoring_finished,
            on_error=self._on_scoring_finished,
        )
        self._save_timer = QTimer(self, singleShot=True, interval=SAVE_DEBOUNCE_MS)
        self._save_timer.timeout.connect(self.save_adjustment)
        self.histogram.valueChanged.connect(self._on_threshold_moved)
        self.histogram.sliderReleased.connect(self.save_adjustment)

    def show_tag(self, tag: Tag) -> None:
        """Display the threshold of `tag`, and score the library again if the tag's margins may differ."""
        if self._tag and self._tag.id != tag.id:
            self.save_adjustment()
        self._tag = tag
        muted_ancestor = _find_muted_ancestor(self._session.tag_tree, tag.id)
        scoring_key = ScoringKey(
            tag._replace(adjustment=0, synonyms=""), muted_ancestor.id if muted_ancestor else None
        )
        if scoring_key != self._scoring_key:
            self._scoring_key = scoring_key
            self._reload_distribution(tag, muted_ancestor)
        if not self._has_unsaved_change:
            self._show_threshold(round(-tag.adjustment * STEPS_PER_UNIT))

    def save_adjustment(self) -> None:
        """Save the threshold now, if the user has moved it since the last save."""
        has_change, self._has_unsaved_change = self._has_unsaved_change, False
        self._save_timer.stop()
        if has_change and self._tag and self._tag.id in self._session.tag_tree:
            tags = self._session.library.tags
            self._session.submit_edit(partial(tags.set_adjustment, self._tag.id, self._get_adjustment()))

    def hideEvent(self, _event: object) -> None:
        self.save_adjustment()

    def _create_distribution_view(self) -> QWidget:
        """Lay out the histogram above the two grids of photos near the threshold."""
        nearby_photos = create_equal_row(
            create_titled_column(create_label("Just below it: not tagged", "dim"), self.below_grid),
            create_titled_column(create_label("Just above it: suggested", "dim"), self.above_grid),
        )
        layout = create_column(self.histogram, nearby_photos)
        layout.setStretch(0, 1)
        layout.setStretch(1, 1)
        return create_frame("", layout)

    def _get_adjustment(self) -> float:
        """Return the adjustment that corresponds to the slider's position."""
        return -self.histogram.value() / STEPS_PER_UNIT

    def _reload_distribution(self, tag: Tag, muted_ancestor: Tag | None) -> None:
        """Replace the histogram with a message, and request the new distribution if the tag has one."""
        self.distribution = None
        self._body.setCurrentWidget(self.placeholder)
        if tag.is_heading:
            self.placeholder.show_message(
                "", "This tag only groups the tags under it, so it has no threshold."
            )
        elif muted_ancestor:
            self.placeholder.show_message(
                "", f"Suggestions are off for “{muted_ancestor.name}” and all under it."
            )
        else:
            self.placeholder.show_loading("Scoring the library…")
        # Run one request at a time; otherwise moving through the tree would queue one for every tag.
        self._is_request_outdated = self._is_scoring
        if not self._is_scoring:
            self._distribution_query.refresh()

    def _build_request(self) -> Callable[[], MarginDistribution] | None:
        """Return the call that scores the tag, or None if it is deleted, a heading or muted."""
        tree, tag = self._session.tag_tree, self._tag
        if not tag or tag.id not in tree or tag.is_heading or _find_muted_ancestor(tree, tag.id):
            return None
        self._is_scoring = True
        return partial(self._session.library.get_margin_distribution, tag.id)

    def _on_scoring_finished(self, result: MarginDistribution | TaggerError) -> None:
        """Display `result`, or request another if it is outdated. A drag in progress is not disturbed."""
        self._is_scoring = False
        if self._is_request_outdated:
            self._is_request_outdated = False
            self._distribution_query.refresh()
        elif isinstance(result, TaggerError):
            self.placeholder.show_message("", str(result), "Try again", self._distribution_query.refresh)
        elif not result.photos:
            self.distribution = None
            self.placeholder.show_message("", "No photo is left for the model to decide.")
            self._body.setCurrentWidget(self.placeholder)
        elif not self.histogram.isSliderDown():
            self.distribution = result
            self._body.setCurrentWidget(self._distribution_view)
        if not self.histogram.isSliderDown():
            self._show_threshold(self.histogram.value())

    def _show_threshold(self, slider_value: int) -> None:
        """Redraw the distribution with the slider at `slider_value`, without treating that as an edit."""
        self.histogram.blockSignals(True)
        self.histogram.show_distribution(self.distribution or MarginDistribution([]), slider_value)
        self.histogram.blockSignals(False)
        self._update_preview()

    def _move_threshold(self, step_count: int) -> None:
        self.histogram.setValue(self.histogram.value() + step_count)

    def _on_threshold_moved(self) -> None:
        """Preview the new threshold. Save it after a delay, or when the current drag ends."""
        self._has_unsaved_change = True
        self._update_preview()
        if not self.histogram.isSliderDown():
            self._save_timer.start()

    def _update_preview(self) -> None:
        """Update the buttons, the photos near the threshold and the count for the slider's position."""
        distribution, adjustment = self.distribution, self._get_adjustment()
        self.more_button.setEnabled(distribution is not None)
        self.fewer_button.setEnabled(distribution is not None)
        self.reset_button.setEnabled(adjustment != 0)
        if distribution is None:
            self.count_label.setText("")
            return
        below_ids, above_ids = distribution.get_photos_near_threshold(adjustment, NEARBY_PHOTO_COUNT)
        if self.below_grid.photo_ids != below_ids:
            self.below_grid.set_photos(below_ids)
        if self.above_grid.photo_ids != above_ids:
            self.above_grid.set_photos(above_ids)
        self.count_label.setText(_describe_suggested_count(distribution, adjustment))


def _find_muted_ancestor(tree: TagTree, tag_id: int) -> Tag | None:
    """Return the topmost muted tag on the path to `tag_id`, which may be that tag itself."""
    return next((tree[path_id] for path_id in tree.get_path_ids(tag_id) if tree[path_id].is_muted), None)


def _describe_suggested_count(distribution: MarginDistribution, adjustment: float) -> str:
    """Return on how many photos the tag is suggested with `adjustment`, compared with no adjustment."""
    suggested_count = distribution.count_suggested(adjustment)
    qualifier = "" if distribution.is_exact else "about "
    text = f"Suggested on {qualifier}{format_count(suggested_count, 'photo')}"
    difference = suggested_count - distribution.count_suggested(0)
    if difference:
        direction = "more" if difference > 0 else "fewer"
        text += f", {abs(difference):,} {direction} than the model’s own choice"
    return text
