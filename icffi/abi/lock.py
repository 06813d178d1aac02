"""The lock file: a record as JSON. docs/gate.md specifies it."""

from __future__ import annotations

import json
import os
import re
from collections import Counter
from typing import Any, TypeVar

from icffi.abi.compare import compare
from icffi.abi.description import Description
from icffi.abi.dtypes import ELEMENTS
from icffi.abi.mirror import ABI_VERSION
from icffi.abi.record import Entry, Enum, Named, Record, Slot, Struct, record_of
from icffi.abi.signature import MOST_DEPTH, MOST_PARAMETERS
from icffi.errors import AbiError, LoadError

FORMAT = 1
MOST_BYTES = 16 << 20

T = TypeVar("T")
_BUILT_IN = rf"(\w+<)*({'|'.join(ELEMENTS)}|void|LaunchParams|CUtensorMap)([,>\[].*)?"
_KIND_NAMES = {dict: "an object", list: "a list", str: "text", int: "an integer", bool: "true or false"}


def dumps(record: Record) -> str:
    """The text of a lock file, with one parameter, field or value to a line."""
    types: dict[str, dict[str, Any]] = {}
    keys: dict[Named, str] = {}

    def key_of(named: Named) -> str:
        if named not in keys:
            node = {key: value for key, value in vars(named).items() if value is not False}
            if isinstance(named, Struct):
                node["fields"] = [slot_node(field) for field in named.fields]
            key = named.name
            while types.setdefault(key, node) != node:  # Two namespaces or files may share a type's name.
                key += "_"
            keys[named] = key
        return keys[named]

    def slot_node(slot: Slot) -> dict[str, Any]:
        node = {**slot._asdict(), "uses": slot.uses and key_of(slot.uses)}
        return {key: value for key, value in node.items() if value not in (None, "")}

    kernels: dict[str, dict[str, Any]] = {}
    for name, entry in sorted(record.items()):
        kernels[name] = {"only": list(entry.only)} if entry.only else {}
        if entry.parameters is not None:
            kernels[name]["parameters"] = [slot_node(slot) for slot in entry.parameters]
        if entry.overloads is not None:
            kernels[name]["overloads"] = list(entry.overloads)
    document = {
        "format": FORMAT,
        "abi": ABI_VERSION,
        "kernels": kernels,
        "types": dict(sorted(types.items())),
    }
    return _indented(document, "\n") + "\n"


def _indented(value: object, newline: str) -> str:
    """Like json.dumps with an indent, but the items of a list take one line each."""
    if not value or not isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False)
    inner = f"{newline}  "
    if isinstance(value, list):
        return f"[{','.join(inner + json.dumps(item, ensure_ascii=False) for item in value)}{newline}]"
    lines = (f"{inner}{_indented(key, '')}: {_indented(item, inner)}" for key, item in value.items())
    return f"{{{','.join(lines)}{newline}}}"


def _typed(value: Any, kind: type[T], where: str) -> T:
    if type(value) is not kind:
        raise ValueError(f"{where} must be {_KIND_NAMES[kind]}, not {json.dumps(value):.60}")
    if kind is str and not (value and str(value).isprintable()):
        raise ValueError(f"{where} is {value!r:.60}, which is empty or not printable")
    return value


def _object(node: Any, where: str, required: dict[str, type], **optional: type) -> dict[str, Any]:
    kinds = required | optional
    for key, value in _typed(node, dict, where).items():
        if key not in kinds:
            raise ValueError(f"{where} has the unknown key {key!r:.60}")
        _typed(value, kinds[key], f"{where}.{key}")
    if missing := [key for key in required if key not in node]:
        raise ValueError(f"{where} lacks the key {missing[0]!r}")
    return dict(node)


def _once_each(names: list[str], where: str) -> None:
    if len(set(names)) < len(names):
        raise ValueError(f"{where} has {Counter(names).most_common(1)[0][0]!r:.60} twice")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    _once_each([_typed(key, str, "a key") for key, _ in pairs], "an object")
    return dict(pairs)


