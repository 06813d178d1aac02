"""Everything that an object or a library depends on, beyond what is in its key."""

import os
import re
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from icffi.errors import BuildError
from icffi.paths import INCLUDE
from icffi.toolchain import link_report
from icffi.toolchain.cache import Inputs
from icffi.toolchain.compiler import Compiler, Settings, environment
from icffi.toolchain.flag_paths import named_paths, split_words

_SYSTEM_FOLDERS = ("/usr/include/", "/usr/lib/gcc/", "/usr/lib/llvm", "/usr/bin/")
_SYSTEM_LIBRARIES = ("/usr/lib/", "/usr/lib64/", "/lib/", "/lib64/")
_SEARCHED_BEFORE_SYSTEM = "/usr/local/include"
_LARGEST_READ = 1 << 20  # bytes of a linked file that every cached load can afford to read
_HAS_INCLUDE = re.compile(rb'__has_include(?:_next)?\s*\(\s*[<"]([^>"\n\0]+)')
_EMBEDDED = re.compile(rb'\.incbin\s*\\?"(/[^"\\\n\0]+)')  # The assembler reads it, and does not say so.


def _outside(paths: Iterable[str], work: Path) -> set[str]:
    own = (f"{work}/", f"{work.resolve()}/")
    return {path for path in paths if not path.startswith(own)}


class Dependencies:
    def __init__(self, compiler: Compiler, settings: Settings) -> None:
        self._settings = settings
        values = [each.partition("=")[2] for each in environment(*compiler.variables)]
        words = [word for value in values for word in split_words(value)]
        self._named = named_paths([*settings.flags, *values, *words])
        self._real_folder = cache(os.path.realpath)
        # Both may run the compiler, which knows more once it has compiled. Before Python 3.12,
        # cached_property would hold a lock meanwhile that a forked child inherits.
        self._programs = cache(lambda: compiler.programs(settings))
        self._toolkit_folders = cache(lambda: [f"{each.resolve()}/" for each in compiler.system_folders()])

    def _is_system(self, path: str, usual: Sequence[str] = _SYSTEM_FOLDERS) -> bool:
        return f"{self._real_folder(os.path.dirname(path))}/".startswith((*usual, *self._toolkit_folders()))

    def is_users(self, path: str) -> bool:
        return os.path.isabs(path) and not path.startswith(f"{INCLUDE}/") and not self._is_system(path)

    def of_object(self, source: str, headers: Sequence[str], work: Path) -> Inputs:
        read = _outside(headers, work)
        system = {path for path in read if self._is_system(path)} - {source}
        user = (read | {source}) - system
        probed, embedded = set(), set()
        for path in filter(os.path.isfile, user):
            folder, name = os.path.split(path)
            if name == "iro_cuda_ffi.h" and not os.path.exists(f"{folder}/icffi.h"):
                raise BuildError(
                    f"{path} hides icffi's header of that name, so the kernels of {source} would have no "
                    "description. Remove that copy, or write #include <iro_cuda_ffi.h>"
                )
            text = Path(path).read_bytes()
            probed |= {f"/{os.fsdecode(name)}" for name in _HAS_INCLUDE.findall(text)}
            embedded |= set(filter(os.path.isfile, map(os.fsdecode, _EMBEDDED.findall(text))))
        folders = {*map(os.path.dirname, user), *self._settings.include, _SEARCHED_BEFORE_SYSTEM}
        # Listing the system's folders at each load would be slow, so only an optional header is looked for.
        optional = {f"{each}{name}" for each in ("/usr/include", *self._toolkit_folders()) for name in probed}
        return Inputs(
            user=sorted(user | embedded | self._named.files),
            system=sorted(system),
            probed=sorted(probed),
            folders=sorted(folders | self._named.folders),
            elsewhere=sorted({*self._programs(), *optional}),
        )

    def of_link(self, report: str, objects: Sequence[Path], work: Path) -> Inputs:
        """`report` is what the linker printed."""
        named = _outside(link_report.files_named(report), work) - set(map(str, objects))
        found = set(filter(os.path.isfile, named))
        own = {path for path in found if not self._is_system(path, _SYSTEM_LIBRARIES)}
        small = {path for path in own if os.path.getsize(path) <= _LARGEST_READ}
        rivals = link_report.rival_libraries(found, self._named.folders)
        return Inputs(sorted(small), [], [], [], elsewhere=sorted(named.union(rivals) - small))
