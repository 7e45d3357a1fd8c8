"""A catalog's settings, stored as one JSON object in the `state` table."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from sqlalchemy import Connection

from tagger_app.catalog.database import Change, Database
from tagger_app.catalog.sql import get_state, set_state

_STATE_KEY = "settings"
_STORED_KEYS_BY_FIELD = {
    "model_directory": "model_folder",
    "use_full_precision": "full_precision",
    "is_paused": "paused",
    "should_sync_sidecars": "sync_sidecars",
    "use_lightroom_sidecars": "lightroom_sidecars",
}
_FIELDS_BY_STORED_KEY = {key: field for field, key in _STORED_KEYS_BY_FIELD.items()}


@dataclass(frozen=True)
class Settings:
    """The user's options for one catalog. Each field needs an entry in `_STORED_KEYS_BY_FIELD`."""

    model_directory: str = ""  # a local copy of the base model, used instead of the download
    use_full_precision: bool = False  # tag with the float32 network: slower, and slightly more accurate
    is_paused: bool = False  # the window does not tag in the background
    should_sync_sidecars: bool = False  # write confirmed tags to XMP sidecars after every edit
    use_lightroom_sidecars: bool = False  # name new sidecars `a.xmp` instead of `a.jpg.xmp`

    @classmethod
    def from_stored_dict(cls, values_by_key: Mapping[str, Any]) -> Self:
        """Build settings from their stored keys. An absent key takes its default."""
        return cls(**{_FIELDS_BY_STORED_KEY[key]: value for key, value in values_by_key.items()})

    def to_stored_dict(self) -> dict[str, Any]:
        """Return the values under their stored keys, which the `settings` command also prints."""
        return {_STORED_KEYS_BY_FIELD[field]: value for field, value in asdict(self).items()}


class SettingsStore:
    """Loads and updates the `Settings` of a catalog."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def load(self) -> Settings:
        with self._database.begin_read() as connection:
            return _load_settings(connection)

    def update(self, **values_by_field: Any) -> None:
        """Set the given fields of `Settings` and leave the others unchanged."""
        with self._database.begin_write(Change.SETTINGS) as connection:
            settings = replace(_load_settings(connection), **values_by_field)
            set_state(connection, _STATE_KEY, settings.to_stored_dict())


def _load_settings(connection: Connection) -> Settings:
    return Settings.from_stored_dict(get_state(connection, _STATE_KEY, {}))
