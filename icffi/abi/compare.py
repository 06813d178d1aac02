"""The changes from one record to another. A change breaks if a caller in Python or C could notice."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, TypeAlias

from icffi.abi.record import ARCHITECTURE_PREFIXES, Callee, Record
from icffi.abi.rivals import may_take_calls
from icffi.abi.shape_changes import ArrayPair, ShapeComparison, shape_of
from icffi.abi.signature import Field, Parameter, Signature, Type, default_text

Slot: TypeAlias = Parameter | Field


class Change(NamedTuple):
    verdict: Literal["breaking", "compatible", "unchecked"]
    where: str
    what: str

    def __str__(self) -> str:
        return f"{self.verdict}: {self.where}: {self.what}"


def _change(breaks: bool, where: str, what: str) -> Change:
    return Change("breaking" if breaks else "compatible", where, what)


def compare(old: Record, new: Record) -> list[Change]:
    """Breaking changes come first. A change to a struct or an enum is listed once, however many use it."""
    changes: list[Change] = []
    users: dict[tuple[int, int], tuple[Type, Type, list[str]]] = {}
    gains: dict[str, set[str]] = {}  # for each kernel, the changes that let it accept more calls
    for name in sorted(old.keys() | new.keys()):
        if name not in old or name not in new:
            changes.append(_change(name in old, name, "removed" if name in old else "added"))
            continue
        own = list(_entry(name, old[name], new[name], new))
        changes += own
        gains[name] = _gains(own, name)
        for key, (before, after) in _types_reached(old[name].signature, new[name].signature).items():
            users.setdefault(key, (before, after, []))[2].append(name)
    for before, after, names in users.values():
        used = f"used by {names[0]}" + (f" and {len(names) - 1} more" if names[1:] else "")
        shared = list(_named(before, after))
        changes += (each._replace(what=f"{each.what} ({used})") for each in shared)
        for name in names:
            gains[name] |= _gains(shared)
    for name in gains:
        changes += _takeovers(name, old, new, gains)
    return sorted(changes, key=lambda change: change.verdict)


def _gains(changes: Sequence[Change], kernel: str = "") -> set[str]:
    """Without the kernel's name, so that two that changed alike compare equal."""
    return {each.where.removeprefix(kernel) + each.what for each in changes if each.verdict == "compatible"}


def _takeovers(name: str, old: Record, new: Record, gains: dict[str, set[str]]) -> Iterator[Change]:
    """A member that is new, has moved up or accepts more than it did may win calls that went to another."""
    before, after = old[name].overloads or (), new[name].overloads or ()
    if not _keeps_members(before, after, new):  # That is listed as breaking already.
        return
    old_places, places = ({member: at for at, member in enumerate(each)} for each in (before, after))
    for member in places:
        for rival in old_places:
            comes_first = places[member] < places[rival]
            if member in old_places:
                has_overtaken = comes_first and old_places[member] > old_places[rival]
                if not has_overtaken and gains.get(member, set()) <= gains.get(rival, set()):
                    continue
            ours, theirs = (new.get(each, Callee()).signature for each in (member, rival))
            if ours is None or theirs is None:
                yield Change(
                    "unchecked", name, f"{member} may take calls from {rival}; check a build of both"
                )
            elif may_take_calls(ours, theirs, comes_first):
                yield _change(True, name, f"{member} may take over calls that went to {rival}")


def _entry(name: str, old: Callee, new: Callee, record: Record) -> Iterator[Change]:
    was, now = ", ".join(old.only) or "every target", ", ".join(new.only) or "every target"
    if was != now:
        kept = not new.only or (old.only and all(_is_covered(word, new.only) for word in old.only))
        yield _change(not kept, name, f"was built for {was}, and is now built for {now}")
    if not new.is_known:
        if old.is_known and not new.only:
            yield _change(True, name, "is left out of this build, though no ICFFI_ONLY limits it")
        else:
            yield Change("unchecked", name, f"is left out of this build; check a build for {now}")
    elif not old.is_known:
        yield Change("unchecked", name, "was left out of the locked build; lock this build to record it")
    elif old.signature is not None and new.signature is not None:
        yield from _kernel(name, old.signature, new.signature)
    elif old.overloads is not None and new.overloads is not None:
        yield from _overloads(name, old.overloads, new.overloads, record)
    else:
        kinds = ("a kernel", "an overload set")[:: 1 if new.overloads else -1]
        yield _change(True, name, f"was {kinds[0]}, and is now {kinds[1]}")


