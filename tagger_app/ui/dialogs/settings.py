"""The settings dialog."""

from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QCheckBox, QComboBox, QDialog, QLayout, QWidget

from tagger_app.catalog.settings import Settings
from tagger_app.ui.live_query import watch_settings
from tagger_app.ui.models.download_banner import choose_model_directory
from tagger_app.ui.session import Session
from tagger_app.ui.theme import apply_theme
from tagger_app.ui.widgets.factories import ElidedLabel, create_button, create_label
from tagger_app.ui.widgets.layouts import create_column, create_option_with_hint, create_row

THEME_PREFERENCE_KEY = "theme"  # in window.ini
LABELS_BY_THEME = {"system": "Follow the system", "light": "Light", "dark": "Dark"}


def get_saved_theme(session: Session) -> str:
    """Return the name of the theme that the user has chosen, or "system" by default."""
    return str(session.preferences.value(THEME_PREFERENCE_KEY, "system"))


class SettingsDialog(QDialog):
    """Edits the theme and the catalog's settings. Each change is saved and applied immediately."""

    def __init__(self, session: Session, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("Settings")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self._session = session
        self.checkboxes_by_setting: dict[str, QCheckBox] = {}  # by the name of a field of `Settings`

        self.theme_combo = QComboBox()
        self.theme_combo.setAccessibleName("Appearance")
        self.theme_combo.addItems(list(LABELS_BY_THEME.values()))
        self.theme_combo.setCurrentText(LABELS_BY_THEME.get(get_saved_theme(session), ""))
        self.theme_combo.currentIndexChanged.connect(self._on_theme_selected)
        self.model_label = ElidedLabel(elide_mode=Qt.TextElideMode.ElideMiddle)
        self._use_download_button = create_button(
            "Use the download", partial(self._save_setting, "model_directory", "")
        )

        self.setLayout(
            create_column(
                _create_section("Appearance", create_row(self.theme_combo, None)),
                self._create_tagging_section(),
                self._create_sidecar_section(),
                None,
                create_row(None, create_button("Done", self.accept, "primary")),
                margin=20,
                spacing=18,
            )
        )
        self.setFixedWidth(520)
        watch_settings(session, self, self._on_settings_loaded)

    def _create_tagging_section(self) -> QLayout:
        """Create the options for the model's precision and directory."""
        precision_option = self._create_option(
            "use_full_precision",
            "Tag at full precision",
            "Slightly more accurate, and several times slower. It applies to photos not yet tagged.",
        )
        choose_button = create_button(
            "Choose a folder…", partial(choose_model_directory, self._session, self)
        )
        model_row = create_row(
            create_label("Model:"), self.model_label, None, self._use_download_button, choose_button
        )
        return _create_section("Tagging", precision_option, model_row)

    def _create_sidecar_section(self) -> QLayout:
        """Create the options for synchronizing and naming XMP sidecars."""
        sync_option = self._create_option(
            "should_sync_sidecars",
            "Keep XMP sidecars up to date",
            "Writes confirmed tags to a small file beside each photo. The photo is not changed.",
        )
        naming_option = self._create_option(
            "use_lightroom_sidecars",
            "Name new sidecars as Lightroom does",
            "photo.xmp, in place of the photo.jpg.xmp that darktable and digiKam use.",
        )
        return _create_section("Other programs", sync_option, naming_option)

    def _create_option(self, setting_name: str, text: str, hint: str) -> QLayout:
        """Create a checkbox that saves the boolean field `setting_name` of `Settings` when clicked."""
        checkbox = QCheckBox(text)
        checkbox.clicked.connect(lambda: self._save_setting(setting_name, checkbox.isChecked()))
        self.checkboxes_by_setting[setting_name] = checkbox
        return create_option_with_hint(checkbox, hint)

    def _save_setting(self, setting_name: str, value: object) -> None:
        self._session.submit_edit(partial(self._session.library.settings.update, **{setting_name: value}))

    def _on_settings_loaded(self, settings: Settings) -> None:
        """Display `settings` in the checkboxes and the model row."""
        for setting_name, checkbox in self.checkboxes_by_setting.items():
            checkbox.setChecked(getattr(settings, setting_name))
        self.model_label.setText(settings.model_directory or "the downloaded one")
        self._use_download_button.setVisible(bool(settings.model_directory))

    def _on_theme_selected(self, combo_index: int) -> None:
        """Save and apply the selected theme."""
        theme_name = list(LABELS_BY_THEME)[combo_index]
        self._session.preferences.setValue(THEME_PREFERENCE_KEY, theme_name)
        apply_theme(theme_name)


def _create_section(heading: str, *rows: QLayout) -> QLayout:
    """Arrange `rows` below a heading."""
    return create_column(create_label(heading, "heading"), *rows)
