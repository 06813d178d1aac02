"""Compiling and linking what the cache lacks."""

import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path

from filelock import FileLock

from icffi.abi.binary import seal
from icffi.errors import BuildError
from icffi.paths import INCLUDE
from icffi.toolchain import only
from icffi.toolchain.cache import Entry, Files, Inputs, Product, digest, make_folder
from icffi.toolchain.compiler import Compiler, Settings
from icffi.toolchain.diagnostics import summarize
from icffi.toolchain.process import ToolError
from icffi.toolchain.shape_check import check_shapes
from icffi.toolchain.symbols import Unit, keep_apart

_ATTEMPTS = 4
_SYSTEM_FOLDERS = ("/usr/include/", "/usr/lib/gcc/", "/usr/lib/llvm", "/usr/bin/")
_CLOCK_TICK = 0.011  # seconds by which a file's time can lag the clock
_QUIET_SECONDS = 1.0
_HAS_INCLUDE = re.compile(rb'__has_include\s*\(\s*[<"]([^>"\n\0]+)')


def _work_folder() -> Path:
    """nvcc gives its working folder's name to a shell, which would run a $(command) in it."""
    for folder in (make_folder("work"), Path(tempfile.gettempdir())):
        if not re.search(r"[$`\\]", str(folder.resolve())):
            return folder
    raise BuildError("set ICFFI_CACHE or TMPDIR to a folder whose path has no $, ` or backslash")


@contextmanager
def _workplace(entry: Entry) -> Iterator[Path]:
    """An empty folder, and the sole right to make this entry. The system frees a killed process's lock."""
    with FileLock(make_folder("locks") / entry.key):
        parent = _work_folder()
        for leftover in parent.glob(f"{entry.key}-*"):
            shutil.rmtree(leftover, ignore_errors=True)
        # The name is new each time, since a killed builder's compiler may still be writing to the last.
        with tempfile.TemporaryDirectory(prefix=f"{entry.key}-", dir=parent) as work:
            yield Path(work)


def _change_time(path: str) -> int | None:
    try:
        return max(os.stat(path).st_ctime_ns, os.lstat(path).st_ctime_ns)
    except OSError:
        return None


class _Watch:
    """Tells whether a file stayed as it was during a compile. Which files matter is known only after it."""

    def __init__(self, known: Iterable[str]) -> None:
        files = Files()
        self._known = {path: (files.content(path), _change_time(path)) for path in known}
        self._start = time.time_ns()
        time.sleep(_CLOCK_TICK)  # so that any edit after the compiler starts is stamped later than this

    def unchanged(self, path: str, files: Files) -> bool:
        content, changed = files.content(path), _change_time(path)
        if changed is None:
            return False
        if path in self._known:  # right even on a file server whose clock is off
            return self._known[path] == (content, changed)
        keeps_whole_seconds = changed % 10**9 == 0
        return changed < self._start - (2 * 10**9 if keeps_whole_seconds else 0)


def _wait_showing_progress(jobs: Sequence[Future[Product]], name: str) -> None:
    """Wait until all are done or one has failed."""
    start, shown = time.monotonic(), False
    try:
        while True:
            done, waiting = wait(jobs, _QUIET_SECONDS, FIRST_EXCEPTION)
            if not waiting or any(job.exception() for job in done):
                return
            if sys.stderr and sys.stderr.isatty():
                progress = f"{len(done)} of {len(jobs)} files, {time.monotonic() - start:.0f} s"
                print(f"\r\x1b[Kicffi: building {name}: {progress}", end="", file=sys.stderr, flush=True)
                shown = True
    finally:
        if shown:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


