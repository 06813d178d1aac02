"""The commands that build a library or read its description. None needs a GPU."""

import json
import os
from pathlib import Path
from typing import Annotated, Unpack

import typer

from icffi import testing
from icffi.abi import c_header
from icffi.abi import lock as lock_file
from icffi.abi import stubs as stub_file
from icffi.abi.compare import Change, compare
from icffi.abi.description import Description
from icffi.abi.record import record_of
from icffi.cli.options import Library, Output, with_build_options
from icffi.errors import AbiError, Error, LoadError
from icffi.toolchain import builder
from icffi.toolchain.cache import write_atomically
from icffi.toolchain.options import BuildOptions, is_built

BREAKING, UNUSABLE = 1, 2


def exit_code(error: Exception) -> int:
    return BREAKING if isinstance(error, AbiError) else UNUSABLE


def describe(lib: Path, **options: Unpack[BuildOptions]) -> Description:
    """Options that were ignored would let the gate pass another build than the one that was asked for."""
    given = [name for name, value in options.items() if value not in (None, []) and name != "target"]
    if given and is_built(lib):
        raise Error(f"{lib} is already built, so the option `{given[0]}` cannot apply: name its sources")
    return testing.describe(lib, **options)


@with_build_options
def build(
    sources: Annotated[list[Path], typer.Argument(metavar="SOURCE", help="A folder, or .cu files.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="Such as kernels.so.")],
    **options: Unpack[BuildOptions],
) -> None:
    """Compile kernels into a shared library."""
    typer.echo(f"built {builder.build(sources, output, **options)}")


@with_build_options
def list_kernels(lib: Library, **options: Unpack[BuildOptions]) -> None:
    """Show each kernel's signature."""
    description = describe(lib, **options)
    lines = {name: str(description.signature(name)) for name in description.kernel_names}
    lines |= {name: f"{name}: one of {', '.join(members)}" for name, members in description.overloads.items()}
    lines |= {name: f"{name}: left out, as {reason}" for name, reason in description.absent.items()}
    lines |= {f"{name}<": f"{name}<...>: a template" for name in description.templates}
    lines |= {
        f"~{name}": f"__{each[0].space}__ {each[0].type} {name}"
        for name, each in description.variables.items()
    }
    for name in sorted(lines):
        typer.echo(lines[name])


@with_build_options
def verify(
    lib: Library,
    against: Annotated[Path | None, typer.Option(metavar="FILE", help="A file from `icffi lock`.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    **options: Unpack[BuildOptions],
) -> None:
    """Check a library's layouts against Python's, and its kernels against a lock file.

    Exits with 0 if it is compatible, 1 if it breaks, and 2 if the input is unusable.
    """
    try:
        locked = None if against is None else lock_file.read(against)
        record = record_of(describe(lib, **options), locked)
    except Error as error:
        if not as_json:
            raise
        _print_json(exit_code(error), [], str(error))
        raise typer.Exit(exit_code(error)) from None
    changes = [] if locked is None else compare(locked, record)
    breaking = sum(change.verdict == "breaking" for change in changes)
    code = BREAKING if breaking else 0
    if as_json:
        _print_json(code, changes, None)
    else:
        kernels = _count(sum(entry.signature is not None for entry in record.values()), "kernel")
        lines = [f"ok: the layouts match ctypes, in a library of {kernels}", *map(str, changes)]
        if against is not None:
            summary = f"failed: {_count(breaking, 'breaking change')}" if code else "ok: no breaking change"
            lines.append(f"{summary} since {against}")
        typer.echo("\n".join(lines))
    raise typer.Exit(code)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _print_json(code: int, changes: list[Change], error: str | None) -> None:
    status = ("compatible", "breaking", "unusable")[code]
    typer.echo(
        json.dumps({"status": status, "changes": [each._asdict() for each in changes], "error": error})
    )


@with_build_options
def lock(lib: Library, output: Output = None, **options: Unpack[BuildOptions]) -> None:
    """Record a library's ABI, for `icffi verify --against`."""
    try:
        earlier = lock_file.read(output) if output and _holds_data(output) else {}
    except LoadError as error:
        raise Error(f"{error}. To write over it, remove it first") from None
    record = lock_file.updated(earlier, describe(lib, **options))
    _write(lock_file.dumps(record), output)
    if unknown := [name for name, entry in record.items() if not entry.is_known]:
        names = ", ".join(unknown)
        typer.echo(
            f"note: this build leaves out {names}; lock another --arch or --target into it too", err=True
        )


@with_build_options
def stubs(lib: Library, output: Output = None, **options: Unpack[BuildOptions]) -> None:
    """Write a .pyi file, with which a type checker catches a wrong call."""
    _require_ours(output, stub_file.FIRST_LINE)
    _write(stub_file.render(describe(lib, **options)), output)


@with_build_options
def header(lib: Library, output: Output = None, **options: Unpack[BuildOptions]) -> None:
    """Write a C header with the kernels' prototypes and types."""
    _require_ours(output, c_header.FIRST_LINE)
    _write(c_header.render(describe(lib, **options)), output)


def _holds_data(output: Path) -> bool:
    if output.exists() and not output.is_file():
        raise Error(f"cannot write {output}: it is not a regular file")
    return output.exists() and output.stat().st_size > 0


def _require_ours(output: Path | None, first_line: str) -> None:
    """Any other file may be the library, a source or one of its headers."""
    if output and _holds_data(output):
        with output.open(encoding="utf-8-sig", errors="replace") as file:
            if file.read(len(first_line)) != first_line:
                raise Error(
                    f"will not write over {output}, which this command did not write; remove it first"
                )


def _write(text: str, output: Path | None) -> None:
    if output is None:
        typer.echo(text.encode(), nl=False)
        return
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(Path(os.path.realpath(output)), text.encode())
    except OSError as error:
        raise Error(f"cannot write {output}: {error.strerror}") from None
    typer.echo(f"wrote {output}")
