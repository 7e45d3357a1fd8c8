"""The stored keys of the settings, which are independent of their field names."""

from dataclasses import asdict

from tagger_app.catalog.settings import Settings
from tagger_app.catalog.sql import get_state


def test_update_stores_every_field_under_its_released_key(library):
    library.settings.update(model_directory="/models", is_paused=True)
    library.settings.update(use_lightroom_sidecars=True)
    with library._catalog.database.begin_read() as connection:
        assert get_state(connection, "settings") == {
            "model_folder": "/models",
            "full_precision": False,
            "paused": True,
            "sync_sidecars": False,
            "lightroom_sidecars": True,
        }
    expected = Settings(model_directory="/models", is_paused=True, use_lightroom_sidecars=True)
    assert library.settings.load() == expected


def test_absent_stored_keys_take_defaults():
    settings = Settings.from_stored_dict({"sync_sidecars": True})
    assert asdict(settings) == asdict(Settings()) | {"should_sync_sidecars": True}
