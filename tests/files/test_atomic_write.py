"""Atomic replacement of files, with their owner, permissions and extended attributes."""

import ctypes
import errno
import os
import stat
import struct
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from tagger_app.errors import TaggerError
from tagger_app.files import atomic_write
from tagger_app.files.atomic_write import replace_original, write_atomically
from tagger_app.files.scanner import scan_directory_tree

OWNER_ID, GROUP_ID, READER_ID = 61001, 61000, 61002
ACCESS_ACL, DEFAULT_ACL = "system.posix_acl_access", "system.posix_acl_default"

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's extended attributes")


@pytest.fixture
def path(tmp_path):
    """An existing file with the mode 640."""
    path = tmp_path / "a.xmp"
    path.write_bytes(b"old")
    path.chmod(0o640)
    return path


@pytest.fixture
def foreign_path(path):
    """`path`, with another owner and group."""
    if os.geteuid():
        pytest.skip("only root may change the owner of a file")
    os.chown(path, OWNER_ID, GROUP_ID)
    return path


@pytest.fixture
def deny_chown(foreign_path, monkeypatch):
    """Make `os.chown` fail, as it does for a user who is neither root nor in the group."""

    def raise_permission_error(*_arguments):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "chown", raise_permission_error)


def write_content(path, content=b"new", permission_template=None):
    with write_atomically(path, permission_template) as file:
        file.write(content)


def replace_content(path):
    with replace_original(path, path.stat()) as temporary_path:
        temporary_path.write_bytes(b"new")


def get_permissions(path):
    stat_result = path.stat()
    return stat.S_IMODE(stat_result.st_mode), stat_result.st_uid, stat_result.st_gid


def set_attribute(path, name, value):
    try:
        os.setxattr(path, name, value)
    except OSError:
        pytest.skip(f"the file system does not support {name}")


def create_acl(reader_id):
    """Return a binary POSIX ACL that lets only the owner and the user `reader_id` read."""
    no_id = 0xFFFFFFFF
    entries = [(0x01, 6, no_id), (0x02, 4, reader_id), (0x04, 0, no_id), (0x10, 4, no_id), (0x20, 0, no_id)]
    return struct.pack("<L", 2) + b"".join(struct.pack("<HHL", *entry) for entry in entries)


@pytest.mark.parametrize("write", [write_content, replace_content])
def test_existing_file_keeps_owner_mode_and_symlink(foreign_path, write):
    symlink = foreign_path.with_name("link.xmp")
    symlink.symlink_to(foreign_path)
    write(symlink)
    assert symlink.is_symlink()
    assert foreign_path.read_bytes() == b"new"
    assert get_permissions(foreign_path) == (0o640, OWNER_ID, GROUP_ID)


@pytest.mark.parametrize("write", [write_content, replace_content])
@pytest.mark.parametrize(("name", "value"), [("user.xdg.tags", b"x"), (ACCESS_ACL, create_acl(READER_ID))])
def test_existing_file_keeps_extended_attribute(path, write, name, value):
    set_attribute(path, name, value)
    write(path)
    assert os.getxattr(path, name) == value


def test_default_acl_of_directory_does_not_widen_access(path):
    set_attribute(path.parent, DEFAULT_ACL, create_acl(READER_ID))
    write_content(path)
    write_content(path.with_name("new.xmp"), permission_template=path)
    assert ACCESS_ACL not in os.listxattr(path) + os.listxattr(path.with_name("new.xmp"))


def test_only_original_keeps_its_times(path):
    os.utime(path, ns=(10**18 + 1, 10**18 + 2))
    replace_content(path)
    assert (path.stat().st_atime_ns, path.stat().st_mtime_ns) == (10**18 + 1, 10**18 + 2)
    write_content(path)
    assert path.stat().st_mtime_ns > 10**18 + 2


@pytest.mark.parametrize(
    ("template_mode", "expected_mode"), [(0o600, 0o600), (0o660, 0o660), (0o444, 0o644), (0o777, 0o664)]
)
def test_new_file_inherits_permissions_of_template(foreign_path, template_mode, expected_mode):
    foreign_path.chmod(template_mode)
    new_path = foreign_path.with_name("new.xmp")
    write_content(new_path, permission_template=foreign_path)
    assert get_permissions(new_path) == (expected_mode, OWNER_ID, GROUP_ID)


