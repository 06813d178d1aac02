"""The arguments and options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

Library = Annotated[Path, typer.Argument(metavar="LIB", help="A built .so, a .cu file or a source folder.")]
Output = Annotated[
    Path | None, typer.Option("--output", "-o", metavar="FILE", help="Where to write. Left out, it prints.")
]


def _option(names: str, metavar: str | None, text: str, **settings: Any) -> Any:
    return typer.Option(
        *names.split(), metavar=metavar, help=text, rich_help_panel="Building sources", **settings
    )


# By the keywords of icffi.build.
_BUILD_OPTIONS = {
    "target": Annotated[
        str | None, _option("--target", "NAME", "cuda (the default), cpu or hip.", envvar="ICFFI_TARGET")
    ],
    "arch": Annotated[list[str] | None, _option("--arch", "NAMES", "Such as sm_90, or sm_80,sm_90a.")],
    "defines": Annotated[list[str] | None, _option("--define -D", "NAME=VALUE", "A macro.")],
    "include": Annotated[list[str] | None, _option("--include -I", "FOLDER", "Where headers lie.")],
    "link": Annotated[list[str] | None, _option("--link -l", "NAME", "A library, such as cublas.")],
    "link_dirs": Annotated[list[str] | None, _option("--link-dir -L", "FOLDER", "Where libraries lie.")],
    "flags": Annotated[list[str] | None, _option("--flag", "FLAG", "For nvcc: --flag=--use_fast_math.")],
    "instantiate": Annotated[
        list[str] | None, _option("--instantiate", "NAME", "Such as 'total<float, 4>'.")
    ],
    "rdc": Annotated[bool | None, _option("--rdc/--no-rdc", None, "Link device code across files.")],
    "debug": Annotated[bool | None, _option("--debug/--no-debug", None, "Check each x[i] and x(i, j).")],
}


def with_build_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer a command's `**options` as the build options."""
    *own, _ = inspect.signature(command).parameters.values()
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in _BUILD_OPTIONS.items()
    ]

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        command(**arguments)

    run.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in (*own, *added)}
    return run
