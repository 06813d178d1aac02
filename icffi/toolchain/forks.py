"""Keeps a fork, made while another thread builds, from leaving either process waiting for ever."""

import os
from _thread import RLock  # threading's own, which a cached load need not import
from collections.abc import Iterator
from contextlib import contextmanager

from icffi.errors import BuildError

# Hold it to start a program. A child forked meanwhile would hold open the pipe that the parent waits on.
no_fork = RLock()
os.register_at_fork(before=no_fork.acquire, after_in_parent=no_fork.release, after_in_child=no_fork.release)

_imported: set[str] = set()
_importers: list[int] = []  # the process that began each import under way


@contextmanager
def importing(module: str) -> Iterator[None]:
    """Goes around a late import. A child inherits an import's lock, but not the thread that would free it.

    The fork cannot wait for the import instead: by then it may hold logging's lock, which imports take.
    """
    if module in _imported:
        yield
        return
    process = os.getpid()
    if any(importer != process for importer in _importers):
        raise BuildError(
            "this process was forked just as another thread began its first build, so it cannot build. "
            "Load the library before forking, or start workers with spawn"
        )
    _importers.append(process)
    try:
        yield
        _imported.add(module)
    finally:
        _importers.remove(process)
