"""Giving a new file the permissions of the one that it replaces, and never wider ones."""

import errno
import os
import stat
from contextlib import suppress
from pathlib import Path

POSIX_ACL = "system.posix_acl_access"
ACLS = (POSIX_ACL, "system.nfs4_acl")
# The extended attributes that say who may read a file.
ACCESS_CONTROLS = (*ACLS, "security.selinux")


def _access_controls(path: Path) -> dict[str, bytes]:
    if not hasattr(os, "listxattr"):
        return {}
    try:
        names = os.listxattr(path)
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        return {}
    return {name: os.getxattr(path, name) for name in ACCESS_CONTROLS if name in names}


def inherit_access(draft: Path, old: Path) -> None:
    """Give a private draft the old file's mode and ACL, and its owner and group if the user may."""
    status, controls = old.stat(), _access_controls(old)
    mode = stat.S_IMODE(status.st_mode)
    if hasattr(os, "chown"):
        with suppress(OSError):
            os.chown(draft, -1, status.st_gid)
        with suppress(OSError):
            os.chown(draft, status.st_uid, -1)
    if draft.stat().st_gid != status.st_gid:
        # The group's rights would go to other people: keep only what everybody had.
        everybodys = 0 if controls.keys() & ACLS else mode & (mode >> 3) & stat.S_IRWXO
        mode = (mode & stat.S_IRWXU) | (everybodys << 3) | everybodys
        controls = {name: value for name, value in controls.items() if name not in ACLS}
    inherited = _access_controls(draft)  # from the folder's default ACL
    if POSIX_ACL in inherited:
        os.removexattr(draft, POSIX_ACL)
    for name, value in controls.items():
        if name == POSIX_ACL or value != inherited.get(name):
            os.setxattr(draft, name, value)
    if not controls.keys() & ACLS:  # an ACL has set the mode, and chmod may rewrite it
        draft.chmod(mode)
