"""Where the compiler says that an object's variables and functions were defined, from its debug info."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple

from icffi.toolchain import process

_ENTRY = re.compile(
    r"^ <(\d+)><(\w+)>: Abbrev Number: \d+ \(DW_TAG_(\w+)\).*\n((?:    <.*\n)*)", re.MULTILINE
)
# readelf may put a value's form, and its offset in the string table, in brackets before it.
_FORM = r"(?:\([^()\n]*\):?\s+)*"
_ATTRIBUTE = re.compile(rf"DW_AT_(\w+)\s*: {_FORM}(.*)")
_FOLDER_ROW = re.compile(rf"^  (\d+)\t{_FORM}(.*)", re.MULTILINE)
_FILE_ROW = re.compile(rf"^  (\d+)\t(\d+)\t(?:\d+\t\d+\t)?{_FORM}(.*)", re.MULTILINE)
_NAMED_TYPES = ("structure_type", "class_type", "union_type", "enumeration_type")
_PARAMETERS = (
    "template_type_param",
    "template_value_param",
    "GNU_template_parameter_pack",
    "formal_parameter",
)
_STATIC_IN_FUNCTION = re.compile(r"_Z(?:G[VR])?Z+")


class Place(NamedTuple):
    file: str
    line: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(eq=False)
class _Entry:
    tag: str
    attributes: dict[str, str]
    parent: "_Entry | None"
    parameters: list["_Entry"] = field(default_factory=list)

    @property
    def qualified_name(self) -> str:
        name = self.attributes.get("name", "")
        return f"{self.parent.qualified_name}::{name}" if self.parent and self.parent.parent else name


def is_static_in_function(symbol: str) -> bool:
    """Also true of the guard variable that says whether such a static has been initialized."""
    return bool(_STATIC_IN_FUNCTION.match(symbol))


def _file_table(dump: str) -> dict[str, str]:
    def rows(title: str) -> str:
        return dump.partition(title)[2].partition("\n\n")[0]

    folders = dict(_FOLDER_ROW.findall(rows("The Directory Table")))
    files = _FILE_ROW.findall(rows("The File Name Table"))
    return {number: os.path.join(folders.get(folder, ""), name) for number, folder, name in files}


class DebugInfo:
    def __init__(self, object_file: Path) -> None:
        dump = process.run(["readelf", "--debug-dump=info,rawline", object_file], quiet=True)
        self._object_file = object_file
        self._files = _file_table(dump)
        self._real_path = cache(os.path.realpath)
        self._addresses = cache(self._read_addresses)
        self._by_offset: dict[int, _Entry] = {}
        self._by_symbol: dict[str, _Entry] = {}
        scopes: list[_Entry] = []
        for depth, offset, tag, text in _ENTRY.findall(dump):
            del scopes[int(depth) :]
            entry = _Entry(tag, dict(_ATTRIBUTE.findall(text)), scopes[-1] if scopes else None)
            if entry.parent and tag in _PARAMETERS:
                entry.parent.parameters.append(entry)
            scopes.append(entry)
            self._by_offset[int(offset, 16)] = entry
        for entry in self._by_offset.values():
            self._register(entry)

    def _follow(self, entry: _Entry, attribute: str) -> _Entry | None:
        offset = re.match(r"<0x(\w+)>", entry.attributes.get(attribute, ""))
        return self._by_offset.get(int(offset[1], 16)) if offset else None

    def _register(self, entry: _Entry) -> None:
        # A definition lists only what differs from its declaration.
        if declaration := self._follow(entry, "specification"):
            inherited = {key: value for key, value in declaration.attributes.items() if key != "declaration"}
            entry.attributes = inherited | entry.attributes
            entry.parent, entry.parameters = declaration.parent, entry.parameters + declaration.parameters
        name = entry.attributes.get("name")
        if name and "external" in entry.attributes:
            symbol = entry.attributes.get("linkage_name") or _mangled(name)
            if "declaration" not in entry.attributes or symbol not in self._by_symbol:
                self._by_symbol[symbol] = entry

    def _entry_of(self, symbol: str) -> _Entry | None:
        """For a static in a function, that is the function's."""
        if prefix := _STATIC_IN_FUNCTION.match(symbol):  # The function's mangled name ends at some E.
            names = [f"_Z{symbol[prefix.end() : end.start()]}" for end in re.finditer("E", symbol)]
        else:
            names = [symbol if symbol.startswith("_Z") else _mangled(symbol)]
        entry = next((self._by_symbol[name] for name in names if name in self._by_symbol), None)
        if entry is None and prefix:  # Clang leaves a function nameless if it has inlined all of it away.
            variable = re.sub("^_ZGV", "_Z", symbol)
            if offset := self._addresses().get(variable):
                return self._by_offset[max(start for start in self._by_offset if start < offset)]
        return entry

    def _read_addresses(self) -> dict[str, int]:
        """The offset at which the debug info holds each static's address."""
        dump = process.run(["readelf", "--relocs", "--wide", self._object_file], quiet=True)
        rows = dump.partition("'.rela.debug_info'")[2].partition("\n\n")[0]
        return {row[2]: int(row[1], 16) for row in re.finditer(r"^(\w+) .* (_ZZ\S+) \+ ", rows, re.MULTILINE)}

    def _parts(self, entry: _Entry) -> Iterator[_Entry | None]:
        """What makes up an entry's name: its scope, its parameters and their types."""
        if entry.tag in ("subprogram", "variable", *_NAMED_TYPES):
            yield entry.parent
        else:
            yield self._follow(entry, "type")
        yield from entry.parameters

    def places(self, symbol: str) -> dict[str, Place]:
        """By C++ name, where the symbol and the types in its name are defined. The symbol comes first."""
        first = self._entry_of(symbol)
        places, seen, waiting = {}, set(), [first]
        while waiting:
            if (entry := waiting.pop()) is None or entry in seen:
                continue
            seen.add(entry)
            waiting += self._parts(entry)
            attributes = entry.attributes
            file = self._files.get(attributes.get("decl_file", ""))
            is_defined = entry.tag in ("subprogram", *_NAMED_TYPES) and "declaration" not in attributes
            if file and "name" in attributes and (entry is first or is_defined):
                places[entry.qualified_name] = Place(self._real_path(file), attributes.get("decl_line", ""))
        return places


def _mangled(global_name: str) -> str:
    return f"_Z{len(os.fsencode(global_name))}{global_name}"
