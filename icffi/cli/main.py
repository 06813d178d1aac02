"""The list of commands, and how they fail."""

import functools
import io
import sys
from collections.abc import Callable
from typing import Any

import typer

from icffi.cli import commands
from icffi.cli.doctor import doctor
from icffi.cli.new import new
from icffi.cli.sanitize import sanitize
from icffi.errors import Error

app = typer.Typer(
    help="Build, inspect and gate libraries of CUDA kernels.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _register(name: str, command: Callable[..., None], **settings: Any) -> None:
    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        try:
            command(**arguments)
        except BrokenPipeError:
            raise  # typer ends quietly, as `icffi list LIB | head` expects.
        except (Error, OSError) as error:
            typer.echo(f"error: {error}", err=True)
            raise typer.Exit(commands.exit_code(error)) from None

    app.command(name, **settings)(run)


_register("new", new)
_register("build", commands.build)
_register("list", commands.list_kernels)
_register("verify", commands.verify)
_register("lock", commands.lock)
_register("stubs", commands.stubs)
_register("header", commands.header)
_register("sanitize", sanitize, context_settings={"allow_interspersed_args": False})
_register("doctor", doctor)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name or a path need not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name="icffi")
