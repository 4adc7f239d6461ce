"""An entry's owner, mode, ACLs and `user.*` attributes: reading them, and setting them."""

from __future__ import annotations

import errno
import os
import stat
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from vfs_core import paths
from vfs_core._support.concurrency import Lock
from vfs_core.adapters.local import xattrs
from vfs_core.adapters.local.entry import LocalEntry, is_plain_and_unchanged
from vfs_core.adapters.local.platforms import acl, system
from vfs_core.adapters.local.root import Root
from vfs_core.adapters.local.xattrs import ACL, DEFAULT_ACL, USER
from vfs_core.entries import Attributes, Entry, Extras
from vfs_core.errors import NotFoundError

_XATTR = "xattr:"
_EXTRA_OF = {ACL: "acl", DEFAULT_ACL: "default-acl"}
_KEY_OF = {extra: key for key, extra in _EXTRA_OF.items()}
#: To `chown`, this id means "leave it".
UNCHANGED = -1
#: Stands for an id in `Extras` that is not valid. No file has it, and `chown` is not tried.
_INVALID = -2
_CANNOT_CHOWN = {errno.EPERM, errno.EACCES, errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP}
_umask_lock = Lock()


class Permissions(NamedTuple):
    """What `give` applies. An ACL of `b""` is one that is not valid or could not be read."""

    mode: int
    owner: int
    group: int
    xattrs: Mapping[str, bytes]


def attributes_of(root: Root, entry: Entry) -> Attributes:
    """Return the attributes that the entry's path has now."""
    values: Mapping[str, bytes] = {}
    if not (
        isinstance(entry, LocalEntry) and is_plain_and_unchanged(root, entry._path, entry._status)
    ):
        kind = entry.kind
        status, values = xattrs.look_up(root, entry.path)
        entry = LocalEntry(entry.path, status)
        if entry.kind != kind:
            raise NotFoundError()
    status, mode = entry._status, entry.mode
    extras = _ownership(status.st_uid, status.st_gid)
    content_type = None
    if values:
        if values.get(ACL) == b"":
            mode &= ~0o077
        metadata: Extras = ()
        if entry._kind == "file":
            content_type, metadata, values = xattrs.take_metadata(values)
        found = [
            (_extra_name(key), value.hex()) for key, value in values.items() if value or key != ACL
        ]
        extras = tuple(sorted([*extras, *found, *metadata]))
    if entry._kind == "file":
        return Attributes(mode, status.st_mtime_ns, content_type, None, extras)
    return Attributes(mode if entry._kind == "directory" else None, extras=extras)


@lru_cache(64)
def _ownership(owner: int, group: int) -> Extras:
    return () if sys.platform == "win32" else (("group", str(group)), ("owner", str(owner)))


def _extra_name(key: str) -> str:
    return _EXTRA_OF.get(key) or _XATTR + paths.decode(os.fsencode(key))


def parse(extras: Extras, *, is_directory: bool) -> tuple[int, int, dict[str, bytes]]:
    """Return the owner, group and extended attributes in `extras`, which may come from anywhere."""
    owner = group = UNCHANGED
    values = {}
    for name, text in extras:
        if name == "owner":
            owner = _parse_id(text)
        elif name == "group":
            group = _parse_id(text)
        elif name == "acl" or (name == "default-acl" and is_directory):
            values[_KEY_OF[name]] = _parse_acl(text)
        elif name.startswith(_XATTR + USER) and "\0" not in name:
            with suppress(ValueError, TypeError):
                values[os.fsdecode(paths.encode(name[len(_XATTR) :]))] = bytes.fromhex(text)
    return owner, group, values


def _parse_id(text: object) -> int:
    if isinstance(text, str) and text.isascii() and text.isdigit() and len(text) <= 10:
        return int(text) if int(text) < 2**32 - 1 else _INVALID
    return _INVALID


def _parse_acl(text: str) -> bytes:
    with suppress(ValueError, TypeError):
        if acl.is_well_formed(value := bytes.fromhex(text)):
            return value
    return b""


def mode_after(mode: int, old_acl: bytes | None, new_acl: bytes | None) -> int:
    """Return the mode for an entry that has `mode` and `old_acl`, once it has `new_acl` instead."""
    if new_acl:
        return mode & ~0o777 | acl.mode_of(new_acl)
    if old_acl is None:
        return mode
    return mode & (0o7700 | (acl.mode_in_place_of(old_acl) if old_acl else 0))


