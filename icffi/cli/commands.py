"""The commands that build a library or read its description. None needs a GPU."""

from pathlib import Path
from typing import Annotated, Unpack

import typer

from icffi.cli.options import Library, with_build_options
from icffi.errors import AbiError, Error
from icffi.testing import describe
from icffi.toolchain import builder
from icffi.toolchain.options import BuildOptions

BREAKING, UNUSABLE = 1, 2


def exit_code(error: Error) -> int:
    return BREAKING if isinstance(error, AbiError) else UNUSABLE


@with_build_options
def build(
    sources: Annotated[list[Path], typer.Argument(metavar="SOURCE...", help="A folder, or .cu files.")],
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
    for name in sorted(lines):
        typer.echo(lines[name])


@with_build_options
def verify(lib: Library, **options: Unpack[BuildOptions]) -> None:
    """Check a library's layouts against Python's."""
    description = describe(lib, **options)
    count = len([description.signature(name) for name in description.kernel_names])
    typer.echo(f"ok: the layouts match ctypes in {count} kernels")
