"""Libraries and kernels travel by content, and load_source serves notebooks."""

import multiprocessing
import pickle
import shutil
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pytest

import icffi

ANSWER = """
#include <icffi.h>
ICFFI_KERNEL(answer)(icffi::LaunchParams, icffi::Result<int> value) {
  value = %s;
  return cudaSuccess;
}
"""
SIX = np.arange(6, dtype="float32")


@pytest.fixture
def travelling(lib, tmp_path, monkeypatch):
    """A library whose file is gone, and workers that have an empty cache and no compiler."""
    path = shutil.copy(lib.path, tmp_path / "kernels.so")
    copy = icffi.load(path)
    path.unlink()
    monkeypatch.setenv("ICFFI_CACHE", str(tmp_path / "cache"))
    for compiler in ("ICFFI_NVCC", "ICFFI_CXX"):
        monkeypatch.setenv(compiler, "no-such-compiler")
    return copy


def test_a_spawned_worker_calls_a_kernel_and_a_library(travelling):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(travelling.half_length, SIX).result() == 3
        assert pool.submit(list, travelling).result() == travelling.names
        with pytest.raises(icffi.ArgumentValueError, match="x has 6 elements but y has 2"):
            pool.submit(travelling.axpy, SIX, SIX[:2].copy(), 1.0).result()
        step = travelling.types.Step(SIX, SIX.copy(), 1.0, travelling.types.Sign.minus)
        assert pool.submit(travelling.step, step).result() is None
        # The worker keeps one library, however often it is sent.
        for _ in range(2):
            pool.submit(travelling.note, SIX).result()
        assert pool.submit(travelling.count_notes).result() == 12


@pytest.mark.parametrize("target", ["cpu"], indirect=True)
def test_a_dask_cluster(travelling, tmp_path):
    distributed = pytest.importorskip("distributed")
    import dask.base

    def doubled(kernel, chunk):
        out = np.zeros_like(chunk)
        kernel(chunk, out, 2.0)
        return out

    assert dask.base.tokenize(travelling.saxpy, ensure_deterministic=True) != dask.base.tokenize(
        travelling.axpy
    )
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": str(tmp_path)}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=2, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        chunks = client.map(partial(doubled, travelling.saxpy), np.split(SIX, 6))
        assert np.concatenate(client.gather(chunks)).tolist() == (2 * SIX).tolist()
        for kernel in (travelling.saxpy, client.scatter(travelling.axpy)):
            assert client.submit(doubled, kernel, SIX).result().tolist() == (2 * SIX).tolist()
        lengths = client.run(lambda lib: lib.half_length(np.zeros(8, "float32")), travelling)
        assert list(lengths.values()) == [4, 4]


def test_a_pickle_gives_back_the_same_library_in_its_own_process(cpu_lib):
    assert pickle.loads(pickle.dumps(cpu_lib)) is cpu_lib
    assert pickle.loads(pickle.dumps(cpu_lib.axpy)) is cpu_lib.axpy


def test_a_damaged_pickle_is_a_load_error(cpu_lib):
    data = bytearray(pickle.dumps(cpu_lib))
    data[len(data) // 2] ^= 1
    with pytest.raises(icffi.LoadError):
        pickle.loads(data)


def test_a_cell_that_runs_again_with_new_text_runs_the_new_code(on_cpu):
    first, second = icffi.load_source(ANSWER % 1), icffi.load_source(ANSWER % "TWO", defines={"TWO": 2})
    assert (first.answer(), second.answer()) == (1, 2)
    assert icffi.load_source(ANSWER % 1) is first


def test_bad_text_is_refused_with_its_line(on_cpu):
    with pytest.raises(icffi.BuildError, match=r":4:.*undeclared"):
        icffi.load_source(ANSWER % "undeclared")
    with pytest.raises(icffi.ArgumentTypeError, match="takes the text"):
        icffi.load_source(b"")
