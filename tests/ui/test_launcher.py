"""The errors for a missing display or system library, which are detected before Qt starts."""

import ctypes
import sys

import pytest

from tagger_app.errors import TaggerError
from tagger_app.ui import launcher

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="specific to X11 and Linux packages")


def test_missing_display_or_plugin_dependency_is_named(monkeypatch):
    def raise_missing_library(_path):
        raise OSError("libxcb-cursor.so.0: cannot open shared object file")

    monkeypatch.setenv("QT_QPA_PLATFORM", "xcb")
    monkeypatch.setenv("DISPLAY", "")
    with pytest.raises(TaggerError, match="no display"):
        launcher.check_display()

    monkeypatch.setenv("DISPLAY", "never opened")
    monkeypatch.setattr(ctypes, "CDLL", raise_missing_library)
    with pytest.raises(TaggerError, match=r"libxcb-cursor\.so\.0.*apt install.*libxcb-cursor0"):
        launcher.check_display()


def test_library_missing_at_import_is_named(monkeypatch):
    def raise_missing_library(_name):
        raise ImportError("libEGL.so.1: cannot open shared object file")

    # `from tagger_app.ui import application` then calls the package's `__getattr__`.
    monkeypatch.delattr("tagger_app.ui.application", raising=False)
    monkeypatch.setattr("tagger_app.ui.__getattr__", raise_missing_library, raising=False)
    with pytest.raises(TaggerError, match=r"libEGL\.so\.1.*apt install.*libegl1"):
        launcher.launch_window(None, None)
