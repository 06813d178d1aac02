"""The lock file: a record as JSON. docs/gate.md specifies it."""

from __future__ import annotations

import json
import os
import re
from collections import Counter
from typing import Any, TypeVar

from icffi.abi.compare import compare
from icffi.abi.description import Description
from icffi.abi.mirror import ABI_VERSION
from icffi.abi.record import Callee, Record, record_of
from icffi.abi.signature import MOST_DEPTH, MOST_PARAMETERS, Field, Parameter, Signature, Type
from icffi.abi.type_text import read_type
from icffi.errors import AbiError, LoadError

FORMAT = 2
MOST_BYTES = 16 << 20

T = TypeVar("T")
_KIND_NAMES = {dict: "an object", list: "a list", str: "text", int: "an integer", bool: "true or false"}


class _Writer:
    def __init__(self) -> None:
        self.types: dict[str, dict[str, Any]] = {}
        self.format = 1  # the oldest that can hold what is written, so that an older icffi can read it
        self._keys: dict[int, str] = {}

    def entry(self, entry: Callee) -> dict[str, Any]:
        node: dict[str, Any] = {"only": list(entry.only)} if entry.only else {}
        if entry.signature is not None:
            if not entry.signature.is_exported:
                node["exported"], self.format = False, 2
            node["parameters"] = list(map(self._parameter, entry.signature.parameters))
        if entry.overloads is not None:
            node["overloads"] = list(entry.overloads)
        return node

    def _slot(self, name: str, type_: Type) -> dict[str, Any]:
        for layer in type_.layers():
            if (
                layer.kind in ("handle", "str", "anywhere", "threads")
                or layer.shape is not None
                or layer.is_new_array
            ):
                self.format = 2
        return {"name": name, "type": str(type_)} | ({"uses": self._key(type_.named)} if type_.named else {})

    def _parameter(self, parameter: Parameter) -> dict[str, Any]:
        node = self._slot(parameter.name, parameter.type)
        if parameter.default is not None:
            node["default"], self.format = parameter.default.hex(), 2
        return node

    def _field(self, field: Field) -> dict[str, Any]:
        node = self._slot(field.name, field.type) | {"offset": field.offset}
        return node | ({"default": field.default} if field.default else {})

    def _key(self, named: Type) -> str:
        if id(named) not in self._keys:
            node: dict[str, Any] = {"name": named.name}
            if named.kind == "enum":
                node |= {"integer": str(named.inner), "values": dict(named.values)}
            else:
                node |= {
                    "size": named.size,
                    "align": named.align,
                    "fields": list(map(self._field, named.fields)),
                }
                node |= {"copy_constructor": True} if named.by_address else {}
            key = named.name
            while self.types.setdefault(key, node) != node:  # Two namespaces or files may share a name.
                key += "_"
            self._keys[id(named)] = key
        return self._keys[id(named)]


def dumps(record: Record) -> str:
    """The text of a lock file, with one parameter, field or value to a line."""
    writer = _Writer()
    kernels = {name: writer.entry(record[name]) for name in sorted(record)}
    types = dict(sorted(writer.types.items()))
    document = {"format": writer.format, "abi": ABI_VERSION, "kernels": kernels, "types": types}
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


def _type(text: str, named: Type | None, where: str) -> Type:
    try:
        type_ = read_type(text, named)
    except ValueError as error:
        raise ValueError(f"{where} {error}") from None
    if named and type_.named is not named:
        raise ValueError(f"{where} uses {named.name}, which is not in its type")
    return type_


class _Reader:
    def __init__(self, types: dict[str, Any]) -> None:
        self._nodes = types
        self._types: dict[str, Type] = {}

    def entry(self, name: str, node: Any) -> Callee:
        where = f"kernels.{name}"
        node = _object(node, where, {}, only=list, exported=bool, parameters=list, overloads=list)
        if "parameters" in node and "overloads" in node:
            raise ValueError(f"{where} has both parameters and overloads")
        only, overloads = (
            tuple(_typed(item, str, f"an item of {where}.{key}") for item in node.get(key, ()))
            for key in ("only", "overloads")
        )
        if "parameters" not in node:
            return Callee(only, None, overloads if "overloads" in node else None)
        if (count := len(node["parameters"])) > MOST_PARAMETERS:
            raise ValueError(f"{where} has {count} parameters, past the limit of {MOST_PARAMETERS}")
        parameters = tuple(
            Parameter(
                slot["name"], type_, None if digits is None else bytes.fromhex(digits.replace("-", "0"))
            )
            for slot, type_, digits in self._slots(node["parameters"], f"{where}.parameters", 0)
        )
        return Callee(only, Signature(name, parameters, is_exported=node.get("exported", True)))

    def _slots(
        self, nodes: list[Any], where: str, depth: int
    ) -> list[tuple[dict[str, Any], Type, str | None]]:
        """Each parameter's or field's object, type and default."""
        slots = []
        required: dict[str, type] = {"name": str, "type": str, **({"offset": int} if depth else {})}
        for index, node in enumerate(nodes):
            place = f"{where}[{index}]"
            digits = _typed(node, dict, place).get("default")  # A Str's may be empty, as no other text may.
            if "default" in node and not re.fullmatch(
                "(?:[0-9a-f]{2}|--)*+", digits if type(digits) is str else "?"
            ):
                raise ValueError(f"{place}.default must be bytes in hex")
            node.pop("default", None)
            _object(node, place, required, uses=str)
            named = self.named(node["uses"], place, depth + 1) if "uses" in node else None
            slots.append((node, _type(node["type"], named, place), digits))
        _once_each([node["name"] for node in nodes], where)
        return slots

    def named(self, key: str, user: str, depth: int) -> Type:
        if key not in self._nodes:
            raise ValueError(f"{user} uses {key!r:.60}, which is not among the types")
        if depth > MOST_DEPTH:
            raise ValueError(f"{user} holds itself, or is nested deeper than the limit of {MOST_DEPTH}")
        if key not in self._types:
            self._types[key] = self._named(self._nodes[key], f"types.{key}", depth)
        return self._types[key]

    def _named(self, node: Any, where: str, depth: int) -> Type:
        if "values" in _typed(node, dict, where):
            node = _object(node, where, {"name": str, "integer": str, "values": dict})
            for name, value in node["values"].items():
                _typed(value, int, f"{where}.values.{name}")
            integer = _type(node["integer"], None, f"{where}.integer")
            return Type("enum", 0, 0, node["name"], element=integer, values=tuple(node["values"].items()))
        required = {"name": str, "size": int, "align": int, "fields": list}
        node = _object(node, where, required, copy_constructor=bool)
        fields = tuple(
            Field(slot["name"], slot["offset"], type_, digits or "")
            for slot, type_, digits in self._slots(node["fields"], f"{where}.fields", depth)
        )
        by_address = node.get("copy_constructor", False)
        return Type("struct", node["size"], node["align"], node["name"], fields=fields, by_address=by_address)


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
    if document["format"] < 1:
        raise ValueError(f"it has format {version}, which no icffi writes")
    if document["abi"] != ABI_VERSION:
        raise ValueError(f"it has ABI version {document['abi']}, not {ABI_VERSION}")
    reader = _Reader(document["types"])
    record = {name: reader.entry(name, node) for name, node in document["kernels"].items()}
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
