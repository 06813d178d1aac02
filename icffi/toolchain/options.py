"""What to build and how: the keywords of `build` and `load`, and icffi.toml."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, TypedDict

from icffi.errors import ArgumentValueError, BuildError
from icffi.paths import INCLUDE
from icffi.toolchain.compiler import TARGETS, Settings
from icffi.toolchain.forks import importing
from icffi.toolchain.sources import CONFIG_NAME, Configs, is_source, sources_and_config

StrPath: TypeAlias = str | os.PathLike[str]
Source: TypeAlias = StrPath | Sequence[StrPath]
TargetChoice: TypeAlias = Callable[[str | None, str | None], str]  # from the keyword's and icffi.toml's

CONFIG_LIMIT = 1 << 20  # bytes
ARCHITECTURE = r"sm_[1-9][0-9]{1,2}[af]?|gfx[0-9a-f]+(:\w+[+-])*"
_RELATIVE_FOLDER = r"""^(?:-L|-isystem|--(?:include-path|system-include|library-path))[=\n]?([^-/="'\n].*)"""


class BuildOptions(TypedDict, total=False):
    """The keywords of a build. None leaves a choice to icffi.toml. See docs/building.md."""

    target: str | None
    arch: str | Sequence[str] | None
    defines: Mapping[str, str | int | float | None] | Sequence[str] | None
    flags: Sequence[str] | None
    rdc: bool | None
    debug: bool | None
    include: Source | None
    link: Source | None
    link_dirs: Source | None
    instantiate: str | Sequence[str] | None


class Request(NamedTuple):
    sources: tuple[str, ...]
    target: str
    settings: Settings
    # A folder's C and C++ files. Many are programs or bindings of their own, so they are compiled only if the
    # sources do not link without them.
    spare: tuple[str, ...] = ()
    # For a library that holds only further template instances: the id of their source, and their names.
    instances: tuple[str, tuple[str, ...]] = ("", ())


def suggest(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown word."""
    with importing("difflib"):
        import difflib

    choices = list(choices)
    close = difflib.get_close_matches(word, choices, 1)
    return f"did you mean {close[0]!r}?" if close else f"use one of {', '.join(choices)}"


def _texts(key: str, value: object) -> tuple[str, ...]:
    items = [value] if isinstance(value, str | os.PathLike) else value
    if not isinstance(items, list | tuple) or not all(isinstance(item, str | os.PathLike) for item in items):
        raise BuildError(f'{key} must be a list of strings, such as ["{_EXAMPLES[key]}"], not {value!r:.80}')
    texts = tuple(map(os.fsdecode, items))
    for text in texts:
        if not text or any(character in text for character in "\0\n\r"):
            raise BuildError(f"{key} has the entry {text!r:.80}, which is empty or holds a line break or NUL")
    return texts


def _defines(value: object) -> tuple[str, ...]:
    if isinstance(value, Mapping):
        for name, item in value.items():
            if not isinstance(name, str) or not isinstance(item, str | int | float | None):
                raise BuildError(
                    f"defines must map names to strings or numbers, not {name!r} to {item!r:.80}"
                )
        value = [
            name if item is None else f"{name}={int(item) if isinstance(item, bool) else item}"
            for name, item in value.items()
        ]
    defines = _texts("defines", value)
    for define in defines:
        if not re.fullmatch(r"[A-Za-z_]\w*(\([\w,. ]*\))?(=.*)?", define) or define.rstrip().endswith("\\"):
            raise BuildError(f"defines has {define!r:.80}; write NAME or NAME=VALUE, with no -D or final \\")
    return defines


def _architectures(value: object) -> tuple[str, ...]:
    names = tuple(name for text in _texts("arch", value) for name in text.replace(",", " ").split())
    for name in names:
        if not re.fullmatch(ARCHITECTURE, name):
            raise BuildError(
                f"arch has {name!r:.80}; write names such as sm_80, sm_90a or gfx90a, "
                "or leave arch out to build for this machine's GPUs"
            )
    return names


def _instances(value: object) -> tuple[str, ...]:
    with importing("instances"):
        from icffi.abi import instances

    try:
        return tuple(map(instances.respelt, _texts("instantiate", value)))
    except ArgumentValueError as error:
        raise BuildError(f"instantiate: {error}") from None


_EXAMPLES = {
    "sources": "src/**/*.cu",
    "arch": "sm_90",
    "defines": "TILE=32",
    "flags": "--use_fast_math",
    "include": "third_party",
    "link": "cublas",
    "link_dirs": "lib",
    "instantiate": "total<float, 4>",
}


def _checked(options: Mapping[str, object], keys: Sequence[str]) -> dict[str, Any]:
    checked: dict[str, Any] = {}
    for key, value in options.items():
        if key not in keys:
            raise BuildError(f"unknown build option {key!r:.80}; {suggest(key, keys)}")
        if value is None:
            continue
        if key == "target":
            if not isinstance(value, str) or value not in TARGETS:
                raise BuildError(f"unknown target {value!r:.80}; {suggest(str(value), TARGETS)}")
            checked[key] = value
        elif key in ("rdc", "debug"):
            if not isinstance(value, bool):
                raise BuildError(f"{key} must be true or false, not {value!r:.80}")
            checked[key] = value
        elif key == "defines":
            checked[key] = _defines(value)
        elif key == "instantiate":
            checked[key] = _instances(value)
        elif key == "arch":
            checked[key] = _architectures(value)
        else:
            checked[key] = _texts(key, value)
    return checked


def parse_config(data: bytes) -> dict[str, Any]:
    """The checked contents of an icffi.toml. Any bytes give either a result or a BuildError."""
    with importing("tomllib"):
        import tomllib

    if len(data) > CONFIG_LIMIT:
        raise BuildError(f"it is larger than the limit of {CONFIG_LIMIT >> 20} MiB")
    try:
        return _checked(tomllib.loads(data.decode("utf-8-sig")), ["sources", *BuildOptions.__annotations__])
    except UnicodeDecodeError as error:
        raise BuildError(f"it is not UTF-8 text (see byte {error.start}): save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise BuildError(f"it is not valid TOML: {error}") from None


def _anchored(options: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The same options with absolute paths. Compilers run elsewhere, and the cache must know every folder."""
    flags, folders = [], list(options.get("include", ()))
    words = iter(options.get("flags", ()))
    for word in words:
        if word.startswith("-I"):
            folders.append(word[2:] or next(words, ""))
        else:
            flags.append(word)
    if relative := re.search(_RELATIVE_FOLDER, "\n".join(flags), re.MULTILINE):
        raise BuildError(
            f"flags has the relative folder {relative[1]!r}, but the compiler runs elsewhere: "
            "give its full path, or list it in `include` or `link_dirs`"
        )
    anchored = {**options, "flags": tuple(flags)}
    for key, names in (("include", folders), ("link_dirs", options.get("link_dirs", ()))):
        anchored[key] = tuple(str(folder / name) for name in names)
        for path in anchored[key]:
            if not os.path.isdir(path):
                raise BuildError(f"{key} names {path}, which is not a folder")
    anchored["link"] = tuple(
        str(folder / name)
        if os.sep in name or name.endswith((".a", ".o", ".so"))
        else name.removeprefix("-l")
        for name in options.get("link", ())
    )
    return anchored


def _read_config(folder: Path) -> dict[str, Any]:
    path = folder / CONFIG_NAME
    if not path.is_file():
        return {}
    try:
        with path.open("rb") as file:
            return _anchored(parse_config(file.read(CONFIG_LIMIT + 1)), folder)
    except BuildError as error:
        raise BuildError(f"{path}: {error}") from None


def config_folder(source: str) -> Path | None:
    """The folder of a file's icffi.toml: the one beside it, else the nearest above if that lists the file."""
    return Configs(_read_config).folder_of(source)


def _own_target(target: str | None, configured: str | None) -> str:
    return target or os.environ.get("ICFFI_TARGET") or configured or "cuda"


def resolve(source: Source, options: Mapping[str, Any], choose_target: TargetChoice = _own_target) -> Request:
    """Find the sources and merge the keywords over their icffi.toml."""
    paths = [str(Path(name).absolute()) for name in _texts("sources", source)]
    try:
        paths, spare, config = sources_and_config(paths, Configs(_read_config))
    except OSError as error:
        raise BuildError(f"cannot read {error.filename}: {error.strerror}") from error
    options = {**options, "target": choose_target(options.get("target"), config.get("target"))}
    given = _anchored(_checked(options, list(BuildOptions.__annotations__)), Path.cwd())

    merged = {**config, **given}
    for key in ("defines", "flags"):  # the later one wins
        merged[key] = config.get(key, ()) + given.get(key, ())
    merged["instantiate"] = tuple(sorted({*config.get("instantiate", ()), *given.get("instantiate", ())}))
    for key in ("include", "link", "link_dirs"):  # the earlier one wins
        merged[key] = given[key] + config.get(key, ())
    if merged.pop("debug", False):
        merged["defines"] += ("ICFFI_DEBUG",)
    merged["defines"] = tuple({define.partition("=")[0]: define for define in merged["defines"]}.values())
    merged["include"] += (str(INCLUDE),)
    target = merged.pop("target")
    once_each = {os.path.realpath(path): path for path in sorted(paths)}
    return Request(
        tuple(once_each.values()), target, Settings(**merged), tuple(filter(os.path.isfile, spare))
    )


def is_built(source: Source) -> bool:
    """Whether this names a library to open, and not sources to build."""
    if not isinstance(source, str | os.PathLike):
        return False
    path = Path(source)
    return not is_source(path.name) and not path.is_dir()
