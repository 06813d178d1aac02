"""Which files a build compiles, and which icffi.toml applies to them."""

import os
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from icffi.errors import BuildError
from icffi.toolchain.forks import importing

CONFIG_NAME = "icffi.toml"
HOST_SUFFIXES = (".cpp", ".cc", ".cxx", ".c")


def is_cuda(path: str) -> bool:
    return path.lower().endswith(".cu")


def is_source(path: str) -> bool:
    return is_cuda(path) or path.endswith(HOST_SUFFIXES)


def _own_files(folder: Path) -> list[str]:
    # Names with a leading dot are editors' and macOS's side files; glob skips them too.
    return [name for name in sorted(os.listdir(folder)) if is_source(name) and not name.startswith(".")]


def _matches(folder: Path, pattern: str) -> list[str]:
    with importing("glob"):
        import glob

    return glob.glob(pattern, root_dir=folder, recursive=True)


def _folder_sources(folder: Path, patterns: Sequence[str] | None) -> list[str]:
    if patterns is None:
        names = list(filter(is_cuda, _own_files(folder)))
    else:
        names = []
        for pattern in patterns:
            if not (found := _matches(folder, pattern)):
                raise BuildError(f"{folder / CONFIG_NAME}: sources has {pattern!r}, which matches no file")
            names += found
    if not names:
        raise BuildError(f"{folder} has no .cu file; add one, or list `sources` in its {CONFIG_NAME}")
    return [str(folder / name) for name in names]


class Configs:
    """Finds the icffi.toml of each source, and reads each one once."""

    def __init__(self, read: Callable[[Path], dict[str, Any]]) -> None:
        self.read = cache(read)
        self._listed = cache(self._list)
        self._nearest = cache(self._find_nearest)

    def _list(self, folder: Path) -> set[str]:
        names = (name for each in self.read(folder).get("sources", ()) for name in _matches(folder, each))
        return {os.path.realpath(folder / name) for name in names}

    def _find_nearest(self, folder: str) -> tuple[Path | None, bool]:
        """The closest folder at or above this one that has the file, and whether it is this one."""
        own = Path(folder).resolve()
        nearest = next(
            (each for each in (own, *own.parents) if os.path.isfile(f"{each}/{CONFIG_NAME}")), None
        )
        return nearest, nearest == own

    def folder_of(self, source: str) -> Path | None:
        folder, is_beside = self._nearest(os.path.dirname(source))
        if folder is None or is_beside:
            return folder
        # Flags can run programs, so another user's file in a folder such as /tmp has no say.
        if (folder / CONFIG_NAME).stat().st_uid not in (os.stat(source).st_uid, os.getuid()):
            return None
        return folder if os.path.realpath(source) in self._listed(folder) else None

    def common(self, sources: Sequence[str]) -> dict[str, Any]:
        """The options that the sources' files give, which must agree: a library has one set."""
        folders = sorted({folder for source in sources if (folder := self.folder_of(source))})
        first, *others = [_without_sources(self.read(folder)) for folder in folders] or [{}]
        for folder, other in zip(folders[1:], others, strict=True):
            if other != first:
                raise BuildError(
                    f"{folders[0] / CONFIG_NAME} and {folder / CONFIG_NAME} give these files different "
                    f"options. Build two libraries, or load a folder whose {CONFIG_NAME} lists them all"
                )
        return first


def _without_sources(config: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in config.items() if key != "sources"}


def sources_and_config(paths: list[str], configs: Configs) -> tuple[list[str], list[str], dict[str, Any]]:
    """The files that one folder or a list stands for, a folder's spare sources, and the icffi.toml."""
    config, spare = None, []
    if len(paths) == 1 and os.path.isdir(paths[0]):
        folder = Path(paths[0]).resolve()
        config = configs.read(folder)
        paths = _folder_sources(folder, config.get("sources"))
        if "sources" not in config:
            spare = [str(folder / name) for name in _own_files(folder) if not is_cuda(name)]
    if not paths:
        raise BuildError("there is nothing to build: the list of sources is empty")
    for path in paths:
        if not os.path.exists(path):
            raise BuildError(f"{path} does not exist")
        if not is_source(path) or not os.path.isfile(path):
            raise BuildError(f"{path} is not a .cu, .cpp or .c file; give one folder, or any number of those")
    return paths, spare, _without_sources(config) if config else configs.common(paths)
