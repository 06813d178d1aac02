"""Building a library. A cached one is found here; `steps` is imported only to make a missing one."""

import os
from pathlib import Path
from typing import Unpack

from icffi.abi.binary import ELF_MAGIC
from icffi.errors import BuildError
from icffi.toolchain.cache import Entry, Files, cache_dir, digest, write_atomically
from icffi.toolchain.compiler import compiler_for, find_library, stamp
from icffi.toolchain.eviction import trim
from icffi.toolchain.forks import importing
from icffi.toolchain.options import BuildOptions, Request, Source, StrPath, resolve
from icffi.toolchain.sources import HOST_SUFFIXES

__all__ = ["BuildOptions", "build", "cached_build", "library_for", "write_library"]


def _own_stamps() -> list[str]:
    folder = os.path.dirname(__file__)
    return [stamp(f"{folder}/{name}") for name in sorted(os.listdir(folder)) if name.endswith(".py")]


def _find_or_make(request: Request) -> Path:
    sources, target, settings, spare, instances = request
    compiler = compiler_for(target)
    settings = settings._replace(arch=compiler.architectures(settings.arch))
    compile_key = digest(target, compiler.identity(), _own_stamps(), settings._replace(link=(), link_dirs=()))
    linked = [stamp(find_library(name, settings.link_dirs) or f"/-l{name}") for name in settings.link]
    stem = Path(sources[0]).stem if len(sources) == 1 else Path(os.path.commonpath(sources)).name
    entry = Entry("libraries", digest(compile_key, sources, spare, instances, linked), stem, ".so")
    if found := entry.find(Files()):
        return found.path

    with importing("steps"):
        from icffi.toolchain.steps import Build

    trim(cache_dir())
    return Build(request._replace(settings=settings), compiler, compile_key).library(entry)


def library_for(request: Request) -> Path:
    """Build what is stale, and return the library in the cache. A changed build has another path."""
    try:
        return _find_or_make(request)
    except OSError as error:
        raise BuildError(f"cannot build: {error}. If that is in the cache, set ICFFI_CACHE") from error


def cached_build(source: Source, **options: Unpack[BuildOptions]) -> Path:
    return library_for(resolve(source, options))


def build(source: Source, output: StrPath, **options: Unpack[BuildOptions]) -> Path:
    """Compile a folder, a source or a list of them into the shared library `output`, and return its path.

    The keywords are target, arch, defines, flags, rdc, debug, include, link, link_dirs and instantiate, as in
    icffi.toml. An old library at `output` is replaced in one step. Any other file there is kept, with a
    BuildError.
    """
    return write_library(resolve(source, options), Path(output))


def write_library(request: Request, path: Path) -> Path:
    try:
        if path.suffix.lower() in (".cu", ".cuh", ".h", ".toml", *HOST_SUFFIXES) or (
            path.exists() and not _is_replaceable(path)
        ):
            raise BuildError(f"will not write a library over {path}; name a file such as kernels.so")
        linked = (find_library(name, request.settings.link_dirs) for name in request.settings.link)
        if any(each and each.resolve() == path.resolve() for each in linked):
            raise BuildError(f"will not write over {path}, which this build links")
        library = library_for(request)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, library.read_bytes(), 0o777)
    except OSError as error:
        raise BuildError(f"cannot write {path}: {error.strerror}") from error
    return path


def _is_replaceable(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return path.suffix == ".so" or file.read(len(ELF_MAGIC)) in (ELF_MAGIC, b"")
