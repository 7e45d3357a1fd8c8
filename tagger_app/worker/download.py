"""Downloads the base model. This is the app's only network access."""

from pathlib import Path

from filelock import FileLock
from huggingface_hub import constants, get_hf_file_metadata, hf_hub_url
from tqdm import tqdm

from tagger_app import model_cache
from tagger_app.errors import ModelMissingError
from tagger_app.worker_api import Progress, ProgressCallback
from trainer.errors import TrainerError
from trainer.hub import download_file
from trainer.model_config import STANDARD_MODEL

PROBE_TIMEOUT_SECONDS = 15


def download_model(report_progress: ProgressCallback) -> Path:
    """Download the base model's missing or damaged files into the hub cache, and return its directory.

    The process may be killed at any point: the next call completes the download.
    Raises `ModelMissingError` if the download fails.
    """
    if model_directory := model_cache.find_model_directory():
        return model_directory
    # The hub client reads its environment variables only on import, which may already have happened.
    constants.HF_HUB_DISABLE_TELEMETRY = True
    constants.HF_HUB_DISABLE_XET = True  # Xet is a second client, with its own logs and settings
    size_text = f"{STANDARD_MODEL.download_bytes / 1e9:.1f} GB"
    try:
        _download_files(f"Downloading the tagging model ({size_text})", report_progress)
    except Exception as error:  # hub, HTTP and disk errors have no common base class
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        message = (
            f"The tagging model ({STANDARD_MODEL.repository}, {size_text}) could not be downloaded: {cause}. "
            "Check the connection and try again, or choose a folder that holds the model."
        )
        damage = model_cache.find_model_damage(model_cache.get_snapshot_directory())
        if damage and not isinstance(error, TrainerError):  # which already describes the damage
            message = f"{damage} {message}"
        raise ModelMissingError(message) from error
    return model_cache.get_snapshot_directory()


def _download_files(stage: str, report_progress: ProgressCallback) -> None:
    """Download each file that is absent from the cache or damaged, reporting total bytes under `stage`."""
    completed_bytes = 0

    def report_completed_bytes() -> None:
        report_progress(Progress(stage, completed_bytes, STANDARD_MODEL.download_bytes, "bytes"))

    class ProgressAdapter(tqdm):
        """A hidden progress bar that forwards the hub client's byte counts to `report_progress`."""

        def __init__(self, **_options: object) -> None:
            super().__init__(disable=True)

        def update(self, n: int = 1) -> None:
            nonlocal completed_bytes
            completed_bytes += n
            report_completed_bytes()

    report_completed_bytes()
    _probe_hub()
    repository_directory = model_cache.get_snapshot_directory().parent.parent
    repository_directory.mkdir(parents=True, exist_ok=True)
    with FileLock(repository_directory / "tagger.lock"):
        # The hub client neither resumes nor deletes the partial files of a killed download.
        for partial_path in repository_directory.glob("blobs/*.incomplete"):
            partial_path.unlink()
        for filename, expected_bytes in STANDARD_MODEL.file_sizes.items():
            bytes_after_file = completed_bytes + expected_bytes
            download_file(STANDARD_MODEL, filename, tqdm_class=ProgressAdapter)
            completed_bytes = bytes_after_file  # a cached file reports no progress of its own
    report_completed_bytes()


def _probe_hub() -> None:
    """Send one request that fails immediately when offline. A download would retry for 30 seconds first."""
    url = hf_hub_url(STANDARD_MODEL.repository, "config.json", revision=STANDARD_MODEL.revision)
    get_hf_file_metadata(url, token=False, timeout=PROBE_TIMEOUT_SECONDS)
