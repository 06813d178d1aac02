"""What a library says about itself, as Python values. docs/abi.md specifies the JSON that this reads."""

from __future__ import annotations

import json
import re
from collections import Counter
from typing import Any, NamedTuple

from icffi.abi import instances, shapes
from icffi.abi.dtypes import ELEMENTS
from icffi.abi.mirror import ABI_VERSION
from icffi.abi.parameter_text import parameter_names, unescape
from icffi.abi.signature import (
    KINDS,
    LAUNCH_KEYWORDS,
    MOST_DEPTH,
    MOST_PARAMETERS,
    Field,
    Parameter,
    Signature,
    Type,
    as_declared,
    free_name,
    python_name,
)
from icffi.errors import AbiError, LoadError

FORMAT = 2
MOST_ARGUMENT_BYTES = 1 << 20


class Template(NamedTuple):
    """A template of a __global__ function."""

    source_id: str
    fingerprint: str  # the same wherever one definition is included
    written_variable: str = ""  # a __device__ variable that it may write, or a constant that host code may


class Variable(NamedTuple):
    lookup: str  # what icffilib_inspect finds it by
    space: str  # "constant", "device" or "managed"
    type: Type


class Description:
    """A library's kernels by name. Their types are read on demand, so a large library loads quickly."""

    def __init__(self, text: bytes, origin: str) -> None:
        self.origin = origin
        self._kernels: dict[str, list[dict[str, Any]]] = {}
        self.overloads: dict[str, tuple[str, ...]] = {}
        self.absent: dict[str, str] = {}  # why each was left out of this build
        self.limits: dict[str, tuple[str, ...]] = {}  # the words of ICFFI_ONLY in each kernel's file
        # The same for every file that names a kernel, in this build or not, so that all builds agree on it.
        self.all_limits: dict[str, set[tuple[str, ...]]] = {}
        self.templates: dict[str, list[Template]] = {}  # one for each file that has it
        self.variables: dict[str, list[Variable]] = {}  # likewise
        try:
            self._read(json.loads(text.decode("utf-8", "replace")))
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError, _PastLimitError) as error:
            raise self._damaged(error) from error

    def _read(self, document: dict[str, Any]) -> None:
        if document["format"] > FORMAT:
            raise LoadError(
                f"{self.origin} describes itself in format {document['format']}, but this icffi reads only "
                f"up to format {FORMAT}: upgrade icffi, or rebuild the library with this one"
            )
        if document["abi"] != ABI_VERSION:
            raise AbiError(
                f"{self.origin} has ABI version {document['abi']}, but this icffi has {ABI_VERSION}"
            )
        self.target: str = document["target"]
        self.toolkit: int | None = document.get("toolkit")  # such as 13000
        lists = {entry["architectures"] for entry in document["entries"]}
        self.architectures = {number for each in lists for number in _capabilities(each)}  # of any file
        for name, entry in self._set_aside_bare(document["entries"]):
            only = entry["only"]
            if only:
                self.limits[name] = _words(only)
            elif entry["kind"] == "absent" and (quoted := re.search(r"ICFFI_ONLY\((.*?)\)", entry["text"])):
                only = quoted[1]
            self.all_limits.setdefault(name, set()).add(_words(only) if only else ())
            if entry["kind"] in ("kernel", "bare"):
                self._kernels.setdefault(name, []).append(entry)
            elif entry["kind"] == "overloads":
                self.overloads[name] = _words(entry["text"])
            else:
                self.absent[name] = entry["text"]
        # Another file may define what this one leaves out, as a portable twin does.
        for name in self.absent.keys() & (self._kernels.keys() | self.overloads.keys()):
            del self.absent[name]
        for name, members in self.overloads.items():
            if name in self._kernels:
                raise LoadError(f"{self.origin}: {name} names both a kernel and an overload set")
            if unknown := [each for each in members if each not in self._kernels and each not in self.absent]:
                raise LoadError(
                    f"{self.origin}: ICFFI_OVERLOADS({name}) lists {unknown[0]}, which is no kernel"
                )

    def _set_aside_bare(self, entries: list[dict[str, Any]]) -> list[tuple[str, dict[str, Any]]]:
        """Notes the templates and variables, and returns the other entries under their names in Python."""
        totals, seen = Counter(entry["name"] for entry in entries), Counter[str]()
        named = []
        bare: dict[str, dict[str, dict[str, Any]]] = {}  # by name and types
        repeated = set()
        for entry in entries:
            own = entry["name"]
            name = instances.canonical(unescape(own))
            if entry["kind"] in ("bare", "variable"):
                entry["lookup"] = f"{own}@{seen[own]}" if totals[own] > 1 else own
            seen[own] += 1
            if entry["kind"] == "template":
                self.templates.setdefault(name, []).append(Template(*entry["text"].split()))
            elif entry["kind"] == "variable":
                variable = Variable(entry["lookup"], entry["text"], _type(entry["types"][0], 1))
                self.variables.setdefault(name, []).append(variable)
            elif entry["kind"] == "bare":
                if bare.setdefault(name, {}).setdefault(json.dumps(entry["types"]), entry) is not entry:
                    repeated.add(name)
            else:
                named.append((name, entry))
        wrappers = {name for name, entry in named if entry["kind"] != "absent"}
        for name, forms in bare.items():
            if name in wrappers:
                continue
            # Each file that includes a template exports its instances.
            template, is_instance, _ = name.partition("<")
            if name in repeated and (not is_instance or self.is_defined_differently(template)):
                why = "several functions have that name and the same types: name each with ICFFI_EXPORT"
                named.append((name, next(iter(forms.values())) | {"kind": "absent", "text": why}))
            else:
                named += _with_overload_set(name, list(forms.values()), {*wrappers, *bare})
        return named

    def is_defined_differently(self, template: str) -> bool:
        """Whether two files each have their own template of that name."""
        definitions = self.templates.get(template, [])
        files, texts = {each.source_id for each in definitions}, {each.fingerprint for each in definitions}
        return len(files) * len(texts) != len(definitions)

    @property
    def has_wrappers(self) -> bool:
        return any(entries[0]["kind"] == "kernel" for entries in self._kernels.values())

    def lookup_name(self, name: str) -> str:
        """What icffilib_find and icffilib_run know a kernel by."""
        return str(self._kernels[name][0].get("lookup", name))

    @property
    def kernel_names(self) -> list[str]:
        """Sorted, without the overload sets."""
        return sorted(self._kernels)

    def signature(self, name: str) -> Signature:
        # A declaration has an entry too. The newest comes first, so a definition precedes its declaration.
        entries = self._kernels[name]
        if any(entry["types"] != entries[0]["types"] for entry in entries[1:]):
            lists = " and ".join(sorted({f"({entry['text']})" for entry in entries}))
            raise AbiError(f"{self.origin}: {name} is declared with different types in two files: {lists}")
        try:
            signature = _signature(name, min(entries, key=_omissions))
            shapes.check(signature)
            return signature
        except shapes.ShapeError as error:
            raise LoadError(f"{self.origin}: {name}, {error}") from error
        except _PastLimitError as error:
            raise LoadError(f"{self.origin}: {name} has {error}") from None
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise self._damaged(error) from error

    def _damaged(self, error: Exception) -> LoadError:
        return LoadError(
            f"{self.origin} has a damaged description ({type(error).__name__}: {error}): rebuild it"
        )


