"""Eager calls with torch tensors. A test's `target` is also the name of its torch device."""

import numpy as np
import pytest

import icffi


@pytest.fixture(params=["exchange", "capsule"])
def route(request, torch):
    """Makes a tensor take DLPack's C exchange API, or __dlpack__ as in torch before 2.10."""

    class Older(torch.Tensor):
        __dlpack_c_exchange_api__ = None
        __torch_function__ = torch._C._disabled_torch_function_impl

    def through_capsule(tensor):
        tensor.__class__ = Older
        return tensor

    return through_capsule if request.param == "capsule" else lambda tensor: tensor


@pytest.fixture
def ramp(torch, target):
    return lambda n=3, **options: torch.arange(1.0, n + 1, device=target, **options)


def test_tensors_and_their_views(lib, ramp, route):
    y = ramp(5)
    lib.saxpy(route(ramp(4)[1:]), route(y[2:]), 2.0)
    assert y.tolist() == [1, 2, 7, 10, 13]
    sums = ramp(3) * 0
    lib.row_sums(route(ramp(12).view(2, 6)[:, ::2].t()), route(sums))
    assert sums.tolist() == [8, 12, 16]
    lib.saxpy(route(ramp(0)), route(ramp(0)), 2.0)


def test_parameters_and_subclasses(lib, torch, ramp):
    class Tagged(torch.Tensor):
        pass

    weight = torch.nn.Parameter(ramp())
    with torch.no_grad():
        lib.saxpy(ramp().as_subclass(Tagged), weight, 2.0)
    y = ramp().as_subclass(Tagged)
    lib.saxpy(weight.detach(), y, 1.0)
    assert (weight.tolist(), y.tolist()) == ([3, 6, 9], [4, 8, 12])


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn"])
def test_small_floats(lib, torch, ramp, dtype):
    out = ramp() * 0
    lib.widen(ramp().to(getattr(torch, dtype)), out)
    assert out.tolist() == [1, 2, 3]


def test_lazy_conjugation_and_negation_are_refused(lib, torch, ramp, route):
    z = torch.complex(ramp(1), ramp(1))
    with pytest.raises(icffi.ArgumentValueError, match=r"parameter x .*conjugate"):
        lib.copy_bytes(route(z.conj()), torch.empty_like(z))
    with pytest.raises(icffi.ArgumentValueError, match=r"parameter x .*resolve_neg"):
        lib.saxpy(route(z.conj().imag), ramp(1), 1.0)
    with pytest.raises(icffi.ArgumentValueError, match=r"parameter y .*resolve_neg"):
        lib.saxpy(ramp(1), route(z.conj().imag), 1.0)
    out = torch.empty_like(z)
    lib.copy_bytes(route(z.conj().resolve_conj()), out)
    assert out.tolist() == [1 - 1j]


@pytest.mark.parametrize("start", [0, 5000])
def test_a_freed_tensor_is_refused(lib, ramp, route, start):
    whole = ramp(start + 3)
    view = route(whole[start:])
    whole.untyped_storage().resize_(0)
    with pytest.raises(icffi.ArgumentValueError, match=r"parameter x .*(no memory|cannot be exported)"):
        lib.saxpy(view, ramp(), 1.0)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("start", [0, 5000])
def test_tensors_without_plain_memory_are_refused(lib, torch, ramp, target, start):
    def refused(tensor):
        with pytest.raises(icffi.ArgumentValueError, match=r"parameter x .*no (plain )?memory"):
            lib.saxpy(tensor, y, 1.0)
        return tensor

    y = ramp()
    with torch._subclasses.FakeTensorMode():
        fake = torch.ones(start + 3, device=target)[start:]
    refused(fake)
    refused(torch.ones(start + 3, device="meta")[start:])
    refused(torch._efficientzerotensor(start + 3, device=target)[start:])
    refused(ramp().to_sparse())
    torch.vmap(refused)(ramp(6).view(2, 3))
    torch.func.functionalize(lambda x: refused(x[start:]))(ramp(start + 3))


