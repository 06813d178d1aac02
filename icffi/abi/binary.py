"""Checks on a library's file, since dlopen crashes on a damaged one and runs the code of any other."""

import os
import re
import struct
import zlib
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from icffi.errors import LoadError

ELF_MAGIC = b"\x7fELF"
_ENTRY_POINT = b"icffilib_describe"
_MACHINES = {62: "x86_64", 183: "aarch64", 21: "ppc64le"}
_SHARED_OBJECT = 3
_PROGRAM_DATA, SYMBOL_TABLE, _DYNAMIC_SYMBOLS = 1, 2, 11
_LOADED = 0x2
_NEEDED, _RUN_PATH_TAGS = 1, (15, 29)

_HEADER = struct.Struct("<4xBB10xHH12xQQ8xH2xHH")
_SEGMENT = struct.Struct("<8xQ16xQ16x")  # offset and size in the file
_SECTION = struct.Struct("<IIQ8xQQI20x")
_SYMBOL = struct.Struct("<IBxH16x")
_SEAL = struct.Struct("<8sQI")  # magic, then the length and CRC-32 of all that comes before it
_SEAL_MAGIC = b"icffiend"
_CHUNK = 1 << 18
# Both a section's place in the table and its offset change when a tool rewrites the file, so go by names.
_CHECKSUMS = b".icffi_checksums"  # a section with a line for each other one: its CRC-32 in hex, and its name
_EDITABLE = (b".dynamic", b".dynstr", b".gnu.version")  # what patchelf changes without moving anything
_CONDA_PREFIX = b"_placehold"  # in a path that conda replaces when it installs the package
_WHOLE_SECTION = struct.Struct("<IIQQQQIIQQ")
_SECTIONS_AT, _SECTION_COUNT_AT = 0x28, 0x3C  # in the ELF header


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
        self._section_table, self._section_names = table, names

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
        if self.sections and self._section_names >= len(self.sections):
            raise ValueError("is damaged: its section names cannot be read")
        names = self.contents(self.sections[self._section_names]) if self.sections else b""
        return [names[section.name : names.find(b"\0", section.name)] for section in self.sections]

    def sections_by_name(self) -> dict[bytes, Section]:
        return dict(zip(self.section_names(), self.sections, strict=True))

    def append_section(self, name: bytes, contents: bytes) -> None:
        """Writes the section, and then new copies of the two tables that must list it, at the file's end."""
        headers = [list(header) for header in _WHOLE_SECTION.iter_unpack(self._section_table)]
        names = self.contents(self.sections[self._section_names])
        headers.append([len(names), _PROGRAM_DATA, 0, 0, self._size, len(contents), 0, 0, 1, 0])
        names += name + b"\0"
        headers[self._section_names][4:6] = self._size + len(contents), len(names)
        self._file.seek(self._size)
        self._file.write(contents + names + bytes(-(self._size + len(contents) + len(names)) % 8))
        table_at = self._file.tell()
        self._file.write(b"".join(_WHOLE_SECTION.pack(*header) for header in headers))
        self._file.seek(_SECTIONS_AT)
        self._file.write(table_at.to_bytes(8, "little"))
        self._file.seek(_SECTION_COUNT_AT)
        self._file.write(len(headers).to_bytes(2, "little"))

    def symbols(self, table_kind: int) -> Iterator[tuple[bytes, int, int]]:
        """The name, st_info and section index of each symbol. The index is 0 for one that is not defined."""
        for table in self.sections:
            if table.kind != table_kind:
                continue
            if table.link >= len(self.sections) or table.size % _SYMBOL.size:
                raise ValueError("is damaged: its symbol table cannot be read")
            names = self.contents(self.sections[table.link])
            for name, info, section in _SYMBOL.iter_unpack(self.contents(table)):
                yield names[name : names.find(b"\0", name)], info, section

    def defined_symbols(self, table_kind: int) -> Iterator[tuple[bytes, int, int]]:
        return (symbol for symbol in self.symbols(table_kind) if symbol[2])


def _checksum(file: BinaryIO, length: int) -> int:
    file.seek(0)
    checksum = 0
    for start in range(0, length, _CHUNK):
        checksum = zlib.crc32(file.read(min(_CHUNK, length - start)), checksum)
    return checksum


def _section_checksums(elf: Elf) -> Iterator[bytes]:
    for name, section in elf.sections_by_name().items():
        is_code_or_data = section.kind == _PROGRAM_DATA and section.flags & _LOADED
        if (is_code_or_data or name in _EDITABLE) and _CONDA_PREFIX not in (
            contents := elf.contents(section)
        ):
            yield b"%08x %s\n" % (zlib.crc32(contents), name)


def seal(path: str | os.PathLike[str]) -> None:
    """Append the file's length and checksum. Linkers and the loader ignore them.

    A library also gets a checksum for each section of code or data, which outlasts strip and patchelf.
    """
    with open(path, "r+b") as file:
        if (elf := Elf(file)).kind == _SHARED_OBJECT:
            elf.append_section(_CHECKSUMS, b"".join(_section_checksums(elf)))
        length = file.seek(0, os.SEEK_END)
        file.write(_SEAL.pack(_SEAL_MAGIC, length, _checksum(file, length)))


def _seal_holds(file: BinaryIO) -> bool | None:
    """None where there is no seal to go by: strip drops it, and patchelf often displaces it."""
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


def _changed_sections(elf: Elf, sections: dict[bytes, Section]) -> set[bytes]:
    changed = set()
    for line in elf.contents(sections[_CHECKSUMS]).splitlines():
        checksum, _, name = line.partition(b" ")
        if name not in sections or checksum != b"%08x" % zlib.crc32(elf.contents(sections[name])):
            changed.add(name)
    return changed


def _may_have_been_patched(elf: Elf, sections: dict[bytes, Section]) -> bool:
    """For a library with only a seal: whether it has a run path, or shows that an entry was removed."""
    if b".dynamic" not in sections or b".dynstr" not in sections or sections[b".dynamic"].size % 16:
        return False
    entries = list(struct.iter_unpack("<QQ", elf.contents(sections[b".dynamic"])))
    strings = elf.contents(sections[b".dynstr"])
    needed = {value for tag, value in entries if tag == _NEEDED}
    leftovers = (each.start(1) for each in re.finditer(rb"\0([^\0]*(?:/|\$ORIGIN|\.so\b)[^\0]*)", strings))
    return any(tag in _RUN_PATH_TAGS for tag, _ in entries) or not needed.issuperset(leftovers)


def _is_damaged(file: BinaryIO, elf: Elf) -> bool:
    holds = _seal_holds(file)
    if holds:
        return False
    sections = elf.sections_by_name()
    if _CHECKSUMS not in sections:  # built by other means, or by an icffi that wrote only the seal
        return holds is False and not _may_have_been_patched(elf, sections)
    changed = _changed_sections(elf, sections)
    # A seal that is in its place and broken is excused only by an edit of the kind that patchelf makes.
    return not changed.issubset(_EDITABLE) or (holds is False and not changed)


def _inspect(file: BinaryIO) -> None:
    elf = Elf(file)
    if _is_damaged(file, elf):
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
