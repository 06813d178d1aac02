"""`icffi sanitize`: a command run on the cpu target, under AddressSanitizer."""

import os
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from icffi.errors import BuildError
from icffi.paths import INCLUDE

_OPTIONS = (
    "detect_leaks=0",  # Python frees little at exit
    "detect_odr_violation=0",  # two libraries may be built from one source
    "detect_stack_use_after_return=0",  # its side stacks do not follow fibers
    "alloc_dealloc_mismatch=0",  # other packages' affair
    "new_delete_type_mismatch=0",
    "allocator_may_return_null=1",
    "redzone=256",
    'stack_trace_format="    #%n %f at %s:%l"',
)


def _preload() -> list[str]:
    """The sanitizer must be loaded before Python, and finds C++'s `throw` only if that is there too."""
    from icffi.toolchain import process
    from icffi.toolchain.host import HostCompiler

    compiler = HostCompiler().command
    paths = [
        process.run([*compiler, f"-print-file-name={name}"]).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    if not all(map(os.path.isabs, paths)):
        raise BuildError(
            "the cpu target's g++ has no AddressSanitizer: install your distribution's libasan package"
        )
    return paths


def summarize(report: str) -> str:
    """One line for a report: the user's innermost line, and what it did."""
    access, _, origin = report.partition("\n\n")
    places = re.findall(r"^\s+#\d+ .* at (/.*:\d+)$", access, re.MULTILINE)
    own = [place for place in places if not place.startswith((f"{INCLUDE}/", "/usr/include/"))]
    place = next(iter(own or places), "unknown line")
    kind = re.search(r"AddressSanitizer: ([\w-]+)", report)
    action = re.search(r"^(READ|WRITE) of size (\d+)", access, re.MULTILINE)
    if not kind or not action or not kind[1].endswith(("-overflow", "-underflow", "-poison")):
        return f"{place}: error: bad memory access ({kind[1] if kind else 'see above'})"
    memory = {"stack": "a local array", "global": "a __device__ or __constant__ variable"}.get(
        kind[1].partition("-")[0], "shared memory" if "SharedMemory" in origin else "a buffer"
    )
    return f"{place}: error: out-of-bounds {action[1].lower()} of {action[2]} bytes in {memory}"


def sanitize(
    command: Annotated[
        list[str], typer.Argument(metavar="-- COMMAND", help="Such as: python run.py, or pytest.")
    ],
) -> None:
    """Run a command on the cpu target and report out-of-bounds accesses by file and line."""
    from icffi.toolchain.host import SANITIZE

    with tempfile.TemporaryDirectory(prefix="icffi-sanitize-") as folder:
        # Reports go to files, since pytest's capture would take them down with the process.
        options = [*_OPTIONS, os.environ.get("ASAN_OPTIONS", ""), f'log_path="{folder}/report"']
        variables = {
            "ICFFI_TARGET": "cpu",
            SANITIZE: "1",
            "LD_PRELOAD": " ".join([*_preload(), os.environ.get("LD_PRELOAD", "")]),
            "ASAN_OPTIONS": ":".join(options),
        }
        status = subprocess.run(command, env=os.environ | variables, check=False).returncode
        logs = [path.read_text(errors="replace") for path in sorted(Path(folder).iterdir())]
    reports = [log for log in logs if "ERROR: AddressSanitizer" in log]
    for log in logs:
        typer.echo(log.partition("Shadow bytes around")[0], err=True)
    for report in reports:
        typer.echo(summarize(report), err=True)
    raise typer.Exit(1 if reports else status if status >= 0 else 128 - status)