class _Reader:
    def __init__(self, types: dict[str, Any]) -> None:
        self._nodes = types
        self._types: dict[str, Named] = {}

    def entry(self, node: Any, where: str) -> Entry:
        node = _object(node, where, {}, only=list, parameters=list, overloads=list)
        if "parameters" in node and "overloads" in node:
            raise ValueError(f"{where} has both parameters and overloads")
        for key, items in node.items():
            if key != "parameters":
                node[key] = tuple(_typed(item, str, f"an item of {where}.{key}") for item in items)
            elif len(items) > MOST_PARAMETERS:
                raise ValueError(f"{where} has {len(items)} parameters, past the limit of {MOST_PARAMETERS}")
            else:
                node[key] = self._slots(items, f"{where}.{key}", 0)
        return Entry(**node)

    def _slots(self, nodes: list[Any], where: str, depth: int) -> tuple[Slot, ...]:
        slots = []
        for index, node in enumerate(nodes):
            place = f"{where}[{index}]"
            if depth:
                node = _object(node, place, {"name": str, "type": str, "offset": int}, uses=str, default=str)
            else:
                node = _object(node, place, {"name": str, "type": str}, uses=str)
            if not re.fullmatch("(?:[0-9a-f]{2}|--)*+", node.get("default", "")):
                raise ValueError(f"{place}.default must be bytes in hex")
            if "uses" in node:
                node["uses"] = self.named(node["uses"], place, depth + 1)
                if node["uses"].name not in node["type"]:
                    raise ValueError(f"{place} uses {node['uses'].name}, which is not in its type")
            elif not re.fullmatch(_BUILT_IN, node["type"]):  # A struct would go unchecked.
                raise ValueError(
                    f"{place} has the unknown type {node['type']!r:.60} and lacks the key 'uses'"
                )
            slots.append(Slot(**node))
        _once_each([slot.name for slot in slots], where)
        return tuple(slots)

    def named(self, key: str, user: str, depth: int) -> Named:
        if key not in self._nodes:
            raise ValueError(f"{user} uses {key!r:.60}, which is not among the types")
        if depth > MOST_DEPTH:
            raise ValueError(f"{user} holds itself, or is nested deeper than the limit of {MOST_DEPTH}")
        if key not in self._types:
            self._types[key] = self._named(self._nodes[key], f"types.{key}", depth)
        return self._types[key]

    def _named(self, node: Any, where: str, depth: int) -> Named:
        if "values" in _typed(node, dict, where):
            node = _object(node, where, {"name": str, "integer": str, "values": dict})
            for name, value in node["values"].items():
                _typed(value, int, f"{where}.values.{name}")
            return Enum(**node)
        required = {"name": str, "size": int, "align": int, "fields": list}
        node = _object(node, where, required, copy_constructor=bool)
        node["fields"] = self._slots(node["fields"], f"{where}.fields", depth)
        return Struct(**node)


def _parse(data: bytes) -> Record:
    if len(data) > MOST_BYTES:
        raise ValueError(f"it is larger than the limit of {MOST_BYTES >> 20} MiB")
    if re.search(rb"^<{7} ", data, re.MULTILINE):
        raise ValueError("it holds an unresolved merge conflict")
    document = _typed(json.loads(data, object_pairs_hook=_without_repeats), dict, "the file")
    version = document.get("format")
    if type(version) is int and version > FORMAT:
        raise ValueError(
            f"it has format {version}, and this icffi reads up to format {FORMAT}: upgrade icffi"
        )
    _object(document, "the file", {"format": int, "abi": int, "kernels": dict, "types": dict})
    if (version, document["abi"]) != (FORMAT, ABI_VERSION):
        raise ValueError(
            f"it has format {version} and ABI version {document['abi']}, not {FORMAT} and {ABI_VERSION}"
        )
    reader = _Reader(document["types"])
    record = {name: reader.entry(node, f"kernels.{name}") for name, node in document["kernels"].items()}
    for key in document["types"]:
        reader.named(key, "types", 1)
    return record


def loads(data: bytes, origin: str) -> Record:
    """Any bytes give either a record or a LoadError that names the cause."""
    try:
        return _parse(data)
    except json.JSONDecodeError as error:
        raise LoadError(f"{origin} is not a usable lock file: it is not JSON ({error})") from None
    except UnicodeDecodeError:
        raise LoadError(
            f"{origin} is not a usable lock file: it is not UTF-8 text; save it as that"
        ) from None
    except RecursionError:
        raise LoadError(f"{origin} is not a usable lock file: it is nested too deeply") from None
    except ValueError as error:
        raise LoadError(f"{origin} is not a usable lock file: {error}") from None


def read(path: str | os.PathLike[str]) -> Record:
    try:
        with open(path, "rb") as file:
            return loads(file.read(MOST_BYTES + 1), os.fspath(path))
    except OSError as error:
        raise LoadError(
            f"cannot read the lock file {path}: {error.strerror}. `icffi lock LIB -o FILE` writes one"
        ) from None


def updated(earlier: Record, description: Description) -> Record:
    """A library's record, keeping what an earlier one knew of the kernels that this build leaves out."""
    record = record_of(description, earlier)
    for name, entry in record.items():
        if name in earlier and entry.only and not entry.is_known:
            record[name] = earlier[name]._replace(only=entry.only)
    return record


def assert_compatible(description: Description, lock_path: str | os.PathLike[str]) -> None:
    """Raise AbiError with the breaking changes since a lock file, or LoadError if that is unusable."""
    locked = read(lock_path)
    changes = compare(locked, record_of(description, locked))
    if breaking := [each for each in changes if each.verdict == "breaking"]:
        lines = "".join(f"\n  {each.where}: {each.what}" for each in breaking)
        raise AbiError(
            f"{description.origin} breaks the ABI locked in {lock_path}:{lines}\n"
            "If that is meant, update the callers and run `icffi lock` again."
        )
