"""Lets a process that stays root use a job's folders with the rights of its owner."""

import contextlib
import ctypes
import os
import pwd

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

_libc = ctypes.CDLL(None)


def join_groups_of(account: pwd.struct_passwd) -> None:
    """Gives the whole process the account's groups. As root it gains nothing by them."""
    if os.geteuid() == 0:
        os.initgroups(account.pw_name, account.pw_gid)


@contextlib.contextmanager
def files_opened_as(account: pwd.struct_passwd) -> "Iterator[None]":
    """Has this thread, and no other, open files with the account's rights within the block."""
    _libc.setfsgid(account.pw_gid)
    _libc.setfsuid(account.pw_uid)
    try:
        yield
    finally:
        _libc.setfsuid(os.geteuid())
        _libc.setfsgid(os.getegid())
