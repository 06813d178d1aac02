"""A folder to build a cache entry in, and the lock that makes other builders of that entry wait."""

import fcntl
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from icffi.errors import BuildError
from icffi.toolchain.cache import make_folder
from icffi.toolchain.eviction import NO_LOCKS


def _work_folder() -> Path:
    """nvcc gives its working folder's name to a shell, which would run a $(command) in it."""
    for folder in (make_folder("work"), Path(tempfile.gettempdir())):
        if not re.search(r"[$`\\]", str(folder.resolve())):
            return folder
    raise BuildError("set ICFFI_CACHE or TMPDIR to a folder whose path has no $, ` or backslash")


def _has_locks(folder: Path) -> bool:
    """Asked directly: depending on its version, filelock would fail, wait for ever or use a marker file."""
    with (folder.parent / "lock-test").open("a+b") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno not in NO_LOCKS:
                raise
            return False
    return True


@contextmanager
def _new_folder(prefix: str) -> Iterator[Path]:
    """The name is new each time, since a killed builder's compiler may still be writing to the last."""
    folder, owner = tempfile.mkdtemp(prefix=prefix, dir=_work_folder()), os.getpid()
    try:
        yield Path(folder)
    finally:
        if os.getpid() == owner:  # TemporaryDirectory would also be removed when a forked child exits.
            shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def workplace(key: str) -> Iterator[Path]:
    """An empty folder, and the sole right to make this entry. The system frees a killed process's lock.

    On a file system with no locks every builder makes the entry. That is safe, since each file is renamed
    into place whole.
    """
    locks = make_folder("locks")
    if not _has_locks(locks):
        with _new_folder(f"unlocked-{key}-") as work:
            yield work
        return
    with FileLock(locks / key):
        for leftover in _work_folder().glob(f"{key}-*"):
            shutil.rmtree(leftover, ignore_errors=True)
        with _new_folder(f"{key}-") as work:
            yield work
