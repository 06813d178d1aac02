"""A Library is pickled by content, so that a worker needs neither the sources nor a compiler."""

import copyreg
import os
from typing import Any

from icffi.abi.shared_object import open_library
from icffi.launch.library import Library, library_over
from icffi.launch.library_files import cached_file, content_of, digest

_RUN = os.urandom(8).hex()
_by_content: dict[tuple[str, bool], Library] = {}


def load_bytes(content: bytes, host_arrays: bool = True) -> Library:
    """The same bytes give the same Library, and one sent from here comes back as itself."""
    key = digest(content), host_arrays
    if key not in _by_content:
        shared_object = open_library(cached_file("received", content, ".so"))
        _by_content.setdefault(key, library_over(shared_object, host_arrays))
    return _by_content[key]


def load_with_values(content: bytes, host_arrays: bool, sender: str, values: dict[str, bytes]) -> Library:
    library = load_bytes(content, host_arrays)
    if sender != _this_process():  # In its own process, it is the same library, with newer values.
        library._variables.restore(values)
    return library


def _this_process() -> str:
    return f"{_RUN} {os.getpid()}"


def _reduce(library: Library) -> Any:
    content, host_arrays = content_of(library._shared_object), library._takes_host_arrays
    _by_content[digest(content), host_arrays] = library
    if library.description.variables and (values := library._variables.assigned_values()):
        return load_with_values, (content, host_arrays, _this_process(), values)
    return load_bytes, (content, host_arrays)


copyreg.pickle(Library, _reduce)