def _is_covered(word: str, words: Sequence[str]) -> bool:
    """Whether every build that one word of ICFFI_ONLY admits is admitted by some words."""
    if word in words or any(t in words and word.startswith(p) for t, p in ARCHITECTURE_PREFIXES.items()):
        return True
    needed = re.fullmatch(r"sm_([0-9]{2,3})[af]?", word)
    floors = [int(each[3:]) for each in words if re.fullmatch(r"sm_[0-9]{2,3}", each)]
    return bool(needed and floors and min(floors) <= int(needed[1]))


def _keeps_members(old: Sequence[str], new: Sequence[str], record: Record) -> bool:
    """The first of equally exact members is called, so their order matters.

    But a generic lists its combinations in an order of its own, so its members are judged pair by pair.
    """
    signatures = (record.get(member, Callee()).signature for member in new)
    is_generic = all(each is not None and not each.is_exported for each in signatures)
    return set(old) <= set(new) if is_generic else new[: len(old)] == old


def _overloads(name: str, old: Sequence[str], new: Sequence[str], record: Record) -> Iterator[Change]:
    if old != new:
        breaks = not _keeps_members(old, new, record)
        yield _change(breaks, name, f"its members were {', '.join(old)}, and are now {', '.join(new)}")


def _kernel(name: str, old: Signature, new: Signature) -> Iterator[Change]:
    if old.is_exported != new.is_exported:
        yield _change(old.is_exported, name, f"{'lost' if old.is_exported else 'gained'} its symbol for C")
    yield from _slots(f"{name}, parameter ", old.parameters, new.parameters, old.omissible, new.omissible)
    yield from _shapes(name, list(_arrays_reached(old, new)))


def _paired(old: Sequence[Slot], new: Sequence[Slot]) -> dict[int, int]:
    """The new position of each old slot: by name, or else the newcomer that stands in its place."""
    positions, old_names = {slot.name: at for at, slot in enumerate(new)}, {slot.name for slot in old}
    return {
        at: positions.get(slot.name, at)
        for at, slot in enumerate(old)
        if slot.name in positions or (at < len(new) and new[at].name not in old_names)
    }


def _slots_reached(old: Signature, new: Signature, visits: int) -> Iterator[tuple[str, Type, Type]]:
    """The paired parameters and fields at any depth. A pair of structs is entered at most `visits` times."""
    entered = Counter[tuple[int, int]]()
    waiting: list[tuple[str, Sequence[Slot], Sequence[Slot]]] = [("", old.parameters, new.parameters)]
    for prefix, olds, news in waiting:
        for was, now in _paired(olds, news).items():
            before, after = olds[was].type, news[now].type
            is_several = any(layer.kind in ("list", "array") for layer in before.layers())
            for _ in range(visits if is_several else 1):
                yield prefix + olds[was].name, before, after
                if (one := before.named) and (other := after.named) and one.name == other.name:
                    entered[id(one), id(other)] += 1
                    if entered[id(one), id(other)] <= visits:
                        waiting.append((f"{prefix}{olds[was].name}.", one.fields, other.fields))


def _types_reached(old: Signature | None, new: Signature | None) -> dict[tuple[int, int], tuple[Type, Type]]:
    pairs = [(one.named, other.named) for _, one, other in _slots_reached(old, new, 1)] if old and new else []
    return {
        (id(one), id(other)): (one, other) for one, other in pairs if one and other and one.name == other.name
    }


def _arrays_reached(old: Signature, new: Signature) -> Iterator[ArrayPair]:
    """Two of whatever repeats are enough to show which sizes they must share."""
    for label, *types in _slots_reached(old, new, 2):
        one, other = (
            next((each for each in type_.layers() if each.kind == "tensor"), None) for type_ in types
        )
        if one and other and not (one.is_sized_by_wrapper or other.is_sized_by_wrapper):
            kinds = {(each.length, each.is_variadic, each.is_new_array) for each in (one, other)}
            if len(kinds) == 1:  # Otherwise it is listed as retyped.
                yield ArrayPair(label, one, other)


def _shapes(name: str, pairs: Sequence[ArrayPair]) -> Iterator[Change]:
    changed = {each.label: each for each in pairs if shape_of(each.old) != shape_of(each.new)}.values()
    if not changed:
        return
    was = ", ".join(f'{each.label} "{shape_of(each.old)}"' for each in changed)
    now = ", ".join(f'{each.label} "{shape_of(each.new)}"' for each in changed)
    comparison = ShapeComparison(pairs)
    if not comparison.admits_all:
        yield _change(True, name, f"may refuse shapes that it took, from {was} to {now}")
        return
    if not ShapeComparison([each.swapped() for each in pairs]).admits_all:
        yield _change(False, name, f"admits more shapes, from {was} to {now}")
    for pair in pairs:
        if pair.old.is_new_array and not comparison.keeps_result(pair):
            yield _change(
                True, f"{name}, parameter {pair.label}", f"may have another shape, from {was} to {now}"
            )


