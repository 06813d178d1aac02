"""Running a compiler and reading what it leaves."""

import os
import re
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from icffi.errors import BuildError


class ToolError(BuildError):
    """A program failed. The builder saves its output as the log, and reports the first error in it."""

    def __init__(self, command: str, output: str = "") -> None:
        super().__init__(command, output)
        self.command = command
        self.output = output

    def __str__(self) -> str:
        return f"{self.command} failed:\n{self.output}"


def run(command: Sequence[str | Path], work: Path | None = None, env: Mapping[str, str] | None = None) -> str:
    """Run a program in the folder `work`, with no shell and with `env` added, and return what it printed."""
    words = [str(word) for word in command]
    # Messages are parsed, so they must be in English. A killed compiler's files stay where they get swept.
    variables = {**os.environ, "LC_ALL": "C", **({"TMPDIR": "."} if work else {}), **(env or {})}
    try:
        done = subprocess.run(
            words,
            cwd=work,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            check=False,
        )
    except OSError as error:
        raise BuildError(f"cannot run {words[0]}: {error.strerror}") from None
    if done.returncode:
        raise ToolError(shlex.join(words), done.stdout or f"it ended with status {done.returncode}")
    return done.stdout


def read_depfile(depfile: Path) -> list[str]:
    """The files that a compiler's -MD -MF listed. Relative names are taken from the depfile's folder."""
    rule = os.fsdecode(depfile.read_bytes()).replace("\\\n", " ").partition(": ")[2]
    # Make's quoting: a blank has a backslash before it, and backslashes before that are doubled.
    words = re.findall(r"(?:\\[ \t]|[^ \t\n])+", rule)
    names = (re.sub(r"(\\*)\1\\([ \t])|\\(#)|\$(\$)", r"\1\2\3\4", word) for word in words)
    return [os.path.join(depfile.parent, name) for name in names]