def give(descriptor: int, wanted: Permissions) -> None:
    """Give an open file or directory `wanted`, or as much as gives nobody more access.

    No step on the way allows what neither the old permissions nor the new ones do.
    """
    mode, owner, group, values = wanted
    status, present = system.fstat(descriptor), xattrs.read(descriptor)
    owner = UNCHANGED if owner == status.st_uid else owner
    group = UNCHANGED if group == status.st_gid else group
    if (owner, group) == (UNCHANGED, UNCHANGED) and present == values and ACL not in values:
        if mode != stat.S_IMODE(status.st_mode):
            system.fchmod(descriptor, mode)
        return
    if wanted == (stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid, present):
        return
    # Shut others out while the rest changes. Setting `user.*` needs the owner's write bit.
    keeps_access = (
        sys.platform == "win32"  # There, a list that is taken away cannot be put back exactly.
        and mode == stat.S_IMODE(status.st_mode)
        and mode & 0o200
        and present.get(ACL) == values.get(ACL)
    )
    if status.st_mode & 0o277 != 0o200 and not keeps_access:
        system.fchmod(descriptor, status.st_mode & 0o7700 | 0o200)
    for key in present.keys() - values.keys():
        if not xattrs.remove(descriptor, key) and key == ACL:
            mode &= ~0o077
    for key, value in values.items():
        if key.startswith(USER) and present.get(key) != value:
            xattrs.put(descriptor, key, value)
    if keeps_access:
        return
    has_owner, has_group = change_owner(descriptor, owner, group)
    if not stat.S_ISDIR(status.st_mode) and not (has_owner and has_group):
        mode &= 0o777
    default = values.get(DEFAULT_ACL)
    if default is not None and not (default and xattrs.put(descriptor, DEFAULT_ACL, default)):
        # Files made here later would lack the protection that they should inherit.
        mode &= ~0o077
    if ACL in values:
        mode = _give_acl(descriptor, values[ACL], mode, has_group)
    elif not has_group:
        # Members of the intended group are now "others", and some others are now in the group.
        mode &= 0o7700 | (mode & mode >> 3 & 0o007) * 0o011
    system.fchmod(descriptor, mode)


def _give_acl(descriptor: int, rules: bytes, mode: int, has_group: bool) -> int:
    """Set the ACL `rules` with the bits of `mode`. Return the mode that is safe afterwards."""
    if rules:
        rules = acl.with_mode(rules, mode)
        if not has_group:
            rules = acl.for_another_group(rules)
        if xattrs.put(descriptor, ACL, rules):
            return mode & ~0o777 | acl.mode_of(rules)
    return mode & ~0o077


def change_owner(
    file: int | bytes, owner: int, group: int, directory: int | None = None
) -> tuple[bool, bool]:
    """Set the owner and group of a descriptor, or of a link. Return whether each one was set."""

    def attempt(uid: int, gid: int) -> bool:
        if _INVALID in (uid, gid):
            return False
        if uid == gid == UNCHANGED:
            return True
        follow = isinstance(file, int)
        try:
            system.chown(file, uid, gid, dir_fd=directory, follow_symlinks=follow)
        except OSError as error:
            if error.errno not in _CANNOT_CHOWN:
                raise
            return False
        # Some disks report success and change nothing.
        now = os.stat(file, dir_fd=directory, follow_symlinks=follow)
        return uid in (UNCHANGED, now.st_uid) and gid in (UNCHANGED, now.st_gid)

    if attempt(owner, group):
        return True, True
    has_group = attempt(UNCHANGED, group)
    return attempt(owner, UNCHANGED), has_group


def set_on(descriptor: int, mode: int | None, extras: Extras) -> None:
    """Give an existing file or directory exactly `extras`, and `mode` if there is one."""
    status = system.fstat(descriptor)
    is_directory = stat.S_ISDIR(status.st_mode)
    owner, group, values = parse(extras, is_directory=is_directory)
    if mode is None:
        mode = mode_after(status.st_mode, xattrs.read(descriptor).get(ACL), values.get(ACL))
    give(descriptor, Permissions(mode & (0o7777 if is_directory else 0o777), owner, group, values))


def new_file_mode(directory: int) -> int:
    """Return the mode for a new file in `directory` that does not inherit its default ACL."""
    default = xattrs.read(directory).get(DEFAULT_ACL)
    return 0o666 & (acl.mode_in_place_of(default) if default else ~umask())


def umask() -> int:
    if sys.platform == "win32":
        return 0o022  # This gives the mode of an entry that inherits its access.
    with suppress(OSError, IndexError), open("/proc/self/status", "rb") as status:
        return int(status.read().split(b"\nUmask:")[1].split()[0], 8)
    # Without /proc, reading the umask means setting it. A file created meanwhile is private.
    with _umask_lock:
        mask = os.umask(0o077)
        os.umask(mask)
    return mask
