"""A window on a library that is large enough for several review batches."""

import shutil

import numpy as np
import pytest
from PIL import Image

from tagger_app.library import Library
from tests.support.library_helpers import resolve_tag_id, scan_and_ingest
from tests.support.scripted_model import ScriptedModel
from tests.support.stubbable_worker import StubbableWorker

PHOTO_COUNT = 130


@pytest.fixture(scope="session")
def noise_catalog(empty_catalog, tmp_path_factory):
    """The directory of a catalog of `PHOTO_COUNT` tiny random images. Copy it before modifying it."""
    photo_directory = tmp_path_factory.mktemp("noise_photos")
    rng = np.random.default_rng(0)
    for index in range(PHOTO_COUNT):
        Image.fromarray(rng.integers(0, 255, (12, 16, 3), np.uint8)).save(photo_directory / f"{index}.png")
    catalog_directory = shutil.copytree(empty_catalog, tmp_path_factory.mktemp("noise") / "catalog")
    with Library(catalog_directory) as library:
        scan_and_ingest(library, photo_directory)
    return catalog_directory


@pytest.fixture
def review_driver(open_window, noise_catalog, tmp_path):
    """A `WindowDriver` on a copy of `noise_catalog`, with its `ScriptedModel` in the attribute `model`.

    The model suggests "dog" on the last 100 photos and has near misses on the rest, and it suggests
    "beach" on the last 10.
    """
    worker = StubbableWorker()
    library = Library(shutil.copytree(noise_catalog, tmp_path / "noise_catalog"), worker=worker)
    model = ScriptedModel(library, worker)
    photo_ids = sorted(library.photos.list_ids())
    model.margins[resolve_tag_id(library, "beach")] = dict.fromkeys(photo_ids[-10:], 0.4)
    # Increasing with the index, and negative for the first 30 photos.
    dog_margins = {photo_id: (index - 29.5) / 300 for index, photo_id in enumerate(photo_ids)}
    model.set_margins(resolve_tag_id(library, "dog"), dog_margins)
    driver = open_window(library)
    driver.model = model
    return driver
