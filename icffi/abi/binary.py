"""Checks on a library's file, since dlopen crashes on a damaged one and runs the code of any other."""

import os
import struct
import zlib
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from icffi.errors import LoadError

ELF_MAGIC = b"\x7fELF"
_ENTRY_POINT = b"icffilib_describe"
_MACHINES = {62: "x86_64", 183: "aarch64", 21: "ppc64le"}
_SHARED_OBJECT = 3
_DYNAMIC_SYMBOLS = 11

_HEADER = struct.Struct("<4xBB10xHH12xQQ8xH2xHH")
_SEGMENT = struct.Struct("<8xQ16xQ16x")  # offset and size in the file
_SECTION = struct.Struct("<IIQ8xQQI20x")
_SYMBOL = struct.Struct("<IBxH16x")
_SEAL = struct.Struct("<8sQI")  # magic, then the length and CRC-32 of all that comes before it
_SEAL_MAGIC = b"icffiend"
_CHUNK = 1 << 18


class Section(NamedTuple):
    name: int
    kind: int
    flags: int
    offset: int
    size: int
    link: int


class Elf:
    """Reads the tables of a 64-bit little-endian ELF file. Raises ValueError, saying what the file is."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._size = file.seek(0, os.SEEK_END)
        if self._size < len(ELF_MAGIC) or self._read(0, len(ELF_MAGIC)) != ELF_MAGIC:
            raise ValueError("is not a shared library: it has no ELF header")
        header = _HEADER.unpack(self._read(0, _HEADER.size))
        bits, order, self.kind, self.machine, segments_at, sections_at, segments, sections, names = header
        if (bits, order) != (2, 1):
            raise ValueError("was built for another machine, one that is 32-bit or big-endian")
        for offset, size in _SEGMENT.iter_unpack(self._read(segments_at, segments * _SEGMENT.size)):
            self._require(offset + size)
        table = self._read(sections_at, sections * _SECTION.size)
        self.sections = [Section(*fields) for fields in _SECTION.iter_unpack(table)]
        self._section_names = names

    def _require(self, size: int) -> None:
        if size > self._size:
            raise ValueError(f"is truncated or damaged: it has {self._size} bytes but needs {size}")

    def _read(self, offset: int, size: int) -> bytes:
        self._require(offset + size)
        self._file.seek(offset)
        return self._file.read(size)

    def contents(self, section: Section) -> bytes:
        return self._read(section.offset, section.size)

    def section_names(self) -> list[bytes]:
        names = self.contents(self.sections[self._section_names]) if self.sections else b""
        return [names[section.name : names.find(b"\0", section.name)] for section in self.sections]

    def defined_symbols(self, table_kind: int) -> Iterator[tuple[bytes, int, int]]:
        """The name, st_info and section index of each symbol that the file defines."""
        for table in self.sections:
            if table.kind != table_kind:
                continue
            if table.link >= len(self.sections) or table.size % _SYMBOL.size:
                raise ValueError("is damaged: its symbol table cannot be read")
            names = self.contents(self.sections[table.link])
            for name, info, section in _SYMBOL.iter_unpack(self.contents(table)):
                if section:
                    yield names[name : names.find(b"\0", name)], info, section


def _checksum(file: BinaryIO, length: int) -> int:
    file.seek(0)
    checksum = 0
    for start in range(0, length, _CHUNK):
        checksum = zlib.crc32(file.read(min(_CHUNK, length - start)), checksum)
    return checksum


def seal(path: str | os.PathLike[str]) -> None:
    """Append the file's length and checksum. Linkers and the loader ignore them."""
    with open(path, "r+b") as file:
        length = file.seek(0, os.SEEK_END)
        file.write(_SEAL.pack(_SEAL_MAGIC, length, _checksum(file, length)))


def _seal_holds(file: BinaryIO) -> bool | None:
    """None where there is no seal to go by: strip drops it and patchelf displaces it, both harmlessly."""
    length = file.seek(0, os.SEEK_END) - _SEAL.size
    if length < 0:
        return None
    file.seek(length)
    magic, sealed_length, checksum = _SEAL.unpack(file.read(_SEAL.size))
    if (magic, sealed_length) != (_SEAL_MAGIC, length):
        return None
    return bool(checksum == _checksum(file, length))


def is_intact(path: str | os.PathLike[str]) -> bool:
    """Whether the file exists and is exactly as it was sealed."""
    try:
        with open(path, "rb") as file:
            return bool(_seal_holds(file))
    except OSError:
        return False


def _inspect(file: BinaryIO) -> None:
    elf = Elf(file)
    if _seal_holds(file) is False:
        raise ValueError("is damaged: its checksum has changed since it was built. Build or copy it again")
    theirs, ours = _MACHINES.get(elf.machine, f"ELF machine {elf.machine}"), os.uname().machine
    if theirs != ours:
        raise ValueError(f"was built for another machine: it is for {theirs} and this is {ours}")
    if elf.kind != _SHARED_OBJECT:
        raise ValueError("is not a shared library, but an object file or a program. Link it with -shared")
    if all(name != _ENTRY_POINT for name, _, _ in elf.defined_symbols(_DYNAMIC_SYMBOLS)):
        raise ValueError(
            f"has no icffi description (it does not export {_ENTRY_POINT.decode()}). To get one, declare its "
            "kernels with ICFFI_KERNEL from <icffi.h>, then use `icffi build` or give your own compiler the "
            "folder icffi.get_include()"
        )


def check(path: str | os.PathLike[str]) -> None:
    """Raise LoadError unless the file is a whole icffi library for this machine. Runs none of its code."""
    name = os.fspath(path)
    if not os.path.isfile(name):  # also keeps a pipe from blocking the open
        raise LoadError(f"{name} {'is not a file' if os.path.exists(name) else 'does not exist'}")
    try:
        with open(name, "rb") as file:
            _inspect(file)
    except OSError as error:
        raise LoadError(f"{name} cannot be read: {error.strerror}") from None
    except ValueError as error:
        raise LoadError(f"{name} {error}") from None
