import os
import time

import pytest
from toolchain.support import call, returning, write

import icffi
from icffi.toolchain import eviction
from icffi.toolchain.builder import cached_build

DAY = 24 * 3600


def let_time_pass(cache, seconds):
    for path in cache.rglob("*"):
        status = path.stat()
        os.utime(path, (status.st_atime - seconds, status.st_mtime - seconds))


def names_in(cache):
    return {str(path.relative_to(cache)) for path in cache.glob("*/*")}


@pytest.fixture
def no_room(monkeypatch):
    monkeypatch.setattr(eviction, "LIMIT_BYTES", 0)


def test_a_build_removes_the_least_recently_used_down_to_the_limit(gcc, cache, tmp_path, monkeypatch):
    padding = '[[gnu::visibility("default")]] char padding[1 << 20] = {1};'
    sources = [write(tmp_path / f"{n}.cu", returning(n, before=padding)) for n in range(4)]
    libraries = []
    for source in sources[:3]:
        libraries.append(cached_build(source))
        let_time_pass(cache, DAY)
    version = libraries[0].stat().st_mtime_ns
    cached_build(sources[0])
    assert libraries[0].stat().st_mtime_ns == version  # or a process that has it loaded would refuse it
    let_time_pass(cache, DAY)
    monkeypatch.setattr(eviction, "LIMIT_BYTES", 7 << 19)  # for three of the six objects and libraries
    cached_build(sources[3])
    assert [library.exists() for library in libraries] == [True, False, True]
    assert call(cached_build(sources[1])) == 1


@pytest.mark.usefixtures("no_room")
def test_what_was_used_within_the_hour_stays(gcc, cache, tmp_path):
    cached_build(write(tmp_path / "a.cu", returning(1)))
    before = names_in(cache)
    let_time_pass(cache, 3000)
    (cache / "trimmed").unlink(missing_ok=True)
    eviction.trim(cache)
    assert names_in(cache) == before


@pytest.mark.usefixtures("no_room")
def test_a_loaded_library_stays_and_nothing_else_of_ours(cache, run_python):
    text = "#include <icffi.h>\nICFFI_KERNEL(a)(icffi::LaunchParams) { return cudaSuccess; }"
    library = icffi.load_source(text, target="cpu")
    write(cache / f"work/{'0' * 32}-killed_1/unit.o", "half")
    write(cache / "sources/mine.cu", "kept")
    for path in set(cache.rglob("*")) - {library.path}:
        os.utime(path, (0, 0))
    script = f"""
        import time
        from icffi.toolchain import cache, eviction
        eviction.LIMIT_BYTES, time.time = 0, lambda: {time.time() + DAY}
        eviction.trim(cache.cache_dir())
    """
    run_python(script)
    assert names_in(cache) == {f"libraries/{library.path.name}", "sources/mine.cu"}
    assert icffi.load_source(text, target="cpu") is library
