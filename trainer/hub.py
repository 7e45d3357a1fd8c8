"""Downloads model files from the Hugging Face Hub."""

from pathlib import Path
from typing import Any

from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

from trainer.errors import TrainerError
from trainer.model_config import ModelConfig
from trainer.model_files import find_file_damage

# The HTTP client passes its timeout to epoll, which raises OverflowError above 24 days.
MAX_TIMEOUT_SECONDS = 24 * 60 * 60


def download_file(config: ModelConfig, filename: str, **options: Any) -> Path:
    """Download the model's file `filename` anonymously into the hub cache, and return its path.

    An intact cached file costs no request, and a damaged one is downloaded again. `options` go to
    `hf_hub_download`. Raises `TrainerError` if no intact file results from that.
    """
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_TIMEOUT_SECONDS)
    cached_path = try_to_load_from_cache(config.repository, filename, revision=config.revision)
    cached_damage = find_file_damage(Path(cached_path), config) if isinstance(cached_path, str) else None
    options |= {"revision": config.revision, "token": False, "force_download": bool(cached_damage)}
    try:
        path = Path(hf_hub_download(config.repository, filename, **options))
    except Exception as error:  # hub, HTTP and disk errors have no common base class
        if cached_damage:
            raise TrainerError(f"{cached_damage} It could not be replaced: {error}") from error
        raise
    if damage := find_file_damage(path, config):
        raise TrainerError(damage)
    return path
