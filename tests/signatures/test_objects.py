"""Handles, text, arrays that stay where they lie, other libraries' element types and checked indexing."""

import copy
import gc
import pickle
import shutil
import time
from pathlib import Path

import numpy as np
import pytest

import icffi

KERNELS = Path(__file__).parent / "kernels"
on_gpu = pytest.mark.parametrize("target", [pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True)


@pytest.fixture
def live_plans(lib):
    """How many more there are than at the start, once those that were dropped have had time to go."""

    def settled(expected):
        deadline = time.monotonic() + 5
        while lib.count_plans() > expected and time.monotonic() < deadline:
            gc.collect()
        return lib.count_plans()

    assert settled(0) == 0
    return settled


def test_a_handle_lives_until_it_is_closed(lib, kind, live_plans):
    with lib.make_plan(3.0) as plan:
        assert kind.read(lib.apply_plan(plan, kind.put([1, 2]))) == [3, 6]
        assert kind.read(lib.apply_plan.submit(plan, kind.put([1])).wait()) == [3]
        assert (lib.count_plans(), plan.closed, type(plan)) == (1, False, icffi.Handle)
    assert (lib.count_plans(), plan.closed) == (0, True)
    plan.close()
    with pytest.raises(
        icffi.ArgumentValueError, match=r"plan is a Handle<plans::Scale> that has been closed"
    ):
        lib.apply_plan(plan, kind.put([1]))


def test_a_handle_keeps_its_state_and_is_destroyed_when_dropped(lib, live_plans):
    counter = lib.make_counter.submit(5).wait()
    assert [lib.advance(counter) for _ in range(3)] == [6, 7, 8]
    assert lib.product_of([lib.make_plan(2), lib.make_plan(3)], lib.make_plan(5)) == 30
    assert lib.make_no_plan() is None
    assert live_plans(0) == 0


def test_a_wrapper_that_fails_leaks_no_object(lib, live_plans):
    for fails_early in (True, False):
        for call in (lib.remake_plan, lib.remake_plan.submit):
            with pytest.raises(icffi.ArgumentValueError, match="failed"):
                call(fails_early, True)
    assert live_plans(0) == 0


def test_a_handle_of_another_type_or_library_is_refused(lib, tmp_path):
    other = icffi.load(shutil.copy(lib.path, tmp_path / "other.so"))
    with pytest.raises(
        icffi.ArgumentTypeError, match="takes a Handle<plans::Counter>, got a Handle<plans::Scale>"
    ):
        lib.advance(lib.make_plan(1))
    with pytest.raises(icffi.ArgumentValueError, match=r"that this library made, got one from .*other\.so"):
        lib.advance(other.make_counter(1))
    with pytest.raises(icffi.ArgumentTypeError, match="got None"):
        lib.advance(None)
    for duplicate in (copy.copy, pickle.dumps):
        with pytest.raises(icffi.ArgumentTypeError, match="cannot be pickled or copied"):
            duplicate(lib.make_counter(1))


def test_a_pipeline_holds_a_handle_and_refuses_a_closed_one(lib, live_plans):
    plan, x = lib.make_plan(2), icffi.empty(2).fill(1)
    bound = lib.apply_plan.bind(plan, x)
    assert bound().numpy().tolist() == [2, 2]
    plan.close()
    with pytest.raises(icffi.ArgumentValueError, match="handle closed"):
        bound()
    bound.rebind(plan, lib.make_plan(5))
    assert bound().numpy().tolist() == [5, 5]
    assert live_plans(1) == 1
    with pytest.raises(icffi.StateError, match="returns a Handle"):
        lib.make_plan.bind(1)


def test_a_destructor_that_throws_is_reported_by_close(lib):
    with pytest.raises(icffi.Error, match="thrown by a destructor"):
        lib.make_throwing().close()


@on_gpu
@pytest.mark.parametrize("how", ["close", "drop"])
def test_an_object_outlives_the_work_that_uses_it(lib, torch, live_plans, how):
    plan, x = lib.make_plan(2), torch.ones(4, device="cuda")
    lib.apply_plan(plan, x)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**9)
        lib.apply_plan(plan, x)
        ended = torch.cuda.current_stream().record_event()
    if how == "close":
        plan.close()
    del plan
    assert live_plans(0) == 0
    assert ended.query()