class Build:
    """One run of a compiler over a library's sources."""

    def __init__(self, target: str, compiler: Compiler, settings: Settings, compile_key: str) -> None:
        self._target = target
        self._compiler = compiler
        self._settings = settings
        self._compile_key = compile_key
        self._real_folder = cache(os.path.realpath)

    def library(self, entry: Entry, sources: Sequence[str]) -> Path:
        entries = {s: Entry("objects", digest(self._compile_key, s), Path(s).stem, ".o") for s in sources}
        with _workplace(entry) as work:
            if found := entry.find(Files()):  # another process has just made it
                return found.path
            for _ in range(_ATTEMPTS):
                objects = self._objects(entries, entry.stem)
                files = Files()
                # The library is named by the files as they are now, so each object must still match them.
                if all(entries[s].path(made.inputs, files) == made.path for s, made in objects.items()):
                    inputs = Inputs.union(made.inputs for made in objects.values())
                    files.state(inputs)
                    with self._reporting(entry):
                        return entry.store(self._link(objects, work), inputs, files).path
        raise BuildError(f"the sources of {entry.stem} keep changing while they are compiled")

    def _objects(self, entries: dict[str, Entry], name: str) -> dict[str, Product]:
        pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
        try:
            # The largest files go first, so that the longest compile does not start last.
            order = sorted(entries, key=os.path.getsize, reverse=True)
            jobs = {source: pool.submit(self._object, entries[source], source) for source in order}
            _wait_showing_progress(list(jobs.values()), name)
        finally:
            pool.shutdown(cancel_futures=True)
        return {source: jobs[source].result() for source in entries if not jobs[source].cancelled()}

    def _object(self, entry: Entry, source: str) -> Product:
        with _workplace(entry) as place:
            if found := entry.find(Files()):
                return found
            read = {source}
            for attempt in range(_ATTEMPTS):
                output = place / str(attempt) / "unit.o"
                output.parent.mkdir()
                watch = _Watch(read)
                with self._reporting(entry):
                    inputs = self._inputs(source, self._compile(source, output, place), place)
                files = Files()
                files.state(inputs)
                read = {*inputs.user, *files.rivals(inputs)}
                if all(watch.unchanged(path, files) for path in read):
                    seal(output)
                    return entry.store(output, inputs, files)
        raise BuildError(f"{source} or a header of it keeps changing while it is compiled")

    def _compile(self, source: str, output: Path, place: Path) -> Sequence[str]:
        code = only.read_code(source)
        try:
            words = only.limits(code)
        except BuildError as error:
            raise BuildError(f"{source}: {error}") from None
        arch = only.narrow(words, self._target, self._settings.arch)
        if arch is not None:
            return self._compiler.compile(Path(source), output, self._settings._replace(arch=arch))
        stub = place / "absent.cu"
        stub.write_text(only.stub(code, words, self._target, self._settings.arch), encoding="utf-8")
        return self._compiler.compile(stub, output, self._settings._replace(arch=self._settings.arch[-1:]))

    @cached_property
    def _system_folders(self) -> tuple[str, ...]:
        return (*_SYSTEM_FOLDERS, *(f"{folder.resolve()}/" for folder in self._compiler.system_folders()))

    def _is_system(self, path: str) -> bool:
        return f"{self._real_folder(os.path.dirname(path))}/".startswith(self._system_folders)

    def _is_users(self, path: str) -> bool:
        return os.path.isabs(path) and not path.startswith(f"{INCLUDE}/") and not self._is_system(path)

    def _inputs(self, source: str, headers: Sequence[str], place: Path) -> Inputs:
        read = {path for path in headers if not path.startswith((f"{place}/", f"{place.resolve()}/"))}
        system = {path for path in read if self._is_system(path)} - {source}
        user = (read | {source}) - system
        probed = set()
        for path in filter(os.path.isfile, user):
            folder, name = os.path.split(path)
            if name == "iro_cuda_ffi.h" and not os.path.exists(f"{folder}/icffi.h"):
                raise BuildError(
                    f"{path} hides icffi's header of that name, so the kernels of {source} would have no "
                    "description. Remove that copy, or write #include <iro_cuda_ffi.h>"
                )
            probed |= {f"/{os.fsdecode(name)}" for name in _HAS_INCLUDE.findall(Path(path).read_bytes())}
        folders = {*map(os.path.dirname, user), *self._settings.include}
        return Inputs(sorted(user), sorted(system), sorted(probed), sorted(folders))

    def _link(self, objects: dict[str, Product], work: Path) -> Path:
        units = []
        for source, made in objects.items():
            ours = frozenset(path for path in made.inputs.user if path.startswith(f"{INCLUDE}/"))
            own = frozenset(map(os.path.realpath, set(made.inputs.user) - ours))
            units.append(Unit(made.path, source, own, ours))
        paths = keep_apart(units, work, device_linked=self._settings.rdc)
        output = work / "link" / "library.so"
        output.parent.mkdir()
        self._compiler.link(paths, output, self._settings)
        seal(output)
        check_shapes(output, {path for unit in units for path in unit.own_files})
        return output

    @contextmanager
    def _reporting(self, entry: Entry) -> Iterator[None]:
        """Turn a tool's whole output into its first error and the path of a log."""
        try:
            yield
        except ToolError as error:
            log = make_folder("logs") / f"{entry.stem[:40]}-{entry.key}.log"
            log.write_text(f"{error.command}\n\n{error.output}", encoding="utf-8", errors="replace")
            raise BuildError(f"{summarize(error.output, self._is_users)}\nThe full log is {log}") from None