@pytest.mark.usefixtures("deny_chown")
@pytest.mark.parametrize(("template_mode", "expected_mode"), [(0o660, 0o600), (0o604, 0o600), (0o664, 0o644)])
def test_new_file_in_another_group_is_no_more_readable_than_template(path, template_mode, expected_mode):
    path.chmod(template_mode)
    write_content(path.with_name("new.xmp"), permission_template=path)
    assert get_permissions(path.with_name("new.xmp"))[0] == expected_mode


@pytest.mark.usefixtures("deny_chown")
@pytest.mark.parametrize("content", [b"n", b"longer than the old"])
def test_file_of_another_user_is_overwritten_in_place(path, content):
    write_content(path, content)
    assert path.read_bytes() == content
    assert get_permissions(path) == (0o640, OWNER_ID, GROUP_ID)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.usefixtures("deny_chown")
def test_original_of_another_user_is_refused(path):
    with pytest.raises(TaggerError, match="same owner"):
        replace_content(path)
    assert path.read_bytes() == b"old"


def test_hard_link_keeps_old_content(path):
    other_path = path.with_name("b.xmp")
    other_path.hardlink_to(path)
    with pytest.raises(TaggerError, match="hard links"):
        replace_content(path)
    write_content(path)
    assert (path.read_bytes(), other_path.read_bytes()) == (b"new", b"old")


@pytest.mark.parametrize("name", ["a.xmp", "new.xmp"])
def test_concurrent_write_is_not_overwritten(path, name):
    path = path.with_name(name)
    with pytest.raises(TaggerError, match="just changed"), write_atomically(path) as file:
        file.write(b"new")
        write_content(path, b"other")
    assert path.read_bytes() == b"other"
    assert not list(path.parent.glob("*.partial"))


def test_temporary_file_is_private_visible_and_not_scanned(path):
    with write_atomically(path.with_name(".b.jpg"), permission_template=path) as file:
        temporary_path = Path(file.name)
        assert not temporary_path.name.startswith(".")
        assert get_permissions(temporary_path)[0] == 0o600
        assert temporary_path.name not in repr(list(scan_directory_tree(path.parent)))


def test_temporary_file_is_deleted_only_after_its_process_has_exited(path):
    source = (
        "import os, pathlib, sys\n"
        "from tagger_app.files.atomic_write import write_atomically\n"
        "with write_atomically(pathlib.Path(sys.argv[1])): os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", source, path], check=True)
    assert len(list(path.parent.glob("*.partial"))) == 1
    with write_atomically(path.with_name("b.xmp")) as file:
        atomic_write._delete_abandoned_files.cache_clear()
        write_content(path.with_name("c.xmp"))
        assert list(path.parent.glob("*.partial")) == [Path(file.name)]
    assert path.read_bytes() == b"old"


def test_file_and_then_directory_are_synced(path, monkeypatch):
    synced_types = []
    monkeypatch.setattr(
        os, "fsync", lambda descriptor: synced_types.append(stat.S_IFMT(os.fstat(descriptor).st_mode))
    )
    write_content(path)
    assert synced_types == [stat.S_IFREG, stat.S_IFDIR]


def test_failed_windows_replacement_keeps_old_file(path, monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    monkeypatch.setattr(ctypes, "windll", Mock(**{"kernel32.ReplaceFileW.return_value": 0}), raising=False)
    monkeypatch.setattr(ctypes, "WinError", PermissionError, raising=False)
    with pytest.raises(PermissionError):
        write_content(path)
    assert path.read_bytes() == b"old"

    ctypes.windll.kernel32.ReplaceFileW.side_effect = lambda *_arguments: path.unlink()  # fails halfway
    write_content(path)
    assert path.read_bytes() == b"new"


def test_macos_attributes_are_copied_to_temporary_file(path, monkeypatch):
    libc = Mock(**{"copyfile.return_value": 0})
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(ctypes, "CDLL", Mock(return_value=libc))
    with write_atomically(path) as file:
        file.write(b"new")
    libc.copyfile.assert_called_once_with(bytes(path), os.fsencode(file.name), None, 0b101)
