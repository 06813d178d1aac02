"""Keeps the cache within its limit, by removing what has gone unused for longest.

A file's access time is its last use: its modification time tells a loaded library from an overwritten one.
A user takes a shared lock to note a use, and the remover an exclusive one, so either the remover sees the
new time or the user finds the file gone and makes it again.
"""

import errno
import fcntl
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from icffi.toolchain.forks import importing

LIMIT_BYTES = 10 << 30
NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)  # as on some NFS and Lustre mounts
_HOUR = 3600
_FOLDERS = ("libraries", "objects", "manifests", "sources", "received", "logs", "locks", "work")
# ICFFI_CACHE may name a folder that also holds other people's files.
_OURS = r"(.*-)?[0-9a-f]{32}(\.(so|o|cu|log)|-\w{8})?|\.icffi-[0-9a-f]{16}"


def note_use(path: Path) -> None:
    """Call it before looking for the file, which then stays for most of an hour at least."""
    with suppress(OSError), open(path, "rb", buffering=0) as file:  # A cache may be read-only.
        with suppress(OSError):  # Some file systems have no locks.
            fcntl.flock(file, fcntl.LOCK_SH)
        status = os.fstat(file.fileno())
        # Not at each use, since a source whose times change during a compile counts as edited.
        if _idle_seconds(status) > _HOUR / 6:
            os.utime(file.fileno(), ns=(time.time_ns(), status.st_mtime_ns))


def keep_while_mapped(descriptor: int) -> None:
    """The lock lasts as long as a mapping that was made from the descriptor."""
    with suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)


def trim(cache: Path) -> None:
    """Does its work at most once an hour, since a full cache takes a while to list."""
    marker = cache / "trimmed"
    with suppress(OSError):
        if marker.exists() and time.time() - marker.stat().st_mtime < _HOUR:
            return
        marker.touch()
        entries = sorted(_entries(cache), reverse=True)
        excess = sum(size for _, size, _ in entries) - LIMIT_BYTES
        for _, size, path in entries:
            if excess <= 0:
                return
            excess -= size if _remove_if_idle(path) else 0


def _idle_seconds(status: os.stat_result) -> float:
    return time.time() - max(status.st_atime, status.st_mtime)


def _entries(cache: Path) -> Iterator[tuple[float, int, Path]]:
    """The idle time, size and path of each file, and of each folder that a build works in."""
    for path in (path for folder in _FOLDERS for path in (cache / folder).glob("*")):
        if re.fullmatch(_OURS, path.name):
            with suppress(OSError):  # Another process may just have removed it.
                files = [file.lstat() for file in path.rglob("*") if not file.is_dir()] or [path.lstat()]
                yield min(map(_idle_seconds, files)), sum(max(file.st_size, 4096) for file in files), path


def _claim(file: BinaryIO, path: Path) -> None:
    """Raises OSError if the file may be in use. With no locks, nothing tells whether a library is loaded."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno not in NO_LOCKS or path.suffix == ".so":
            raise


def _remove_if_idle(path: Path) -> bool:
    with importing("shutil"):
        import shutil

    with suppress(OSError):  # It is in use, or gone.
        if path.is_dir():  # No build takes a day, so this one was killed.
            if time.time() - path.stat().st_mtime > 24 * _HOUR:
                shutil.rmtree(path)
                return True
            return False
        with open(path, "r+b", buffering=0) as file:  # NFS gives an exclusive lock only to a writer.
            _claim(file, path)
            if _idle_seconds(os.fstat(file.fileno())) > _HOUR:
                path.unlink()
                return True
    return False