def _slots(
    prefix: str,
    old: Sequence[Slot],
    new: Sequence[Slot],
    was_omissible: frozenset[str] = frozenset(),
    is_omissible: frozenset[str] = frozenset(),
) -> Iterator[Change]:
    pairs = _paired(old, new)
    ranks = {position: rank for rank, position in enumerate(sorted(pairs.values()))}
    for at, slot in enumerate(old):
        if at not in pairs:
            yield _change(True, prefix + slot.name, "removed")
    for at, slot in enumerate(new):
        if at not in ranks:
            note = "; Python may leave it out, but C must pass it" if slot.name in is_omissible else ""
            yield _change(True, prefix + slot.name, f"added, as {slot.type}{note}")
    for rank, (was, now) in enumerate(pairs.items()):
        before, after, where = old[was], new[now], prefix + old[was].name
        if before.name != after.name:
            yield _change(True, where, f"renamed to {after.name}")
        if isinstance(before, Field) and isinstance(after, Field):
            if before.offset != after.offset:
                yield _change(True, where, f"moved from offset {before.offset} to {after.offset}")
        elif ranks[now] != rank:
            yield _change(True, where, f"reordered from position {was + 1} to {now + 1}")
        if retyped := _retyped(where, before.type, after.type):
            yield retyped
        if not retyped or retyped.verdict == "compatible":
            yield from _default(where, before, after, before.name in was_omissible)


def _outline(type_: Type) -> list[Type]:
    """Its layers, less what is compared elsewhere: shapes, and all of a struct or an enum but its name."""
    return [
        Type("named", 0, 0, layer.name)
        if layer.kind in ("struct", "enum")
        else layer._replace(element=None, shape="" if layer.is_sized_by_wrapper else None)
        for layer in type_.layers()
    ]


def _retyped(where: str, old: Type, new: Type) -> Change | None:
    before, after, both = _outline(old), _outline(new), f"from {old} to {new}"
    if before == after:
        return None
    if [each._replace(layout="strided") if each.layout == "rows" else each for each in before] == after:
        return _change(False, where, f"admits more views, {both}")  # The two share one layout.
    if [each._replace(access="") for each in before] != [each._replace(access="") for each in after]:
        return _change(True, where, f"retyped {both}")
    if old.is_new_array or new.is_new_array:
        return _change(True, where, f"{'no longer' if old.is_new_array else 'now'} returned, {both}")
    if any(each.access == "in" for each in before):
        return _change(True, where, f"made writable, {both}")
    if any(each.access == "in" for each in after):
        return _change(True, where, f"no longer written, {both}")
    return _change(True, where, f"treats what it held before differently, {both}")


def _default(where: str, old: Slot, new: Slot, was_omissible: bool) -> Iterator[Change]:
    if old.default == new.default:
        return
    if isinstance(old, Field) and isinstance(new, Field):  # A struct's default may gain bytes.
        kept = len(new.default) >= len(old.default) and all(
            was in ("-", now) for was, now in zip(old.default, new.default, strict=False)
        )
    else:
        kept = not was_omissible
    yield _change(not kept, where, f"its default was {default_text(old)}, and is now {default_text(new)}")


def _named(old: Type, new: Type) -> Iterator[Change]:
    if old.kind != new.kind:
        yield _change(True, old.name, "changed between struct and enum")
    elif old.kind == "enum":
        yield from _enum(old, new)
    else:
        where = f"struct {old.name}"
        if old.size != new.size:
            yield _change(True, where, f"resized from {old.size} to {new.size} bytes")
        if old.align != new.align:
            yield _change(True, where, f"realigned from {old.align} to {new.align} bytes")
        if old.by_address != new.by_address:
            verb = "gained" if new.by_address else "lost"
            yield _change(True, where, f"{verb} a copy constructor, so C passes it differently")
        yield from _slots(f"{where}, field ", old.fields, new.fields)


def _enum(old: Type, new: Type) -> Iterator[Change]:
    if old.inner != new.inner:
        yield _change(True, f"enum {old.name}", f"retyped from {old.inner} to {new.inner}")
    before, after = dict(old.values), dict(new.values)
    added = {name: value for name, value in after.items() if name not in before}
    newcomers = {value: name for name, value in added.items()}
    for name, value in before.items():
        where = f"enum {old.name}, value {name}"
        if name in after:
            if after[name] != value:
                yield _change(True, where, f"changed from {value} to {after[name]}")
        elif successor := newcomers.pop(value, None):
            del added[successor]
            yield _change(True, where, f"renamed to {successor}")
        else:
            yield _change(True, where, "removed")
    for name, value in added.items():
        yield _change(False, f"enum {old.name}, value {name}", f"added, as {value}")
