"""Running a compiler and reading what it leaves."""

import os
import re
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from icffi.errors import BuildError
from icffi.toolchain.forks import no_fork


class ToolError(BuildError):
    """A program failed. The builder saves its output as the log, and reports the first error in it."""

    def __init__(self, command: str, output: str = "") -> None:
        super().__init__(command, output)
        self.command = command
        self.output = output

    def __str__(self) -> str:
        return f"{self.command} failed:\n{self.output}"


def run(
    command: Sequence[str | Path],
    work: Path | None = None,
    env: Mapping[str, str] | None = None,
    quiet: bool = False,
) -> str:
    """Run a program in the folder `work`, with no shell and with `env` added, and return what it printed.

    With `quiet`, that leaves out its standard error.
    """
    words = [str(word) for word in command]
    # Messages are parsed, so they must be in English. A killed compiler's files stay where they get swept.
    variables = {**os.environ, "LC_ALL": "C", **({"TMPDIR": "."} if work else {}), **(env or {})}
    errors = subprocess.DEVNULL if quiet else subprocess.STDOUT
    try:
        with no_fork:
            program = subprocess.Popen(
                words,
                cwd=work,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=errors,
            )
    except OSError as error:
        raise BuildError(f"cannot run {words[0]}: {error.strerror}") from None
    with program:
        try:
            output = program.communicate()[0]
        except BaseException:  # such as Ctrl-C
            program.kill()
            raise
    if status := program.returncode:
        raise ToolError(
            shlex.join(words), output.decode(errors="replace") or f"it ended with status {status}"
        )
    return os.fsdecode(output)


def write_script(path: Path, command: Sequence[str]) -> None:
    """A program that runs the command with its own arguments added."""
    with no_fork:  # A child that held it open for writing would keep it from running.
        path.write_bytes(os.fsencode(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n'))
    path.chmod(0o700)


def read_depfile(depfile: Path) -> list[str]:
    """The files that a compiler's -MD -MF listed. Relative names are taken from the depfile's folder."""
    rule = os.fsdecode(depfile.read_bytes()).replace("\\\n", " ").partition(": ")[2]
    # Make's quoting: a blank has a backslash before it, and backslashes before that are doubled.
    words = re.findall(r"(?:\\[ \t]|[^ \t\n])+", rule)
    names = (re.sub(r"(\\*)\1\\([ \t])|\\(#)|\$(\$)", r"\1\2\3\4", word) for word in words)
    return [os.path.join(depfile.parent, name) for name in names]
