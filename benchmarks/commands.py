"""Each icffi command as a whole process, on libraries of drawn sizes: python -m benchmarks.commands

Needs no GPU. With one, and compute-sanitizer, that is the peer of `icffi sanitize`.
"""

import ast
import json
import re
import shutil
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import icffi
from benchmarks import sources
from benchmarks.processes import bare_build, timed
from benchmarks.record import attempt, report, run
from benchmarks.sizes import SEED, small_and_large
from icffi.testing import describe
from icffi.toolchain.nvcc import Nvcc

ICFFI, ARCH, RUNS = (sys.executable, "-m", "icffi"), "sm_90", 3
FILLING = """
import sys, icffi
n, beyond = map(int, sys.argv[2:])
y = icffi.zeros(n)
icffi.load(sys.argv[1]).kernel_0(y, icffi.BufferDesc(y.ptr, n + beyond), 0)
assert (y.numpy() == 1).all()
"""
_tried: set[str] = set()


def seconds(is_right: Callable[[str], Any], *command: object) -> float:
    runs = [timed(*command) for _ in range(RUNS)]
    assert all(is_right(each.output) for each in runs), f"the output is wrong: {runs[0].output[:200]!r}"
    return median(each.seconds for each in runs)


def report_command(command: str, detail: str, ours: float, peers: dict[str, float] | None = None) -> None:
    _tried.add(command)
    report("command", f"icffi {command}{detail and ', '}{detail}", ours, peers or {})


def names_all(count: int, text: str) -> bool:
    return set(map(int, re.findall(r"kernel_(\d+)", text))) == set(range(count))


def build(folder: Path, count: int) -> None:
    (folder / "ours.cu").write_text(sources.many_kernels(range(count)))
    (folder / "bare.cu").write_text(sources.bare_kernels(range(count)))
    options = "-o", folder / "ours.so", "--arch", ARCH, "--target", "cuda"
    ours = timed(*ICFFI, "build", folder / "ours.cu", *options, ICFFI_CACHE=str(folder / "cache")).seconds
    assert names_all(count, " ".join(describe(folder / "ours.so").kernel_names))
    report_command("build", f"{count} kernels", ours, {"bare nvcc": bare_build(folder / "bare.cu", (ARCH,))})


def read(command: str, folder: Path, count: int) -> None:
    library, is_whole, peers = folder / "ours.so", partial(names_all, count), {}
    is_right = {
        "list": is_whole,
        "lock": lambda text: is_whole(text) and json.loads(text),
        "stubs": lambda text: is_whole(text) and ast.parse(text),
        "header": is_whole,
    }[command]
    if command == "list":
        peers["readelf, names only"] = seconds(is_whole, "readelf", "--dyn-syms", "--wide", library)
    report_command(command, f"{count} kernels", seconds(is_right, *ICFFI, command, library), peers)


def verify(folder: Path, count: int) -> None:
    library, lock = folder / "ours.so", folder / "abi.json"
    timed(*ICFFI, "lock", library, "-o", lock)
    command = *ICFFI, "verify", library, "--against", lock
    ours = seconds(lambda text: f"of {count} kernels" in text and "no breaking change" in text, *command)
    lock.write_text(lock.read_text().replace("kernel_0", "since_removed"))
    assert "since_removed" in timed(*command, status=1).output
    report_command("verify", f"{count} kernels", ours)


def sanitize(source: Path, library: Path, n: int) -> None:
    script = sys.executable, "-c", FILLING
    # This run also builds the library, which the peer is handed ready.
    assert "out-of-bounds write" in timed(*ICFFI, "sanitize", "--", *script, source, n, 1, status=1).errors
    ours, peers = timed(*ICFFI, "sanitize", "--", *script, source, n, 0).seconds, {}
    if icffi.device_count() and (tool := shutil.which("compute-sanitizer")):
        with attempt(tool):
            peers["compute-sanitizer"] = timed(tool, "--error-exitcode=1", *script, library, n, 0).seconds
    report_command("sanitize", f"{n} threads", ours, peers)


def new(folder: Path) -> None:
    folders = [folder / f"new_{turn}" for turn in range(RUNS)]
    ours = median(timed(*ICFFI, "new", each).seconds for each in folders)
    assert "ICFFI_KERNEL(saxpy)" in (folders[0] / "saxpy.cu").read_text()
    assert "def test_" in (folders[0] / "test_saxpy.py").read_text()
    report_command("new", "", ours)


def doctor() -> None:
    version = Nvcc().version()
    report_command("doctor", "", seconds(lambda text: version in text, *ICFFI, "doctor"))


def none_left_out() -> None:
    from icffi.cli.main import app

    missing = {command.name for command in app.registered_commands} - _tried
    assert not missing, f"no time for {missing}"


def main() -> None:
    print(f"seed {SEED}")
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        cases: dict[str, Callable[[], None]] = {"doctor": doctor, "new": partial(new, root)}
        one_kernel = sources.kept("one.cu", sources.many_kernels(range(1)))
        for sizes in small_and_large("commands"):
            folder, count = root / sizes.name, sizes.draw((2, 6), (30, 60))
            folder.mkdir()
            threads = sizes.draw((100, 1000), (10**6, 10**7))
            cases |= {
                f"build, {sizes.name}": partial(build, folder, count),
                **{
                    f"{command}, {sizes.name}": partial(read, command, folder, count)
                    for command in ("list", "lock", "stubs", "header")
                },
                f"verify, {sizes.name}": partial(verify, folder, count),
                f"sanitize, {sizes.name}": partial(sanitize, one_kernel, folder / "ours.so", threads),
            }
        for title, case in {**cases, "every command": none_left_out}.items():
            with attempt(title):
                case()


if __name__ == "__main__":
    run(main)
