"""Dialogs that export tags as XMP, and that export and import annotations as CSV."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QCheckBox, QComboBox, QDialog, QInputDialog, QPlainTextEdit, QWidget

from tagger_app.catalog.annotations.csv_import import ImportSummary
from tagger_app.errors import CancelledError, CatalogDamagedError, TaggerError
from tagger_app.files.annotation_csv import CODE_PAGE_NAMES
from tagger_app.files.text_input import CsvEncodingError
from tagger_app.jobs.keyword_writer import XmpExportResult
from tagger_app.jobs.progress import JobControl, format_progress
from tagger_app.jobs.scheduler import Job
from tagger_app.library import Library
from tagger_app.text import format_count
from tagger_app.ui.session import Session
from tagger_app.ui.widgets.factories import create_button, create_label
from tagger_app.ui.widgets.file_dialogs import choose_existing_file, choose_output_file
from tagger_app.ui.widgets.layouts import (
    create_column,
    create_frame,
    create_option_with_hint,
    create_row,
    fit_dialog_height,
)
from tagger_app.ui.widgets.message_boxes import ask_confirmation, show_message
from tagger_app.ui.widgets.progress_bar import ProgressBar
from tagger_app.worker_api import Progress

CSV_NAME_FILTER = "CSV files (*.csv);;All files (*)"
SUGGESTIONS_HINT = "They are marked as guesses, so Tagger never reads them back as yours."
EMBED_HINT = "Lightroom and Windows ignore sidecars beside JPEGs. This changes your original files."
NO_EXIFTOOL_TEXT = "Writing into photos needs ExifTool, which is not installed."
ALL_PHOTOS_INDEX, SELECTED_PHOTOS_INDEX = 0, 1  # the items of `XmpExportDialog.scope_combo`


class ExportEnvironment(NamedTuple):
    """The setting and the installed tool that determine what an XMP export can write."""

    use_lightroom_sidecars: bool
    has_exiftool: bool


class XmpExportDialog(QDialog):
    """Writes the tags of all photos, or of `selected_ids`, to XMP sidecars and optionally into the files."""

    def __init__(self, session: Session, parent: QWidget, selected_ids: Sequence[int]) -> None:
        super().__init__(parent)
        self.setWindowTitle("Write tags to files")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self._session = session
        self._selected_ids = list(selected_ids)
        self._job: Job[XmpExportResult] | None = None

        self.description_label = create_label(role="dim", should_wrap=True)
        self.scope_combo = _create_scope_combo(len(selected_ids))
        self.suggestions_checkbox = QCheckBox("Include suggested tags in the sidecars")
        self.embed_checkbox = QCheckBox("Also write confirmed tags into the photos themselves")
        self.embed_checkbox.setEnabled(False)  # until ExifTool is found
        self._no_exiftool_label = create_label(NO_EXIFTOOL_TEXT, "dim", should_wrap=True)
        self._options_frame = self._create_options_frame()
        self.status_label = create_label(should_wrap=True)
        self.progress_bar = ProgressBar("Progress")
        self.failure_list = QPlainTextEdit(readOnly=True, tabChangesFocus=True)
        self.failure_list.setAccessibleName("Failures")
        self.write_button = create_button("Write", self._on_write_clicked, "primary")
        self.write_button.setDefault(True)
        self.close_button = create_button("Cancel", self.reject)

        self.setLayout(
            create_column(
                create_label("Write tags to files", "heading"),
                self._options_frame,
                self.status_label,
                self.failure_list,
                create_row(self.progress_bar, None, self.close_button, self.write_button),
                margin=20,
                spacing=12,
            )
        )
        self.setFixedWidth(540)
        for widget in (self.status_label, self.progress_bar, self.failure_list, self._no_exiftool_label):
            widget.hide()
        session.submit_read(
            partial(_load_environment, session.library), self._on_environment_loaded, owner=self
        )

    def reject(self) -> None:
        """Cancel a running export and close the dialog."""
        if self._job:
            self._job.cancel()
        super().reject()

    def _create_options_frame(self) -> QWidget:
        """Group the widgets that are disabled during the export and hidden after it."""
        options = create_column(
            self.description_label,
            self.scope_combo,
            create_option_with_hint(self.suggestions_checkbox, SUGGESTIONS_HINT),
            create_option_with_hint(self.embed_checkbox, EMBED_HINT),
            self._no_exiftool_label,
            spacing=12,
        )
        return create_frame("", options)

    def _on_environment_loaded(self, environment: ExportEnvironment) -> None:
        """Describe how sidecars are named, and allow writing into the files if ExifTool is installed."""
        example_name = "photo.xmp" if environment.use_lightroom_sidecars else "photo.jpg.xmp"
        self.description_label.setText(
            "Confirmed tags go into an XMP sidecar beside each photo, where other photo programs find them. "
            "A sidecar that exists keeps all else in it; "
            f"a new one is named like {example_name} (see Settings)."
        )
        self.embed_checkbox.setEnabled(environment.has_exiftool)
        self._no_exiftool_label.setVisible(not environment.has_exiftool)
        fit_dialog_height(self)

    def _on_write_clicked(self) -> None:
        """Start the export, after a confirmation if it would modify the original files."""
        if not self.embed_checkbox.isChecked():
            self._start_export()
            return
        question = (
            f"Change the original files of {self.scope_combo.currentText().lower()}?\n\n"
            "Only their keywords are rewritten, not the pictures. Undo does not reach into files."
        )
        ask_confirmation(self, question, "Change the files", self._start_export, is_destructive=True)

    def _start_export(self) -> None:
        """Submit the export job with the chosen options, and disable them."""
        is_selection = self.scope_combo.currentIndex() == SELECTED_PHOTOS_INDEX
        export = partial(
            self._session.library.export_xmp,
            photo_ids=self._selected_ids if is_selection else None,
            include_suggestions=self.suggestions_checkbox.isChecked(),
            embed_in_files=self.embed_checkbox.isChecked(),
        )
        self._job = self._session.submit_job(
            export,
            on_result=self._on_export_finished,
            on_error=self._on_export_finished,
            on_progress=self._on_progress,
            owner=self,
        )
        self._options_frame.setEnabled(False)
        self.write_button.setEnabled(False)
        self.status_label.setText("Starting…")
        self.status_label.show()
        fit_dialog_height(self)

    def _on_progress(self, progress: Progress) -> None:
        if self._job:
            self.status_label.setText(format_progress(progress, None))
            self.progress_bar.show_progress(progress)

    def _on_export_finished(self, result: XmpExportResult | TaggerError) -> None:
        """Replace the options with the export's summary or error, and a Close button."""
        self._job = None
        if isinstance(result, XmpExportResult):
            self.status_label.setText(result.message)
            self.failure_list.setPlainText("\n".join(result.error_lines))
            self.failure_list.setVisible(bool(result.errors_by_path))
        elif isinstance(result, CancelledError):
            self.status_label.setText("Stopped. The files written so far stay.")
        else:
            self.status_label.setText(str(result))
        for widget in (self._options_frame, self.write_button, self.progress_bar):
            widget.hide()
        self.close_button.setText("Close")
        self.close_button.setDefault(True)
        self.close_button.setFocus()
        fit_dialog_height(self)


