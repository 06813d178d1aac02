"""Compiling and linking what the cache lacks."""

import os
import re
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path

from icffi.abi.binary import seal
from icffi.errors import BuildError
from icffi.paths import INCLUDE

# The compilers import some of these only where they use them, which is too late for `forks.importing`.
from icffi.toolchain import bare, double_bytes, gpu_libraries, link_report, nvcc_overlap, only, rewrite  # noqa: F401
from icffi.toolchain.cache import Entry, Files, Inputs, Product, digest, make_folder
from icffi.toolchain.compiler import Compiler, job_count
from icffi.toolchain.dependencies import Dependencies
from icffi.toolchain.diagnostics import summarize
from icffi.toolchain.objects import own_sources_for
from icffi.toolchain.options import Request
from icffi.toolchain.process import ToolError
from icffi.toolchain.shape_check import check_shapes
from icffi.toolchain.source_compiler import SourceCompiler, check_instances
from icffi.toolchain.sources import CONFIG_NAME, is_cuda
from icffi.toolchain.symbols import Unit, keep_apart
from icffi.toolchain.workplace import workplace

_ATTEMPTS = 4
_CLOCK_TICK = 0.011  # seconds by which a file's time can lag the clock
_QUIET_SECONDS = 1.0
_UNDEFINED = re.compile("undefined (?:reference|(?:hidden )?symbol)")


class _UndefinedError(BuildError):
    def __init__(self, message: str, files_read: list[str]) -> None:
        super().__init__(message)
        self.files_read = files_read


def _change_time(path: str) -> int | None:
    try:
        return max(os.stat(path).st_ctime_ns, os.lstat(path).st_ctime_ns)
    except OSError:
        return None


