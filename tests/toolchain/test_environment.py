"""The variables that other build tools read too."""

import threading

import pytest
from toolchain.support import call, returning, script, write

from icffi.errors import BuildError
from icffi.toolchain.builder import cached_build


@pytest.fixture(autouse=True)
def unset(monkeypatch):
    for name in ("CXX", "CUDAHOSTCXX", "ICFFI_CXX", "NVCC_CCBIN", "MAX_JOBS"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(("target", "own"), [("cuda", "CUDAHOSTCXX"), ("cpu", "ICFFI_CXX")])
def test_the_most_specific_compiler_is_used(cache, tmp_path, monkeypatch, target, own):
    source = write(tmp_path / "a.cu", returning("WHICH"))
    monkeypatch.setenv("CXX", "env g++ -DWHICH=1")
    assert call(cached_build(source, target=target, arch="sm_80")) == 1
    monkeypatch.setenv(own, str(script(tmp_path / "it's $(here)/g++", 'exec g++ -DWHICH=2 "$@"')))
    assert call(cached_build(source, target=target, arch="sm_80")) == 2


def test_nvccs_own_option_comes_first(cache, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDAHOSTCXX", "false")
    source = write(tmp_path / "a.cpp", returning(3))
    assert call(cached_build(source, target="cuda", arch="sm_80", flags=["-ccbin", "g++"])) == 3


def test_the_cpu_target_keeps_gcc_when_cxx_is_clang(cache, tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", str(script(tmp_path / "clang++", "exit 1")))
    assert (
        call(
            cached_build(
                write(
                    tmp_path / "a.c", '__attribute__((visibility("default"))) int value(void) { return 4; }'
                ),
                target="cpu",
            )
        )
        == 4
    )


@pytest.mark.parametrize("target", ["cuda", "cpu"])
def test_a_missing_compiler_is_named(tmp_path, monkeypatch, target):
    monkeypatch.setenv("CXX", "no-such-g++ -m64")
    with pytest.raises(BuildError, match=r"CXX is 'no-such-g\+\+ -m64', which is not a program"):
        cached_build(write(tmp_path / "a.cu", ""), target=target)


@pytest.mark.parametrize("jobs", [1, 3])
def test_max_jobs_is_how_many_files_compile_at_once(gcc, tmp_path, monkeypatch, jobs):
    together, threads = threading.Barrier(jobs, timeout=60), set()

    def meet():
        threads.add(threading.get_ident())
        together.wait()

    gcc.after_compile = meet
    monkeypatch.setenv("MAX_JOBS", str(jobs))
    cached_build([write(tmp_path / f"f{index}.cu", returning(1, f"f{index}")) for index in range(6)])
    assert len(threads) == jobs


@pytest.mark.parametrize("value", ["0", "-1", "many", "1.5"])
def test_a_bad_max_jobs_is_refused(gcc, tmp_path, monkeypatch, value):
    monkeypatch.setenv("MAX_JOBS", value)
    with pytest.raises(BuildError, match="MAX_JOBS is"):
        cached_build(write(tmp_path / "a.cu", ""))
