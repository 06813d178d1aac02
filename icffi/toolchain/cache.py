"""The build cache: where it is, and how an object or a library is found in it.

A *key* covers all that is known before compiling. Its *manifest* lists the files that the last such compile
read. A product is named by its key and the state of those files, so a hit needs no comparison: work out the
name from the files as they are now, and see whether it exists. A stale or damaged manifest can only miss.
"""

import os
from _blake2 import blake2b  # hashlib's own, without the 3 ms that it takes to load OpenSSL
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from icffi.abi.binary import is_intact
from icffi.errors import BuildError
from icffi.toolchain.compiler import stamp
from icffi.toolchain.eviction import note_use


def cache_dir() -> Path:
    """ICFFI_CACHE, else icffi in the user's cache folder. It need not exist yet."""
    try:
        if chosen := os.environ.get("ICFFI_CACHE"):
            return Path(chosen).expanduser().absolute()
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "icffi").absolute()
    except RuntimeError:  # as in a container whose user id has no account
        raise BuildError(
            "there is no home folder to keep the build cache in: set ICFFI_CACHE to a folder's full path"
        ) from None


def make_folder(name: str) -> Path:
    """A folder in the cache. A new cache is private, since what lies in it gets run."""
    cache_dir().mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = cache_dir() / name
    folder.mkdir(exist_ok=True)
    return folder


def digest(*parts: object) -> str:
    return blake2b(ascii(parts).encode(), digest_size=16).hexdigest()


def write_atomically(path: Path, data: bytes, mode: int = 0o666) -> None:
    """Readers, and a process that has the old file mapped, never see a part of it."""
    temporary = path.with_name(f".icffi-{os.urandom(8).hex()}")
    try:
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


class Inputs(NamedTuple):
    """The files that a product depends on."""

    user: list[str]  # compared by content
    system: list[str]  # headers, compared by size and time
    probed: list[str]  # named in a __has_include
    folders: list[str]  # where a new header could come before one of the above
    elsewhere: list[str]  # programs, libraries and places where one may appear, compared by size and time

    @classmethod
    def union(cls, many: Iterable["Inputs"]) -> "Inputs":
        return cls(*(sorted(set().union(*lists)) for lists in zip(*many, strict=True)))


class Files:
    """The file system at one moment: each thing is looked at once, so all names made from it agree."""

    def __init__(self) -> None:
        self._contents: dict[str, bytes | None] = {}
        self._stamps: dict[str, str] = {}
        self._is_file: dict[str, bool] = {}

    def content(self, path: str) -> bytes | None:
        if path not in self._contents:
            try:
                with open(path, "rb", buffering=0) as file:
                    self._contents[path] = blake2b(file.read(), digest_size=16).digest()
            except OSError:
                self._contents[path] = None
        return self._contents[path]

    def rivals(self, inputs: Inputs) -> list[str]:
        """Every file that an #include of one of the inputs could find in one of the folders.

        How each was spelt is not recorded, so any tail of its path counts.
        """
        own = "".join(f"{path}\0" for path in (*inputs.user, *inputs.probed))
        paths = own + "\0".join([*inputs.system, ""])
        parts = set(paths.replace("\0", "/").split("/"))
        upward = list(_tails(own, ".."))
        rivals = set()
        for folder in inputs.folders:
            try:
                heads = parts.intersection(os.listdir(folder))
            except OSError:
                continue
            rivals |= {folder + tail for head in heads for tail in _tails(paths, head)}
            rivals |= {folder + tail for tail in upward}
        for path in rivals - self._is_file.keys():
            self._is_file[path] = os.path.isfile(path)
        return sorted(path for path in rivals if self._is_file[path])

    def state(self, inputs: Inputs) -> str:
        stamped = (*inputs.system, *inputs.elsewhere)
        self._stamps.update((path, stamp(path)) for path in stamped if path not in self._stamps)
        contents = [(path, self.content(path)) for path in inputs.user]
        return digest(contents, [self._stamps[path] for path in stamped], self.rivals(inputs))


def _tails(paths: str, head: str) -> Iterator[str]:
    """The ends of NUL-terminated paths, from each part that is named `head`."""
    at = -1
    while (at := paths.find(f"/{head}", at + 1)) >= 0:
        if paths[at + len(head) + 1] in "/\0":
            yield paths[at : paths.index("\0", at)]


class Product(NamedTuple):
    path: Path
    inputs: Inputs


class Entry(NamedTuple):
    """The place of one object or library."""

    folder: str
    key: str
    stem: str  # for people and profilers
    suffix: str

    def path(self, inputs: Inputs, files: Files) -> Path:
        name = f"{self.stem[:40]}-{digest(self.key, files.state(inputs))}{self.suffix}"
        return cache_dir() / self.folder / name

    def find(self, files: Files) -> Product | None:
        manifest_path = cache_dir() / "manifests" / self.key
        note_use(manifest_path)
        try:
            manifest = os.fsdecode(manifest_path.read_bytes())
        except OSError:
            return None
        lists = [[path for path in group.split("\0") if path] for group in manifest.split("\0\n\0")]
        if len(lists) != len(Inputs._fields):
            return None
        inputs = Inputs(*lists)
        path = self.path(inputs, files)
        note_use(path)
        return Product(path, inputs) if is_intact(path) else None

    def store(self, sealed: Path, inputs: Inputs, files: Files) -> Product:
        path = self.path(inputs, files)
        make_folder(self.folder)
        note_use(path)
        if not is_intact(path):
            write_atomically(path, sealed.read_bytes(), sealed.stat().st_mode)
        manifest = "\0\n\0".join("\0".join(paths) for paths in inputs)
        write_atomically(make_folder("manifests") / self.key, os.fsencode(manifest))
        return Product(path, inputs)