class _Watch:
    """Tells whether a file stayed as it was during a step. Which files matter is known only after it."""

    def __init__(self, known: Iterable[str], compare_contents: bool = True) -> None:
        self._compare_contents = compare_contents  # A linked library may take a second to read.
        files = Files()
        self._known = {path: (self._content(path, files), _change_time(path)) for path in known}
        self._start = time.time_ns()
        time.sleep(_CLOCK_TICK)  # so that any edit after the compiler starts is stamped later than this

    def _content(self, path: str, files: Files) -> bytes | None:
        return files.content(path) if self._compare_contents else None

    def unchanged(self, path: str, files: Files) -> bool:
        content, changed = self._content(path, files), _change_time(path)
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

    def __init__(self, request: Request, compiler: Compiler, compile_key: str) -> None:
        self._request = request
        self._compiler = compiler
        self._compile_key = compile_key
        self._dependencies = Dependencies(compiler, request.settings)
        self._source_compiler = SourceCompiler(request, compiler, self._dependencies.is_users)

    def library(self, entry: Entry) -> Path:
        """The spare sources are added if the link lacks a definition."""
        sources, spare = self._request.sources, self._request.spare
        try:
            return self._library(entry, sources)
        except _UndefinedError as undefined:
            included = set(map(os.path.realpath, undefined.files_read))
            if not (added := [path for path in spare if os.path.realpath(path) not in included]):
                raise BuildError(str(undefined)) from None
            missing = str(undefined).partition("\n")[0]
        try:
            return self._library(entry, [*sources, *added])
        except BuildError as error:
            raise BuildError(
                f"{error}\nThe folder's C and C++ files were added, as its .cu files do not link alone: "
                f"{missing}\nTo choose the files, list `sources` in {CONFIG_NAME}."
            ) from None

    def _library(self, entry: Entry, sources: Sequence[str]) -> Path:
        with workplace(entry.key) as place:
            if found := entry.find(Files()):  # another process has just made it
                return found.path
            read: set[str] = set()
            for attempt in range(_ATTEMPTS):
                objects = self._all_objects(sources, entry.stem)
                watch = _Watch(read, compare_contents=False)
                with self._reporting(entry, objects.values()):
                    library, linked = self._link(objects, place / str(attempt))
                inputs = Inputs.union([linked, *(made.inputs for made in objects.values())])
                files = Files()
                files.state(inputs)
                read = set(filter(os.path.isfile, (*linked.user, *linked.elsewhere)))
                # The library is named by the files as they are now, so each object must still match them.
                if all(watch.unchanged(path, files) for path in read) and all(
                    self._entry_of(source).path(made.inputs, files) == made.path
                    for source, made in objects.items()
                ):
                    return entry.store(library, inputs, files).path
        raise BuildError(f"the sources or libraries of {entry.stem} keep changing while it is built")

    def _entry_of(self, source: str) -> Entry:
        key = digest(self._compile_key, source, self._source_compiler.further_instances(source))
        return Entry("objects", key, Path(source).stem, ".o")

    def _all_objects(self, sources: Sequence[str], name: str) -> dict[str, Product]:
        """With those of icffi's own sources that they turn out to need."""
        # Compiling the runtime beside those files, and not after them, takes a third off a first build.
        is_likely = self._compiler.links_runtime or any(
            is_cuda(each) and bare.likely_needs_runtime(only.read_code(each)) for each in sources
        )
        made = self._objects([*sources, *([bare.RUNTIME] if is_likely else [])], name)
        own = own_sources_for((made[source].path for source in sources), self._request.target)
        made |= self._objects([each for each in own if each not in made], name)
        return {source: made[source] for source in (*sources, *own)}

    def _objects(self, sources: Sequence[str], name: str) -> dict[str, Product]:
        pool = ThreadPoolExecutor(job_count())
        try:
            # The largest files go first, so that the longest compile does not start last.
            order = sorted(sources, key=os.path.getsize, reverse=True)
            jobs = {source: pool.submit(self._object, self._entry_of(source), source) for source in order}
            _wait_showing_progress(list(jobs.values()), name)
        finally:
            pool.shutdown(cancel_futures=True)
        return {source: jobs[source].result() for source in sources if not jobs[source].cancelled()}

    def _object(self, entry: Entry, source: str) -> Product:
        with workplace(entry.key) as place:
            if found := entry.find(Files()):
                return found
            read = {source}
            for attempt in range(_ATTEMPTS):
                output = place / str(attempt) / "unit.o"
                output.parent.mkdir()
                watch = _Watch(read)
                with self._reporting(entry):
                    headers = self._source_compiler.compile(source, output, place)
                    inputs = self._dependencies.of_object(source, headers, place)
                for path in filter(os.path.isfile, headers):
                    if path in inputs.user:
                        double_bytes.check(path)
                files = Files()
                files.state(inputs)
                read = {*inputs.user, *files.rivals(inputs)}
                if all(watch.unchanged(path, files) for path in read):
                    seal(output)
                    return entry.store(output, inputs, files)
        raise BuildError(f"{source} or a header of it keeps changing while it is compiled")

    def _link(self, objects: dict[str, Product], work: Path) -> tuple[Path, Inputs]:
        output = work / "link" / "library.so"
        output.parent.mkdir(parents=True)
        units = [Unit(made.path, source) for source, made in objects.items()]
        paths = keep_apart(units, work, device_linked=self._request.settings.rdc)
        report = self._compiler.link(paths, output, self._request.settings)
        seal(output)
        read = {path for made in objects.values() for path in made.inputs.user}
        check_instances(output, self._request.settings.instantiate)
        check_shapes(output, {path for path in read if not path.startswith(f"{INCLUDE}/")})
        return output, self._dependencies.of_link(report, paths, work)

    @contextmanager
    def _reporting(self, entry: Entry, linked: Iterable[Product] = ()) -> Iterator[None]:
        """Turn a tool's whole output into its first error and the path of a log."""
        try:
            yield
        except ToolError as error:
            log = make_folder("logs") / f"{entry.stem[:40]}-{entry.key}.log"
            log.write_text(f"{error.command}\n\n{error.output}", encoding="utf-8", errors="replace")
            summary = summarize(link_report.without_report(error.output), self._dependencies.is_users)
            message = f"{summary}\nThe full log is {log}"
            if linked and _UNDEFINED.search(error.output):
                raise _UndefinedError(
                    message, [path for made in linked for path in made.inputs.user]
                ) from None
            raise BuildError(message) from None
