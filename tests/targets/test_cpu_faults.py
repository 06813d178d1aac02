"""What would hang, race or fault on a GPU is an error on the cpu target, and the process lives."""

import ctypes

import numpy as np
import pytest
from targets.cases import KERNELS, place_of

import icffi
from icffi.toolchain.builder import cached_build

OTHER_STREAM = 0x1000
MISTAKES = {
    "failed_assert": ("cudaErrorAssert", "assertion failed: !culprit"),
    "trap": ("cudaErrorLaunchFailure", "the kernel trapped"),
    "split_barrier": ("cudaErrorLaunchFailure", "__syncthreads can never complete"),
    "absent_lane": ("cudaErrorLaunchFailure", "__syncwarp can never complete"),
    "lane_outside_mask": ("cudaErrorIllegalInstruction", "its mask leaves out"),
    "zero_divisor": ("cudaErrorLaunchFailure", "division by zero"),
    "wide_shift": ("cudaErrorLaunchFailure", "a shift by"),
    "wild_cast": ("cudaErrorLaunchFailure", "cannot hold the value"),
    "huge_quotient": ("cudaErrorLaunchFailure", "the lowest value by -1"),
    "huge_remainder": ("cudaErrorLaunchFailure", "the lowest value by -1"),
}


@pytest.mark.parametrize(("number", "mistake"), list(enumerate(MISTAKES, 1)))
def test_a_fault_names_its_line_and_is_not_sticky(faults, number, mistake):
    name, words = MISTAKES[mistake]
    out = np.zeros(2, np.int32)
    with pytest.raises(icffi.CudaError, match=words) as caught:
        faults.mistaken(out, number)
    assert caught.value.name == name
    assert place_of(mistake)[:-1] in str(caught.value)
    assert "mistaken_kernel, block (40, 0, 0)" in str(caught.value)
    faults.mistaken(out, 0)
    assert out[0] == 64 * 64


@pytest.mark.parametrize(
    ("allowed", "refused", "words"),
    [
        ((0, 1, 1024, 0), (0, 1, 2048, 0), r"block \(2048, 1, 1\)"),
        ((0, 65535, 1, 0), (0, 65536, 1, 0), r"grid \(1, 65536, 1\)"),
        ((0, 1, 1, 0), (0, 1, 0, 0), r"block \(0, 1, 1\)"),
        ((1, 1, 64, 0), (1, 1, 65, 0), "1 to 64 threads"),
        ((0, 1, 1, 49152), (0, 1, 1, 49153), "49153 bytes of dynamic shared memory"),
        ((2, 1, 1, 8192), (2, 1, 1, 8193), "40960 bytes of static and 8193 of dynamic"),
    ],
)
def test_launch_limits_are_a_gpus(faults, allowed, refused, words):
    faults.chevrons(*allowed)
    with pytest.raises(icffi.CudaError, match=words):
        faults.chevrons(*refused)


@pytest.mark.parametrize(
    ("work", "name"), list(enumerate(["nothing", "cudaMemset", "cudaMemcpy", "ToSymbol"]))
)
def test_work_on_the_default_stream_is_refused_under_another(faults, work, name):
    out = np.zeros(1, np.int32)
    faults.on_default_stream(out, work)
    with pytest.raises(icffi.CudaError, match=f"{name} was put on the default stream"):
        faults.on_default_stream(out, work, stream=OTHER_STREAM)


def test_a_blocking_copy_may_follow_a_wait(faults):
    out = np.zeros(1, np.int32)
    faults.copy_after_waiting(out, 16, stream=OTHER_STREAM)
    assert out[0] == 7


def test_a_copy_past_a_variable_is_refused(faults):
    with pytest.raises(icffi.CudaError, match="20 bytes at offset 0 do not fit a variable of 16"):
        faults.copy_after_waiting(np.zeros(1, np.int32), 20)


def test_every_block_finds_garbage(faults):
    for _ in range(2):
        out = np.zeros((100, 4), np.float32)
        faults.fresh_memory(out)
        assert np.isnan(out).all()


def test_printf_appears_when_the_call_returns(faults, capfd):
    faults.greet()
    assert capfd.readouterr().out == "thread 0 of 2\nthread 1 of 2\n"


def test_recorded_work_is_checked_but_not_run():
    library = ctypes.CDLL(str(cached_build(KERNELS / "faults.cu", target="cpu")))
    library.icffilib_find.restype = ctypes.c_void_p
    out = np.zeros(2, np.int32)

    def record(name, *values):
        """Through the C interface, since a call's stream= does not take this handle."""
        values = (icffi.LaunchParams(stream=2**64 - 1), *values)
        addresses = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        return library.icffilib_call(ctypes.c_void_p(library.icffilib_find(name)), 0, addresses)

    buffer = icffi.BufferDesc(out.ctypes.data, out.size)
    assert record(b"mistaken", buffer, ctypes.c_int(0)) == 0
    assert out[0] == 0
    assert record(b"chevrons", *map(ctypes.c_int, (0, 1, 2048, 0))) == 9  # cudaErrorInvalidConfiguration
    assert record(b"copy_after_waiting", buffer, ctypes.c_int(16)) == 900  # cudaErrorStreamCaptureUnsupported
