"""The changes from one record to another. A change breaks if a caller in Python or C could notice."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from icffi.abi.dtypes import ELEMENTS
from icffi.abi.record import ARCHITECTURE_PREFIXES, Entry, Enum, Named, Record, Slot, Struct
from icffi.abi.rivals import may_take_calls

_ACCESS = re.compile(r"\b(In|Out|Overwrite)(?=<|Tensor<)")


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
    users: dict[tuple[Named, Named], list[str]] = {}
    gains: dict[str, set[str]] = {}  # for each kernel, the changes that let it accept more calls
    for name in sorted(old.keys() | new.keys()):
        if name not in old or name not in new:
            changes.append(_change(name in old, name, "removed" if name in old else "added"))
            continue
        own = list(_entry(name, old[name], new[name]))
        changes += own
        gains[name] = _gains(own, name)
        for pair in _types_reached(old[name].parameters or (), new[name].parameters or ()):
            users.setdefault(pair, []).append(name)
    for (before, after), names in users.items():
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
    """A member that is new, or that accepts more than it did, may win calls that went to another."""
    before, after = old[name].overloads or (), new[name].overloads or ()
    if after[: len(before)] != before:  # That is listed as breaking already.
        return
    for place, member in enumerate(after):
        for rival_place, rival in enumerate(before):
            if member in before and gains.get(member, set()) <= gains.get(rival, set()):
                continue
            ours, theirs = (new.get(each, Entry()).parameters for each in (member, rival))
            if ours is None or theirs is None:
                yield Change(
                    "unchecked", name, f"{member} may take calls from {rival}; check a build of both"
                )
            elif may_take_calls(ours, theirs, place < rival_place):
                yield _change(True, name, f"{member} may take over calls that went to {rival}")


def _entry(name: str, old: Entry, new: Entry) -> Iterator[Change]:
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
    elif old.parameters is not None and new.parameters is not None:
        yield from _slots(f"{name}, parameter ", old.parameters, new.parameters)
    elif old.overloads is not None and new.overloads is not None:
        yield from _overloads(name, old.overloads, new.overloads)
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


def _overloads(name: str, old: Sequence[str], new: Sequence[str]) -> Iterator[Change]:
    if old != new:  # The first of equally exact members is called, so their order matters.
        breaks = new[: len(old)] != old
        yield _change(breaks, name, f"its members were {', '.join(old)}, and are now {', '.join(new)}")


def _paired(old: Sequence[Slot], new: Sequence[Slot]) -> dict[int, int]:
    """The new position of each old slot: by name, or else the newcomer that stands in its place."""
    positions, old_names = {slot.name: at for at, slot in enumerate(new)}, {slot.name for slot in old}
    return {
        at: positions.get(slot.name, at)
        for at, slot in enumerate(old)
        if slot.name in positions or (at < len(new) and new[at].name not in old_names)
    }


def _types_reached(old: Sequence[Slot], new: Sequence[Slot]) -> Iterable[tuple[Named, Named]]:
    reached: dict[tuple[Named, Named], None] = {}
    waiting = [(old, new)]
    for olds, news in waiting:
        for was, now in _paired(olds, news).items():
            before, after = olds[was].uses, news[now].uses
            if before and after and before.name == after.name and (before, after) not in reached:
                reached[before, after] = None
                if isinstance(before, Struct) and isinstance(after, Struct):
                    waiting.append((before.fields, after.fields))
    return reached


def _slots(prefix: str, old: Sequence[Slot], new: Sequence[Slot]) -> Iterator[Change]:
    pairs = _paired(old, new)
    ranks = {position: rank for rank, position in enumerate(sorted(pairs.values()))}
    for at, slot in enumerate(old):
        if at not in pairs:
            yield _change(True, prefix + slot.name, "removed")
    for at, slot in enumerate(new):
        if at not in ranks:
            yield _change(True, prefix + slot.name, f"added, as {slot.type}")
    for rank, (was, now) in enumerate(pairs.items()):
        before, after, where = old[was], new[now], prefix + old[was].name
        if before.name != after.name:
            yield _change(True, where, f"renamed to {after.name}")
        if before.offset != after.offset:
            yield _change(True, where, f"moved from offset {before.offset} to {after.offset}")
        elif before.offset is None and ranks[now] != rank:
            yield _change(True, where, f"reordered from position {was + 1} to {now + 1}")
        if before.type != after.type:
            yield _retyped(where, before.type, after.type)
        elif before.default != after.default:
            yield _default(where, before, after)


def _retyped(where: str, old: str, new: str) -> Change:
    both = f"from {old} to {new}"
    if old.replace(", Rows>", ", Strided>") == new:  # The two share one layout.
        return _change(False, where, f"admits more views, {both}")
    if _ACCESS.sub("", old) != _ACCESS.sub("", new):
        return _change(True, where, f"retyped {both}")
    if "In" in _ACCESS.findall(old):
        return _change(True, where, f"made writable, {both}")
    if "In" in _ACCESS.findall(new):
        return _change(True, where, f"no longer written, {both}")
    return _change(True, where, f"treats what it held before differently, {both}")


def _default(where: str, old: Slot, new: Slot) -> Change:
    kept = len(new.default) >= len(old.default) and all(
        was in ("-", now) for was, now in zip(old.default, new.default, strict=False)
    )
    return _change(not kept, where, f"its default was {_shown(old)}, and is now {_shown(new)}")


def _shown(slot: Slot) -> str:
    element = ELEMENTS.get(slot.uses.integer if isinstance(slot.uses, Enum) else slot.type)
    if element and re.fullmatch(f"[0-9a-f]{{{2 * element.size}}}", slot.default):
        import numpy as np  # Slow to import, and most comparisons find no change.

        return ", ".join(map(str, np.frombuffer(bytes.fromhex(slot.default), element.dtype)))
    return f"bytes {slot.default:.64}" if slot.default else "none"


def _named(old: Named, new: Named) -> Iterator[Change]:
    if isinstance(old, Struct) and isinstance(new, Struct):
        if old.size != new.size:
            yield _change(True, f"struct {old.name}", f"resized from {old.size} to {new.size} bytes")
        if old.align != new.align:
            yield _change(True, f"struct {old.name}", f"realigned from {old.align} to {new.align} bytes")
        if old.copy_constructor != new.copy_constructor:
            verb = "gained" if new.copy_constructor else "lost"
            yield _change(
                True, f"struct {old.name}", f"{verb} a copy constructor, so C passes it differently"
            )
        yield from _slots(f"struct {old.name}, field ", old.fields, new.fields)
    elif isinstance(old, Enum) and isinstance(new, Enum):
        yield from _enum(old, new)
    else:
        yield _change(True, old.name, "changed between struct and enum")


def _enum(old: Enum, new: Enum) -> Iterator[Change]:
    if old.integer != new.integer:
        yield _change(True, f"enum {old.name}", f"retyped from {old.integer} to {new.integer}")
    added = {name: value for name, value in new.values.items() if name not in old.values}
    newcomers = {value: name for name, value in added.items()}
    for name, value in old.values.items():
        where = f"enum {old.name}, value {name}"
        if name in new.values:
            if new.values[name] != value:
                yield _change(True, where, f"changed from {value} to {new.values[name]}")
        elif successor := newcomers.pop(value, None):
            del added[successor]
            yield _change(True, where, f"renamed to {successor}")
        else:
            yield _change(True, where, "removed")
    for name, value in added.items():
        yield _change(False, f"enum {old.name}, value {name}", f"added, as {value}")