def export_annotations(session: Session, parent: QWidget) -> None:
    """Let the user choose a CSV file, write all annotations to it, and report their count."""

    def on_path_chosen(path: Path) -> None:
        export = partial(session.library.csv_transfer.export_csv, path)
        session.submit_edit(export, partial(on_exported, path))

    def on_exported(path: Path, annotation_count: int) -> None:
        session.message_posted.emit(f"Wrote {format_count(annotation_count, 'verdict')} to {path.name}.")

    choose_output_file(parent, "Export your verdicts", on_path_chosen, "verdicts.csv")


def import_annotations(session: Session, parent: QWidget) -> None:
    """Let the user choose a CSV file, import its annotations as one undo step, and show a summary."""

    def submit_import(path: Path, encoding: str | None = None) -> None:
        import_csv = partial(session.library.import_csv, path, encoding, JobControl())
        session.submit_edit(import_csv, on_imported, partial(on_failed, path, encoding))

    def on_failed(path: Path, encoding: str | None, error: TaggerError) -> None:
        if isinstance(error, CsvEncodingError):
            _prompt_for_code_page(parent, encoding, partial(submit_import, path))
        elif not isinstance(error, CatalogDamagedError):  # the session reports that one itself
            session.error_occurred.emit(error)

    def on_imported(summary: ImportSummary) -> None:
        show_message(parent, f"{summary.message}\n\nUndo takes it all back.")

    choose_existing_file(parent, "Import verdicts", submit_import, CSV_NAME_FILTER)


def _prompt_for_code_page(
    parent: QWidget, failed_encoding: str | None, on_chosen: Callable[[str], object]
) -> None:
    """Ask, without blocking, for the code page of a CSV file. `on_chosen` receives the codec name.

    `failed_encoding` is the codec that could not decode the file, or None for UTF-8.
    """
    codecs_by_label = {label: codec for codec, label in CODE_PAGE_NAMES.items()}
    failed_label = CODE_PAGE_NAMES[failed_encoding] if failed_encoding else "UTF-8"
    dialog = QInputDialog(parent)
    dialog.setWindowTitle("Import verdicts")
    dialog.setComboBoxItems(list(codecs_by_label))
    dialog.setLabelText(f"The file is not in {failed_label}. Which code page was it saved in?")
    dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    dialog.textValueSelected.connect(lambda label: on_chosen(codecs_by_label[label]))
    dialog.open()


def _create_scope_combo(selected_count: int) -> QComboBox:
    """Create the choice between all photos and the selection, which is the default if it has several."""
    combo = QComboBox()
    combo.setAccessibleName("Which photos")
    combo.addItem("All photos")
    if selected_count:
        combo.addItem(f"The {format_count(selected_count, 'selected photo')}")
    combo.setCurrentIndex(SELECTED_PHOTOS_INDEX if selected_count > 1 else ALL_PHOTOS_INDEX)
    return combo


def _load_environment(library: Library) -> ExportEnvironment:
    """Read the sidecar naming setting and look for ExifTool. Blocks."""
    return ExportEnvironment(library.settings.load().use_lightroom_sidecars, library.can_embed_keywords())
