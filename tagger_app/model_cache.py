"""Locates and validates the base model's files on this machine, without network access."""

from pathlib import Path

from huggingface_hub import constants

from tagger_app.errors import TaggerError
from trainer.model_config import STANDARD_MODEL
from trainer.model_files import find_file_damage


def get_snapshot_directory() -> Path:
    """Return the base model's directory in the shared Hugging Face cache. It may not exist yet.

    This builds the path from the cache's documented layout, because importing the hub's
    `try_to_load_from_cache` loads its HTTP client. That would add about 0.2 s to the start of the window
    and of every command that edits the catalog. A test checks that the two agree.
    """
    repository_directory_name = f"models--{STANDARD_MODEL.repository.replace('/', '--')}"
    return Path(constants.HF_HUB_CACHE, repository_directory_name, "snapshots", STANDARD_MODEL.revision)


def find_model_directory() -> Path | None:
    """Return the directory of the downloaded base model, or None if it is absent, incomplete or damaged."""
    directory = get_snapshot_directory()
    try:
        validate_model_directory(directory)
    except TaggerError:
        return None
    return directory


def validate_model_directory(directory: Path) -> None:
    """Raise `TaggerError` unless `directory` has all of the base model's files, each with its SHA-256.

    No other model is accepted, because the built-in tags' embeddings and thresholds are specific to this one.
    """
    repository, file_sizes = STANDARD_MODEL.repository, STANDARD_MODEL.file_sizes
    missing_filenames = [filename for filename in file_sizes if not (directory / filename).is_file()]
    if missing_filenames:
        raise TaggerError(
            f"{directory} lacks {', '.join(missing_filenames)}: "
            f"choose a folder with the files of {repository}."
        )
    if damage := find_model_damage(directory):
        raise TaggerError(damage)


def find_model_damage(directory: Path) -> str | None:
    """Describe the first of the base model's files in `directory` that is present but wrong or unreadable."""
    for filename in STANDARD_MODEL.file_sizes:
        path = directory / filename
        try:
            if path.is_file() and (damage := find_file_damage(path, STANDARD_MODEL)):
                return damage
        except OSError as error:
            return f"{path} cannot be read: {error.strerror}."
    return None