def test_a_tensor_that_requires_grad_is_refused_while_grad_is_on(lib, torch, ramp, route):
    y = route(ramp(requires_grad=True))
    for output in (y, y * 1, y[:]):
        with pytest.raises(icffi.ArgumentValueError, match=r"parameter y .*requires grad"):
            lib.saxpy(ramp(), output, 1.0)
        with pytest.raises(icffi.ArgumentValueError, match=r"parameter x .*detach\(\).*autograd\.Function"):
            lib.saxpy(output, ramp(), 1.0)
        with pytest.raises(icffi.ArgumentValueError, match=r"parameter step\.x .*requires grad"):
            lib.step({"x": output, "y": ramp(), "factor": 1.0})
    with torch.no_grad():
        lib.saxpy(ramp(), y, 1.0)
    assert y.tolist() == [2, 4, 6]


def test_a_dual_tensor_is_refused_outside_an_autograd_function(lib, torch, ramp, route):
    class Reverse(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            out = torch.empty_like(x)
            lib.reverse(x, out)
            return out

        jvp = forward

    forward_ad = torch.autograd.forward_ad
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(ramp(), ramp() * 10)
        assert forward_ad.unpack_dual(Reverse.apply(dual)).tangent.tolist() == [30, 20, 10]
        with pytest.raises(icffi.ArgumentValueError, match=r"parameter x .*tangent would be lost"):
            lib.reverse(route(dual), ramp())
        with pytest.raises(icffi.ArgumentValueError, match="tangent would be lost"):
            icffi.ops.relu(dual)


def test_a_dtensor_is_named(cpu_lib, torch, tmp_path):
    import torch.testing._internal.distributed.fake_pg  # a process group that opens no socket
    from torch.distributed.tensor import DeviceMesh, Shard, distribute_tensor

    store = torch.distributed.FileStore(str(tmp_path / "store"), 1)
    torch.distributed.init_process_group("fake", store=store, rank=0, world_size=1)
    try:
        spread, y = distribute_tensor(torch.ones(3), DeviceMesh("cpu", [0]), [Shard(0)]), torch.ones(3)
        for call in (lambda: cpu_lib.saxpy(spread, y, 1.0), lambda: icffi.ops.relu(spread)):
            with pytest.raises(icffi.ArgumentValueError, match=r"x is a DTensor.*to_local"):
                call()
        cpu_lib.saxpy(spread.to_local(), y, 1.0)
        assert y.tolist() == [2, 2, 2]
    finally:
        torch.distributed.destroy_process_group()


@pytest.mark.parametrize("how", ["call", "own stream", "submit", "bind", "struct", "list"])
def test_autograd_notices_a_write(lib, ramp, route, how):
    weight, saved, x = ramp(requires_grad=True), route(ramp()), route(ramp())
    bound = lib.saxpy.bind(x, saved, 1.0) if how == "bind" else None
    loss = (weight * saved * x).sum()
    version = x._version
    {
        "call": lambda: lib.saxpy(x, saved, 1.0),
        "own stream": lambda: lib.saxpy(x, saved, 1.0, stream=icffi.Stream()),
        "submit": lambda: lib.saxpy.submit(x, saved, 1.0).wait(),
        "bind": bound,
        "struct": lambda: lib.step({"x": x, "y": saved, "factor": 1.0}),
        "list": lambda: lib.spread(x, [ramp(), saved], [1.0, 1.0], None),
    }[how]()
    assert x._version == version
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_inference_mode(lib, torch, ramp, route):
    with torch.inference_mode():
        y = route(ramp())
        lib.saxpy(ramp(), y, 1.0)
    assert y.tolist() == [2, 4, 6]


def test_a_write_to_a_lazy_clone_spares_the_original(lib, ramp):
    original = ramp()
    clone = original._lazy_clone()
    lib.saxpy(ramp(), clone, 1.0)
    assert (original.tolist(), clone.tolist()) == ([1, 2, 3], [2, 4, 6])


def test_cpu_tensors_are_host_arrays_on_every_target(lib, torch, route):
    y = torch.ones(6)
    lib.saxpy(np.arange(3, dtype="float32"), route(y[::2]), 2.0)
    assert y.tolist() == [1, 1, 3, 1, 5, 1]


@pytest.mark.gpu
@pytest.mark.parametrize("target", ["cuda"], indirect=True)
def test_the_current_stream_and_a_graph(lib, torch, ramp, route):
    x, y = route(ramp()), route(ramp())
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        lib.late_fill(x, 5.0)
        assert (x + 0).tolist() == [5, 5, 5]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        lib.saxpy(x, y, 1.0)
    graph.replay()
    graph.replay()
    assert y.tolist() == [11, 12, 13]
