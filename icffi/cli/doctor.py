"""icffi doctor: what this machine can build and run."""

import platform
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import icffi
from icffi.errors import BuildError, Error
from icffi.paths import INCLUDE, PACKAGE
from icffi.toolchain.cache import cache_dir, make_folder
from icffi.toolchain.compiler import TARGETS, compiler_for


def _compiler(target: str) -> str:
    compiler = compiler_for(target)
    return f"{compiler.path}: {compiler.version()}"


def _driver() -> str:
    from icffi.runtime import backend, targets

    if not backend.has_driver():
        return "none: kernels can be built and verified here, and run on the cpu target"
    version = targets.driver_version()
    return f"supports CUDA {version // 1000}.{version % 1000 // 10}"


def _devices() -> str:
    from icffi.runtime import backend

    lines = [
        f"{device.index}: {device.name}, sm_{device.capability[0]}{device.capability[1]}, "
        f"{device.sm_count} SMs, {device.memory / 2**30:.0f} GiB"
        for device in (icffi.devices(target="cuda") if backend.has_driver() else ())
    ]
    return "\n".join(lines) or "none"


def _cache() -> str:
    from tempfile import TemporaryFile

    try:
        TemporaryFile(dir=make_folder("work")).close()
    except OSError as error:
        raise BuildError(f"builds cannot write there: {error}. Set ICFFI_CACHE") from None
    size = 0
    for path in cache_dir().glob("*/*"):
        with suppress(FileNotFoundError):  # Another process may be building.
            size += path.stat().st_size
    return f"{cache_dir()}: {size / 2**20:.0f} MiB"


def doctor() -> None:
    """Show the compilers, the driver, the devices and the cache."""
    from rich.console import Console

    checks: dict[str, Callable[[], str]] = {
        "icffi": lambda: f"{PACKAGE}, on Python {platform.python_version()}",
        "headers": lambda: str(INCLUDE),
        **{f"{target} compiler": partial(_compiler, target) for target in TARGETS},
        "driver": _driver,
        "devices": _devices,
        "cache": _cache,
    }
    console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
    width = max(map(len, checks)) + 2
    for name, check in checks.items():
        try:
            finding, style = check(), None
        except (Error, OSError, ImportError) as error:
            finding, style = f"unavailable: {error}", "yellow"
        console.print(name.ljust(width), style="bold", end="")
        console.print(finding.replace("\n", "\n" + " " * width), style=style)