def test_text(lib):
    assert lib.measure_text("é\0b") == (4, 2)
    assert lib.measure_text.bind("")() == (0, 0)
    assert lib.scale_by_name(np.float32([1]), "négatif").tolist() == [-1]
    with pytest.raises(icffi.ArgumentTypeError, match="text takes a str"):
        lib.measure_text(b"bytes")
    with pytest.raises(icffi.ArgumentValueError, match="UTF-8"):
        lib.measure_text("\udc80")


def test_an_admitted_element_type(lib, kind):
    assert kind.read(lib.copy_sign(kind.put([1, -2], "float16"), -1.0)) == [-1, -2]


@pytest.mark.parametrize("how", ["call", "submit", "bind"])
def test_anywhere_passes_a_host_array_in_place(lib, kind, target, how):
    block, host = kind.put([1, 2]), icffi.pinned(1 << 20)
    host[:] = 0
    call = {
        "call": lambda *arguments: lib.copy_block(*arguments),
        "submit": lambda *arguments: lib.copy_block.submit(*arguments).wait(),
        "bind": lambda *arguments: lib.copy_block.bind(*arguments)(),
    }[how]
    is_on_host = kind.type is np.ndarray or str(getattr(block, "device", "")) == "cpu"
    assert call(block, host, 5) == (is_on_host, True)
    assert (host[4:8].tolist(), host.sum()) == ([0, 1, 2, 0], 3)
    assert call(host[6:7], block, 0) == (True, is_on_host)
    assert kind.read(block) == [2, 2]


def test_anywhere_checks_a_host_array_as_it_lies(lib):
    host = np.zeros(9, "float32")
    with pytest.raises(icffi.ArgumentValueError, match="contiguous"):
        lib.copy_block(host[:2], host[::2], 0)
    with pytest.raises(icffi.ArgumentValueError, match="misaligned"):
        lib.copy_block(host.view("uint8")[1:9].view("float32"), host, 0)
    with icffi.Pipeline() as pipe:
        lib.copy_block(icffi.zeros(2), host, 0)
        lib.copy(other := host.copy())
    with pytest.raises(icffi.ArgumentValueError, match="used in place, but shares elements"):
        pipe.rebind(other, host[:])


def test_host_arrays_can_be_refused(lib):
    strict, host = icffi.load(KERNELS, host_arrays=False), np.ones(2, "float32")
    for library in (strict, pickle.loads(pickle.dumps(strict))):
        with pytest.raises(icffi.ArgumentValueError, match=r"x is a host array.*host_arrays=False"):
            library.copy(host)
    device = icffi.zeros(2)
    strict.copy_block(host, device, 0)
    assert strict.copy(device).numpy().tolist() == lib.copy(host).tolist() == [1, 1]
    assert pickle.loads(pickle.dumps(lib)) is lib


def test_a_debug_build_raises_for_an_index_out_of_range(target):
    lib, x = icffi.load(KERNELS / "indexing.cu", debug=True), icffi.zeros(8)
    with pytest.raises(icffi.KernelIndexError, match=r"poke: indexing\.cu:\d+: index .*4.* shape \(4,\)"):
        lib.poke(x[:4], 4, 1.0)
    lib.poke(x[:4], 3, 1.0)
    assert x.numpy().tolist() == [0, 0, 0, 1, 0, 0, 0, 0]


def test_rows_that_are_not_whole_items_are_refused(on_cpu):
    lib = icffi.load_source(
        "#include <icffi.h>\n"
        "ICFFI_KERNEL(count)(icffi::LaunchParams, icffi::HostIn<int2> pairs, icffi::Result<int> n) {"
        "n = pairs.len; return cudaSuccess; }"
    )
    assert lib.count(np.zeros((3, 2), "int32")) == lib.count(np.zeros(6, "int32")) == 3
    with pytest.raises(icffi.ArgumentValueError, match="items of 2 numbers, got rows of 3"):
        lib.count(np.zeros((2, 3), "int32"))
