"""The trainer's user-facing exception."""


class TrainerError(Exception):
    """Invalid input or a failed run. The message names the cause and is shown without a traceback."""
