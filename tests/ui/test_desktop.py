"""Encoding and quoting of the paths that are passed to the Linux desktop."""

import configparser
import os
import sys
from pathlib import Path

import pytest

from tagger_app.ui import desktop

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="specific to freedesktop.org desktops")


def test_file_url_preserves_bytes_that_are_not_utf8(monkeypatch):
    opened_urls = []

    def record_url(url):
        opened_urls.append(url.toEncoded())
        return True

    monkeypatch.setattr(desktop.QDesktopServices, "openUrl", record_url)
    desktop.open_file(Path(os.fsdecode(b"/photos/caf\xe9 #1.jpg")))
    assert opened_urls == [b"file:///photos/caf%E9%20%231.jpg"]


def test_desktop_entry_escapes_interpreter_path(monkeypatch):
    monkeypatch.setattr(sys, "executable", "/my $5 100% env/python")
    entry = configparser.RawConfigParser()
    entry.read(desktop.install_launcher())
    assert entry["Desktop Entry"]["Exec"] == r'"/my \\$5 100%% env/python" -P -m tagger_app'
