"""Arguments from the shell, and text for the terminal. The app's command line follows the same rules."""

import os
import re
import sys

# C0 and C1 controls, line and paragraph separators, and the controls that reorder the text after them.
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def escape_control_characters(text: str) -> str:
    r"""Replace each control character in `text` by its Python escape, such as `\n` or `\x1b`."""
    return _CONTROL_CHARACTER.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def get_arguments() -> list[str]:
    """Return the command's arguments, with a leading `~` expanded on Windows, whose shells leave it.

    If Typer read `sys.argv` itself, on Windows it would take `photo[1].jpg` for a pattern for `photo1.jpg`.
    """
    if sys.platform == "win32":
        home_directory = os.path.expanduser("~")  # noqa: PTH111 (never raises)
        return [re.sub(r"^~(?=$|[/\\])", lambda _: home_directory, argument) for argument in sys.argv[1:]]
    return sys.argv[1:]
