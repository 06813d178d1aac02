"""<<<>>> and the runtime's launch functions take the cached-graph route, and behave as plain launches do."""

import random
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import icffi
from icffi.toolchain.builder import cached_build

SOURCE = Path(__file__).parent / "launches"
WAYS = ["chevrons", "function", "extended"]
on_gpu = pytest.mark.gpu


@pytest.fixture(params=[[], ["--default-stream", "per-thread"]], ids=["legacy", "per-thread"])
def flags(request):
    return request.param


@pytest.fixture
def lib(flags, copied):
    lib = copied(icffi.load(SOURCE, target="cuda", flags=flags))
    lib.graph_launches(False)
    return lib


def test_the_linker_sends_every_launch_and_copy_through_icffi(flags):
    library = cached_build(SOURCE, target="cuda", flags=flags)
    code = subprocess.check_output(["objdump", "--disassemble=icffi_copy", library], text=True)
    calls = {line.rpartition("<")[2][:-1] for line in code.splitlines() if "call" in line or "jmp" in line}
    assert {each.partition("_pt")[0] for each in calls if re.search("cuda(Mem|Malloc|Free)", each)} == {
        "__wrap_cudaFreeAsync",
        "__wrap_cudaMallocAsync",
        "__wrap_cudaMemset",
        "__wrap_cudaMemcpy",
        "__wrap_cudaMemcpyAsync",
        "__wrap_cudaMemsetAsync",
    }


@on_gpu
@pytest.mark.parametrize("ways", [*([each] for each in WAYS), [*WAYS, "own"]], ids=str)
@pytest.mark.parametrize("is_default", [True, False])
def test_queued_launches_keep_their_order_arguments_and_geometry(lib, ways, is_default):
    stream = icffi.current_stream() if is_default else icffi.Stream()
    state, expected, choose = icffi.zeros(1, "uint64"), 0, random.Random(0).choice
    for _ in range(5000):
        value, grid, block, shared = choose([0, 1]), choose([1, 1, 7]), choose([32, 96]), choose([0, 0, 64])
        lib.mix(choose(ways), state, value, grid=grid, block=block, shared_mem=shared, stream=stream)
        expected = (expected * 31 + value + grid + block + shared) % 2**64
    assert state.numpy()[0] == expected
    assert lib.graph_launches(False) > 4900


@on_gpu
@pytest.mark.parametrize("way", WAYS)
def test_errors_and_the_limit_of_shared_memory_are_a_plain_launchs(lib, way):
    def statuses(is_plain):
        lib.graph_launches(is_plain)
        state, found = icffi.zeros(1, "uint64"), []
        for limit in (48 << 10, 100 << 10, 1000):
            lib.allow_shared(limit)
            for geometry in [
                (0, 1, 0),
                (1, 0, 0),
                (1, 1025, 0),
                (1, 1, 2000),
                (1, 1, 64 << 10),
                (1, 1, 1 << 32),
            ]:
                found += [lib.status_of(way, state, *each) for each in ((1, 1, 0), geometry, geometry)]
        return found, state.numpy()[0]

    plain = statuses(True)
    assert lib.graph_launches(False) == 0
    assert statuses(False) == plain
    assert lib.graph_launches(False) > 10


@on_gpu
def test_an_attribute_that_is_set_later_applies(lib):
    if icffi.Device().capability < (9, 0):
        pytest.skip("needs clusters")
    out = icffi.zeros(1, "uint32")
    for required, expected in [(0, 1), (0, 1), (0, 1), (2, 2), (0, 2), (4, 4), (0, 4)]:
        lib.cluster_size(out, required)
        assert out.numpy()[0] == expected


@on_gpu
def test_cubs_launches_take_the_route(lib):
    total, room = icffi.zeros(1, "int32"), icffi.empty(1 << 20, "int8")
    for size in (100, 100_000, 101, 100_001) * 3:
        lib.sum(icffi.to_device(np.full(size, 2, "int32")), total, room)
        assert total.numpy()[0] == 2 * size
    assert lib.graph_launches(False) >= 12


@on_gpu
@pytest.mark.parametrize("how", ["launch", "async", "blocking", "through_host", "pooled"])
def test_work_on_the_default_stream_is_ordered_with_the_callers(lib, torch, how):
    x, y = torch.ones(1, device="cuda"), torch.zeros(1, device="cuda")
    lib.copy(how, x.add_(0), y), torch.cuda._sleep(1)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        lib.copy(how, x.add_(3), y)
        assert y.item() == 4
    torch.cuda._sleep(10**8)
    with torch.cuda.stream(torch.cuda.Stream()):
        lib.copy(how, x.add_(1), y)
        assert y.item() == 5


@on_gpu
@pytest.mark.parametrize("how", ["launch", "async", "blocking", "pooled"])
def test_work_on_the_default_stream_joins_the_callers_capture(lib, torch, how):
    x, y, graph = torch.ones(1, device="cuda"), torch.zeros(1, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        lib.copy(how, x.add_(1), y)
    step = lib.copy.bind(how, y, x)
    assert y.item() == 0
    x.fill_(4)
    graph.replay()
    y += 1
    step()
    assert (x.item(), y.item()) == (6, 6)


@on_gpu
def test_a_host_copy_is_refused_in_a_capture_even_if_the_wrapper_ignores_that(lib):
    how = "through_host"
    x, y = icffi.empty(1).fill(1), icffi.zeros(1)
    with pytest.raises(icffi.ArgumentValueError, match="cudaMemcpy on the default stream cannot be part of"):
        lib.copy.bind(how, x, y)
    assert y.numpy()[0] == 0
    lib.copy(how, x, y)
    assert y.numpy()[0] == 1
