"""Copies a file's owner, group, mode, ACL, extended attributes and times to the file that will replace it."""

import ctypes
import errno
import os
import stat
import sys
from contextlib import suppress
from pathlib import Path

_ACL_ATTRIBUTE = "system.posix_acl_access"
_COPYFILE_ACL_AND_XATTR = 0b101  # flags of macOS's copyfile(3)
_OWNER_READ_WRITE = stat.S_IRUSR | stat.S_IWUSR
_INHERITED_MODE_BITS = 0o664  # a sidecar is never executable or writable by everyone


def copy_attributes(source: Path, target: Path) -> None:
    """Give `target` the owner, group, mode, ACL and extended attributes of `source`.

    Raises `PermissionError` if this user may not set one of them. Only those that differ are set, because a
    file system that fixes them for all files, such as FAT, refuses the calls.
    """
    source_stat = source.stat()
    _set_owner(target, source_stat.st_uid, source_stat.st_gid)  # first, as the mode grants rights to these
    if sys.platform == "darwin":
        libc = ctypes.CDLL(None, use_errno=True)
        if libc.copyfile(bytes(source), bytes(target), None, _COPYFILE_ACL_AND_XATTR):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    _copy_extended_attributes(source, target, {*_list_attribute_names(source), _ACL_ATTRIBUTE})
    if target.stat().st_mode != source_stat.st_mode:
        target.chmod(stat.S_IMODE(source_stat.st_mode))


def inherit_permissions(template: Path, target: Path) -> None:
    """Make the new, private file `target` as accessible as `template`, and never more so.

    It gets the template's owner, group and ACL as far as this user may set them, and its owner can write it.
    """
    template_stat = template.stat()
    mode = template_stat.st_mode & _INHERITED_MODE_BITS | _OWNER_READ_WRITE
    with suppress(OSError):  # only root may change the owner
        _set_owner(target, template_stat.st_uid, target.stat().st_gid)
    try:
        _set_owner(target, target.stat().st_uid, template_stat.st_gid)
        _copy_extended_attributes(template, target, {_ACL_ATTRIBUTE})
    except OSError:  # the group bits would apply to other users than the template's
        is_public = mode & stat.S_IRGRP and mode & stat.S_IROTH
        mode = _OWNER_READ_WRITE | (stat.S_IRGRP | stat.S_IROTH if is_public else 0)
    with suppress(OSError):  # the file system has no permission bits
        target.chmod(mode)


def copy_times(source_stat: os.stat_result, target: Path) -> None:
    """Give `target` the access, modification and, on macOS, creation time in `source_stat`."""
    if sys.platform == "darwin":  # an earlier modification time also moves the creation time
        os.utime(target, (source_stat.st_birthtime, source_stat.st_birthtime))
    os.utime(target, ns=(source_stat.st_atime_ns, source_stat.st_mtime_ns))


def _set_owner(path: Path, user_id: int, group_id: int) -> None:
    """Change the owner and group of `path` if they differ. On Windows both are always 0."""
    stat_result = path.stat()
    if (stat_result.st_uid, stat_result.st_gid) != (user_id, group_id):
        os.chown(path, user_id, group_id)


def _copy_extended_attributes(source: Path, target: Path, names: set[str]) -> None:
    """Make the Linux extended attributes `names` of `target` equal to those of `source`, or absent."""
    source_names, target_names = _list_attribute_names(source), _list_attribute_names(target)
    # The ACL comes last, because it may withdraw the write permission that the others need.
    for name in sorted(names, key=lambda name: name.startswith("system.")):
        if name in source_names:
            value = os.getxattr(source, name)
            if name not in target_names or os.getxattr(target, name) != value:
                os.setxattr(target, name, value)
        elif name in target_names:  # inherited from the directory
            os.removexattr(target, name)


def _list_attribute_names(path: Path) -> list[str]:
    """Return the names of the extended attributes of `path` on Linux, and none on other systems."""
    if sys.platform != "linux":
        return []
    try:
        return os.listxattr(path)
    except OSError as error:
        if error.errno == errno.ENOTSUP:
            return []
        raise
