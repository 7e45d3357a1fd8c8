"""The window's entry point. Qt aborts the process if it cannot start, so its needs are checked first."""

import ctypes
import os
import sys
from importlib.util import find_spec
from pathlib import Path

from tagger_app.errors import TaggerError
from tagger_app.ui.system_packages import DEBIAN_PACKAGES


def launch_window(catalog_directory: Path | None, photo_directory: Path | None) -> int:
    """Run the window until it is closed, and return the process's exit code.

    A `catalog_directory` of None means the default catalog. `photo_directory`, if given, is added to it.
    Raises `TaggerError` on Linux if the display or a system library is missing.
    """
    if sys.platform == "linux":
        check_display()
    try:
        from tagger_app.ui import application
    except ImportError as error:
        # The dynamic loader's errors have no type of their own.
        if sys.platform == "linux" and "shared object" in str(error):
            raise _create_missing_library_error(error) from error
        raise
    return application.run_application(catalog_directory, photo_directory)


def check_display() -> None:
    """Raise `TaggerError` if Qt would use X11 and either `DISPLAY` is unset or Qt's plugin cannot load."""
    default_platform = "wayland" if os.environ.get("WAYLAND_DISPLAY") else "xcb"
    platform = os.environ.get("QT_QPA_PLATFORM") or default_platform
    if platform != "xcb":
        return
    if not os.environ.get("DISPLAY"):
        raise TaggerError("There is no display for the window. `tagger --help` lists what works without one.")
    pyside_spec = find_spec("PySide6")
    if not pyside_spec or not pyside_spec.origin:
        return
    for plugin_path in Path(pyside_spec.origin).parent.glob("Qt/plugins/platforms/libqxcb.so"):
        try:
            ctypes.CDLL(str(plugin_path))
        except OSError as error:
            raise _create_missing_library_error(error) from error


def _create_missing_library_error(loader_error: Exception) -> TaggerError:
    return TaggerError(
        f"The window needs a system library that is missing ({loader_error}). "
        f"On Debian or Ubuntu, run: sudo apt install {DEBIAN_PACKAGES}"
    )
