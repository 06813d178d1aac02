"""This machine's GPUs, learnt without starting CUDA, which would break a later fork."""

import os
from contextlib import suppress
from pathlib import Path

from icffi.errors import BuildError
from icffi.toolchain import cache
from icffi.toolchain.compiler import which
from icffi.toolchain.forks import importing

_DEVICES = Path("/dev")
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


def capability(arch: str) -> int:
    """90 for sm_90 and for sm_90a."""
    return int(arch.removeprefix("sm_").rstrip("af"))


def _ask_driver() -> str:
    with importing("process"):
        from icffi.toolchain import process

    program = which("nvidia-smi") or "/usr/lib/wsl/lib/nvidia-smi"
    return process.run([program, "--query-gpu=compute_cap", "--format=csv,noheader"])


def _parse(answer: str) -> tuple[int, ...]:
    numbers = (line.strip().replace(".", "") for line in answer.splitlines())
    return tuple(sorted({int(number) for number in numbers if number.isdecimal()}))


def architectures() -> tuple[int, ...]:
    """The compute capabilities of the GPUs, such as (90,). Empty with none, or if nvidia-smi cannot say."""
    devices = sorted(name for name in os.listdir(_DEVICES) if name.startswith(("nvidia", "dxg")))  # dxg: WSL
    if not devices:
        return ()
    # The boot id also tells apart machines that share a home folder.
    name = cache.digest(_BOOT_ID.read_text() if _BOOT_ID.exists() else os.uname(), devices)
    with suppress(OSError):
        if known := _parse((cache.cache_dir() / "gpus" / name).read_text(errors="replace")):
            return known
    try:
        answer = _ask_driver()
    except BuildError:
        return ()
    with suppress(OSError):
        cache.write_atomically(cache.make_folder("gpus") / name, answer.encode())
    return _parse(answer)