class _PastLimitError(Exception):
    pass


def _with_overload_set(
    name: str, entries: list[dict[str, Any]], taken: set[str]
) -> list[tuple[str, dict[str, Any]]]:
    """Bare kernels of one name are a set, whose members are named after their types, as a generic's are."""
    if len(entries) == 1:
        return [(name, entries[0])]
    members: dict[str, dict[str, Any]] = {}
    spelled = [" ".join(as_declared(_type(each, 1)) for each in entry["types"][1:-1]) for entry in entries]
    for types, entry in sorted(zip(spelled, entries, strict=True), key=lambda pair: pair[0]):
        words = re.findall(r"[^\W_]+", f"{name} {types}")
        members[free_name("_".join(words), {*taken, *members})] = entry
    whole = {"kind": "overloads", "text": ",".join(sorted(members)), "only": entries[0]["only"]}
    return [*members.items(), (name, whole)]


def _words(text: str) -> tuple[str, ...]:
    return tuple(unescape(word.strip()) for word in text.split(","))


def _capabilities(text: str) -> tuple[int, ...]:
    return tuple(int(word) // 10 for word in _words(text) if word)


def _omissions(entry: dict[str, Any]) -> tuple[bool, int]:
    """A declaration may leave out the defaults and the names."""
    has_defaults = any(each is not None for each in entry.get("defaults", ()))
    return not has_defaults, parameter_names(entry["text"]).count(None)


def _signature(name: str, entry: dict[str, Any]) -> Signature:
    described = entry["types"][1:]
    if len(described) > MOST_PARAMETERS:
        raise _PastLimitError(f"{len(described)} parameters, past the limit of {MOST_PARAMETERS}")
    types = [_type(each, 1) for each in described]
    if (size := sum(each.size for each in types)) > MOST_ARGUMENT_BYTES:
        raise _PastLimitError(f"{size} bytes of parameters, past the limit of {MOST_ARGUMENT_BYTES}")
    # A bare kernel's text has neither LaunchParams nor the last parameter, `threads`.
    added = ["threads"] if entry["kind"] == "bare" else []
    written = parameter_names(entry["text"])[0 if added else 1 :]
    if len(written) != len(types) - len(added):  # There is a pack, or a comparison hid a comma.
        written = [None] * (len(types) - len(added))
    names: list[str] = []
    for position, own in enumerate(written):
        spelled = python_name(own or f"arg{position}", (*LAUNCH_KEYWORDS, *added))
        while spelled in names or (spelled != own and spelled in written):
            spelled += "_"
        names.append(spelled)
    digits = entry["defaults"][1:] if "defaults" in entry else [None] * len(types)
    defaults = [_default_argument(*pair) for pair in zip(types, digits, strict=True)]
    parameters = tuple(map(Parameter, [*names, *added], types, defaults))
    architectures = _capabilities(entry["architectures"])
    return Signature(name, parameters, entry["text"], architectures, bool(entry.get("exported", 1)))


def _default_argument(type_: Type, digits: str | None) -> bytes | None:
    if digits is None or type_.kind == "result" or type_.is_new_array:
        return None
    if type_.kind == "str":
        return bytes.fromhex(digits)
    if len(digits) != 2 * type_.size:
        raise ValueError(f"a default of {len(digits) // 2} bytes for {type_}")
    default = bytes.fromhex(_without_padding(type_, digits).replace("-", "0"))
    # An empty one is what leaving out an Optional gives anyway.
    return None if type_.kind == "optional" and not default[type_.inner.size] else default


def _without_padding(type_: Type, digits: str) -> str:
    """A value's bytes in hex, with "--" for padding, which a compiler may or may not fill."""
    if type_.kind == "array":
        step = 2 * type_.inner.size
        return "".join(
            _without_padding(type_.inner, digits[at : at + step]) for at in range(0, len(digits), step)
        )
    if type_.kind in ("optional", "anywhere"):
        flag = 2 * type_.inner.size
        return (_without_padding(type_.inner, digits[:flag]) + digits[flag : flag + 2]).ljust(
            len(digits), "-"
        )
    kept = "" if type_.fields else digits
    for field in type_.fields:
        start = 2 * field.offset
        kept = kept.ljust(start, "-") + _without_padding(
            field.type, digits[start : start + 2 * field.type.size]
        )
    return kept.ljust(len(digits), "-")


def _field(member: dict[str, Any], defaults: str, depth: int) -> Field:
    offset, type_ = member["offset"], _type(member["type"], depth)
    digits = defaults[2 * offset : 2 * (offset + type_.size)]
    default = _without_padding(type_, digits) if digits.strip("-") else ""
    return Field(unescape(member["name"]), offset, type_, default)


def _type(node: dict[str, Any], depth: int) -> Type:
    if depth > MOST_DEPTH:
        raise _PastLimitError(f"a type nested deeper than the limit of {MOST_DEPTH}")
    kind, name = node["kind"], node.get("name", "")
    if kind not in KINDS or (kind == "scalar" and name not in ELEMENTS):
        raise _PastLimitError(
            f"a parameter of type {name or kind}, which this icffi does not know: upgrade icffi"
        )
    element = _type(node["element"], depth + 1) if "element" in node else None
    fields: list[Field] = []
    values: list[tuple[str, int]] = []
    for member in node.get("members", ()):
        if element is None:
            fields.append(_field(member, node.get("defaults", ""), depth + 1))
        else:  # Values travel as signed 64-bit numbers.
            value = member["value"] % 2**64 if element.name == "uint64_t" else member["value"]
            values.append((unescape(member["name"]), value))
    return Type(
        kind,
        node["size"],
        node["align"],
        unescape(name) if kind in ("scalar", "handle") else _without_namespaces(unescape(name)),
        node.get("access", ""),
        node.get("layout", ""),
        node.get("count", 0),
        element,
        tuple(sorted(fields, key=lambda field: field.offset)),
        tuple(sorted(values, key=lambda value: value[1])),
        node.get("defaults", ""),
        "by_address" in node,
        node.get("shape"),
        "variadic" in node,
    )


def _without_namespaces(name: str) -> str:
    """Compilers spell anonymous namespaces each in their own way, and nvcc differently in each build."""
    outer = name.partition("<")[0] if name.endswith(">") else name
    return name[len(outer) - len(outer.rpartition("::")[2]) :]
