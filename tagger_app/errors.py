"""The errors that the window and the command line show to the user."""

from pathlib import Path


class TaggerError(Exception):
    """An error whose message is one line that names the cause and, if there is one, the remedy.

    Messages are for display only. Code that must distinguish a cause tests for a subclass.
    """


class CancelledError(TaggerError):
    """The job was cancelled before it finished."""

    def __init__(self, message: str = "Cancelled.") -> None:
        super().__init__(message)


class ModelMissingError(TaggerError):
    """The base model is not on this machine, or could not be downloaded."""


class CatalogDamagedError(TaggerError):
    """The database of the catalog in `directory` is corrupt."""

    def __init__(self, directory: Path) -> None:
        super().__init__(
            f"The catalog in {directory} is damaged. `tagger restore` brings back its latest backup."
        )
        self.directory = directory


class WorkerExitedError(TaggerError):
    """A worker process crashed, timed out or was stopped before it returned the result of a call."""
