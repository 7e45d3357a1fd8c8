"""Desktop integration: opening files in other programs, and installing a launcher for Tagger."""

import plistlib
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from PySide6.QtCore import QFile, QStandardPaths, QUrl
from PySide6.QtGui import QDesktopServices

from tagger_app.errors import TaggerError
from tagger_app.text import make_printable
from tagger_app.ui import theme

FILE_MANAGER_SERVICE = "org.freedesktop.FileManager1"  # the D-Bus service, and also its interface
FILE_MANAGER_OBJECT_PATH = "/org/freedesktop/FileManager1"
DBUS_TIMEOUT_MS = 5000


def open_file(path: Path) -> None:
    """Open `path` in the system's default program. Raises `TaggerError` if there is none."""
    url = QUrl(path.as_uri())  # `QUrl.fromLocalFile` corrupts a name that is not valid UTF-8
    if not QDesktopServices.openUrl(url):
        raise TaggerError(f"The system has no program that opens {make_printable(str(path))}.")


def open_with_program(program: str, path: Path) -> None:
    """Start `program`, an executable or a macOS bundle, on `path`. Raises `TaggerError` if that fails."""
    command = ["open", "-a", program] if program.endswith(".app") else [program]
    try:
        subprocess.Popen([*command, path], stdin=subprocess.DEVNULL, start_new_session=True)
    except OSError as error:
        raise TaggerError(f"{program} could not be started: {error.strerror}. Choose another.") from error


def reveal_file(path: Path) -> bool:
    """Select `path` in the file manager, and return False if no file manager supports that. Blocks."""
    if sys.platform == "win32":
        subprocess.Popen(f'explorer /select,"{path}"')  # without the quotes, a comma would end the path
        return True
    if sys.platform == "darwin":
        return subprocess.call(["open", "-R", path]) == 0
    from PySide6.QtDBus import QDBusConnection, QDBusMessage

    request = QDBusMessage.createMethodCall(
        FILE_MANAGER_SERVICE, FILE_MANAGER_OBJECT_PATH, FILE_MANAGER_SERVICE, "ShowItems"
    )
    request.setArguments([[path.as_uri()], ""])
    reply = QDBusConnection.sessionBus().call(request, timeout=DBUS_TIMEOUT_MS)
    return reply.type() == QDBusMessage.MessageType.ReplyMessage


def install_launcher() -> Path:
    """Add Tagger to the current user's applications menu, and return the launcher's path.

    The launcher opens the default catalog.
    """
    if sys.platform == "darwin":
        return _write_macos_bundle(Path.home() / "Applications" / "Tagger.app")
    directory = Path(QStandardPaths.writableLocation(QStandardPaths.StandardLocation.ApplicationsLocation))
    directory.mkdir(parents=True, exist_ok=True)
    if sys.platform == "win32":
        return _write_windows_shortcut(directory / "Tagger.lnk")
    return _write_desktop_entry(directory / "tagger.desktop")


def _write_desktop_entry(entry_path: Path) -> Path:
    """Write a freedesktop.org entry that runs Tagger with this interpreter, and return `entry_path`."""
    # The format needs two levels of escaping: one for a quoted argument, and one for any string value.
    escapes = str.maketrans({'"': r"\\" + '"', "`": r"\\`", "$": r"\\$", "\\": r"\\\\", "%": "%%"})
    fields = {
        "Type": "Application",
        "Name": "Tagger",
        "Comment": "Tag your photos",
        "Exec": f'"{sys.executable.translate(escapes)}" -P -m tagger_app',
        "Icon": theme.RESOURCES / "icons" / "tagger.svg",
        "Categories": "Graphics;Photography;",
        "StartupWMClass": "Tagger",
    }
    lines = ["[Desktop Entry]", *(f"{name}={value}" for name, value in fields.items()), ""]
    entry_path.write_text("\n".join(lines), encoding="utf-8")
    return entry_path


def _write_macos_bundle(bundle_path: Path) -> Path:
    """Write an application bundle that runs Tagger with this interpreter, and return `bundle_path`."""
    script_path = bundle_path / "Contents" / "MacOS" / "Tagger"
    script_path.parent.mkdir(parents=True, exist_ok=True)
    script = f"#!/bin/sh\nexec {shlex.quote(sys.executable)} -P -m tagger_app\n"
    script_path.write_text(script, encoding="utf-8")
    script_path.chmod(0o755)
    info = {"CFBundleExecutable": script_path.name, "CFBundleName": "Tagger", "CFBundlePackageType": "APPL"}
    (bundle_path / "Contents" / "Info.plist").write_bytes(plistlib.dumps(info))
    return bundle_path


def _write_windows_shortcut(shortcut_path: Path) -> Path:
    """Write a shortcut to the `tagger-window` script, and return `shortcut_path`."""
    program = shutil.which("tagger-window", path=sysconfig.get_path("scripts"))
    shortcut_path.unlink(missing_ok=True)
    if not program or not QFile.link(program, str(shortcut_path)):
        raise TaggerError(f"The shortcut {shortcut_path} could not be made.")
    return shortcut_path
