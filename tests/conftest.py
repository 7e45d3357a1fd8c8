"""Fixtures for all tests.

GPU machines run tests/trainer on Python 3.12 without the app's dependencies, so every import of those
dependencies here stays inside its fixture.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")

# The name of each sample photo -> the image in scikit-image's wheel from which it is made.
SAMPLE_SOURCES = {
    "astronaut.jpg": "astronaut.png",
    "bricks.jpg": "brick.png",
    "cat.jpg": "chelsea.png",
    "coffee.jpg": "coffee.png",
    "coins.jpg": "coins.png",
    "grass.jpg": "grass.png",
    "motorcycle.jpg": "motorcycle_left.png",
    "rocket.jpg": "rocket.jpg",
}


@pytest.fixture(scope="session", autouse=True)
def _temporary_user_directories(tmp_path_factory):
    """Redirect the user's data, state and configuration directories to a temporary one.

    The model caches stay the user's, so that they are filled only once. On Windows, the cache of
    converted models is redirected too.
    """
    from tagger_app import paths

    home_directory = tmp_path_factory.mktemp("home")
    for kind in ("DATA", "STATE", "CONFIG"):
        os.environ[f"XDG_{kind}_HOME"] = str(home_directory / kind.lower())
    # On Windows, platformdirs reads no XDG variable.
    os.environ["WIN_PD_OVERRIDE_LOCAL_APPDATA"] = str(home_directory)
    catalog_directory = paths.get_default_catalog_directory()
    assert catalog_directory.is_relative_to(home_directory), (
        f"upgrade platformdirs: the tests would use the real catalog in {catalog_directory}"
    )


@pytest.fixture(scope="session")
def sample_photos(tmp_path_factory):
    """A directory of eight real photos, shared by all tests. To modify them, use `photo_directory`."""
    from importlib.resources import files

    from PIL import Image

    directory = tmp_path_factory.mktemp("samples").resolve()
    for name, source_name in SAMPLE_SOURCES.items():
        with Image.open(str(files("skimage") / "data" / source_name)) as image:
            image.convert("RGB").save(directory / name, quality=92)
    return directory


@pytest.fixture
def photo_directory(sample_photos, tmp_path):
    """The test's own copy of `sample_photos`."""
    return Path(shutil.copytree(sample_photos, tmp_path / "photos")).resolve()


@pytest.fixture(scope="session")
def empty_catalog(tmp_path_factory):
    """The directory of a new catalog, to be copied."""
    from tagger_app.library import Library

    directory = tmp_path_factory.mktemp("empty")
    Library(directory).close()
    return directory


@pytest.fixture
def worker():
    """The worker of `library`: a real child process, except for the modules that the test replaces."""
    from tests.support.stubbable_worker import StubbableWorker

    stubbable_worker = StubbableWorker()
    yield stubbable_worker
    stubbable_worker.close()


@pytest.fixture
def library(empty_catalog, worker, tmp_path):
    """An empty library. No model runs unless the test asks for one."""
    from tagger_app.library import Library

    with Library(Path(shutil.copytree(empty_catalog, tmp_path / "catalog")), worker=worker) as new_library:
        yield new_library


@pytest.fixture
def library_fixture(library, worker, tmp_path):
    """`library`, with an empty photo directory and methods that fill and inspect it."""
    from tests.support.library_fixture import LibraryFixture

    (tmp_path / "photos").mkdir()
    return LibraryFixture(library, worker, (tmp_path / "photos").resolve())


@pytest.fixture
def second_library_fixture(library_fixture, empty_catalog, tmp_path):
    """Another empty library, for the same photo directory as `library_fixture`."""
    from tagger_app.library import Library
    from tests.support.library_fixture import LibraryFixture
    from tests.support.stubbable_worker import StubbableWorker

    second_worker = StubbableWorker()
    with Library(shutil.copytree(empty_catalog, tmp_path / "second"), worker=second_worker) as second_library:
        yield LibraryFixture(second_library, second_worker, library_fixture.directory)


@pytest.fixture(scope="session")
def real_model(empty_catalog):
    """The directory of the real SigLIP 2 model, which is downloaded on first use."""
    from tagger_app import model_cache
    from tagger_app.jobs.progress import JobControl
    from tagger_app.library import Library

    if not model_cache.find_model_directory():
        with Library(empty_catalog) as empty_library:
            empty_library.download_model(JobControl())
    return model_cache.find_model_directory()


@pytest.fixture(scope="session")
def tagged_catalog(real_model, sample_photos, tmp_path_factory):
    """The directory of a catalog of `sample_photos`, tagged by the real model, to be copied."""
    directory = tmp_path_factory.mktemp("tagged")
    run_tagger_process(directory, "scan", sample_photos)
    return directory


@pytest.fixture
def tagged_library(tagged_catalog, tmp_path):
    """An open copy of `tagged_catalog`. Its worker takes seconds to start, if the test needs it."""
    from tagger_app.library import Library

    with Library(Path(shutil.copytree(tagged_catalog, tmp_path / "tagged"))) as library_copy:
        yield library_copy


def run_tagger_process(catalog_directory, *arguments, check=True, **subprocess_options):
    """Run the command line on a catalog, and return the completed process. `check` asserts success."""
    command = [sys.executable, "-m", "tagger_app", "--catalog", str(catalog_directory), *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, encoding="utf-8", **subprocess_options)
    if check:
        assert process.returncode == 0, process.stderr
    return process


@pytest.fixture(scope="session")
def run_tagger():
    """`run_tagger_process`, as in `run_tagger(catalog_directory, "list", "--json")`."""
    return run_tagger_process
