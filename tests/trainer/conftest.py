"""Fixtures for the trainer's tests, which also run on GPU machines with Python 3.12 and without the app.

Nothing in this directory may import `tagger_app`. Tests that need a package which such machines often lack
use `pytest.importorskip`.
"""

import pytest


@pytest.fixture(scope="session", autouse=True)
def _temporary_user_directories():
    """Override the root fixture of this name, which imports `tagger_app`. These tests need no redirection."""


@pytest.fixture(scope="module")
def cpu_training():
    """Train on the CPU even if there is a GPU, whose half precision would break exact comparisons."""
    import torch

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("trainer.optim.distributed.select_device", lambda: torch.device("cpu"))
        yield


@pytest.fixture(scope="session")
def stripe_directory(tmp_path_factory):
    """A dataset of 60 images, 0.png to 59.png, labeled with the colors of their stripes."""
    from tests.support.labeled_datasets import write_stripe_dataset

    return write_stripe_dataset(tmp_path_factory.mktemp("stripes"))
